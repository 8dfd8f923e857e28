import json
import pickle
import random
import re
from pathlib import Path

from mapducer.base.tally import Tally
from mapducer.cluster.world import Traffic
from mapducer.runtime import report_file
from mapducer.runtime.profile import Profile
from mapducer.runtime.report import Failure, RankReport, Report, Restart, Span


def stage(name, started, ranks, seconds=10.0, straggler=None):
    draw = random.Random(started)
    shares = []
    for rank in range(ranks):
        busy = seconds if rank == straggler else seconds * draw.uniform(0.4, 0.7)
        counted = Tally()
        counted.stats.update(tasks=1)
        counted.counters.update(seen=2)
        spans = [Span(name, 0, busy)]
        share = RankReport(rank, f"node{rank // 64}", {name: busy}, spans, 1, 1 << 28, Traffic(1), {"tasks": 1})
        shares.append((share, counted))
    report = Report.of(shares, {name: seconds})
    report.name, report.started, report.seconds = name, started, seconds
    return report


def thousand_ranks():
    return Report.whole("job.py", [stage(name, 10 * at, 1000, straggler=777) for at, name in enumerate("abc")])


def test_a_whole_adds_its_stages_up():
    whole = Report.whole("job.py", [stage("map", 0, 3), stage("reduce", 10, 2)])
    assert (whole.ranks, whole.seconds, whole.tasks, whole.counters) == (3, 20, 5, {"seen": 10})
    assert whole.phases == {"map": 10, "reduce": 10}
    assert [(part.name, part.tasks) for part in whole.stages] == [("map", 3), ("reduce", 2)]
    assert [rank.totals["tasks"] for rank in whole.per_rank] == [2, 2, 1]
    assert [span.start for span in whole.per_rank[0].spans] == [0, 10]


def test_a_report_stays_small_over_ten_thousand_stages():
    whole = Report.whole("job.py", [])
    for first in range(0, 10_000, 500):
        names = {at: f"stage {at}" if at % 2 else "count" for at in range(first, first + 500)}
        whole = Report.whole("job.py", [whole, *(stage(name, 10 * at, 2) for at, name in names.items())])
    assert whole.tasks == sum(part.tasks for part in whole.stages) == 20_000
    assert sum(part.runs for part in whole.stages) == 10_000
    assert sum(whole.phases.values()) == whole.seconds == 100_000
    assert len(pickle.dumps(whole)) < 200_000


def test_the_page_for_a_thousand_ranks_is_short_and_names_the_straggler():
    report_file.save(thousand_ranks(), "report.html")
    page = Path("report.html").read_text()
    assert page.count('class="lane"') <= 32
    assert len(page) < 500_000
    assert re.search(r"Busiest ranks</h2><table><tr><td>rank 777 \(node12\)", page)


def test_every_field_is_shown_as_text_and_survives_json():
    part = stage("<b>stage", 0, 2)
    part.inputs, part.output, part.sample = ["<b>in\udcff"], "<b>out", 0.01
    part.failed, part.slowest = [Failure("<b>file", "<b>error")], [(1.5, "<b>slow")]
    part.restarts = [Restart(0, 1, 2, "<b>reason")]
    part.profile = Profile.of({("<b>.py", 1, "<b>function"): 3_000_000, "engine": 1_000_000})
    whole = Report.whole("<b>job", [part])
    whole.script = "<b>job"
    report_file.save(whole, "report.html")
    page = Path("report.html").read_text()
    assert "<b>" not in page
    for text in ["job", "stage", "in", "out", "file", "error", "slow", "reason", "function"]:
        assert f"&lt;b&gt;{text}" in page
    for text in ["1% sample", "restarts: 1", "<b>file: <b>error", "75% in your functions, 25% in the engine"]:
        assert text in whole.summary()
    report_file.save(whole, "report.json")
    assert Report.from_dict(json.loads(Path("report.json").read_text())) == whole
