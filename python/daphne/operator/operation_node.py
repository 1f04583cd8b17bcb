"""What all lazy values and effects share: being computed and tuned."""

from __future__ import annotations

import dataclasses
import time
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .. import _native, _program, _values
from .._program import Operation, Value
from .._tables import Table
from .._tuning import Budget, Report, search

if TYPE_CHECKING:
    from typing_extensions import Self

Kind = TypeVar("Kind", bound="Lazy")
FILE = "<DaphneLib>"


class OperationNode:
    """Something that happens when it is computed, such as printing."""

    def __init__(self, value: Value) -> None:
        self._value = value

    def _last(self) -> Operation:
        return _program.statement("", [self._value])

    def script(self) -> str:
        """The DaphneDSL that `compute` runs."""
        return _program.script(self._last())[0]

    def compute(
        self,
        type: str = "shared memory",
        verbose: bool = False,
        asTensorFlow: bool = False,
        asPyTorch: bool = False,
        shape: Any = None,
        useIndexColumn: bool = False,
        asArrow: bool = False,
    ) -> Any:
        """Optimises and runs all that it depends on, anew at each call.

        A matrix gives a NumPy array, or SciPy's if it is sparse and so was an input, or the tensor that is asked for, in
        `shape`. A frame gives pandas' or Arrow's; with `useIndexColumn`, its column "index" becomes the index. Data
        never goes through files, whichever `type` is given.
        """
        if type not in ("shared memory", "files"):
            raise ValueError(f'`type` is "shared memory" or "files", not {type!r}')
        start, (text, given) = time.perf_counter(), _program.script(self._last())
        sent = _native.run_script(FILE, text, [], given).get("result")
        keeps_sparse = _values.has_sparse(given) and not (asTensorFlow or asPyTorch)
        result = None if sent is None else _values.to_python(sent, keeps_sparse, asArrow)
        if useIndexColumn and not asArrow and isinstance(sent, Table) and "index" in result:  # type: ignore[operator]
            result = result.set_index("index")  # type: ignore[union-attr]
        if isinstance(result, np.ndarray) and (asTensorFlow or asPyTorch):
            cells = result if shape is None else result.reshape(tuple(shape))
            result = (
                __import__("tensorflow").convert_to_tensor(cells)
                if asTensorFlow
                else __import__("torch").from_numpy(cells)
            )
        if verbose:
            print(f"compute(): {time.perf_counter() - start:.6f} s")
        return result

    def tune(
        self, budget: Budget = None, *, trials: int | None = None, seed: int | None = None, progress: bool | None = None
    ) -> list[Report]:
        """Tunes the large kernels that `compute` runs, as `Kernel.tune` does. Nothing is printed or written."""
        text, given = _program.script(self._last())
        return search(
            lambda request: _native.tune_script(FILE, text, [], given, request), budget, trials, seed, progress
        )


class Lazy(OperationNode):
    """A matrix, a frame or a scalar that is not computed yet."""

    # NumPy then leaves `array + lazy` to this class.
    __array_ufunc__ = None
    # And so does pandas, whose own classes go up to 4000.
    __pandas_priority__ = 5000

    def __bool__(self) -> bool:
        raise TypeError("a lazy value is neither true nor false; use compute(), or DaphneContext.cond")

    def __repr__(self) -> str:
        return f"<lazy {type(self).__name__} from {self._value.operation.place}>"

    def _last(self) -> Operation:
        return _program.statement('send("result", {});', [self._value])

    @classmethod
    def _of(cls, template: str, *operands: Any) -> Self:
        """The expression `template`, with `{}` for each operand."""
        return cls(Value(_program.statement(f"{{name}} = {template};", list(map(operand, operands)))))

    @classmethod
    def _call(cls, function: str, *operands: Any) -> Self:
        return cls._of(call(function, len(operands)), *operands)

    @classmethod
    def _holding(cls, data: _values.Cells | Table) -> Self:
        received = _program.statement(f'{{name}} = receive{cls.__name__}("{{name}}");', [], data)
        return cls(Value(received, is_mask=isinstance(data, _values.Cells) and data.is_bool))

    def _as_mask(self) -> Self:
        return type(self)(dataclasses.replace(self._value, is_mask=True))

    def print(self) -> OperationNode:
        """Prints it when the result is computed."""
        return effect("print", self)


def call(function: str, count: int) -> str:
    return f"{function}({', '.join(['{}'] * count)})"


def effect(function: str, *operands: Any) -> OperationNode:
    return OperationNode(Value(_program.statement(call(function, len(operands)) + ";", list(map(operand, operands)))))


def is_literal(given: Any) -> bool:
    return isinstance(given, str | int | float | np.generic)


def operand(given: Any) -> Value | str:
    return f"({_values.literal(given)})" if is_literal(given) else lazy(given)._value


def lazy(given: Any) -> Lazy:
    """A handle of its own, which an assignment to cells of the given one does not reach."""
    from .nodes.frame import Frame
    from .nodes.matrix import Matrix
    from .nodes.scalar import Scalar

    if isinstance(given, Lazy):
        return type(given)(given._value)
    if given is None or isinstance(given, OperationNode):
        raise TypeError("expected a matrix, a frame or a scalar, but got no value")
    if is_literal(given):
        return Scalar._of("{}", given)
    data = _values.from_anything(given)
    return (Frame if isinstance(data, Table) else Matrix)._holding(data)
