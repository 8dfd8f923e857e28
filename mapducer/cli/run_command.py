"""`mapducer run JOB.py INPUT OUTPUT`."""

from typing import Any

from mapducer.base.errors import UsageError
from mapducer.cli import flags


def register(commands: Any) -> None:
    parser = flags.add_command(commands, "run", run, "run a file that defines mapfunc, reducefunc and maybe combiner")
    parser.add_argument("job", metavar="JOB.py")
    parser.add_argument("--outputformat", metavar="FORMAT", type=_unescape, help=r"such as '%%s\t%%s' or parquet")
    parser.add_argument("--inputformat", metavar="FORMAT", help="give mapfunc records, as of csv, jsonl or parquet")
    flags.add_paths_and_flags(parser)


def _unescape(form: str) -> str:
    return form.replace(r"\t", "\t").replace(r"\n", "\n")


def run(job: str, **options: Any) -> None:
    from mapducer.api.function.call import mapducer
    from mapducer.cluster.shipping import load_script

    defined = vars(load_script(job))
    for name in ("mapfunc", "reducefunc"):
        if name not in defined:
            raise UsageError(f"{job} must define {name}; reducefunc may also be None or a built-in's name")
    extras = {name: defined[name] for name in ("combiner", "inputformat", "outputformat") if name in defined}
    mapducer(defined["mapfunc"], defined["reducefunc"], **(extras | options))
