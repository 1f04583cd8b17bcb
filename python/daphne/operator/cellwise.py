"""The operators and functions that matrices and scalars share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _masks
from .broadcasting import cell_by_cell
from .operation_node import Lazy, lazy

if TYPE_CHECKING:
    from typing_extensions import Self

Kind = TypeVar("Kind", bound="Cellwise")


def _unary(template: str, summary: str) -> Callable[[Kind], Kind]:
    def method(self: Kind) -> Kind:
        return self._of(template, self, is_cellwise=True)._shaped_as(self)

    method.__doc__ = summary
    return method


def _function(name: str) -> Callable[[Kind], Kind]:
    return _unary(f"{name}({{}})", f"DaphneDSL's `{name}` of each cell.")


def _binary(template: str, rule: _masks.Rule | None = None) -> Callable[[Kind, Any], Any]:
    """With a `rule`, it may give a mask."""

    def method(self: Kind, other: Any) -> Any:
        other = lazy(other)
        result = cell_by_cell(template, self, other)
        return result._meaning(rule, self, other) if rule else result

    method.__doc__ = f"`{template.format('self', 'other')}` in DaphneDSL, cell by cell."
    return method


def _test(template: str) -> Callable[[Kind, Any], Any]:
    def method(self: Kind, other: Any) -> Any:
        return cell_by_cell(template, self, other)._as_mask()

    method.__doc__ = f"`{template.format('self', 'other')}` in DaphneDSL: 0 or 1 for each cell."
    return method


class Cellwise(Lazy):
    """It computes as DaphneDSL does: integers stay integers under `/`, and a comparison gives 0 or 1."""

    __hash__ = Lazy.__hash__
    __neg__ = _unary("-{}", "Each cell negated.")
    __add__, __radd__ = _binary("{0} + {1}", _masks.both), _binary("{1} + {0}", _masks.both)
    __sub__, __rsub__ = _binary("{0} - {1}"), _binary("{1} - {0}")
    __mul__, __rmul__ = _binary("{0} * {1}", _masks.both), _binary("{1} * {0}", _masks.both)
    __truediv__, __rtruediv__ = _binary("{0} / {1}"), _binary("{1} / {0}")
    __pow__, __rpow__ = _binary("{0} ^ {1}"), _binary("{1} ^ {0}")
    __mod__, __rmod__ = _binary("{0} % {1}"), _binary("{1} % {0}")
    __and__, __rand__ = _test("{0} && {1}"), _test("{1} && {0}")
    __or__, __ror__ = _test("{0} || {1}"), _test("{1} || {0}")
    __xor__ = __rxor__ = _test("({} != 0) != ({} != 0)")
    __lt__ = _test("{} < {}")
    __le__ = _test("{} <= {}")
    __gt__ = _test("{} > {}")
    __ge__ = _test("{} >= {}")
    __eq__ = _test("{} == {}")
    __ne__ = _test("{} != {}")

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
    cbrt = _function("cbrt")
    tf32 = _function("tf32")
    log1p = _function("log1p")
    expm1 = _function("expm1")
    atan2 = _binary("atan2({}, {})")
    bitNot = _function("bitNot")
    bitAnd = _binary("bitAnd({}, {})")
    bitOr = _binary("bitOr({}, {})")
    bitXor = _binary("bitXor({}, {})")
    shiftLeft = _binary("shiftLeft({}, {})")
    shiftRight = _binary("shiftRight({}, {})")
    pow = _binary("pow({}, {})")
    log = _binary("log({}, {})")
    mod = _binary("mod({}, {})")
    min = _binary("min({}, {})", _masks.promoted)
    max = _binary("max({}, {})", _masks.promoted)

    def abs(self) -> Self:
        """DaphneDSL's `abs` of each cell."""
        return self._call("abs", self)._shaped_as(self)._like(self, "meaning", "origin")

    __abs__ = abs

    def __invert__(self) -> Self:
        """1 for each cell that is 0, and 0 for the others."""
        return self._of("!{}", self)._shaped_as(self)._as_mask()

    def isNan(self) -> Self:
        """1 for each cell that is NaN, and 0 for the others."""
        return self._call("isNan", self)._shaped_as(self)._as_mask()
