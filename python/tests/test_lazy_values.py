"""Looking at lazy values, and what belongs to one context."""

import gc
import weakref

import daphne
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

A = np.arange(12.0).reshape(3, 4)
TABLE = pd.DataFrame({"k": list("abcdefg"), "v": np.arange(7.0), "t.*": 1, "t.x": 2})


def test_numpy_computes_them(dc):
    x = dc.from_numpy(A)
    assert_array_equal(np.asarray(x + 1), A + 1, strict=True)
    assert_array_equal(np.array(x.sum(), np.float32), np.float32(66), strict=True)
    assert_array_equal(np.asarray(dc.from_scipy(scipy.sparse.csr_array(A))), A)
    assert_array_equal(np.asarray(dc.from_pandas(pd.DataFrame(A))), A)


def test_shapes_are_those_of_the_results(dc):
    x, frame = dc.from_numpy(A), dc.from_pandas(TABLE)
    matrices = [
        x.t(),
        x[1:, -1],
        x[x[:, 0] > 1, :],
        x[:, :1] + A[0],
        x.t() @ x,
        x.sum(1),
        x.cbind(x).rbind(np.ones((1, 8))),
        dc.seq(1, 5),
    ]
    given = [dc.from_numpy(A.T), dc.from_scipy(scipy.sparse.csc_array(A)), x.sum()]
    for value in [*matrices, *given, frame, frame.head(-2), frame["v"], frame[frame["v"] > 4]]:
        assert value.shape == value.compute().shape
    assert dc.for_loop([x], lambda own, _: own.rbind(dc.fill(0.0, *own.shape)), 1, x.shape[0])[0].shape == (24, 4)


def test_frames_have_columns(dc):
    frame = dc.from_pandas(TABLE)
    frame.registerView("t")
    assert frame.columns == list(TABLE) and dc.sql("SELECT v AS w, k FROM t").columns == ["w", "k"]
    for n in (0, 2, 99, -2, -99):
        assert list(frame.head(n).compute()["k"]) == list(TABLE.head(n)["k"])
    assert frame.head().compute().equals(TABLE.head())
    assert frame[["t.*", "k"]][frame["v"] > 4].compute().to_dict("list") == {"t.*": [1, 1], "k": ["f", "g"]}
    assert (frame["v"] * TABLE["v"]).sum().compute() == 91
    with pytest.raises(daphne.Error, match="absent"):
        frame["absent"].compute()


def test_repr_shows_what_is_known_and_runs_nothing(dc):
    assert repr(dc.from_numpy(A)).startswith("<lazy Matrix 3x4 float64 from test_lazy_values.py:")
    assert "4x3 mask" in repr(dc.from_numpy(A).t() > 1)
    assert "Frame 7x4 ['k', 'v', 't.*', 't.x']" in repr(dc.from_pandas(TABLE))
    assert "Matrix ?x?" in repr(dc.readMatrix("absent.csv"))


def test_rand_is_random_but_one_value_is_one_matrix(dc):
    first, second = dc.rand(3, 3), dc.rand(3, 3)
    assert (first - second).compute().all() and first.compute().all()
    assert_array_equal(first.compute(), first.t().compute().T)
    assert_array_equal(dc.rand(3, 3, seed=4).compute(), dc.rand(3, 3, seed=4).compute())

    def draw(rows, _):
        cell = dc.rand(1, 1)
        return rows.rbind(cell.cbind(cell))

    drawn = dc.for_loop([dc.fill(0.0, 0, 2)], draw, 1, 3)[0].compute()
    assert len(set(drawn[:, 0])) == 3 and list(drawn[:, 0]) == list(drawn[:, 1])


def test_contexts_share_no_views(dc):
    def count(context):
        return context.sql("SELECT count(*) FROM t").toMatrix().sum()

    other, third = daphne.DaphneContext(), daphne.DaphneContext()
    dc.from_pandas(TABLE).registerView("t")
    other.from_pandas(TABLE).head(2).registerView("t")
    assert (count(dc) * 10 + count(other)).compute() == 72
    for stranger in (count(third), count(dc) + count(third)):
        with pytest.raises(daphne.Error, match="no view `t`"):
            stranger.compute()
    third.function(lambda frame: frame.registerView("u"))(pd.DataFrame({"t": [5]}))
    assert (count(dc) + third.sql("SELECT t FROM u").toMatrix().sum()).compute() == 12


def test_views_end_with_their_context():
    context, cells = daphne.DaphneContext(), np.ones((3, 1))
    context.createFrame([context.from_numpy(cells)]).registerView("t")
    kept, alive = context.fill(1, 1, 1), weakref.ref(cells)
    del context, cells
    gc.collect()
    assert alive() is None and kept.compute() == 1


def test_a_float_is_a_literal_even_through_a_function(dc):
    x = dc.from_numpy(A.astype(np.float32))
    assert " * (0.5);" in dc.function(lambda own, factor: own * factor)(x, 0.5)[0].script()
    assert (x * np.float64(0.5)).compute().dtype == np.float64
    assert ((-2.0) ** x[0, 2] - x[0, 3] ** 2).compute() == -5


def test_the_value_that_a_cell_does_not_choose_raises_no_error(dc):
    X = dc.from_numpy(np.array([[0], [4], [8]]))
    assert (X > 4).ifElse((X - 4).sqrt() + 16 / X, 0.0).compute().ravel().tolist() == [0, 0, 4]
    with pytest.raises(daphne.Error, match="sqrt"):
        (X < 4).ifElse((X - 4).sqrt(), 0.0).compute()


def test_a_python_float_keeps_float32(dc):
    X = dc.from_numpy(np.ones((2, 2), np.float32))
    assert [(X * factor).compute().dtype for factor in (-0.5, np.float64(0.5))] == [np.float32, np.float64]
