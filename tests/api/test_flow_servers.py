"""Flows against servers as they are really set up: replicas, limits, users and TLS."""

from decimal import Decimal
from pathlib import Path

import pytest
import redis
from flow_fixtures import Sql, Store, flow, run
from launchers import wait_for
from servers import PASSWORD, certificate, free_port

from mapducer import MapducerError, run_flow
from mapducer.io.databases.redis.connection import RedisServer

pytestmark = pytest.mark.xdist_group("databases")

SLOW_PLUGIN = """
import time
pauses = [2.5]
def mapfunc(key, value):
    if pauses:
        time.sleep(pauses.pop())
    yield key, int(value)
def reducefunc(key, values):
    return sum(values)
"""


def test_a_private_authority_and_a_mysql_replica(start_sql, tmp_path, tmp_path_factory):
    ca, issued, key = certificate(tmp_path, "ours")
    options = ["--log-bin=log", "--server-id=1", f"--ssl-ca={ca}", f"--ssl-cert={issued}", f"--ssl-key={key}"]
    with (
        start_sql(tmp_path_factory.mktemp("primary"), *options) as first,
        start_sql(tmp_path_factory.mktemp("replica"), "--server-id=2") as second,
    ):
        primary, replica = Sql(first), Sql(second)
        primary.fill([("a", 1), ("a", 2)])
        into_itself = flow(replica.source(), primary.sink(targettable="events", valcolumn="metric"))
        word = "MASTER" if primary.is_mariadb else "SOURCE"
        replica(
            f"CHANGE {'MASTER' if primary.is_mariadb else 'REPLICATION SOURCE'} TO "
            f"{word}_HOST = '127.0.0.1', {word}_PORT = {first['port']}, {word}_USER = 'copier', {word}_PASSWORD = 'x'"
            + ", SOURCE_SSL = 1"
            * (not primary.is_mariadb),
            "CREATE USER reader@'127.0.0.1' IDENTIFIED BY 'x'",
            "GRANT SELECT ON flows.* TO reader@'127.0.0.1'",
        )
        primary("CREATE USER copier@'127.0.0.1' IDENTIFIED BY 'x'", "GRANT ALL ON *.* TO copier@'127.0.0.1'")
        primary("INSERT INTO events VALUES (3, 'b', 4)")
        replica("START REPLICA")
        # The replica drops and remakes the database as it catches up, which can unset this session's default one.
        wait_for(lambda: replica("SELECT 1 FROM mysql.user WHERE User = 'copier'"))
        wait_for(lambda: len(replica("SELECT * FROM flows.events")) == 3)
        with pytest.raises(MapducerError, match="is a replica, and its table 'events' looks like a copy"):
            run_flow(into_itself)
        into_itself["source"]["db"] |= {"user": "reader", "password": "x"}
        with pytest.raises(MapducerError, match="may be a replica"):
            run_flow(into_itself)
        assert len(primary("SELECT * FROM events")) == 3

        document = flow(into_itself["source"], primary.sink())
        for host, params, message in [
            ("127.0.0.1", {"tls": "true"}, "set ca_file"),
            ("127.0.0.1", {"ca_file": certificate(tmp_path, "theirs")[0]}, "set ca_file"),
            ("127.0.0.1", {"ca_file": key}, "cannot load"),
            ("localhost", {"ca_file": ca}, "verify-ca"),
        ]:
            document["sink"]["db"] |= {"host": host, "params": params}
            with pytest.raises(MapducerError, match=message):
                run_flow(document)
        primary("ALTER USER flow@'127.0.0.1' REQUIRE SSL")
        for host, params in [("127.0.0.1", {"ca_file": ca}), ("localhost", {"ca_file": ca, "tls": "verify-ca"})]:
            document["sink"]["db"] |= {"host": host, "params": params}
            run(document)
        assert primary.result() == {"a": 3, "b": 4}


def test_a_server_that_insists_on_primary_keys(sql):
    for keys in (["a", None], ["k" * 1000, "a"]):
        sql("DROP TABLE IF EXISTS totals")
        sql.fill([(key, 1) for key in keys])
        with sql.globally(**{"innodb_force_primary_key" if sql.is_mariadb else "sql_require_primary_key": 1}):
            for replace in (True, True, False):
                run(flow(sql.source(), sql.sink(replace=replace)))
        assert set(sql("SELECT * FROM totals")) == {(key, 1) for key in keys}


def test_a_servers_limit_on_the_time_of_a_query(sql):
    sql.fill([("a", 1)])
    with sql.globally(**{"max_statement_time": 0.1} if sql.is_mariadb else {"max_execution_time": 100}):
        run_flow(flow(sql.source(where="SLEEP(0.2 * metric) = 0"), sql.sink()))
    assert sql.result() == {"a": 1}


@pytest.mark.parametrize(("kind", "stored"), [("VARBINARY(20)", b"-7"), ("CHAR(20)", "-7"), ("DOUBLE", -7.0)])
def test_int_keys_into_other_types(sql, kind, stored):
    sql.fill([(-7, 1), (-7, 2)], key="INT")
    sql(f"CREATE TABLE totals (biz_key {kind} PRIMARY KEY, metric_sum INT)")
    for replace in (False, False, True):
        run(flow(sql.source(), sql.sink(replace=replace)))
        assert sql.result() == {stored: 3}


