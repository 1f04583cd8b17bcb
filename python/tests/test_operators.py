"""Kernels with constants, open sizes and narrow types, and the examples against NumPy."""

import pickle
from pathlib import Path

import daphne
import ml_dtypes
import numpy as np
import pytest
from scipy.special import erf, softmax

EXAMPLES = Path(__file__).parents[2] / "examples"
random = np.random.default_rng(19)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def operator(name, **parameters):
    return daphne.load(EXAMPLES / "operators" / f"{name}.mdh", **parameters)


def test_a_bound_kernel_keeps_its_own_copy():
    a, b = normal(40, 300), normal(300, 200)
    expected, kernel = a @ b, daphne.load(EXAMPLES / "matmul.mdh").bind(B=b)
    other = daphne.load(EXAMPLES / "matmul.mdh").bind(B=-b)
    b[:] = 0
    assert kernel.inputs == ["A"]
    for own, sign in (kernel, 1), (other, -1), (pickle.loads(pickle.dumps(kernel)), 1), (kernel, 1):
        np.testing.assert_allclose(own(a), sign * expected, atol=1e-3)
    np.testing.assert_allclose(kernel.bind(A=a)(), expected, atol=1e-3)
    with pytest.raises(TypeError, match="no input 'B' to bind"):
        kernel.bind(B=b)


def test_an_open_size_is_tuned_once_for_its_whole_range():
    b = normal(33, 70)
    kernel = daphne.load(EXAMPLES / "matmul.mdh", I=range(1, 9)).bind(B=b)
    assert not kernel.is_tuned(normal(5, 33))
    assert kernel.tune(normal(3, 33), trials=3).rejected == 0
    for rows in range(1, 9):
        a = normal(rows, 33)
        assert kernel.is_tuned(a)
        np.testing.assert_allclose(kernel(a), a @ b, atol=1e-4)
    with pytest.raises(daphne.Error, match=r"is 9 for these arrays, outside 1\.\.8"):
        kernel(normal(9, 33))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_summed_as_singles(half):
    a, b = np.ones((3, 5000), half), np.full((5000, 2), 0.5, half)
    for product in daphne.load(EXAMPLES / "matmul.mdh")(a, b), daphne.einsum("ik,kj", a, b):
        assert product.dtype == half
        assert (product == half(2500)).all()
    assert (daphne.einsum("ik,kj", a, b, dtype=np.float32) == 2500).all()


def test_einsum_sums_in_the_type_that_is_asked_for():
    a, b = random.integers(0, 256, (50, 67), np.uint8), random.integers(-128, 128, (67, 41), np.int8)
    product = daphne.einsum("ik,kj->ij", a, b, dtype=np.int32)
    assert product.dtype == np.int32
    np.testing.assert_array_equal(product, a.astype(int) @ b)
    with pytest.raises(TypeError, match="does not convert safely"):
        daphne.einsum("i->", normal(3), dtype=np.int32)


def test_the_layers_of_a_transformer():
    q, k, v = (normal(2, 37, 12) for _ in range(3))
    np.testing.assert_allclose(operator("attention")(q, k, v), softmax(q @ k.mT / 12**0.5, -1) @ v, atol=1e-5)
    x, w1, b1, w2, b2 = normal(9, 20), normal(20, 50), normal(50), normal(50, 20), normal(20)
    hidden = x @ w1 + b1
    expected = (hidden * (1 + erf(hidden / 2**0.5)) / 2) @ w2 + b2
    np.testing.assert_allclose(operator("gelu_mlp").bind(W1=w1, B1=b1, W2=w2, B2=b2)(x), expected, atol=1e-3)


def test_a_repeated_stencil_keeps_its_border():
    expected = start = normal(70, 90)
    for _ in range(13):
        old, expected = expected, expected.copy()
        expected[1:-1, 1:-1] = 0.6 * old[1:-1, 1:-1] + 0.1 * (
            old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]
        )
    np.testing.assert_allclose(operator("heat", STEPS=13)(start), expected, atol=1e-5)


def test_a_position_out_of_range_fails_with_its_place():
    table, picked = normal(6, 20), np.array([[0, 5], [2, 2]])
    np.testing.assert_allclose(operator("embedding_bag")(table, picked), table[picked].sum(1))
    with pytest.raises(daphne.Error, match=r"(?s)lies outside `E`.*embedding_bag.mdh:5"):
        operator("embedding_bag")(table, picked + 1)
    values = random.integers(0, 300, 5000, np.int32)
    np.testing.assert_array_equal(operator("histogram", BINS=300)(values), np.bincount(values, minlength=300))
    with pytest.raises(daphne.Error, match="lies outside `Counts`"):
        operator("histogram", BINS=300)(values - 1)
