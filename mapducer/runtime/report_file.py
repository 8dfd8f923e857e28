"""The report as a file: JSON, or one self-contained HTML page."""

import json
import os
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape

from mapducer.base.units import show_size
from mapducer.runtime.profile import Profile
from mapducer.runtime.report import RankReport, Report

_COLOURS = ["#2f6fb0", "#e08a1e", "#2e9466", "#9a5bb5", "#c8504a", "#2aa5b3", "#8a7b2c", "#d070a0"]
_OTHER_COLOUR, _IDLE_COLOUR = "#6b7a89", "#edf0f3"
_MOST_LANES = 32
_CELLS = 125  # across a lane that stands for several ranks
_MOST_ROWS = 100
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1c2630 }
h1 { font-size: 1.4rem; margin-bottom: 0 } h2 { font-size: 1.05rem; margin: 1.6rem 0 .4rem }
h1, p, td { overflow-wrap: anywhere } code { font-size: .85rem }
table { border-collapse: collapse; width: 100% } .tables { display: flex; flex-wrap: wrap; gap: 0 3rem }
section { flex: 1 1 22rem; overflow-x: auto }
td { padding: .2rem 0; border-top: 1px solid #e1e6ea; vertical-align: top }
th { text-align: left; font-weight: 400; font-size: .85rem; color: #55636f } td:first-child { min-width: 8rem }
:is(td, th) + :is(td, th) { padding-left: 1rem }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.timeline { display: grid; grid-template-columns: auto 1fr; gap: 3px .8rem; font-size: .85rem; line-height: 1.2 }
.lane { position: relative; background: #edf0f3; min-height: 1em }
.lane i { position: absolute; height: 100%; min-width: 1px }
.axis { display: flex; justify-content: space-between } .advice { background: #fff4dc; padding: .4rem .7rem }
.key i { display: inline-block; width: .8em; height: .8em; margin-right: .3em }
.key { margin-right: 1.2em; display: inline-block }
"""


def save(report: Report, path: str) -> None:
    text = _page(report) if path.endswith(".html") else json.dumps(report.to_dict(), indent=2)
    draft = f"{path}.{os.getpid()}.tmp"
    with open(draft, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text + "\n")
    os.replace(draft, path)


def _page(report: Report) -> str:
    title = escape((report.script or report.name) + (f", job {report.job}" if report.job else ""))
    inputs = ", ".join(report.inputs[:5]) + (" and more" if report.inputs[5:] else "")
    paths = [(name, path) for name, path in [("Input", inputs), ("Output", report.output)] if path]
    warnings = report.advice()
    if report.sample is not None:
        warnings.insert(0, f"This is the result for a {report.sample * 100:g}% sample of the input.")
    restarts = [
        (restart.reason, _date(restart.began), f"{restart.seconds:,.1f} s", f"{restart.ranks:,}")
        for restart in report.restarts
    ]
    sections = [
        f"<h1>{title}</h1><p>Job {escape(report.summary().splitlines()[0])}",
        *(f"<br>{name}: <code>{escape(path)}</code>" for name, path in paths),
        "</p>",
        *(f'<p class="advice">{escape(line)}</p>' for line in warnings),
        _table("Restarts", restarts, ["Why the attempt ended", "Began", "Ran for", "Ranks"]),
        _table("Failed inputs", [(failure.path, failure.error) for failure in report.failed], texts=2),
        _stages(report.stages),
        _timeline(report),
        _profile(report.profile) if report.profile else "",
        '<div class="tables">',
        _table("Slowest files and tasks", [(label, f"{seconds:,.2f} s") for seconds, label in report.slowest]),
        _table("Data", _sizes(report)),
        _busiest(report.per_rank),
        _table("Heaviest keys", [(key, f"{count:,} value{'s' * (count != 1)}") for key, count in report.heaviest_keys]),
        _table("Counters", [(name, f"{count:,}") for name, count in report.counters.items()]),
        "</div>",
    ]
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><style>{_STYLE}</style>{''.join(sections)}</html>"
    )


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def _sizes(report: Report) -> list[tuple[str, str]]:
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
    return [row for row in sizes if row != ("Records in", "0")]  # a dataset does not count them


def _table(title: str, rows: Sequence[Sequence[str]], heads: Sequence[str] = (), texts: int = 1) -> str:
    """The first `texts` columns are text, and the rest are numbers."""

    def row(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(
            f"<{tag}{' class=number' * (column >= texts)}>{escape(cell)}" for column, cell in enumerate(cells)
        )

    if not rows:
        return ""
    body = (row("th", heads) if heads else "") + "".join(row("td", cells) for cells in rows[:_MOST_ROWS])
    more = f"<p>and {len(rows) - _MOST_ROWS:,} more</p>" if rows[_MOST_ROWS:] else ""
    return f"<section><h2>{title}</h2><table>{body}</table>{more}</section>"


def _stages(stages: list[Report]) -> str:
    rows = [
        (
            stage.name + (f" ({stage.runs:,} times)" if stage.runs > 1 else ""),
            f"{stage.started:,.1f} s",
            f"{stage.seconds:,.2f} s",
            f"{stage.tasks:,}",
            f"{stage.tasks_resumed:,}",
            show_size(stage.bytes_shuffled),
            show_size(stage.bytes_spilled),
        )
        for stage in stages
    ]
    return _table("Stages", rows, ["Stage", "Began at", "Took", "Tasks", "Resumed", "Shuffled", "Spilled"])


def _busiest(ranks: list[RankReport]) -> str:
    """Where a lane is several ranks, one straggler would not show."""
    if len(ranks) <= _MOST_LANES:
        return ""
    busy = sorted(((sum(rank.seconds.values()), _rank_name(rank)) for rank in ranks), reverse=True)
    shown = [*busy[:8], (statistics.median(seconds for seconds, _ in busy), "the median rank")]
    return _table("Busiest ranks", [(name, f"{seconds:,.2f} s") for seconds, name in shown])


def _rank_name(rank: RankReport) -> str:
    return f"rank {rank.rank} ({rank.host})"


def _legend(keys: Iterable[tuple[str, str]]) -> str:
    spans = (f'<span class="key"><i style="background:{colour}"></i>{escape(text)}</span>' for colour, text in keys)
    return f"<p>{''.join(spans)}</p>"


def _bar(start: float, width: float, colour: str, title: str, opacity: float = 1) -> str:
    style = f"left:{start:.2%};width:{width:.2%};background:{colour}" + f";opacity:{opacity:.2f}" * (opacity < 1)
    return f'<i title="{escape(title)}" style="{style}"></i>'


def _profile(profile: Profile) -> str:
    parts = [
        (_COLOURS[2], "your functions", profile.user),
        (_COLOURS[0], "the engine", profile.engine),
        (_IDLE_COLOUR, "waiting for other ranks", profile.waiting),
    ]
    legend = _legend((colour, f"{name} {profile.share(seconds):.0%}") for colour, name, seconds in parts)
    user, engine = profile.share(profile.user), profile.share(profile.engine)
    bars = _bar(0, user, *parts[0][:2]) + _bar(user, engine, *parts[1][:2])
    rows = [
        (
            f"{os.path.basename(hot.file)}:{hot.line} in {hot.function}",
            hot.source,
            f"{hot.seconds:,.2f} s",
            f"{profile.share(hot.seconds):.1%}",
        )
        for hot in profile.lines[:10]
    ]
    lines = _table("Your hottest lines", rows, ["Where", "Code", "All ranks", "Share"], texts=2)
    return f'<h2>Profile</h2>{legend}<div class="lane">{bars}</div>{lines}'


def _timeline(report: Report) -> str:
    ranks = report.per_rank
    length = max((span.end for rank in ranks for span in rank.spans), default=0)
    if not length:
        return ""
    longest = {phase for phase, _ in Counter(report.phases).most_common(len(_COLOURS))}
    colours = dict(zip((phase for phase in report.phases if phase in longest), _COLOURS))
    size = -(-len(ranks) // _MOST_LANES)
    lanes = ""
    for first in range(0, len(ranks), size):
        group = ranks[first : first + size]
        name = _rank_name(group[0]) if len(group) == 1 else f"ranks {group[0].rank}–{group[-1].rank}"
        bars = _own_lane(group[0], length, colours) if size == 1 else _shared_lane(group, length, colours)
        lanes += f'<span>{escape(name)}</span><div class="lane">{bars}</div>'
    keys = [(colour, f"{phase} {report.phases[phase]:,.2f} s") for phase, colour in colours.items()]
    keys += [(_OTHER_COLOUR, "the rest")] * (len(report.phases) > len(colours))
    keys.append((_IDLE_COLOUR, "waiting" + " (a paler lane has fewer of its ranks at work)" * (size > 1)))
    ticks = "".join(f"<span>{length * quarter / 4:,.{2 * (length < 40)}f} s</span>" for quarter in range(5))
    return (
        f"<h2>Timeline{' of the last attempt' * bool(report.restarts)}</h2>{_legend(keys)}"
        f'<div class="timeline">{lanes}<span></span><div class="axis">{ticks}</div></div>'
    )


def _own_lane(rank: RankReport, length: float, colours: dict[str, str]) -> str:
    return "".join(
        _bar(
            start / length,
            (end - start) / length,
            colours.get(phase, _OTHER_COLOUR),
            f"{phase}: {start:.2f} to {end:.2f} s",
        )
        for phase, start, end in rank.spans
    )


def _shared_lane(ranks: list[RankReport], length: float, colours: dict[str, str]) -> str:
    """Each cell has the colour of its main phase, and is as dark as its ranks are busy."""
    cells: list[dict[str, float]] = [{} for _ in range(_CELLS)]
    for rank in ranks:
        for phase, start, end in rank.spans:
            start, end = start / length * _CELLS, end / length * _CELLS
            for at in range(int(start), min(int(end) + 1, _CELLS)):
                cells[at][phase] = cells[at].get(phase, 0) + min(end, at + 1) - max(start, at)
    bars = ""
    for at, cell in enumerate(cells):
        if busy := sum(cell.values()) / len(ranks):
            phase = max(cell, key=cell.__getitem__)
            colour = colours.get(phase, _OTHER_COLOUR)
            bars += _bar(at / _CELLS, 1 / _CELLS, colour, f"{phase[:40]}: {busy:.0%} busy", 0.2 + 0.8 * busy)
    return bars
