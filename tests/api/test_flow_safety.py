import itertools
import os
import signal
import socket
from decimal import Decimal

import pytest
from flow_fixtures import flow, run
from launchers import wait_for

from mapducer import MapducerError, run_flow
from mapducer.io.databases.mysql import connection as mysql
from mapducer.io.databases.redis import connection as redis

pytestmark = pytest.mark.xdist_group("databases")


@pytest.mark.parametrize("sink", ["sql", "store"])
def test_replace_and_merge_are_safe_to_rerun(ends, sql, sink):
    sink = ends[sink]
    for rows, replace, wanted in [
        ([], True, {}),
        ([("a", 1), ("b", 2)], False, {"a": 1, "b": 2}),
        ([("b", 3), ("B", 4)], False, {"a": 1, "b": 3, "B": 4}),
        ([("b", 5)], True, {"b": 5}),
        ([], True, {}),
    ]:
        sql.fill(rows)
        for _ in range(2):
            run(flow(sql.source(), sink.sink(replace=replace)))
            assert {key: int(total) for key, total in sink.result().items()} == wanted


def test_an_existing_target_keeps_its_indexes_triggers_and_other_columns(sql):
    sql.fill([("a", 1), ("b", 2)])
    sql(
        "CREATE TABLE totals (biz_key VARCHAR(9) PRIMARY KEY, metric_sum INT, note TEXT, KEY by_sum (metric_sum))",
        "INSERT INTO totals VALUES ('a', 9, 'mine')",
        "CREATE TABLE audit (k TEXT)",
        "CREATE TRIGGER watch AFTER INSERT ON totals FOR EACH ROW INSERT INTO audit VALUES (NEW.biz_key)",
    )
    before = sql("SHOW CREATE TABLE totals")
    run(flow(sql.source(), sql.sink(replace=False)))
    assert sql("SELECT * FROM totals ORDER BY 1") == [("a", 1, "mine"), ("b", 2, None)]
    run(flow(sql.source(), sql.sink()))
    assert sorted(sql("SELECT * FROM audit")) == [("a",), ("b",), ("b",)]
    assert sql("SHOW CREATE TABLE totals") == before


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize(
    ("key", "value", "rows"),
    [
        ("VARCHAR(9) PRIMARY KEY", "INT", [("a", 1), ("A", 1)]),
        ("VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY", "INT", [("a", 1), ("a ", 1)]),
        ("VARCHAR(2)", "INT", [("long", 1)]),
        ("CHAR(2)", "INT", [("a ", 1)]),
        ("VARCHAR(9) CHARACTER SET latin1", "INT", [("😀", 1)]),
        ("VARCHAR(9) NOT NULL", "INT", [(None, 1)]),
        ("INT", "INT", [("007", 1)]),
        ("VARCHAR(9)", "TINYINT", [("a", 999)]),
        ("VARCHAR(9)", "BIGINT", [("a", Decimal("1.5"))]),
        ("VARCHAR(9)", "DOUBLE", [("a", 2**53 + 1)]),
        ("VARCHAR(9)", "DOUBLE", [("a", Decimal("12345678901234567.8"))]),
        ("VARCHAR(9)", "FLOAT", [("a", 2**24 + 1)]),
    ],
)
def test_a_target_that_would_lose_something_is_left_as_it_was(sql, key, value, rows, replace):
    sql.fill(rows, value="DECIMAL(19,1)" if isinstance(rows[0][1], Decimal) else "BIGINT")
    sql(f"CREATE TABLE totals (biz_key {key}, metric_sum {value})", "INSERT INTO totals VALUES ('1', 1)")
    before = sql.result()
    with pytest.raises(MapducerError, match="left as it was"):
        run_flow(flow(sql.source(), sql.sink(replace=replace)))
    assert (sql.result(), sql.tables()) == (before, ["events", "totals"])


@pytest.mark.parametrize(
    ("setup", "config", "message"),
    [
        ("DO 0", {"targettable": "events", "valcolumn": "metric"}, "both the source and the target"),
        ("CREATE TABLE totals (biz_key TEXT, metric_sum INT) ENGINE=MyISAM", {}, "not transactional"),
        ("CREATE VIEW totals AS SELECT biz_key, metric metric_sum FROM events", {}, r"not transactional \(a view"),
        ("CREATE TABLE totals (biz_key TEXT, other INT)", {}, "no column 'metric_sum'; set valcolumn"),
    ],
)
def test_unsafe_targets_are_refused(sql, setup, config, message):
    sql.fill([("a", 1), ("a", 1)])
    sql(setup)
    sink = sql.sink(**config)
    sink["db"]["host"] = "localhost"
    with pytest.raises(MapducerError, match=message):
        run_flow(flow(sql.source(), sink))
    assert sql("SELECT COUNT(*) FROM events") == [(2,)]


