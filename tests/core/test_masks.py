"""What a selection discards contributes exactly zero, in every mode and order."""

import itertools

import numpy as np
import pytest

import tape
from tests.checks import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def overwritten(x):
    y = np.sqrt(x)
    y[x <= 0] = 0
    return y.sum()


def through_views(x):
    y = np.sqrt(x)
    y[::-1][1:][:] = 0
    return (y + 1).sum()


# Each is sqrt(x[-1]), but for a constant, at x = [-1, 0, ..., 0, 4].
SELECTIONS = {
    "where": lambda x: np.where(x > 0, np.sqrt(x), 0).sum(),
    "mask": lambda x: np.sqrt(x)[x > 0].sum(),
    "element": lambda x: np.exp(np.log(x) / 2)[-1],
    "slice": lambda x: (-np.sqrt(x))[-1:].sum() * -1,
    "index array": lambda x: np.sqrt(x)[[-1, -1]].mean(),
    "write": overwritten,
    "write through views": through_views,
    "shape ops": lambda x: np.concatenate([np.sqrt(x), x])[None].T[len(x) - 1, 0],
    "reduction": lambda x: np.sqrt(np.stack([x, x]).max(0)[:, None].sum(1))[-1],
    "broadcast": lambda x: (np.sqrt(x)[:, None] * np.ones(2))[-1, 0],
    "clamp": lambda x: np.sqrt(np.maximum(x - (x == 0), 0)).sum(),
    "constant under the root": lambda x: np.sqrt(np.where(x > 0, x, 0)).sum(),
    "sum's where": lambda x: np.sum(np.sqrt(x), where=x > 0),
}


def slope(f, mode):
    if mode == "reverse":
        return lambda x: tape.grad(f)(x).sum()
    return lambda x: tape.jvp(f, (x,), (np.ones(x.shape),))[1]


@pytest.mark.parametrize("n", [3, 10000])
@pytest.mark.parametrize("f", SELECTIONS.values(), ids=SELECTIONS)
def test_discarded_elements_contribute_zero(f, n):
    x = np.r_[-1.0, np.zeros(n - 2), 4.0]
    for inner, outer in itertools.product(["reverse", "forward"], repeat=2):
        assert_close([slope(f, inner)(x), slope(slope(f, inner), outer)(x)], [1 / 4, -1 / 32])


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_jacobians_seed_discards_the_other_elements(mode):
    jacobian = tape.jacobian(np.sqrt, mode=mode)(np.array([0.0, 4.0]))
    assert jacobian.tolist() == [[np.inf, 0], [0, 0.25]]


@pytest.mark.parametrize("f", [lambda x: np.sum(np.sqrt(x) ** 2), lambda x: np.sqrt(x)[0] ** 2])
def test_a_zero_that_arithmetic_made_does_not_hide_a_nan(f):
    assert np.isnan(tape.grad(f)(np.array([0.0, 1.0]))[0])
