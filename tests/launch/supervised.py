"""Scripts for the supervisor's tests, which stall where a test wants to do harm."""

import os
from collections import Counter
from pathlib import Path

import psutil
from launchers import wait_for
from sequential import add, expected, leftovers, note, notes, output, words, write_files

FILES = 6
PRELUDE = """
import os, signal, sys, time
from mapducer import Context, mapducer
from sequential import add, note, notes, words

def visit(step, name):
    note("visits", f"{step} {name}")
    # A child process looks at the gate, so that the checkpoint does not depend on it.
    if os.system(f"test -e 'stall {step} {name}'") == 0:
        note("stalled", f"{os.getpid()} {os.environ.get('SLURMD_NODENAME')}")
        time.sleep(3600)

def mapper(step):
    def mapfunc(path, handle):
        visit(step, os.path.basename(path))
        return words(path, handle)
    return mapfunc
"""
ONE_CALL = PRELUDE + 'mapducer(mapper("map"), add, *sys.argv[1:], report="report.json")'
TWO_CALLS = PRELUDE + 'for step in ("first", "map"):\n    mapducer(mapper(step), add, "in", step.replace("map", "out"))'


def write_job(source=ONE_CALL):
    write_files({str(number): f"a b w{number} " * (number + 1) for number in range(FILES)})
    write_files({"my job.py": source}, ".")


def stall(step="map", name=FILES - 1):
    note(f"stall {step} {name}")


def wait_until_stalled(times=1, step="map", count=FILES):
    """Until the other tasks of the step are sealed. Gives the process and the node of the stalled rank."""
    wait_for(lambda: len(notes("stalled")) == times and len(visits(step)) == count)
    wait_for(lambda: len(running_tasks()) == 1)
    process, node = notes("stalled")[-1].split()
    return int(process), node


def running_tasks():
    """Read from the memory in which this test's ranks name their tasks."""
    labels = []
    for process in psutil.process_iter(["cmdline", "cwd"]):
        if process.info["cwd"] == os.getcwd() and "watcher.py" in "".join(process.info["cmdline"][3:4]):
            for file in Path(f"/proc/{process.pid}/fd").iterdir():
                if os.readlink(file).startswith("/memfd:tasks"):
                    labels += filter(None, file.read_bytes().split(b"\0"))
    return labels


def release():
    for gate in Path().glob("stall *"):
        gate.unlink()


def visits(step="map"):
    return Counter(line.split()[1] for line in notes("visits") if line.split()[0] == step)


def redone(step="map"):
    return {name: count - 1 for name, count in visits(step).items() if count > 1}


def check_result(folder="out"):
    assert output(folder) == expected(words, add)
    assert not leftovers()
    assert not list(Path().glob("*.checkpoint"))
