"""Lazy matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import _facts, _masks
from ..._facts import Form
from ..._program import CHOICE
from ..broadcasting import as_row, cell_by_cell, product
from ..cellwise import Cellwise
from ..indexing import assigned, select
from ..operation_node import Lazy, lazy
from ..shapes import Shaped, cast
from .scalar import Scalar


def _aggregate(name: str, keeps_masks: bool = False) -> Callable[..., Any]:
    def method(self: Matrix, axis: int | None = None) -> Any:
        result: Lazy = Scalar._call(name, self) if axis is None else Matrix._call(name, self, axis)
        rows, columns = self._facts.size
        if _facts.extent(axis) == 0:
            result = result._with(form=Form.COLUMN, size=(rows, 1))
        elif _facts.extent(axis) == 1:
            result = result._with(size=(1, columns))
        return result._from_cells_of(self) if keeps_masks else result

    method.__doc__ = f"`{name}` of all cells; or as in DaphneDSL, of each row for the axis 0 and of each column for 1."
    return method


def _along_columns(name: str, keeps_masks: bool = False) -> Callable[..., Matrix]:
    def method(self: Matrix) -> Matrix:
        result = Matrix._call(name, self)._shaped_as(self)
        return result._from_cells_of(self) if keeps_masks else result

    method.__doc__ = f"DaphneDSL's `{name}`."
    return method


def _outer(name: str, rule: _masks.Rule | None = None) -> Callable[..., Matrix]:
    def method(self: Matrix, other: Any) -> Matrix:
        other = lazy(other)
        result = Matrix._call(name, self, as_row(other) if other._facts.form is Form.FLAT else other)
        return result._meaning(rule, self, other) if rule else result

    method.__doc__ = f"DaphneDSL's `{name}` of it and `other`."
    return method


def _mask(*_: _masks.Roles) -> _masks.Roles:
    return _masks.MASK


def _pair(key: Any) -> tuple[Any, Any]:
    if not isinstance(key, tuple) or len(key) != 2:
        raise TypeError("a matrix takes two indices, as in X[0, :]")
    return key


class Matrix(Cellwise, Shaped):
    """A matrix that is not computed yet. An operand may also be a number or an array."""

    def __matmul__(self, other: Any) -> Matrix:
        return product(Matrix, self, lazy(other))

    def __rmatmul__(self, other: Any) -> Matrix:
        return product(Matrix, lazy(other), self)

    def __getitem__(self, key: Any) -> Matrix:
        """Each of the two indices is a position, a slice, a column of positions, or a mask. The result is always a matrix.

        A negative position counts from the end. A mask is a row or a column that NumPy would hold as booleans.
        """
        return select(self, *_pair(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        """What was made from it before keeps the former cells, and so does an array that it came from."""
        self._value = assigned(self, *_pair(key), lazy(value))
        # The new cells may have widened its type.
        self._facts = self._with(contents="")._facts

    sum = _aggregate("sum")
    aggMin = _aggregate("aggMin", keeps_masks=True)
    aggMax = _aggregate("aggMax", keeps_masks=True)
    mean = _aggregate("mean")
    var = _aggregate("var")
    stddev = _aggregate("stddev")
    idxMin = _aggregate("idxMin")
    idxMax = _aggregate("idxMax")
    reverse = _along_columns("reverse", keeps_masks=True)
    cumSum = _along_columns("cumSum")
    cumProd = _along_columns("cumProd")
    cumMin = _along_columns("cumMin", keeps_masks=True)
    cumMax = _along_columns("cumMax", keeps_masks=True)
    outerAdd = _outer("outerAdd", _masks.both)
    outerSub = _outer("outerSub")
    outerMul = _outer("outerMul", _masks.both)
    outerDiv = _outer("outerDiv")
    outerPow = _outer("outerPow")
    outerLog = _outer("outerLog")
    outerMod = _outer("outerMod")
    outerMin = _outer("outerMin", _masks.promoted)
    outerMax = _outer("outerMax", _masks.promoted)
    outerAnd = _outer("outerAnd", _mask)
    outerOr = _outer("outerOr", _mask)
    outerXor = _outer("outerXor", _mask)
    outerConcat = _outer("outerConcat")
    outerEq = _outer("outerEq", _mask)
    outerNeq = _outer("outerNeq", _mask)
    outerLt = _outer("outerLt", _mask)
    outerLe = _outer("outerLe", _mask)
    outerGt = _outer("outerGt", _mask)
    outerGe = _outer("outerGe", _mask)

    def t(self) -> Matrix:
        """The transpose."""
        return Matrix._call("t", self)._from_cells_of(self)._with(size=self._facts.size[::-1])

    def diagVector(self) -> Matrix:
        """The diagonal, as a column."""
        return Matrix._call("diagVector", self)._from_cells_of(self)._with(form=Form.COLUMN)

    def solve(self, other: Any) -> Matrix:
        """`x` with `self @ x == other`."""
        other = lazy(other)
        solution = Matrix._call("solve", self, other)._like(other, "may_be_reshaped")
        return solution._with(form=max(other._facts.form, Form.COLUMN))

    def reshape(self, numRows: Any, numCols: Any) -> Matrix:
        """The same cells, row by row, in another shape."""
        size = (_facts.extent(numRows), _facts.extent(numCols))
        return Matrix._call("reshape", self, numRows, numCols)._from_cells_of(self)._with(size=size)

    def lowerTri(self, diag: bool, values: bool) -> Matrix:
        """The cells below the diagonal, and on it with `diag`. Without `values` they become 1."""
        return Matrix._call("lowerTri", self, diag, values)._from_cells_of(self)._like(self, "size")

    def upperTri(self, diag: bool, values: bool) -> Matrix:
        """As `lowerTri`, above the diagonal."""
        return Matrix._call("upperTri", self, diag, values)._from_cells_of(self)._like(self, "size")

    def replace(self, pattern: Any, replacement: Any) -> Matrix:
        """With `replacement` wherever it has `pattern`."""
        return Matrix._call("replace", self, pattern, replacement)._shaped_as(self)._like(self, "meaning", "origin")

    def oneHot(self, info: Any = None, *, other: Any = None) -> Matrix:
        """Each column as the number of 0/1 columns that the row `info`, or `other`, gives. -1 keeps it, and 0 drops it."""
        return Matrix._call("oneHot", self, other if info is None else info)

    def bin(self, numBins: Any, Min: Any = None, Max: Any = None) -> Matrix:
        """The number of each cell's bin, among equal ones from `Min` to `Max`, or over the range of the cells."""
        if (Min is None) != (Max is None):
            raise ValueError("`bin` takes both Min and Max, or neither")
        return Matrix._call("bin", self, numBins, *([] if Min is None else [Min, Max]))._shaped_as(self)

    def ifElse(self, thenVal: Any, elseVal: Any) -> Any:
        """`thenVal` where a cell is not 0, and `elseVal` elsewhere."""
        arms = lazy(thenVal), lazy(elseVal)
        return cell_by_cell(CHOICE, self, *arms)._meaning(_masks.promoted, *arms)

    def asType(self, dtype: str | None = None, vtype: str | None = None) -> Any:
        """As a "matrix", a "frame" or a "scalar", or with another value type such as "f32", or both."""
        from .frame import Frame

        kinds: dict[str | None, type[Lazy]] = {None: Matrix, "matrix": Matrix, "frame": Frame, "scalar": Scalar}
        if dtype not in kinds or dtype is None and vtype is None:
            raise ValueError('`asType` takes a dtype of "matrix", "frame" or "scalar", or a vtype, or both')
        result = kinds[dtype]._call(cast(dtype, vtype), self)._shaped_as(self)
        return result._as_mask() if vtype == "bool" else result if vtype else result._like(self, "meaning", "origin")
