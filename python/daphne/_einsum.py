"""Einstein sums as kernels. One of several operands becomes a kernel for each step of its order."""

import functools
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._arrays import Array, as_numpy, dense, supported
from ._contraction_order import Path, contraction_order
from ._kernel import Kernel
from ._memory import memory_limit
from ._tuning import Budget, Report, seconds

Shape: TypeAlias = tuple[int, ...]
# The axes of an ellipsis get the characters from here on.
FIRST_SPARE = 0x3B1
# Several intermediates are alive at once, so each gets an eighth of the memory, at up to 8 bytes a cell.
BYTES_FOR_A_CELL = 64


@dataclass(frozen=True)
class Step:
    """Takes the operands at these positions, and appends its result to the others."""

    positions: tuple[int, ...]
    kernel: Kernel
    points: int


@dataclass(frozen=True)
class Plan:
    # For each operand, the order of its axes in memory if that is not the written one.
    orders: tuple[Shape | None, ...]
    # None if there are no terms to add.
    steps: tuple[Step, ...]
    shape: Shape


def _parse(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result."""
    written, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = written.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in [*terms, output]):
        raise ValueError(f"{subscripts!r} is not like 'ij,jk->ik', with letters and at most one '...' in each term")
    if len(terms) != len(shapes):
        raise ValueError(f"{subscripts!r} needs {len(terms)} operands, but was given {len(shapes)}")
    hidden = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes, strict=True)]
    for term, shape, count in zip(terms, shapes, hidden, strict=True):
        if count < 0 or count and "..." not in term:
            raise ValueError(f"{term!r} does not name the axes of an operand of shape {shape}")
    spare = "".join(chr(FIRST_SPARE + axis) for axis in range(max(hidden)))
    uses = Counter(filter(str.isalpha, written))
    if not arrow:
        output = "..." + "".join(sorted(letter for letter, count in uses.items() if count == 1))
    named = output.replace("...", "")
    if len(set(named)) < len(named) or not uses.keys() >= set(named) or spare and "..." not in output:
        raise ValueError(
            f"the result of {subscripts!r} must name axes of its operands, each once, and keep their '...'"
        )
    full = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return full, output.replace("...", spare)


def _extents(terms: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, extent in zip(term, shape, strict=True):
            known = extents.get(letter, 1)
            if extent != shape[term.index(letter)] or len({known, extent} - {1}) > 1:
                axis = repr(letter) if letter.isascii() else "of '...'"
                raise ValueError(f"the axis {axis} has different lengths among the shapes {list(shapes)}")
            extents[letter] = extent if known == 1 else known
    return extents


def _kernel(terms: Sequence[str], shapes: Sequence[Shape], output: str, dtype: np.dtype[Any]) -> tuple[Kernel, int]:
    """With the number of its points. An axis of length 1 is broadcast."""
    extents = _extents(terms, shapes)
    letters = [*output, *(letter for letter in extents if letter not in output)]
    index = {letter: f"i{position}" for position, letter in enumerate(letters)}
    point = f"({', '.join(index.values()) or 'i'})"
    views = [
        f"X{number}<T{number}>: {point} -> ({', '.join(index[letter] if n > 1 else '0' for letter, n in zip(term, shape, strict=True))})"
        for number, (term, shape) in enumerate(zip(terms, shapes, strict=True))
    ]
    sizes = ", ".join(str(extents[letter]) for letter in letters) or "1"
    operators = ", ".join("++" if letter in output else "+" for letter in letters) or "+"
    types = "".join(f", T{number}" for number in range(len(terms)))
    text = f"""Einsum<T{types} |> := out_view(Y: {point} -> ({", ".join(index[letter] for letter in output)})) o
        md_hom<{sizes}>({"*" if len(terms) > 1 else "id"}, ({operators})) o inp_view({", ".join(views)})"""
    return Kernel(text, "<einsum>", T=dtype), int(np.prod([extents[letter] for letter in letters], dtype=object))


def _long_axes(term: str, shape: Shape) -> str:
    """One of length 1 is broadcast, so nothing need be kept for it."""
    return "".join(letter for letter, extent in zip(term, shape, strict=True) if extent > 1)


def _order(terms: Sequence[str], shapes: Sequence[Shape], output: str) -> Path:
    most_cells = memory_limit() // BYTES_FOR_A_CELL if len(terms) > 2 else 0
    return contraction_order(list(map(_long_axes, terms, shapes)), output, _extents(terms, shapes), most_cells)


@functools.lru_cache(256)
def _plan(subscripts: str, shapes: tuple[Shape, ...], orders: tuple[Shape | None, ...], dtype: np.dtype[Any]) -> Plan:
    terms, output = _parse(subscripts, shapes)
    extents = _extents(terms, shapes)
    shape, steps = tuple(extents[letter] for letter in output), []
    if 0 in extents.values():
        return Plan(orders, (), shape)
    operands = [
        (term, own) if order is None else ("".join(term[axis] for axis in order), tuple(own[axis] for axis in order))
        for term, own, order in zip(terms, shapes, orders, strict=True)
    ]
    for positions in _order(terms, shapes, output):
        own_terms, own_shapes = zip(*[operands.pop(position) for position in reversed(positions)][::-1], strict=True)
        own, needed = _extents(own_terms, own_shapes), output + "".join(_long_axes(*other) for other in operands)
        kept = "".join(letter for letter in own if letter in needed) if operands else output
        steps.append(Step(positions, *_kernel(own_terms, own_shapes, kept, dtype)))
        operands.append((kept, tuple(own[letter] for letter in kept)))
    return Plan(orders, tuple(steps), shape)


def _memory_order(array: Array) -> Shape | None:
    """So that a transposed array is read where it lies."""
    if array.flags.c_contiguous:
        return None
    order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return order if array.transpose(order).flags.c_contiguous else None


def _prepare(
    subscripts: str, operands: Sequence[ArrayLike], wanted: DTypeLike | None
) -> tuple[Plan, list[Array], np.dtype[Any]]:
    arrays = [operand if type(operand) is np.ndarray else as_numpy(operand) for operand in operands]
    dtype = np.result_type(*arrays) if wanted is None else np.dtype(wanted)
    computed = supported(dtype)
    plan = _plan(
        subscripts,
        tuple([array.shape for array in arrays]),
        tuple([_memory_order(array) for array in arrays]),
        computed,
    )
    for position, order in enumerate(plan.orders):
        if order is not None:
            arrays[position] = arrays[position].transpose(order)
        if (own := arrays[position].dtype) == dtype:
            continue
        if wanted is not None and not np.can_cast(own, dtype):
            raise TypeError(f"operand {position} holds {own}, which does not convert safely to {dtype}")
        if own.kind == "b":
            arrays[position] = dense(arrays[position].astype(computed))
    return plan, arrays, dtype


def _take(arrays: list[Array], positions: tuple[int, ...]) -> list[Array]:
    return [arrays.pop(position) for position in reversed(positions)][::-1]


class Einsum:
    """`einsum("bik,bkj->bij", a, b)` gives what `numpy.einsum` does, from code that is generated for these shapes.

    It takes real numbers, repeated letters, `...` and an implicit result. The result is always a new array or a scalar.
    It is summed in `dtype`, to which all operands must convert safely. Narrow operands are read as they are.
    """

    def __init__(self) -> None:
        self._latest: Plan | None = None

    def __call__(self, subscripts: str, *operands: ArrayLike, dtype: DTypeLike | None = None) -> Any:
        plan, arrays, dtype = _prepare(subscripts, operands, dtype)
        self._latest = plan
        for step in plan.steps:
            arrays.append(step.kernel(*_take(arrays, step.positions)))
        result = arrays[0].astype(dtype, copy=False) if plan.steps else np.zeros(plan.shape, dtype)
        return result if plan.shape else result[()]

    def tune(
        self,
        subscripts: str | None = None,
        *operands: ArrayLike,
        dtype: DTypeLike | None = None,
        budget: Budget = None,
        trials: int | None = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> list[Report]:
        """Tunes the kernels of this contraction, or of the latest one, as `Kernel.tune` does. They share the budget."""
        if subscripts is not None:
            self(subscripts, *operands, dtype=dtype)
        if self._latest is None:
            raise ValueError("there has been no contraction to tune; give its subscripts and operands")
        steps, reports, total = sorted(self._latest.steps, key=lambda step: step.points), [], seconds(budget, trials)
        start = time.monotonic()
        for number, step in enumerate(steps):
            # Half evenly, since even a small kernel needs some trials.
            share = (step.points / sum(later.points for later in steps[number:]) + 1 / len(steps[number:])) / 2
            own = None if total is None else max(0.0, total - (time.monotonic() - start)) * share
            reports.append(step.kernel.tune(budget=own, trials=trials, seed=seed, progress=progress))
        return reports


einsum = Einsum()
