"""Runs a query here and in DuckDB."""

import decimal
import math

import daphne
import duckdb
import pyarrow as pa
import pytest


def rows_of(table):
    def plain(cell):
        is_number = isinstance(cell, (float, decimal.Decimal))
        return (None if math.isnan(cell) else float(cell)) if is_number else cell

    return [tuple(map(plain, row)) for row in zip(*(column.to_pylist() for column in table.columns), strict=True)]


def ours(query, tables):
    context = daphne.DaphneContext()
    for name, table in tables.items():
        context.from_arrow(table).registerView(name)
    return rows_of(context.sql(query).compute(asArrow=True))


def theirs(query, tables):
    peer = duckdb.connect(config={"default_null_order": "nulls_last_on_asc_first_on_desc", "threads": 1})
    for name, table in tables.items():
        peer.from_arrow(table).create(name)
    return rows_of(pa.table(peer.sql(query)))


def assert_same(found, expected, query, is_ordered):
    def key(row):
        return [(cell is None, round(cell, 5) if isinstance(cell, float) else cell) for cell in row]

    if not is_ordered:
        found, expected = sorted(found, key=key), sorted(expected, key=key)
    assert len(found) == len(expected), query
    for own, other in zip(found, expected, strict=True):
        close = (pytest.approx(cell, rel=1e-7, abs=1e-7) if isinstance(cell, float) else cell for cell in other)
        assert own == other or own == tuple(close), query


def assert_agrees(query, tables, is_ordered=True):
    assert_same(ours(query, tables), theirs(query, tables), query, is_ordered)
