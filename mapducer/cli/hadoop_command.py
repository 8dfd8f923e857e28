"""`mapducer hadoop`."""

import argparse
from dataclasses import fields
from typing import Any

from mapducer.cli import flags

_IGNORED = {"jt": 1, "libjars": 1, "mapdebug": 1, "reducedebug": 1, "verbose": 0, "debug": 0}
# Each with the values that mean what happens anyway.
_REFUSED = {
    "io": ["text"],
    "fs": ["local", "file:///"],
    "conf": [],
    "inputreader": [],
    "additionalconfspec": [],
    "lazyOutput": None,
    "background": None,
}


def register(commands: Any) -> None:
    parser = flags.add_command(commands, "hadoop", run, "run what follows `hadoop jar hadoop-streaming.jar`")

    def add(name: str, **options: Any) -> None:
        parser.add_argument(f"-{name}", f"--{name}", **options)

    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("input", metavar="PATH", required=True, help="files, folders, patterns or URLs", **several)
    add("output", metavar="DIR", required=True, help="the folder or URL for the parts")
    add("mapper", metavar="COMMAND", help=r"reads lines, prints <key>\t<value>")
    add("reducer", metavar="COMMAND", help="reads lines sorted by key; or aggregate, or NONE")
    add("combiner", metavar="COMMAND", help="shrinks sorted runs of a mapper's lines")
    add("numReduceTasks", dest="reducers", metavar="N", help="default: 1")
    parser.add_argument("-D", dest="properties", metavar="NAME=VALUE", action="append", help="set a property")
    add("jobconf", dest="properties", metavar="NAME=VALUE", help="the same", **several)
    add("cmdenv", metavar="NAME=VALUE", help="set a variable for the commands", **several)
    for name in ("files", "file", "cacheFile"):
        add(name, dest="files", metavar="PATH[#NAME]", help="put files in each task's folder", **several)
    for name in ("archives", "cacheArchive"):
        add(name, dest="archives", metavar="PATH[#NAME]", help="unpack archives there", **several)
    add("partitioner", metavar="CLASS", help="HashPartitioner or KeyFieldBasedPartitioner")
    add("inputformat", metavar="CLASS", help="TextInputFormat or KeyValueTextInputFormat")
    add("outputformat", metavar="CLASS", help="TextOutputFormat")
    for name, count in _IGNORED.items():
        add(name, dest="ignored", action="store" if count else "store_true", help=argparse.SUPPRESS)
    for name, harmless in _REFUSED.items():
        add(name, action="store_true" if harmless is None else "store", help=argparse.SUPPRESS)
    flags.add_rank_flags(parser)
    flags.add_job_flags(parser)


def run(ignored: object = None, **given: Any) -> None:
    from mapducer.api.streaming.hadoop.call import hadoop
    from mapducer.api.streaming.hadoop.job import Options
    from mapducer.api.streaming.hadoop.properties import unsupported

    for name, harmless in _REFUSED.items():
        if name in given and given.pop(name) not in (harmless or ()):
            raise unsupported(f"-{name}", "Give properties with -D, and read and write lines of text")
    options = Options(**{field.name: given.pop(field.name) for field in fields(Options) if field.name in given})
    hadoop(options, **given)
