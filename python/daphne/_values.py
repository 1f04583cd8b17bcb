"""Between other libraries' arrays, and the plain records that the native module takes and gives."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import Array, as_numpy, dense, supported
from ._tables import Table, from_arrow, from_pandas, to_arrow, to_pandas

# The types that need no converting.
_PLAIN = frozenset(map(np.dtype, ["f8", "f4", "i8", "i4", "i1", "u8", "u4", "u1"]))


@dataclass(slots=True)
class Cells:
    """A matrix. `cells` is row-major; with a `pattern`, it has the stored cells as a column."""

    cells: Array
    is_transposed: bool = False
    is_bool: bool = False
    # The cells are then positions among these.
    strings: list[str] | None = None
    # The length of a line, where each line starts, and the place of each entry in its line.
    pattern: tuple[int, Array, Array] | None = None


def _string(value: Any) -> str:
    if isinstance(value, str | bytes):
        return str(value) if isinstance(value, str) else value.decode()
    if value is None or isinstance(value, float) and np.isnan(value):
        raise TypeError("a matrix cannot hold a missing string, but a frame can; use from_pandas")
    raise TypeError(f"an array of objects must hold strings, not {type(value).__name__}; convert it with astype")


def from_array(given: Any) -> Cells:
    """A vector becomes a column, and further axes are joined with the second."""
    array = as_numpy(given)
    if array.ndim != 2:
        array = array.reshape(array.shape[0] if array.ndim else 1, int(np.prod(array.shape[1:], dtype=np.int64)))
    if array.dtype.kind in "USOT":
        known: dict[str, int] = {}
        positions = [known.setdefault(_string(value), len(known)) for value in array.flat]
        return Cells(np.array(positions, np.uint32).reshape(array.shape), strings=list(known))
    is_bool, is_transposed = array.dtype.kind == "b", array.flags.f_contiguous and not array.flags.c_contiguous
    array = array.view(np.uint8) if is_bool else array.astype(supported(array.dtype), copy=False)
    if is_bool and array.max(initial=0) > 1:
        # NumPy takes any byte but 0 for true.
        array = np.minimum(array, 1)
    return Cells(dense(array.T if is_transposed else array), is_transposed, is_bool)


def from_sparse(matrix: Any) -> Cells:
    if matrix.ndim != 2 or max(matrix.shape) >= 2**32:
        raise ValueError(f"a sparse matrix needs two axes, each shorter than 2^32, but has the shape {matrix.shape}")
    is_transposed = matrix.format == "csc"
    lines = matrix.T if is_transposed else matrix.tocsr()
    if not lines.has_canonical_format:
        lines = lines.copy()
        lines.sum_duplicates()
    places = dense(lines.indices[: lines.nnz])
    if places.size and not 0 <= places.min() <= places.max() < lines.shape[1]:
        raise ValueError("this sparse matrix has indices outside its shape")
    places = places.view(np.uint32) if places.itemsize == 4 else places.astype(np.uint32)
    stored, pattern = (
        from_array(lines.data[: lines.nnz]),
        (lines.shape[1], dense(lines.indptr.astype(np.int64)), places),
    )
    return Cells(stored.cells, is_transposed, stored.is_bool, pattern=pattern)


def _is_pandas(given: Any) -> bool:
    return "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)


def is_table(given: Any) -> bool:
    return _is_pandas(given) or hasattr(given, "column_names")


def from_anything(given: Any) -> Cells | Table:
    if type(given) is np.ndarray and 1 <= given.ndim <= 2 and given.dtype in _PLAIN and given.flags.carray:
        return Cells(given if given.ndim == 2 else given[:, None])
    if is_table(given):
        return from_pandas(given) if _is_pandas(given) else from_arrow(given)
    return from_sparse(given) if hasattr(given, "tocsr") else from_array(given)


def to_array(matrix: Cells, keeps_sparse: bool = False) -> Any:
    """NumPy's array or scalar, or SciPy's sparse array."""
    cells: Any = matrix.cells.view(np.bool_) if matrix.is_bool else matrix.cells
    if matrix.strings is not None:
        cells = np.array(matrix.strings, object)[cells]
    elif matrix.pattern is not None:
        length, starts, places = matrix.pattern
        stored, shape = cells[:, 0], (len(starts) - 1, length)
        if keeps_sparse:
            from scipy.sparse import csr_array

            cells = csr_array((stored, places.view(np.int32) if length < 2**31 else places, starts), shape)
        else:
            cells = np.zeros(shape, stored.dtype)
            cells[np.repeat(np.arange(shape[0]), np.diff(starts)), places] = stored
    return cells.T if matrix.is_transposed else cells if cells.ndim else cells[()]


def to_python(
    value: Cells | Table | str | list[tuple[str | None, Any]], keeps_sparse: bool, as_arrow: bool = False
) -> Any:
    """A list whose elements all have names of their own becomes a dict."""
    if isinstance(value, Cells):
        return to_array(value, keeps_sparse)
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        names, elements = [name for name, _ in value], [to_python(own, keeps_sparse, as_arrow) for _, own in value]
        return dict(zip(names, elements, strict=True)) if names and len({*names, None}) > len(names) else elements
    return to_arrow(value) if as_arrow else to_pandas(value)


def has_sparse(given: dict[str, Cells | Table]) -> bool:
    """Only then may a result be sparse, so that its type does not depend on the optimiser."""
    return any(isinstance(value, Cells) and value.pattern is not None for value in given.values())


def literal(value: Any) -> str:
    """A number or a string as DaphneDSL spells it."""
    if isinstance(value, str):
        return '"' + value.translate({ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("\r"): "\\r"}) + '"'
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer):
        if not -(2**63) <= int(value) < 2**64:
            raise OverflowError(f"{value} does not fit in 64 bits")
        return f"{value}u" if int(value) >= 2**63 else str(value)
    if isinstance(value, float | np.floating):
        return repr(float(value)) + ("f" if isinstance(value, np.float32) else "")
    raise TypeError(f"expected a number or a string, not {type(value).__name__}")
