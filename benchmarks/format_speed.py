"""Each format's reader and writer, beside the library that a script would call."""

import csv
import io
import os
import pickle
import random
import time

import data
import harness
from harness import OUTPUT, Timed, row

ROWS = int(1_000_000 * float(os.environ.get("BENCHMARK_SCALE", 1)))
CHUNK = 4096


def formats():
    """Each reader, as a job on one rank, and each format's writer, beside the bare library. CPU seconds."""
    import pyarrow as pa

    folder = data.HOME / f"formats_{ROWS}"
    folder.mkdir(parents=True, exist_ok=True)
    chunks = list(orders())
    batches = list(map(pa.RecordBatch.from_pylist, chunks))
    lines = [[record["note"] for record in chunk] for chunk in chunks]
    given = {"text": lines, "csv": batches, "parquet": batches, "jsonl": chunks, "jsonl.zst": chunks, "pickle": chunks}
    for name, (library, write) in WRITERS.items():
        path = folder / f"orders.{name}"
        bare = measured(lambda: saved(path, write, given[name]), lambda: our_records(path, name))  # noqa: B023
        ours = measured(lambda: saved(path, our_writer(name), given[name]), lambda: our_records(path, name))  # noqa: B023
        row(f"write {name}", ours, {library: bare}, notes="the format alone")
    for (name, as_batches), (library, read) in READERS.items():
        path = folder / f"orders.{name}"
        ours = measured(lambda: our_count(path, name, as_batches))  # noqa: B023
        bare = measured(lambda: counted(read(path), as_batches))  # noqa: B023
        row(f"read {name}{', batches' * as_batches}", ours, {library: bare})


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


def saved(path, write, chunks):
    with open(path, "wb") as file:
        write(file, chunks)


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


def our_writer(name):
    from mapducer.io.formats.names import parse_format

    return lambda file, chunks: parse_format("format", name).save(file, chunks, getattr(chunks[0], "schema", None))


def write_text(file, chunks):
    for lines in chunks:
        file.write(("\n".join(lines) + "\n").encode())


def write_csv(file, batches):
    import pyarrow.csv

    with pyarrow.csv.CSVWriter(file, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def write_parquet(file, batches):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_batches(batches), file)


def write_json(file, chunks):
    import orjson

    for chunk in chunks:
        file.write(b"\n".join(map(orjson.dumps, chunk)) + b"\n")


def write_packed_json(file, chunks):
    from xopen import xopen

    with xopen(file, "wb", threads=0, format="zst") as packed:
        write_json(packed, chunks)


def write_pickles(file, chunks):
    file.write(b"mapducer pickles 1\n")
    for chunk in [*chunks, None]:
        pickle.dump(chunk, file, 5)


def read_text(path):
    with open(path, encoding="utf-8") as file:
        for line in file:
            yield line.rstrip("\n")


def read_json(path):
    import orjson
    from xopen import xopen

    return map(orjson.loads, xopen(path, "rb", threads=0))


def read_csv_rows(path):
    return csv.DictReader(io.StringIO(path.read_text(), newline=""))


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

    return pq.ParquetFile(path).iter_batches(use_threads=False)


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
    "jsonl": ("orjson", write_json),
    "jsonl.zst": ("orjson and xopen", write_packed_json),
    "pickle": ("pickle", write_pickles),
}
READERS = {
    ("text", False): ("open", read_text),
    ("jsonl", False): ("orjson", read_json),
    ("jsonl.zst", False): ("orjson and xopen", read_json),
    ("csv", False): ("csv.DictReader", read_csv_rows),
    ("csv", True): ("pyarrow", read_csv_batches),
    ("parquet", False): ("pyarrow", read_parquet_rows),
    ("parquet", True): ("pyarrow", read_parquet_batches),
    ("pickle", False): ("pickle", read_pickles),
}
