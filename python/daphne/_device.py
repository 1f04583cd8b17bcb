"""Where the arrays of other libraries lie on a CUDA device, and on which stream their work is queued."""

import math
import sys
from typing import Any

import numpy as np

# In DLPack: the memory of a CUDA device, and managed memory.
CUDA_MEMORY = (2, 13)
LEGACY_STREAM = 1


def is_on_device(given: Any) -> bool:
    if hasattr(given, "__dlpack_device__"):
        return given.__dlpack_device__()[0] in CUDA_MEMORY
    return hasattr(given, "__cuda_array_interface__")


def stream_of(arrays: list[Any], stream: Any) -> int:
    """The handle of `stream`, or else of the one that the first array's library is using now."""
    first = next(filter(is_on_device, arrays))
    library = type(first).__module__.partition(".")[0]
    if stream is None and library == "torch":
        stream = sys.modules[library].cuda.current_stream(first.device)
    elif stream is None and library == "cupy":
        stream = sys.modules[library].cuda.get_current_stream(first.device.id)
    elif stream is None and not hasattr(first, "__dlpack__"):
        stream = first.__cuda_array_interface__.get("stream")
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int | None) or (handle or 0) < 0:
        raise TypeError(f"`stream` must be a stream of PyTorch or CuPy, or a handle, not {stream!r}")
    return handle or LEGACY_STREAM


def interface_of(given: Any) -> tuple[int, np.dtype[Any], tuple[int, ...], bool, int | None]:
    """Its address, type and shape, whether it is read-only, and the stream that may still be writing it."""
    interface = given.__cuda_array_interface__
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    dense = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = zip(shape, interface.get("strides") or dense, dense, strict=True)
    if interface.get("mask") is not None or any(size > 1 and own != wanted for size, own, wanted in strides):
        raise ValueError("an array on the device must be C-contiguous, and have no mask")
    address, is_read_only = interface["data"]
    return address, dtype, shape, is_read_only, interface.get("stream")
