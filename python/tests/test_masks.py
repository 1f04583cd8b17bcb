"""What NumPy holds as booleans chooses rows, and anything else names them."""

import daphne
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

A = np.array([[10.0, 1], [20, 2], [30, 3], [40, 0]])
BIG, ODD = A[:, 0] > 15, A[:, 1] % 2 == 1


def assigned(mask):
    mask[0, 0] = 1
    return mask


MASKS = {
    "sliced": (lambda dc, x, m: (x > 15)[:, 0], BIG),
    "gathered": (lambda dc, x, m: m[[3, 2, 1, 0], :], BIG[::-1]),
    "transposed": (lambda dc, x, m: (x > 15).t()[0, :], BIG),
    "reshaped": (lambda dc, x, m: m.reshape(2, 2).reshape(4, 1).reverse(), BIG[::-1]),
    "bound": (lambda dc, x, m: dc.fill(0.0, 0, 1).rbind(m[:1, :]).rbind(ODD[1:]).cbind(m)[:, 0], [0, 0, 1, 0]),
    "negated": (lambda dc, x, m: ~m, ~BIG),
    "and": (lambda dc, x, m: ODD & m, BIG & ODD),
    "or": (lambda dc, x, m: pd.Series(ODD) | ~m, ~BIG | ODD),
    "xor": (lambda dc, x, m: m ^ ODD, BIG ^ ODD),
    "product": (lambda dc, x, m: abs(m * ODD), BIG & ODD),
    "sum": (lambda dc, x, m: ~m + ODD, ~BIG | ODD),
    "least": (lambda dc, x, m: m.min(ODD).cumMax(), [0, 0, 1, 1]),
    "any": (lambda dc, x, m: (x > 15).aggMax(0), BIG),
    "outer": (lambda dc, x, m: x[:, 0].outerGt(np.array([15, 25]))[:, 0], BIG),
    "diagonal": (lambda dc, x, m: dc.diagMatrix(m).diagVector(), BIG),
    "sorted": (lambda dc, x, m: m.order([0], [False], False), BIG[::-1]),
    "chosen": (lambda dc, x, m: m.ifElse(ODD, True), ~BIG | ODD),
    "filled": (lambda dc, x, m: dc.fill(x.sum() > 0, 4, 1), [1, 1, 1, 1]),
    "cast": (lambda dc, x, m: x[:, 1].asType(vtype="bool"), [1, 1, 1, 0]),
    "assigned": (lambda dc, x, m: assigned(m), [1, 1, 1, 1]),
    "for": (lambda dc, x, m: dc.for_loop([m], lambda own, _: own.reverse(), 1, 3, 1)[0], BIG[::-1]),
    "replaced in a loop": (lambda dc, x, m: dc.for_loop([x[:, 1]], lambda own, _: m, 1, 2)[0], BIG),
    "while": (
        lambda dc, x, m: dc.while_loop([dc.fill(1, 4, 1)], lambda own: own.sum() > 3, lambda own: own & m)[0],
        BIG,
    ),
    "branch": (lambda dc, x, m: dc.cond([m], lambda: x.sum() > 0, lambda own: ODD)[0], ODD),
    "function": (lambda dc, x, m: dc.function(lambda own: own[:, 0])(BIG)[0], BIG),
    "column": (lambda dc, x, m: dc.from_pandas(pd.DataFrame({"a": 1, "b": BIG}))["b"], BIG),
    "missing": (lambda dc, x, m: dc.from_pandas(pd.DataFrame({"b": pd.array([None, *BIG[1:]], "boolean")}))["b"], BIG),
    "series": (lambda dc, x, m: dc.from_pandas(pd.Series(BIG)).toMatrix(), BIG),
    "column in a loop": (
        lambda dc, x, m: dc.for_loop([dc.from_pandas(pd.Series(ODD)).toMatrix()], lambda own, _: own & m, 1, 2, 1)[0],
        BIG & ODD,
    ),
    "framed": (lambda dc, x, m: dc.createFrame([m], ["m"])["m"], BIG),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_stays_a_mask(dc, name):
    x, (make, expected) = dc.from_numpy(A), MASKS[name]
    mask, chosen = make(dc, x, x[:, 0] > 15), A[np.array(expected, bool)]
    assert_array_equal(x[mask, :].compute(), chosen)
    assert_array_equal(x.t()[:, mask].compute(), chosen.T)


def test_numbers_are_positions(dc):
    x = dc.from_numpy(A)
    mask, column = x[:, 0] > 15, dc.from_pandas(pd.DataFrame({"p": [0, 1, 1, 1]}))["p"]
    for positions in (mask * 1, mask.asType(vtype="si64"), mask.ifElse(1, 0), mask.min(x[:, 0]), column):
        assert_array_equal(x[positions, :].compute(), A[[0, 1, 1, 1]])


def test_a_column_of_a_file_is_a_mask_if_it_is_of_booleans(dc, tmp_path):
    for given in (BIG, BIG.astype(int)):
        pd.DataFrame({"a": given}).to_parquet(tmp_path / "index.parquet")
        assert_array_equal(dc.from_numpy(A)[dc.readFrame(tmp_path / "index.parquet")["a"], :].compute(), A[given])


def test_a_mask_chooses_in_each_iteration(dc):
    x = dc.from_numpy(A)
    _, total = dc.for_loop([x[:, 0] > 15, 0.0], lambda m, total, _: (~m, total + x[m, 0].sum()), 1, 2)
    assert total.compute() == 100


def test_what_may_be_either_is_refused(dc):
    x, column = dc.from_numpy(A), dc.from_pandas(pd.DataFrame({"p": [0, 1, 1, 1]}))["p"]
    for start, error in ((dc.seq(0, 3), TypeError), (column, daphne.Error)):
        _, total = dc.for_loop([start, 0.0], lambda own, total, _: (own > 1, total + x[own, 0].sum()), 1, 2)
        with pytest.raises(error, match="may be a mask or hold positions"):
            total.compute()
