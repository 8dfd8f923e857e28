"""Pipelines that stay in columns, beside the columnar engines. Each reads Parquet and writes Parquet."""

import datetime
import os

import data
import numpy as np
from harness import HERE, OUTPUT, PYTHON, launched, peak_memory, row, timed

SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))
ORDERS, CUSTOMERS, CITIES, DAYS = int(32e6 * SCALE), int(3e6 * SCALE), max(1, int(20e3 * SCALE)), 365
PEERS = {"Polars": "polars", "DuckDB": "duckdb", "Daft": "daft"}


def write_tables(folder, count, rows, make):
    import pyarrow as pa
    import pyarrow.parquet as pq

    draw = np.random.default_rng(list(folder.name.encode()))
    for at, numbers in enumerate(np.array_split(draw.permutation(rows), count)):
        pq.write_table(pa.table(make(draw, numbers)), folder / f"{at:05}.parquet")


@data.dataset
def orders(folder):
    def make(draw, numbers):
        return {
            "order": numbers,
            "customer": draw.integers(CUSTOMERS, size=len(numbers)),
            "day": np.datetime64(datetime.date(2025, 1, 1)) + draw.integers(DAYS, size=len(numbers)),
            "cents": draw.integers(100, 100_000, len(numbers)),
        }

    write_tables(folder, 16, ORDERS, make)


@data.dataset
def customers(folder):
    names = np.array([f"city-{number}" for number in range(CITIES)])
    write_tables(folder, 4, CUSTOMERS, lambda draw, ids: {"customer": ids, "city": draw.choice(names, len(ids))})


def rows_written(in_order):
    """The same for the same rows, whatever the files, the columns' names and the widths of their types."""
    import polars as pl

    table = pl.read_parquet(sorted(OUTPUT.glob("*.parquet")))
    texts = table.select(pl.concat_str(pl.all().cast(pl.String), separator=" ").hash()).to_series().to_numpy()
    return len(texts), int((texts * (np.arange(len(texts), dtype=np.uint64) * in_order * 2 + 1)).sum())


def columnar():
    """A join, a sort, a distinct and a group-by over Parquet, beside Polars, DuckDB and Daft."""
    script, folders = HERE / "columnar_job.py", (orders(), customers(), OUTPUT)
    for case in ("join", "sort", "distinct", "group"):

        def answer(case=case):
            return rows_written(in_order=case == "sort")

        peers = {name: timed([PYTHON, script, system, case, *folders], answer) for name, system in PEERS.items()}
        mine = timed(launched(script, "mapducer", case, *folders), answer)
        row(f"Parquet: {case}", mine, peers, notes=peak_memory())
        if case == "join":
            small = timed(launched(script, "mapducer", case, *folders, "256m"), answer)
            row("Parquet: join, 256m", small, {"defaults": mine}, notes=peak_memory())
