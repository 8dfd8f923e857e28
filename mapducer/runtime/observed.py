"""The files, folders and environment variables that the user's code reads as it runs.

A rank records them as facts beside each task's output, and the leader checks them before it uses that output.
An audit hook sees what Python opens; `os.environ`, `os.stat` and `os.path.expanduser` are wrapped for the rest.
"""

import json
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from types import FrameType
from typing import IO, Any

from mapducer.base.file_state import SMALL, short_digest
from mapducer.base.units import MIB
from mapducer.base.user_code import is_users_file
from mapducer.runtime import commands, facts
from mapducer.runtime.facts import Fact

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# These call the user's functions. Any other file of ours opens files for the engine.
_CALLERS = tuple(_PACKAGE + name for name in ("plan", "api", "storage/drain.py"))
_UNPACKERS = tuple(_PACKAGE + name for name in ("cluster/shipping.py", "cluster/module_state.py"))
_SOURCE_READERS = ("linecache", "inspect", "traceback", "tempfile")
_PATH_HELPERS = ("genericpath", "posixpath", "pathlib", "glob")
_VERSIONS = re.compile(r"l?stat|getsize|get.time")  # the others ask only whether a file is there
_SYSTEM = ("/dev/", "/proc/", "/sys/")
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Big files are read for a digest only within these limits, as a task may open very many.
_FRESH_SECONDS, _BIGGEST_FRESH, _MOST_FRESH = 3600, 256 * MIB, 32

Subject = tuple[str, str]  # a fact's kind and name


class _Attempt:
    def __init__(self) -> None:
        self.folder = os.getcwd()
        self.read: dict[Subject, str | None] = {}
        self.maybe_written: set[Subject] = set()
        self.written: set[str] = set()
        self.inputs: set[str] = set()
        self.commands: set[tuple[str, ...]] = set()
        self.process = os.getpid()
        self.from_forks: IO[bytes] | None = None  # forked children append a line for each thing that they read


_attempt: _Attempt | None = None
_earlier: dict[Subject, str | None] = {}  # a task may use what an earlier one in this process loaded
_folder: str | None = None  # where the last attempt ran
_written: set[str] = set()
_assigned: dict[str, tuple[str | None, str | None]] = {}  # a variable's states after a task set it, and before
_fresh: set[tuple[str, int]] = set()
_local = threading.local()


@contextmanager
def watching() -> Iterator[set[Fact]]:
    """Surrounds one attempt. Once it has ended, the set holds the facts that its result rests on."""
    global _attempt
    _install()
    found: set[Fact] = set()
    outer, attempt = _attempt, _Attempt()
    _follow_folder(attempt.folder)
    _attempt = attempt
    try:
        yield found
    finally:
        _attempt = outer
        _close(attempt, found)


def has_watched() -> bool:
    """Have tasks run in this process?"""
    return _folder is not None


def _follow_folder(folder: str) -> None:
    """The script has moved to another folder, so earlier tasks' relative paths must be made absolute."""
    global _folder
    if _folder not in (None, folder):
        before = list(_earlier.items())
        _earlier.clear()
        for (kind, name), state in before:
            name = os.path.join(_folder or "", name) if kind in facts.PATHS else name
            if facts.is_still(kind, name, state):
                _earlier[kind, name] = state
    _folder = folder


def _close(attempt: _Attempt, found: set[Fact]) -> None:
    if attempt.from_forks:
        with attempt.from_forks as lines:
            lines.seek(0)
            for kind, name, state in (json.loads(line) for line in lines if line.endswith(b"\n")):
                if kind == facts.WRITTEN:
                    _note_written(attempt, name)
                else:
                    attempt.read.setdefault((kind, name), state)
    for (kind, name), state in list(attempt.read.items()):
        if kind in (facts.FILE, facts.PROGRAM, facts.TREE, facts.PRESENCE, facts.STATUS):
            path = os.path.join(attempt.folder, name)
            gone = state is not None and not os.path.exists(path)  # a temporary file, made by a child or a library
            if gone or ((kind, name) in attempt.maybe_written and not facts.is_still(kind, name, state)):
                _note_written(attempt, path)
            if os.path.normpath(path) in attempt.inputs or facts.is_within(path, _written):
                del attempt.read[kind, name]
    found.update((*subject, state, facts.INHERITED) for subject, state in _earlier.items())
    found.difference_update((*subject, state, facts.INHERITED) for subject, state in attempt.read.items())
    found.update((*subject, state, facts.OWN) for subject, state in attempt.read.items())
    found.update((facts.WRITTEN, path, None, facts.OWN) for path in attempt.written)
    _earlier.update(attempt.read)


def note_input(path: str) -> None:
    """The task in hand reads this file as its input, which has an identity of its own."""
    if _attempt:
        _attempt.inputs.add(os.path.abspath(path))


def note_variable(name: str) -> None:
    """The task in hand depends on this environment variable."""
    if not facts.describes_launch(name):
        _note(facts.VARIABLE, name)


