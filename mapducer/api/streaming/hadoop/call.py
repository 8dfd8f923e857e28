"""The call behind `mapducer hadoop`."""

from typing import Any

from mapducer.api.streaming import plan
from mapducer.api.streaming.hadoop import splits
from mapducer.api.streaming.hadoop.job import Job, Options
from mapducer.api.streaming.hadoop.properties import Properties
from mapducer.cluster.teams import Team
from mapducer.io import sinks
from mapducer.io.contents import Chunks
from mapducer.io.listing import Listing
from mapducer.plan.nodes import Node
from mapducer.runtime.calls import Call, run_call
from mapducer.runtime.report import Report
from mapducer.runtime.runner import Runner
from mapducer.runtime.settings import Settings, parse_path


def hadoop(options: Options, overwrite: bool = False, **job_flags: Any) -> Report:
    """Run a Hadoop streaming job. `job_flags` are those of `Settings.parse`. See docs/hadoop.md."""

    def decide(team: Team) -> Call:
        settings = Settings.parse(**job_flags)
        properties = Properties(options.properties)
        job = Job(options, properties, settings.scratch)
        output = parse_path("-output", options.output)
        listing = Listing(options.input, repeats=True, commas=True)
        listing.refuse_to_overlap(output, settings)
        files = splits.visible(listing.files, options.input)
        size = splits.split_size(files, properties)
        properties.refuse_the_rest()
        sink = sinks.folder(output, Chunks(job.compression), overwrite, success=True)
        sink.refuse_to_hold(settings.scratch, settings.checkpoint, settings.report)
        skipped = listing.skipped + len(listing.files) - len(files)
        totals = {"files_in": len(files), "files_skipped": skipped, "bytes_in": sum(files.sizes)}

        def graph(runner: Runner) -> Node:
            numbered = splits.numbered(runner, files, size, options.input)
            mapped = runner.read("mapper", numbered, job.mapper, totals, options.input)
            return plan.reduced(mapped, job.codec, job.reducer, runner.ranks) if job.codec else mapped

        return Call(settings, team.size_for(settings.numkids), sink, graph, "reduce" if job.codec else "map")

    return run_call(decide)
