"""What two cores can show of a cluster: overlap on a slow link, and the cost of a pair as ranks are added."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import data
import harness
from harness import HERE, Timed, launched, row

SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))
JOB = HERE / "scaling_job.py"
# MPICH over TCP on the loopback of a private network namespace, held to 1 Gbit/s. It needs root.
SLOW_LINK = (
    "ip link set lo up && tc qdisc add dev lo root tbf rate 1gbit burst 1mb latency 200ms && "
    'MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp exec "$@"'
)


def names(folder, first, count):
    """Input files that hold only their numbers, from which the mappers make their pairs."""
    folder.mkdir()
    data.deal([b"%04d" % number for number in range(first, first + count)], count, folder)
    return folder


def on_slow_link(*arguments):
    return json.loads(harness.run(["unshare", "--net", "sh", "-c", SLOW_LINK, "sh", *launched(JOB, *arguments)]))


def overlap():
    """On a 1 Gbit link, a job whose mapping takes as long as its bytes need on the wire."""
    files, records = 16, int(6000 * SCALE)
    with tempfile.TemporaryDirectory() as folder:
        job = "overlap", names(Path(folder, "in"), 0, files), f"{folder}/out", records

        def mapping_alone(padding):
            """With the ranks joined by shared memory."""
            return min(json.loads(harness.run(launched(JOB, *job, padding)))[0] for _ in range(harness.repeats))

        wire = min(on_slow_link("wire", files * records) for _ in range(harness.repeats))
        padding = max(0, wire - mapping_alone(0)) * 2 / files
        mapping = mapping_alone(padding)
        _, seconds, answer = min((on_slow_link(*job, padding) for _ in range(harness.repeats)), key=lambda run: run[1])
    longer = {"the longer of the two alone": Timed(max(wire, mapping), files * records)}
    notes = f"{seconds / max(wire, mapping):.2f}× that time; the wire alone {wire:.2f} s, mapping alone {mapping:.2f} s"
    row("map and exchange on 1 Gbit", Timed(seconds, answer), longer, notes=notes)


def many_ranks(ranks=64):
    """CPU time a pair in one job of 64 ranks, beside 32 jobs of 2 ranks at once, which crowd the cores as much."""
    files_per_rank, pairs = 4, int(100_000 * SCALE)

    def cpu_seconds(size):
        with tempfile.TemporaryDirectory() as folder:
            jobs = []
            for first in range(0, ranks * files_per_rank, size * files_per_rank):
                inputs = names(Path(folder, f"in{first}"), first, size * files_per_rank)
                command = launched(JOB, "cost", inputs, f"{inputs}-out", pairs, folder, ranks // size, ranks=size)
                jobs.append(subprocess.Popen(list(map(str, command)), env=harness.ENVIRONMENT, stdout=subprocess.PIPE))
            outputs = [job.communicate(timeout=1800)[0] for job in jobs]
            if any(job.returncode for job in jobs):
                sys.exit(f"a job of {size} ranks failed")
            lines = (line for part in Path(folder).glob("*-out/part-*") for line in part.read_bytes().splitlines())
            return Timed(sum(map(json.loads, outputs)), sum(map(hash, lines)))

    one, many = (min(cpu_seconds(size) for _ in range(harness.repeats)) for size in (ranks, 2))
    notes = f"CPU seconds; {one.seconds / (ranks * files_per_rank * pairs) * 1e9:.0f} ns a pair"
    row(
        f"{ranks} ranks",
        one,
        {f"{ranks // 2} jobs of 2 ranks": many},
        notes=f"{notes}, {one.seconds / many.seconds:.2f}× the CPU",
    )
