"""What matrices and frames share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import _masks, _native
from .._facts import Form, side_by_side
from .nodes.scalar import Scalar
from .operation_node import Effect, Lazy, effect, lazy

if TYPE_CHECKING:
    from typing_extensions import Self

VALUE_TYPES = (*_native.number_types(), "bool", "str")


def cast(kind: str | None, value_type: str | None) -> str:
    """The name of DaphneDSL's cast."""
    if value_type is not None and value_type not in VALUE_TYPES:
        raise ValueError(f"{value_type!r} is none of the value types {', '.join(VALUE_TYPES)}")
    return f"as.{kind}<{value_type}>" if kind and value_type else f"as.{kind or value_type}"


class Shaped(Lazy):
    # Indexing has no end that Python could find.
    __iter__ = None

    @property
    def shape(self) -> tuple[Any, Any]:
        """The numbers of rows and columns. It runs what they depend on, but prints and writes nothing.

        For a value from inside a branch or a loop they are lazy scalars, unless they are known.
        """
        rows, columns = self._facts.size
        if rows is not None and columns is not None:
            return rows, columns
        if self._value.operation.block is not None:
            return self.nrow(), self.ncol()
        rows, columns = map(int, self._peek("nrow({0})", "ncol({0})"))
        return rows, columns

    def _description(self) -> list[str]:
        return ["x".join("?" if extent is None else str(extent) for extent in self._facts.size), self._facts.contents]

    def _bound(self, function: str, other: Lazy) -> Self:
        return self._call(function, self, other)._meaning(_masks.promoted, self, other)

    def nrow(self) -> Scalar:
        """The number of rows."""
        return Scalar._call("nrow", self)

    def ncol(self) -> Scalar:
        """The number of columns."""
        return Scalar._call("ncol", self)

    def ncell(self) -> Scalar:
        """The number of cells."""
        return Scalar._call("ncell", self)

    def cbind(self, other: Any) -> Self:
        """Its columns, then those of `other`."""
        other = lazy(other)
        return self._bound("cbind", other)._with(size=side_by_side(self._facts.size, other._facts.size))

    def rbind(self, other: Any) -> Self:
        """Its rows, then those of `other`."""
        other = lazy(other)
        size = side_by_side(self._facts.size[::-1], other._facts.size[::-1])[::-1]
        return self._bound("rbind", other)._like(self, "form", "may_be_reshaped")._with(size=size)

    def order(self, colIdxs: Sequence[int | str], ascs: Sequence[bool], returnIndexes: bool) -> Any:
        """The rows sorted stably by these columns, or with `returnIndexes` a matrix of their positions."""
        from .nodes.matrix import Matrix

        if len(colIdxs) != len(ascs):
            raise ValueError("`order` takes one of `ascs` for each of `colIdxs`")
        if returnIndexes:
            return Matrix._call("order", self, *colIdxs, *ascs, True)._with(form=Form.COLUMN)
        return self._call("order", self, *colIdxs, *ascs, False)._from_cells_of(self)._shaped_as(self)

    def write(self, file: str | os.PathLike[str], header: bool = False) -> Effect:
        """Writes it in the format that the extension names, at the time that `print` would print. CSV may have a `header`."""
        return effect("write", self, os.fspath(file), *([True] if header else []))
