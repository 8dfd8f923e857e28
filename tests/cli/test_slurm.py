import os
import subprocess
from pathlib import Path

import pytest
from launchers import ROOT, TIMEOUT, wait_for
from sequential import add, expected, leftovers, note, notes, output, parts, words, write_files, write_prose
from slurm_cluster import slurm_cluster

pytestmark = pytest.mark.xdist_group("slurm")

JOB = """
import os, sys, time
from mapducer import mapducer
from sequential import add, note, words

def mapfunc(path, handle):
    note("mapped", path)
    if path.endswith("5.txt") and os.path.exists("stall"):
        note("stalled")
        time.sleep(3600)
    return words(path, handle)

mapducer(mapfunc, add, *sys.argv[1:], checkpoint="kept")
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with slurm_cluster(tmp_path_factory.mktemp("slurm")) as variables:
        yield variables


@pytest.fixture
def slurm(cluster, mpich):
    """Runs one of SLURM's commands."""
    write_prose()
    write_files({"my job.py": JOB}, ".")

    def run(*command, launcher=mpich, **variables):
        env = launcher.environment(**cluster, **variables)
        if launcher.name == "openmpi":  # as after `module load openmpi`
            os.makedirs("bin", exist_ok=True)
            Path("bin/mpirun").symlink_to(launcher.mpiexec[0])
            env["PATH"] = f"{os.path.abspath('bin')}:{env['PATH']}"
        return subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=TIMEOUT)

    return run


def log():
    return "".join(path.read_text() for path in Path().glob("slurm-*.out"))


@pytest.mark.parametrize("script", ["srun", "mpirun", "requeue"])
def test_batch_scripts(slurm, mpi, script):
    done = slurm("sbatch", "--wait", "-n", 3, ROOT / f"slurm/{script}.sbatch", "my job.py", "in", "out", launcher=mpi)
    assert done.returncode == 0, log()
    assert len(parts()) == 3
    assert output() == expected(words, add)


@pytest.mark.parametrize("script", ["srun", "mpirun", "requeue"])
def test_a_failing_job_fails_the_batch_script(slurm, script):
    assert slurm("sbatch", "--wait", ROOT / f"slurm/{script}.sbatch", "my job.py", "gone", "out").returncode == 2
    assert log().count("'gone' does not exist") == 1


def test_plain_srun_with_a_mismatched_mpi_is_refused(slurm):
    done = slurm("srun", "-n", 4, "python", "my job.py", "in", "out")
    assert done.returncode != 0
    assert done.stderr.count("--mpi=pmi2") == 1
    assert not any(map(os.path.exists, ["out", "kept", "mapped"]))


def test_doctor_sees_the_allocations_memory(slurm):
    slurm("sbatch", "--wait", "-n", 2, "--mem-per-cpu=512", "--wrap", "srun --mpi=pmi2 mapducer doctor")
    assert "256.0 MiB a rank, from SLURM_MEM_PER_CPU" in log()


def test_requeue_resumes_and_is_bounded(slurm):
    def submit(*options, **variables):
        script = ROOT / "slurm/requeue.sbatch"
        return slurm("sbatch", "--parsable", *options, script, "my job.py", "in", "out", **variables).stdout.strip()

    def state(job):
        return slurm("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").stdout.strip()

    def warn(job, stalls):
        wait_for(lambda: len(notes("stalled")) == stalls and len(set(notes("mapped"))) == 6)
        slurm("scancel", "--batch", "--signal=USR1", job)

    note("stall")
    job = submit(MAPDUCER_MAX_REQUEUES="0")
    warn(job, 1)
    wait_for(lambda: state(job) == "FAILED")
    assert "not finished after 0 requeues" in log()

    job = submit()
    warn(job, 2)
    wait_for(lambda: state(job) == "PENDING")
    os.unlink("stall")
    os.unlink("mapped")
    wait_for(lambda: state(job) == "COMPLETED", 200)
    assert log().count("stopped by SIGUSR1") == 2
    assert notes("mapped") == ["in/005.txt"]
    assert output() == expected(words, add)
    assert not leftovers()


@pytest.mark.slow
def test_the_time_limit_itself_brings_the_warning(slurm):
    note("stall")
    slurm("sbatch", "-t", 3, ROOT / "slurm/requeue.sbatch", "my job.py", "in", "out")
    wait_for(lambda: "requeueing" in log(), 170)
    os.unlink("stall")
    wait_for(lambda: os.path.exists("out"), 300)
    assert output() == expected(words, add)
