"""The jobs that scaling.py launches: `scaling_job.py NAME ARGUMENTS`. Rank 0 prints what was measured, as JSON."""

import json
import os
import sys
import time
from pathlib import Path

from mpi4py import MPI

from mapducer import mapducer

RECORD_BYTES = 8192
COMM = MPI.COMM_WORLD


def wire(records):
    """The seconds that plain MPI needs for the half of these records that change ranks."""
    given, got = os.urandom(RECORD_BYTES * 256), bytearray(RECORD_BYTES * 256)
    COMM.Sendrecv(given, 1 - COMM.rank, recvbuf=got)
    started = time.monotonic()
    for _ in range(rounds := max(1, int(records) // 4 // 256)):
        COMM.Sendrecv(given, 1 - COMM.rank, recvbuf=got)
    return (time.monotonic() - started) * int(records) / (4 * 256 * rounds)


def overlap(inputs, output, records, seconds):
    """The seconds until mapping has ended, those until the exchange has, and the records counted.

    The mapper spins for `seconds` in each file. The engine's own work comes on top.
    """
    records, noise = int(records), os.urandom(RECORD_BYTES * 1024)

    def mapfunc(path, handle):
        first = int(handle.read()) * records
        for number in range(records):
            until = time.monotonic() + float(seconds) / records
            start = number % 1024 * RECORD_BYTES
            value = noise[start : start + RECORD_BYTES]
            while time.monotonic() < until:
                pass
            yield first + number, value

    def job(mapfunc):
        return mapducer(mapfunc, lambda _, got: len(got[0]) // RECORD_BYTES, inputs, output, overwrite=True).phases

    job(lambda path, handle: [(path, b"")])  # imports
    phases = job(mapfunc)
    lines = (line for part in Path(output).glob("part-*") for line in part.read_text().splitlines())
    return phases["map"], phases["map"] + phases["shuffle"], sum(int(line.split()[1]) for line in lines)


def cost(inputs, output, pairs, meeting_place, jobs):
    """The CPU seconds of all ranks, for the same work on each however many there are."""

    def job(count):
        def mapfunc(path, handle):
            name = handle.read().strip()
            return ((f"{name}-{number}", "x" * 20) for number in range(count))

        mapducer(mapfunc, lambda key, values: len(values), inputs, output, overwrite=True, progress=False, memory="1g")

    def meet(name):
        """All ranks of all jobs, without spinning."""
        Path(meeting_place, f"{name}-{os.getpid()}").touch()
        while len(list(Path(meeting_place).glob(f"{name}-*"))) < int(jobs) * COMM.size:
            time.sleep(0.5)

    job(100)  # imports and connections cost the same whatever the job's size
    meet("ready")
    started = time.process_time()
    job(int(pairs))
    seconds = time.process_time() - started
    meet("done")
    return sum(COMM.allgather(seconds))


if __name__ == "__main__":
    measured = {job.__name__: job for job in (wire, overlap, cost)}[sys.argv[1]](*sys.argv[2:])
    if COMM.rank == 0:
        print(json.dumps(measured))
