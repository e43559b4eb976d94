"""Differences, interpolation and convolution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.testing import check_gradients
from tests.ops.math.test_reductions import INF, NAN, gradient


@pytest.mark.parametrize("edge_order", [1, 2])
def test_gradient_depends_on_each_point_of_an_even_grid(edge_order):
    f = np.array([1.0, 4.0, 2.0, 7.0])
    check_gradients(lambda x: np.gradient(f, x, edge_order=edge_order), np.arange(4.0), order=2)


def test_gradient_steps_over_a_gap_on_an_even_grid():
    f, x = np.array([1, 2, NAN, 4, 6]), np.arange(5.0)
    assert_array_equal(np.gradient(tape.tensor(f), tape.tensor(x)), np.gradient(f, x))


def test_interp_takes_the_slope_on_the_right_of_a_knot_if_there_is_one():
    found = gradient(lambda x: np.interp(x, [0, 1, 2], [0, 1, 5]), [-INF, -1, 0, 1, 2, 3, INF])
    assert_array_equal(found, [0, 0, 1, 4, 4, 0, 0])


def test_interp_allows_repeated_and_infinite_knots():
    x, xp, fp = [-5, 0.5, 1, 1.5, 9], [-INF, 0, 1, 1, 2, INF], [0, 0, 1, 3, 7, 7]
    assert_array_equal(gradient(lambda x: np.interp(x, xp, fp), x), [0, 1, 4, 4, 0])
    assert_array_equal(gradient(lambda fp: np.interp(x, xp, fp), fp), [0, 1.5, 0.5, 1.5, 1.5, 0])
    assert_array_equal(gradient(lambda fp: np.interp(1, [0, 1, 1], fp), [1, 2, 3]), [0, 0, 1])


def test_interp_discards_points_that_get_a_fill_value():
    def f(xp):
        return np.nansum(np.interp([-1, 0.5, NAN], xp, [0, 2], left=NAN))

    assert_array_equal(gradient(f, [0, 1]), [-1, -1])


def test_interp_follows_numpy_through_knots_that_are_out_of_order():
    x, xp = np.linspace(0.1, 4.9, 9), [0, 3, 1, 4, 2, 5]
    check_gradients(lambda fp: np.interp(x, xp, fp), np.arange(6.0) ** 2)


def test_the_gradient_of_a_short_kernel_takes_linear_time():
    x = np.ones(1_000_000)  # the full correlation with the gradient would take minutes
    found = gradient(lambda v: np.convolve(x, v, "same"), [1, 2, 3])
    assert_allclose(found, x.size - np.array([1, 0, 1]), rtol=1e-12)
