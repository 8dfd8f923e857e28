"""Every built-in on every column type, at its extremes, beside the server's own answer."""

import json
import random
import sys
from collections import Counter
from decimal import Decimal, localcontext
from fractions import Fraction

import pytest
from flow_fixtures import flow, run

from mapducer import MapducerError, run_flow

pytestmark = pytest.mark.xdist_group("databases")

BUILTINS = ["count", "sum", "min", "max", "mean", "minmax:range", "minmax:both", "topN", "top"]
WIDTHS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}


def ints(low, high):
    return [low, high, 0, high - 1], lambda draw: draw.randint(low, high)


def decimals(digits, places, signed=True):
    most = 10**digits - 1
    extremes, pick = ints(-most * signed, most)
    # The server's own sums hold 65 digits, so only the extremes are that long.
    shorten = 10 ** max(0, digits - 62)
    spell = lambda whole: Decimal(f"{whole}e-{places}")  # noqa: E731
    return list(map(spell, [*extremes, 1, -signed])), lambda draw: spell(pick(draw) // shorten)


def floats(extremes, span):
    return extremes, lambda draw: draw.uniform(-1, 1) * 10.0 ** draw.randint(-span, span)


NUMBERS = {
    **{name: ints(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for name, bits in WIDTHS.items()},
    **{f"{name} UNSIGNED": ints(0, 2**bits - 1) for name, bits in WIDTHS.items()},
    "INT(2) ZEROFILL": ints(0, 2**32 - 1),
    "BIT(1)": ints(0, 1),
    "BIT(64)": ints(0, 2**64 - 1),
    "YEAR": ints(1901, 2155),
    **{f"DECIMAL({a},{b})": decimals(a, b) for a, b in [(1, 0), (2, 2), (18, 4), (19, 0), (30, 30), (65, 0), (65, 30)]},
    "DECIMAL(6,2) ZEROFILL": decimals(6, 2, signed=False),
    "FLOAT": floats([3.4028234e38, -3.4028234e38, 1.17549435e-38, 1e-45, 0.1, 16777216], 30),
    "FLOAT(7,3)": floats([9999.999, -9999.999, 0.001], 3),
    "DOUBLE": floats(
        [sys.float_info.max, -sys.float_info.max, 5e-324, -1.2345678901234567e-100, -1.2345678901234567e-15, 1e15], 25
    ),
    "DOUBLE(20,10)": floats([-9999999999.999998, 1e-10], 9),
}
KEYS = {
    "CHAR(9)": ["'a'", "'A'", "'á'", "''"],
    "VARCHAR(9) CHARACTER SET cp1251": ["'я'", "'Я'", "'?'"],
    "VARCHAR(9) CHARACTER SET ascii": ["'a'", "'a '"],
    "VARCHAR(9) CHARACTER SET utf32": ["'😀'", "'😁'"],
    "BINARY(2)": ["x'FFFE'", "x'FEFF'", "x'00'"],
    "BLOB": ["x'FD'", "x'FE'", "x'FF'", "x''"],
    "ENUM('a', 'b')": ["'a'", "'b'"],
    "SET('a', 'b')": ["''", "'a'", "'a,b'"],
    "DATE": ["'1000-01-01'", "'9999-12-31'"],
    "DATETIME(6)": ["'9999-12-31 23:59:59.999999'", "'9999-12-31 23:59:59.999998'"],
    "TIME(6)": ["'-838:59:58.999999'", "'-838:59:58.999998'", "'838:59:59'"],
    "TIMESTAMP(6) NULL": ["'2026-10-25 00:30:00.5'", "'2026-10-25 01:30:00.5'", "'2038-01-19 03:14:07.999999'"],
    "JSON": ["'[1]'", "'\"1\"'", "'null'"],
    "POINT": ["POINT(1, 1)", "POINT(1.5, 1)", "POINT(1, 1.25)", "POINT(1e300, 0.3)"],
    "GEOMETRY": ["POINT(1, 2)", "LINESTRING(POINT(0, 0), POINT(1, 1))"],
    "INET6": ["'::1'", "'::2'"],
    "UUID": [f"'123e4567-e89b-12d3-a456-42665544000{digit}'" for digit in "01"],
}


def _is_routine(kind):
    return kind.startswith(("TINYINT", "SMALLINT", "MEDIUMINT", "INT UNSIGNED"))


def some_of(kinds):
    """Each kind with two built-ins in turn, and with all of them in the slow set."""
    for at, kind in enumerate(kinds):
        if not _is_routine(kind):
            yield pytest.param(kind, ["sum", BUILTINS[at % len(BUILTINS)]], id=kind)
        yield pytest.param(kind, BUILTINS, id=f"{kind}-all", marks=pytest.mark.slow)


def result_of(sql, name):
    builtin, _, mode = name.partition(":")
    sql("DROP TABLE IF EXISTS totals")
    run(flow(sql.source(shards=2), sql.sink(), builtin, params={"MYSQL_MINMAX_MODE": mode, "MYSQL_TOPN_N": "2"}))
    return {key: values for key, *values in sql("SELECT * FROM totals")}


@pytest.mark.parametrize(("kind", "builtins"), list(some_of(NUMBERS)))
def test_builtins_give_the_servers_answer(sql, kind, builtins):
    extremes, pick = NUMBERS[kind]
    draw, is_float = random.Random(kind), kind.startswith(("FLOAT", "DOUBLE"))
    rows = [(f"alone {at}", value) for at, value in enumerate(extremes)] + [("only null", None)]
    rows += [("together", value) for value in extremes if abs(value) < 1e60]
    rows += [(draw.choice([None, *"abcde"]), pick(draw) if draw.random() < 0.9 else None) for _ in range(100)]
    sql.fill(rows, value=kind)
    # The server's plain forms are cut to a column's declared digits, or overflow its sign.
    x = "metric + 0e0" if is_float else "metric + 0" if kind.startswith("DEC") else "CAST(metric AS DECIMAL(30))"
    aggregates = f"COUNT(*), COUNT(metric), SUM({x}), AVG({x}), MIN({x}), MAX({x}), MAX({x}) - MIN({x}), SUM(ABS({x}))"
    answers = sql(f"SELECT biz_key, {aggregates} FROM events GROUP BY 1")
    ordered = sql(f"SELECT biz_key, {x} FROM events WHERE metric IS NOT NULL ORDER BY metric DESC")
    exact = lambda value: float(value) if is_float else Fraction(value)  # noqa: E731
    for name in builtins:
        with localcontext(prec=3):  # a script's own setting must not round a result
            found = result_of(sql, name)
        assert len(found) == len(answers)
        for key, count, numbers, total, mean, least, most, spread, bulk in answers:
            top = [value for other, value in ordered if other == key][:2]
            wanted = {"count": [count], "sum": [total], "mean": [mean], "min": [least], "max": [most], "top": top}
            wanted |= {"minmax:range": [spread], "minmax:both": [least, most], "topN": top[-1:]}
            if not numbers and name != "count":
                assert set(found[key]) == {None}
                continue
            ours = json.loads(found[key][0], parse_float=Decimal) if name == "top" else found[key]
            ours, theirs = list(map(exact, ours)), list(map(exact, wanted[name]))
            if name in ("sum", "mean") and is_float:  # the server rounds at each addition
                assert abs(ours[0] - theirs[0]) <= bulk * 1e-15 * (numbers - 1), (name, key)
            elif name == "mean":  # the server keeps only four more places
                quotient = Fraction(total) / numbers
                assert abs(quotient - theirs[0]) <= Fraction(1, 10**4)
                if kind.startswith("DECIMAL"):
                    assert ours[0] == round(quotient, 30), key
                else:
                    assert ours[0] == float(quotient), key
            else:
                assert ours == theirs, (name, key)


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * _is_routine(kind)) for kind in NUMBERS | KEYS]
)
def test_keys_of_every_type_stay_apart(sql, kind):
    if kind in ("INET6", "UUID") and not sql.is_mariadb:
        pytest.skip("only MariaDB has this type")
    literals = KEYS.get(kind) or [f"{key:f}" if type(key) is Decimal else repr(key) for key in set(NUMBERS[kind][0])]
    sql.fill([], key=kind)
    rows = ", ".join(f"({literal}, {2**at})" for at, literal in enumerate([*literals, "NULL"]))
    sql("SET time_zone = '+00:00'", *[f"INSERT INTO events (biz_key, metric) VALUES {rows}"] * 2)
    wanted = Counter(2 * 2**at for at in range(len(literals) + 1))
    run(flow(sql.source(shards=1), sql.sink()))
    assert Counter(sql.result().values()) == wanted
    if not kind.startswith("TIMESTAMP"):  # that type cannot be told which of two instants a local time is
        sql("DROP TABLE totals", f"CREATE TABLE totals (biz_key {kind}, metric_sum INT)")
        for _ in range(2):
            run(flow(sql.source(shards=1), sql.sink(replace=False)))
        assert Counter(total for (total,) in sql("SELECT metric_sum FROM totals")) == wanted


