"""A table's columns, and SQL that spells their values exactly."""

import re
from typing import Literal, NamedTuple

from mapducer.base.errors import UsageError
from mapducer.io.databases.mysql.connection import Connection, quote

Kind = Literal["int", "decimal", "float", "text", "binary", "other"]
NUMBERS = ("int", "decimal", "float")
# UTF-8 never uses these bytes.
END, NULL, UNSPELLABLE = 0xFF, 0xFE, 0xFD

_KINDS: dict[Kind, str] = {
    "int": r"(tiny|small|medium|big)?int|year|bit",
    "decimal": r"decimal",
    "float": r"float|double",
    "text": r"(var)?char|\w*text|enum|set",
    "binary": r"(var)?binary|\w*blob|geom\w+|(multi)?(point|linestring|polygon)|vector",
}


class TableColumn(NamedTuple):
    name: str
    declared: str  # such as "int(11) unsigned"
    kind: Kind
    scale: int
    nullable: bool
    charset: str


def columns_of(connection: Connection, table: str, *wanted: tuple[str, str]) -> list[TableColumn]:
    """The columns that some settings name. Each comes as the setting and its value."""
    found = {row[0].lower(): row for row in connection.rows(f"SHOW FULL COLUMNS FROM {quote(table)}")}
    described = []
    for setting, name in wanted:
        if name.lower() not in found:
            raise UsageError(f"the table {table!r} has no column {name!r}; set {setting} to one of {list(found)}")
        _, declared, collation, nullable, *_ = found[name.lower()]
        declared = declared.decode(errors="replace") if isinstance(declared, bytes) else declared
        kind = next((kind for kind, pattern in _KINDS.items() if re.match(rf"({pattern})\b", declared)), None)
        charset = (collation or "binary").partition("_")[0]
        kind = "binary" if kind == "text" and charset == "binary" else kind
        scale = re.match(r"decimal\(\d+,(\d+)", declared)
        described.append(
            TableColumn(name, declared, kind or "other", int(scale[1]) if scale else 0, nullable == "YES", charset)
        )
    return described


def bytes_of(column: TableColumn, table: str = "") -> str:
    """SQL for a binary value's bytes, or another's text in UTF-8. Different values never have the same."""
    text = name = table + quote(column.name)
    # A server cuts a number's text to the width that it expects, which can be too small, unless we give one.
    if column.kind == "float":
        # MySQL keeps all 17 digits of a double only on the way through JSON. MariaDB skips the comments.
        text = f"CAST(/*!80000 CAST(*/ {name} + 0e0 /*!80000 AS JSON)*/ AS CHAR(80))"
        text = f"TRIM(TRAILING '.0' FROM {text})"
    elif column.kind in NUMBERS:
        text = f"CAST({name}{' + 0' * bool(re.search('^bit|^year|int.*zerofill', column.declared))} AS CHAR(80))"
    elif column.declared.startswith("timestamp"):
        # When clocks go back, two instants have one local time. The one that it does not lead to gets its offset.
        offset = f"TIMESTAMPDIFF(SECOND, '1970-01-01', {name}) - FLOOR(UNIX_TIMESTAMP({name}))"
        suffix = f"IF({offset} < 0, '', '+'), TIME_FORMAT(SEC_TO_TIME({offset}), '%H:%i')"
        text = f"IF(UNIX_TIMESTAMP({name}) <> UNIX_TIMESTAMP(CONCAT({name})), CONCAT({name}, {suffix}), CONCAT({name}))"
    elif column.kind != "binary" and not column.charset.startswith("utf8"):
        text = f"CONVERT({name} USING utf8mb4)"
        if column.charset not in ("binary", "latin1"):  # a byte that the character set lacks would become a ?
            survives = f"CAST(CONVERT({text} USING {column.charset}) AS BINARY) <=> CAST({name} AS BINARY)"
            return f"IF({survives}, CAST({text} AS BINARY), x'{UNSPELLABLE:X}')"
    return f"CAST({text} AS BINARY)"
