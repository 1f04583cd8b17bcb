"""pandas' tables as Arrow's and back. The native module converts those as it does Parquet and Arrow files."""

from __future__ import annotations

import datetime
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Table:
    """Of anything that has Arrow's stream interface, and can be read more than once."""

    stream: Any


def from_arrow(given: Any) -> Table:
    import pyarrow as pa

    table = pa.table(given)
    table.validate(full=True)
    return Table(table)


def _column(label: str, series: Any) -> Any:
    import pandas as pd
    import pyarrow as pa

    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and not series.dtype.isnative:
        series = pd.Series(series.to_numpy().astype(series.dtype.newbyteorder("=")))
    values = series.cat.categories if isinstance(series.dtype, pd.CategoricalDtype) else series
    holds = pd.api.types.infer_dtype(values, skipna=True)
    try:
        if holds in ("period", "interval"):
            series = series.astype(object).map(str, na_action="ignore")
        elif holds == "date" and any(isinstance(value, datetime.datetime) for value in values):
            # pyarrow would take the first value's type, and drop the others' times.
            series = pd.to_datetime(series.astype(object))
        array = pa.array(series, from_pandas=True)
        # Objects that are all missing are most likely strings.
        return (
            pa.nulls(len(array), pa.string())
            if getattr(array.type, "value_type", array.type) == pa.null() and array.null_count == len(array)
            else array
        )
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise TypeError(
            f"the column {label!r} has no type that daphne knows; convert it with astype: {error}"
        ) from None


def from_pandas(frame: Any, keeps_index: bool | None = None) -> Table:
    """By default an index becomes the last columns, unless it has no name and only numbers the rows."""
    import pandas as pd
    import pyarrow as pa

    frame = frame.to_frame() if frame.ndim == 1 else frame
    columns = list((frame.reset_index() if keeps_index else frame).items())
    for level, name in enumerate(frame.index.names if keeps_index is None else []):
        values = frame.index.get_level_values(level)
        is_data = name is not None or (values.dtype.kind not in "iu" or frame.index.nlevels > 1) and len(values) > 0
        is_copy = any(label == name and values.equals(pd.Index(own)) for label, own in columns)
        if not is_data and len(values) > 0 and values.min() > max(1000, 100 * len(values)):
            warnings.warn("the index was taken for row numbers and left out; give it a name to keep it", stacklevel=3)
        if is_data and not is_copy:
            columns.append((f"__index_level_{level}__" if name is None else name, values.to_series()))
    if not columns:
        return Table(pa.table({"": pa.nulls(len(frame))}).select([]))
    return Table(pa.table([_column(str(label), own) for label, own in columns], [str(label) for label, _ in columns]))


def to_arrow(table: Table) -> Any:
    import pyarrow as pa

    return pa.table(table.stream)


class _Writable:
    """Cells that only this result holds, which Arrow lends out as read-only all the same."""

    def __init__(self, cells: Any) -> None:
        self.cells = cells
        self.__array_interface__ = cells.__array_interface__ | {"data": (cells.ctypes.data, False)}


def _series(column: Any) -> Any:
    import pandas as pd
    import pyarrow as pa

    is_integer = pa.types.is_integer(column.type)
    if (is_integer or pa.types.is_floating(column.type)) and column.null_count == 0 and len(column) > 0:
        return np.asarray(_Writable(column.chunk(0).to_numpy()))
    if column.null_count and (is_integer or pa.types.is_boolean(column.type)):
        # Without a mask they would become floats or objects.
        name = str(column.type).replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean")
        return column.to_pandas(types_mapper={column.type: pd.api.types.pandas_dtype(name)}.get).copy()
    return column.to_pandas().copy()


def to_pandas(table: Table) -> Any:
    import pandas as pd

    arrow = to_arrow(table)
    columns = dict(zip(arrow.column_names, map(_series, arrow.columns), strict=True))
    return pd.DataFrame(columns, index=pd.RangeIndex(arrow.num_rows), copy=False)
