"""Arrays on a CUDA device, with the driver of `tests/mocks/cuda.c`, whose every launch copies its input."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import ctypes, os, daphne, numpy as np, pytest

cuda, context = ctypes.CDLL("libcuda.so"), ctypes.c_void_p()
copy = daphne.Kernel("Copy<T | N> := out_view(Y: (i) -> (i)) o md_hom<N>(id, (++)) o inp_view(X: (i) -> (i))")

class Interfaced:
    def __init__(self, values, **changes):
        address, popped = ctypes.c_uint64(), ctypes.c_void_p()
        cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 5), cuda.cuCtxPushCurrent_v2(context)
        cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(64)), cuda.cuCtxPopCurrent_v2(ctypes.byref(popped))
        self.cells = (ctypes.c_double * 2).from_address(address.value)
        self.cells[:] = values
        self.__cuda_array_interface__ = {"shape": (2,), "typestr": "<f8", "data": (address.value, False), **changes}

class Packed:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
"""


@pytest.fixture
def with_mock(tmp_path):
    source = Path(__file__).parents[2] / "tests/mocks/cuda.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so"], check=True)
    settings = {"MOCK_BYTES": "16", "MOCK_VERSION": "13000", "MOCK_TRACE": "1", "MOCK_LOG": str(tmp_path / "log")}

    def run(program):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
        environment = os.environ | settings | {"LD_LIBRARY_PATH": str(tmp_path)}
        finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if "NVRTC, the CUDA compiler, was not found" in finished.stderr and "DAPHNE_REQUIRE_TOOLS" not in os.environ:
            pytest.skip("NVRTC is not installed")
        assert finished.returncode == 0, finished.stderr
        return (tmp_path / "log").read_text()

    return run


def test_arrays_stay_on_the_device_and_on_their_stream(with_mock):
    log = with_mock("""
        first = copy(Interfaced([1, 2], stream=7))
        assert (first.shape, first.dtype, first.__dlpack_device__()) == ((2,), np.float64, (2, 0))
        out = Interfaced([0, 0])
        assert copy(Packed(first), out=out, stream=8) is out and out.cells[:] == [1, 2]
        second = copy(X=first, stream=9)
        del first
        assert (ctypes.c_double * 2).from_address(second.__cuda_array_interface__["data"][0])[:] == [1, 2]
        assert second.numpy().tolist() == [1, 2]
        cuda.cuCtxGetCurrent(ctypes.byref(context))
        assert not context
    """)
    assert [line for line in log.splitlines() if line.startswith("launch")] == ["launch 7", "launch 8", "launch 9"]
    assert "follow 8\nlaunch 8\nfollow -1\n" in log and "wait 8" not in log


def test_arrays_that_a_kernel_cannot_use_are_refused(with_mock):
    with_mock("""
        x = Interfaced([1, 2])
        address = x.__cuda_array_interface__["data"][0]
        for given, out, message in [
            (Interfaced([1, 2], strides=(16,)), None, "C-contiguous"),
            (Interfaced([1, 2], data=(address + 8, False)), None, "multiple of 16"),
            (Interfaced([1, 2], data=(4096, False)), None, "no CUDA device has memory"),
            (Interfaced([1, 2], typestr="<c8"), None, "takes no complex64"),
            (x, x, "share no memory"),
            (x, np.zeros(2), "on the device"),
            (x, Interfaced([1, 2], shape=(1,)), "on the device"),
        ]:
            with pytest.raises(Exception, match=message):
                copy(given, out=out)
    """)


def test_a_forked_child_is_refused_cuda(with_mock):
    with_mock("""
        x = Interfaced([1, 2])
        result = copy(x)
        if not os.fork():
            for use in [lambda: copy(x), result.numpy]:
                with pytest.raises(daphne.Error, match="forked"):
                    use()
            del use, result
            os._exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7 and copy(x).numpy().tolist() == [1, 2]
    """)


def test_memory_is_never_used_again_while_another_stream_may_read_it(with_mock):
    log = with_mock("""
        x = Interfaced([1, 2], stream=7)
        def address_of_result(stream, reader):
            result = copy(x, stream=stream)
            capsule = result.__dlpack__(stream=reader)
            pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            return ctypes.c_void_p.from_address(tensor).value
        first = address_of_result(8, 9)
        assert address_of_result(8, 8) != first and address_of_result(9, 9) == first
        out = Interfaced([0, 0])
        assert copy(np.array([3.0, 4.0]), out=out).cells[:] == [3, 4]
        with pytest.raises(ValueError, match="needs an array on the device"):
            copy(np.zeros(2), stream=8)
    """)
    assert "follow -1\nfollow 7\n" in log.partition("launch 8\n")[2].partition("launch")[0]
