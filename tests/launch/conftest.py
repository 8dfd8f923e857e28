import os
import re
import subprocess
from pathlib import Path

import pytest
from launchers import TIMEOUT, Launcher, wait_for
from slurm_cluster import slurm_cluster
from supervised import write_job


class Slurm:
    """Runs commands as a user of a cluster would."""

    def __init__(self, cluster, mpich):
        self.cluster, self.mpich = cluster, mpich
        write_job()

    def __call__(self, *command, launcher=None, **variables):
        launcher = launcher or self.mpich
        env = launcher.environment(**self.cluster.variables, **variables)
        if launcher.name == "openmpi":  # as after `module load openmpi`
            os.makedirs("bin", exist_ok=True)
            Path("bin/mpirun").symlink_to(launcher.mpiexec[0])
            env["PATH"] = f"{os.path.abspath('bin')}:{env['PATH']}"
        return subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=TIMEOUT)

    def batch(self, *words, **options):
        """Run a batch job, and give its id and exit code. `sbatch --wait` naps for too long."""
        job = self("sbatch", "--parsable", *words, **options).stdout.strip()
        wait_for(lambda: self.cluster.state(job) in ("COMPLETED", "FAILED"), TIMEOUT)
        return job, int(re.search(r"ExitCode=(\d+)", self.cluster.ask("scontrol", "show", "job", job))[1])

    def log(self):
        return "".join(path.read_text() for pattern in ("slurm-*.out", "*.log") for path in Path().glob(pattern))


@pytest.fixture(params=["mpich", pytest.param("openmpi", marks=pytest.mark.slow)])
def mpi(request, tmp_path):
    return Launcher.named(request.param, tmp_path)


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with slurm_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def slurm(shared_cluster, mpich):
    yield Slurm(shared_cluster, mpich)
    shared_cluster.clear()


@pytest.fixture
def own_slurm(tmp_path_factory, mpich, request):
    """A cluster that the test may damage."""
    with slurm_cluster(tmp_path_factory.mktemp("slurm"), *getattr(request, "param", ())) as cluster:
        yield Slurm(cluster, mpich)
