"""Choosing and replacing parts of matrices and frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from .. import _masks
from .._facts import Form
from .._masks import Role
from .._program import Listing, Operation, Value, check_visible, statement
from .._values import literal
from .broadcasting import as_column, as_row
from .nodes.scalar import Scalar
from .operation_node import Lazy, lazy, operand

Kind = TypeVar("Kind", bound=Lazy)
ALL = slice(None)
ADVICE = 'write `index != 0` for a mask, or `index.asType(vtype="si64")` for positions'


def _index(given: Any) -> slice | Lazy:
    if isinstance(given, slice) and given.step is not None:
        raise TypeError("a slice has no step; index with a column of positions")
    return given if isinstance(given, slice) else lazy(given)


def _is_list(index: slice | Lazy) -> bool:
    return not isinstance(index, slice | Scalar)


def _is_all(index: slice | Lazy) -> bool:
    return isinstance(index, slice) and index.start is None and index.stop is None


def _selection(*indices: slice | Lazy) -> tuple[str, list[Any]]:
    """With its operands."""
    bounds = [[index.start, index.stop] if isinstance(index, slice) else [index] for index in indices]
    templates = [":".join("" if bound is None else "{}" for bound in own) for own in bounds]
    return f"[{', '.join(templates)}]", [bound for own in bounds for bound in own if bound is not None]


def _gathered(source: Value, index: Lazy, axis: int) -> Value:
    """The rows or columns that a mask or a column of positions chooses."""
    place = ("{}, ", ", {}")[axis].format

    def write(name: str, texts: Sequence[str], _: Listing) -> list[str]:
        whole, own, origin = texts
        roles, column = _masks.roles(index._facts.meaning) - _masks.BIT, f"reshape({own}, ncell({own}), 1)"
        by_positions = f"{name} = {whole}[{place(own)}];"
        # A missing boolean has become NaN, and chooses nothing.
        by_mask = f"{name} = {whole}[[{place(f'{column} > 0' if Role.BY_TYPE in roles else column)}]];"
        if not roles - _masks.POSITIONS or roles == _masks.MASK:
            return [by_mask if Role.MASK in roles else by_positions]
        typed = own if Role.POSITIONS in roles else origin
        is_bool = f'typeOf(dense(as.matrix({typed}[0:0, ])[, 0:0])) == "DenseMatrix(0x0, bool)"'
        if Role.MASK not in roles:
            return [f"{name} = {whole};", f"if ({is_bool}) {by_mask}", f"else {by_positions}"]
        doubt = f"the index at {operation.place} may be a mask or hold positions; {ADVICE}"
        if Role.POSITIONS in roles:
            raise TypeError(doubt)
        return [f"if (!({is_bool})) stop({literal(doubt)});", by_mask]

    operands = [source, index._value, index._facts.origin or index._value]
    check_visible(operands)
    operation = Operation(write, operands)
    return Value(operation)


def _extent(index: slice | Lazy, whole: int | None) -> int | None:
    if not isinstance(index, slice):
        return 1 if isinstance(index, Scalar) else None
    bounds = [bound for bound in (index.start, index.stop) if bound is not None]
    if whole is None or not all(isinstance(bound, int) and abs(bound) <= whole for bound in bounds):
        return None
    return len(range(whole)[index])


def select(source: Kind, *key: Any) -> Kind:
    indices = rows, columns = [_index(index) for index in key]
    selection, operands = _selection(*(ALL if _is_list(index) else index for index in indices))
    chosen = source._of("{}" + selection, source, *operands)._from_cells_of(source)
    for axis, index in enumerate(indices):
        if isinstance(index, Lazy) and _is_list(index):
            chosen = type(source)(_gathered(chosen._value, index, axis), chosen._facts)
    if _is_all(columns):
        chosen = chosen._like(source, "form", "may_be_reshaped")
    elif isinstance(columns, Scalar):
        chosen = chosen._with(form=Form.COLUMN)
    height, width = source._facts.size
    return chosen._with(size=(_extent(rows, height), _extent(columns, width)))


def assigned(target: Lazy, rows: Any, columns: Any, new: Lazy) -> Value:
    indices = [_index(rows), _index(columns)]
    lists = [index for index in indices if isinstance(index, Lazy) and _is_list(index)]
    if any(Role.MASK in _masks.roles(index._facts.meaning) for index in lists):
        raise TypeError("cells cannot be assigned through a mask; use mask.ifElse(new, old)")
    selection, operands = _selection(*indices)
    if new._facts.form is Form.FLAT and not isinstance(new, Scalar):
        new = _spread(new, select(target, *indices), indices)
    template = f"{{name}} = {{}}; {{name}}{selection} = {{}};"
    return Value(statement(template, list(map(operand, [target, *operands, new]))))


def _spread(vector: Lazy, part: Lazy, indices: Sequence[slice | Lazy]) -> Lazy:
    """Down a single column, and else along each row."""
    if isinstance(indices[1], Scalar):
        return as_column(vector)
    if isinstance(indices[0], Scalar):
        return as_row(vector)
    template = "ncol({0}) == 1 && nrow({1}) != 1 || ncol({1}) != 1 ? {1} : t({1})[fill(0, nrow({0}), 1), ]"
    return vector._of(template, part, as_column(vector))
