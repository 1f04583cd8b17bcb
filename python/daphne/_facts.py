"""What tracing knows of a lazy value, beyond what its script says."""

from __future__ import annotations

import enum
import weakref
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from . import _masks
from ._program import Value
from ._tables import Table
from ._values import Cells, literal
from ._views import Views

Size: TypeAlias = tuple[int | None, int | None]


class Form(enum.IntEnum):
    """A cell-by-cell operation gives the greatest of its operands'."""

    # A one-dimensional operand. It is stored as a column, and becomes a row beside a matrix.
    FLAT = enum.auto()
    # A column that would have one axis in NumPy, and so pairs off with a one-dimensional operand.
    COLUMN = enum.auto()
    MATRIX = enum.auto()


@dataclass(frozen=True)
class Facts:
    meaning: _masks.Meaning = _masks.POSITIONS
    # For `BY_TYPE`: the frame or matrix that its cells come from, whose types still show booleans.
    origin: Value | None = None
    form: Form = Form.MATRIX
    # It has passed through a loop or a branch, which may have given a vector any other shape.
    may_be_reshaped: bool = False
    size: Size = (None, None)
    # For `repr`: a matrix's value type, or a frame's labels.
    contents: str = ""
    # It stands in the script in place of the variable, since only a literal takes on the type of an `f32` beside it.
    literal: str | None = None
    # Of its context. A result must not keep all the frames of a context alive.
    views: weakref.ref[Views] | None = None


def of_literal(given: Any) -> Facts:
    is_bool = isinstance(given, bool | np.bool_)
    meaning = _masks.MASK if is_bool else _masks.BIT if given in (0, 1) else _masks.POSITIONS
    # Unlike Python's float, NumPy's widens an `f32`.
    text = f"{'as.f64' if isinstance(given, np.float64) else ''}({literal(given)})"
    return Facts(meaning, size=(1, 1), contents=literal(given), literal=text)


def of_data(data: Cells | Table) -> Facts:
    if isinstance(data, Table):
        return Facts(size=data.stream.shape, contents=listed(data.stream.column_names))
    rows, columns = data.cells.shape if data.pattern is None else (len(data.pattern[1]) - 1, data.pattern[0])
    cells = "bool" if data.is_bool else "str" if data.strings is not None else data.cells.dtype.name
    return Facts(
        _masks.MASK if data.is_bool else _masks.POSITIONS,
        size=(columns, rows) if data.is_transposed else (rows, columns),
        contents=cells if data.pattern is None else f"sparse {cells}",
    )


def listed(labels: list[str]) -> str:
    shown = 12
    return f"[{', '.join([*map(repr, labels[:shown]), *['...'] * (len(labels) > shown)])}]"


def extent(given: Any) -> int | None:
    return int(given) if isinstance(given, int | np.integer) and given >= 0 else None


def side_by_side(left: Size, right: Size) -> Size:
    if left[0] != right[0] or left[1] is None or right[1] is None:
        return None, None
    return left[0], left[1] + right[1]


def broadcast(sizes: list[Size]) -> Size:
    def common(extents: set[int | None]) -> int | None:
        longer = extents - {1}
        return 1 if not longer else longer.pop() if len(longer) == 1 else None

    return common({rows for rows, _ in sizes}), common({columns for _, columns in sizes})
