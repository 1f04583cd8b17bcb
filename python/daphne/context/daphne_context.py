"""DaphneLib: lazy matrices, frames and scalars, with the interface of DAPHNE's Python library."""

from __future__ import annotations

import functools
import os
import secrets
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from .. import _control, _facts, _masks, _tables, _values
from .._arrays import as_numpy
from .._control import Callback
from .._facts import Form
from .._program import Value, open_blocks
from .._views import Views
from ..operator.nodes.frame import Frame
from ..operator.nodes.matrix import Matrix
from ..operator.nodes.scalar import Scalar
from ..operator.operation_node import Lazy, lazy

__all__ = ["DaphneContext", "Frame", "Matrix", "Scalar"]

Kind = TypeVar("Kind", bound=Lazy)
READ_OPTIONS = ("header", "sep", "decimal", "missing", "columns", "types")


def _reading(function: str, file: str | os.PathLike[str], options: dict[str, Any]) -> tuple[Any, ...]:
    """The template of the call, and its operands."""
    if unknown := options.keys() - READ_OPTIONS:
        raise TypeError(f"{function} has no option {min(unknown)!r}; its options are {', '.join(READ_OPTIONS)}")
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(given.get("types"), dict):
        given["types"] = [f"{label}: {own}" for label, own in given["types"].items()]
    return f"{function}({{}}{''.join(f', {name}={{}}' for name in given)})", os.fspath(file), *given.values()


