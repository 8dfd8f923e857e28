"""`mapducer stream`."""

from typing import Any

from mapducer.cli import flags


def register(commands: Any) -> None:
    parser = flags.add_command(commands, "stream", run, "run any programs as mapper and reducer")
    add = parser.add_argument
    add("--mapper", metavar="COMMAND", required=True, help=r"reads lines, prints <reducer id>\t<record>")
    add("--reducer", metavar="COMMAND", help="reads its records in byte order (default: keep the mappers' output)")
    add("--input", metavar="PATH", nargs="+", action="extend", help="files, folders or patterns with * ? [] {a,b}")
    add("--output", metavar="DIR", help="the folder for the parts (default: stdout)")
    add("--mappers", metavar="N", type=int, help="default: one for each rank")
    add("--reducers", metavar="N", type=int, help="default: one for each rank")
    add("--memory", metavar="SIZE", help="budget for the whole job, such as 2g")
    add("--tempdir", metavar="DIR", help="where to spill")
    add("--partition", choices=["id", "key"], help=r"key: mappers print <key>\t<value>, as in Hadoop streaming")
    add("--key-fields", metavar="N", type=int, help="tab-separated fields in the key (default: 1)")
    add("--combiner", metavar="COMMAND", help="shrinks sorted runs of a mapper's lines")
    flags.add_job_flags(parser)


def run(**options: Any) -> None:
    from mapducer.api.streaming.call import stream

    stream(**options)
