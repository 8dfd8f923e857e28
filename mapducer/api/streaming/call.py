"""The call, and its checks."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mapducer.api.streaming import plan
from mapducer.base import machine
from mapducer.base.errors import UsageError
from mapducer.base.units import parse_count
from mapducer.cluster.teams import Team
from mapducer.io import sinks
from mapducer.io.contents import Chunks
from mapducer.io.file_table import FileTable
from mapducer.io.listing import Listing
from mapducer.io.standard_output import StandardOutput
from mapducer.plan.interfaces import Sink
from mapducer.plan.nodes import Cache, Node, coalesced
from mapducer.runtime.calls import Call, run_call
from mapducer.runtime.report import Report
from mapducer.runtime.runner import Runner
from mapducer.runtime.settings import PathLike, Settings, parse_flag, parse_path, parse_paths

_KIDS_ALWAYS_ALLOWED = 16


def stream(
    mapper: str,
    reducer: str | None = None,
    input: PathLike | Iterable[PathLike] | None = None,
    output: PathLike | None = None,
    *,
    mappers: int | None = None,
    reducers: int | None = None,
    memory: str | int | None = None,
    tempdir: PathLike | None = None,
    partition: str = "id",
    key_fields: int | None = None,
    combiner: str | None = None,
    usedb: bool = False,
    overwrite: bool = False,
    retries: int = 0,
    checkpoint: PathLike | None = None,
    depends: PathLike | Iterable[PathLike] = (),
    progress: bool = True,
    report: PathLike | None = None,
    comm: Any = None,
    trust_checkpoint: bool = False,
    max_errors: int = 0,
    profile: bool = False,
    sample: float | None = None,
) -> Report:
    """Run shell commands as mappers and reducers, as `mapducer stream` does. See docs/streaming.md.

    `memory` is the whole job's. With no `output`, the result goes to stdout once the job has succeeded.
    """

    def decide(team: Team) -> Call:
        settings = Settings.parse(
            *(None, usedb, memory, tempdir, retries, progress, checkpoint, depends, report),
            *(trust_checkpoint, max_errors, profile, sample),
        )
        _commands(mapper, reducer, combiner)
        counts = (
            None if mappers is None else parse_count("mappers", mappers, 1),
            None if reducers is None or not reducer else parse_count("reducers", reducers, 1),
        )
        fields = _key_fields(partition, key_fields, reducer, combiner)
        paths = [] if input is None else parse_paths("input", input)
        path = None if output is None else parse_path("output", output)
        sink: Sink = StandardOutput(f"{mapper} on {paths} in {os.getcwd()}", settings.scratch, Chunks())
        if path:
            sink = folder = sinks.folder(path, Chunks(), parse_flag("overwrite", overwrite), "part-%d")
            folder.refuse_to_hold(settings.scratch, settings.checkpoint, settings.report)
        listing = None if input is None else Listing(paths)
        if listing:
            listing.refuse_to_overlap(path, settings)
        size = team.launched or _local_kids(counts)
        if settings.memory:
            settings = replace(settings, memory=max(1, settings.memory // size))
        phase = "reduce" if reducer else "map"

        def graph(runner: Runner) -> Node:
            setting = plan.Setting(counts[0] or runner.ranks, counts[1] or runner.ranks, fields, os.getcwd())
            stretches = plan.stretches(listing.files if listing else FileTable(os.getcwd(), []), setting.mappers)
            mapped = runner.read(
                "mapper", stretches, plan.Mapper(setting, mapper), listing.totals() if listing else {}, paths
            )
            node = plan.graph(setting, mapped, combiner, reducer, runner.ranks)
            return node if path else coalesced(Cache("results", node, phase, once=True), 1)

        return Call(settings, size, sink, graph, phase if path else "write")

    return run_call(decide, comm=comm)


def _commands(mapper: str, reducer: str | None, combiner: str | None) -> list[str]:
    given = {"mapper": mapper} | {
        name: text for name, text in (("reducer", reducer), ("combiner", combiner)) if text is not None
    }
    for name, command in given.items():
        if not isinstance(command, str) or not command.strip() or "\0" in command:
            raise UsageError(f'{name} must be a shell command, such as "python job.py", not {command!r}')
    return list(given.values())


def _key_fields(partition: str, key_fields: int | None, reducer: str | None, combiner: str | None) -> int | None:
    if partition not in ("id", "key"):
        raise UsageError(f'partition must be "id" or "key", not {partition!r}')
    if partition == "id" and (key_fields is not None or combiner):
        raise UsageError("--key-fields and --combiner need --partition key")
    if combiner and not reducer:
        raise UsageError("--combiner needs a --reducer")
    return None if partition == "id" else 1 if key_fields is None else parse_count("key_fields", key_fields, 1)


def _local_kids(counts: Iterable[int | None]) -> int:
    """One for each child, up to a number past which more would only use memory."""
    cores = machine.usable_cores()
    return min(max(filter(None, counts), default=cores), max(_KIDS_ALWAYS_ALLOWED, 2 * cores))
