"""The methods and keywords of ufuncs."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.testing import check_gradients
from tests.op_table.protocols.folds import left_fold

BINARY = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and (f.nin, f.nout) == (2, 1)},
    key=repr,
)
GRID = np.arange(1, 7).reshape(2, 3)


def at(ufunc, a, *args):
    ufunc.at(a := a.copy(), *args)
    return a


class Reference:
    """A ufunc whose `reduce` is right on every processor."""

    def __init__(self, ufunc):
        self.ufunc, self.reduce = ufunc, left_fold(ufunc)

    def __call__(self, *args, **options):
        return self.ufunc(*args, **options)

    def __getattr__(self, name):
        return getattr(self.ufunc, name)


CALLS = [
    lambda f, x: f.reduce(x),
    lambda f, x: f.reduce(x, None),
    lambda f, x: f.reduce(x, (), keepdims=True),
    lambda f, x: f.reduce(x, 2),
    lambda f, x: f.reduce(x[0, 0, ...]),
    lambda f, x: f.reduce(x[:0]),
    lambda f, x: f.reduce(x[:0], initial=2),
    lambda f, x: f.reduce(x, 1, initial=None),
    lambda f, x: f.reduce(array=x, where=[True, False, True]),
    lambda f, x: f.reduce(x, 1, np.float64, initial=2, where=[True, False, True]),
    lambda f, x: f.reduce(x, out=np.zeros_like(x[0], float)),
    lambda f, x: f.reduce(x, out=np.zeros_like(x)),
    lambda f, x: f.accumulate(x, -1),
    lambda f, x: f.accumulate(x, None),
    lambda f, x: f.accumulate(x[:, :0], 1),
    lambda f, x: f.reduceat(x, [0, 2, 1], 1),
    lambda f, x: f.reduceat(x, [0, 3]),
    lambda f, x: f.outer(x[0], 2),
    lambda f, x: at(f, x, ([0, 0, 1], [1, 1, 2]), 2),
    lambda f, x: at(f, x[0, 0, ...], (), 2),
    lambda f, x: at(f, x, [2], 2),
    lambda f, x: f(x, 2, dtype=np.float32),
    lambda f, x: f(x, x, out=np.zeros_like(x, int)),
    lambda f, x: f(x, x, out=np.zeros_like(x, int), casting="unsafe"),
    lambda f, x: f(x[0], 2, out=np.ones_like(x, float), where=[[1], [0]]),
    lambda f, x: f(x, x, signature="dd->d"),
]


@pytest.mark.parametrize("ufunc", [f for f in BINARY if not f.signature], ids=lambda f: f.__name__)
def test_results_and_errors_are_numpys(ufunc):
    for x in (GRID.astype(np.float32) / 4, GRID.astype(np.int8)):
        for k, call in enumerate(CALLS):
            with np.errstate(all="ignore"):
                try:
                    expected = call(Reference(ufunc), x)
                except (TypeError, ValueError, IndexError) as error:
                    kinds = [e for e in (TypeError, ValueError, IndexError) if isinstance(error, e)]
                    with pytest.raises(tuple(kinds)):
                        call(ufunc, tape.tensor(x))
                    continue
                ours = call(ufunc, tape.tensor(x)).numpy()
            rounding = 8 * np.finfo(ours.dtype).eps if ours.dtype.kind == "f" else 0
            assert_allclose(ours, expected, rounding, err_msg=f"call {k}", strict=True)


def test_skipped_elements_neither_warn_nor_spoil_the_gradient():
    def f(x):
        return np.sum(np.divide(1, x, out=np.zeros_like(x), where=x != 0))

    x = np.array([0.0, 2.0])
    assert_array_equal(tape.grad(f)(x), [0, -0.25])
    assert_array_equal(tape.grad(lambda x: tape.grad(f)(x).sum())(x), [0, 0.25])


def test_a_skipped_negative_power_of_an_integer_is_no_error():
    n = tape.tensor([-1, 3])
    assert_array_equal(np.power(2, n, out=np.zeros_like(n), where=n >= 0), [0, 8])


def test_two_outputs_can_be_stored():
    def f(x):
        whole, rest = np.zeros_like(x), np.ones_like(x)
        np.divmod(x * x, 2.0, out=(whole, rest), where=[True, False])
        return whole, rest

    check_gradients(f, np.array([2.5, 1.0]), order=2)


def test_ties_in_a_running_maximum_share_as_in_max():
    x = np.array([1.0, 1, 0, 1, 3, -inf, 3])
    weights = np.arange(1.0, 8)
    by_max = tape.grad(lambda x: sum(w * np.max(x[: i + 1]) for i, w in enumerate(weights)))(x)
    assert_allclose(tape.grad(lambda x: weights @ np.maximum.accumulate(x))(x), by_max)
    assert_allclose(tape.grad(lambda x: -weights @ np.minimum.accumulate(-x))(x), by_max)


@pytest.mark.parametrize("ufunc", [np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp])
def test_values_with_nan_and_infinity(ufunc):
    x = np.array([[-inf, -inf, 1, inf, inf], [nan, nan, 1, nan, 2], [1, nan, 3, 0, 3], [nan] * 5])
    with np.errstate(invalid="ignore"):
        for method in (ufunc.accumulate, ufunc.reduce):
            assert_allclose(method(tape.tensor(x), 1), method(x, 1))


def test_fmax_discards_nan():
    def f(x):
        return np.fmax.reduce(np.sqrt(x)) + np.fmax.accumulate(np.sqrt(x))[1:].sum()

    with np.errstate(invalid="ignore"):
        assert_array_equal(tape.grad(f)(np.array([-1.0, 4, -1, 0])), [0, 1, 0, 0])


def test_impossible_states_in_log_space():
    impossible = np.array([[-inf, -inf, -inf], [-inf, 0, 0]])

    def f(x):
        running = np.logaddexp.accumulate((x + impossible).ravel())
        return np.logaddexp.reduce(np.logaddexp.reduce(x + impossible, 1)), running[4:]

    check_gradients(f, np.array([0.5, -1, 2]), order=2)


def test_weights_of_large_logarithms_sum_to_one():
    gradient = tape.grad(np.logaddexp.reduce)(np.full(4, 1e9, np.float32))
    assert_array_equal(gradient, np.full(4, 0.25, np.float32), strict=True)


def test_products_with_zeros():
    def f(a, b):
        return at(np.multiply, a, [0, 0, 1], b), np.multiply.reduceat(b, [0, 2])

    check_gradients(f, np.array([0.0, 2.0]), np.array([3.0, 0.0, 0.0]), order=2)


@pytest.mark.parametrize(
    "f",
    [
        np.logaddexp.accumulate,
        np.maximum.accumulate,
        np.subtract.accumulate,
        np.hypot.reduce,
        lambda x: np.add.reduceat(x, np.arange(0, x.size, 3)),
        lambda x: at(np.maximum, x, np.arange(x.size) % 7, x),
    ],
)
def test_no_op_is_recorded_for_each_element(f):
    with tape.Tape() as t:
        result = f(t.watch(np.sin(np.arange(10_000.0))))
        assert t.num_ops < 200
    assert_allclose(result, f(np.sin(np.arange(10_000.0))), atol=1e-9)


def test_at_writes_through_views_and_into_variables():
    def f(x):
        np.maximum.at((y := x * 1).T[1], [0, 0], x[0] * 3)
        return y

    check_gradients(f, np.array([[1.0, 2.0], [3.0, 4.0]]))
    v = tape.Variable([1.0, 2.0])
    with tape.Tape():
        np.multiply.at(v, [0, 0], 3.0)
    assert_array_equal(v.numpy(), [9, 2])


def test_at_into_a_plain_array_is_loud():
    with pytest.raises(tape.GradientLostError):
        tape.grad(lambda x: at(np.maximum, np.zeros(2), [0], x).sum())(1.0)


def test_zeros_make_no_kink_in_a_length_that_is_not_zero():
    check_gradients(np.hypot.reduce, np.array([0.0, 3, 0, 4]), order=2)
    check_gradients(np.hypot.reduce, np.array([0.0, 0, 3, 4]), order=2)


@pytest.mark.parametrize("size", [2.0**-1070, 1.0, 2.0**1020])
def test_a_length_and_its_gradient_span_the_range_of_floats(size):
    length, pullback = tape.vjp(np.hypot.reduce, np.array([3, 4]) * size)
    assert length == 5 * size
    assert_allclose(pullback(100.0)[0], [60, 80])


def test_a_length_in_half_precision_is_summed_in_single():
    assert np.hypot.reduce(tape.tensor(np.ones(300 * 300, np.float16))) == 300
