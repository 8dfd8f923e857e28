"""Each format's reader and writer, beside the library that a script would call."""

import csv
import os
import pickle
import random
import time
from functools import partial
from itertools import chain
from operator import itemgetter

import data
import harness
from harness import OUTPUT, Timed, row

ROWS = int(1_000_000 * float(os.environ.get("BENCHMARK_SCALE", 1)))
CHUNK = 4096


def formats():
    """Each reader and writer, as a job on one rank, beside the bare library. In CPU seconds, once imports are done."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder = data.HOME / f"formats_{ROWS}"
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / "source.parquet"
    pq.write_table(pa.Table.from_batches(map(pa.RecordBatch.from_pylist, orders())), source)
    for name, (library, write) in WRITERS.items():
        compare_writers(name, library, partial(saved, folder / name, write, source), source, folder / name)
    for (name, as_batches), (library, read) in READERS.items():
        ours = measured(partial(our_count, folder / name, name, as_batches))
        bare = measured(partial(bare_count, read, folder / name, as_batches))
        row(f"read {name}{', batches' * as_batches}", ours, {library: bare})


def compare_writers(name, library, bare_write, source, path):
    """Both read the records from one Parquet file."""
    from mapducer import Context

    def our_write():
        with Context(1, progress=False) as sc:
            records = sc.read(source, "parquet", 1)
            records = records.map(itemgetter("note")) if name == "text" else records
            records.write(path.with_name("ours"), name, overwrite=True)

    ours = measured(our_write, partial(our_records, path.with_name("ours"), name))
    row(f"write {name}", ours, {library: measured(bare_write, partial(our_records, path, name))})


def orders():
    draw = random.Random(12)
    words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyzé", k=draw.randint(2, 9))) for _ in range(5000)]
    words += [f"{word}," for word in words[:200]]
    for start in range(0, ROWS, CHUNK):
        yield [
            {
                "id": number,
                "customer": draw.choice(words),
                "price": draw.randrange(100_000) / 100,
                "note": " ".join(draw.choices(words, k=draw.randint(3, 20))),
            }
            for number in range(start, min(ROWS, start + CHUNK))
        ]


def measured(action, answer=None):
    """The least CPU time of some runs. The first also pays for imports."""
    seconds = []
    for _ in range(harness.repeats + 1):
        started = time.process_time()
        result = action()
        seconds.append(time.process_time() - started)
    return Timed(min(seconds), answer() if answer else result)


def saved(path, write, source):
    with open(path, "wb") as file:
        write(file, read_parquet_batches(source))


def bare_count(read, path, as_batches):
    return counted(read(path), as_batches)


def counted(items, as_batches):
    return sum(map(len, items)) if as_batches else sum(1 for _ in items)


def our_job(mapfunc, path, name):
    from mapducer import mapducer

    mapducer(mapfunc, "sum", path, OUTPUT, 1, inputformat=name, overwrite=True, progress=False)
    return int(b"".join(harness.parts()).split()[1])


def our_count(path, name, as_batches):
    return our_job(lambda _, rows: [(0, counted(rows.batches() if as_batches else rows, as_batches))], path, name)


def our_records(path, name):
    """A digest of a file's records. CSV writers differ in how they write a whole float."""

    def digest(record):
        return hash(record if name == "text" else (str(record["id"]), float(record["price"]), record["note"]))

    return our_job(lambda _, rows: [(0, sum(map(digest, rows)))], path, name)


def write_text(file, batches):
    for batch in batches:
        file.write(("\n".join(map(itemgetter("note"), batch.to_pylist())) + "\n").encode())


def write_batches(writer, file, batches):
    first = next(batches)
    with writer(file, first.schema) as opened:
        for batch in chain([first], batches):
            opened.write_batch(batch)


def write_csv(file, batches):
    import pyarrow.csv

    write_batches(pyarrow.csv.CSVWriter, file, batches)


def write_parquet(file, batches):
    import pyarrow.parquet as pq

    write_batches(pq.ParquetWriter, file, batches)


def write_json(file, batches):
    from msgspec.json import Encoder

    for batch in batches:
        file.write(Encoder().encode_lines(batch.to_pylist()))


def write_packed_json(file, batches):
    from xopen import xopen

    with xopen(file, "wb", threads=0, format="zst") as packed:
        write_json(packed, batches)


def write_pickles(file, batches):
    file.write(b"mapducer pickles 1\n")
    for batch in batches:
        pickle.dump(batch.to_pylist(), file, 5)
    pickle.dump(None, file, 5)


def read_text(path):
    with open(path, encoding="utf-8") as file:
        for line in file:
            yield line.rstrip("\n")


def read_json(path):
    from msgspec.json import Decoder
    from xopen import xopen

    return map(Decoder().decode, xopen(path, "rb", threads=0))


def read_csv_rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        yield from csv.DictReader(file)


def read_csv_batches(path):
    import pyarrow as pa
    import pyarrow.csv

    return pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(use_threads=False),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(("id", "customer", "price", "note"), pa.string())),
    )


def read_parquet_batches(path):
    import pyarrow.parquet as pq

    return pq.ParquetFile(path).iter_batches(8192, use_threads=False)


def read_parquet_rows(path):
    for batch in read_parquet_batches(path):
        yield from batch.to_pylist()


def read_pickles(path):
    with open(path, "rb") as file:
        file.readline()
        while (chunk := pickle.load(file)) is not None:
            yield from chunk


WRITERS = {
    "text": ("str.join", write_text),
    "csv": ("pyarrow", write_csv),
    "parquet": ("pyarrow", write_parquet),
    "jsonl": ("msgspec", write_json),
    "jsonl.zst": ("msgspec and xopen", write_packed_json),
    "pickle": ("pickle", write_pickles),
}
READERS = {
    ("text", False): ("open", read_text),
    ("jsonl", False): ("msgspec", read_json),
    ("jsonl.zst", False): ("msgspec and xopen", read_json),
    ("csv", False): ("csv.DictReader", read_csv_rows),
    ("csv", True): ("pyarrow", read_csv_batches),
    ("parquet", False): ("pyarrow", read_parquet_rows),
    ("parquet", True): ("pyarrow", read_parquet_batches),
    ("pickle", False): ("pickle", read_pickles),
}
