"""What one would write in place of a flow: `flow_peers.py pymysql|server|redis FLOW.json`."""

import json
import sys
from collections import defaultdict


def connect(flow):
    import pymysql

    block = flow["source"]["db"]
    return pymysql.connect(**block | {"password": block["password"].encode()})


def with_pymysql(flow):
    from pymysql.cursors import SSCursor

    link, totals = connect(flow), defaultdict(int)
    with link.cursor(SSCursor) as cursor:
        cursor.execute(f"SELECT biz_key, metric FROM {flow['source']['config']['table']}")
        while rows := cursor.fetchmany(10_000):
            for key, value in rows:
                totals[key] += value
    with link.cursor() as cursor:
        cursor.execute("CREATE OR REPLACE TABLE totals (biz_key VARCHAR(64) PRIMARY KEY, metric_sum BIGINT)")
        cursor.executemany("INSERT INTO totals VALUES (%s, %s)", list(totals.items()))
    link.commit()


def on_the_server(flow):
    cursor = connect(flow).cursor()
    # With the default 16 MiB the groups go to a table on disk, which takes several times as long.
    cursor.execute("SET SESSION tmp_table_size = 1 << 30, max_heap_table_size = 1 << 30")
    cursor.execute(
        "CREATE OR REPLACE TABLE totals AS "
        f"SELECT biz_key, SUM(metric) metric_sum FROM {flow['source']['config']['table']} GROUP BY biz_key"
    )


def with_redis_py(flow):
    import redis

    client, totals, cursor = redis.Redis(**flow["source"]["redis"]), defaultdict(int), None
    pipeline = client.pipeline(transaction=False)
    while cursor != 0:
        cursor, names = client.scan(cursor or 0, "event:*", 2000)
        for name in names:
            pipeline.hmget(name, "biz_key", "metric")
        for key, value in pipeline.execute():
            totals[key] += int(value)
    for key, total in totals.items():
        pipeline.hset(b"mr:result:" + key, "metric_sum", total)
        if len(pipeline) == 2000:
            pipeline.execute()
    pipeline.execute()


if __name__ == "__main__":
    with open(sys.argv[2]) as file:
        {"pymysql": with_pymysql, "server": on_the_server, "redis": with_redis_py}[sys.argv[1]](json.load(file))
