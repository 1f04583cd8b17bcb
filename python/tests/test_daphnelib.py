import datetime
import decimal

import daphne
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from daphne.context.daphne_context import Frame, Matrix, Scalar
from numpy.testing import assert_allclose, assert_array_equal

A = np.arange(12.0).reshape(3, 4)


def test_operators_take_lazy_values_numbers_and_arrays_on_either_side(dc):
    x = dc.from_numpy(A)
    assert_allclose((2 ** (1 - x) / x.sum() + A * -x % 5).compute(), 2 ** (1 - A) / A.sum() + np.fmod(A * -A, 5))
    assert_array_equal((A.T @ (x > x.mean())).compute(), A.T @ (A > A.mean()))
    assert isinstance(x.sum() + x, Matrix) and isinstance(x.sum() ** 2, Scalar)
    assert (x.sum() ** 2).compute() == 66**2 and x.nrow().compute() == 3
    assert_array_equal(x.t().compute(), A.T)
    assert_array_equal(x[-1, :-2].compute(), A[-1:, :-2])
    assert_array_equal(x[[2, 0], 1:].sum(1).compute(), [A[[2, 0], 1:].sum(0)])
    assert dc.from_numpy(np.zeros((0, 2), np.int16)).compute().shape == (0, 2)


def test_inputs_and_earlier_values_are_never_changed(dc):
    given = A.copy()
    x, copied = dc.from_numpy(given), dc.from_numpy(given, shared_memory=False)
    before, same = x.sum(), x.compute()
    x[0, :] = dc.fill(7.0, 1, 4)
    same[:] = -1
    assert x.compute()[0, 0] == 7 and before.compute() == 66
    assert_array_equal(given, A)
    given[0, 0] = 100
    assert (before.compute(), copied.sum().compute()) == (166, 66)


def test_control_flow_keeps_work_inside_its_branch_or_loop(dc):
    zero = dc.fill(0, 1, 1).sum()
    assert dc.cond([zero], lambda: zero != 0, lambda n: 10 / zero, lambda n: -1)[0].compute() == -1
    a, b = dc.for_loop([0, 1], lambda a, b, i: (b, a + b), 1, 10)
    assert (a.compute(), b.compute()) == (55, 89)

    def inner(total, i):
        return dc.while_loop([total, i], lambda _, k: k > 0, lambda t, k: (t + k, k - 1))[0]

    assert dc.for_loop([0], inner, 1, 4)[0].compute() == 20
    assert dc.do_while_loop([5], lambda n: n < 0, lambda n: n + 1)[0].compute() == 6
    draws = dc.for_loop([dc.fill(0.0, 0, 1)], lambda all, _: all.rbind(dc.rand(1, 1, 0.0, 1.0, 1, -1)), 1, 3)[0]
    assert len(set(draws.compute().flat)) == 3

    @dc.function
    def scaled(x, factor):
        x[0, 0] = 1.0
        return x * factor, x.sum()

    x = dc.from_numpy(A)
    assert [value.compute().sum() for value in [*scaled(x, 2), x]] == [134, 67, 66]


def test_a_long_chain_needs_no_recursion(dc):
    total = dc.fill(0, 1, 1).sum()
    for _ in range(5000):
        total = total + 1
    assert total.compute() == 5000


def test_text_stays_text(dc, capsys, tmp_path):
    odd = 'a"b\\n\n{0}; stop(); # größe\r'
    frame = dc.createFrame([dc.from_python([odd, ""])], [odd])
    assert frame.compute().to_dict("list") == {odd: [odd, ""]}
    frame.write(tmp_path / 'o"{}.parquet').compute()
    assert list(dc.readFrame(tmp_path / 'o"{}.parquet').compute()) == [odd]
    print("before")
    assert dc.seq(1, 2).t().print().compute() is None
    assert capsys.readouterr().out == "before\nDenseMatrix(1x2, int64_t)\n1 2\n"


def test_frames_and_sql(dc):
    sales = pd.DataFrame(
        {
            "shop": [3, 1, 3],
            "n": pd.array([1, None, 2], "Int64"),
            "item": ["fig", None, "fig"],
            "ok": [True, False, True],
        },
        index=[7, 8, 9],
    )
    dc.from_pandas(sales).registerView("sales")
    dc.from_arrow(pa.table({"id": pa.array([1, 3], pa.int16()), "town": ["Graz", "Linz"]})).registerView("shops")
    totals = dc.sql("SELECT town, item, sum(n) AS n FROM sales JOIN shops ON shop = id GROUP BY 1, 2")
    assert isinstance(totals, Frame)
    assert totals.compute().fillna({"n": -1, "item": "?"}).to_dict("list") == {
        "town": ["Graz", "Linz"],
        "item": ["?", "fig"],
        "n": [-1, 3],
    }
    assert totals.compute(asArrow=True)["town"].to_pylist() == ["Graz", "Linz"]
    back = dc.from_pandas(sales, keepIndex=True).compute(useIndexColumn=True)
    assert list(back.index) == [7, 8, 9] and back["ok"].dtype == bool and list(sales) == ["shop", "n", "item", "ok"]


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_matrices_stay_sparse(dc, form):
    rows, columns = [0, 0, 2, 0], [99_999, 5, 1, 5]
    given = scipy.sparse.coo_array(([1.0, 2.0, 3.0, 4.0], (rows, columns)), (100_000, 100_000)).asformat(form)
    x = dc.from_scipy(given)
    assert_array_equal((x @ np.ones(100_000)).compute()[:3, 0], [7, 0, 3])
    doubled = (x * 2).t().compute()
    assert scipy.sparse.issparse(doubled) and (doubled != 2 * given.T).nnz == 0


