"""A one-dimensional operand meets a lazy matrix as it would meet NumPy's."""

import operator

import daphne
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

A, V = np.array([[1.0, 2, 4], [30, 5, 1], [7, 3, 2]]), np.array([1.0, 3, 2])


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "mod", "lt", "ge", "eq", "ne"])
@pytest.mark.parametrize("matrix", [A, A[:2], A[:1], A[:, :1]], ids=lambda own: str(own.shape))
def test_it_is_a_row_beside_a_matrix(dc, name, matrix):
    x, apply = dc.from_numpy(matrix), getattr(operator, name)
    for vector in (V, list(V), pd.Series(V)):
        assert_allclose(apply(x, vector).compute(), apply(matrix, V))
        assert_allclose(apply(vector, x).compute(), apply(V, matrix))


def test_it_pairs_off_with_a_vector(dc):
    x = dc.from_numpy(A)
    for lazy, expected in [(dc.from_numpy(V) * 2, V * 2), (x[:, 1], A[:, 1]), (x.sum(0), A.sum(1)), (x @ V, A @ V)]:
        assert_array_equal((lazy - V).compute(), (expected - V)[:, None])
    assert_array_equal((x - dc.from_numpy(V)).compute(), A - V[:, None])
    with pytest.raises(daphne.Error):
        (x[:, :2] + V).compute()


def test_products(dc):
    x = dc.from_numpy(A)
    assert_array_equal((V @ x - V).compute(), [V @ A - V])
    assert (V @ x @ V).compute() == V @ A @ V
    assert (dc.from_numpy(V) @ V).compute() == (V @ dc.from_numpy(V)).compute() == V @ V
    assert_array_equal((scipy.sparse.csr_array(A) @ x).compute().sum(), (A @ A).sum())


def test_methods_and_assignments(dc):
    x, expected = dc.from_numpy(A), A.copy()
    assert_array_equal((x > 2).ifElse(V, x.max(V)).compute(), np.where(A > 2, V, np.maximum(A, V)))
    assert_array_equal((x - x.sum() * V).compute(), A - A.sum() * V)
    for scale, key in enumerate([np.s_[:, :], np.s_[:2, :], np.s_[2, :], np.s_[:, 1]], 1):
        x[key] = expected[key] = V * scale
        assert_array_equal(x.compute(), expected)
    x[:, :1] = V
    assert_array_equal(x[:, 0].compute(), V[:, None])


def test_it_stays_a_vector_through_callbacks(dc):
    x = dc.from_numpy(A)
    assert_array_equal(dc.function(lambda own, v: own - v * 2)(x, V)[0].compute(), A - V * 2)
    for step in (lambda m, v: (m - v, v @ m + V), lambda m, v: (m - v, v - m @ v), lambda m, v: (m - v, m + v)):
        expected = step(*step(*step(A, V)))[0]
        assert_array_equal(dc.for_loop([x, V], lambda m, v, _, step=step: step(m, v), 1, 3)[0].compute(), expected)
