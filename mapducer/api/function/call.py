"""The call, and its checks."""

from collections.abc import Callable, Iterable
from typing import Any

from mapducer.api.function import plan
from mapducer.base.units import parse_size
from mapducer.cluster.teams import Team
from mapducer.io import sinks
from mapducer.io.contents import Lines
from mapducer.io.file_reader import MapperReader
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
    outputformat: str | Callable[[Any, Any], str] = "%s %s",
    usedb: bool = False,
    *,
    combiner: Callable[[Any, Any], Any] | None = None,
    sort: bool = False,
    split: str | int | None = None,
    encoding: str | None = "utf-8",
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
    """Map every input file to (key, value) pairs, reduce each key's values, and write one part per rank.

    `mapfunc(path, handle)` yields pairs. `reducefunc(key, values)` gets a key's values in input order;
    it may also be "sum", "count", "min", "max" or "mean", or None to write the pairs as they are.
    Under a launcher every rank makes this call, and rank 0's paths and options apply. With none,
    `numkids` processes are started on this machine. docs/mapducer.md describes each option.

    Raises MapducerError, on every rank, if anything fails. Nothing is published then.
    """
    functions = plan.Functions(*map(Live, (mapfunc, reducefunc, combiner, outputformat)))

    def decide(team: Team) -> Call:
        settings = Settings.parse(
            *(numkids, usedb, memory, scratch, retries, progress, checkpoint, depends, report),
            *(trust_checkpoint, max_errors, profile, sample),
        )
        plan.parse_functions(functions)
        is_sorted, size = parse_flag("sort", sort), split if split is None else parse_size("split", split)
        decoding = Decoding.parse(encoding, None)
        output_path = parse_path("outputdir", outputdir)
        output = sinks.folder(output_path, Lines(), parse_flag("overwrite", overwrite))
        output.refuse_to_hold(settings.scratch, settings.checkpoint, settings.report)
        listing = Listing(paths := parse_paths("inputdir", inputdir))
        listing.refuse_to_overlap(output_path, settings)

        def graph(runner: Runner) -> Node:
            pieces = Splits.for_mapper(listing.files, None, decoding, size)
            reader = MapperReader(functions.mapfunc, None, decoding)
            source = runner.read("read", pieces, reader, listing.totals(), paths)
            return plan.graph(functions, source, runner, pieces.unpacked_size(), is_sorted)

        return Call(settings, team.size_for(settings.numkids), output, graph)

    return run_call(decide, functions, comm)
