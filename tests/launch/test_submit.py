"""`mapducer submit` on a three-node SLURM: a test for each thing that can happen to a job."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from launchers import ROOT, wait_for
from sequential import notes, output, write_files
from supervised import (
    FILES,
    PRELUDE,
    TWO_CALLS,
    check_result,
    redone,
    release,
    stall,
    wait_until_stalled,
    write_job,
)

import mapducer
from mapducer import UsageError

slow = pytest.mark.slow
shared = pytest.mark.xdist_group("slurm")
JOB = ["my job.py", "in", "out"]
THREE_NODES = ["-N", 3, "--ntasks-per-node", 1]


def submit(slurm, *options, command=JOB, **variables):
    done = slurm("mapducer", "submit", *options, "--", *command, **variables)
    found = re.fullmatch(r"Submitted job (\d+)\. Log: mapducer-\1(_\*)?\.log\n", done.stdout)
    assert found, (done.stdout, done.stderr)
    return found[1]


def ends(slurm, job, state="COMPLETED", seconds=150):
    def ended():
        now = slurm.cluster.state(job)
        return now not in ("PENDING", "RUNNING", "COMPLETING") and now

    assert wait_for(ended, seconds) == state, slurm.log()
    return slurm.log()


@shared
def test_a_killed_rank_is_relaunched_in_the_same_allocation(slurm, mpi):
    write_job(TWO_CALLS)
    stall()
    job = submit(slurm, *THREE_NODES, "-t", 30, launcher=mpi)
    process, node = wait_until_stalled()
    status = slurm("mapducer", "status", job).stdout
    assert re.search(r"running on 3 ranks\n  stage .*\n  progress +\d+% (?s:.*)time limit +0:2\d:\d\d left", status)
    release()
    os.kill(process, signal.SIGKILL)
    assert f"a rank on {node} was killed by SIGKILL; restart 1, on 3 ranks\n" in ends(slurm, job)
    assert "Restarts=0" in slurm.cluster.ask("scontrol", "show", "job", job)
    assert (redone("first"), redone()) == ({}, {"5": 1})
    check_result()
    assert re.search(r"finished\n  restarts +1\n.*killed by SIGKILL", slurm("mapducer", "status", job).stdout)


def test_a_lost_node_is_left_out(own_slurm):
    stall()
    job = submit(own_slurm, "-N", 3, "-n", 4)
    wait_until_stalled()
    release()
    own_slurm.cluster.mark_down("n3")
    assert "lost node n3; restart 1, on 3 ranks\n" in ends(own_slurm, job)
    assert redone() == {"5": 1}
    assert [restart["reason"] for restart in json.loads(Path("report.json").read_text())["restarts"]] == [
        "lost node n3"
    ]
    check_result()


@slow
def test_a_dead_node_that_slurm_has_not_noticed_is_left_out(own_slurm):
    stall()
    job = submit(own_slurm, *THREE_NODES)
    wait_until_stalled()
    release()
    own_slurm.cluster.crash("n3", silently=False)
    wait_for(lambda: "done in" in own_slurm.log(), 150)
    own_slurm.cluster.mark_down("n3")
    assert "lost node n3; restart 1, on 2 ranks\n" in ends(own_slurm, job)
    assert redone() == {"5": 1}
    check_result()


@slow
@pytest.mark.parametrize("is_dead", [False, True])
def test_losing_the_batch_scripts_own_node_requeues(own_slurm, is_dead):
    stall()
    job = submit(own_slurm, "-N", 2, "--ntasks-per-node", 1)
    wait_until_stalled()
    release()
    if is_dead:
        own_slurm.cluster.crash("n1")
    own_slurm.cluster.mark_down("n1")
    assert "SLURM requeued the job: this is restart 1" in ends(own_slurm, job)
    assert redone() == {"5": 1}
    check_result()


@slow
@pytest.mark.parametrize(("partition", "reason"), [("all", "SLURM requeued the job"), ("cancelling", "pre-empted")])
def test_a_preempted_job_resumes(own_slurm, partition, reason):
    stall()
    job = submit(own_slurm, *THREE_NODES, "-p", partition)
    wait_until_stalled()
    release()
    own_slurm("sbatch", "-p", "urgent", "-N", 3, "--exclusive", "--wrap", "true")
    assert f"{reason}: this is restart 1" in ends(own_slurm, job)
    assert redone() == {"5": 1}
    check_result()


@slow
def test_a_time_limit_that_comes_with_no_warning(own_slurm):
    stall()
    job = submit(own_slurm, *THREE_NODES, "-t", 60)
    wait_until_stalled()
    release()
    own_slurm("scontrol", "update", f"jobid={job}", "endtime=now+2")
    log = ends(own_slurm, job)
    assert "DUE TO TIME LIMIT" in log
    assert "time limit: this is restart 1" in log
    assert redone() == {"5": 1}
    check_result()


PIPELINE = """
def read(file):
    visit("map", os.path.basename(file[0]))
    return file[1].split()

