"""The scripts in slurm/, and srun by itself."""

import os

import pytest
from launchers import ROOT, wait_for
from sequential import notes, parts, write_files
from supervised import ONE_CALL, check_result, redone, release, stall, wait_until_stalled, write_job

pytestmark = pytest.mark.xdist_group("slurm")

REQUEUE = ROOT / "slurm/requeue.sbatch"
JOB = ["my job.py", "in", "out"]
SCRIPTS = ["srun", "mpirun", "requeue"]


@pytest.mark.parametrize("script", SCRIPTS)
def test_batch_scripts(slurm, mpi, script):
    _, status = slurm.batch("-N1", "-n", 3, ROOT / f"slurm/{script}.sbatch", *JOB, launcher=mpi)
    assert status == 0, slurm.log()
    assert len(parts()) == 3
    check_result()


@pytest.mark.parametrize("script", SCRIPTS)
def test_tasks_per_node_set_the_ranks_and_they_share_a_hash_seed(slurm, script):
    write_files({"seed.py": "from sequential import note; note('seeds', hash('a'))"}, ".")
    slurm.batch("-N1", "--ntasks-per-node=6", ROOT / f"slurm/{script}.sbatch", "seed.py")
    assert notes("seeds") == notes("seeds")[:1] * 6 != []


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_failing_job_fails_the_batch_script(slurm, script):
    assert slurm.batch("-n2", ROOT / f"slurm/{script}.sbatch", "my job.py", "gone", "out")[1] == 2
    assert slurm.log().count("'gone' does not exist") == 1


def test_plain_srun_with_a_mismatched_mpi_is_refused(slurm):
    done = slurm("srun", "-n", 4, "python", *JOB)
    assert done.returncode != 0
    assert done.stderr.count("--mpi=pmi2") == 1
    assert not any(map(os.path.exists, ["out", "visits"]))


def test_doctor_sees_the_allocations_memory(slurm):
    slurm.batch("-N1", "-n", 2, "--mem-per-cpu=512", "--wrap", "srun --mpi=pmi2 mapducer doctor")
    assert "256.0 MiB a rank, from SLURM_MEM_PER_CPU" in slurm.log()


@pytest.mark.slow
def test_requeue_resumes_and_is_bounded(slurm):
    def warned(stalls, **variables):
        job = slurm("sbatch", "--parsable", "-n2", REQUEUE, *JOB, **variables).stdout.strip()
        wait_until_stalled(stalls)
        slurm("scancel", "--batch", "--signal=USR1", job)
        return job

    write_job(ONE_CALL.replace("report=", "checkpoint='kept', report="))
    stall()
    job = warned(1, MAPDUCER_MAX_REQUEUES="0")
    wait_for(lambda: slurm.cluster.state(job) == "FAILED")
    assert "not finished after 0 requeues" in slurm.log()

    job = warned(2)
    release()
    wait_for(lambda: slurm.cluster.state(job) == "COMPLETED", 200)
    assert slurm.log().count("stopped by SIGUSR1") == 2
    assert redone() == {"5": 2}
    check_result()


def test_one_element_of_an_array_requeues_only_itself(slurm):
    write_files({"nap.py": "import time; from sequential import note; note('began'); time.sleep(3600)"}, ".")
    array = slurm("sbatch", "--parsable", "-n1", "--array=0-2", REQUEUE, "nap.py").stdout.strip()
    wait_for(lambda: len(notes("began")) == 3)
    slurm("scancel", f"{array}_0")
    wait_for(lambda: slurm.cluster.state(f"{array}_0") == "CANCELLED")
    slurm("scancel", "--batch", "--signal=USR1", f"{array}_2")  # the last element has the array's own id
    wait_for(lambda: "Restarts=1" in slurm.cluster.ask("scontrol", "show", "job", f"{array}_2"))
    assert slurm.cluster.ask("scontrol", "show", "job", array).count("Restarts=0") == 2
    assert [slurm.cluster.state(f"{array}_{index}") for index in (0, 1)] == ["CANCELLED", "RUNNING"]
