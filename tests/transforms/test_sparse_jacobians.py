import random

import numpy as np
import pytest
import scipy.sparse

import tape
import tape.numpy as tnp
from tape import TapeError, sparse_hessian, sparse_jacobian
from tape.transforms import sparse as _sparse
from tests.checks import assert_close
from tests.op_table import ROWS
from tests.op_table.rows import Picker
from tests.op_table.samples import Sample, inexact


@pytest.fixture
def colourings(monkeypatch):
    made, colour = [], _sparse.colour
    monkeypatch.setattr(_sparse, "colour", lambda pattern: made.append(colour(pattern)) or made[-1])
    return made


def passes(colouring):
    return len(colouring.column_seeds) + len(colouring.row_seeds)


def stencil(x, n):
    u = np.pad(x.reshape(n, n), 1)
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1] ** 2


def test_a_stencil_takes_few_colours_and_finds_them_once(colourings):
    jacobian = sparse_jacobian(stencil)
    for x in (np.zeros(144), np.linspace(1, 2, 144)):
        ours = jacobian(x, n=12)
        assert type(ours) is scipy.sparse.csr_array
        assert ours.nnz == 5 * 144 - 4 * 12  # even where values are zero
        assert_close(ours.toarray(), tape.jacobian(stencil)(x, 12).reshape(144, 144))
        ours.eliminate_zeros()
    assert len(colourings) == 1
    assert passes(colourings[0]) < 10


def loop(x):
    out = tnp.zeros(len(x))
    inner = out[1:]
    for i in range(len(x) - 1):
        inner[i] = x[i] * x[i + 1]
    return out


def assembled(x):
    out = np.zeros_like(x)
    np.add.at(out, np.arange(20) // 2, x**2)
    return out


@pytest.mark.parametrize(
    ("f", "entries", "most_passes"),
    [
        (loop, 38, 2),
        (assembled, 20, 2),
        (lambda x: np.append(x * x[0], x.sum()), 59, 3),
        (lambda x: x.reshape(2, 10).prod(1), 20, 1),
        (lambda x: np.convolve(x, [1.0, 0, 1], "same"), 58, 3),
        (lambda x: np.linalg.inv(x.reshape(5, 2, 2)), 80, 4),
        (lambda x: x.reshape(10, 2) @ np.eye(2), 40, 2),
        (lambda x: np.bincount(np.arange(20) % 10, x), 20, 2),
        (lambda x: np.where(x > 9, np.roll(x, 1), x), 40, 2),
        (lambda x: np.cumsum(x.reshape(10, 2), 1), 30, 2),
        (lambda x: np.ones(3), 0, 0),
    ],
)
def test_the_pattern_is_the_ops_structure(f, entries, most_passes, colourings):
    x = np.cos(np.arange(20.0) ** 2)
    ours = sparse_jacobian(f)(x)
    assert ours.nnz == entries
    assert passes(colourings[0]) <= most_passes
    assert_close(ours.toarray(), tape.jacobian(f)(x).reshape(-1, 20))


def test_the_pattern_follows_branches_indices_and_sizes():
    def f(x):
        return x[np.argsort(x)] ** 2 if x[0] > 0 else x[::-1]

    jacobian = sparse_jacobian(f)
    for x in ([1.0, 2, 3], [3.0, 1, 2], [-1.0, 2, 3], [1.0, 2]):
        assert_close(jacobian(x).toarray(), tape.jacobian(f)(np.array(x)))


def test_a_hessian_with_one_full_row(colourings):
    def f(x):
        return np.sum(np.maximum(x[1:] - x[:-1], 0) ** 3) + np.sum(x[0] * x**2)

    hessian = sparse_hessian(f)
    for x in (-np.arange(30.0), np.sin(np.arange(30.0))):
        assert_close(hessian(x).toarray(), tape.hessian(f)(x))
    assert len(colourings) == 1
    assert passes(colourings[0]) <= 5


def test_an_infinite_slope_spoils_no_other_entry():
    ours = sparse_jacobian(lambda x: np.sqrt(x[1:]) + x[:-1])(np.array([1.0, 0, 4]))
    assert ours.toarray().tolist() == [[1, np.inf, 0], [0, 1, 0.25]]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
def test_no_op_has_an_entry_outside_its_pattern(row):
    sample = Sample.draw(row, Picker(random.Random(1)), np.float64)
    ends = np.cumsum([a.size for a in sample.arrays], dtype=int)

    def f(x):
        arrays = [tape.tensor(a) for a in sample.arrays]
        for array, part in zip(arrays, np.split(x, ends), strict=False):
            array[...] = part.reshape(array.shape)
        return np.concatenate([x[:1], *(y.ravel() for y in inexact(sample.call(row.f, *arrays)))])

    x = np.concatenate([*(a.ravel() for a in sample.arrays), [1.0]])
    assert_close(sparse_jacobian(f)(x).toarray(), tape.jacobian(f)(x), 1e-8, 1e-8)


def test_bad_uses_raise():
    rng = np.random.default_rng(0)
    with pytest.raises(TapeError, match="real vector"):
        sparse_jacobian(np.sin)(np.ones((2, 2)))
    with pytest.raises(TapeError, match="no one pattern"):
        sparse_jacobian(lambda x: x[rng.permutation(20)])(np.ones(20))
    with pytest.raises(tape.GradientLostError):
        tape.grad(lambda x: sparse_jacobian(np.sin)(x).sum())(np.ones(2))


def test_recompute_has_one_structure_in_both_modes():
    def f(x):
        return np.append(tape.recompute(lambda x: x * x[0])(x), x.sum())

    x = np.arange(20.0)
    assert_close(sparse_jacobian(f)(x).toarray(), tape.jacobian(f)(x))
