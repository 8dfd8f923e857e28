"""Word count on a small sample: `mpirun -n 8 python job.py`, or just `python job.py`."""

from pathlib import Path

from mapducer import mapducer


def mapfunc(path, handle):
    for line in handle:
        for word in line.split():
            yield word, "1"


def reducefunc(word, counts):
    return str(sum(map(int, counts)))


mapducer(mapfunc, reducefunc, Path(__file__).parent / "sample", "counts", overwrite=True)
