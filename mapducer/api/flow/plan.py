"""From a checked flow file to the connectors' own terms."""

from typing import TYPE_CHECKING, NamedTuple

from mapducer.io.databases.mysql import MySqlServer
from mapducer.io.databases.mysql_sink import Target
from mapducer.io.databases.mysql_source import Table
from mapducer.io.databases.redis import RedisServer
from mapducer.io.databases.redis_sink import Keyspace
from mapducer.io.databases.redis_source import Hashes
from mapducer.io.databases.values import Wanted

if TYPE_CHECKING:
    from mapducer.api.flow import config


class Recipe(NamedTuple):
    name: str  # count, sum, min, max, mean, range, both, topn, top or plugin
    top_count: int = 0
    plugin_path: str = ""
    params: tuple[tuple[str, str], ...] = ()

    @property
    def wanted(self) -> Wanted:
        return {"count": Wanted.NOTHING, "mean": Wanted.NUMBER, "plugin": Wanted.ANYTHING}.get(self.name, Wanted.SCALED)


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
    return Target(_mysql(flow.sink.db), table.targettable, table.keycolumn, names, table.replace, table.batchsize)


def _mysql(db: "config.Db") -> MySqlServer:
    params = db.params
    timeouts = params.timeout or MySqlServer.timeout, params.readTimeout, params.writeTimeout
    return MySqlServer(db.host, db.port, db.user, db.password, db.database, params.charset, params.tls, *timeouts)


def _redis(redis: "config.Redis") -> RedisServer:
    return RedisServer(redis.host, redis.port, redis.password, redis.db)
