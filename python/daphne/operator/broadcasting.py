"""How the shapes of operands meet. DaphneDSL has only matrices, so a one-dimensional one is turned to suit the others."""

from __future__ import annotations

from typing import Any, TypeVar

from .. import _facts, _masks
from .._facts import Form
from .operation_node import Lazy, lazy

Kind = TypeVar("Kind", bound=Lazy)


def as_column(vector: Lazy) -> Lazy:
    if not vector._facts.may_be_reshaped:
        return vector
    return vector._of("nrow({0}) == 1 ? t({0}) : {0}", vector)._like(vector, "form", "may_be_reshaped")


def as_row(vector: Lazy) -> Lazy:
    if vector._facts.may_be_reshaped:
        return vector._of("ncol({0}) == 1 ? t({0}) : {0}", vector)
    return vector._of("t({})", vector)._with(size=vector._facts.size[::-1])


def _turned(vector: Lazy, arrays: list[Lazy]) -> Lazy:
    """As a row beside a matrix, and as a column beside vectors."""
    if any(array._facts.form is Form.MATRIX for array in arrays):
        return as_row(vector)
    doubtful = [array for array in arrays if array._facts.may_be_reshaped and array is not vector]
    if not doubtful:
        return vector
    any_is_wide = " || ".join(f"ncol({{{number + 1}}}) != 1" for number in range(len(doubtful)))
    return vector._of(f"ncol({{0}}) == 1 && ({any_is_wide}) ? t({{0}}) : {{0}}", vector, *doubtful)


def cell_by_cell(template: str, *operands: Any) -> Lazy:
    """A matrix if any of them is one."""
    from .nodes.matrix import Matrix
    from .nodes.scalar import Scalar

    nodes = list(map(lazy, operands))
    arrays = {position: node for position, node in enumerate(nodes) if not isinstance(node, Scalar)}
    if not arrays:
        return Scalar._of(template, *nodes, is_cellwise=True)
    form = max(array._facts.form for array in arrays.values())
    may_be_reshaped = any(array._facts.may_be_reshaped for array in arrays.values())
    if len(arrays) > 1:
        flat = [position for position, array in arrays.items() if array._facts.form is Form.FLAT]
        arrays |= {position: as_column(arrays[position]) for position in flat}
        arrays |= {position: _turned(arrays[position], list(arrays.values())) for position in flat}
    result = Matrix._of(template, *(arrays.get(at, node) for at, node in enumerate(nodes)), is_cellwise=True)
    size = _facts.broadcast([array._facts.size for array in arrays.values()])
    return result._with(form=form, may_be_reshaped=may_be_reshaped, size=size)


def product(kind: type[Kind], left: Lazy, right: Lazy) -> Kind:
    """A one-dimensional operand is a row on the left, and a column on the right."""
    forms = left._facts.form, right._facts.form
    lhs = as_row(left) if forms[0] is Form.FLAT or forms == (Form.COLUMN, Form.FLAT) else left
    rhs = as_column(right) if forms[1] is Form.FLAT else right
    result = kind._of("{} @ {}", lhs, rhs)._meaning(_masks.both, left, right)._like(right, "may_be_reshaped")
    (rows, inner), (same, columns) = lhs._facts.size, rhs._facts.size
    size = (rows, columns) if inner == same else (None, None)
    return result._with(form=max(forms[1], Form.COLUMN), size=size)
