import json
import os
import re
import uuid
from collections import Counter
from pathlib import Path

import pytest
from flow_fixtures import Sql, differences, flow, run
from launchers import MAPDUCER, ROOT
from servers import PASSWORD, free_port

from mapducer import MapducerError, run_flow
from mapducer.io.databases.mysql import source as mysql_source

pytestmark = pytest.mark.xdist_group("databases")

AWKWARD = [
    "a",
    "A",
    "á",
    "a ",
    "New York",
    "room 12",
    "tab\there",
    'it\'s "x"\\',
    "😀",
    "",
    "100%",
    "nul\0\n",
    "007",
    "7",
]


def command(launcher, action, document, *flags):
    Path("flow.json").write_text(json.dumps(document))
    return launcher.start(3, *MAPDUCER, "flow", action, "flow.json", *flags)


@pytest.mark.parametrize("sink", ["sql", "store"])
@pytest.mark.parametrize("source", ["sql", "store"])
def test_the_four_pairings_keep_every_key_apart(either, ends, source, sink):
    source, sink = ends[source], ends[sink]
    source.fill([(key, number) for number, key in enumerate(AWKWARD)] * 3)
    document = flow(source.source(), sink.sink(), workers=3, reducers=5, in_ram=False)
    assert command(either, "run", document).succeed().out == "flow done\n"
    assert {key: int(total) for key, total in sink.result().items()} == {key: 3 * n for n, key in enumerate(AWKWARD)}
    assert differences(document) == []


def test_across_two_servers(sql, start_sql, mpich, tmp_path_factory):
    sql.fill([("a", 1), ("a", 2)])
    with start_sql(tmp_path_factory.mktemp("other")) as block:
        other = Sql(block)
        command(mpich, "run", flow(sql.source(parallel=2), other.sink(targettable="events"), workers=0)).succeed()
        assert other("SELECT * FROM events") == [("a", 3)]


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("BIGINT UNSIGNED", [0, 2**63 - 1, None]),
        ("INT(5) ZEROFILL NOT NULL", [1, 10]),
        ("VARBINARY(9)", [b"\xff\xfe", b"\x00", b"", None]),
        ("VARCHAR(9) CHARACTER SET latin1 NOT NULL", ["ÿþ", "é"]),
        ("VARCHAR(9) CHARACTER SET utf16", ["😀", "a"]),
        ("MEDIUMTEXT", ["x" * 100_000 + "a", "x" * 100_000 + "b"]),
        ("BIT(8)", [0, 49, None]),
        ("DATE", ["2020-02-29", None]),
    ],
)
def test_key_types(sql, kind, keys):
    sql.fill([(key, 0.1) for key in keys] * 20, key=kind, value="FLOAT")
    for replace in (True, True, False):
        run(flow(sql.source(shards=1), sql.sink(replace=replace)))
        assert sql.result() == dict.fromkeys(keys, sql("SELECT 20 * (metric + 0e0) FROM events LIMIT 1")[0][0])


@pytest.mark.parametrize("where", ["metric = 1 OR metric = 2", "biz_key LIKE 'k%' AND metric % 3 > 0 -- note"])
def test_where_gives_each_row_once(sql, where):
    sql.fill([("k", number % 3) for number in range(300)])
    run(flow(sql.source(where=where), sql.sink(), "count"))
    assert sql.result() == {"k": 200}


@pytest.mark.parametrize(
    ("column", "ids"),
    [
        ("id BIGINT PRIMARY KEY", [-(2**63), -5, 0, 7, 10**15, 2**63 - 1]),
        ("id BIGINT UNSIGNED PRIMARY KEY", [0, 2**64 - 1]),
        ("id INT, KEY (id)", [None, None, 3, *[5] * 2000]),
        ("id INT, KEY (id)", [None]),
        ("id INT", [1, 2, None]),
        ("id DECIMAL(5,2) PRIMARY KEY", [0.5, 1.5, 1.75]),
        ("id VARCHAR(9) PRIMARY KEY", ["x", "10", "9"]),
        ("id YEAR, KEY (id)", [0, 1970, 2001, 2069]),
        ("id BIT(8) PRIMARY KEY", [1, 49, 200]),
        ("id INT PRIMARY KEY", range(5000)),
    ],
)
def test_any_split_column_gives_each_row_once(sql, column, ids):
    key = "k" * 1500  # so that pages overflow the server's packets
    sql.fill([(number, key, 1) for number in ids], number=column)
    assert run(flow(sql.source(shards=2), sql.sink())).records_in == len(ids)
    assert sql.result() == {key: len(ids)}


