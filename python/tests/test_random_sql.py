"""Random queries with windows, dates, nulls and correlation give DuckDB's answers.

`DAPHNE_SEEDS=100..2000 tools/test-python -k random_sql` runs other seeds.
"""

import datetime
import decimal
import os
import random

import duckdb
import pyarrow as pa
import pytest
from sql_peer import assert_same, ours, theirs

first, _, end = os.environ.get("DAPHNE_SEEDS", "0..20").partition("..")
SEEDS = range(int(first), int(end or int(first) + 1))
# Keys that are dense, that are ranked, and that are hashed.
SPREADS = [1, 9_000, 10**15]
KINDS = {"number": ["k", "n"], "key": ["far"], "float": ["x"], "money": ["m"], "text": ["s"], "date": ["d"]}


def table(dice, rows, spread):
    def column(draw, kind):
        gaps = dice.choice([0, 0, 0.2])
        values = [draw() for _ in range(rows)]
        values = sorted(values) if dice.random() < 0.2 else values
        return pa.array([None if dice.random() < gaps else value for value in values], kind)

    keys = max(6, rows // 8)
    columns = {
        "id": pa.array(range(rows), pa.int64()),
        "k": column(lambda: dice.randrange(keys), pa.int64()),
        "n": column(lambda: dice.randrange(-3, 9), pa.int32()),
        "far": column(lambda: dice.randrange(-4, 9) * spread, pa.int64()),
        "x": column(lambda: dice.randrange(-8, 40) / 4, pa.float64()),
        "m": column(lambda: decimal.Decimal(dice.randrange(-300, 900)) / 100, pa.decimal128(12, 2)),
        "s": column(lambda: dice.choice(["", "a", "ab", "b", "ba", "größe"]), pa.string()),
        "d": column(lambda: datetime.date(2023, 12, 1) + datetime.timedelta(dice.randrange(100)), pa.date32()),
    }
    return pa.table(columns)


class Queries:
    """A scope is a list of the aliases of tables, which all have the same columns. The last is the innermost."""

    def __init__(self, dice):
        self.dice, self.aliases = dice, 0

    def pick(self, *options):
        chosen = self.dice.choice(options)
        return chosen() if callable(chosen) else chosen

    def alias(self):
        self.aliases += 1
        return f"t{self.aliases}"

    def column(self, scope, kind=None):
        return f"{self.pick(*scope)}.{self.pick(*KINDS[kind or self.pick(*KINDS)])}"

    def value(self, scope, kind):
        own = self.column(scope, kind)
        other = {
            "number": [f"({own} + {self.column(scope, kind)})", f"EXTRACT(day FROM {self.column(scope, 'date')})"],
            "date": [f"CAST({own} + INTERVAL 1 MONTH AS DATE)", f"CAST(date_trunc('week', {own}) AS DATE)"],
            "text": [f"substr({own}, 1, 1)", f"concat({own}, 'a')"],
            "money": [f"({own} * 2)"],
        }
        return self.pick(own, own, own, f"coalesce({own}, {self.column(scope, kind)})", *other.get(kind, []))

    def comparison(self, left, right):
        kind = self.pick("number", "number", *KINDS)
        op = self.pick("=", "=", "=", "<", ">=", "<>", "IS NOT DISTINCT FROM")
        return f"({self.value(left, kind)} {op} {self.value(right, kind)})"

    def condition(self, scope, depth):
        own = scope[-1:]
        options = [
            lambda: f"{self.column(own, 'number')} {self.pick('<', '>', '<>')} {self.dice.randrange(6)}",
            lambda: f"{self.column(own, 'text')} LIKE '{self.pick('a%', '%a', '%b%', '_')}'",
            lambda: f"{self.column(own, 'date')} < DATE '2024-01-01' + INTERVAL {self.dice.randrange(40)} DAY",
            lambda: f"{self.column(own)} IS NOT NULL",
            lambda: f"({self.condition(scope, 0)} OR {self.condition(scope, depth)})",
        ]
        kind = self.pick(*KINDS)
        nested = [
            lambda: f"{self.pick('', 'NOT ')}EXISTS ({self.rows(scope, kind, depth - 1)})",
            lambda: (
                f"{self.value(own, kind)} {self.pick('IN', 'NOT IN', '< ANY', '>= ALL')} ({self.rows(scope, kind, depth - 1)})"
            ),
            lambda: f"{self.value(own, kind)} {self.pick('<=', '=')} {self.scalar(scope, kind, depth - 1)}",
        ]
        return self.pick(*options, *(nested * 2 if depth > 0 else []))

    def source(self, scope, depth):
        """FROM and WHERE, and the aliases that they add."""
        own = [self.alias()]
        text = f"{self.pick('b', 'c')} {own[0]}"
        if self.dice.random() < 0.3:
            own.append(self.alias())
            text += f" {self.pick('', '', 'LEFT', 'FULL')} JOIN {self.pick('b', 'c')} {own[1]} ON {self.equality(own)}"
        conditions = [self.comparison(scope, own) for _ in range(self.pick(0, 1, 1, 1, 2))]
        conditions += [self.condition(scope + own, depth)] if self.dice.random() < 0.5 else []
        return f"FROM {text} WHERE {' AND '.join(conditions or ['true'])}", own

    def equality(self, aliases):
        kinds = [self.pick("number", *KINDS) for _ in range(self.pick(1, 1, 2))]
        return " AND ".join(f"{self.column(aliases[:-1], kind)} = {self.column(aliases[-1:], kind)}" for kind in kinds)

    def aggregate(self, scope, kind, over=""):
        value, measure = self.value(scope, kind), self.column(scope, self.pick("number", "float"))
        options = [f"min({value})", f"max({value})", f"quantile_disc({value}, {self.pick(0, 0.25, 0.5, 1)})"]
        if kind == "number":
            options += ["count(*)", f"count({self.column(scope)})", f"sum({value})"]
            options += [] if over else [f"count(DISTINCT {self.column(scope)})"]
        elif kind == "money":
            options += [f"sum({value})"] * 2
        elif kind == "float":
            options += [f"sum({value})", f"median({measure})", f"quantile_cont({value}, 0.25)"]
        condition = f" FILTER (WHERE {self.condition(scope, 0)})" if self.dice.random() < 0.15 else ""
        return self.pick(*options) + condition + over

    def statistic(self, scope, over=""):
        x, y = (self.column(scope, self.pick("number", "float")) for _ in range(2))
        return (
            self.pick(f"avg({x})", f"var_samp({x})", f"stddev_pop({x})", f"covar_pop({x}, {y})", f"corr({x}, {y})")
            + over
        )

    def rows(self, scope, kind, depth):
        """A subquery of one column."""
        source, own = self.source(scope, depth)
        value, order = self.value(own, kind), ", ".join(f"{alias}.id" for alias in own)
        operation = self.pick("UNION ALL", "UNION", "INTERSECT", "EXCEPT ALL", "INTERSECT ALL")
        return self.pick(
            f"SELECT {value} {source}",
            f"SELECT {value} {source}",
            f"SELECT DISTINCT {self.value(scope + own, kind)} {source}",
            f"SELECT {self.aggregate(own, kind)} {source} GROUP BY {self.column(own)} HAVING count(*) > 1",
            f"SELECT {value} {source} ORDER BY 1 DESC LIMIT 2 OFFSET {self.pick(0, 1)}",
            f"SELECT lag({value}) OVER (ORDER BY {order}) {source}",
            lambda: f"SELECT {value} {source} {operation} ({self.rows(scope, kind, 0)})",
        )

    def scalar(self, scope, kind, depth):
        source, own = self.source(scope, depth)
        total = self.aggregate(own, kind)
        return self.pick(
            f"(SELECT {total} {source})",
            f"(SELECT {total} {source} HAVING count(*) < 3)",
            f"(SELECT coalesce({total}, {self.column(scope, kind)}) {source})",
            f"(SELECT {self.value(own, kind)} {source} ORDER BY 1 LIMIT 1)",
        )

    def window(self, scope):
        partition = self.pick(
            "", f"PARTITION BY {self.column(scope)}", f"PARTITION BY {self.column(scope)}, {self.column(scope)}"
        )
        kind, direction = self.pick(*KINDS), self.pick("", " DESC") + self.pick("", " NULLS FIRST", " NULLS LAST")
        peers = f"{partition} ORDER BY {self.column(scope, kind)}{direction}"
        total = peers + "".join(f", {alias}.id" for alias in scope)

        def frame(unit, distance):
            bounds = ["UNBOUNDED PRECEDING", f"{distance(3)} PRECEDING", f"{distance(1)} PRECEDING", "CURRENT ROW"]
            bounds += [f"{distance(1)} FOLLOWING", f"{distance(2)} FOLLOWING", "UNBOUNDED FOLLOWING"]
            start = self.dice.randrange(6)
            return f"{unit} BETWEEN {bounds[start]} AND {bounds[self.dice.randrange(max(start, 1), 7)]}"

        rows = f"{total} {frame('ROWS', str)}"
        frames = [partition, peers, rows, f"{peers} {frame('GROUPS', str)}"]
        if kind != "text":
            frames.append(f"{peers} {frame('RANGE', (lambda days: f'INTERVAL {days} DAY') if kind == 'date' else str)}")
        over, own = f" OVER ({self.pick(*frames)})", self.pick(*KINDS)
        value, nulls = self.value(scope, own), self.pick("", "", " IGNORE NULLS")
        return self.pick(
            lambda: self.aggregate(scope, own, over),
            lambda: self.aggregate(scope, own, over),
            lambda: self.statistic(scope, over),
            f"{self.pick('rank', 'dense_rank', 'percent_rank', 'cume_dist')}() OVER ({peers})",
            f"{self.pick('row_number()', 'ntile(3)', 'ntile(50)')} OVER ({total})",
            f"{self.pick('lag', 'lead')}({value}{self.pick('', ', 2', f', 1, {self.column(scope, own)}')}{nulls}) OVER ({total})",
            f"{self.pick(f'first_value({value}', f'last_value({value}', f'nth_value({value}, 2')}{nulls}) OVER ({rows})",
        )

    def query(self, is_large):
        scope, kind, depth = [self.alias()], self.pick(*KINDS), 1 if is_large else 2
        source = f"a {scope[0]}"
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            scope.append(self.alias())
            on = f"{scope[-1]}.id = {self.column(scope[:-1], 'number')}" if is_large else self.equality(scope)
            source += f" {self.pick('', '', 'LEFT', 'RIGHT')} JOIN {self.pick('b', 'c')} {scope[-1]} ON {on}"
        conditions = [
            self.condition(self.dice.sample(scope, len(scope)), self.pick(0, depth))
            for _ in range(self.pick(0, 1, 1, 3))
        ]
        source = f"FROM {source} WHERE {' AND '.join(conditions or ['true'])}"
        (a, b), total = (
            self.dice.sample([f"{alias}.{name}" for alias in scope for name in ["id", *"knxmsd", "far"]], 2),
            self.aggregate(scope, kind),
        )
        sets = self.pick(
            f"ROLLUP ({a}, {b})", f"CUBE ({a}, {b})", f"GROUPING SETS (({a}), ({b}), ())", f"{a}, ROLLUP ({b})"
        )
        shared = f"WITH w AS (SELECT {a} AS g, {total} AS v {source} GROUP BY 1)"
        return self.pick(
            lambda: f"SELECT {scope[0]}.id, {self.window(scope)} AS v, {self.window(scope)} AS w {source}",
            lambda: f"SELECT {scope[0]}.id, {self.window(scope)} AS v {source} QUALIFY rank() OVER (ORDER BY {a}) < 9",
            lambda: f"SELECT {scope[0]}.id, {self.scalar(scope, kind, depth - 1)} AS v {source}",
            lambda: f"SELECT {a}, {b}, {total} AS v, {self.statistic(scope)} AS w {source} GROUP BY 1, 2",
            lambda: f"SELECT {a}, {b}, {total} AS v, GROUPING({a}, {b}) AS w {source} GROUP BY {sets}",
            lambda: f"SELECT {a}, sum(sum({scope[0]}.m)) OVER (ORDER BY {a}) AS v {source} GROUP BY 1",
            lambda: f"SELECT {a}, {b} {source} ORDER BY 1 DESC, 2 LIMIT 7",
            lambda: f"{shared} SELECT g, v FROM w WHERE v = (SELECT max(v) FROM w)",
            lambda: (
                f"SELECT t.id, v FROM a t {self.pick('', 'LEFT')} JOIN LATERAL ({self.rows(['t'], kind, 0)}) l(v) ON true WHERE t.id < 50"
            ),
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_sql_agrees_with_duckdb(seed):
    dice, compared = random.Random(seed), 0
    # Only a large table has its conditions tested in stages.
    is_large, spread = seed % 10 == 9, dice.choice(SPREADS)
    sizes = (
        [35_000, 12, 7]
        if is_large
        else [dice.choice([1, 25, 60]), dice.choice([0, 1, 9, 30, 30]), dice.choice([5, 14])]
    )
    tables = {name: table(dice, rows, spread) for name, rows in zip("abc", sizes, strict=True)}
    queries = [Queries(dice).query(is_large) for _ in range(8 if is_large else 30)]
    for query in queries:
        try:
            expected = theirs(query, tables)
        except (duckdb.NotImplementedException, duckdb.BinderException, duckdb.InternalException):
            continue
        print(query)
        assert_same(ours(query, tables), expected, query, is_ordered=query.endswith("LIMIT 7"))
        compared += 1
    assert compared >= 0.7 * len(queries)