def second(index, pairs):
    visit("second", index)
    return ((count, word) for word, count in pairs)

with Context(profile=True, report="report.html") as sc:
    counts = sc.wholeTextFiles("in", 6).flatMap(read).map(lambda word: (word, 1)).reduceByKey(lambda a, b: a + b, 6)
    by_count = counts.mapPartitionsWithIndex(second).groupByKey(3)
    by_count.flatMap(lambda group: [f"{word} {group[0]}" for word in group[1]]).saveAsTextFile("out")
"""


@slow
def test_a_pipeline_loses_a_node_and_then_meets_its_time_limit(own_slurm):
    write_job(PRELUDE + PIPELINE)
    stall()
    stall("second")
    job = submit(own_slurm, *THREE_NODES, "-t", 1)
    wait_until_stalled()
    os.unlink(f"stall map {FILES - 1}")
    own_slurm.cluster.mark_down("n3")
    wait_until_stalled(2, "second")
    own_slurm("scontrol", "update", "nodename=n3", "state=resume")
    release()
    log = ends(own_slurm, job, seconds=200)
    assert re.search(rf"(?s)lost node n3; restart 1.*near the time limit, so requeueing job {job}.*restart 2", log)
    assert (redone(), redone("second")) == ({"5": 1}, {"5": 1})
    check_result()
    page = Path("report.html").read_text()
    assert all(text in page for text in ("my job.py", "lost node n3", "near the time limit", "Stages", "Profile"))


@slow
@shared
def test_an_element_of_an_array_is_requeued_alone(slurm):
    write_job(PRELUDE + 'index = os.environ["SLURM_ARRAY_TASK_ID"]\nmapducer(mapper(index), add, "in", f"out{index}")')
    stall("1")
    array = submit(slurm, "-n", 2, "--array", "0-1", "--checkpoint", "kept")
    ends(slurm, f"{array}_0")
    wait_until_stalled(step="1")
    release()
    slurm("scancel", "--batch", "--signal=USR1", f"{array}_1")
    ends(slurm, f"{array}_1")
    assert (redone("0"), redone("1")) == ({}, {"5": 1})
    check_result("out0")
    check_result("out1")
    status = slurm("mapducer", "status", array).stdout
    assert re.search(rf"{array}_0: finished\n  restarts +0\njob {array}_1: finished\n  restarts +1", status)


HUNGRY = """
def mapfunc(path, handle):
    visit("map", os.path.basename(path))
    if path.endswith("5"):
        while len(set(os.popen("cat visits"))) < 6:
            time.sleep(0.1)
        time.sleep(2)
        held = b"x" * 450_000_000
        time.sleep(3)
    return words(path, handle)
mapducer(mapfunc, add, "in", "out", memory="64m", report="report.json")
"""
MEMORY_KILLS = "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherParams=OverMemoryKill\nJobAcctGatherFrequency=1\n"


@slow
@pytest.mark.parametrize("own_slurm", [[MEMORY_KILLS]], indirect=True, ids=["limited"])
def test_ranks_killed_for_memory_get_a_smaller_budget_and_then_more_room(own_slurm):
    # Each rank holds 250 MB of its own, so the hungry task fits only once a node has one rank.
    write_job(PRELUDE + 'ballast = b"x" * 250_000_000' + HUNGRY)
    log = ends(own_slurm, submit(own_slurm, "-N", 3, "--ntasks-per-node", 2, "--mem-per-cpu", 480))
    assert "too much memory; restart 1, on 6 ranks with 50% of the memory budget\n" in log
    assert "too much memory; restart 2, on 3 ranks with 25% of the memory budget and fewer ranks on each node\n" in log
    assert redone() == {"5": 2}
    assert json.loads(Path("report.json").read_text())["per_rank"][0]["memory_budget"] == 16 << 20
    check_result()


@shared
@pytest.mark.parametrize(
    "code",
    [
        "mapducer(lambda path, handle: 1 / 0, add, 'in', 'out')",
        pytest.param(  # this one ends in an abort, which srun reports as a kill
            "mapducer(words, add, 'in', 'out')\n1 / int(os.environ['SLURM_PROCID'])\ntime.sleep(3600)", marks=slow
        ),
    ],
)
def test_an_error_ends_the_job_and_wait_gives_its_log_and_status(slurm, code):
    write_job(f"{PRELUDE}\nnote('began')\n{code}")
    done = slurm("mapducer", "submit", "-N", 2, "--wait", "--", *JOB)
    assert done.returncode == 1, done.stdout
    assert done.stdout.count("ZeroDivisionError") == 1
    assert "; restart" not in done.stdout
    assert len(notes("began")) == 2


@slow
@shared
def test_restarts_that_finish_nothing_end_after_three(slurm):
    code = """