def test_names_are_only_names(sql):
    sql("CREATE TABLE `a``; DROP TABLE x; %s` (`i d` INT PRIMARY KEY, `select` TEXT, `%` INT)")
    sql("INSERT INTO `a``; DROP TABLE x; %s` VALUES (1, 'k', 5)")
    source = sql.source(table="a`; DROP TABLE x; %s", pkcolumn="i d", keycolumn="select", valcolumn="%")
    for replace in (True, False):
        run(flow(source, sql.sink(targettable="t`%d", keycolumn="k`%s", valcolumn="from", replace=replace)))
    assert sql("SELECT * FROM `t``%d`") == [("k", 5)]


def test_bits_are_numbers(sql):
    sql.fill([("a", 49), ("a", 1)], value="BIT(8)")
    run(flow(sql.source(), sql.sink()))
    assert sql.result() == {"a": 50}


def test_text_that_the_charset_cannot_carry_is_named(sql):
    sql.fill([("a", 1)])
    source = sql.source(where="biz_key <> '語'")
    source["db"]["params"] = {"charset": "latin1"}
    with pytest.raises(MapducerError, match=r"'語' cannot be sent.*utf8mb4"):
        run_flow(flow(source, sql.sink()))


PLUGIN = """
import os
FACTOR = int(os.environ["FACTOR"])
def mapfunc(key, value):
    for word in key.split():
        yield word, value * FACTOR // value
def reducefunc(key, values):
    return str(sum(values))
"""


def test_a_plugin(sql, launcher):
    sql.fill([("to be", 1), ("or not to be", 2)])
    sql("CREATE TABLE totals (biz_key VARCHAR(9) PRIMARY KEY, metric_sum BIGINT)")
    Path("plugin.py").write_text(PLUGIN)
    document = flow(sql.source(), sql.sink(), "", 2, type="mapreduce", plugin_path="plugin.py", params={"FACTOR": "10"})
    command(launcher, "run", document).succeed()
    assert sql.result() == {"to": 20, "be": 20, "or": 10, "not": 10}
    assert differences(document) == []
    assert "FACTOR" not in os.environ
    sql.fill([("zero", 0)])
    assert re.search(r"(?s)key 'zero'.*plugin.py.*ZeroDivisionError", command(launcher, "run", document).fail().err)
    assert len(sql.result()) == 4


@pytest.mark.parametrize("change", [{"password": "wrong-hunter2"}, {"port": None}])
@pytest.mark.parametrize(("end", "block"), [("sql", "db"), ("store", "redis")])
def test_a_failed_connection_is_one_line_with_no_password(ends, either, end, block, change):
    end = ends[end]
    document = flow(end.source(), end.sink(), workers=3)
    document["source"][block] |= {name: value or free_port() for name, value in change.items()}
    line, *others = command(either, "run", document).fail().err.splitlines()
    assert others == []
    assert re.match(r"mapducer: (MySQL|Redis) at 127.0.0.1:\d+: .*; check ", line)
    assert "hunter2" not in line
    assert PASSWORD not in line


@pytest.mark.parametrize(
    ("params", "where", "message"),
    [
        ({"readTimeout": "200ms"}, "SLEEP(1) = 0", "timed out"),
        ({"tls": "true"}, "", "TLS|SSL"),
        ({}, "nope", "nope"),
    ],
)
def test_driver_params_and_bad_sql(sql, params, where, message):
    sql.fill([("a", 1)])
    document = flow(sql.source(where=where), sql.sink())
    document["source"]["db"]["params"] = params
    with pytest.raises(MapducerError, match=message):
        run_flow(document)


