"""Random tables of every type keep their values through each source, and random queries give DuckDB's answers.

`DAPHNE_SEEDS=100..2000 tools/test-python -k random` runs other seeds.
"""

import collections
import datetime
import decimal
import os
import random

import daphne
import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

first, _, end = os.environ.get("DAPHNE_SEEDS", "0..25").partition("..")
SEEDS = range(int(first), int(end or int(first) + 1))
WORDS = ["", "a", "ab", "Ab", "b,c", 'say "x"', "NA", "größe", " pad ", "two\nlines", "C:\\temp", "7"]
DAY = 86_400
MOMENTS = [-1, 0, 19_753 * DAY, 19_753 * DAY + 43_200, 19_754 * DAY - 1, 19_754 * DAY, 20_023 * DAY + 1800]


def decimals(precision, scale):
    largest = 10 ** (precision - 2) - 1
    digits = [0, 1, -1, 5, 7, 25, -250, 10**scale, largest, -largest]
    return pa.decimal128(precision, scale), [decimal.Decimal(f"{own}e-{scale}") for own in digits]


def times(unit, zone, far):
    ticks = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[unit]
    return pa.timestamp(unit, zone), [own * ticks for own in MOMENTS + far] + [19_753 * DAY * ticks + (ticks > 1)]


# Each column's kind, which says what it can be compared with, its type and its values.
COLUMNS = {
    "i8": ("exact", pa.int8(), [-128, -1, 0, 1, 7, 127]),
    "i32": ("exact", pa.int32(), [-(2**31), -7, 0, 1, 2, 7, 2**31 - 1]),
    "i64": ("exact", pa.int64(), [-7, 0, 1, 7, 2**53, 2**53 + 1]),
    "u8": ("exact", pa.uint8(), [0, 1, 7, 255]),
    "u32": ("exact", pa.uint32(), [0, 1, 2, 2**32 - 1]),
    "u64": ("exact", pa.uint64(), [0, 1, 7, 2**53 + 1, 2**64 - 1]),
    "cents": ("exact", *decimals(9, 2)),
    "rate": ("exact", *decimals(18, 4)),
    "wide": ("exact", *decimals(28, 3)),
    "f32": ("float", pa.float32(), [-0.25, 0.0, 1.0, 2.5]),
    "f64": ("float", pa.float64(), [-0.25, 0.0, 1.0, 7.0, 1024.5]),
    "flag": ("bool", pa.bool_(), [True, False]),
    "name": ("text", pa.string(), WORDS),
    "kind": ("text", pa.dictionary(pa.int8(), pa.string()), WORDS[1:5]),
    "day": ("moment", pa.date32(), [-1, 0, 19_753, 19_754, 2_932_896]),
    "coarse": ("moment", *times("s", None, [253_402_214_400])),
    "fine": ("moment", *times("us", None, [253_402_214_400])),
    "instant": ("instant", *times("ms", "UTC", [])),
    "vienna": ("instant", *times("us", "Europe/Vienna", [])),
    "nanos": ("nanos", *times("ns", None, [])),
    "clock": ("clock", pa.time64("us"), [0, 1, 43_200_000_000]),
    "lasts": ("duration", pa.duration("ms"), [-1000, 0, 1, 5_400_000]),
}
LITERALS = {
    "exact": ["0", "1", "(-7)", "7", "0.05", "0.07", "0.0025", "0.00005", "(0.06 + 0.01)", "9007199254740993"],
    "float": ["0", "2.5", "(-0.25)"],
    "bool": ["true", "false"],
    "text": ["''", "'a'", "'Ab'", "'C:\\temp'", "'zz'"],
    "moment": ["DATE '2024-01-31'", "'2024-01-31'", "TIMESTAMP '2024-01-31 12:00:00'", "'9999-12-31'"],
    "instant": ["'2024-01-31 13:00:00+01:00'", "'2024-01-31 00:00:00Z'"],
    "nanos": ["'2024-01-31'", "'2024-01-31 00:00:00.000000001'"],
    "clock": ["'12:00:00'"],
    "duration": ["'90 minutes'"],
}


def random_table(dice):
    rows, columns = dice.choice([0, 1, 6, 20, 20, 45]), {}
    for label, (_, ty, values) in COLUMNS.items():
        share = dice.choice([0, 0.2, 0.2, 0.2, 0.9])
        cells = [None if dice.random() < share else dice.choice(values) for _ in range(rows)]
        columns[label] = pa.array(cells).cast(pa.string()).cast(ty) if label == "kind" else pa.array(cells, ty)
    return pa.table(columns)


