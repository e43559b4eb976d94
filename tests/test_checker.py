import numpy as np
import pytest

import tape
from tape.testing import check_gradients


def square_with(pullback):
    return tape.custom_gradient(lambda x: (x * x, lambda dy: (pullback(dy, x),)))


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize(
    "pullback",
    [
        lambda dy, x: dy * np.conj(x) * 2.002,
        lambda dy, x: dy * x * 2,
        lambda dy, x: (dy * np.conj(x) * 2)[::-1],
        lambda dy, x: None,
    ],
    ids=["scaled", "conjugate", "reversed", "zero"],
)
def test_a_wrong_rule_is_caught_and_its_argument_named(pullback, mode):
    with pytest.raises(AssertionError, match=f"{mode}.*argument 1"):
        check_gradients(
            lambda a, z: a * square_with(pullback)(z), 2.0, np.array([1 + 2j, 3j]), modes=[mode]
        )


def test_a_wrong_second_derivative_is_caught_at_its_order():
    f = square_with(lambda dy, x: dy * 2 * tape.stop_gradient(x))
    check_gradients(f, 1.5)
    with pytest.raises(AssertionError, match="order 2"):
        check_gradients(f, 1.5, order=2)


def test_a_nan_gradient_fails():
    with pytest.raises(AssertionError, match="nan"):
        check_gradients(square_with(lambda dy, x: dy * np.nan), 1.0, modes=["reverse"])


@pytest.mark.parametrize("x", [1e-7, 1e7, np.float32(0.3), np.zeros(2), tape.tensor([1.0])])
def test_right_rules_pass_at_any_scale(x):
    assert check_gradients(lambda p, n: np.log1p(p["x"] ** n), {"x": x}, 2, order=2) is None


def test_bad_requests_raise():
    for args, options in [((1,), {}), ((1.0,), {"order": 0}), ((1.0,), {"modes": ["up"]})]:
        with pytest.raises(tape.TapeError, match="check_gradients"):
            check_gradients(np.sin, *args, **options)