@pytest.mark.parametrize("name", ["mysql_to_mysql", "mysql_to_redis", "redis_to_mysql", "redis_to_redis"])
def test_the_commands_on_the_examples(sql, store, kids, name):
    document = json.loads((ROOT / f"examples/flows/{name}.json").read_text())
    for end in (document["source"], document["sink"]):
        end |= {"db": sql.block, "redis": store.block}
    if "plugin_path" in document["transform"]:
        document["transform"]["plugin_path"] = str(ROOT / "examples/flows/median.py")
    command(kids, "prepare", document, "--rows", 9).succeed()
    assert "--overwrite" in command(kids, "prepare", document).fail().err
    command(kids, "prepare", document, "--rows", 2500, "--keys", 50, "--overwrite").succeed()
    assert re.search(r"'key_000\d\d': expected .*, found no row", command(kids, "validate", document).fail().err)
    timings = command(kids, "benchmark", document).succeed().out
    assert re.fullmatch(r"source .*\ntransform .*\nsink .*\ntotal .*\n2,500 rows, .* rows/s\n", timings)
    assert command(kids, "validate", document).succeed().out == "validate pass\n"


def test_what_a_plugin_gives_is_written_whole_or_refused(sql):
    sql.fill([("a", 1), ("b", 2)])

    def plugin(body, pairs="[(key, value)]"):
        head = "import decimal, numpy\n"
        Path("p.py").write_text(f"{head}def mapfunc(key, value): return {pairs}\ndef reducefunc(key, values): {body}")
        sql("DROP TABLE IF EXISTS totals")
        run(flow(sql.source(), sql.sink(), "", type="mapreduce", plugin_path="p.py"))
        return sql.result()

    assert plugin("yield from [value for value in values if value > 1]") == {"b": 2}
    assert plugin("return {1: decimal.Decimal('0.10'), 's': {2, 1}}")["a"] == '{"1": 0.10, "s": [1, 2]}'
    assert json.loads(plugin("return numpy.arange(2000)")["a"]) == list(range(2000))
    assert plugin("return numpy.datetime64('2026-01-01T00:00:00.000000001')")["a"] == "2026-01-01T00:00:00.000000001"
    for arguments, message in [
        (["yield 1; yield 2"], "key '[ab]'.*several values"),
        (["return object()"], "key '[ab]'.*cannot hold"),
        (["return 1", "[(1, 1), ('1', 1)]"], "written alike"),
        (["return 1", "[(('k' * 800,), 1), ('[\"%s\"]' % ('k' * 800), 1)]"], "written alike"),
    ]:
        with pytest.raises(MapducerError, match=message):
            plugin(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["sql", "store"])
def test_big_rows_stay_within_the_memory_budget(ends, kids, end):
    end, keys = ends[end], [f"{number % 1500:04}".ljust(100_000, "k") for number in range(3000)]
    if isinstance(end, Sql):
        rows = [(str(uuid.UUID(int=number)), key, 1) for number, key in enumerate(keys)]
        end.fill(rows, key="MEDIUMTEXT", number="id CHAR(36) PRIMARY KEY")
    else:
        end.fill((key, 1) for key in keys)
    document = flow(end.source(), end.sink(), workers=2)
    (report,) = kids.returned(1, lambda: run_flow(document, memory="64m"), timeout=280)
    assert {key: int(total) for key, total in end.result().items()} == dict.fromkeys(keys, 2)
    assert max(rank.peak_memory for rank in report.per_rank) < (64 + 200) * 2**20


def test_validate_does_not_share_a_runs_reading(sql, monkeypatch):
    sql.fill([("a", 1), ("b", 2)])
    monkeypatch.setattr(mysql_source, "bytes_of", lambda *_: "'7'")
    run_flow(document := flow(sql.source(), sql.sink()))
    assert len(differences(document)) == 3


def test_validate_finds_wrong_and_extra_rows(sql):
    sql.fill([("a", 1), ("b", 2**60)])
    document = flow(sql.source(), sql.sink())
    run(document)
    sql("UPDATE totals SET metric_sum = metric_sum + 1 WHERE biz_key = 'b'", "INSERT INTO totals VALUES ('A', 1)")
    assert Counter(differences(document)) == Counter(
        [f"'b': expected {2**60}, found {2**60 + 1}", "'A': found 1, which is not in the result"]
    )
