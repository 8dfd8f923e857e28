"""Running real jobs: with no launcher, under the mpich wheel, and under the system's Open MPI."""

import glob
import os
import pickle
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import cloudpickle
import psutil
import pytest

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
MAPDUCER = ["-m", "mapducer"]
TIMEOUT = 120
# Functions from the tests are pickled by name, so a launched script must be able to import them.
TEST_MODULES = os.pathsep.join(map(str, [ROOT / "tests", *(ROOT / "tests").glob("[a-z]*/")]))


def require(found, what):
    """Skip for want of something on a user's machine; in CI that is a failure."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is not installed")
    return found


def program(name):
    return require(shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin"), name)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Run(subprocess.Popen):
    def finish(self, timeout=TIMEOUT):
        try:
            self.out, self.err = self.communicate(timeout=timeout)
        except BaseException:
            self.kill_tree()
            raise
        return self

    def succeed(self, timeout=TIMEOUT):
        assert self.finish(timeout).returncode == 0, (self.returncode, self.out, self.err)
        return self

    def fail(self, timeout=TIMEOUT):
        assert self.finish(timeout).returncode != 0, self.err
        return self

    def kill_tree(self):
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(self.pid).children(recursive=True), psutil.Process(self.pid)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@dataclass
class Launcher:
    folder: Path
    name: str = "kids"
    mpiexec: list = field(default_factory=list)
    env: dict = field(default_factory=dict)

    @classmethod
    def named(cls, name, folder):
        if name == "mpich":
            require((BIN / "mpiexec.hydra").exists(), "the mpich wheel")
            return cls(folder, name, [BIN / "mpiexec"])
        if name == "openmpi":
            library = require(glob.glob("/usr/lib/*/libmpi.so.40"), "Open MPI")[0]
            env = {
                "MPI4PY_LIBMPI": library,
                "OMPI_ALLOW_RUN_AS_ROOT": "1",
                "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
                "OMPI_MCA_rmaps_base_oversubscribe": "1",
                "OMPI_MCA_hwloc_base_binding_policy": "none",
            }
            return cls(folder, name, [program("mpiexec.openmpi")], env)
        return cls(folder)

    def numkids(self, ranks):
        """What to pass as `numkids` for a job on this many ranks."""
        return None if self.mpiexec else ranks

    def environment(self, **extra):
        path = f"{BIN}:{os.environ['PATH']}"
        return os.environ | self.env | {"PATH": path, "PYTHONPATH": TEST_MODULES} | extra

    def start(self, ranks, *arguments, env=None, **options):
        """Start `python ARGUMENTS`."""
        prefix = [*self.mpiexec, "-n", ranks] if self.mpiexec else []
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return Run(
            list(map(str, [*prefix, sys.executable, *arguments])),
            cwd=self.folder,
            env=self.environment(**env or {}),
            text=True,
            errors="surrogateescape",
            **pipes | options,
        )

    def script(self, ranks, source, *arguments, **options):
        (self.folder / "job.py").write_text(source)
        return self.start(ranks, "job.py", *arguments, **options)

    def call(self, ranks, function, **options):
        """Start a script whose whole body is `function()`."""
        for stale in self.folder.glob("returned-*"):
            stale.unlink()
        (self.folder / "function").write_bytes(cloudpickle.dumps(function))
        return self.start(ranks, ROOT / "tests" / "call_function.py", **options)

    def returned(self, ranks, function, timeout=TIMEOUT, **options):
        """What `function()` returned, in each process that ran the script to its end."""
        self.call(ranks, function, **options).succeed(timeout)
        return [pickle.loads(path.read_bytes()) for path in self.folder.glob("returned-*")]


def my_rank():
    """Inside a script started by a launcher."""
    return int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)
