"""The files and environment variables that a child process may read, judged from its command and its scripts."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise, product

from mapducer.base.units import MIB
from mapducer.base.user_code import is_users_file

# Programs read these without naming them: they decide how sort orders, and what date prints.
_READ_BY_ALL = ("LANG", "LC_ALL", "LC_COLLATE", "LC_NUMERIC", "LC_TIME", "POSIXLY_CORRECT", "TZ")
_SCRIPTS = (".py", ".sh", ".bash", ".awk", ".pl", ".rb", ".php", ".js", ".lua", ".jl", ".jq", ".R", ".r")
_REDIRECTION = re.compile(r"""(>+|\btee( -a)?\s)\s*("[^"]*"|'[^']*'|[^\s;|&()]+)""")
_VARIABLE = re.compile(r"""\$\{?([A-Za-z_]\w*)|(?i:env\w*\W{1,3}(?:get\W{1,3})?)([A-Za-z_]\w*)|\b([A-Z][A-Z0-9_]+)\b""")
_FILE_NAME = re.compile(r"[\w~./-]*\w\.[A-Za-z]\w*")
_IMPORT = re.compile(r"^\s*(?:from\s+([\w.]+)\s+)?import\s+([\w., ]+)", re.MULTILINE)


def inputs_of(command: Sequence[str]) -> tuple[set[str], set[str]]:
    """The paths of files and the names of variables. A variable that is mentioned need not be set."""
    text = " ".join(command)
    plain = os.path.expandvars(_REDIRECTION.sub(" ", text))
    words = re.split(r"""[\s'"`;|&()<=,]+""", plain)
    with suppress(ValueError):
        words += shlex.split(plain)
    folders = {""}
    for before, word in pairwise(words):
        if before in ("cd", "pushd", "-C"):
            folders |= set(filter(os.path.isdir, (os.path.join(start, os.path.expanduser(word)) for start in folders)))
    programs = filter(None, map(shutil.which, set(words)))
    waiting = list(_existing({*command, *words, *programs, *map(_module_file, words)}, folders))
    files, variables = set(), {*_READ_BY_ALL, *_variables_in(text)}
    while waiting:
        if (path := waiting.pop()) not in files:
            files.add(path)
            with suppress(OSError):
                names, mentioned = _mentions(path, os.stat(path).st_ctime_ns)
                waiting += _existing(names, {*folders, os.path.dirname(path)})
                variables |= mentioned
    return files, variables


def is_program(path: str) -> bool:
    """Is it code, as far as its name and mode tell, and not data?"""
    return path.endswith(_SCRIPTS) or (os.access(path, os.X_OK) and not os.path.splitext(path)[1])


def _existing(names: set[str], folders: set[str]) -> Iterator[str]:
    for name, folder in product(names, folders):
        path = os.path.normpath(os.path.join(folder, os.path.expanduser(name)))
        # The system's own programs may differ from node to node.
        if os.path.isfile(path) and not path.startswith(("/bin/", "/usr/")) and is_users_file(path):
            yield path


def _module_file(name: str) -> str:
    return name.strip(". ").replace(".", os.sep) + ".py"


def _variables_in(text: str) -> set[str]:
    return {name for names in _VARIABLE.findall(text) for name in names if name}


@lru_cache(maxsize=256)
def _mentions(path: str, version: int) -> tuple[set[str], set[str]]:
    """What a script may mean as files, and as variables."""
    with open(path, encoding="latin-1") as file:
        text = file.read(MIB)
    if not path.endswith(_SCRIPTS) and not text.startswith("#!"):
        # A compiled program holds the names of the variables that it reads, among much else.
        return set(), {name for name in os.environ if name in text} if os.access(path, os.X_OK) else set()
    names = {word for word in re.findall(r"[\w~./-]+", _REDIRECTION.sub(" ", text)) if _FILE_NAME.fullmatch(word)}
    for package, taken in _IMPORT.findall(text):
        modules = [package, *(f"{package}.{name}" for name in re.findall(r"[\w.]+", taken))]
        names |= {_module_file(module + end) for module in modules for end in ("", ".__init__")}
    return names, _variables_in(text)
