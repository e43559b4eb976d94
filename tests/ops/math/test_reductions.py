"""Reductions and scans at zeros, ties and gaps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.testing import check_gradients

NAN, INF = np.nan, np.inf


def gradient(f, x):
    """Of the sum of `f`. Forward mode must agree with it."""

    def total(x):
        return np.sum(f(x))

    x = np.array(x, float)
    found, direction = tape.grad(total)(x), np.cos(np.arange(x.size)).reshape(x.shape)
    if np.isfinite(found).all():
        assert_allclose(
            tape.jvp(total, (x,), (direction,))[1], np.vdot(found, direction), 1e-7, 1e-12
        )
    return found


def row_sums_of_hessian(f, x):
    return gradient(tape.grad(lambda x: np.sum(f(x))), x)


@pytest.mark.parametrize("f", [np.prod, np.cumprod])
@pytest.mark.parametrize("x", [[0, 2, 3], [2, 0, 3, 0, 5], [0, 0, 0, 0]])
def test_products_are_exact_at_zeros_to_third_order(f, x):
    check_gradients(f, np.array(x, float), order=3)


def test_cumprod_discards_what_follows_the_products_in_use():
    x = [2, 3, 4, NAN, INF, 1]
    assert_array_equal(gradient(lambda x: np.cumprod(x)[:3], x), [16, 10, 6, 0, 0, 0])
    assert_array_equal(row_sums_of_hessian(lambda x: np.cumprod(x)[:3], x), [8, 7, 5, 0, 0, 0])


def test_cumprod_overflows_only_where_numpy_does():
    x = np.array([1e-300, 1, 1e200, 1e200])
    assert_array_equal(np.cumprod(tape.tensor(x)), np.cumprod(x))


SKIPPING = {
    np.nansum: np.sum,
    np.nanprod: np.prod,
    np.nanmax: np.max,
    np.nanmin: np.min,
    np.nanmean: np.mean,
    np.nanvar: np.var,
    np.nanstd: np.std,
    np.nanmedian: np.median,
}


@pytest.mark.parametrize("derivative", [gradient, row_sums_of_hessian])
@pytest.mark.parametrize("f", SKIPPING)
def test_a_skipped_nan_contributes_exactly_zero(f, derivative):
    with np.errstate(invalid="ignore"):
        found = derivative(lambda x: f(np.sqrt(x)), [4, -1, 1, 9, -2, 7])
    assert_array_equal(found[[1, 4]], 0)
    assert_allclose(found[[0, 2, 3, 5]], derivative(lambda x: SKIPPING[f](x**0.5), [4, 1, 9, 7]))


@pytest.mark.parametrize("f", [np.nanmax, np.nanmean, np.nanvar, np.nanstd, np.nanmedian])
def test_a_slice_of_nans_warns_once_and_has_no_gradient(f):
    with pytest.warns(RuntimeWarning) as caught:
        found = gradient(lambda x: f(x, axis=1), [[NAN, NAN], [1, 3]])
    assert len(caught) == 2  # one for each mode
    assert_array_equal(found, [[0, 0], gradient(SKIPPING[f], [1, 3])])


def test_a_nan_takes_no_share_of_an_infinite_extreme():
    assert_array_equal(gradient(np.nanmax, [-INF, NAN]), [1, 0])


@pytest.mark.parametrize("f", [np.sum, np.prod, np.mean, np.var, np.std])
def test_where_discards_infinities(f):
    mask = np.array([True, False, True, True])
    for derivative in (gradient, row_sums_of_hessian):
        found = derivative(lambda x: f(x * x, where=mask), [1, INF, 2, 4])
        assert_allclose(found, np.insert(derivative(lambda x: f(x * x), [1, 2, 4]), 1, 0))


def test_where_is_boolean():
    x = tape.tensor([1.0, 2.0, 6.0])
    assert np.mean(x, where=[2, 0, 1]) == 3.5
    with pytest.raises(TypeError, match="bool"):
        np.sum(x, where=np.array([2, 0, 1]))


def test_masked_elements_take_no_share_of_a_tie_with_initial():
    found = gradient(lambda x: np.max(x, initial=1, where=[True, False, False]), [1, 5, 5])
    assert_array_equal(found, [0.5, 0, 0])


@pytest.mark.parametrize("f", [np.std, np.nanstd, np.ptp])
def test_the_spread_of_equal_values_has_no_gradient(f):
    assert_allclose(gradient(f, [0.1, 0.1, 0.1]), 0, atol=1e-15)


def test_average_refuses_weights_that_cancel():
    with pytest.raises(ZeroDivisionError):
        np.average([1, 2], weights=tape.tensor([1.0, -1.0]))


def test_correlation_curves_at_one():
    x = np.array([1.0, 2.0, 4.0])
    check_gradients(lambda y: np.corrcoef(x, y)[0, 1], x, order=2)


def test_a_constant_variable_spoils_no_other_correlation():
    x = [[1, 2, 4], [3, 1, 2], [5, 5, 5]]
    with np.errstate(all="ignore"):
        found = gradient(lambda x: np.corrcoef(x)[0, 1], x)
    assert_allclose(found, [*gradient(lambda x: np.corrcoef(x)[0, 1], x[:2]), [0, 0, 0]])


@pytest.mark.parametrize("name", ["nansum", "nanprod", "nanmax", "nanmin"])
def test_initial_may_be_all_that_is_tracked(name):
    data = np.array([NAN, 0.5, 2.0])
    for start in (-1.0, 3.0):
        check_gradients(lambda p: getattr(tape.numpy, name)(data, initial=p), start)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: np.sum(x, 0, out=out),
        lambda x, out: np.nanmean(x, 0, out=out),
        lambda x, out: np.argmax(x, 0, out=out.astype(int)),
        lambda x, out: np.cumprod(x[0], out=out),
        lambda x, out: np.take(x, [0, 1], out=out),
        lambda x, out: np.dot(x, x[0], out=out),
    ],
)
def test_only_elementwise_functions_broadcast_to_out(call):
    for make in (np.array, tape.tensor):
        with pytest.raises(ValueError, match="out"):
            call(make(np.eye(2)), make(np.zeros((3, 2))))
