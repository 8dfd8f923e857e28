"""What a lost node costs a submitted job, and what `profile` costs any job."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import data
from harness import ENVIRONMENT, HERE, OUTPUT, PYTHON, ROOT, launched, note, row, timed

SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))
NAP = 0.5
SLEEPER = f"""
import time
from mapducer import mapducer

def mapfunc(path, handle):
    time.sleep({NAP})
    return [(handle.read(), 1)]

mapducer(mapfunc, "sum", "in", "out")
"""


def lost_node():
    """Sleeping tasks that take 60 s on three nodes of a private SLURM, with one node marked down at 30 s."""
    sys.path.insert(0, str(ROOT / "tests"))
    from slurm_cluster import slurm_cluster

    seconds = 60 * SCALE
    names = [f"{number:04}" for number in range(round(3 * seconds / NAP))]
    with tempfile.TemporaryDirectory() as temporary, slurm_cluster(Path(temporary)) as cluster:
        folder = Path(temporary, "job")
        (folder / "in").mkdir(parents=True)
        for name in names:
            (folder / "in" / name).write_text(name)
        (folder / "job.py").write_text(SLEEPER)
        command = [PYTHON, "-m", "mapducer", "submit", "--parsable", "-N3", "--ntasks-per-node=1", "--", "job.py"]
        started = time.perf_counter()
        job = subprocess.check_output(command, cwd=folder, env=ENVIRONMENT | cluster.variables, text=True).strip()
        time.sleep(max(0, started + seconds / 2 - time.perf_counter()))
        cluster.mark_down("n3")
        while cluster.state(job) in ("PENDING", "RUNNING"):
            pass
        took = time.perf_counter() - started
        log = (folder / f"mapducer-{job}.log").read_text()
        lines = sorted(line for part in folder.glob("out/part-*") for line in part.read_text().splitlines())
        if lines != [f"{name} 1" for name in names] or "lost node n3" not in log:
            sys.exit(f"the job did not outlive its node:\n{log}")
    note("a node lost half-way", f"{took:.3g}", "the ideal", f"{seconds * 1.25:.3g}", "", "", "from submit to the end")


def profile():
    """Jobs with `profile=True`, beside the same jobs without it."""
    for name, mapper, reducer, folder in [
        ("words", "words", "add", data.words),
        ("events", "events", "span", data.events),
    ]:
        command = launched(HERE / "solve.py", "mapducer", mapper, reducer, folder(), OUTPUT)
        usual, profiled = timed([*command, "{}"]), timed([*command, '{"profile": true}'])
        row(f"{name}, profile", profiled, {"defaults": usual}, notes=f"{profiled.seconds / usual.seconds - 1:+.1%}")
