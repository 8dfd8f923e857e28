import os
import pickle
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import chaos_scripts
import psutil
import pytest
from launchers import Launcher, is_running, wait_for
from sequential import leftovers, notes, write_prose

from mapducer.runtime import journal

KILLS = 2


def sealed_work():
    names = set()
    for folder in {path.parent for path in Path("kept").rglob("*.seals")}:
        for seal in journal.seals_in(folder):
            with open(seal.log, "rb") as log:
                log.seek(seal.start)
                ending = next(payload for kind, payload in journal.frames(log) if kind == b"E")
            names.update(pickle.loads(ending)[0].counters)
    for path in Path("kept").rglob("*.notes"):  # finished stages, whose journals may have been deleted
        with path.open("rb") as file:
            payloads = [payload for _, payload in journal.frames(file)]
        for head, body in zip(payloads[::2], payloads[1::2]):
            if pickle.loads(head)[0] == "stage":
                names.update(name for tally in pickle.loads(body)[2] for name in pickle.loads(tally).counters)
    return names


def kill_one(run, draw):
    """Gives all the job's processes."""
    processes = []
    with suppress(psutil.NoSuchProcess):
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        processes = [process for process in family if process.name().startswith("python")]
        if processes:
            draw.choice(processes).send_signal(signal.SIGKILL)
    return processes


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 200))])
def test_chaos(tmp_path, seed):
    """Kill a random process at a random moment, and rerun on a random number of ranks."""
    draw = random.Random(seed)
    write_prose(files=12, lines=30)
    launcher = Launcher.named(draw.choice(["kids", "mpich", "openmpi"]), tmp_path)
    name = list(chaos_scripts.JOBS)[seed % 3]
    _, plain, pieces = chaos_scripts.JOBS[name]
    sealed = set()
    for attempt in range(KILLS + 1):
        Path("started").write_text("")
        ranks = draw.randint(1, 3)
        run = launcher.start(ranks, chaos_scripts.__file__, name, ranks)
        processes = []
        if attempt < KILLS:
            goal = draw.randint(1, max(1, pieces - len(sealed)))
            while len(notes("started")) < goal and run.poll() is None:
                time.sleep(0.002)
            time.sleep(draw.expovariate(50))
            processes = kill_one(run, draw)
        run.finish()
        wait_for(lambda processes=processes: not any(is_running(process.pid) for process in processes))
        assert not sealed & set(notes("started"))
        if run.returncode == 0:
            break
        # Once a job has its result, it removes its checkpoint.
        sealed = set() if os.path.exists("out") or notes("answers") else sealed | sealed_work()
    assert run.returncode == 0, run.err
    assert set(notes("answers")) == {repr(plain())}
    assert not os.listdir("kept")
    assert not leftovers()
