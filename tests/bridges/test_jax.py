import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import tape
from tests.bridges.models import BATCH, FORMS, W, X, loss, nested, noisy


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


@pytest.fixture(params=FORMS)
def theirs(request):
    f = tape.to_jax(FORMS[request.param])
    return lambda x: (f(jnp.asarray(x), jnp.asarray(W)) ** 2).sum()


def test_every_order_of_jit_vmap_and_grad(theirs):
    def of_sum(f):
        return jax.grad(lambda xs: f(xs).sum())

    for f in (
        jax.jit(jax.vmap(jax.grad(theirs))),
        jax.vmap(jax.grad(theirs)),
        jax.vmap(jax.jit(jax.grad(theirs))),
        of_sum(jax.jit(jax.vmap(theirs))),
        of_sum(jax.vmap(jax.jit(theirs))),
    ):
        assert_allclose(f(BATCH), [tape.grad(loss)(x) for x in BATCH])


def test_second_order_in_both_modes(theirs):
    check_grads(theirs, (jnp.asarray(X),), order=2)
    assert_allclose(jax.jit(jax.hessian(theirs))(X), tape.hessian(loss)(X))


def test_the_transpose_of_a_batch_of_tangents(theirs):
    push = jax.vmap(jax.linearize(theirs, jnp.asarray(X))[1])
    (found,) = jax.linear_transpose(push, BATCH)(jnp.arange(3.0))
    assert_allclose(found, np.outer(np.arange(3.0), tape.grad(loss)(X)))


def test_complex_numbers():
    f = tape.to_jax(lambda z: (np.exp(z) * z.conj(), abs(z)))
    check_grads(lambda z: f(jnp.asarray(z)), (jnp.asarray(X + 1j * X[::-1]),), order=2)


def test_nests_and_other_arguments_in_single_precision():
    def f(a):
        result = tape.to_jax(nested)({"a": a, "b": [np.float64(3)]}, 2, power=3)
        return result["sum"][0], result["top"]

    with jax.enable_x64(False):
        (value, top), slope = jax.jit(jax.value_and_grad(f, has_aux=True))(jnp.array([1.0, 2.0]))
    assert (value, value.dtype, top) == (54, np.float32, 1)
    assert (slope.tolist(), slope.dtype) == ([18, 72], np.float32)


def test_shapes_are_found_for_a_function_that_needs_a_definite_matrix():
    a = W @ W.T + np.eye(3)
    assert_allclose(jax.jit(tape.to_jax(np.linalg.cholesky))(a), np.linalg.cholesky(a))


def test_a_function_that_does_not_repeat_itself_is_refused():
    with pytest.raises(tape.TapeError, match="gave another result"):
        jax.grad(lambda x: tape.to_jax(noisy)(x).sum())(jnp.asarray(X))
