"""The operators and functions that matrices and scalars share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .operation_node import Lazy, is_literal

if TYPE_CHECKING:
    from typing_extensions import Self

Kind = TypeVar("Kind", bound="Cellwise")


def _unary(template: str, summary: str) -> Callable[[Kind], Kind]:
    def method(self: Kind) -> Kind:
        return self._of(template, self)

    method.__doc__ = summary
    return method


def _function(name: str) -> Callable[[Kind], Kind]:
    return _unary(f"{name}({{}})", f"DaphneDSL's `{name}` of each cell.")


def _binary(template: str) -> Callable[[Kind, Any], Any]:
    def method(self: Kind, other: Any) -> Any:
        return broadest(self, other)._of(template, self, other)

    method.__doc__ = f"`{template.format('self', 'other')}` in DaphneDSL, cell by cell."
    return method


def _test(template: str) -> Callable[[Kind, Any], Any]:
    def method(self: Kind, other: Any) -> Any:
        return broadest(self, other)._of(template, self, other)._as_mask()

    method.__doc__ = f"`{template.format('self', 'other')}` in DaphneDSL: 0 or 1 for each cell."
    return method


def broadest(*operands: Any) -> type[Lazy]:
    """A matrix if any of them is one."""
    from .nodes.matrix import Matrix
    from .nodes.scalar import Scalar

    return Scalar if all(isinstance(operand, Scalar) or is_literal(operand) for operand in operands) else Matrix


class Cellwise(Lazy):
    """It computes as DaphneDSL does: integers stay integers under `/`, and a comparison gives 0 or 1."""

    __hash__ = Lazy.__hash__
    __neg__ = _unary("-{}", "Each cell negated.")
    __abs__ = _function("abs")
    __add__, __radd__ = _binary("{0} + {1}"), _binary("{1} + {0}")
    __sub__, __rsub__ = _binary("{0} - {1}"), _binary("{1} - {0}")
    __mul__, __rmul__ = _binary("{0} * {1}"), _binary("{1} * {0}")
    __truediv__, __rtruediv__ = _binary("{0} / {1}"), _binary("{1} / {0}")
    __pow__, __rpow__ = _binary("{0} ^ {1}"), _binary("{1} ^ {0}")
    __mod__, __rmod__ = _binary("{0} % {1}"), _binary("{1} % {0}")
    __and__, __or__ = _test("{} && {}"), _test("{} || {}")
    __lt__ = _test("{} < {}")
    __le__ = _test("{} <= {}")
    __gt__ = _test("{} > {}")
    __ge__ = _test("{} >= {}")
    __eq__ = _test("{} == {}")
    __ne__ = _test("{} != {}")

    abs = _function("abs")
    sign = _function("sign")
    exp = _function("exp")
    ln = _function("ln")
    sqrt = _function("sqrt")
    round = _function("round")
    floor = _function("floor")
    ceil = _function("ceil")
    sin = _function("sin")
    cos = _function("cos")
    tan = _function("tan")
    asin = _function("asin")
    acos = _function("acos")
    atan = _function("atan")
    sinh = _function("sinh")
    cosh = _function("cosh")
    tanh = _function("tanh")
    pow = _binary("pow({}, {})")
    log = _binary("log({}, {})")
    mod = _binary("mod({}, {})")
    min = _binary("min({}, {})")
    max = _binary("max({}, {})")

    def isNan(self) -> Self:
        """1 for each cell that is NaN, and 0 for the others."""
        return self._call("isNan", self)._as_mask()
