"""The same work for each rank, however many there are: `scaling_job.py INPUT OUTPUT`. Prints costs as JSON."""

import json
import sys

from mpi4py import MPI

from mapducer import mapducer

PAIRS = 100_000


def mapfunc(path, handle):
    name = handle.read()
    return ((f"{name}-{number}", "x" * 20) for number in range(PAIRS))


def job():
    return mapducer(mapfunc, lambda key, values: len(values), *sys.argv[1:], overwrite=True, progress=False)


job()  # so that imports are not counted as files opened
opened = []
sys.addaudithook(
    lambda event, arguments: opened.append(event) if event in ("open", "os.scandir", "os.listdir") else None
)
ranks = job().per_rank
opens = MPI.COMM_WORLD.gather(len(opened))
if opens:
    costs = [
        vars(rank.traffic) | {"opened": count, "peak_memory": rank.peak_memory} for rank, count in zip(ranks, opens)
    ]
    print(json.dumps({name: [costs[0][name], max(rank[name] for rank in costs[1:])] for name in costs[0]}))
