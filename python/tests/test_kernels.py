import concurrent.futures
import tracemalloc

import daphne
import numpy as np
import pytest
from numpy.testing import assert_array_equal

DIVIDE = """fn split(a, b) = (a / b, a % b);
Divide<T | N> := out_view(Q: (i) -> (i), R: (i) -> (2*i)) o md_hom<N>(split, (++)) o inp_view(A: (i) -> (i), B: (i) -> (i))"""


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def layouts(array):
    read_only, wide = array.copy(), np.repeat(array, 2, axis=1)
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"x" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    swapped, reversed_rows = array.astype(array.dtype.newbyteorder()), array[::-1].copy()[::-1]
    return [np.asfortranarray(array), wide[:, ::2], reversed_rows, read_only, unaligned, swapped, OnlyDLPack(array)]


def test_every_layout_gives_the_same_and_stays_unchanged(examples, dc):
    matmul, a, b = daphne.load(examples / "matmul.mdh"), np.arange(35.0).reshape(5, 7), np.arange(21.0).reshape(7, 3)
    for given in [*layouts(a), a.tolist()]:
        assert_array_equal(matmul(given, B=b), a @ b)
        assert_array_equal(daphne.einsum("ik,kj", given, b), a @ b)
        assert_array_equal((dc.from_numpy(given) @ b).compute(), a @ b)
    assert_array_equal(a, np.arange(35.0).reshape(5, 7))
    assert_array_equal(matmul(b.T.astype(np.int32), a.T.astype(np.int32)), (a @ b).T.astype(np.int32), strict=True)


def test_several_outputs_skipped_cells_and_out():
    divide, a, b = daphne.Kernel(DIVIDE, T=np.int64), np.arange(1000), np.full(1000, 7)
    quotients, rests = divide(a, b)
    assert_array_equal(quotients, a // 7)
    assert_array_equal(rests[::2], a % 7)
    assert not rests[1::2].any()
    out = np.zeros(1000, np.int64), np.full(1999, -1)
    assert divide(a, b, out=out)[1] is out[1] and (out[1][1::2] == -1).all()
    for wrong in [(a, out[1]), (out[0],), (out[0], out[1][::-1]), (out[0].astype(float), out[1])]:
        with pytest.raises(ValueError, match="`out` must be"):
            divide(a, b, out=wrong)


def test_mistakes_are_exceptions_that_name_their_place():
    divide, ones = daphne.Kernel(DIVIDE), np.ones(3, np.int32)
    for kind, message, call in [
        (daphne.Error, r"zero[\s\S]*<kernel>:1:", lambda: divide(ones, ones - 1)),
        (daphne.Error, "`B`", lambda: divide(ones, ones[:2])),
        (daphne.Error, "<kernel>:1:", lambda: daphne.Kernel("Broken<T | N> := ")),
        (daphne.Error, "`M`", lambda: daphne.Kernel(DIVIDE, M=3)),
        (TypeError, r"takes the arrays \(A, B\)", lambda: divide(ones, A=ones)),
        (TypeError, "`A` holds complex128", lambda: divide(ones * 1j, ones)),
        (TypeError, "mask", lambda: divide(np.ma.masked_array(ones), ones)),
        (ValueError, "budget", lambda: divide.tune(ones, ones, budget="soon")),
        (ValueError, "no device", lambda: daphne.configure(target="tpu")),
    ]:
        with pytest.raises(kind, match=message):
            call()
    assert_array_equal(divide(ones, ones)[0], ones)


def test_a_dense_input_is_not_copied(dc):
    array = np.ones((1000, 1000))
    for total in [lambda a: daphne.einsum("ij->", a), lambda a: dc.from_numpy(a).sum().compute()]:
        for given in [array, array.T]:
            total(given)
            tracemalloc.start()
            assert total(given) == 1e6
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < array.nbytes / 20


def test_threads_call_one_kernel_at_once(examples):
    matmul = daphne.load(examples / "matmul.mdh")

    def is_right(size):
        a = np.arange(size * size, dtype=float).reshape(size, size) % 5
        return all((matmul(a, a) == a @ a).all() for _ in range(20))

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert all(pool.map(is_right, [9, 90, 9, 90, 33]))