def note_command(command: str | Iterable[Any]) -> None:
    """The task in hand runs this shell command, or these arguments.

    It depends on the files that the command names, and on the variables that either of them mentions.
    """
    words = (command,) if isinstance(command, str) else tuple(map(os.fsdecode, command))
    if _attempt and words not in _attempt.commands:
        _attempt.commands.add(words)
        with _unobserved():
            files, variables = commands.inputs_of(words)
        for path in files:
            _note_path(facts.PROGRAM if commands.is_program(path) else facts.FILE, path, maybe_written=True)
        for name in variables:
            note_variable(name)


def _note(kind: str, name: str) -> None:
    attempt = _attempt
    if attempt and (kind, name) not in attempt.read:
        with _unobserved():
            state = facts.state_of(kind, name, _written, by_content=kind == facts.FILE and _is_fresh(name))
        after, before = _assigned.get(name, (state, state)) if kind == facts.VARIABLE else (state, state)
        attempt.read[kind, name] = before if state == after else state
        _tell_parent(attempt, kind, name, attempt.read[kind, name])


def _is_fresh(path: str) -> bool:
    """The driver may have written this file, and will write it again in the next run. Only its content can tell."""
    with suppress(OSError):
        status = os.stat(path)
        if time.time() - status.st_mtime < _FRESH_SECONDS:
            version = path, status.st_mtime_ns
            if version not in _fresh and len(_fresh) < _MOST_FRESH and SMALL < status.st_size <= _BIGGEST_FRESH:
                _fresh.add(version)
            return version in _fresh
    return False


def _tell_parent(attempt: _Attempt, *fact: str | None) -> None:
    if attempt.from_forks and attempt.process != os.getpid():
        os.write(attempt.from_forks.fileno(), json.dumps(fact).encode() + b"\n")


def _before_fork() -> None:
    if _attempt and not _attempt.from_forks:
        with _unobserved():
            _attempt.from_forks = tempfile.TemporaryFile("a+b")  # noqa: SIM115


def _note_path(kind: str, path: Any, maybe_written: bool = False) -> None:
    attempt = _attempt
    if not attempt or isinstance(path, int):
        return
    name = os.fsdecode(path)
    if not os.path.isabs(name) and os.getcwd() != attempt.folder:
        name = os.path.abspath(name)
    if (kind, name) in attempt.read or name.startswith(_SYSTEM) or os.path.abspath(name) in attempt.inputs:
        return
    if is_users_file(name) and not facts.is_within(name, _written):
        _note(kind, name)
        if maybe_written:
            attempt.maybe_written.add((kind, name))


def _note_written(attempt: _Attempt, path: Any) -> None:
    if not isinstance(path, int) and not facts.is_within(name := os.path.abspath(os.fsdecode(path)), _written):
        _written.add(name)
        attempt.written.add(name)
        _tell_parent(attempt, facts.WRITTEN, name, None)


@contextmanager
def _unobserved() -> Iterator[None]:
    before, _local.busy = getattr(_local, "busy", False), True
    try:
        yield
    finally:
        _local.busy = before


def _for_user(frame: FrameType | None, importing: bool = False) -> bool:
    """Is this call made for the user's code, and not for the engine, an import or a traceback?"""
    verdict = None
    while frame:
        file = frame.f_code.co_filename
        if file.startswith(_UNPACKERS):  # the fingerprint covers what the script had already loaded
            return False
        if verdict is None:
            if file.startswith(_PACKAGE):
                verdict = file.startswith(_CALLERS) and not importing
            elif file.startswith(("<frozen importlib", "<frozen zipimport")):
                verdict = None if importing else False
            elif frame.f_globals.get("__name__") in _SOURCE_READERS:
                verdict = False
            elif _is_users_source(file):
                verdict = True
            if verdict is False:
                return False
        frame = frame.f_back
    return bool(verdict)


def _opened(attempt: _Attempt, path: Any, mode: object, flags: int) -> None:
    if flags & _WRITES:
        _note_written(attempt, path)
    elif not isinstance(path, int) and not os.path.isdir(path):
        _note_path(facts.FILE, path, maybe_written=bool(flags & os.O_RDWR))


def _connected(attempt: _Attempt, database: Any) -> None:
    name = os.fsdecode(database)
    name = re.sub(r"^file:(//)?|\?.*", "", name) if name.startswith("file:") else name
    if name not in ("", ":memory:"):
        _note_path(facts.FILE, name, maybe_written=True)


def _assign(attempt: _Attempt, name: bytes, value: bytes | None = None) -> None:
    key = os.fsdecode(name)
    now = facts.state_of(facts.VARIABLE, key)
    after, before = _assigned.get(key, (now, now))
    _assigned[key] = None if value is None else short_digest(value), before if now == after else now


