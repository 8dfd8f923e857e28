"""Run one workload on one system: `solve.py SYSTEM MAPFUNC REDUCEFUNC INPUT OUTPUT OPTIONS_AS_JSON`."""

import collections
import gc
import gzip
import io
import json
import os
import pickle
import sys
import time
import zlib

import workloads


def paths_in(folder):
    return [os.path.join(folder, name) for name in sorted(os.listdir(folder))]


def open_text(path):
    return (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8")


def group(mapfunc, handles):
    groups = collections.defaultdict(list)
    for handle in handles:
        with handle:
            for key, value in mapfunc("", handle):
                groups[key].append(value)
    return groups


def write(groups, reducefunc, output, rank, sort):
    os.makedirs(output, exist_ok=True)
    with open(f"{output}/part-{rank:05}", "w", encoding="utf-8") as part:
        for key in sorted(groups) if sort else groups:
            part.write(f"{key} {reducefunc(key, groups[key])}\n")


def plain(mapfunc, reducefunc, folder, output, sort=False, **_):
    write(group(mapfunc, map(open_text, paths_in(folder))), reducefunc, output, 0, sort)


def share_of(path, rank, size):
    with open(path, "rb") as file:
        ends = [
            file.seek(os.path.getsize(path) * at // size) + len(file.readline()) if at else 0 for at in (rank, rank + 1)
        ]
        file.seek(ends[0])
        return io.TextIOWrapper(io.BytesIO(file.read(ends[1] - ends[0])), "utf-8")


def mpi4py(mapfunc, reducefunc, folder, output, sort=False, combiner=None, split=None, **_):
    """As one would write it by hand: a dict of lists on each rank, and a pickled all-to-all."""
    from mpi4py import MPI

    world, paths = MPI.COMM_WORLD, paths_in(folder)
    rank, size = world.rank, world.size
    handles = (share_of(path, rank, size) for path in paths) if split else map(open_text, paths[rank::size])
    outgoing = [{} for _ in range(size)]
    for key, values in group(mapfunc, handles).items():
        outgoing[zlib.crc32(str(key).encode()) % size][key] = [combiner(key, values)] if combiner else values
    groups, *others = world.alltoall(outgoing)
    for other in others:
        for key, values in other.items():
            groups.setdefault(key, []).extend(values)
    write(groups, reducefunc, output, rank, sort)


def duckdb(mapfunc, reducefunc, folder, output, **_):
    import duckdb

    os.makedirs(output)
    duckdb.execute(
        f"SET threads = 2; COPY (SELECT u, {reducefunc}(t) FROM read_csv($1, delim = '\t', header = false, "
        "auto_detect = false, columns = {u: 'VARCHAR', t: 'BIGINT', p: 'VARCHAR'}) GROUP BY u) "
        "TO $2 (DELIMITER ' ', HEADER false)",
        [f"{folder}/*", f"{output}/part-00000"],
    )


def floor(mapfunc, reducefunc, folder, output, **_):
    """Prints the seconds that the user's functions take by themselves."""
    gc.disable()
    started = time.perf_counter()
    for handle in map(open_text, paths_in(folder)):
        with handle:
            collections.deque(mapfunc("", handle), 0)
    seconds = time.perf_counter() - started
    if callable(reducefunc):
        groups = group(mapfunc, map(open_text, paths_in(folder)))
        while groups:  # a copy of a few lies together in memory, as the values that a reducer is handed should
            some = pickle.loads(pickle.dumps([groups.popitem() for _ in range(min(2000, len(groups)))]))
            started = time.perf_counter()
            for key, values in some:
                reducefunc(key, values)
            seconds += time.perf_counter() - started
    print(seconds, flush=True)


def mapducer(mapfunc, reducefunc, folder, output, **options):
    from mapducer import mapducer

    mapducer(mapfunc, reducefunc, folder, output, **options)


if __name__ == "__main__":
    system, mapper, reducer, folder, output, options = sys.argv[1:]
    options = json.loads(options)
    if "combiner" in options:
        options["combiner"] = getattr(workloads, options["combiner"])
    globals()[system](getattr(workloads, mapper), getattr(workloads, reducer, reducer), folder, output, **options)
