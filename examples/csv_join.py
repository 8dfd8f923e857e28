"""Join two CSV files: the money spent in each town."""

from operator import add
from pathlib import Path

from mapducer import Context

SHOP = Path(__file__).parent / "shop"

with Context() as sc:
    towns = sc.csvFile(SHOP / "customers.csv").map(lambda row: (row["customer"], row["town"]))
    orders = sc.csvFile(SHOP / "orders.csv").map(lambda row: (row["customer"], int(row["cents"])))
    print(towns.join(orders).values().reduceByKey(add).sortByKey().collect())
