"""The flow file, version 1."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from mapducer.base import environment
from mapducer.base.errors import UsageError
from mapducer.runtime.settings import PathLike, parse_path

BUILTINS = ("count", "sum", "min", "max", "mean", "minmax", "topn", "top")
MINMAX_MODES = ("min", "max", "range", "both")

_NO_FILE = "no such file, in the working folder or beside the flow file"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d+(?:\.\d+)?)(ns|us|µs|ms|s|m|h)"


def _from_environment(value: object) -> object:
    def lookup(match: re.Match[str]) -> str:
        found = environment.variable(match[1])
        if found is None:
            raise ValueError(f"the environment variable {match[1]} is not set")
        return found

    return re.sub(r"\$\{(\w+)\}", lookup, value) if isinstance(value, str) else value


def _number_from_environment(value: object) -> object:
    value = _from_environment(value)
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _seconds(value: object) -> float | None:
    text = _from_environment(value)
    if not isinstance(text, str) or not re.fullmatch(f"0|({_DURATION})+", text):
        raise ValueError('should be a duration such as "60s" or "1m30s"')
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION, text)) or None


def _identifier(name: str) -> str:
    if len(name) > 64 or "\0" in name or name != name.rstrip():
        raise ValueError("should be a name of at most 64 characters that does not end in a space")
    return name


def _scalar_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else _from_environment(value)


def _builtin(name: str) -> str:
    plain = re.sub("[-_]", "", name.strip().lower())
    if plain not in BUILTINS:
        raise ValueError(f"should be one of {', '.join(BUILTINS)}")
    return plain


def _charset(names: str) -> str:
    first = names.split(",")[0].strip()
    if first not in ("utf8mb4", "utf8mb3", "utf8", "latin1", "ascii", "gbk", "gb2312", "gb18030", "big5"):
        raise ValueError('should be a MySQL character set such as "utf8mb4"')
    return first


Text = Annotated[str, BeforeValidator(_from_environment)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(_number_from_environment)]
Duration = Annotated[float | None, BeforeValidator(_seconds)]
Name = Annotated[str, AfterValidator(_identifier)]
Positive = Annotated[int, Field(ge=1, le=1_000_000)]
Setting = Annotated[str, BeforeValidator(_scalar_text)]


class _Block(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, given: Any) -> Any:
        """As in Go, null, "" and 0 mean that a field is not set. An empty prefix is kept, to be judged."""
        if not isinstance(given, Mapping):
            return given
        return {
            name: value
            for name, value in given.items()
            if name not in cls.model_fields
            or not (
                value is None or (value in ("", 0, {}) and value is not False and (name, value) != ("key_prefix", ""))
            )
        }


class Encryption(_Block):
    tls: Annotated[
        Literal["true", "false", "verify-ca", "skip-verify", "preferred"] | None, BeforeValidator(_scalar_text)
    ] = None
    ca_file: Text = ""
    cert_file: Text = ""
    key_file: Text = ""


class DriverParams(Encryption):
    timeout: Duration = None
    readTimeout: Duration = None
    writeTimeout: Duration = None
    charset: Annotated[Text, AfterValidator(_charset)] = "utf8mb4"
    loc: Setting = ""
    parseTime: Setting = ""
    multiStatements: Setting = ""


class Db(_Block):
    host: Text = "127.0.0.1"
    port: Port = 3306
    user: Text = ""
    password: Text = Field(default="", repr=False)
    database: Text = ""
    params: DriverParams = Field(default_factory=DriverParams)


class Redis(Encryption):
    host: Text = "127.0.0.1"
    port: Port = 6379
    username: Text = ""
    password: Text = Field(default="", repr=False)
    db: Annotated[int, Field(ge=0), BeforeValidator(_number_from_environment)] = 0


class TableSource(_Block):
    table: Name = ""
    pkcolumn: Name = "id"
    keycolumn: Name = "biz_key"
    valcolumn: Name = "metric"
    where: str = "1=1"
    shards: Positive = 16
    parallel: Positive = 4
    outputdir: str = ""
    fileprefix: str = ""


class HashSource(_Block):
    key_pattern: str = "event:*"
    key_field: str = "biz_key"
    val_field: str = "metric"
    scan_count: Positive = 500
    outputdir: str = ""
    fileprefix: str = ""


class TableSink(_Block):
    targettable: Name = ""
    keycolumn: Name = "biz_key"
    valcolumn: Name = "metric_sum"
    replace: bool = False
    batchsize: Positive = 2000
    inputglob: str = ""


class HashSink(_Block):
    key_prefix: str = "mr:result:"
    value_field: str = "metric_sum"
    replace: bool = False
    inputglob: str = ""


class _End(_Block):
    type: Literal["mysql", "redis"] = "mysql"
    db: Db = Field(default_factory=Db)
    redis: Redis = Field(default_factory=Redis)


class Source(_End):
    config: TableSource = Field(default_factory=TableSource)
    redis_config: HashSource = Field(default_factory=HashSource)


class Sink(_End):
    config: TableSink = Field(default_factory=TableSink)
    redis_config: HashSink = Field(default_factory=HashSink)


class Transform(_Block):
    type: Literal["builtin", "mapreduce"] = "builtin"
    builtin: Annotated[str, AfterValidator(_builtin)] = ""
    plugin_path: str = ""
    params: dict[
        Annotated[str, Field(pattern=r"^[^=\x00]+$")],
        Annotated[str, BeforeValidator(lambda value: value if isinstance(value, str) else _scalar_text(value))],
    ] = Field(default_factory=dict, repr=False)
    workers: Positive | None = None
    reducers: Positive | None = None
    in_ram: bool = True
    port: int = 0

    @property
    def minmax_mode(self) -> str:
        return self.params.get("MYSQL_MINMAX_MODE", "").strip().lower() or "max"

    @property
    def top_count(self) -> str:
        return self.params.get("MYSQL_TOPN_N", "").strip() or "3"


class Flow(_Block):
    version: Literal["v1"]
    source: Source
    transform: Transform
    sink: Sink


def load(flow: PathLike | Mapping[str, Any]) -> Flow:
    """The checked flow. The error lists every fault with its JSON path, and never a value."""
    path = "" if isinstance(flow, Mapping) else parse_path("the flow", flow)
    document = dict(flow) if isinstance(flow, Mapping) else _read(path)
    try:
        Flow.model_validate(document)
        faults = {}
    except ValidationError as error:
        faults = {".".join(map(str, fault["loc"])): _wording(fault) for fault in error.errors()}
    # The fields that are sound by themselves are judged together, so that one run shows every fault.
    if faults:
        document = _without(document, set(faults))
    sections: dict[str, Any] = {"source": Source, "transform": Transform, "sink": Sink}
    blocks = {name: model.model_validate(document.get(name) or {}) for name, model in sections.items()}
    checked = Flow(version="v1", **blocks)
    for where, problem in _faults_together(checked, os.path.dirname(path)):
        if not any((where + ".").startswith(fault + ".") or not fault for fault in faults):
            faults[where] = problem
    if faults:
        lines = "".join(f"\n  {where or '$'}: {problem}" for where, problem in faults.items())
        raise UsageError(f"{path or 'the flow'} is not a valid flow:{lines}")
    return checked


def _without(document: Any, paths: set[str], here: str = "") -> Any:
    if not isinstance(document, Mapping):
        return document if here else {}
    kept = {name: value for name, value in document.items() if not {f"{here}{name}", f"{here}{name}.[key]"} & paths}
    return {name: _without(value, paths, f"{here}{name}.") for name, value in kept.items()}


def _read(path: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for name, times in Counter(name for name, _ in pairs).items():
            if times > 1:
                raise ValueError(f"the field {name!r} is given {times} times in one block")
        return dict(pairs)

    try:
        with open(path, "rb") as file:
            return json.load(file, object_pairs_hook=unique)
    except OSError as error:
        raise UsageError(f"cannot read the flow {path!r}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON (no comments or trailing commas): {error}") from None


def _wording(fault: Any) -> str:
    known = {"extra_forbidden": "unknown field", "missing": "required", "model_type": "should be an object"}
    return known.get(fault["type"]) or str(fault["msg"]).removeprefix("Value error, ").removeprefix("Input ")


def _faults_together(flow: Flow, folder: str) -> Iterator[tuple[str, str]]:
    source, sink = flow.source, flow.sink
    for name, end, table in (("source", source, "table"), ("sink", sink, "targettable")):
        given = {"db.user": end.db.user, "db.database": end.db.database, f"config.{table}": getattr(end.config, table)}
        yield from ((f"{name}.{field}", "required") for field in given if end.type == "mysql" and not given[field])
        place, block = ("db.params", end.db.params) if end.type == "mysql" else ("redis", end.redis)
        yield from ((f"{name}.{place}.{field}", problem) for field, problem in _tls_faults(block, folder))
    if sink.type == "mysql" and sink.config.keycolumn.lower() == sink.config.valcolumn.lower():
        yield "sink.config.valcolumn", "should differ from keycolumn"
    if sink.type == "redis" and sink.redis_config.replace and not sink.redis_config.key_prefix:
        yield "sink.redis_config.key_prefix", "is empty, so replace would delete every other key in the db"
    yield from _transform_faults(flow.transform, folder)


def _file(path: str, folder: str) -> str:
    """The full path, or nothing if there is no such file."""
    places = (os.path.abspath(os.path.join(base, os.path.expanduser(path))) for base in ("", folder))
    return next(filter(os.path.isfile, places), "")


def _tls_faults(block: Encryption, folder: str) -> Iterator[tuple[str, str]]:
    if block.tls == "preferred" and isinstance(block, Redis):
        yield "tls", "should be true or false, since a Redis port either takes TLS or does not"
    if block.ca_file and block.tls not in (None, "true", "verify-ca"):
        yield "tls", 'should be "true" or "verify-ca", or ca_file would not be checked'
    if block.key_file and not block.cert_file:
        yield "cert_file", "required with key_file"
    for field in ("ca_file", "cert_file", "key_file"):
        if path := getattr(block, field):
            setattr(block, field, _file(path, folder))
            yield from [(field, _NO_FILE)] * (not getattr(block, field))


def _transform_faults(transform: Transform, folder: str) -> Iterator[tuple[str, str]]:
    if transform.type == "builtin":
        if not transform.builtin:
            yield "transform.builtin", 'required, unless type is "mapreduce"'
        elif transform.plugin_path.endswith(".py") and "type" not in transform.model_fields_set:
            yield "transform.type", 'required when both builtin and plugin_path are given: "builtin" or "mapreduce"'
        if transform.builtin == "minmax" and transform.minmax_mode not in MINMAX_MODES:
            yield "transform.params.MYSQL_MINMAX_MODE", f"should be one of {', '.join(MINMAX_MODES)}"
        if transform.builtin in ("topn", "top") and not (transform.top_count.isdecimal() and int(transform.top_count)):
            yield "transform.params.MYSQL_TOPN_N", "should be a whole number, 1 or more"
        return
    if not transform.plugin_path:
        yield "transform.plugin_path", "required"
    elif transform.plugin_path.endswith((".so", ".go")):
        yield "transform.plugin_path", "Go plugins cannot run here; name a Python file with mapfunc and reducefunc"
    elif found := _file(transform.plugin_path, folder):
        transform.plugin_path = found
    else:
        yield "transform.plugin_path", _NO_FILE