def through_daphne(dc, table, path, **options):
    dc.from_arrow(table).write(path, **options).compute()
    return dc.readFrame(path)


def written(writer, name):
    return lambda dc, table, folder: (writer(table, folder / name), dc.readFrame(folder / name))[1]


def as_pandas(table):
    """With pandas' own nullable types where it has them, so that they hold the same values."""
    masked = {pa.int8(): "Int8", pa.int32(): "Int32", pa.int64(): "Int64", pa.uint8(): "UInt8", pa.bool_(): "boolean"}
    masked = {ty: pd.api.types.pandas_dtype(name) for ty, name in masked.items()}
    plain = [ty for _, ty, _ in COLUMNS.values() if pa.types.is_floating(ty) or pa.types.is_timestamp(ty)]
    plain.append(COLUMNS["kind"][1])
    return table.to_pandas(types_mapper=lambda ty: None if ty in plain else masked.get(ty, pd.ArrowDtype(ty)))


SOURCES = {
    "arrow": lambda dc, table, _: dc.from_arrow(pa.concat_tables([table[:2], table[2:]])),
    "pandas": lambda dc, table, _: dc.from_pandas(as_pandas(table)),
    "parquet": written(lambda table, path: pq.write_table(table, path, row_group_size=7), "a.parquet"),
    "feather": written(pyarrow.feather.write_feather, "a.feather"),
    "our parquet": lambda dc, table, folder: through_daphne(dc, table, folder / "b.parquet"),
    "our arrow": lambda dc, table, folder: through_daphne(dc, table, folder / "b.arrow"),
    "our csv": lambda dc, table, folder: through_daphne(dc, table, folder / "b.csv"),
    "our csv with a header": lambda dc, table, folder: through_daphne(dc, table, folder / "c.csv", header=True),
}


def decoded(table):
    return table.set_column(table.column_names.index("kind"), "kind", table["kind"].cast(pa.string()))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_tables_keep_their_values(dc, seed, tmp_path):
    table = random_table(random.Random(seed))
    expected = decoded(table)
    for name, source in SOURCES.items():
        back = source(dc, table, tmp_path).compute(asArrow=True)
        # Parquet has no seconds.
        assert back.schema.remove(15) == expected.schema.remove(15), name
        assert back.cast(expected.schema).equals(expected), name
    assert pq.read_table(tmp_path / "b.parquet").cast(expected.schema).equals(expected)
    assert pa.Table.from_pandas(dc.from_arrow(table).compute()).cast(expected.schema).equals(expected)