@pytest.mark.parametrize(
    ("kind", "values"),
    [("DOUBLE", [0.9999999999999999, -1e-300]), ("DECIMAL(40,10)", [Decimal("1" * 30 + ".10"), Decimal("-0.25")])],
)
def test_top_into_a_json_column(sql, kind, values):
    sql.fill([("a", value) for value in values] + [("b", None)], value=kind)
    sql("CREATE TABLE totals (biz_key VARCHAR(9) PRIMARY KEY, metric_sum JSON)")
    for replace in (True, False):
        run(flow(sql.source(), sql.sink(replace=replace), "top"))
        assert list(map(type(values[0]), sql.result()["a"].strip("[]").split(","))) == values


def test_a_redis_replica(start_store, tmp_path_factory):
    with (
        start_store(tmp_path_factory.mktemp("primary"), "--repl-diskless-sync-delay", 0) as first,
        start_store(tmp_path_factory.mktemp("replica"), "--masterauth", PASSWORD) as second,
    ):
        primary, replica = Store(first), Store(second)
        primary.fill([("a", 1), ("a", 2)])
        replica.client.replicaof("127.0.0.1", first["port"])
        wait_for(lambda: replica.client.info()["master_link_status"] == "up")
        run(flow(replica.source(), primary.sink()))
        with pytest.raises(MapducerError, match="overlaps"):
            run_flow(flow(replica.source(), primary.sink(key_prefix="event:")))
        with pytest.raises(MapducerError, match="read-only replica"):
            run_flow(flow(primary.source(), replica.sink()))
        replica.client.replicaof("NO", "ONE")
        replica.client.flushall()
        replica.client.config_set("masterauth", "wrong")
        replica.client.replicaof("127.0.0.1", first["port"])
        with pytest.raises(MapducerError, match="link to its primary is down"):
            run_flow(flow(replica.source(), primary.sink()))
        assert (primary.result(), primary.client.dbsize()) == ({"a": "3"}, 3)


def test_a_redis_that_evicts(sql, start_store, tmp_path):
    rows = [(f"{number:0200}", 1) for number in range(4000)]
    sql.fill(rows)
    with start_store(tmp_path, "--maxmemory-policy", "allkeys-lru") as block:
        store = Store(block)
        store.fill(rows)
        store.client.config_set("maxmemory", store.client.info()["used_memory"] + 500_000)
        with pytest.raises(MapducerError, match="could evict the source's keys"):
            run_flow(flow(store.source(), store.sink()))
        assert store.client.dbsize() == len(rows)
        sql.fill(rows + [(f"{number:0201}", 1) for number in range(8000)])
        with pytest.raises(MapducerError, match=r"lost [\d,]+ of the result's keys"):
            run_flow(flow(sql.source(), store.sink()))


def test_a_redis_user_over_tls(start_store, tmp_path):
    ca, issued, key = certificate(tmp_path, "ours")
    port = free_port()
    files = ["--tls-ca-cert-file", ca, "--tls-cert-file", issued, "--tls-key-file", key]
    with start_store(tmp_path, "--tls-port", port, *files) as block:
        store = Store(block)
        store.fill([("a", 1), ("a", 2)])
        store.client.execute_command("ACL SETUSER worker on >own ~* +@all -@dangerous")
        login = {"port": port, "username": "worker", "password": "own"}
        secure = login | {"ca_file": Path(ca).name, "cert_file": issued, "key_file": key}

        def through(fields, **sink):
            return flow(store.source() | {"redis": fields}, store.sink(**sink) | {"redis": fields})

        run(through(secure))
        assert store.result() == {"a": "3"}
        for document, message in [
            (through(login), "check port, tls"),
            (through(login | {"tls": True}), "set ca_file"),
            (through(login | {"ca_file": ca}), "cert_file"),
            (through(secure | {"tls": False}), "ca_file would not be checked"),
            (through(secure | {"ca_file": "nowhere"}), "source.redis.ca_file: no such file"),
            (through(secure | {"username": "nobody"}), "check username"),
            (through(secure, key_prefix="event:"), "overlaps"),
        ]:
            with pytest.raises(MapducerError, match=message):
                run_flow(document)


def test_a_redis_that_drops_idle_clients(store):
    store.fill([("a", 1)] * 40_000)  # so that a task asks again after the pause
    Path("p.py").write_text(SLOW_PLUGIN)
    store.client.config_set("timeout", 1)
    try:
        run_flow(flow(store.source(), store.sink(), "", type="mapreduce", plugin_path="p.py"))
    finally:
        store.client = redis.Redis(**store.block, decode_responses=True)
        store.client.config_set("timeout", 0)
    assert store.result() == {"a": "40000"}


def test_a_redis_that_restarts_is_not_read_as_empty(start_store, tmp_path):
    with start_store(tmp_path) as block:
        server, _ = RedisServer(block["host"], block["port"], PASSWORD, 0).inspected()
    with (
        start_store(tmp_path, port=block["port"]),
        server.connect() as link,
        pytest.raises(MapducerError, match="restarted"),
    ):
        link.run("PING")
