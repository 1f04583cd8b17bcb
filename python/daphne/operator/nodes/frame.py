"""Lazy frames."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ... import _facts, _masks
from ..._facts import Form
from ..._program import statement
from ..indexing import select
from ..operation_node import Effect, Lazy, lazy
from ..shapes import Shaped, cast
from .matrix import Matrix


class Frame(Shaped):
    """A table with labelled columns that is not computed yet."""

    @property
    def columns(self) -> list[str]:
        """The labels. It runs what they depend on, but prints and writes nothing."""
        return list(self._peek("{0}[0:0, ]")[0].column_names)

    def head(self, n: int = 5) -> Frame:
        """The first `n` rows, or as many as it has. A negative `n` leaves out that many at the end."""
        n = operator.index(n)
        end = "min(nrow({0}), {1})" if n >= 0 else "max(nrow({0}), {1}) - {1}"
        first, (rows, columns) = Frame._of(f"{{0}}[0:({end}), ]", self, abs(n)), self._facts.size
        return first._from_cells_of(self)._with(size=(None if rows is None else len(range(rows)[:n]), columns))

    def __getitem__(self, key: Any) -> Any:
        """A label gives that column as a `Matrix`. A list of labels, a mask or a slice of rows gives a `Frame`."""
        if isinstance(key, str):
            return self[[key]]._as_matrix(None)._with(form=Form.COLUMN)
        if isinstance(key, list) and key and all(isinstance(label, str) for label in key):
            # To DaphneDSL, a label that ends so is a pattern.
            parts = [self.columns.index(label) if label.endswith(".*") else label for label in key]
            chosen = Frame._of("{}[, {}]", self, parts[0])
            for part in parts[1:]:
                chosen = Frame._of("cbind({}, {}[, {}])", chosen, self, part)
            size = (self._facts.size[0], len(key))
            return chosen._like(self, "meaning")._with(size=size, contents=_facts.listed(key))
        if isinstance(key, tuple) or not isinstance(key, slice) and not isinstance(key := lazy(key), Matrix):
            raise TypeError('a frame takes a label as in F["v"], a list of labels, a mask or a slice of rows')
        return select(self, key, slice(None))

    def _bound(self, function: str, other: Lazy) -> Frame:
        # Each column keeps its type.
        return Frame._call(function, self, other)._meaning(_masks.either, self, other)

    def _as_matrix(self, value_type: str | None) -> Matrix:
        matrix = Matrix._call(cast("matrix", value_type), self)._like(self, "size")
        if value_type in (None, "f64"):
            return matrix._meaning(_masks.of_columns, self)._with(origin=self._value)
        return matrix._as_mask() if value_type == "bool" else matrix

    def setColLabels(self, labels: Sequence[str]) -> Frame:
        """With a new label for each column."""
        return Frame._call("setColLabels", self, *labels)._like(self, "meaning", "size")

    def setColLabelsPrefix(self, prefix: str) -> Frame:
        """With `prefix` and a dot before each label."""
        return Frame._call("setColLabelsPrefix", self, prefix)._like(self, "meaning", "size")

    def cartesian(self, other: Any) -> Frame:
        """Each of its rows beside each row of `other`."""
        return Frame._call("cartesian", self, other)

    def innerJoin(self, right_frame: Any, left_on: str, right_on: str) -> Frame:
        """Each of its rows beside each row of `right_frame` that has its key."""
        return Frame._call("innerJoin", self, right_frame, left_on, right_on)

    def toMatrix(self, value_type: str = "f64") -> Matrix:
        """Its columns, each cast to `value_type`."""
        return self._as_matrix(value_type)

    def registerView(self, table_name: str) -> Effect:
        """Names it at once for later queries of the context that it comes from; inside a branch or a loop, for those there."""
        if views := self._facts.views and self._facts.views():
            views.register(table_name, self._value)
        return Effect(statement("", []), is_statement=True)