class Queries:
    def __init__(self, dice):
        self.dice, self.pick = dice, dice.choice

    def column(self, kind, tables):
        return f"{self.pick(tables)}.{self.pick([label for label, own in COLUMNS.items() if own[0] == kind])}"

    def value(self, kind, tables, size=1):
        a, b = (self.column(kind, tables) for _ in range(2))
        forms = (
            [a, a, a, f"coalesce({a}, {b})", f"CASE WHEN {self.test(tables, 0)} THEN {a} ELSE {b} END"] if size else [a]
        )
        if size and kind == "exact":
            forms += [f"({a} + {b})", f"({a} - {b})", f"({a} * 3)", f"abs({a})", f"round({a}, 1)", f"({a} % 4)"]
        elif size and kind == "text":
            forms += [f"upper({a})", f"({a} || {b})", f"CAST({self.pick(tables)}.{self.pick(['day', 'wide'])} AS TEXT)"]
        return self.pick(forms)

    def test(self, tables, size=1):
        kind, symbol = self.pick([*LITERALS, "exact", "exact", "text"]), self.pick(["=", "<>", "<", "<=", ">", ">="])
        value, literal = self.value(kind, tables, size), self.pick(LITERALS[kind])
        forms = [
            f"{value} {symbol} {literal}",
            f"{value} {symbol} {self.column(kind, tables)}",
            f"{value} IS {self.pick(['', 'NOT '])}NULL",
            f"{value} IS DISTINCT FROM {self.column(kind, tables)}",
            f"{value} {self.pick(['', 'NOT '])}IN ({literal}, {self.pick(LITERALS[kind])})",
            f"{value} BETWEEN {self.column(kind, tables)} AND {literal}",
        ]
        if size:
            forms += [f"NOT ({self.test(tables, 0)})", f"({self.test(tables, 0)} OR {self.test(tables, 0)})"]
        return self.pick(forms)

    def query(self):
        """With whether it orders its rows."""
        kinds, tables, source = self.dice.choices([*LITERALS, "exact", "text"], k=3), ["a"], "a"
        if self.dice.random() < 0.5:
            on = f"{self.column(kinds[2], ['a'])} = {self.column(kinds[2], ['b'])}"
            tables, source = ["a", "b"], f"a {self.pick(['JOIN', 'LEFT JOIN', 'FULL JOIN'])} b ON {on}"
        first, second = (self.value(kind, tables) for kind in kinds[:2])
        rows = f"FROM {source}{self.pick(['', f' WHERE {self.test(tables)}'])}"
        total = f"{self.pick(['min(', 'max(', 'count(', 'count(DISTINCT '] + ['sum('] * 3 * (kinds[1] == 'exact'))}{second})"
        other = f"SELECT {self.column(kinds[0], ['b'])} FROM b"
        return self.pick(
            [
                (f"SELECT {first} AS x, {second} AS y {rows}", False),
                (f"SELECT {first} AS x, {second} AS y {rows} ORDER BY 1 DESC NULLS LAST, 2 NULLS FIRST LIMIT 9", True),
                (f"SELECT {first} AS x, {total} AS y {rows} GROUP BY 1", False),
                (f"SELECT {total} AS y {rows}", False),
                (
                    f"SELECT {first} AS x {rows} {self.pick(['UNION', 'UNION ALL', 'EXCEPT', 'INTERSECT'])} {other}",
                    False,
                ),
                (f"SELECT {first} {self.pick(['', 'NOT '])}IN ({other}) AS x {rows}", False),
            ]
        )


def comparable(column):
    """Times as nanoseconds, and exact numbers without their trailing zeros."""
    ty = column.type
    if pa.types.is_interval(ty):
        return [None if own is None else own.days * DAY * 10**9 + own.nanoseconds for own in column.to_pylist()]
    if pa.types.is_temporal(ty):
        tick = DAY * 10**9 if pa.types.is_date(ty) else {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[ty.unit]
        ticks = column.cast(pa.int32() if ty.bit_width == 32 else pa.int64()).to_pylist()
        return [None if own is None else own * tick for own in ticks]
    return column.to_pylist()


def rows_of(table, is_ordered):
    rows = list(zip(*map(comparable, table.columns), strict=True))
    return rows if is_ordered else collections.Counter(rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_queries_agree_with_duckdb(dc, seed, tmp_path):
    dice, peer, compared = random.Random(seed), duckdb.connect(), 0
    for name in "ab":
        table = random_table(dice)
        (tmp_path / name).mkdir()
        dice.choice(list(SOURCES.values()))(dc, table, tmp_path / name).registerView(name)
        peer.from_arrow(decoded(table)).create(name)
    for query, is_ordered in (Queries(dice).query() for _ in range(40)):
        try:
            expected = pa.table(peer.sql(query))
            actual = dc.sql(query).compute(asArrow=True)
        except (duckdb.OutOfRangeException, duckdb.ConversionException):
            continue
        except daphne.Error as error:
            # Each widens in some places where the other refuses.
            assert "overflows" in str(error) or "cannot hold" in str(error), query
            continue
        assert rows_of(actual, is_ordered) == rows_of(expected, is_ordered), query
        compared += 1
    assert compared >= 28


def test_a_column_of_lists_is_carried_along_until_it_is_used(dc, tmp_path):
    table = pa.table({"id": [2, 1, 3], "tags": [["x"], None, []], "point": [{"x": 1}, {"x": 2}, None]})
    pq.write_table(table, tmp_path / "t.parquet")
    frame = dc.readFrame(tmp_path / "t.parquet")
    frame.rbind(dc.from_arrow(pq.read_table(tmp_path / "t.parquet"))).registerView("t")
    result = dc.sql("SELECT id, tags, point FROM t WHERE tags IS NOT NULL ORDER BY id").compute(asArrow=True)
    assert result.to_pylist() == table.take([0, 0, 2, 2]).to_pylist()
    uses = [frame.toMatrix(), frame.write(tmp_path / "t.csv"), frame.order(["tags"], [True], False)]
    for use in [*uses, dc.sql("SELECT DISTINCT tags FROM t"), dc.sql("SELECT 1 FROM t WHERE tags = tags")]:
        with pytest.raises(daphne.Error, match="list values"):
            use.compute()


def test_int96_keeps_far_dates_or_nanoseconds(dc, tmp_path):
    far = pa.array([datetime.datetime(1, 1, 1), None, datetime.datetime(9999, 12, 31, 1, 2, 3, 4)])
    table = pa.table({"far": far, "fine": pa.array([-1, None, 10**18 + 1], pa.timestamp("ns"))})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert dc.readFrame(tmp_path / "t.parquet").compute(asArrow=True).equals(table)


def test_a_wrong_checksum_is_refused(dc, tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"s": ["sound"]}), path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"sound", b"round"))
    with pytest.raises(daphne.Error, match="checksum"):
        dc.readFrame(path).compute()


