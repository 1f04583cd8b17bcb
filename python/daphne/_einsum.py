"""Einstein sums as kernels. One of several operands becomes a kernel for each step of its order."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._arrays import Array, as_numpy, dense, supported
from ._kernel import Kernel
from ._tuning import Budget, Report, seconds

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Step:
    """Takes the operands with these numbers. Its result is the next operand."""

    operands: list[int]
    kernel: Kernel
    points: int


@dataclass(frozen=True)
class Plan:
    # For each operand, the order of its axes in memory if that is not the written one.
    orders: tuple[Shape | None, ...]
    # None if there are no terms to add.
    steps: tuple[Step, ...]
    shape: Shape


def _kernel(
    shapes: Sequence[Shape], dimensions: list[list[int]], extents: list[int], kept: int, dtype: np.dtype[Any]
) -> Kernel:
    """Sums over all but the first `kept` dimensions. An axis of length 1 is broadcast."""
    indices = [f"i{dimension}" for dimension in range(len(extents))]
    point = f"({', '.join(indices) or 'i'})"
    views = [
        f"X{number}<T{number}>: {point} -> ({', '.join(indices[at] if n > 1 else '0' for at, n in zip(own, shape, strict=True))})"
        for number, (own, shape) in enumerate(zip(dimensions, shapes, strict=True))
    ]
    sizes = ", ".join(map(str, extents)) or "1"
    operators = ", ".join(["++"] * kept + ["+"] * (len(extents) - kept)) or "+"
    types = "".join(f", T{number}" for number in range(len(shapes)))
    text = f"""Einsum<T{types} |> := out_view(Y: {point} -> ({", ".join(indices[:kept])})) o
        md_hom<{sizes}>({"*" if len(shapes) > 1 else "id"}, ({operators})) o inp_view({", ".join(views)})"""
    return Kernel(text, "<einsum>", T=dtype)


@functools.lru_cache(256)
def _plan(subscripts: str, shapes: tuple[Shape, ...], orders: tuple[Shape | None, ...], dtype: np.dtype[Any]) -> Plan:
    laid_out = [
        own if order is None else tuple(own[axis] for axis in order) for own, order in zip(shapes, orders, strict=True)
    ]
    steps, has_terms = [], all(map(all, shapes))
    for operands, dimensions, extents, kept in _native.einsum_steps(subscripts, shapes, orders):
        if has_terms:
            kernel = _kernel([laid_out[number] for number in operands], dimensions, extents, kept, dtype)
            steps.append(Step(operands, kernel, math.prod(extents)))
        laid_out.append(tuple(extents[:kept]))
    return Plan(orders, tuple(steps), laid_out[-1])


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
        alive = dict(enumerate(arrays))
        for number, step in enumerate(plan.steps, len(arrays)):
            alive[number] = step.kernel(*map(alive.pop, step.operands))
        result = alive.popitem()[1].astype(dtype, copy=False) if plan.steps else np.zeros(plan.shape, dtype)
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
