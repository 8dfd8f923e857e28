"""The batch script that `submit` hands to sbatch."""

import os
import re
import shlex
import sys

from mapducer.base.errors import UsageError


def group_options(options: list[str]) -> list[list[str]]:
    """Each of sbatch's options with its value. Anything else would be taken for the batch script."""
    groups: list[list[str]] = []
    for word in options:
        if re.search("[\0\n\r]", word):
            raise UsageError(f"an sbatch option cannot hold a line break: {word!r}")
        if word.partition("=")[0] == "--wrap":
            raise UsageError("--wrap would replace the job. Give the script after `--`")
        if word.startswith("-"):
            groups.append([word])
        elif groups and len(groups[-1]) == 1 and re.fullmatch(r"-\w|--[\w-]+", groups[-1][0]):
            groups[-1].append(word)
        else:
            raise UsageError(f"{word!r} is not an sbatch option. The script and its arguments go after `--`")
    return groups


def has_option(options: list[list[str]], short: str, long: str) -> bool:
    return any(name.startswith(short) or name.partition("=")[0] == long for name, *_ in options)


def batch_script(options: list[list[str]], launch: list[str], arguments: list[str]) -> str:
    """`launch` holds the options for `mapducer launch`, and `arguments` those for Python."""
    name = arguments[1] if arguments[0] == "-m" and arguments[1:] else os.path.basename(arguments[0])
    log = "mapducer-%A_%a.log" if has_option(options, "-a", "--array") else "mapducer-%j.log"
    defaults = [f"--job-name={re.sub(r'[^A-Za-z0-9_.+]+', '-', name)}", f"--chdir={os.getcwd()}", f"--output={log}"]
    # --no-kill keeps the allocation when one of its nodes is lost. Later lines override earlier ones.
    directives = [*group_options([*defaults, "--open-mode=append", "--requeue", "--no-kill"]), *options]
    command = [sys.executable, "-m", "mapducer", "launch", "--launcher", "srun", *launch, "--", *arguments]
    return "".join(
        [
            "#!/bin/bash\n",
            *(f"#SBATCH {' '.join(map(_for_sbatch, words))}\n" for words in directives),
            f"exec {' '.join(map(_for_bash, command))}\n",
        ]
    )


def _for_sbatch(word: str) -> str:
    return word if re.fullmatch(r"[\w@%+=:,./-]+", word) else '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


def _for_bash(word: str) -> str:
    """On one line, so that sbatch finds neither a directive nor a DOS line end in an argument."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
