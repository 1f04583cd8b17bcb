"""DaphneLib: lazy matrices, frames and scalars, with the interface of DAPHNE's Python library."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import _control, _tables, _values
from .._arrays import as_numpy
from .._control import Callback
from .._program import Value, statement, views
from ..operator.nodes.frame import Frame
from ..operator.nodes.matrix import Matrix
from ..operator.nodes.scalar import Scalar
from ..operator.operation_node import lazy

__all__ = ["DaphneContext", "Frame", "Matrix", "Scalar"]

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

    def from_numpy(
        self, mat: Any, shared_memory: bool = True, verbose: bool = False, return_shape: bool = False
    ) -> Any:
        """A `Matrix`, and with `return_shape` the array's shape. A vector is a column, and further axes join the second."""
        array = as_numpy(mat)
        matrix = Matrix._holding(_values.from_array(array if shared_memory else array.copy(order="K")))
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
        """As `from_numpy`, of anything in the processor's memory that has `__dlpack__`."""
        return self.from_numpy(np.from_dlpack(tensor), return_shape=return_shape)

    def from_scipy(self, matrix: Any) -> Matrix:
        """A sparse matrix. CSR and CSC share their values; other formats become CSR."""
        return Matrix._holding(_values.from_sparse(matrix))

    def from_pandas(
        self, df: Any, shared_memory: bool = True, verbose: bool = False, keepIndex: bool | None = None
    ) -> Frame:
        """Of a data frame or a series. An index that holds data becomes the last columns.

        With `keepIndex=True` any index becomes the first columns, and with `False` none is kept.
        """
        return Frame._holding(_tables.from_pandas(df if shared_memory else df.copy(), keepIndex))

    def from_arrow(self, table: Any) -> Frame:
        """Of a table or a record batch, or anything else that has Arrow's stream interface."""
        return Frame._holding(_tables.from_arrow(table))

    def readMatrix(self, file: str | os.PathLike[str], **options: Any) -> Matrix:
        """The matrix in a file, whose extension names its format. It takes the `options` of `readFrame`."""
        return Matrix._of(*_reading("readMatrix", file, options))

    def readFrame(self, file: str | os.PathLike[str], **options: Any) -> Frame:
        """The frame in a file, whose extension names its format.

        The `options` are DaphneDSL's `header`, `sep`, `decimal`, `missing`, `columns` and `types`, which may be a
        dictionary by labels.
        """
        return Frame._of(*_reading("readFrame", file, options))

    def fill(self, arg: Any, rows: Any, cols: Any) -> Matrix:
        """With `arg` in every cell."""
        return Matrix._call("fill", arg, rows, cols)

    def seq(self, start: Any, end: Any, inc: Any = 1) -> Matrix:
        """The column from `start` up to and with `end`."""
        return Matrix._call("seq", start, end, inc)

    def rand(self, rows: Any, cols: Any, min: Any = None, max: Any = None, sparsity: Any = 0, seed: Any = 0) -> Matrix:
        """Uniform from `min` to `max`, or 0.0 to 1.0. `sparsity` is the share of cells that are NOT 0. The seed -1 is random."""
        return Matrix._call(
            "rand", rows, cols, 0.0 if min is None else min, 1.0 if max is None else max, sparsity, seed
        )

    def sample(self, range: Any, size: Any, withReplacement: bool, seed: Any = -1) -> Matrix:
        """A column of `size` random values below `range`."""
        return Matrix._call("sample", range, size, withReplacement, seed)

    def diagMatrix(self, arg: Any) -> Matrix:
        """With the column `arg` on its diagonal."""
        return Matrix._call("diagMatrix", arg)

    def createFrame(self, columns: Sequence[Any], labels: Sequence[Any] | None = None) -> Frame:
        """Of single columns. The default labels are `col_0`, `col_1` and so on."""
        return Frame._call("createFrame", *columns, *(labels or []))

    def sql(self, query: str) -> Frame:
        """The result of a query on the frames that `Frame.registerView` has named so far."""
        named = [
            view for view in views().items() if re.search(rf"(?<!\w){re.escape(view[0])}(?!\w)", query, re.IGNORECASE)
        ]
        template = "registerView({}, {}); " * len(named) + "{name} = sql({});"
        operands = [part for name, frame in named for part in (_values.literal(name), frame)]
        return Frame(Value(statement(template, [*operands, _values.literal(query)])))

    def logical_and(self, left_operand: Any, right_operand: Any) -> Scalar:
        """1 if neither is 0."""
        return Scalar._of("{} && {}", left_operand, right_operand)

    def logical_or(self, left_operand: Any, right_operand: Any) -> Scalar:
        """0 if both are 0."""
        return Scalar._of("{} || {}", left_operand, right_operand)

    def cond(
        self, input_nodes: Iterable[Any], pred: Callback, then_fn: Callback, else_fn: Callback | None = None
    ) -> tuple[Any, ...]:
        """`then_fn(*input_nodes)` if `pred()` holds, and else `else_fn(*input_nodes)` or the inputs themselves."""
        return _control.branch(input_nodes, pred, then_fn, else_fn)

    def for_loop(
        self, input_nodes: Iterable[Any], callback: Callback, start: Any, end: Any, step: Any = None
    ) -> tuple[Any, ...]:
        """Repeats `values = callback(*values, i)` for `i` from `start` up to and with `end`."""
        return _control.count(input_nodes, callback, [start, end, *([] if step is None else [step])])

    def while_loop(self, input_nodes: Iterable[Any], cond: Callback, callback: Callback) -> tuple[Any, ...]:
        """Repeats `values = callback(*values)` while `cond(*values)` holds."""
        return _control.repeat(input_nodes, cond, callback, tests_first=True)

    def do_while_loop(self, input_nodes: Iterable[Any], cond: Callback, callback: Callback) -> tuple[Any, ...]:
        """As `while_loop`, but at least once."""
        return _control.repeat(input_nodes, cond, callback, tests_first=False)

    def function(self, callback: Callback) -> Callable[..., tuple[Any, ...]]:
        """A function of lazy values that always gives a tuple. It is traced at each call, so it needs no type hints."""

        @functools.wraps(callback)
        def traced(*arguments: Any) -> tuple[Any, ...]:
            return _control.results_of(callback(*map(lazy, arguments)))

        return traced
