"""Filter a corpus with a Python function, keep the first document with each MD5, and write Parquet."""

import json
import os

import data
import numpy as np
from harness import HERE, OUTPUT, PYTHON, launched, row, timed

DOCUMENTS = int(640_000 * float(os.environ.get("BENCHMARK_SCALE", 1)))
FILES = 16


def make_corpus(folder):
    """Passages of real text, 875 bytes on average. A fifth of them repeat an earlier one."""
    from xopen import xopen

    draw = np.random.default_rng(0)
    text = b"".join(path.read_bytes() for path in data.files(data.words()))
    starts = draw.choice(len(text) - 2000, DOCUMENTS, replace=False)
    ends = starts + draw.integers(250, 1500, DOCUMENTS)
    for place in np.sort(draw.choice(np.arange(1, DOCUMENTS), DOCUMENTS // 5, replace=False)):
        earlier = draw.integers(place)
        starts[place], ends[place] = starts[earlier], ends[earlier]
    for number, places in enumerate(np.array_split(np.arange(DOCUMENTS), FILES)):
        with xopen(folder / f"{number:02}.jsonl.zst", "w", threads=0) as file:
            for at in places.tolist():
                passage = text[starts[at] : ends[at]].decode(errors="ignore")
                file.write(json.dumps({"id": at, "url": f"https://example.org/{at}", "text": passage}) + "\n")


make_corpus.__name__ = f"corpus_{DOCUMENTS}"
documents = data.dataset(make_corpus)


def rows_written():
    """The same for the same rows, in any order and any files."""
    import pyarrow.parquet as pq

    tables = (pq.read_table(path, columns=["id", "url", "text"]) for path in OUTPUT.rglob("*.parquet"))
    return sum(sum(map(hash, zip(*table.to_pydict().values()))) for table in tables)


def corpus():
    """Filter and deduplicate compressed JSON Lines into Parquet, beside a script, Polars, Daft and Ray Data."""
    script, folder = HERE / "corpus_script.py", documents()
    names = {"plain script": "plain", "Polars": "polars", "Daft": "daft", "Ray Data": "ray"}
    peers = {name: timed([PYTHON, script, system, folder, OUTPUT], rows_written) for name, system in names.items()}
    for case, system in {"corpus": "mapducer", "corpus, as a dataset": "dataset"}.items():
        row(case, timed(launched(script, system, folder, OUTPUT), rows_written), peers)
