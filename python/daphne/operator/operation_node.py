"""What all lazy values and effects share: being computed and tuned."""

from __future__ import annotations

import dataclasses
import sys
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _effects, _facts, _masks, _native, _program, _values
from .._arrays import Array, as_numpy
from .._facts import Facts, Form
from .._program import FILE, Operation, Value
from .._tables import Table
from .._tuning import Budget, Report, search

if TYPE_CHECKING:
    from typing_extensions import Self


class OperationNode:
    """Something that can be computed."""

    def __init__(self, value: Value) -> None:
        self._value = value

    def _last(self) -> Operation:
        return _program.statement("", [self._value])

    def _run(self) -> tuple[Any, bool]:
        """What the script sends, and whether an input was sparse."""
        text, given = _program.script(self._last())
        return _native.run_script(FILE, text, [], given).get("result"), _values.has_sparse(given)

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
        start, (sent, has_sparse) = time.perf_counter(), self._run()
        keeps_sparse = has_sparse and not (asTensorFlow or asPyTorch)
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


class Effect(OperationNode):
    """Printing or writing. It happens when it is computed, or if it is made in a callback, whenever that runs."""

    def __init__(self, operation: Operation, is_statement: bool = False) -> None:
        super().__init__(Value(operation))
        self._is_statement = is_statement
        self._is_gathered = _effects.record(operation)

    def __repr__(self) -> str:
        return f"<lazy effect from {self._value.operation.place}>"

    def _join_callback(self) -> None:
        """One that was made in a callback is a part of it already."""
        if not self._is_gathered:
            own = self._value.operation
            _effects.record(Operation(own.write, own.operands) if self._is_statement else own)

    def _run(self) -> tuple[Any, bool]:
        if _program.open_blocks()[-1] is not None:
            self._join_callback()
            return None, False
        _program.check_visible([self._value])
        return OperationNode(Value(Operation(lambda *_: [], [self._value], effects=_effects.take())))._run()


class Lazy(OperationNode):
    """A matrix, a frame or a scalar that is not computed yet."""

    # NumPy then leaves `array + lazy` to this class.
    __array_ufunc__ = None
    # And so does pandas, whose own classes go up to 4000.
    __pandas_priority__ = 5000

    def __init__(self, value: Value, facts: Facts | None = None) -> None:
        super().__init__(value)
        self._facts = facts or Facts()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Computes it, as a dense array."""
        if sys._getframe(1).f_globals.get("__name__", "").startswith("scipy.sparse._base"):
            # SciPy heeds no priority, and leaves `sparse @ lazy` to this class only if it looks like a single object.
            return np.array(None, object)
        result = self.compute()
        return np.asarray(result.toarray() if hasattr(result, "tocsr") else result, dtype)

    def __bool__(self) -> bool:
        raise TypeError("a lazy value is neither true nor false; use compute(), or DaphneContext.cond")

    def __repr__(self) -> str:
        """Only what is known without running anything."""
        parts = [type(self).__name__, *self._description(), "from", self._value.operation.place]
        return f"<lazy {' '.join(filter(None, parts))}>"

    def _description(self) -> list[str]:
        return [self._facts.contents]

    def _last(self) -> Operation:
        return _program.statement('send("result", {});', [self._value])

    @classmethod
    def _of(cls, template: str, *operands: Any, is_cellwise: bool = False) -> Self:
        """The expression `template`, with `{}` for each operand. It has the context of the first that has one."""
        nodes = list(map(lazy, operands))
        views = next((node._facts.views for node in nodes if node._facts.views), None)
        given = list(map(operand, nodes))
        if is_cellwise:
            return cls(Value(_program.cellwise(template, given)), Facts(views=views))
        return cls(Value(_program.statement(f"{{name}} = {template};", given)), Facts(views=views))

    @classmethod
    def _call(cls, function: str, *operands: Any) -> Self:
        return cls._of(call(function, len(operands)), *operands)

    @classmethod
    def _holding(cls, data: _values.Cells | Table, form: Form = Form.MATRIX) -> Self:
        received = _program.statement(f'{{name}} = receive{cls.__name__}("{{name}}");', [], data)
        return cls(Value(received), _facts.of_data(data))._with(form=form)

    def _with(self, **facts: Any) -> Self:
        return type(self)(self._value, dataclasses.replace(self._facts, **facts))

    def _like(self, source: Lazy, *names: str) -> Self:
        """With these facts of `source`."""
        return self._with(**{name: getattr(source._facts, name) for name in names})

    def _from_cells_of(self, source: Lazy) -> Self:
        return self._like(source, "meaning", "origin", "contents")

    def _shaped_as(self, source: Lazy) -> Self:
        return self._like(source, "form", "may_be_reshaped", "size")

    def _meaning(self, rule: _masks.Rule, *sources: Lazy) -> Self:
        facts = [source._facts for source in sources]
        origin = next((own.origin for own in facts if own.origin), None)
        return self._with(meaning=_masks.derived(rule, *(own.meaning for own in facts)), origin=origin)

    def _as_mask(self) -> Self:
        return self._with(meaning=_masks.MASK, origin=None, contents="mask")

    def _peek(self, *expressions: str) -> list[Any]:
        """What each expression of it, as `{0}`, gives. Nothing is printed or written."""
        sends = " ".join(f'send("{number}", {own});' for number, own in enumerate(expressions))
        if self._value.operation.block is not None:
            raise ValueError("a value from inside a branch or a loop is not known until that runs")
        with _program.outside():
            text, given = _program.script(_program.statement(sends, [self._value]), has_effects=False)
        sent = _native.run_script(FILE, text, [], given)
        return [_values.to_python(sent[str(number)], False, as_arrow=True) for number in range(len(expressions))]

    def print(self) -> Effect:
        """Prints it when the result is computed, or inside a callback, whenever that runs."""
        return effect("print", self)


def call(function: str, count: int) -> str:
    return f"{function}({', '.join(['{}'] * count)})"


def effect(function: str, *operands: Any) -> Effect:
    statement = _program.statement(call(function, len(operands)) + ";", list(map(operand, operands)))
    return Effect(statement, is_statement=True)


def is_literal(given: Any) -> bool:
    return isinstance(given, str | int | float | np.generic)


def operand(given: Any) -> Value | str:
    node = lazy(given)
    return node._facts.literal or node._value


def lazy(given: Any) -> Lazy:
    """A handle of its own, which an assignment to cells of the given one does not reach."""
    from .nodes.frame import Frame
    from .nodes.matrix import Matrix
    from .nodes.scalar import Scalar

    if isinstance(given, Lazy):
        return type(given)(given._value, given._facts)
    if given is None or isinstance(given, OperationNode):
        raise TypeError("expected a matrix, a frame or a scalar, but got no value")
    if is_literal(given):
        facts = _facts.of_literal(given)
        return Scalar(Value(_program.statement("{name} = {};", [str(facts.literal)])), facts)
    if not _values.is_table(given) and not hasattr(given, "tocsr"):
        given = as_numpy(given)
    data = _values.from_anything(given)
    if isinstance(data, Table):
        return Frame._holding(data)
    return Matrix._holding(data, Form.FLAT if given.ndim < 2 else Form.MATRIX)