def test_a_target_behind_a_source_view_is_refused(sql):
    sql.fill([("a", 1), ("a", 1)])
    sql("CREATE VIEW `in``ner` AS SELECT * FROM events", "CREATE VIEW recent AS SELECT * FROM `in``ner` e")
    with pytest.raises(MapducerError, match="both the source and the target"):
        run_flow(flow(sql.source(table="recent"), sql.sink(targettable="events", valcolumn="metric")))
    run(flow(sql.source(table="recent"), sql.sink()))
    assert sql.result() == {"a": 2}


def test_a_view_that_cannot_be_looked_into_is_not_trusted(sql):
    sql.fill([("a", 1), ("a", 1)])
    sql("CREATE VIEW recent AS SELECT * FROM events", "DROP USER IF EXISTS reader@'127.0.0.1'")
    sql("CREATE USER reader@'127.0.0.1' IDENTIFIED BY 'x'", "GRANT SELECT ON flows.recent TO reader@'127.0.0.1'")
    source = sql.source(table="recent")
    source["db"] |= {"user": "reader", "password": "x"}
    with pytest.raises(MapducerError, match="SHOW VIEW"):
        run_flow(flow(source, sql.sink(targettable="events", valcolumn="metric")))
    for _ in range(2):
        run(flow(source, sql.sink()))
    assert sql.result() == {"a": 2}


@pytest.mark.parametrize(
    "link",
    [
        "ALTER TABLE events ADD FOREIGN KEY (biz_key) REFERENCES totals (biz_key) ON DELETE CASCADE",
        "CREATE TRIGGER tidy AFTER DELETE ON totals FOR EACH ROW DELETE FROM `events` WHERE biz_key = OLD.biz_key",
    ],
)
def test_a_target_whose_rows_take_the_sources_with_them_is_refused(sql, link):
    sql.fill([("a", 1), ("a", 1)], key="VARCHAR(9)")
    sql("CREATE TABLE totals (biz_key VARCHAR(9) PRIMARY KEY, metric_sum INT)", "INSERT INTO totals VALUES ('a', 0)")
    sql(link)
    with pytest.raises(MapducerError, match="a foreign key or a trigger"):
        run_flow(flow(sql.source(), sql.sink()))
    run(flow(sql.source(), sql.sink(replace=False)))
    assert sql.result() == {"a": 2}


def test_a_table_that_a_flow_made_grows_to_hold_a_later_result(sql, store):
    for values in (["1", "2"], ["0.5", "1"], ["0.125", str(2**70)], ["4"]):
        store.fill([("a", value) for value in [*values, 0][:2]])
        run(flow(store.source(), sql.sink(replace=False)))
        assert sql.result() == {"a": sum(map(Decimal, values))}
    sql("DROP TABLE totals")
    store.fill([("a", 1), ("a", 2), ("b", "0.1")])
    run(flow(store.source(), sql.sink(), "mean"))
    assert sql.result() == {"a": Decimal("1.5"), "b": Decimal("0.1")}


def test_a_merge_never_overwrites_several_rows_for_one_key(sql):
    sql.fill([("a", 9)])
    sql("CREATE TABLE totals (biz_key TEXT, metric_sum INT)", "INSERT INTO totals VALUES ('a', 1), ('a', 2)")
    with pytest.raises(MapducerError, match="several rows"):
        run_flow(flow(sql.source(), sql.sink(replace=False)))
    assert sql("SELECT metric_sum FROM totals") == [(1,), (2,)]


def test_a_servers_limits_for_prompts_cut_nothing_short(sql):
    sql.fill([(str(number), 1) for number in range(50)], number="id INT")
    with sql.globally(sql_select_limit=5, sql_safe_updates=1, max_join_size=5):
        for replace in (True, True, False):
            assert run(flow(sql.source(), sql.sink(replace=replace))).records_out == 50


def test_a_table_made_for_decimal_means_holds_a_later_runs(sql):
    for values, mean in ((["1"], "1"), (["1", "0", "0"], "0." + "3" * 30), (["1e-25", "0", "0"], "3.3333e-26")):
        sql.fill([("a", Decimal(value)) for value in values], value="DECIMAL(40,25)")
        run(flow(sql.source(), sql.sink(), "mean"))
        assert sql.result() == {"a": Decimal(mean)}


def sabotage(owner, methods, step, harm, patch=setattr):
    """Do harm just before the `step`th call to one of the methods."""
    steps = itertools.count()

    def wrap(real):
        def wrapper(self, *arguments):
            if next(steps) == step:
                harm(self)
            return real(self, *arguments)

        return wrapper

    for name in methods:
        patch(owner, name, wrap(getattr(owner, name)))


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def cut_the_line(connection):
    connection._link._sock.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("harm", [pytest.param(die, marks=pytest.mark.slow), cut_the_line])