def _expanded(attempt: _Attempt, path: str) -> None:
    """pyarrow, pandas and Polars pass each path through `expanduser` before they open it in compiled code."""
    if not os.path.isdir(path):
        _note_path(facts.FILE, path, maybe_written=True)
    elif sys._getframe(3).f_globals.get("__name__", "").startswith(("pyarrow", "polars")):
        _note_path(facts.TREE, path, maybe_written=True)


def _listed_variables(attempt: _Attempt) -> None:
    _note(facts.ENVIRONMENT, "")


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.listdir": lambda attempt, path: _note_path(facts.FOLDER, path or "."),
    "os.scandir": lambda attempt, path: _note_path(facts.FOLDER, path or "."),
    "os.mkdir": lambda attempt, path, *rest: None if os.path.exists(path) else _note_written(attempt, path),
    "os.rename": lambda attempt, old, new, *rest: _note_written(attempt, new),
    "os.putenv": _assign,
    "os.unsetenv": _assign,
    "os.system": lambda attempt, command: note_command(os.fsdecode(command)),
    "subprocess.Popen": lambda attempt, program, arguments, *rest: note_command(arguments),
    "sqlite3.connect": _connected,
    "ctypes.dlopen": lambda attempt, path: _note_path(facts.FILE, path) if path and os.path.isfile(path) else None,
}
_TEMPORARY = ("tempfile.mkdtemp", "tempfile.mkstemp")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _attempt is None:
        return
    if handler := _HANDLERS.get(event):
        _observe(handler, *arguments)
    elif event in _TEMPORARY and not getattr(_local, "busy", False):
        _note_written(_attempt, arguments[0])
    elif event == "exec" and getattr(arguments[0], "co_name", "") == "<module>":
        file, frame = arguments[0].co_filename, sys._getframe(1)
        if os.path.isfile(file) and is_users_file(file) and _for_user(frame, importing=True):
            _note(facts.MODULE, file)


def _observe(handler: Callable[..., None], *arguments: Any) -> None:
    attempt = _attempt
    if attempt and not getattr(_local, "busy", False):
        # Arguments that are wrong must raise in the call that was given them, not here.
        with _unobserved(), suppress(OSError, TypeError, ValueError):
            if _for_user(sys._getframe(2)):
                handler(attempt, *arguments)


@cache
def _install() -> None:
    """An audit hook cannot be removed, so all of these stay, and do nothing outside an attempt."""
    is_users_file(__file__)  # the first call reads the environment
    environ: Any = type(os.environ)
    get, names, expanduser = environ.__getitem__, environ.__iter__, os.path.expanduser

    def get_item(self: Any, name: Any) -> Any:
        is_new = _attempt and type(name) in (str, bytes) and (facts.VARIABLE, name) not in _attempt.read
        if is_new and not facts.describes_launch(os.fsdecode(name)) and not _is_copying(sys._getframe(1)):
            _observe(lambda _: note_variable(os.fsdecode(name)))
        return get(self, name)

    def iterate(self: Any) -> Any:
        if _attempt and not _is_copying(sys._getframe(1)):
            _observe(_listed_variables)
        return names(self)

    @wraps(expanduser)
    def expand(path: Any) -> Any:
        expanded = expanduser(path)
        _observe(_expanded, expanded)
        return expanded

    environ.__getitem__, environ.__iter__, os.path.expanduser = get_item, iterate, expand
    for name in ("stat", "lstat", "access"):
        _watch_lookups(name)
    os.register_at_fork(before=_before_fork)
    sys.addaudithook(_audit)


def _watch_lookups(name: str) -> None:
    """These functions of `os` raise no audit event."""
    original = getattr(os, name)

    @wraps(original, assigned=("__name__", "__qualname__", "__doc__"))
    def look(path: Any, *arguments: Any, **options: Any) -> Any:
        if _attempt and options.get("dir_fd") is None:
            _observe(_looked, path, name, sys._getframe(1))
        return original(path, *arguments, **options)

    look.__module__ = "os"  # so that it pickles by name
    for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in supported:
            supported.add(look)
    setattr(os, name, look)


def _looked(attempt: _Attempt, path: Any, called: str, frame: FrameType) -> None:
    """Libraries probe the machine and the path to a file, so only what the user's code asks for counts."""
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _PATH_HELPERS:
        called, frame = frame.f_code.co_name, frame.f_back
    file = frame.f_code.co_filename
    if called not in ("resolve", "realpath", "mkdir") and (file.startswith(_CALLERS) or _is_users_source(file)):
        _note_path(facts.STATUS if _VERSIONS.fullmatch(called) else facts.PRESENCE, path)


def _is_users_source(file: str) -> bool:
    return not file.startswith(("<frozen", _PACKAGE)) and (file.startswith("<") or is_users_file(file))


def _is_copying(frame: FrameType | None) -> bool:
    """The standard library goes through the whole environment to start a child or to look for proxies."""
    while frame and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        frame = frame.f_back
    return bool(frame and frame.f_globals.get("__name__") in ("subprocess", "urllib.request"))
