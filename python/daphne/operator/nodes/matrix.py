"""Lazy matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._program import Value, statement
from ..cellwise import Cellwise
from ..operation_node import Lazy, is_literal, lazy, operand
from ..shapes import Shaped, cast
from .scalar import Scalar


def _aggregate(name: str) -> Callable[..., Any]:
    def method(self: Matrix, axis: int | None = None) -> Any:
        return Scalar._call(name, self) if axis is None else Matrix._call(name, self, axis)

    method.__doc__ = f"`{name}` of all cells; or as in DaphneDSL, of each row for the axis 0 and of each column for 1."
    return method


def _builtin(name: str) -> Callable[..., Matrix]:
    def method(self: Matrix) -> Matrix:
        return Matrix._call(name, self)

    method.__doc__ = f"DaphneDSL's `{name}`."
    return method


def _with_other(name: str) -> Callable[..., Matrix]:
    def method(self: Matrix, other: Any) -> Matrix:
        return Matrix._call(name, self, other)

    method.__doc__ = f"DaphneDSL's `{name}` of it and `other`."
    return method


def _indices(key: Any) -> list[Any]:
    if not isinstance(key, tuple) or len(key) != 2:
        raise TypeError("a matrix takes two indices, as in X[0, :]")
    if any(isinstance(index, slice) and index.step is not None for index in key):
        raise TypeError("a slice of a matrix has no step; index with a column of positions")
    return [index if isinstance(index, slice) or is_literal(index) else lazy(index) for index in key]


def _is_mask(index: Any) -> bool:
    return isinstance(index, Matrix) and index._value.is_mask


def _selection(*indices: Any) -> tuple[str, list[Any]]:
    """With its operands."""
    bounds = [[index.start, index.stop] if isinstance(index, slice) else [index] for index in indices]
    templates = [":".join("" if bound is None else "{}" for bound in own) for own in bounds]
    return f"[{', '.join(templates)}]", [bound for own in bounds for bound in own if bound is not None]


class Matrix(Cellwise, Shaped):
    """A matrix that is not computed yet. An operand may also be a number or an array."""

    # Indexing has no end that Python could find.
    __iter__ = None

    def __matmul__(self, other: Any) -> Matrix:
        return Matrix._of("{} @ {}", self, other)

    def __rmatmul__(self, other: Any) -> Matrix:
        return Matrix._of("{} @ {}", other, self)

    def __getitem__(self, key: Any) -> Matrix:
        """Each of the two indices is a position, a slice, a column of positions, or a mask. The result is always a matrix.

        A negative position counts from the end. A mask is a column of booleans, or the result of a comparison.
        """
        (rows, columns), chosen = _indices(key), self
        if _is_mask(rows):
            chosen, rows = Matrix._of("{}[[{}, ]]", chosen, rows), slice(None)
        if _is_mask(columns):
            chosen, columns = Matrix._of("{}[[, {}]]", chosen, columns.reshape(columns.ncell(), 1)), slice(None)
        selection, operands = _selection(rows, columns)
        return Matrix._of("{}" + selection, chosen, *operands)

    def __setitem__(self, key: Any, value: Any) -> None:
        """What was made from it before keeps the former cells, and so does an array that it came from."""
        indices = _indices(key)
        if any(map(_is_mask, indices)):
            raise TypeError("cells cannot be assigned through a mask; use mask.ifElse(new, old)")
        selection, operands = _selection(*indices)
        template = f"{{name}} = {{}}; {{name}}{selection} = {{}};"
        self._value = Value(statement(template, list(map(operand, [self, *operands, value]))))

    sum = _aggregate("sum")
    aggMin = _aggregate("aggMin")
    aggMax = _aggregate("aggMax")
    mean = _aggregate("mean")
    var = _aggregate("var")
    stddev = _aggregate("stddev")
    idxMin = _aggregate("idxMin")
    idxMax = _aggregate("idxMax")
    t = _builtin("t")
    reverse = _builtin("reverse")
    diagVector = _builtin("diagVector")
    cumSum = _builtin("cumSum")
    cumProd = _builtin("cumProd")
    cumMin = _builtin("cumMin")
    cumMax = _builtin("cumMax")
    solve = _with_other("solve")
    outerAdd = _with_other("outerAdd")
    outerSub = _with_other("outerSub")
    outerMul = _with_other("outerMul")
    outerDiv = _with_other("outerDiv")
    outerPow = _with_other("outerPow")
    outerLog = _with_other("outerLog")
    outerMod = _with_other("outerMod")
    outerMin = _with_other("outerMin")
    outerMax = _with_other("outerMax")
    outerAnd = _with_other("outerAnd")
    outerOr = _with_other("outerOr")
    outerXor = _with_other("outerXor")
    outerConcat = _with_other("outerConcat")
    outerEq = _with_other("outerEq")
    outerNeq = _with_other("outerNeq")
    outerLt = _with_other("outerLt")
    outerLe = _with_other("outerLe")
    outerGt = _with_other("outerGt")
    outerGe = _with_other("outerGe")

    def reshape(self, numRows: Any, numCols: Any) -> Matrix:
        """The same cells, row by row, in another shape."""
        return Matrix._call("reshape", self, numRows, numCols)

    def lowerTri(self, diag: bool, values: bool) -> Matrix:
        """The cells below the diagonal, and on it with `diag`. Without `values` they become 1."""
        return Matrix._call("lowerTri", self, diag, values)

    def upperTri(self, diag: bool, values: bool) -> Matrix:
        """As `lowerTri`, above the diagonal."""
        return Matrix._call("upperTri", self, diag, values)

    def replace(self, pattern: Any, replacement: Any) -> Matrix:
        """With `replacement` wherever it has `pattern`."""
        return Matrix._call("replace", self, pattern, replacement)

    def oneHot(self, info: Any = None, *, other: Any = None) -> Matrix:
        """Each column as the number of 0/1 columns that the row `info`, or `other`, gives. -1 keeps it, and 0 drops it."""
        return Matrix._call("oneHot", self, other if info is None else info)

    def bin(self, numBins: Any, Min: Any = None, Max: Any = None) -> Matrix:
        """The number of each cell's bin, among equal ones from `Min` to `Max`, or over the range of the cells."""
        if (Min is None) != (Max is None):
            raise ValueError("`bin` takes both Min and Max, or neither")
        return Matrix._call("bin", self, numBins, *([] if Min is None else [Min, Max]))

    def ifElse(self, thenVal: Any, elseVal: Any) -> Matrix:
        """`thenVal` where a cell is not 0, and `elseVal` elsewhere."""
        return Matrix._of("{} ? {} : {}", self, thenVal, elseVal)

    def asType(self, dtype: str | None = None, vtype: str | None = None) -> Any:
        """As a "matrix", a "frame" or a "scalar", or with another value type such as "f32", or both."""
        from .frame import Frame

        kinds: dict[str | None, type[Lazy]] = {None: Matrix, "matrix": Matrix, "frame": Frame, "scalar": Scalar}
        if dtype not in kinds or dtype is None and vtype is None:
            raise ValueError('`asType` takes a dtype of "matrix", "frame" or "scalar", or a vtype, or both')
        return kinds[dtype]._call(cast(dtype, vtype), self)