def test_values_that_are_not_numbers_are_counted_but_never_added(sql):
    for kind, literals in KEYS.items():
        if sql.is_mariadb or kind not in ("INET6", "UUID"):
            sql.fill([], value=kind)
            sql(f"INSERT INTO events (biz_key, metric) VALUES ('a', {literals[0]}), ('a', {literals[1]})")
            with pytest.raises(MapducerError, match="is not a number"):
                run_flow(flow(sql.source(shards=1), sql.sink()))
    assert result_of(sql, "count") == {"a": [2]}


@pytest.mark.parametrize("sink", ["sql", "store"])
@pytest.mark.parametrize("source", ["sql", "store"])
def test_numbers_in_text_are_exact(ends, source, sink):
    texts = ["0.1", "-0.25", "1e3", str(2**64), "0." + "0" * 39 + "1"]
    rows = [("a", text) for text in texts]
    ends["sql"].fill(rows, value="TEXT")
    ends["store"].fill(rows)
    for builtin, wanted in [("sum", sum(map(Fraction, texts))), ("mean", round(sum(map(Fraction, texts)) / 5, 40))]:
        run(flow(ends[source].source(), ends[sink].sink(), builtin))
        assert Fraction(ends[sink].result()["a"]) == wanted


def test_what_cannot_be_kept_is_refused(sql, store):
    sql.fill([("a", 1e308)] * 2, value="DOUBLE")
    with pytest.raises(MapducerError, match="'a' add up to more than a double"):
        run_flow(flow(sql.source(), store.sink()))
    sql.fill([(b"\x81", 1), (b"\x83", 1)], key="VARBINARY(9)")
    sql("ALTER TABLE events MODIFY biz_key VARCHAR(9) CHARACTER SET cp1250")
    with pytest.raises(MapducerError, match="different values could merge"):
        run_flow(flow(sql.source(), store.sink()))
    sql.fill([], key="LONGBLOB")
    sql("INSERT INTO events VALUES (1, REPEAT('a', 1500000), 1), (2, REPEAT('b', 1500000), 1)")
    with pytest.raises(MapducerError, match="max_allowed_packet"):
        run_flow(flow(sql.source(), store.sink()))
    assert store.result() == {}
