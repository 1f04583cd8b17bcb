"""Where the arrays of other libraries lie on a CUDA device, and on which stream their work is queued."""

import math
import sys
from contextlib import nullcontext
from typing import Any

import numpy as np

# In DLPack: the memory of a CUDA device, and managed memory.
CUDA_MEMORY = (2, 13)
LEGACY_STREAM = 1


def is_on_device(given: Any) -> bool:
    if hasattr(given, "__dlpack_device__"):
        return given.__dlpack_device__()[0] in CUDA_MEMORY
    return hasattr(given, "__cuda_array_interface__")


def _library_of(array: Any) -> str | None:
    """Also for a subclass."""
    modules = (kind.__module__.partition(".")[0] for kind in type(array).__mro__)
    return next((module for module in modules if module in ("torch", "cupy")), None)


def _handle(stream: Any) -> int:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise TypeError(f"`stream` must be a stream of PyTorch or CuPy, or a handle, not {stream!r}")
    return handle or LEGACY_STREAM


def _own_stream(array: Any) -> Any:
    """The one that its library is using now, if that is known."""
    match _library_of(array):
        case "torch":
            return sys.modules["torch"].cuda.current_stream(array.device)
        case "cupy":
            return sys.modules["cupy"].cuda.get_current_stream(array.device.id)
    return None if hasattr(array, "__dlpack__") else array.__cuda_array_interface__.get("stream")


def streams_of(arrays: list[Any], stream: Any) -> tuple[int, list[int]]:
    """The handle of `stream`, or else of the first array's own; and the other arrays' own, which must wait for a call."""
    own = [_handle(it) for it in map(_own_stream, filter(is_on_device, arrays)) if it is not None]
    chosen = next(iter(own), LEGACY_STREAM) if stream is None else _handle(stream)
    return chosen, sorted(set(own) - {chosen})


def capsule_of(array: Any, stream: int) -> Any:
    # PyTorch exports only from its current device.
    with sys.modules["torch"].cuda.device(array.device) if _library_of(array) == "torch" else nullcontext():
        return array.__dlpack__(stream=stream)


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
