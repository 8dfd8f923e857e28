"""`mapducer stream`."""

from typing import Any

from mapducer.cli import flags


def register(commands: Any) -> None:
    parser = flags.add_command(commands, "stream", run, "run any programs as mapper and reducer")
    add = parser.add_argument

    def add_xrt(name: str, **options: Any) -> None:
        """XRT's flags may have one dash, as in any Go program."""
        add(f"--{name}", f"-{name}", **options)

    add_xrt("mapper", metavar="COMMAND", required=True, help=r"reads lines, prints <reducer id>\t<record>")
    add_xrt("reducer", metavar="COMMAND", help="reads its records in byte order (default: keep the mappers' output)")
    add_xrt(
        "input", metavar="PATH", nargs="+", action="extend", help="files, folders, URLs or patterns with * ? [] {a,b}"
    )
    add_xrt("output", metavar="DIR", help="the folder or URL for the parts (default: stdout)")
    add_xrt("mappers", metavar="N", type=int, help="default: one for each rank")
    add_xrt("reducers", metavar="N", type=int, help="default: one for each rank")
    add_xrt("memory", metavar="SIZE", help="budget for the whole job, such as 2g")
    add_xrt("tempdir", metavar="DIR", help="where to spill")
    add("--partition", choices=["id", "key"], help=r"key: mappers print <key>\t<value>, as in Hadoop streaming")
    add("--key-fields", metavar="N", type=int, help="tab-separated fields in the key (default: 1)")
    add("--combiner", metavar="COMMAND", help="shrinks sorted runs of a mapper's lines")
    add("--whole-files", action="store_true", help="never share a file among mappers, as for FASTQ")
    flags.add_job_flags(parser)


def run(**options: Any) -> None:
    from mapducer.api.streaming.call import stream

    stream(**options)
