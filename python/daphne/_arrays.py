"""Any array as a NumPy array, without a copy where its layout allows."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def as_numpy(given: Any) -> Array:
    if np.ma.isMaskedArray(given):
        raise TypeError("a masked array would lose its mask; use its filled()")
    if hasattr(given, "tocsr"):
        raise TypeError("a sparse matrix is no dense array; use its toarray(), or DaphneContext.from_scipy")
    if hasattr(given, "__dlpack__") and not hasattr(given, "__array__"):
        return np.from_dlpack(given)
    return np.asarray(given)


def dense(given: Any) -> Array:
    """Row-major, aligned, and in the machine's byte order."""
    array = as_numpy(given)
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"])


def supported(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that holds all its values and is computed with. Those of 16 bits get 32."""
    if dtype.kind == "V" and dtype.name == "bfloat16":
        return np.dtype(np.float32)
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise TypeError(f"daphne has no type for {dtype}")
    return np.dtype(f"{dtype.kind}{4 if dtype.itemsize == 2 else dtype.itemsize}")
