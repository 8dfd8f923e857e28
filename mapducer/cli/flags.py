"""Flags that several commands share. A flag that is not given keeps the Python call's default."""

import argparse
from collections.abc import Callable
from typing import Any


def add_command(commands: Any, name: str, command: Callable[..., object], summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, argument_default=argparse.SUPPRESS
    )
    parser.set_defaults(command=command)
    return parser


def add_job_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--checkpoint", metavar="DIR", help="keep finished tasks on a shared filesystem, and resume from them")
    add(
        "--depends",
        metavar="PATH",
        action="append",
        help="a lookup file that makes a checkpoint stale if it changes",
    )
    add("--retries", metavar="N", type=int, help="rerun a failed task up to N times")
    add("--trust-checkpoint", action="store_true", help="keep the checkpoint's work although the code has changed")
    add("--max-errors", metavar="N", type=int, help="leave out up to N files that fail")
    add("--sample", metavar="SHARE", type=float, help="try the job on a share of the input, such as 0.01")
    add("--overwrite", action="store_true", help="replace an earlier result")
    add("--usedb", action="store_true", help="keep all intermediate data in LMDB")
    add_report_flags(parser)


def add_report_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="PATH", help="save the report as .json or .html")
    parser.add_argument("--profile", action="store_true", help="find where the time goes")
    parser.add_argument("--no-progress", dest="progress", action="store_false", help="print no progress or summary")


def add_memory_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--memory", metavar="SIZE", help="budget for each rank, such as 256m")
    parser.add_argument("--scratch", metavar="DIR", help="where to spill")


def add_rank_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--numkids", metavar="N", type=int, help="working ranks (default: all, or one a core)")
    add_memory_flags(parser)


def job_parser(description: str | None, split: bool = True) -> argparse.ArgumentParser:
    """A parser for a job script. `vars(parser.parse_args())` gives keyword arguments for `mapducer()`.

    `description` heads its --help. `split=False` leaves out --split, for a job whose records span lines.
    """
    parser = argparse.ArgumentParser(
        description=description,
        argument_default=argparse.SUPPRESS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_paths_and_flags(parser, split)
    return parser


def add_paths_and_flags(parser: argparse.ArgumentParser, split: bool = True) -> None:
    parser.add_argument("inputdir", metavar="INPUT", nargs="+", help="a folder, a file or a glob")
    parser.add_argument("outputdir", metavar="OUTPUT", help="the folder for the parts")
    parser.add_argument("--sort", action="store_true", help="keys ascending within each part")
    if split:
        parser.add_argument("--split", metavar="SIZE", help="cut big plain files at line ends, such as 64m")
    parser.add_argument("--encoding", type=_encoding, help="of the input (default: utf-8; none for bytes)")
    parser.add_argument("--errors", metavar="NAME", help="for bytes that are not in the encoding, as in open()")
    parser.add_argument("--parts", metavar="N", type=int, help="how many parts to write (default: one for each rank)")
    add_rank_flags(parser)
    add_job_flags(parser)


def _encoding(name: str) -> str | None:
    return None if name.lower() == "none" else name
