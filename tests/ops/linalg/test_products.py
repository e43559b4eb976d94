import numpy as np
import pytest

import tape
from tape.testing import check_gradients
from tests.checks import assert_close


def test_a_write_through_an_einsum_diagonal_reaches_its_base():
    def f(a, x):
        b = a * 1
        np.einsum("ii->i", b)[:] += x
        np.einsum("ij->ji", b)[0] *= 2
        return b

    assert_close(f(tape.tensor(np.ones((2, 2))), np.array([1.0, 2])), [[4, 1], [2, 3]])
    check_gradients(f, np.ones((2, 2)), np.array([1.0, 2]), order=2)


@pytest.mark.parametrize(
    "product",
    [lambda *xs: np.einsum("ij,jk,k->i", *xs), lambda *xs: np.linalg.multi_dot(xs)],
    ids=["einsum", "multi_dot"],
)
def test_a_chain_of_products_makes_no_large_intermediate(product):
    with tape.Tape() as t:
        factors = t.watch([np.ones((500, 2)), np.ones((2, 500)), np.ones(500)])
        result = product(*factors)
    assert_close(result, np.full(500, 1000))
    assert t.nbytes < 8 * 500 * 10


@pytest.mark.parametrize("subscripts", ["ij,jk->ii", "ij,ik", "ii,jk", "ij", "i,jk", "ij,jk->z"])
def test_einsum_refuses_what_numpy_refuses(subscripts):
    for wrap in (np.asarray, tape.tensor):
        with pytest.raises(ValueError):
            np.einsum(subscripts, wrap(np.ones((2, 3))), np.ones((3, 2)))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
@pytest.mark.parametrize("subscripts", ["ij,jk->", "ij,ij->i", "ii,jk->k"])
def test_einsum_keeps_narrow_dtypes(subscripts, dtype):
    a = np.array([[1, 0], [1, 1]], dtype)
    ours, expected = np.einsum(subscripts, tape.tensor(a), a), np.einsum(subscripts, a, a)
    assert ours.dtype == expected.dtype
    assert np.array_equal(ours, expected)


def test_products_and_transforms_write_to_out():
    def f(a):
        outs = np.zeros_like(a), np.zeros_like(a[0]), np.zeros_like(a, complex)
        np.einsum("ij,kj", a, a, out=outs[0])
        np.vecdot(a, a, axis=0, out=outs[1])
        np.fft.fft2(a, out=outs[2])
        return outs

    a = np.array([[1.0, 2], [3, 5]])
    assert_close(f(tape.tensor(a)), f(a))
    check_gradients(f, a)
