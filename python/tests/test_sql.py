"""Dates and correlated aggregates, against DuckDB."""

import datetime

import daphne
import duckdb
import numpy as np
import pyarrow as pa
import pytest

PARTS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]


@pytest.fixture(scope="module")
def tables():
    random = np.random.default_rng(1)

    def column(values, kind):
        return pa.array(values, mask=random.random(len(values)) < 0.1).cast(kind)

    seconds = random.integers(-4 * 10**9, 4 * 10**9, 400)
    t = {
        "id": np.arange(400),
        "d": column((seconds // 86400).astype(np.int32), pa.date32()),
        "ts": column(seconds * 10**6 + 5, pa.timestamp("us")),
        "k": column(random.integers(-15, 15, 400), pa.int64()),
        "s": column(random.choice(list("abcde"), 400), pa.string()),
    }
    u = {
        "k": column(random.integers(0, 12, 60), pa.int64()),
        "s": column(random.choice(list("abcx"), 60), pa.string()),
        "v": column(random.integers(0, 100, 60), pa.int64()),
    }
    return {"t": pa.table(t), "u": pa.table(u)}


def ours(query, tables):
    views = "".join(f'registerView("{name}", receiveFrame("{name}"));' for name in tables)
    return daphne.Script(views + 'send("R", sql($query));')(query=query, **tables)["R"]


def assert_agrees(query, tables):
    connection = duckdb.connect()
    for name, table in tables.items():
        connection.register(name, table)
    theirs, found = connection.sql(query).fetchall(), ours(query, tables)
    rows = pa.Table.from_pandas(found).to_pylist() if not isinstance(found, pa.Table) else found.to_pylist()
    assert [tuple(row.values()) for row in rows] == theirs


@pytest.mark.parametrize("time", ["d", "ts"])
def test_parts_of_times(tables, time):
    parts = [f"EXTRACT({part} FROM {time})" for part in [*PARTS, "dow", "isodow", "doy"]]
    starts = [f"CAST(date_trunc('{part}', {time}) AS TIMESTAMP) AS start_{part}" for part in PARTS]
    assert_agrees(f"SELECT {', '.join(parts + starts)}, year({time}) FROM t ORDER BY id", tables)


@pytest.mark.parametrize(
    "moved",
    [
        "d + INTERVAL '1' MONTH",
        "d - INTERVAL 90 DAY",
        "INTERVAL (k) YEAR + d",
        "d + INTERVAL 5 HOUR",
        "d - CAST(k AS INT)",
        "ts - INTERVAL '1 year 2 months -3 days 4 minutes'",
        "ts + (INTERVAL (k) MONTH) - INTERVAL 2 WEEK",
        "DATE '2024-01-31' + INTERVAL (k) MONTH",
    ],
)
def test_intervals(tables, moved):
    assert_agrees(f"SELECT CAST({moved} AS TIMESTAMP) AS moved FROM t ORDER BY id", tables)


def test_a_zone_keeps_its_clock_across_a_change_of_offset():
    noon = datetime.datetime(2024, 3, 30, 11, tzinfo=datetime.timezone.utc)
    t = pa.table({"z": pa.array([noon], pa.timestamp("s", "Europe/Vienna"))})
    query = "SELECT hour(z + INTERVAL 1 DAY) AS a, hour(z + INTERVAL 24 HOUR) AS b, hour(date_trunc('day', z)) AS c FROM t"
    assert [int(np.asarray(ours(query, {"t": t})[name])[0]) for name in "abc"] == [12, 13, 0]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT (SELECT count(*) + 1 FROM u WHERE u.k = t.k) AS n FROM t ORDER BY id",
        "SELECT (SELECT coalesce(max(v), -1) FROM u WHERE t.s = u.s AND u.k = t.k + 1 AND v > 9) AS m FROM t ORDER BY id",
        "SELECT (SELECT min(s) FROM u WHERE u.k = t.k HAVING count(v) > 4) AS m FROM t ORDER BY id",
        "SELECT id FROM t WHERE id < (SELECT 2 * sum(v) FROM u WHERE u.k = t.k) ORDER BY id",
        "SELECT id FROM t WHERE 0 = (SELECT count(DISTINCT v) FROM u WHERE u.k = t.k) ORDER BY id",
        "SELECT k, (SELECT count(*) FROM u WHERE u.k = t.k) AS n FROM t WHERE k IS NOT NULL GROUP BY k ORDER BY k",
        "SELECT id FROM t WHERE k IN (SELECT k FROM u WHERE v > (SELECT avg(id) / 3 FROM t WHERE t.k = u.k)) ORDER BY id",
    ],
)
def test_correlated_aggregates(tables, query):
    assert_agrees(query, tables)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT INTERVAL 1 MONTH", "can only be added"),
        ("SELECT d + INTERVAL '1.5' DAY FROM t", "whole numbers"),
        ("SELECT d + INTERVAL 9000000000000000 YEAR FROM t", "overflows date"),
        ("SELECT EXTRACT(century FROM d) FROM t", "is not supported"),
        ("SELECT year(k) FROM t", "needs a date or a timestamp"),
        ("SELECT (SELECT max(v) FROM u WHERE u.k < t.k) FROM t", "correlated by more than"),
        ("SELECT (SELECT v FROM u WHERE u.k = t.k) FROM t", "without aggregating"),
        ("SELECT id FROM t WHERE EXISTS (SELECT max(v) FROM u WHERE u.k = t.k)", "in EXISTS or IN"),
    ],
)
def test_what_is_not_supported_is_named(tables, query, message):
    with pytest.raises(daphne.Error, match=message):
        ours(query, tables)