def test_unsorted_and_malformed_sparse_matrices(dc):
    unsorted = scipy.sparse.csr_array(([1.0, 2.0, 3.0], [2, 0, 2], [0, 3]), (1, 3))
    assert_array_equal(dc.from_scipy(unsorted).compute().toarray(), [[2, 0, 4]])
    assert list(unsorted.indices) == [2, 0, 2]
    broken = scipy.sparse.csr_array(np.eye(3))
    x = dc.from_scipy(broken)
    broken.indices[1] = 77
    with pytest.raises(ValueError, match="malformed"):
        x.sum().compute()


def test_mistakes_are_exceptions(dc):
    x, escaped = dc.from_numpy(A), []
    dc.for_loop([x], lambda own, _: escaped.append(own + 1) or own, 1, 2)
    for kind, message, call in [
        (daphne.Error, r"3x4[\s\S]*test_daphnelib.py:\d+", lambda: (x @ x).compute()),
        (daphne.Error, "no view `nowhere`", lambda: dc.sql("SELECT * FROM nowhere").compute()),
        (daphne.Error, "absent.csv", lambda: dc.readMatrix("absent.csv").compute()),
        (ValueError, "outside", lambda: escaped[0] + 1),
        (ValueError, "value types", lambda: x.asType(vtype="f64(1); stop")),
        (TypeError, "neither true nor false", lambda: bool(x.sum() > 1)),
        (TypeError, "must give", lambda: dc.for_loop([x], lambda own, _: own.sum(), 1, 2)),
        (TypeError, "complex", lambda: dc.from_numpy(A * 1j)),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_scripts_receive_and_send():
    script = daphne.Script(
        'X = receiveMatrix("X"); X[0, 0] = $v; send("X", X); send("s", $s + ncol(receiveFrame("F")));'
    )
    sent = script(X=A, v=0.5, s='"n"=', F=pd.DataFrame({"a": [1]}))
    assert (sent["X"][0, 0], A[0, 0], sent["s"]) == (0.5, 0, '"n"=1')


def test_a_negative_position_counts_from_the_end_once(dc):
    x = dc.from_numpy(A)
    assert_array_equal(x[-3:, :-1].compute(), A[:, :-1])
    for beyond in (x[-4, :], x[:, -5], x[-4:, :], x[:-4, :]):
        with pytest.raises(daphne.Error):
            beyond.compute()
    x[-1, -2:] = 0
    assert x.compute()[2].tolist() == [8, 9, 0, 0]


def test_a_mask_chooses_rows_and_columns(dc):
    x, mask = dc.from_numpy(A), [False, True, True]
    for rows in (x[:, 0] > 1, (x[:, 0] > 1) & (x[:, 0] < 99), dc.from_numpy(np.array(mask)), pd.Series(mask), mask):
        assert_array_equal(x[rows, 1:].compute(), A[1:, 1:])
    assert_array_equal(x[mask, x[0, :] != 1].compute(), A[1:, [0, 2, 3]])
    assert_array_equal(x[(x[:, 0] > 1) + 1, :].compute(), A[[1, 2, 2]])
    with pytest.raises(TypeError, match="mask"):
        x[mask, :] = 0


def test_a_query_reads_only_the_views_that_it_names_and_can_see(dc):
    dc.readFrame("missing.csv").registerView("e")
    dc.from_pandas(pd.DataFrame({"a": [1, 2]})).registerView("Sales")

    def body(total, _):
        dc.createFrame([dc.fill(5, 1, 1)], ["a"]).registerView("Sales")
        return total + dc.sql("select a from Sales").toMatrix().sum()

    assert dc.for_loop([0.0], body, 1, 2)[0].compute() == 10
    assert dc.sql("select a from Sales").toMatrix().sum().compute() == 3


def test_columns_of_objects_are_converted_or_named(dc):
    table = pd.DataFrame(
        {
            "day": [datetime.date(2020, 1, 2), None],
            "month": [pd.Period("2020-01"), None],
            "price": [decimal.Decimal("1.5"), None],
            "flag": [True, None],
        }
    )
    assert dc.from_pandas(table).compute(asArrow=True).to_pydict() == table.to_dict("list") | {
        "month": ["2020-01", None]
    }
    with pytest.raises(TypeError, match="'odd'"):
        dc.from_pandas(pd.DataFrame({"odd": ["a", 1]}))
    assert dc.from_numpy(np.array([2, 0, 255], np.uint8).view(bool)).sum().compute() == 2
    assert (pd.Series([1.0, 2.0]) + dc.from_numpy(np.ones(2))).sum().compute() == 5
