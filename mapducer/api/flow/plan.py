"""From a checked flow file to a plan."""

from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from mapducer.api.flow.plugins import Plugin
from mapducer.io.databases.interfaces import RowSink, RowSource, Wanted, layout
from mapducer.io.databases.mysql.connection import MySqlServer
from mapducer.io.databases.mysql.extents import MOST_PLACES
from mapducer.io.databases.mysql.publishing import Target
from mapducer.io.databases.mysql.sink import MySqlSink
from mapducer.io.databases.mysql.source import MySqlSource, Table
from mapducer.io.databases.redis.connection import RedisServer
from mapducer.io.databases.redis.sink import Keyspace, RedisSink
from mapducer.io.databases.redis.source import Hashes, RedisSource
from mapducer.io.databases.tls import Tls
from mapducer.plan import reductions
from mapducer.plan.code import Live
from mapducer.plan.interfaces import Form
from mapducer.plan.nodes import Node, Shuffle, Steps
from mapducer.plan.steps import Step

if TYPE_CHECKING:
    from mapducer.api.flow import config


class Recipe(NamedTuple):
    name: str  # count, sum, min, max, mean, range, both, topn, top or plugin
    top_count: int = 0
    plugin_path: str = ""
    params: tuple[tuple[str, str], ...] = ()

    @property
    def wanted(self) -> Wanted:
        return {"count": Wanted.NOTHING, "plugin": Wanted.ANYTHING}.get(self.name, Wanted.NUMBER)


def plan_of(flow: "config.Flow", ranks: int) -> tuple[Node, RowSink]:
    """The sink and what goes to it. This looks at the source, to cut it up and to learn its types."""
    recipe, origin, target = recipe_of(flow), source_of(flow), sink_of(flow)
    source = MySqlSource(origin, recipe.wanted) if isinstance(origin, Table) else RedisSource(origin, recipe.wanted)
    sink: RowSink
    if isinstance(target, Keyspace):
        sink = RedisSink(target, origin)
    else:
        sink = MySqlSink(target, origin, _example(recipe, source), source.keys_may_be_null or recipe.name == "plugin")
    return sink.input(_results(recipe, source, ranks), ranks), sink


def _results(recipe: Recipe, source: RowSource, ranks: int) -> Node:
    rows = source.rows(ranks)
    if recipe.name != "plugin":
        combiner = Live(partial(_aggregator, recipe, source.scale))
        shuffle = Shuffle(recipe.name, rows, layout(ranks), combiner=combiner, phase="source", once=True)
        return reductions.aggregated(recipe.name, shuffle)
    plugin = Plugin(recipe.plugin_path, dict(recipe.params))
    mapped = Steps(rows, [Step("mapfunc", plugin.map, Form.PAIRS, Form.PAIRS, spans_partitions=True)], Live)
    groups = reductions.grouped("group", [Shuffle("mapfunc", mapped, layout(ranks), phase="source", once=True)])
    return Steps(groups, [Step("reducefunc", plugin.reduce, Form.GROUPS, Form.PAIRS, spans_partitions=True)], Live)


def _aggregator(recipe: Recipe, scale: int | None) -> Any:
    from mapducer.api.flow.builtins import aggregator

    return aggregator(recipe.name, recipe.top_count, scale)


def _example(recipe: Recipe, source: RowSource) -> list[Any]:
    """A row with the types of the result's."""
    key, value = source.example
    mean = Decimal(f"0e-{MOST_PLACES}") if isinstance(value, Decimal) else 0.0
    rows = {"plugin": ["", ""], "top": [key, ""], "both": [key, value, value], "mean": [key, mean]}
    return rows.get(recipe.name, [key, value])


def recipe_of(flow: "config.Flow") -> Recipe:
    transform = flow.transform
    if transform.type == "mapreduce":
        return Recipe("plugin", 0, transform.plugin_path, tuple(transform.params.items()))
    if transform.builtin in ("topn", "top"):
        return Recipe(transform.builtin, int(transform.top_count))
    return Recipe(transform.minmax_mode if transform.builtin == "minmax" else transform.builtin)


def source_of(flow: "config.Flow") -> Table | Hashes:
    table, hashes = flow.source.config, flow.source.redis_config
    if flow.source.type == "redis":
        return Hashes(
            _redis(flow.source.redis), hashes.key_pattern, hashes.key_field, hashes.val_field, hashes.scan_count
        )
    names = table.table, table.pkcolumn, table.keycolumn, table.valcolumn
    return Table(_mysql(flow.source.db), *names, table.where.strip() or "1=1", table.shards, table.parallel)


def sink_of(flow: "config.Flow") -> Target | Keyspace:
    table, hashes = flow.sink.config, flow.sink.redis_config
    suffixes = ["_min", "_max"] if recipe_of(flow).name == "both" else [""]
    if flow.sink.type == "redis":
        fields = [hashes.value_field + suffix for suffix in suffixes]
        return Keyspace(_redis(flow.sink.redis), hashes.key_prefix, fields, hashes.replace)
    names = [table.valcolumn + suffix for suffix in suffixes]
    options = table.replace, table.batchsize, recipe_of(flow).name == "mean"
    return Target(_mysql(flow.sink.db), table.targettable, table.keycolumn, names, *options)


def _mysql(db: "config.Db") -> MySqlServer:
    params = db.params
    timeouts = params.timeout or MySqlServer.timeout, params.readTimeout, params.writeTimeout
    return MySqlServer(
        db.host, db.port, db.user, db.password, db.database, params.charset, _tls(params, "preferred"), *timeouts
    )


def _redis(redis: "config.Redis") -> RedisServer:
    return RedisServer(redis.host, redis.port, redis.password, redis.db, redis.username, _tls(redis, "false"))


def _tls(block: "config.Encryption", default: str) -> Tls:
    files = block.ca_file, block.cert_file, block.key_file
    return Tls(block.tls or ("true" if any(files) else default), *files)
