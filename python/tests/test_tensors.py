"""The tensors of scripts, against NumPy."""

import daphne
import numpy as np
import pytest
from numpy.testing import assert_allclose

SEEDS = range(12)
KERNEL = """Batched<T | N, I, J, K> :=
  out_view( C: (n, i, j, k) -> (n, i, j) ) o
  md_hom<N, I, J, K>( *, (++, ++, ++, +) ) o
  inp_view( A: (n, i, j, k) -> (n, i, k), B: (n, i, j, k) -> (n, k, j) )
"""


@pytest.fixture
def evaluate(tmp_path):
    def run(expression, statements="", **arrays):
        for name, array in arrays.items():
            np.save(tmp_path / f"{name}.npy", array)
        reads = "".join(f'{name} = readTensor("{tmp_path}/{name}.npy");' for name in arrays)
        return daphne.Script(f'{statements.replace("READ", reads) or reads} send("R", {expression});')()["R"]

    return run


def assert_same(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


def any_tensor(random, least_rank=1):
    """Some are large enough to be compiled."""
    shape = random.choice([1, 2, 3, 5, 17], size=random.integers(least_rank, 6))
    return random.normal(size=shape)


def listed(numbers):
    return ", ".join(map(str, numbers))


@pytest.mark.parametrize("seed", SEEDS)
def test_cells_are_broadcast_from_the_last_axis(evaluate, seed):
    random = np.random.default_rng(seed)
    A = any_tensor(random, 0)
    B = random.normal(size=[random.choice([1, extent]) for extent in A.shape[random.integers(A.ndim + 1) :]])
    assert_same(
        evaluate("A > B ? exp(B) * A : max(A, 0.5) - B", A=A, B=B),
        np.where(A > B, np.exp(B) * A, np.maximum(A, 0.5) - B),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_any_axes_are_permuted_and_reduced(evaluate, seed):
    random = np.random.default_rng(seed)
    A = any_tensor(random)
    order, axes = random.permutation(A.ndim), random.permutation(A.ndim)[: random.integers(A.ndim) + 1] - A.ndim
    names = {"sum": np.sum, "mean": np.mean, "stddev": np.std, "aggMin": np.min, "aggMax": np.max}
    calls = [f"{name}(P, {listed(axes)}), {name}(P)" for name in names]
    ours = evaluate(
        f"createList(P, idxMax(P, {axes[0]}), {listed(calls)})", f"READ P = permute(A, {listed(order)});", A=A
    )
    P = A.transpose(order)
    theirs = [P, P.argmax(axes[0])] + [f(P, axis) for f in names.values() for axis in (tuple(axes), None)]
    for own, expected in zip(ours, theirs, strict=True):
        assert_same(own, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_parts_are_read_and_assigned(evaluate, seed):
    random = np.random.default_rng(seed)
    A = any_tensor(random)
    key = []
    for extent in A.shape[: random.integers(A.ndim) + 1]:
        start, end = sorted(random.integers(extent + 1, size=2))
        key.append([slice(None), slice(start, end), int(random.integers(-extent, extent))][random.integers(3)])
    text = listed(
        f"{own.start or 0}:{'' if own.stop is None else own.stop}" if isinstance(own, slice) else own for own in key
    )
    part, changed, old = evaluate(f"createList(A[{text}], B, A)", f"READ B = A; B[{text}] *= 2;", A=A)
    B = A.copy()
    B[tuple(key)] *= 2
    for own, expected in [(part, A[tuple(key)]), (changed, B), (old, A)]:
        assert_same(own, expected)


def test_einsum_broadcasts_an_ellipsis_and_chooses_its_order(evaluate):
    random = np.random.default_rng(2)
    A, B = random.normal(size=(2, 1, 3, 4)), random.normal(size=(5, 4, 6))
    assert_same(evaluate('einsum("...ik,...kj", A, B)', A=A, B=B), A @ B)
    # From the left, the first product would have 10^12 cells.
    x = random.normal(size=10**6)
    assert_same(evaluate('einsum("i,j,i,j->", A, A, A, A)', A=x), (x @ x) ** 2)


@pytest.mark.parametrize(
    "subscripts", ["bik,bkj->bij", "iji->j", "ijk->", "ij,kj", "bi,ij,bjk->kb", "i,j->ji", ",k->k"]
)
def test_einsum(evaluate, subscripts):
    random, extents = np.random.default_rng(1), {"b": 3, "i": 37, "j": 41, "k": 29}
    operands = {
        name: random.normal(size=[extents[letter] for letter in letters])
        for name, letters in zip("ABC", subscripts.split("->")[0].split(","), strict=False)
    }
    assert_same(
        evaluate(f'einsum("{subscripts}", {listed(operands)})', **operands), np.einsum(subscripts, *operands.values())
    )


def test_matrices_of_any_layout_become_tensors_and_come_back(evaluate):
    A = np.arange(24.0).reshape(2, 3, 4) * (np.arange(4) > 2)
    statements = "READ M = as.matrix(A); S = sparse(M);"
    ours = evaluate(
        "createList(reshape(t(M), 3, -1, 2), as.tensor(S), reshape(t(S), -1), A + S[:1, :4], M)", statements, A=A
    )
    M = A.reshape(2, 12)
    for own, expected in zip(ours, [M.T.reshape(3, 4, 2), M, M.T.ravel(), A + M[:1, :4], M], strict=True):
        assert_same(own, expected)


def test_a_loop_may_change_a_tensor_and_its_shape(evaluate):
    statements = "READ s = 0.0; for (i in 1:3000) { A = permute(A, 1, 2, 0) * 0.999; s += sum(A[0]) + extent(A, 0); }"
    A, s = np.arange(24.0).reshape(2, 3, 4), 0.0
    ours = evaluate("s", statements, A=A)
    for _ in range(3000):
        A = A.transpose(1, 2, 0) * 0.999
        s += A[0].sum() + len(A)
    assert_same(ours, s)


def test_a_kernel_takes_and_gives_tensors(evaluate, tmp_path):
    (tmp_path / "batched.mdh").write_text(KERNEL)
    random = np.random.default_rng(1)
    A, B = random.normal(size=(3, 4, 5)), random.normal(size=(3, 5, 2))
    statements = f'import "{tmp_path}/batched.mdh"; READ write(Batched(A, B), "{tmp_path}/C.npy");'
    assert_same(evaluate("sum(Batched(A, B), 0)", statements, A=A, B=B), (A @ B).sum(0))
    assert_same(np.load(tmp_path / "C.npy"), A @ B)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("A + reshape(A, 4, 3, 2)", "do not match"),
        ("sum(A, 3)", "there is no axis 3"),
        ("permute(A, 0, 0, 1)", "named twice"),
        ("reshape(A, 5, -1)", "cannot arrange 24 cells"),
        ("A[0, 0, 0, 0]", "with 3 axes is indexed along 4"),
        ("A[2]", "out of bounds"),
        ('A + "x"', "no strings"),
        ('einsum("ijk,kj", A, A)', "does not name the axes"),
        ("A @ A", "cannot take the arguments"),
    ],
)
def test_mistakes_are_named(evaluate, expression, message):
    with pytest.raises(daphne.Error, match=message):
        evaluate(expression, A=np.ones((2, 3, 4)))


def test_a_list_with_names_is_sent_as_a_dict():
    assert daphne.Script('send("R", createList(a=1, b=createList("x", 2.5)));')()["R"] == {"a": 1, "b": ["x", 2.5]}
