"""Smooth functions of a length have their true curvature where the length is zero."""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import tape
import tape.numpy as tnp

EYE = np.eye(2)


def forward(f):
    return tape.jacobian(f, mode="forward")


def reverse(f):
    return tape.jacobian(f, mode="reverse")


def one_tape(f):
    def hessian(x):
        with tape.Tape(persistent=True) as t:
            x = t.watch(x)
            slope = t.gradient(f(x), x)
        return t.jacobian(slope, x).numpy()

    return hessian


def mapped(f):
    return lambda x: tape.vmap(f)(np.stack([x + 1, x]))[1]


HESSIANS = {
    "hessian": tape.hessian,
    "hvp": lambda f: lambda x: [tape.hvp(f, (x,), (v,))[0] for v in EYE],
    "forward over reverse": lambda f: forward(tape.grad(f)),
    "reverse over forward": lambda f: reverse(forward(f)),
    "forward over forward": lambda f: forward(forward(f)),
    "one tape": one_tape,
    "vmap inside": lambda f: tape.hessian(mapped(f)),
    "vmap between": lambda f: reverse(mapped(tape.grad(f))),
    "vmap outside": lambda f: mapped(tape.hessian(f)),
    "recomputed": lambda f: tape.hessian(tape.recompute(f)),
    "compiled outside": lambda f: tape.function(tape.hessian(f)),
    "compiled inside": lambda f: tape.hessian(tape.function(f)),
}


def times_itself(x):
    n = norm(x)
    return 3 * n * n


def matern(x):
    r = 3**0.5 * norm(x)
    return (1 + r) * np.exp(-r)


def through_a_table(x):
    table = tnp.zeros(3)
    table[1] = norm(x)
    table[2] = 2 * abs(x[0])
    return table[::-1] @ table[::-1]


CASES = {
    "gaussian": (lambda x: np.exp(-((norm(x) / 2) ** 2)), -EYE / 2),
    "product": (times_itself, 6 * EYE),
    "cosine": (lambda x: np.cos(norm(x)), -EYE),
    "matern": (matern, -3 * EYE),
    "complex": (lambda x: abs(x[0] + 2j * x[1]) ** 2, np.diag([2, 8])),
    "real": (lambda x: np.sum(np.square(np.abs(x + np.array([0, 1])))), 2 * EYE),
    "hypot": (lambda x: np.hypot(x[0], 3 * x[1]) ** 2, np.diag([2, 18])),
    "hypot.reduce": (lambda x: np.hypot.reduce(x) ** 2, 2 * EYE),
    "scipy": (lambda x: tape.scipy.linalg.norm(x) ** 2, 2 * EYE),
    "std": (lambda x: x.std() ** 2, EYE - 0.5),
    "rows": (lambda x: np.sum(norm(np.stack([x, x + 1, 2 * x]), axis=1) ** 2), 12 * EYE),
    "frobenius": (lambda x: norm(np.diag(x), "fro") ** 2, 2 * EYE),
    "norm of lengths": (lambda x: norm(abs(x)) ** 2, 2 * EYE),
    "written": (through_a_table, np.diag([10, 2])),
    "flatter": (lambda x: norm(x) ** 3 + np.sum(abs(x) ** 2.5), 0 * EYE),
    "kink": (lambda x: np.sum(abs(x)) + x @ x, 2 * EYE),
}


@pytest.mark.parametrize("mode", HESSIANS)
@pytest.mark.parametrize("case", CASES)
def test_curvature_at_zero(case, mode):
    f, expected = CASES[case]
    assert_allclose(HESSIANS[mode](f)(np.zeros(2)), expected, atol=1e-12)


def test_a_compiled_hessian_notices_a_zero_that_its_trace_did_not_have():
    hessian = tape.function(tape.hessian(lambda x: norm(x) ** 2))
    assert_allclose([hessian(np.ones(2)), hessian(np.zeros(2))], [2 * EYE] * 2, atol=1e-12)


def test_third_derivative_in_a_factor():
    curvature = tape.hessian(lambda x, k: np.cos(k * norm(x)))
    assert_allclose(tape.grad(lambda k: curvature(np.zeros(2), k)[0, 0])(3.0), -6)


@pytest.mark.parametrize("kernel", [np.sqrt, lambda r: r**1.5, lambda r: (1 + r) * np.exp(-r)])
def test_distances_of_points_from_themselves_add_nothing(kernel):
    def energy(x, pairs):
        return np.sum(kernel(norm((x[:, None] - x)[pairs], axis=-1)))

    points, hessian = np.cos(np.arange(6.0)).reshape(3, 2), tape.hessian(energy)
    everything, others = np.ones((3, 3), bool), ~np.eye(3, dtype=bool)
    assert_allclose(hessian(points, everything), hessian(points, others), atol=1e-12)


def test_a_fourth_derivative_at_zero_is_right_or_raises():
    def fourth(f):
        return tape.grad(tape.grad(tape.grad(tape.grad(f))))

    assert_allclose(fourth(lambda t: np.exp(abs(t) ** 2))(0.0), 12)
    assert_allclose(fourth(lambda t: np.cos(abs(t)))(1.0), np.cos(1))
    for f in (lambda t: np.cos(norm(t * np.ones(2))), lambda t: abs(t) ** 4):
        with pytest.raises(tape.NoGradientError, match="fourth derivative"):
            fourth(f)(0.0)
