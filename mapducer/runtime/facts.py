"""Facts about files and environment variables on which saved work rests, and whether they still hold."""

import os
import re
import stat
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

from mapducer.base.file_state import file_state, is_by_content, short_digest, tree_state
from mapducer.plan.bytecode import summary

# A kind, a name, a digest of its state, and whether the task read it or an earlier one in its process did.
Fact = tuple[str, str, str | None, int]

FILE, PROGRAM, FOLDER, TREE, MODULE = "file", "program", "folder", "tree", "module"
PRESENCE, STATUS = "presence", "status"  # of a file that is looked at, and not opened
PATHS = FILE, PROGRAM, FOLDER, TREE, MODULE, PRESENCE, STATUS
VARIABLE, ENVIRONMENT, WRITTEN = "variable", "environment", "written"
OWN, INHERITED = 0, 1

_LAUNCH = r"""(?x)
    (SLURMD?_(?!ARRAY_TASK_)|SBATCH_|SRUN_|PBS_(?!ARRAY)|LSB_(?!JOBINDEX)|SGE_(?!TASK_)|FLUX_|PALS_|SUBMITIT_).*
    |(PMIX?_|OMPI_|OPAL_|PRTE_|ORTE_|HYD|I_MPI_|MPI(CH|R)?_|UCX_|FI_|PSM\d_|NCCL_|HWLOC_|IPATH_|HFI_|ZES_|MAPDUCER_).*
    |(OMP_|KMP_|SSH_|XDG_|DBUS_|TMUX|TERM|LMOD_|__|BASH_FUNC_|GPU_DEVICE_).*
    |.*(_NUM_THREADS|_MAX(IMUM)?_THREADS|_VISIBLE_DEVICES|TMPDIR|SCRATCH|SCRATCH_?DIR)
    |(LOCAL_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_(ADDR|PORT)|JOB_ID|NSLOTS|NCPUS|HOST|HOSTNAME
    |TMP|TEMP|PATH|LD_LIBRARY_PATH|PYTHONPATH|PYTHONHASHSEED|PWD|OLDPWD|SHLVL|_|STY|DISPLAY|COLUMNS|LINES
    |PYTEST_CURRENT_TEST|KRB5CCNAME|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)"""
_SECRET = "(?i)PASS|PWD|SECRET|TOKEN|KEY|CREDENTIAL"  # not even a digest is kept, unless a task reads it
_SUBJECTS = {
    FILE: "the file {}",
    PROGRAM: "the file {}",
    PRESENCE: "the presence of {}",
    STATUS: "the file {}",
    FOLDER: "the list of files in {}",
    TREE: "a file in {}",
    MODULE: "the module {}",
    VARIABLE: "the environment variable {}",
    ENVIRONMENT: "the list of environment variables",
}


@lru_cache(maxsize=4096)
def describes_launch(variable: str) -> bool:
    """Such a variable differs from run to run, and says where a job runs, not what it computes."""
    return bool(re.fullmatch(_LAUNCH, variable))


def _variables() -> list[str]:
    return [name for name in os.environ if not describes_launch(name)]


@lru_cache(maxsize=1)
def _environment(version: object) -> dict[str, str]:
    return {name: "" if re.search(_SECRET, name) else state_of(VARIABLE, name) or "" for name in _variables()}


class Checker:
    """Checks the facts of a run's stages in turn."""

    def __init__(self, trusting: bool = False) -> None:
        """`trusting` passes over changes to code."""
        self._ignored = {WRITTEN, *((MODULE, PROGRAM) if trusting else ())}
        self._held: set[tuple[str, str, str | None]] = set()
        self._then: dict[str, str] | None = None

    def begin(self, then: dict[str, str] | None) -> dict[str, str]:
        """Start a stage, with what this gave for it in the run before: the leader's environment, where that was steady.

        A launcher may give another node other values than the leader has. Those count as changed when the leader's do.
        """
        now = _environment(tuple(os.environb._data.items()))  # type: ignore[attr-defined]
        self._then = then
        if then is None:
            return now
        return {name: now[name] if now.get(name) == then.get(name) else "" for name in now | then}

    def changes(self, tasks: Sequence[Iterable[Sequence[Any]]]) -> list[str | None]:
        """For each task's facts, the first that no longer holds, as in "the file rates.csv"."""
        facts: list[set[Any]] = [set(map(tuple, some)) for some in tasks]
        every = set().union(*facts)
        written = {name for kind, name, *_ in every if kind == WRITTEN}
        broken = set()
        for fact in sorted(every, key=lambda fact: fact[3]):
            if self._holds(fact, written):
                self._held.add(fact[:3])
            else:
                broken.add(fact)
        firsts = (min(some & broken, key=lambda fact: (fact[3], fact[:2]), default=None) for some in facts)
        return [fact and _SUBJECTS[fact[0]].format(fact[1]) for fact in firsts]

    def _holds(self, fact: Fact, written: set[str]) -> bool:
        kind, name, state, origin = fact
        # What an earlier stage read was checked at that stage. The script may have changed it since.
        if kind in self._ignored or (origin == INHERITED and fact[:3] in self._held):
            return True
        if kind in PATHS and is_within(name, written):
            return True
        now = state_of(kind, name, written, is_by_content(state))
        if kind == VARIABLE and origin == OWN and self._then is not None and self._then.get(name) == now:
            return True
        return now == state or (kind == FOLDER and state_of(kind, name) == state)


def is_still(kind: str, name: str, state: str | None) -> bool:
    return state_of(kind, name, by_content=is_by_content(state)) == state


def state_of(kind: str, name: str, written: Collection[str] = (), by_content: bool = False) -> str | None:
    """A digest of the thing as it is now, or None if it is missing. A folder's leaves out `written`."""
    if kind == MODULE or (kind == PROGRAM and name.endswith(".py")):
        return _module_state(name, file_state(name))
    if kind in (FILE, PROGRAM):
        return file_state(name, by_content)
    if kind == TREE:
        return tree_state(name)
    if kind in (PRESENCE, STATUS):
        return _status(name, with_version=kind == STATUS)
    if kind == VARIABLE:
        value = os.environb.get(os.fsencode(name))
        return None if value is None else short_digest(value)
    if kind == ENVIRONMENT:
        names = _variables()
    else:
        try:
            names = [entry for entry in os.listdir(name) if os.path.abspath(os.path.join(name, entry)) not in written]
        except OSError:
            return None
    return short_digest(
        ascii(sorted(name for name in names if not name.startswith(("__pycache__", ".mapducer")))).encode()
    )


def _status(path: str, with_version: bool) -> str | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    version = f" {status.st_size} {status.st_mtime_ns}" if with_version and stat.S_ISREG(status.st_mode) else ""
    return f"{stat.filemode(status.st_mode)[0]}{version}"


@lru_cache(maxsize=1024)
def _module_state(path: str, version: str | None) -> str | None:
    try:
        with open(path, "rb") as file:
            return short_digest(summary(compile(file.read(), path, "exec", dont_inherit=True)).digest)
    except (OSError, SyntaxError, ValueError):
        return version


def is_within(path: str, places: Collection[str]) -> bool:
    """Is the path one of these absolute ones, or under one?"""
    path = os.path.abspath(path) if places else os.sep
    while path not in places:
        path, name = os.path.split(path)
        if not name:
            return False
    return True
