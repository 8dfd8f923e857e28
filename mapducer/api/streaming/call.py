"""The call, and its checks."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mapducer.api.streaming import plan, stretches
from mapducer.api.streaming.protocol import Lines, ShellCommand, without_crlf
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
    whole_files: bool = False,
) -> Report:
    """Run shell commands as mappers and reducers, as `mapducer stream` does. See docs/streaming.md.

    Args:
        mapper: a shell command that reads lines, and prints a reducer's id, a tab and a record on each of its own.
        reducer: a shell command that reads its records in byte order. Without it, each mapper's output is a part.
        input: files, folders, patterns or URLs. Without it, mappers get an empty stdin.
        output: a folder or URL for the parts. Without it, they go to stdout once the job has succeeded.
        mappers: how many mappers share the input. Default: one for each rank.
        reducers: how many reducers, and so parts, there are. Default: one for each rank.
        memory: the whole job's budget, such as "2g".
        tempdir: where to spill.
        partition: "key" lets mappers print a key, a tab and a value, and routes the lines by key.
        key_fields: with partition="key", how many tab-separated fields make the key. Default: 1.
        combiner: with partition="key", a shell command that shrinks sorted runs of a mapper's lines.
        usedb: keep all intermediate data in LMDB.
        overwrite: replace an earlier result.
        retries: how many times a failed mapper or reducer is run again.
        checkpoint: a shared folder that keeps finished mappers' and reducers' output, so that a rerun resumes.
        depends: files that the commands read without naming them. A change makes the checkpoint stale.
        progress: print progress and a summary to stderr.
        report: a path that ends in .json or .html, to save the report to.
        comm: an mpi4py communicator, whose ranks all make this call. Default: the launcher's.
        trust_checkpoint: keep the checkpoint's work although a command or its script has changed.
        max_errors: how many files may be left out because they are damaged or make the mapper fail.
        profile: find where the ranks' own time goes, and add that to the report.
        sample: read only this share of the input, such as 0.01, for a trial.
        whole_files: never share a file among mappers, as when its records span lines.
    """

    def decide(team: Team) -> Call:
        settings = Settings.parse(
            *(None, usedb, memory, tempdir, retries, progress, checkpoint, depends, report),
            *(trust_checkpoint, max_errors, profile, sample),
        )
        _check_commands(mapper, reducer, combiner)
        parse_flag("whole_files", whole_files)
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
            children = counts[0] or runner.ranks, counts[1] or runner.ranks

            def program(role: str, command: str) -> ShellCommand:
                return ShellCommand(role, command, *children, os.getcwd(), fields is not None)

            lines = Lines(children[1], fields)
            reader = plan.Mapper(
                program("mapper", mapper),
                lines if reducer else None,
                program("combiner", combiner) if combiner else None,
                without_crlf if fields else None,
            )
            files, totals = (listing.files, listing.totals()) if listing else (FileTable(os.getcwd(), []), {})
            node: Node = stretches.read(runner, files, reader, children[0], whole_files, totals, paths)
            if reducer:
                node = plan.reduced(node, lines, program("reducer", reducer), runner.ranks)
            return node if path else coalesced(Cache("results", node, phase, once=True), 1)

        return Call(settings, size, sink, graph, phase if path else "write")

    return run_call(decide, comm=comm)


def _check_commands(mapper: str, reducer: str | None, combiner: str | None) -> None:
    given = {"mapper": mapper} | {
        name: text for name, text in (("reducer", reducer), ("combiner", combiner)) if text is not None
    }
    for name, command in given.items():
        if not isinstance(command, str) or not command.strip() or "\0" in command:
            raise UsageError(f'{name} must be a shell command, such as "python job.py", not {command!r}')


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
