import json
import sys
from pathlib import Path

import pytest
from flow_fixtures import flow
from launchers import MAPDUCER, ROOT

from mapducer import MapducerError, run_flow
from mapducer.api.flow import config, plan

DB = {"user": "u", "password": "hunter2", "database": "d"}


def plain_flow(**transform):
    return flow({"db": DB, "config": {"table": "t"}}, {"type": "redis"}, **transform)


def test_defaults_and_fields_that_have_no_effect():
    document = plain_flow(builtin=" Min-Max", port=10010, reducers=8, params=None)
    document["source"]["config"] |= {"outputdir": "txt", "fileprefix": "chunk", "shards": 0, "where": ""}
    document["source"]["db"] = DB | {"params": {"readTimeout": "1m30s", "loc": "Local", "parseTime": "true"}}
    document["sink"] |= {"db": {"host": "", "port": 0}, "redis_config": {"inputglob": "mr-out-*.txt"}}
    loaded = config.load(document)
    table, keyspace = plan.source_of(loaded), plan.sink_of(loaded)
    assert table[1:] == ("t", "id", "biz_key", "metric", "1=1", 16, 4)
    assert (table.server.host, table.server.port, table.server.read_timeout) == ("127.0.0.1", 3306, 90)
    assert keyspace[1:] == ("mr:result:", ["metric_sum"], False)
    assert plan.recipe_of(loaded).name == "max"
    assert "hunter2" not in repr((loaded, table))


def test_every_fault_is_listed_with_its_path_and_no_value(kids):
    document = {
        "version": "v2",
        "source": {"db": {"port": "hunter2", "pasword": "hunter2", "user": "${UNSET_USER}", "params": {"timeout": 5}}},
        "transform": {"builtin": "topN", "params": {"MYSQL_TOPN_N": "0"}, "in_ram": "yes"},
        "sink": {"type": "redis", "redis": [], "redis_config": {"key_prefix": "", "replace": True}},
    }
    Path("flow.json").write_text(json.dumps(document))
    err = kids.start(1, *MAPDUCER, "flow", "check", "flow.json").fail().err
    assert sorted(line.split(":")[0].strip() for line in err.splitlines()[1:]) == [
        *("sink.redis", "sink.redis_config.key_prefix", "source.config.table", "source.db.database"),
        *("source.db.params.timeout", "source.db.pasword", "source.db.port", "source.db.user"),
        *("transform.in_ram", "transform.params.MYSQL_TOPN_N", "version"),
    ]
    assert "UNSET_USER is not set" in err
    assert "hunter2" not in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ('{"version": "v1",}', "trailing commas"),
        ('{"version": "v1", "version": "v1"}', "given 2 times"),
        ("[]", r"\$: should be an object"),
        ("{}", "source: required"),
        (json.dumps(plain_flow(type="mapreduce", plugin_path="agg.so")), "Go plugins cannot run here"),
        (json.dumps(plain_flow(type="mapreduce", plugin_path="gone.py")), "no such file"),
        (json.dumps(plain_flow(plugin_path="mine.py")), "transform.type: required when both"),
        (json.dumps(plain_flow(builtin="median")), "should be one of count"),
    ],
)
def test_bad_files(text, message):
    Path("flow.json").write_text(text)
    with pytest.raises(MapducerError, match=message):
        run_flow("flow.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_with_variables(monkeypatch, encoding):
    monkeypatch.setenv("PORT", "6400")
    monkeypatch.setenv("SECRET", "${not again}")
    document = plain_flow()
    document["sink"]["redis"] = {"port": "${PORT}", "password": "é${SECRET}"}
    Path("flow.json").write_text(json.dumps(document, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    server = plan.sink_of(config.load("flow.json")).server
    assert (server.port, server.password) == (6400, "é${not again}")


@pytest.mark.parametrize("path", sorted((ROOT / "examples/flows").glob("*.json")), ids=lambda path: path.stem)
def test_examples_pass_the_check_without_connecting(kids, path):
    assert (
        kids.start(1, *MAPDUCER, "flow", "check", path, env={"DEMO_PASSWORD": "x"}).succeed().out
        == "config check pass\n"
    )


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    with pytest.raises(MapducerError, match=r"pymysql .*pip install '.\[mysql\]'"):
        run_flow(plain_flow())
