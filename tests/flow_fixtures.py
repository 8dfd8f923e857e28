"""Servers for the flow tests, and independent clients to look at them with."""

import copy
from contextlib import contextmanager

import pymysql
import pytest
import redis
from servers import PASSWORD, mariadb, mysql, redis_server, valkey

from mapducer import run_flow
from mapducer.api.flow import config, plan, validation


class Sql:
    def __init__(self, block):
        self.block = block | {"database": "flows"}
        self._link = pymysql.connect(**block | {"password": PASSWORD.encode()}, autocommit=True)
        self("DROP DATABASE IF EXISTS flows", "CREATE DATABASE flows CHARACTER SET utf8mb4", "USE flows")
        self.is_mariadb = "MariaDB" in self("SELECT VERSION()")[0][0]
        self.exact = "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"

    def __call__(self, *statements):
        with self._link.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def fill(self, rows, key="VARCHAR(2000)", value="BIGINT", number="id BIGINT PRIMARY KEY AUTO_INCREMENT"):
        """Rows are (key, value) or (id, key, value)."""
        self("DROP TABLE IF EXISTS events", f"CREATE TABLE events ({number}, biz_key {key}, metric {value})")
        with self._link.cursor() as cursor:
            rows = [row if len(row) == 3 else (None, *row) for row in rows]
            cursor.executemany("INSERT INTO events VALUES (%s, %s, %s)", rows)

    def result(self):
        rows = self("SELECT biz_key, metric_sum FROM totals")
        assert len(dict(rows)) == len(rows)
        return dict(rows)

    @contextmanager
    def globally(self, **settings):
        self(*(f"SET GLOBAL {name} = {value}" for name, value in settings.items()))
        try:
            yield
        finally:
            self(*(f"SET GLOBAL {name} = DEFAULT" for name in settings))

    def tables(self):
        return sorted(name for (name,) in self("SHOW TABLES"))

    def source(self, **config):
        return {"db": copy.deepcopy(self.block), "config": {"table": "events"} | config}

    def sink(self, **config):
        return {"db": copy.deepcopy(self.block), "config": {"targettable": "totals", "replace": True} | config}


class Store:
    def __init__(self, block):
        self.block = block
        self.client = redis.Redis(**block, decode_responses=True)
        self.client.flushall()

    def fill(self, rows):
        with self.client.pipeline(transaction=False) as pipeline:
            for number, (key, value) in enumerate(rows):
                pipeline.hset(f"event:{number}", mapping={"biz_key": key, "metric": value})
            pipeline.execute()

    def result(self, prefix="mr:result:"):
        names = [name for name in self.client.scan_iter(count=5000) if name.startswith(prefix)]
        return {name.removeprefix(prefix): self.client.hget(name, "metric_sum") for name in names}

    def source(self, **config):
        return {"type": "redis", "redis": dict(self.block), "redis_config": config}

    def sink(self, **config):
        return self.source(**{"replace": True} | config)


def flow(source, sink, builtin="sum", workers=1, **transform):
    transform = {"builtin": builtin, "workers": workers} | transform
    return {"version": "v1", "source": source, "transform": transform, "sink": sink}


def differences(document):
    loaded = config.load(document)
    return list(validation.differences(plan.source_of(loaded), plan.recipe_of(loaded), plan.sink_of(loaded)))


def run(document):
    report = run_flow(document)
    assert differences(document) == []
    return report


@pytest.fixture(scope="session", params=[mariadb, pytest.param(mysql, marks=pytest.mark.slow)])
def start_sql(request):
    """How to start a server of the kind under test."""
    return request.param


@pytest.fixture(scope="session")
def start_store(start_sql):
    """MariaDB is tested with Redis, and MySQL with Valkey."""
    return redis_server if start_sql is mariadb else valkey


@pytest.fixture(scope="session")
def sql_block(start_sql, tmp_path_factory):
    # A lax server, with small packets: flows must not lean on its settings.
    options = ["--sql-mode=", "--max-allowed-packet=2M", "--innodb-flush-log-at-trx-commit=0", "--skip-log-bin"]
    with start_sql(tmp_path_factory.mktemp("sql"), *options) as block:
        yield block


@pytest.fixture(scope="session")
def store_block(start_store, tmp_path_factory):
    with start_store(tmp_path_factory.mktemp("store")) as block:
        yield block


@pytest.fixture
def sql(sql_block):
    return Sql(sql_block)


@pytest.fixture
def store(store_block):
    return Store(store_block)


@pytest.fixture
def ends(sql, store):
    """Both kinds of server, by name."""
    return {"sql": sql, "store": store}
