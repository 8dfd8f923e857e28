"""Commands of the form `mapducer NAME OPTIONS -- COMMAND`, where options that are not ours go to another program."""

import argparse
from collections.abc import Callable
from typing import Any

from mapducer.base.errors import UsageError


def register(commands: Any, name: str, command: Callable[..., object], summary: str) -> None:
    """Hand `command` all its words untouched, since argparse would take `-hosts` for `-h`."""
    parser = commands.add_parser(name, help=summary, prefix_chars="\0", add_help=False)
    parser.add_argument("words", nargs=argparse.REMAINDER)
    parser.set_defaults(command=command)


def parse(parser: argparse.ArgumentParser, words: list[str]) -> tuple[argparse.Namespace, list[str], list[str]]:
    """Our options, the other program's, and the command."""
    split = words.index("--") if "--" in words else len(words)
    ours: list[str] = []
    theirs: list[str] = []
    options = iter(words[:split])
    for word in options:
        action = parser._option_string_actions.get(word.partition("=")[0])
        (ours if action else theirs).append(word)
        if action and action.nargs != 0 and "=" not in word:
            ours.append(next(options, "--"))
    parsed = parser.parse_args(ours)
    if not words[split + 1 :]:
        raise UsageError(f"name the script after `--`, as in `{parser.prog} -n 4 -- job.py IN OUT`")
    return parsed, theirs, words[split + 1 :]


def add_supervisor_flags(parser: argparse.ArgumentParser, checkpoint: str) -> None:
    from mapducer.launch.supervisor import MOST_RESTARTS

    add = parser.add_argument
    add("--checkpoint", metavar="DIR", help=f"for finished tasks, if the script sets none (default: {checkpoint})")
    add("--restarts", metavar="N", type=int, default=MOST_RESTARTS, help="the most restarts (default: %(default)s)")
