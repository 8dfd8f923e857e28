"""Timing whole processes, comparing what they wrote, and printing the table."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import data

HERE = Path(__file__).parent.absolute()
ROOT = HERE.parent
OUTPUT, REPORT = data.HOME / "output", data.HOME / "report.json"
PYTHON = sys.executable
# Unbuffered output more than doubles the time of Python children, for us and for the peers.
# Without cached bytecode every process would compile what it imports.
_UNUSUAL = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _UNUSUAL}
ENVIRONMENT["PATH"] = f"{Path(PYTHON).parent}{os.pathsep}{os.environ['PATH']}"

repeats = 1
baseline = None  # a checkout of another version, whose times go in the notes


class Timed(NamedTuple):
    seconds: float
    answer: object
    again: object = None  # times the same command on the baseline


def launched(*arguments, ranks=2):
    return ["mpiexec", "-n", ranks, PYTHON, *arguments]


def run(command, on_baseline=False):
    words, environment = list(map(str, command)), ENVIRONMENT
    if on_baseline:
        words = [word.replace(str(ROOT / "jobs"), f"{baseline}/jobs") for word in words]
        environment = ENVIRONMENT | {"PYTHONPATH": baseline, "PYTHONSAFEPATH": "1" if "-m" in words else ""}
    done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=1800)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def parts():
    return (path.read_bytes() for path in sorted(OUTPUT.glob("part-*")))


def lines_written():
    """The same for the same lines, in any order and any parts."""
    return sum(sum(map(hash, part.split(b"\n")[:-1])) for part in parts())


def bytes_written():
    return hash(b"".join(parts()))


def timed(command, answer=lines_written, before=lambda: None, times=None, on_baseline=False):
    """The quickest of some runs of a whole process."""
    seconds = []
    for _ in range(times or repeats):
        shutil.rmtree(OUTPUT, ignore_errors=True)
        before()
        started = time.perf_counter()
        run(command, on_baseline)
        seconds.append(time.perf_counter() - started)
    return Timed(min(seconds), answer(), partial(timed, command, answer, before, times, on_baseline=True))


def last_report():
    return json.loads(REPORT.read_text())


def peak_memory():
    return f"peak {max(rank['peak_memory'] for rank in last_report()['per_rank']) / 1e6:.0f} MB a rank"


def header():
    print("| case | mapducer s | fastest peer | peer s | speed-up | floor s | notes |\n|---|--:|---|--:|--:|--:|---|")


def row(case, ours, peers, floor=None, notes="", compare=True):
    """Print one comparison, and give the speed-up over the fastest peer."""
    for name, peer in peers.items():
        if compare and peer.answer != ours.answer:
            sys.exit(f"{case}: {name} and mapducer gave different answers")
    (name, best), *slower = sorted(peers.items(), key=lambda peer: peer[1].seconds)
    others = [f"{other} {peer.seconds:.3g} s ({peer.seconds / ours.seconds:.2f}×)" for other, peer in slower]
    if baseline and ours.again:
        then = ours.again()
        if then.answer != ours.answer:
            sys.exit(f"{case}: the baseline and this version gave different answers")
        others.append(f"baseline {then.seconds:.3g} s ({then.seconds / ours.seconds:.2f}×)")
    cells = [case, f"{ours.seconds:.3g}", name, f"{best.seconds:.3g}", f"{best.seconds / ours.seconds:.2f}×"]
    note(*cells, f"{floor:.2f}" if floor else "", "; ".join(filter(None, [*others, notes])))
    return best.seconds / ours.seconds


def note(*cells):
    print("|", " | ".join([*cells, *[""] * (7 - len(cells))]), "|", flush=True)
