"""Dates, subqueries, windows and functions, against DuckDB."""

import datetime
import decimal

import daphne
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sql_peer import assert_agrees, assert_same, ours, rows_of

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
    query = (
        "SELECT hour(z + INTERVAL 1 DAY) AS a, hour(z + INTERVAL 24 HOUR) AS b, hour(date_trunc('day', z)) AS c FROM t"
    )
    assert ours(query, {"t": t}) == [(12, 13, 0)]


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
    "query",
    [
        "WITH RECURSIVE r(n, f) AS (SELECT 1, CAST(1 AS BIGINT) UNION ALL SELECT n + 1, f * (n + 1) FROM r WHERE n < 20) FROM_R",
        "WITH RECURSIVE r(n) AS (SELECT k FROM u WHERE v < 9 UNION SELECT v % 12 FROM r, u WHERE n = k) FROM_R",
        "WITH RECURSIVE r(p, n) AS (SELECT 'x', 0 UNION ALL SELECT p || s, n + 1 FROM r, u WHERE k = n AND n < 3) FROM_R",
        "WITH RECURSIVE r(n) AS (SELECT id FROM t WHERE id < 0 UNION ALL SELECT n + 1 FROM r) FROM_R",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT 2) FROM_R",
        "WITH RECURSIVE q(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM q WHERE n < 4), r AS (SELECT a.n, b.n AS m FROM q a, q b) FROM_R",
    ],
)
def test_recursion(tables, query):
    assert_agrees(query.replace("FROM_R", "SELECT * FROM r"), tables, is_ordered=False)


@pytest.mark.parametrize(
    "call",
    [
        "concat(w, NULL, 1, w)",
        "replace(w, 'a', 'ßß') || replace(w, '', 'x')",
        "split_part(w, ',', n)",
        "split_part(w, '', 2)",
        "left(w, n) || '|' || right(w, n)",
        "trim(BOTH 'a ' FROM w) || ltrim(w) || rtrim(w, 'c,')",
        "POSITION('b' IN w) + strpos(w, '')",
        "contains(w, ',b') OR starts_with(w, 'gr') OR ends_with(w, ' ')",
        "reverse(w)",
        "regexp_matches(w, '^A.*,', 'i')",
        "w SIMILAR TO '[a-c,]+|gr'",
        "regexp_extract(w, '(\\w),(\\w)', 2) || regexp_extract(w, '[ö-ü].')",
        "regexp_replace(w, '([ab])', '<\\1$1>') || regexp_replace(w, ',', '', 'g')",
        "greatest(w, 'b', NULL) || least(w, 'b')",
        "greatest(n, NULL, 1, n * n - 3) + least(n, 0.5)",
    ],
)
def test_functions(call):
    words = ["", "a,b,,c", " pad ", "größe", "aaa", None]
    rows = [{"id": at, "w": words[at % 6], "n": [-9, -2, -1, 0, 1, 2, 9][at % 7]} for at in range(42)]
    assert_agrees(f"SELECT {call} AS v FROM t ORDER BY id", {"t": pa.Table.from_pylist(rows)})


def test_a_variance_loses_no_digits_to_its_mean():
    t = pa.table({"x": [1e9 + 0.1] * 3 + [1e9 + 1, 1e9 + 2, 1e9 + 3], "g": [0, 0, 0, 1, 1, 1]})
    assert ours("SELECT var(x), corr(x, x) FROM t GROUP BY g", {"t": t}) == [(0, None), (1, pytest.approx(1))]
    assert ours("SELECT DISTINCT var(x) OVER (PARTITION BY g) FROM t", {"t": t}) == [(0,), (1,)]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT INTERVAL 1 MONTH", "can only be added"),
        ("SELECT d + INTERVAL '1.5' DAY FROM t", "whole numbers"),
        ("SELECT d + INTERVAL 9000000000000000 YEAR FROM t", "overflows date"),
        ("SELECT EXTRACT(century FROM d) FROM t", "is not supported"),
        ("SELECT year(k) FROM t", "needs a date or a timestamp"),
        ("SELECT (SELECT v FROM u WHERE u.k = t.k) FROM t", "has several rows"),
        ("SELECT (SELECT sum(t.id) FROM u) FROM t", "around this one alone"),
        ("SELECT id FROM t WHERE rank() OVER () = 1", "cannot stand in WHERE"),
        ("SELECT sum(rank() OVER ()) FROM t", "cannot stand in an aggregate"),
        ("SELECT rank() FROM t", "needs OVER"),
        ("SELECT rank() OVER w FROM t", "no window `w`"),
        ("SELECT count(DISTINCT k) OVER () FROM t", "DISTINCT in a window function is not supported"),
        ("SELECT sum(k) OVER (ORDER BY k, id RANGE 1 PRECEDING) FROM t", "exactly one key"),
        ("SELECT sum(k) OVER (ORDER BY k RANGE id PRECEDING) FROM t", "must be a constant"),
        ("SELECT ntile(0) OVER () FROM t", "above 0"),
        ("SELECT quantile(k, 2) FROM t", "from 0 to 1"),
        ("SELECT GROUPING(id) FROM t GROUP BY ROLLUP (k)", "takes keys of GROUP BY"),
        ("SELECT 1 FROM t GROUP BY CUBE (k, s, d, ts, id, k + 1, k + 2, k + 3, k + 4)", "at most 256 grouping sets"),
        ("SELECT regexp_matches(s, '(') FROM t", "is no regular expression: unclosed group"),
        ("SELECT regexp_matches(s, s || '(') FROM t", "is no regular expression: unclosed group"),
        ("WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT n / 2e0 FROM r) SELECT * FROM r", "CAST its first value"),
        ("WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT * FROM r", "after 50000 rounds"),
    ],
)
def test_what_is_not_supported_is_named(tables, query, message):
    with pytest.raises(daphne.Error, match=message):
        ours(query, tables)


