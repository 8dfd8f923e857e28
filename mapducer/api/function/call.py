"""The call, and its checks."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from mapducer.api.function.plan import Functions, Plan, parse_functions
from mapducer.base.units import parse_size
from mapducer.cluster.teams import Team
from mapducer.io.listing import Listing
from mapducer.io.output_folder import OutputFolder
from mapducer.io.splits import parse_encoding
from mapducer.runtime.job import Job, run_job
from mapducer.runtime.report import Report
from mapducer.runtime.settings import PathLike, Settings, parse_flag, parse_path, parse_paths

if TYPE_CHECKING:
    from mapducer.runtime.journal import Journal
    from mapducer.runtime.worker import Worker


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
) -> Report:
    """Map every input file to (key, value) pairs, reduce each key's values, and write one part per rank.

    `mapfunc(path, handle)` yields pairs. `reducefunc(key, values)` gets a key's values in input order;
    it may also be "sum", "count", "min", "max" or "mean", or None to write the pairs as they are.
    Under a launcher every rank makes this call, and rank 0's paths and options apply. With none,
    `numkids` processes are started on this machine. docs/mapducer.md describes each option.

    Raises MapducerError, on every rank, if anything fails. Nothing is published then.
    """
    functions = Functions(mapfunc, reducefunc, combiner, outputformat)

    def plan(team: Team) -> Job[Plan]:
        settings = Settings.parse(numkids, usedb, memory, scratch, retries, progress, checkpoint, depends, report)
        builtin, form = parse_functions(functions)
        options = (
            parse_flag("sort", sort),
            split if split is None else parse_size("split", split),
            parse_encoding(encoding),
        )
        output_path = parse_path("outputdir", outputdir)
        output = OutputFolder(output_path, parse_flag("overwrite", overwrite))
        output.refuse_to_hold(settings.scratch, settings.checkpoint, settings.report)
        listing = Listing(parse_paths("inputdir", inputdir))
        listing.refuse_to_overlap(output_path, settings)
        planned = Plan(listing.files, builtin, reducefunc is None, form, *options)
        return Job(planned, output, settings, team.size_for(settings.numkids), totals=listing.totals())

    return run_job(plan, partial(_work, functions), functions, comm)


def _work(functions: Functions, worker: "Worker", journal: "Journal", job: Job[Plan]) -> None:
    from mapducer.api.function.stages import Stages

    Stages(functions, worker, journal, job).run()