class DaphneContext:
    """Makes lazy values. Nothing runs until one's `compute`, which optimises and fuses all that it depends on.

    Given data is never changed. Where its layout allows it is shared, so `compute` sees later writes to it. Otherwise,
    and with `shared_memory=False`, it is copied at once. `verbose` is accepted, and has nothing to say.
    """

    @functools.cached_property
    def _views(self) -> Views:
        return Views()

    def _own(self, node: Kind, **facts: Any) -> Kind:
        return node._with(views=weakref.ref(self._views), **facts)

    def _adopted(self, given: Iterable[Any]) -> list[Lazy]:
        """Arrays and tables become values of this context."""
        return [node if node._facts.views else self._own(node) for node in map(lazy, given)]

    def from_numpy(
        self, mat: Any, shared_memory: bool = True, verbose: bool = False, return_shape: bool = False
    ) -> Any:
        """A `Matrix`, and with `return_shape` the array's shape. A vector is a column, and further axes join the second."""
        array = as_numpy(mat)
        cells = _values.from_array(array if shared_memory else array.copy(order="K"))
        matrix = self._own(Matrix._holding(cells, Form.COLUMN if array.ndim == 1 else Form.MATRIX))
        return (matrix, array.shape) if return_shape else matrix

    def from_python(
        self, mat: Sequence[Any], shared_memory: bool = True, verbose: bool = False, return_shape: bool = False
    ) -> Any:
        """As `from_numpy`, of nested lists."""
        return self.from_numpy(np.array(mat), return_shape=return_shape)

    def from_pytorch(
        self, tensor: Any, shared_memory: bool = True, verbose: bool = False, return_shape: bool = False
    ) -> Any:
        """As `from_numpy`, of a PyTorch tensor on any device."""
        matrix = self.from_numpy(tensor.numpy(force=True), shared_memory)
        return (matrix, tensor.size()) if return_shape else matrix

    def from_tensorflow(
        self, tensor: Any, shared_memory: bool = True, verbose: bool = False, return_shape: bool = False
    ) -> Any:
        """As `from_numpy`, of a TensorFlow tensor."""
        matrix = self.from_numpy(tensor.numpy(), shared_memory)
        return (matrix, tensor.shape) if return_shape else matrix

    def from_dlpack(self, tensor: Any, return_shape: bool = False) -> Any:
        """As `from_numpy`, of anything in the CPU's memory that has `__dlpack__`."""
        return self.from_numpy(np.from_dlpack(tensor), return_shape=return_shape)

    def from_scipy(self, matrix: Any) -> Matrix:
        """A sparse matrix. CSR and CSC share their values; other formats become CSR."""
        return self._own(Matrix._holding(_values.from_sparse(matrix)))

    def from_pandas(
        self, df: Any, shared_memory: bool = True, verbose: bool = False, keepIndex: bool | None = None
    ) -> Frame:
        """Of a data frame or a series. An index that holds data becomes the last columns.

        With `keepIndex=True` any index becomes the first columns, and with `False` none is kept.
        """
        return self._own(Frame._holding(_tables.from_pandas(df if shared_memory else df.copy(), keepIndex)))

    def from_arrow(self, table: Any) -> Frame:
        """Of a table or a record batch, or anything else that has Arrow's stream interface."""
        return self._own(Frame._holding(_tables.from_arrow(table)))

    def readMatrix(self, file: str | os.PathLike[str], **options: Any) -> Matrix:
        """The matrix in a file, whose extension names its format. It takes the `options` of `readFrame`."""
        matrix = Matrix._of(*_reading("readMatrix", file, options))
        return self._own(matrix, meaning=_masks.BY_TYPE, origin=matrix._value)

    def readFrame(self, file: str | os.PathLike[str], **options: Any) -> Frame:
        """The frame in a file, whose extension names its format.

        The `options` are DaphneDSL's `header`, `sep`, `decimal`, `missing`, `columns` and `types`, which may be a
        dictionary by labels.
        """
        return self._own(Frame._of(*_reading("readFrame", file, options)))

    def fill(self, arg: Any, rows: Any, cols: Any) -> Matrix:
        """With `arg` in every cell."""
        cell, size = lazy(arg), (_facts.extent(rows), _facts.extent(cols))
        return self._own(Matrix._call("fill", cell, rows, cols), meaning=cell._facts.meaning, size=size)

    def seq(self, start: Any, end: Any, inc: Any = 1) -> Matrix:
        """The column from `start` up to and with `end`."""
        return self._own(Matrix._call("seq", start, end, inc), form=Form.COLUMN, size=(None, 1))

    def rand(
        self, rows: Any, cols: Any, min: Any = None, max: Any = None, sparsity: Any = 1, seed: Any = None
    ) -> Matrix:
        """Uniform from `min` to `max`, or 0.0 to 1.0. `sparsity` is the share of cells that are NOT 0.

        Without a seed each call gives other cells, which every `compute` then sees. With the seed -1, and inside a
        branch or a loop, they are drawn anew whenever it runs.
        """
        if seed is None:
            seed = secrets.randbits(32) if open_blocks()[-1] is None else -1
        bounds = 0.0 if min is None else min, 1.0 if max is None else max
        size = _facts.extent(rows), _facts.extent(cols)
        return self._own(Matrix._call("rand", rows, cols, *bounds, sparsity, seed), size=size)

    def sample(self, range: Any, size: Any, withReplacement: bool, seed: Any = -1) -> Matrix:
        """A column of `size` random values below `range`."""
        drawn = Matrix._call("sample", range, size, withReplacement, seed)
        return self._own(drawn, form=Form.COLUMN, size=(_facts.extent(size), 1))

    def diagMatrix(self, arg: Any) -> Matrix:
        """With the column `arg` on its diagonal."""
        column = lazy(arg)
        return self._own(Matrix._call("diagMatrix", column)._from_cells_of(column))

    def createFrame(self, columns: Sequence[Any], labels: Sequence[Any] | None = None) -> Frame:
        """Of single columns. The default labels are `col_0`, `col_1` and so on."""
        given = list(map(lazy, columns))
        return self._own(Frame._call("createFrame", *given, *(labels or []))._meaning(_masks.either, *given))

    def sql(self, query: str) -> Frame:
        """The result of a query on those frames of this context that `Frame.registerView` has named so far."""
        return self._own(Frame(Value(self._views.query(query))))

    def logical_and(self, left_operand: Any, right_operand: Any) -> Scalar:
        """1 if neither is 0."""
        return Scalar._of("{} && {}", left_operand, right_operand)._as_mask()

    def logical_or(self, left_operand: Any, right_operand: Any) -> Scalar:
        """0 if both are 0."""
        return Scalar._of("{} || {}", left_operand, right_operand)._as_mask()

    def cond(
        self, input_nodes: Iterable[Any], pred: Callback, then_fn: Callback, else_fn: Callback | None = None
    ) -> tuple[Any, ...]:
        """`then_fn(*input_nodes)` if `pred()` holds, and else `else_fn(*input_nodes)` or the inputs themselves."""
        return _control.branch(self._adopted(input_nodes), pred, then_fn, else_fn)

    def for_loop(
        self, input_nodes: Iterable[Any], callback: Callback, start: Any, end: Any, step: Any = None
    ) -> tuple[Any, ...]:
        """Repeats `values = callback(*values, i)` for `i` from `start` up to and with `end`."""
        return _control.count(self._adopted(input_nodes), callback, [start, end, *([] if step is None else [step])])

    def while_loop(self, input_nodes: Iterable[Any], cond: Callback, callback: Callback) -> tuple[Any, ...]:
        """Repeats `values = callback(*values)` while `cond(*values)` holds."""
        return _control.repeat(self._adopted(input_nodes), cond, callback, tests_first=True)

    def do_while_loop(self, input_nodes: Iterable[Any], cond: Callback, callback: Callback) -> tuple[Any, ...]:
        """As `while_loop`, but at least once."""
        return _control.repeat(self._adopted(input_nodes), cond, callback, tests_first=False)

    def function(self, callback: Callback) -> Callable[..., tuple[Any, ...]]:
        """A function of lazy values that always gives a tuple. It is traced at each call, so it needs no type hints."""

        @functools.wraps(callback)
        def traced(*arguments: Any) -> tuple[Any, ...]:
            return _control.call(callback, self._adopted(arguments))

        return traced
