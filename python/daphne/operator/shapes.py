"""What matrices and frames share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .nodes.scalar import Scalar
from .operation_node import Lazy, OperationNode, effect

if TYPE_CHECKING:
    from typing_extensions import Self

Kind = TypeVar("Kind", bound="Shaped")
VALUE_TYPES = ("f64", "f32", "si64", "si32", "si8", "ui64", "ui32", "ui8", "bool", "str")


def cast(kind: str | None, value_type: str | None) -> str:
    """The name of DaphneDSL's cast."""
    if value_type is not None and value_type not in VALUE_TYPES:
        raise ValueError(f"{value_type!r} is none of the value types {', '.join(VALUE_TYPES)}")
    return f"as.{kind}<{value_type}>" if kind and value_type else f"as.{kind or value_type}"


class Shaped(Lazy):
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
        return self._call("cbind", self, other)

    def rbind(self, other: Any) -> Self:
        """Its rows, then those of `other`."""
        return self._call("rbind", self, other)

    def order(self, colIdxs: Sequence[int | str], ascs: Sequence[bool], returnIndexes: bool) -> Any:
        """The rows sorted stably by these columns, or with `returnIndexes` a matrix of their positions."""
        from .nodes.matrix import Matrix

        if len(colIdxs) != len(ascs):
            raise ValueError("`order` takes one of `ascs` for each of `colIdxs`")
        return (Matrix if returnIndexes else type(self))._call("order", self, *colIdxs, *ascs, bool(returnIndexes))

    def write(self, file: str | os.PathLike[str], header: bool = False) -> OperationNode:
        """Writes it when the result is computed, in the format that the extension names. CSV may have a `header`."""
        return effect("write", self, os.fspath(file), *([True] if header else []))
