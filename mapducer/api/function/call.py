"""The call, and its checks."""

from collections.abc import Callable, Iterable
from typing import Any

from mapducer.api.function import plan
from mapducer.api.function.output import parse_output
from mapducer.base.units import parse_count, parse_size
from mapducer.cluster.teams import Team
from mapducer.io import sinks
from mapducer.io.file_reader import MapperReader
from mapducer.io.formats.base import Format
from mapducer.io.formats.names import parse_format
from mapducer.io.listing import Listing
from mapducer.io.source import Decoding
from mapducer.io.splits import Splits
from mapducer.plan.code import Live
from mapducer.plan.nodes import Node
from mapducer.runtime.calls import Call, run_call
from mapducer.runtime.report import Report
from mapducer.runtime.runner import Runner
from mapducer.runtime.settings import PathLike, Settings, parse_flag, parse_path, parse_paths


def mapducer(
    mapfunc: Callable[[str, Any], Any],
    reducefunc: Callable[[Any, Any], Any] | str | None,
    inputdir: PathLike | Iterable[PathLike],
    outputdir: PathLike,
    numkids: int | None = None,
    outputformat: str | Callable[[Any, Any], str] | Format | type[Format] = "%s %s",
    usedb: bool = False,
    *,
    inputformat: str | Format | type[Format] | None = None,
    parts: int | None = None,
    combiner: Callable[[Any, Any], Any] | None = None,
    sort: bool = False,
    split: str | int | None = None,
    encoding: str | None = "utf-8",
    errors: str = "strict",
    memory: str | int | None = None,
    scratch: PathLike | None = None,
    overwrite: bool = False,
    comm: Any = None,
    checkpoint: PathLike | None = None,
    depends: PathLike | Iterable[PathLike] = (),
    retries: int = 0,
    progress: bool = True,
    report: PathLike | None = None,
    trust_checkpoint: bool = False,
    max_errors: int = 0,
    profile: bool = False,
    sample: float | None = None,
) -> Report:
    """Map every input file to (key, value) pairs, reduce each key's values, and write the results as a folder of parts.

    Under a launcher every rank makes this call. Rank 0's paths and options apply, and each rank uses its own functions.

    Args:
        mapfunc: `mapfunc(path, handle)` yields pairs or Batches. With `inputformat`, it gets records for a handle.
        reducefunc: `reducefunc(key, values)` gets a key's values in input order, and returns a result or yields any
            number. It may also be "sum", "count", "min", "max", "mean" or "first", or None to write the pairs.
        inputdir: a folder, a file, a glob or a URL, or a list of them.
        outputdir: the folder or URL for the parts, which appear all together or not at all.
        numkids: the working ranks. By default all that were launched or, with no launcher, one for each core.
        outputformat: a `%` format for (key, result), a function of the two that returns a line, a format's name such
            as "parquet" or "jsonl.zst", or a format from `mapducer.formats`.
        usedb: keep all intermediate data in LMDB, and not only what is past the memory budget.
        inputformat: "text", "csv", "tsv", "jsonl", "parquet", "pickle", or a format from `mapducer.formats`.
        parts: how many parts to write. By default, one for each working rank.
        combiner: `combiner(key, values)` gives one value in place of several. It may run any number of times.
        sort: keys ascending within each part.
        split: cut big plain files at line ends into pieces of this size, such as "64m", each a `mapfunc` call.
        encoding: of the input. None gives a binary handle.
        errors: what to do with bytes that are not in that encoding, as in `open`.
        memory: each rank's budget, such as "2g". By default, its share of half the node's memory.
        scratch: a local folder to spill to.
        overwrite: replace an earlier result.
        comm: an mpi4py communicator to run on.
        checkpoint: a shared folder that keeps finished tasks, so that a rerun resumes.
        depends: files that make the checkpoint stale if they change, but that Python cannot see being read.
        retries: how many times to rerun a task that fails.
        progress: show progress and a summary on stderr.
        report: save the report at this path, as .json or .html.
        trust_checkpoint: resume even though the code has changed.
        max_errors: how many input files may fail and be left out.
        profile: add to the report where the time went.
        sample: read only this share of the input, such as 0.01, for a trial run.

    Returns:
        The same report on every rank.

    Raises:
        MapducerError: on every rank, if anything fails. Nothing is published then.
    """
    functions = plan.Functions(*map(Live, (mapfunc, reducefunc, combiner, outputformat)))

    def decide(team: Team) -> Call:
        settings = Settings.parse(
            *(numkids, usedb, memory, scratch, retries, progress, checkpoint, depends, report),
            *(trust_checkpoint, max_errors, profile, sample),
        )
        plan.check_functions(functions)
        output = parse_output(functions.outputformat)
        reading = None if inputformat is None else parse_format("inputformat", inputformat)
        count = None if parts is None else parse_count("parts", parts, 1)
        is_sorted, size = parse_flag("sort", sort), split if split is None else parse_size("split", split)
        decoding = Decoding.parse(encoding, errors)
        output_path = parse_path("outputdir", outputdir)
        sink = sinks.folder(output_path, output.contents, parse_flag("overwrite", overwrite))
        sink.parts = count
        sink.refuse_to_hold(settings.scratch, settings.checkpoint, settings.report)
        listing = Listing(paths := parse_paths("inputdir", inputdir))
        listing.refuse_to_overlap(output_path, settings)

        def graph(runner: Runner) -> Node:
            pieces = Splits.for_mapper(listing.files, reading, decoding, size, settings.sample)
            reader = MapperReader(functions.mapfunc, reading, decoding)
            source = runner.read("read", pieces, reader, listing.totals(), paths)
            return plan.graph(functions, output, source, runner, pieces.unpacked_size(), is_sorted, count)

        return Call(settings, team.size_for(settings.numkids), sink, graph)

    return run_call(decide, functions, comm)