def test_decimals_of_different_precisions_join_by_value():
    cents = [decimal.Decimal(own) / 100 for own in range(-99, 100)]
    t = pa.table({"m": pa.array(cents, pa.decimal128(2, 2))})
    u = pa.table({"m": pa.array([own * 7 for own in cents * 3], pa.decimal128(9, 2))})
    for query in ["SELECT t.m FROM u JOIN t ON u.m = t.m", "SELECT m FROM u WHERE m IN (SELECT m FROM t)"]:
        assert_agrees(query, {"t": t, "u": u}, is_ordered=False)


def test_a_result_is_the_same_matrix_whether_it_is_shared_or_copied():
    t = pa.table({"n": np.arange(9000), "x": pa.array(np.arange(9000) / 2, mask=np.arange(9000) % 7 == 0)})
    script = """registerView("t", receiveFrame("t"));
        F = sql("SELECT n, x, x * 2 AS a, CAST(n AS DOUBLE) AS b, -x AS c FROM t WHERE n > 9");
        X = as.matrix(F[, 2:5]); Y = X; Y[0, 0] = [7.0];
        send("X", X); send("all", as.matrix(F)); send("G", t(X[, 1:2]) @ X[, 1:2]);"""
    found, n = daphne.Script(script)(t=t), np.arange(10, 9000.0)
    x = np.where(n % 7 == 0, np.nan, n / 2)
    np.testing.assert_array_equal(found["all"], np.stack([n, x, 2 * x, n, -x], axis=1))
    np.testing.assert_array_equal(found["X"], found["all"][:, 2:])
    assert found["G"][0, 0] == n @ n


