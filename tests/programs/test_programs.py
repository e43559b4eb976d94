"""Whole programs, written for plain NumPy and SciPy, are differentiated unchanged."""

import functools
import importlib.util

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tests.programs import edges, everyday, long_tail

PROGRAMS = [f for m in (everyday, long_tail) for f in vars(m).values() if hasattr(f, "point")]

# No local rule can be right on these. In forward mode, a rule cannot even see whether the loss
# depends on the basis that was chosen for a repeated eigenvalue.
MAY_RAISE = {
    "reverse": {"svd_repeated_rebuild"},
    "forward": {"svd_repeated_rebuild", "eigh_repeated_projector", "svd_repeated_zeros"},
}


@functools.cache
def adopted(name):
    """A second copy of a module, on `tape.numpy` and `tape.scipy`."""
    spec = importlib.util.find_spec(name)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    tape.adopt(module)
    return module


def on_tape(program):
    return getattr(adopted(program.__module__), program.__name__)


def value_and_grad(f, point):
    return tape.value_and_grad(f, tuple(range(len(point))))(*point)


def slope(f, point, direction, step=2e-4):
    """Central differences at h, h/2 and h/4, extrapolated so that the error is O(h**6)."""

    def central(h):
        above, below = (f(*map(lambda x, v, t=t: x + t * v, point, direction)) for t in (h, -h))
        return (above - below) / (2 * h)

    return (64 * central(step / 4) - 20 * central(step / 2) + central(step)) / 45


def axes(point, unit=lambda x: 1):
    """For each element: its argument, its index, and the direction that moves it alone."""
    for k, x in enumerate(point):
        for index in np.ndindex(x.shape):
            direction = [np.zeros_like(x) for x in point]
            direction[k][index] = unit(x[index])
            yield k, index, direction


@functools.cache
def finite_differences(program):
    gradients = [np.zeros_like(x) for x in program.point]
    for k, index, direction in axes(program.point, lambda x: max(abs(x), 0.1)):
        gradients[k][index] = slope(program, program.point, direction) / direction[k][index]
    return gradients


def assert_gradients_match(got, expected):
    for g, e in zip(got, expected, strict=True):
        assert_allclose(g, e, rtol=1e-6, atol=1e-9 + 1e-7 * abs(e).max(), strict=True)


def some_direction(point):
    rng = np.random.default_rng(0)
    return tuple(rng.standard_normal(x.shape) * np.maximum(abs(x), 0.1) / 4 for x in point)


@pytest.fixture(params=PROGRAMS, ids=lambda f: f.__name__)
def program(request):
    return request.param


def test_while_idle_the_result_is_numpys(program):
    result, expected = on_tape(program)(*program.point), program(*program.point)
    assert (type(result), result) == (type(expected), expected)


def test_the_gradient_matches_finite_differences(program):
    point = [x.copy() for x in program.point]
    value, gradients = value_and_grad(on_tape(program), point)
    assert_allclose(value, program(*point), rtol=1e-10)
    assert_gradients_match(gradients, finite_differences(program))
    for used, original in zip(point, program.point, strict=True):
        assert_array_equal(used, original)


def test_forward_mode_matches_finite_differences(program):
    direction = some_direction(program.point)
    terms = [np.vdot(g, v) for g, v in zip(finite_differences(program), direction, strict=True)]
    assert_allclose(tape.jvp(on_tape(program), program.point, direction)[1], sum(terms), rtol=1e-6)


def test_second_derivatives_match_differences_of_gradients(program):
    direction = some_direction(program.point)

    def first(*point):
        gradients = value_and_grad(on_tape(program), point)[1]
        return sum(np.sum(g * v) for g, v in zip(gradients, direction, strict=True))

    second = value_and_grad(first, program.point)[1]
    got = sum(np.vdot(g, v) for g, v in zip(second, direction, strict=True))
    assert_allclose(got, slope(first, program.point, direction), rtol=1e-6)


def test_without_adopt_the_gradient_is_right_or_loud(program):
    try:
        gradients = value_and_grad(program, program.point)[1]
    except tape.TapeError as error:
        assert isinstance(error, tape.GradientLostError)
    else:
        assert_gradients_match(gradients, finite_differences(program))


def reverse(f, point):
    return value_and_grad(f, point)[1]


def forward(f, point):
    gradients = [np.zeros_like(x) for x in point]
    for unit in (1, 1j) if np.iscomplexobj(point[0]) else (1,):
        for k, index, direction in axes(point, lambda x, unit=unit: unit):
            gradients[k][index] += unit * tape.jvp(f, point, tuple(direction))[1]
    return gradients


@pytest.mark.parametrize("mode", [reverse, forward])
@pytest.mark.parametrize("position", range(len(edges.EDGES)), ids=[e.name for e in edges.EDGES])
def test_edges(position, mode):
    edge = adopted(edges.__name__).EDGES[position]
    f = edge.f if edge.order == 1 else lambda x: np.sum(tape.grad(edge.f)(x))
    try:
        with np.errstate(all="ignore"):
            gradients = mode(f, edge.args)
    except tape.TapeError:
        if edge.name not in MAY_RAISE[mode.__name__]:
            raise
    else:
        for got, expected in zip(gradients, edge.expected, strict=True):
            assert_allclose(got, expected, rtol=1e-6, atol=1e-8, err_msg=edge.note, strict=True)
