"""Sorting, order statistics, sets and histograms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.testing import check_gradients
from tests.ops.math.test_reductions import INF, NAN, gradient


def test_sort_keeps_equal_elements_in_order():
    assert_array_equal(gradient(lambda x: np.sort(x) * [1, 2, 3, 4], [5, 2, 5, 2]), [3, 1, 4, 2])


def test_a_symmetric_function_of_sorted_ties_is_smooth():
    check_gradients(lambda x: np.sum(np.sort(x) ** 3), np.array([1.0, 2.0, 1.0, 1.0]), order=2)


def test_partition_arranges_long_arrays_as_numpy_does():
    x = np.random.default_rng(0).normal(size=3000)
    assert_array_equal(np.partition(tape.tensor(x), 700), np.partition(x, 700))


def test_sorting_in_place_leaves_earlier_uses_right():
    def f(x):
        y = x * 1
        before = y * y
        y.sort()
        return before + y * [1, 10, 100]

    assert_array_equal(gradient(f, [3, 1, 2]), [106, 3, 14])


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (np.median, [1 / 3, 0, 1 / 3, 1 / 3, 0, 0]),
        (lambda x: np.quantile(x, 1), [0, 0, 0, 0, 0.5, 0.5]),
        (lambda x: np.percentile(x, 70), [1 / 6, 0, 1 / 6, 1 / 6, 0.25, 0.25]),
    ],
)
def test_ties_share_an_order_statistic(f, expected):
    assert_allclose(gradient(f, [2, 1, 2, 2, 7, 7]), expected)


def test_a_median_discards_the_other_elements():
    assert_array_equal(gradient(lambda x: np.median(np.sqrt(x)), [0, 4, INF]), [0, 0.25, 0])


def test_a_nan_median_sends_its_gradient_to_the_nan():
    assert_array_equal(gradient(np.median, [1, NAN, 3]), [0, 1, 0])


def test_a_quantile_has_one_sided_slopes_at_the_ends():
    assert_allclose(gradient(lambda q: np.quantile([0, 1, 5], q), [0, 1]), [2, 8])
    assert_array_equal(gradient(lambda q: np.quantile([0, 1, 5], q, method="hazen"), [0, 1]), 0)


def test_the_gradient_of_a_member_goes_to_its_first_occurrence():
    assert_array_equal(gradient(lambda x: np.unique(x) * [1, 2], [5, 3, 5, 3]), [2, 1, 0, 0])
    assert_array_equal(gradient(lambda x: np.union1d(x, [3, 4]) * [1, 2, 3], [5, 3]), [3, 1])


def test_a_histogram_discards_the_weights_of_outliers():
    def heights(w):
        return np.histogram([0.5, 9, 2, NAN], [0, 1, 2], weights=np.sqrt(w))[0]

    assert_array_equal(gradient(heights, [1, 0, 4, 0]), [0.5, 0, 0.25, 0])
