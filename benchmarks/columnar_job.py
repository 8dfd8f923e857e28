"""Run one case on one system: `columnar_job.py SYSTEM CASE ORDERS CUSTOMERS OUTPUT [MEMORY]`.

join      the total of each city and day, after joining orders to customers
sort      the orders by their number, which is unique
distinct  each customer and day that has an order
group     the total and the number of orders of each day
"""

import os
import sys
from pathlib import Path


def mapducer(case, orders, customers, output, memory=None):
    from mapducer import Batch, Context, formats

    def by_city(batch):
        (day, cents), city = batch.values
        return Batch((city, day), cents)

    def table(*names):
        def named(batch):
            sides = (side if isinstance(side, tuple) else (side,) for side in (batch.keys, batch.values))
            return dict(zip(names, (column for side in sides for column in side)))

        return named

    def read(folder, *names):
        return sc.read(folder, formats.Parquet(columns=names))

    with Context(memory=memory, report=str(Path(output).parent / "report.json")) as sc:
        if case == "join":
            sales = read(orders, "customer", "day", "cents")
            sales = sales.mapBatches(lambda t: Batch(t["customer"], (t["day"], t["cents"])))
            cities = sc.read(customers, "parquet").mapBatches(lambda t: Batch(t["customer"], t["city"]))
            result = sales.join(cities).mapBatches(by_city).reduceByKey("sum").mapBatches(table("city", "day", "cents"))
        elif case == "sort":
            sales = sc.read(orders, "parquet")
            sales = sales.mapBatches(lambda t: Batch(t["order"], (t["customer"], t["day"], t["cents"])))
            result = sales.sortByKey().mapBatches(table("order", "customer", "day", "cents"))
        elif case == "distinct":
            sales = read(orders, "customer", "day").mapBatches(lambda t: Batch(t["customer"], t["day"]))
            result = sales.distinct().mapBatches(table("customer", "day"))
        else:
            sales = read(orders, "day", "cents").mapBatches(lambda t: Batch(t["day"], (t["cents"], 1)))
            result = sales.reduceByKey("sum").mapBatches(table("day", "cents", "orders"))
        result.write(output, "parquet")


def polars(case, orders, customers, output):
    os.environ["POLARS_MAX_THREADS"] = "2"
    import polars as pl

    sales, total = pl.scan_parquet(f"{orders}/*"), pl.col("cents").sum()
    result = {
        "join": sales.join(pl.scan_parquet(f"{customers}/*"), on="customer").group_by("city", "day").agg(total),
        "sort": sales.sort("order"),
        "distinct": sales.select("customer", "day").unique(),
        "group": sales.group_by("day").agg(total, pl.len()),
    }[case]
    os.makedirs(output)
    result.sink_parquet(f"{output}/part-00000.parquet", compression="snappy")


def duckdb(case, orders, customers, output):
    import duckdb

    sales, cities = f"'{orders}/*.parquet'", f"'{customers}/*.parquet'"
    query = {
        "join": f"SELECT city, day, sum(cents)::BIGINT FROM {sales} JOIN {cities} USING (customer) GROUP BY ALL",
        "sort": f'FROM {sales} ORDER BY "order"',
        "distinct": f"SELECT DISTINCT customer, day FROM {sales}",
        "group": f"SELECT day, sum(cents)::BIGINT, count(*) FROM {sales} GROUP BY ALL",
    }[case]
    os.makedirs(output)
    duckdb.execute(f"SET threads = 2; COPY ({query}) TO '{output}/part-00000.parquet'")


def daft(case, orders, customers, output):
    os.environ.update(DAFT_ANALYTICS_ENABLED="0", DO_NOT_TRACK="true", SCARF_NO_ANALYTICS="true", DAFT_PROGRESS_BAR="0")
    import daft

    sales, total = daft.read_parquet(f"{orders}/*"), daft.col("cents").sum()
    if case == "join":
        result = sales.join(daft.read_parquet(f"{customers}/*"), on="customer").groupby("city", "day").agg(total)
    elif case == "sort":
        result = sales.sort("order")
    elif case == "distinct":
        result = sales.select("customer", "day").distinct()
    else:
        result = sales.groupby("day").agg(total, daft.col("cents").count().alias("orders"))
    result.write_parquet(output)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
