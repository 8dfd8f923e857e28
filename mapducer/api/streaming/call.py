"""The call, and its checks."""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any, NamedTuple

from mapducer.base import machine
from mapducer.base.errors import UsageError
from mapducer.base.units import parse_count
from mapducer.cluster.teams import Team
from mapducer.io.listing import InputFile, Listing
from mapducer.io.output_folder import OutputFolder
from mapducer.io.standard_output import StandardOutput
from mapducer.runtime.job import Job, run_job
from mapducer.runtime.report import Report
from mapducer.runtime.settings import PathLike, Settings, parse_flag, parse_path, parse_paths

if TYPE_CHECKING:
    from mapducer.runtime.journal import Journal
    from mapducer.runtime.worker import Worker

_KIDS_ALWAYS_ALLOWED = 16


class Plan(NamedTuple):
    mapper: str
    reducer: str | None
    combiner: str | None
    mappers: int | None  # None means one for each rank
    reducers: int | None
    key_fields: int | None  # None means that mappers name the reducer
    files: list[InputFile]
    cwd: str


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
) -> Report:
    """Run shell commands as mappers and reducers, as `mapducer stream` does. See docs/streaming.md.

    `memory` is the whole job's. With no `output`, the result goes to stdout once the job has succeeded.
    """

    def plan(team: Team) -> Job[Plan]:
        settings = Settings.parse(None, usedb, memory, tempdir, retries, progress, checkpoint, depends, report)
        commands = _commands(mapper, reducer, combiner)
        counts = (
            None if mappers is None else parse_count("mappers", mappers, 1),
            None if reducers is None or not reducer else parse_count("reducers", reducers, 1),
        )
        fields = _key_fields(partition, key_fields, reducer, combiner)
        path = None if output is None else parse_path("output", output)
        sink = (
            OutputFolder(path, parse_flag("overwrite", overwrite)) if path else StandardOutput(mapper, settings.scratch)
        )
        if isinstance(sink, OutputFolder):
            sink.refuse_to_hold(settings.scratch, settings.checkpoint, settings.report)
        listing = None if input is None else Listing(_expand(parse_paths("input", input)))
        if listing:
            listing.refuse_to_overlap(path, settings)
        size = team.launched or _local_kids(counts)
        if settings.memory:
            settings = replace(settings, memory=max(1, settings.memory // size))
        planned = Plan(mapper, reducer, combiner, *counts, fields, listing.files if listing else [], os.getcwd())
        named = sorted({path for command in commands for path in _files_named_in(command)})
        return Job(planned, sink, settings, size, named, listing.totals() if listing else {})

    return run_job(plan, _work, comm=comm)


def _work(worker: "Worker", journal: "Journal", job: Job[Plan]) -> None:
    from mapducer.api.streaming.stages import Stages

    Stages(worker, journal, job).run()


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


def _expand(patterns: list[str]) -> Iterator[str]:
    """Expand `{a,b}`. Like a character class, it only has to match something."""
    for pattern in patterns:
        choices = [] if os.path.lexists(pattern) else _choices(pattern)
        yield from [choice for choice in choices if glob.glob(choice, recursive=True)] or [pattern]


def _choices(pattern: str) -> list[str]:
    brace = re.search(r"\{([^{}]*)\}", pattern)
    if not brace:
        return [pattern]
    before, after = pattern[: brace.start()], pattern[brace.end() :]
    return [choice for option in brace[1].split(",") for choice in _choices(before + option + after)]


def _files_named_in(command: str) -> Iterator[str]:
    """Scripts, programs and lookup files, but not what the command redirects its output to."""
    command = os.path.expandvars(re.sub(r""">+\s*("[^"]*"|'[^']*'|[^\s;|&()]+)""", " ", command))
    words = re.split(r"""[\s'"`;|&()<=,]+""", command)
    with suppress(ValueError):
        words += shlex.split(command)
    words = list(map(os.path.expanduser, filter(None, words)))
    folders = {os.getcwd()}
    for before, word in pairwise(words):
        if before in ("cd", "pushd", "-C"):
            folders |= set(filter(os.path.isdir, (os.path.abspath(os.path.join(start, word)) for start in folders)))
    for word, folder in product(words, folders):
        for path in filter(None, (word, shutil.which(word), word.replace(".", os.sep) + ".py")):
            if os.path.isfile(path := os.path.join(folder, path)):
                yield os.path.abspath(path)
