"""Lazy frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._program import Value, register_view, statement
from ..operation_node import OperationNode
from ..shapes import Shaped, cast
from .matrix import Matrix


class Frame(Shaped):
    """A table with labelled columns that is not computed yet."""

    def setColLabels(self, labels: Sequence[str]) -> Frame:
        """With a new label for each column."""
        return Frame._call("setColLabels", self, *labels)

    def setColLabelsPrefix(self, prefix: str) -> Frame:
        """With `prefix` and a dot before each label."""
        return Frame._call("setColLabelsPrefix", self, prefix)

    def cartesian(self, other: Any) -> Frame:
        """Each of its rows beside each row of `other`."""
        return Frame._call("cartesian", self, other)

    def innerJoin(self, right_frame: Any, left_on: str, right_on: str) -> Frame:
        """Each of its rows beside each row of `right_frame` that has its key."""
        return Frame._call("innerJoin", self, right_frame, left_on, right_on)

    def toMatrix(self, value_type: str = "f64") -> Matrix:
        """Its columns, each cast to `value_type`."""
        return Matrix._call(cast("matrix", value_type), self)

    def registerView(self, table_name: str) -> OperationNode:
        """Names it at once for later calls of `DaphneContext.sql`; inside a callback, for those of that callback."""
        register_view(table_name, self._value)
        return OperationNode(Value(statement("", [])))
