"""The report as a file: JSON, or one self-contained HTML page."""

import json
import os
from collections.abc import Iterable
from html import escape

from mapducer.base.units import show_size
from mapducer.runtime.report import Report

_COLOURS = ["#2f6fb0", "#e08a1e", "#2e9466", "#9a5bb5", "#c8504a", "#6b7a89"]
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1c2630 }
h1 { font-size: 1.4rem; margin-bottom: 0 } h2 { font-size: 1.05rem; margin: 1.6rem 0 .4rem }
table { border-collapse: collapse; width: 100% } .tables { display: flex; flex-wrap: wrap; gap: 0 3rem }
section { flex: 1 1 22rem } td { padding: .2rem 0; border-top: 1px solid #e1e6ea; overflow-wrap: anywhere }
td + td { text-align: right; white-space: nowrap; padding-left: 1rem; font-variant-numeric: tabular-nums }
.timeline { display: grid; grid-template-columns: auto 1fr; gap: 3px .8rem; font-size: .85rem }
.lane { position: relative; background: #edf0f3 } .lane i { position: absolute; height: 100%; min-width: 1px }
.axis { display: flex; justify-content: space-between } .advice { background: #fff4dc; padding: .4rem .7rem }
.key i { display: inline-block; width: .8em; height: .8em; margin-right: .3em } .key { margin-right: 1.2em }
"""


def save(report: Report, path: str) -> None:
    text = _page(report) if path.endswith(".html") else json.dumps(report.to_dict(), indent=2)
    draft = f"{path}.{os.getpid()}.tmp"
    with open(draft, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text + "\n")
    os.replace(draft, path)


def _page(report: Report) -> str:
    sizes = [
        ("Input", f"{report.files_in:,} files, {show_size(report.bytes_in)}"),
        ("Records in", f"{report.records_in:,}"),
        ("Shuffled between ranks", show_size(report.bytes_shuffled)),
        ("Spilled to disk", show_size(report.bytes_spilled)),
        ("Keys", f"{report.keys:,}"),
        ("Records out", f"{report.records_out:,}"),
        ("Output", f"{report.files_out:,} files, {show_size(report.bytes_out)}"),
        ("Tasks", f"{report.tasks:,}: {report.tasks_moved:,} moved, {report.tasks_resumed:,} resumed"),
        ("Peak memory of a rank", show_size(max((rank.peak_memory for rank in report.per_rank), default=0))),
    ]
    tables = [
        _table("Data", sizes),
        _table("Heaviest keys", [(key, f"{count:,} values") for key, count in report.heaviest_keys]),
        _table("Counters", [(name, f"{count:,}") for name, count in report.counters.items()]),
    ]
    advice = "".join(f'<p class="advice">{escape(line)}</p>' for line in report.advice())
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>mapducer report</title><style>{_STYLE}</style><h1>mapducer report</h1>"
        f"<p>Job {escape(report.summary().splitlines()[0])}</p>{advice}"
        f'{_timeline(report)}<div class="tables">{"".join(tables)}</div></html>'
    )


def _table(title: str, rows: Iterable[tuple[str, str]]) -> str:
    cells = "".join(f"<tr><td>{escape(name)}<td>{escape(value)}" for name, value in rows)
    return f"<section><h2>{title}</h2><table>{cells}</table></section>" if cells else ""


def _timeline(report: Report) -> str:
    colours = {phase: _COLOURS[at % len(_COLOURS)] for at, phase in enumerate(report.phases)}
    length = max((span.end for rank in report.per_rank for span in rank.spans), default=0) or 1
    lanes = ""
    for rank in report.per_rank:
        bars = "".join(
            f'<i title="{escape(phase)}: {start:.2f} to {end:.2f} s" '
            f'style="left:{start / length:.2%};width:{(end - start) / length:.2%};background:{colours[phase]}"></i>'
            for phase, start, end in rank.spans
        )
        lanes += f'<span>rank {rank.rank} ({escape(rank.host)})</span><div class="lane">{bars}</div>'
    ticks = "".join(f"<span>{length * quarter / 4:.3g} s</span>" for quarter in range(5))
    legend = "".join(
        f'<span class="key"><i style="background:{colours[phase]}"></i>{escape(phase)} {seconds:.2f} s</span>'
        for phase, seconds in report.phases.items()
    )
    return (
        f'<h2>Timeline</h2><p>{legend}<span class="key"><i style="background:#edf0f3"></i>waiting</span></p>'
        f'<div class="timeline">{lanes}<span></span><div class="axis">{ticks}</div></div>'
    )
