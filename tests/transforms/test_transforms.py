import numpy as np
import pytest
import scipy.optimize

import tape
from tape import NotWatchedError, TapeError, grad
from tests.checks import assert_close


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_plain_arguments_give_plain_results():
    (value, aux), g = tape.value_and_grad(lambda x: (x @ x, {"x": x}), has_aux=True)(np.ones(2))
    assert (type(value), type(aux["x"]), type(g)) == (np.float64, np.ndarray, np.ndarray)
    assert type(grad(np.sin)(0)) is np.float64
    assert type(grad(np.sin)(tape.tensor(0.0))) is tape.Tensor


def test_argnums_arrange_the_result():
    def f(a, b, *, c):
        return a * b * c, "aux"

    assert grad(f, (1, 0), has_aux=True)(2.0, 3.0, c=2) == ((4, 6), "aux")
    assert grad(f, -1, has_aux=True)(2.0, 3.0, c=1) == (2, "aux")


def test_one_value_passed_twice_is_two_arguments():
    x = tape.tensor(3.0)
    assert_close(grad(lambda a, b: a * a * b, (0, 1))(x, x), (18, 9))


def test_nested_transforms_do_not_confuse_their_arguments():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1
    assert_close(grad(grad(grad(grad(np.sin))))(0.5), np.sin(0.5))


def test_a_constant_result_gives_zeros():
    assert_close(
        [grad(lambda x: 3)(np.ones(2)), grad(lambda x: tape.tensor(1.0))(1.0)], [[0, 0], 0]
    )


@pytest.mark.parametrize(
    ("call", "error", "reason"),
    [
        (lambda: grad(np.sin)(np.ones(2)), TapeError, "real scalar"),
        (lambda: grad(np.sin)(1j), TapeError, "real scalar"),
        (lambda: grad(lambda x: None)(1.0), TapeError, "real scalar"),
        (lambda: grad(np.sin, has_aux=True)(1.0), TapeError, "pair"),
        (lambda: grad(np.sin, 1)(1.0), TapeError, "argnums"),
        (lambda: grad(np.add, (0, -2))(1.0, 1.0), TapeError, "twice"),
        (lambda: grad(np.sum)(np.arange(2)), NotWatchedError, "astype"),
        (lambda: tape.jvp(np.sin, np.ones(2), np.ones(2)), TapeError, "tuples"),
        (lambda: tape.jvp(np.sin, (np.ones(2),), (1.0,)), TapeError, "shape"),
        (lambda: tape.jacobian(np.sin, mode="both"), TapeError, "mode"),
        (lambda: tape.tensor(1.0, device="tpu"), TapeError, "no device"),
    ],
)
def test_bad_calls_say_what_is_wrong(call, error, reason):
    with pytest.raises(error, match=reason):
        call()


def test_a_pullback_can_be_called_again_whatever_becomes_of_y():
    y, pullback, aux = tape.vjp(lambda x: (np.exp(x), 7), tape.tensor([0.0]), has_aux=True)
    y *= 0
    assert_close([pullback(np.ones(1)), pullback([2]), aux], [([1],), ([2],), 7])


@pytest.mark.parametrize(
    ("method", "curvature"),
    [
        ("BFGS", {}),
        ("Newton-CG", {"hessp": lambda x, v: tape.hvp(rosenbrock, (x,), (v,))[0]}),
        ("Newton-CG", {"hess": tape.hessian(rosenbrock)}),
        ("trust-constr", {"hess": tape.hessian(rosenbrock)}),
        ("trust-constr", {"hessp": lambda x, v: tape.hvp(rosenbrock, (x,), (v,))[0]}),
    ],
)
def test_scipy_minimises_with_our_derivatives(method, curvature):
    f = tape.value_and_grad(rosenbrock)
    result = scipy.optimize.minimize(f, [1.3, 0.7, 0.8], jac=True, method=method, **curvature)
    assert_close(result.x, np.ones(3), atol=1e-3)
