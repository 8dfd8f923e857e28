"""Generate, sort and validate 100-byte records: a 10-letter key, the row's number, filler and a newline.

terasort.py generate ROWS DATA
terasort.py sort DATA SORTED
terasort.py validate DATA SORTED
"""

import argparse
import sys
import zlib

import numpy as np

from mapducer import Context

ROWS_AT_A_TIME = 10_000


def make_records(start, rows):
    count = min(ROWS_AT_A_TIME, rows - start)
    keys = np.random.default_rng(start).integers(ord("!"), ord("~") + 1, (count, 10), np.uint8).tobytes().decode()
    return [f"{keys[10 * at : 10 * at + 10]} {start + at:032X} {'x' * 55}" for at in range(count)]


def generate(sc, rows, data, overwrite):
    starts = sc.range(0, rows, ROWS_AT_A_TIME, max(sc.defaultParallelism, rows // 300_000))
    starts.flatMap(lambda start: make_records(start, rows)).saveAsTextFile(data, overwrite=overwrite)


def sort(sc, data, result, overwrite):
    sc.textFile(data).sort().saveAsTextFile(result, overwrite=overwrite)


def summarise(records):
    """A partition's count, checksum, ends, and whether it is in order."""
    count = checksum = 0
    first = last = None
    ordered = True
    for record in records:
        ordered &= last is None or last <= record
        first, last = record if first is None else first, record
        count, checksum = count + 1, checksum + zlib.crc32(record.encode())
    return [(count, checksum, [first, last], ordered)] if count else []


def validate(sc, data, result):
    before, after = (sc.textFile(folder).mapPartitions(summarise).collect() for folder in (data, result))
    if any(sum(part[at] for part in before) != sum(part[at] for part in after) for at in (0, 1)):
        sys.exit(f"{result} does not hold the same records as {data}")
    ends = [end for part in after for end in part[2]]
    if ends != sorted(ends) or not all(part[3] for part in after):
        sys.exit(f"{result} is not in order")
    print(f"valid: {sum(part[0] for part in after):,} records in order")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    steps = parser.add_subparsers(required=True)
    for step, names in ((generate, ["rows", "data"]), (sort, ["data", "result"]), (validate, ["data", "result"])):
        command = steps.add_parser(step.__name__)
        command.set_defaults(step=step)
        for name in names:
            command.add_argument(name, metavar=name.upper(), type=int if name == "rows" else str)
        if step is not validate:
            command.add_argument("--overwrite", action="store_true", help="replace an earlier result")
        command.add_argument("-n", "--numkids", type=int, metavar="N")
        command.add_argument("--memory", metavar="SIZE")
    options = vars(parser.parse_args())
    with Context(options.pop("numkids"), memory=options.pop("memory")) as sc:
        options.pop("step")(sc, **options)
