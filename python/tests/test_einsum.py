import os
import sqlite3
from contextlib import closing

import daphne
import numpy as np
import pytest
from numpy.testing import assert_array_equal


def check(subscripts, *operands):
    expected = np.einsum(subscripts, *operands)
    assert_array_equal(daphne.einsum(subscripts, *operands), expected, subscripts, strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_random_contractions_agree_with_numpy(seed):
    random = np.random.default_rng(seed)
    extents = dict(zip("abijK", random.choice([1, 2, 3, 7, 17], 5), strict=True))
    terms = ["".join(random.choice(list(extents), random.integers(4))) for _ in range(random.integers(1, 5))]
    dtypes = random.choice(["i4", "i8", "f8"], len(terms))
    operands = [
        np.array(random.integers(-3, 4, [extents[letter] for letter in term]), dtype, order=random.choice(["C", "F"]))
        for term, dtype in zip(terms, dtypes, strict=True)
    ]
    used = sorted(set("".join(terms)))
    output = "->" + "".join(random.permutation(used)[: random.integers(len(used) + 1)]) if seed % 4 else ""
    check(",".join(terms) + output, *operands)


def test_broadcasts_empty_axes_and_narrow_types():
    a = np.arange(24.0).reshape(2, 1, 3, 4)
    check("...ik,...kj->...ij", a, np.ones((5, 4, 2)))
    check("a...,...", a, np.arange(4.0))
    check("abij,abij,j->ba", a, np.ones((1, 5, 3, 1)), np.arange(4.0))
    check("ik,kj", np.ones((2, 0)), np.ones((0, 3)))
    check("i,i", np.arange(300, dtype=np.int16), np.arange(300, dtype=np.int16))
    check("i,j", np.arange(200, dtype=np.uint8), np.arange(3, dtype=np.float32))


@pytest.mark.parametrize("subscripts", ["ij", "ij,k", "ij,ij", "ij,jk->iz", "ij,jk->ii", "i$,jk", "ii,jk", "...,jk->j"])
def test_wrong_subscripts_are_refused(subscripts):
    with pytest.raises(ValueError):
        daphne.einsum(subscripts, np.ones((2, 3)), np.ones((3, 4)))


@pytest.mark.parametrize("count", [4, 8, 13])
def test_orders_of_many_operands_agree_with_numpy(count):
    random = np.random.default_rng(count)
    terms = ["".join(random.choice(list("abcdefgh"), 3, replace=False)) for _ in range(count)]
    operands = [random.integers(-2, 3, random.choice([1, 5, 5, 5], 3)) for _ in terms]
    check(",".join(terms) + "->" + terms[0][:2], *operands)


def test_a_contraction_shares_its_record_with_the_same_kernel_file(examples):
    a, b = np.ones((96, 64), np.float32), np.ones((64, 80), np.float32)
    daphne.einsum.tune("ab,bc->ac", a, b, trials=2)
    daphne.load(examples / "matmul.mdh").tune(a, b, trials=2)
    with closing(sqlite3.connect(os.environ["DAPHNE_DB"])) as database:
        counts = [database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in ("problems", "searches")]
    assert counts == [1, 2]