@pytest.mark.parametrize(("old", "replace"), [(None, True), ({"a": 0, "z": 0}, True), ({"a": 0, "z": 0}, False)])
def test_a_fault_at_each_step_of_publishing_leaves_the_old_or_the_new_table(sql, kids, monkeypatch, old, replace, harm):
    sql.fill([("a", 1), ("b", 2), ("c", 3)])
    document = flow(sql.source(shards=1), sql.sink(replace=replace, batchsize=2))
    new = ({} if replace else old) | {"a": 1, "b": 2, "c": 3}
    states = []
    for step in itertools.count(8):  # the first statements only read
        sql("DROP TABLE IF EXISTS totals")
        if old:
            sql("CREATE TABLE totals (biz_key TEXT, metric_sum INT)", "INSERT INTO totals VALUES ('a', 0), ('z', 0)")
        arguments = mysql.Connection, ["run", "insert"], step, harm
        if harm is die:
            failed = kids.call(1, lambda a=arguments: (sabotage(*a), run_flow(document))).finish().returncode
        else:
            with monkeypatch.context() as patch:
                sabotage(*arguments, patch.setattr)
                try:
                    failed = not run_flow(document)
                except MapducerError as error:
                    failed = "MySQL at" in str(error)
        states.append(sql.result() if "totals" in sql.tables() else None)
        if not failed:
            break
    assert [state for state, _ in itertools.groupby(states)] == [old, new]
    assert len(states) > 8
    wait_for(lambda: run(document) and sql.tables() == ["events", "totals"])


@pytest.mark.slow
def test_a_kill_at_each_step_of_writing_to_redis_never_loses_a_key(sql, store, kids):
    sql.fill([(f"k{number}", 1) for number in range(3)])
    document = flow(sql.source(), store.sink())
    for step in itertools.count(0, 2):
        store.client.flushall()
        for key in ("k0", "stale"):
            store.client.hset(f"mr:result:{key}", "metric_sum", "old")
        script = lambda s=step: (sabotage(redis.Connection, ["run_all"], s, die), run_flow(document))  # noqa: E731
        finished = kids.call(1, script).finish().returncode == 0
        found = store.result()
        assert "k0" in found
        assert "stale" in found or found == {"k0": "1", "k1": "1", "k2": "1"}
        if finished:
            break
    assert "stale" not in found


def test_a_repeated_scan_other_types_and_pattern_characters(store, monkeypatch):
    store.fill([("a", 1), ("a", "2.50"), ("b", -3)])
    store.client.set("event:text", "x")
    store.client.hset("event:keyless", "metric", 7)
    store.client.hset("event:valueless", "biz_key", "c")
    store.client.set("r*[x]?\\:a", "was not a hash")
    store.client.set("r-x-:unrelated", "keep")
    scan = redis.Connection.scan
    monkeypatch.setattr(redis.Connection, "scan", lambda *arguments: [*scan(*arguments), [], *scan(*arguments)])
    report = run(flow(store.source(scan_count=2), store.sink(key_prefix="r*[x]?\\:")))
    assert store.result("r*[x]?\\:") == {"a": "3.50", "b": "-3", "event:keyless": "7", "c": "\\N"}
    assert (report.records_in, report.records_skipped) == (5, 1)
    assert store.client.get("r-x-:unrelated") == "keep"


@pytest.mark.parametrize(
    ("source", "sink", "message"),
    [
        ({"key_field": "typo"}, {}, "has the field 'typo'; check key_field"),
        ({"val_field": "typo"}, {}, "has the field 'typo'; check val_field"),
        ({"val_field": "biz_key"}, {}, "'[ab]' is not a number"),
        ({}, {"key_prefix": "event:sum:"}, "overlaps"),
        ({}, {"key_prefix": "ev"}, "overlaps"),
        ({}, {"key_prefix": ""}, "is empty"),
        ({}, {"key_prefix": "taken:", "replace": False}, "is a string, not a hash"),
    ],
)
def test_redis_refusals_write_nothing(store, source, sink, message):
    store.fill([("a", 1), ("b", 1)])
    store.client.set("taken:b", "x")
    with pytest.raises(MapducerError, match=message):
        run_flow(flow(store.source(**source), store.sink(**sink)))
    assert store.client.dbsize() == 3


def test_a_null_key_in_redis_is_never_merged(sql, store):
    sql.fill([(None, 1), ("", 2)])
    run(flow(sql.source(), store.sink()))
    assert store.result() == {"\\N": "1", "": "2"}
    sql.fill([(None, 1), ("\\N", 2)])
    with pytest.raises(MapducerError, match="would both be written"):
        run_flow(flow(sql.source(), store.sink()))