def mapfunc(path, handle):
    visit("map", os.path.basename(path))
    if path.endswith("5"):
        os.kill(os.getpid(), signal.SIGSEGV)
    return words(path, handle)
mapducer(mapfunc, add, "in", "out")
"""
    write_job(PRELUDE + code)
    stall()
    job = submit(slurm, *THREE_NODES)
    process, _ = wait_until_stalled()
    release()
    os.kill(process, signal.SIGSEGV)
    log = ends(slurm, job, "FAILED")
    assert re.search("SIGSEGV; giving up after 3 restarts that finished no new task. It was running .*in/5", log)
    assert redone() == {"5": 3}


@pytest.fixture
def from_python(slurm, monkeypatch):
    for name, value in slurm.mpich.environment(**slurm.cluster.variables).items():
        monkeypatch.setenv(name, value)


@shared
def test_a_cancelled_job_ends_with_its_followers_and_can_be_taken_up_again(slurm, from_python):
    stall()
    job = mapducer.submit(JOB, nodes=2, ntasks_per_node=1)
    follower = mapducer.submit(["-c", "open('followed', 'w')"], after=job)
    wait_until_stalled()
    with pytest.raises(TimeoutError):
        job.wait(0)
    job.cancel()
    assert (job.wait(60), follower.wait(60)) == (143, 143)
    assert "; restart" not in slurm.log()
    assert "cancelled\n  restarts    0" in job.status()
    assert not os.path.exists("followed")
    release()
    again = mapducer.submit(JOB, "-n 2", checkpoint=re.search(r"--checkpoint (\S+)", Path(job.log).read_text())[1])
    follower = mapducer.submit(["-c", "import os; os.rename('out', 'followed')"], after=[again.id])
    assert (follower.wait(100), again.wait(0)) == (0, 0)
    assert redone() == {"5": 1}
    check_result("followed")


@shared
def test_arguments_stay_text(slurm):
    arguments = ["a b", "$(touch x)", "'\"\\", "one\r\n#SBATCH -N 9\n", "--", "", "é\udcff", "%j"]
    write_files({"echo.py": "import sys; open('seen', 'w').write(ascii(sys.argv[1:]))"}, ".")
    os.mkdir("my logs")
    options = ["-J", 'a "b" #c\\', "-o", "my logs/%j.txt", "--dry-run"]
    Path("script").write_text(slurm("mapducer", "submit", *options, "--", "echo.py", *arguments).stdout)
    assert not slurm("squeue", "-h").stdout
    job, _ = slurm.batch("script")
    assert Path("seen").read_text() == ascii(arguments)
    assert slurm.cluster.ask("squeue", "-h", "-t", "all", "-j", job, "-o", "%j") == options[1]
    assert sorted(os.listdir("my logs")) == [f"{job}.txt", f"mapducer-{job}.status"]
    assert slurm("mapducer", "status", job).stdout == f"job {job}: finished\n  restarts    0\n"


@shared
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": []}, "name the script"),
        ({"command": "gone.py"}, "no script 'gone.py'"),
        ({"options": "other.py"}, "not an sbatch option"),
        ({"wrap": "true"}, "--wrap"),
        ({"job_name": "a\n#SBATCH"}, "line break"),
        ({"after": "x"}, "a job's id"),
        ({"after": 1, "dependency": "singleton"}, "not both"),
        ({"partition": "none"}, "invalid partition"),
    ],
)
def test_bad_arguments_submit_nothing(slurm, from_python, arguments, message):
    with pytest.raises(UsageError, match=message):
        mapducer.submit(**{"command": JOB} | arguments)
    assert not slurm("squeue", "-h").stdout


@shared
def test_status_of_an_unknown_job(slurm):
    done = slurm("mapducer", "status", 66_000_000)
    assert (done.returncode, done.stderr.count("knows no job")) == (2, 1)


@slow
@shared
def test_it_works_from_a_wheel_outside_the_checkout(slurm, tmp_path_factory):
    build = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT / "mapducer", build / "source/mapducer", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, build / "source")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", build, build / "source"], check=True, timeout=300)
    subprocess.run([*pip, "install", "--no-deps", "-t", build / "site", *build.glob("*.whl")], check=True, timeout=300)
    shutil.rmtree(build / "source")
    write_files({"a": "x\t1\n"}, "lines")
    mapper = f'{sys.executable} -c "import mapducer; print(mapducer.__file__)"'
    command = ["mapducer", "stream", "--mapper", mapper, "--reducer", "cat", "--input", "lines", "--output", "out"]
    command += ["--partition", "key"]
    done = slurm(build / "site/bin/mapducer", "submit", "-N2", "--wait", "--", *command, PYTHONPATH=str(build / "site"))
    assert done.returncode == 0, done.stdout
    assert {line.strip() for line in output()} == {str(build / "site/mapducer/__init__.py")}