@pytest.mark.parametrize(
    ("index", "label"),
    [
        (pd.to_datetime(["2024-01-01", "2024-03-05"]), "index"),
        (pd.Index(["p", "q"], name="key"), "key"),
        (pd.RangeIndex(5, 9, 2, name="id"), "id"),
        (pd.Index([9, 5]), None),
    ],
)
def test_an_index_that_holds_data_is_kept(dc, tmp_path, index, label):
    given = pd.DataFrame({"x": [1.5, 2.5]}, index=index)
    given.to_parquet(tmp_path / "t.parquet")
    for frame in (dc.from_pandas(given), dc.readFrame(tmp_path / "t.parquet")):
        assert frame.compute().to_dict("list") == {"x": [1.5, 2.5]} | ({label: list(index)} if label else {})


def test_a_result_can_be_written_to_and_shares_nothing(dc):
    given = pd.DataFrame({"n": [1, 2], "gap": pd.array([1, None], "Int64"), "t": pd.to_datetime(["2024-01-01"] * 2)})
    result = dc.from_pandas(given).compute()
    result.loc[0] = [7, 7, pd.Timestamp("2000-01-01")]
    assert given["n"][0] == given["gap"][0] == 1 and given["t"][0].year == 2024


def test_reading_takes_options_and_warns_of_what_is_ambiguous(dc, tmp_path, capsys):
    (tmp_path / "t.csv").write_text("Ann;007\nBo;-\n")
    assert len(dc.readFrame(tmp_path / "t.csv").compute()) == 1 and "header=false" in capsys.readouterr().err
    frame = dc.readFrame(tmp_path / "t.csv", header=False, missing=["-"], columns=["name", "n"], types={"n": "si8"})
    assert frame.compute(asArrow=True).to_pydict() == {"name": ["Ann", "Bo"], "n": [7, None]}
    assert capsys.readouterr().err == ""


def test_every_index_that_holds_data_is_kept(tmp_path):
    dc = daphne.DaphneContext()
    counts = pd.DataFrame({"k": [7, 8]}, index=pd.Index(["x", "y"], name="k"))
    assert dc.from_pandas(counts).compute().to_numpy().tolist() == [[7, "x"], [8, "y"]]
    years = pd.DataFrame({"v": [1, 2]}, index=pd.MultiIndex.from_tuples([("a", 2020), ("a", 2021)]))
    years.to_parquet(tmp_path / "t.parquet")
    for frame in dc.from_pandas(years), dc.readFrame(str(tmp_path / "t.parquet")):
        assert frame.compute().to_numpy().tolist() == [[1, "a", 2020], [2, "a", 2021]]
    table = pa.Table.from_pandas(pd.DataFrame({"v": [10, 11, 12]}, index=pd.RangeIndex(3, name="id")))
    assert [list(dc.from_arrow(part).compute()) for part in (table, table.slice(2))] == [["v", "id"], ["v"]]


def test_parquet_keeps_the_zone_of_seconds_and_the_values_of_any_category(tmp_path):
    instants = pa.array([1706644800], pa.timestamp("s", "Asia/Tokyo"))
    pq.write_table(pa.table({"z": instants, "p": pa.array([True]).dictionary_encode()}), tmp_path / "t.parquet")
    dc = daphne.DaphneContext()
    dc.readFrame(str(tmp_path / "t.parquet")).registerView("t")
    query = "SELECT CAST(CAST(z AS DATE) AS TEXT), p, 'ΟΔΟΣΑ' ILIKE 'οδος%' FROM t"
    assert dc.sql(query).compute().to_numpy().tolist() == [["2024-01-31", True, True]]