@pytest.fixture(scope="module")
def sorted_file(tmp_path_factory):
    """Its columns mostly ascend, so that the statistics of its row groups rule many out."""
    n, path = np.arange(3000), tmp_path_factory.mktemp("files") / "t.parquet"
    gaps = (n % 5 == 0) | (n // 100 == 7)
    columns = {
        "n": n - 1000,
        "u": pa.array([int(at) * (2**64 // 3000) for at in n], pa.uint64()),
        "x": pa.array(np.where(n % 211 == 0, np.nan, n / 4), mask=gaps),
        "m": pa.array([decimal.Decimal(int(at) - 900) / 100 for at in n], pa.decimal128(9, 2), mask=gaps),
        "d": pa.array(n.astype(np.int32), pa.date32(), mask=gaps),
        "s": pa.array([chr(97 + at // 20) + "x" * 80 for at in n], mask=gaps),
        "raw": pa.array([b"text"] * 3000),
    }
    pq.write_table(pa.table(columns), path, row_group_size=100)
    return path


@pytest.mark.parametrize(
    "condition",
    [
        "n = -901 OR n = 1999",
        "n < -1000",
        "n >= 1899.5",
        "u > 9223372036854775807",
        "u < 6148914691236517205",
        "x > 700 AND x <> 701",
        "m BETWEEN -2.01 AND -0.995",
        "m = 1",
        "m IS NULL",
        "d >= DATE '1978-01-01' OR d < TIMESTAMP '1970-01-02 01:00'",
        "s >= 'ä' OR s < 'b'",
        "NOT n > -990",
        "n > m * 100 - 101",
    ],
)
def test_skipping_row_groups_loses_no_row(dc, sorted_file, condition):
    query = f"SELECT n, raw FROM t WHERE {condition}"
    dc.readFrame(sorted_file).registerView("t")
    assert rows_of(dc.sql(query).compute(asArrow=True)) == ours(query, {"t": pq.read_table(sorted_file)})


@pytest.mark.parametrize("keys", ["", "k % 3, s", "k"])
def test_a_file_that_streams_gives_the_same_groups(dc, tmp_path, keys):
    n = np.arange(700_000)
    words = pa.DictionaryArray.from_arrays(pa.array(n // 300_000, mask=n % 9 == 0), list("abcdefgh"))
    t = pa.table({"k": n % 1000, "v": pa.array(n, mask=n % 1000 < 9), "s": words})
    pq.write_table(t, tmp_path / "t.parquet", row_group_size=150_000)
    totals = "count(*), count(v), sum(v), avg(v), min(s), max(v), sum(CAST(k AS DECIMAL(9, 2))), avg(CAST(k AS DECIMAL(9, 2)))"
    query = f"SELECT {keys and keys + ','} {totals} FROM t WHERE k <> 50 {keys and 'GROUP BY ' + keys}"
    dc.readFrame(tmp_path / "t.parquet").registerView("t")
    assert_same(rows_of(dc.sql(query).compute(asArrow=True)), ours(query, {"t": t}), query, is_ordered=True)


@pytest.mark.parametrize(
    "condition",
    [
        *(f"EXISTS (SELECT 1 FROM t b WHERE b.s = a.s AND b.k {op} a.k)" for op in ["<", "<=", ">", ">=", "<>"]),
        "NOT EXISTS (SELECT 1 FROM t b WHERE b.id % 2 = a.id % 2 AND a.s < b.s AND a.k > 0)",
        "k >= ALL (SELECT k FROM t WHERE k IS NOT NULL)",
        "(k > ALL (SELECT k - 3 FROM t)) IS NULL",
        "ts < ANY (SELECT b.ts FROM t b WHERE b.s IS NOT DISTINCT FROM a.s)",
        "EXISTS (SELECT 1 FROM t b WHERE b.s = a.s AND b.k + a.k = 27 AND b.id > a.id)",
    ],
)
def test_subqueries_with_many_partners_and_an_inequality(tables, condition):
    assert_agrees(f"SELECT id FROM t a WHERE {condition} ORDER BY id", tables)


def test_an_inequality_in_a_subquery_tests_no_pairs():
    # The pairs would be past the limit.
    t = pa.table({"id": np.arange(300_000)})
    assert ours("SELECT id FROM t WHERE id >= ALL (SELECT id FROM t)", {"t": t}) == [(299_999,)]


@pytest.mark.parametrize(
    "values",
    [
        ", ".join(f"date_diff('{part}', ts, d) AS {part}s" for part in PARTS if part != "week"),
        "date_diff('hour', d, DATE '2000-2-1'), epoch(d), EXTRACT(epoch FROM ts), epoch(ts - TIMESTAMP '2020-01-01')",
        ", ".join(f"EXTRACT({part} FROM ts - TIMESTAMP '2000-01-01')" for part in PARTS[4:]),
        "d + k * INTERVAL 1 DAY, last_day(d), make_date(990 + id, 1 + id % 12, 28), dayofweek(d), week(ts)",
        "strftime(ts, '%Y-%m-%d %H:%M:%S.%f %%f'), strftime(d, '%a %b %y'), d < '1999-3-1'",
        "log(id + 1), log2(id + 1), log(3, id + 1), floor(log10(pow(10, id % 20))), sign(k), trunc(k * 0.3e0)",
        "if(k > 0, s, 'x'), concat_ws('-', s, k, id), lpad(s, k::INT, 'xy'), rpad(s || 'bc', 2, '.'), trim(s, 'ab')",
        "s ~ '[ab]', CAST(k AS VARCHAR(10)), (coalesce(k, 0), id % 2) IN ((1, 0), (2, 1))",
        "k + 1 AS a, a * 2 AS b, b - a AS c",
        "* EXCLUDE (ts, d)",
    ],
)
def test_everyday_functions(tables, values):
    assert_agrees(f"SELECT {values} FROM t ORDER BY id", tables)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT s, id % 2, count(), count_if(k > 0) FROM t GROUP BY ALL ORDER BY ALL DESC",
        "SELECT s, median(d), epoch(median(ts)), epoch(median(ts - TIMESTAMP '2000-01-01')) FROM t GROUP BY s ORDER BY s",
        "SELECT id % 2 AS a, s, count(*), GROUPING(a) FROM t GROUP BY ROLLUP (a, s) ORDER BY ALL",
        "WITH w AS MATERIALIZED (SELECT k FROM u) SELECT count(*) FROM w",
    ],
)
def test_everyday_clauses(tables, query):
    assert_agrees(query, tables)
