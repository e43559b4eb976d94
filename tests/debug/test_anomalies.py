from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

import tape
from tape import Tape, TapeError, detect_anomalies, grad
from tape.core import recording
from tests.checks import assert_close
from tests.harness.random_programs import check

X = np.array([4.0, 0.0, 1.0])


def anomaly(action):
    with pytest.raises(TapeError) as caught, detect_anomalies():
        action()
    assert not recording.frame().is_inspected
    return str(caught.value)


@pytest.mark.parametrize(
    "run",
    [
        lambda f: grad(f)(X),
        lambda f: f(tape.tensor(X)),
        lambda f: tape.jvp(f, (X,), (X,)),
        lambda f: tape.hessian(f)(X),
        lambda f: grad(tape.recompute(f))(X),
    ],
)
def test_the_first_op_to_make_a_nan_is_named_with_its_line_and_inputs(run):
    def f(x):
        y = np.log(x - 0.5)
        return np.sum(np.exp(y))

    with np.errstate(all="ignore"):
        run(f)  # the shortcuts have now seen these shapes
    message = anomaly(lambda: run(f))
    assert message.startswith("log made a NaN at [1].")
    assert (
        f'"{__file__}", line {f.__code__.co_firstlineno + 1}, in f: y = np.log(x - 0.5)' in message
    )
    assert "x: float64, shape (3,), from -0.5 to 3.5" in message


@pytest.mark.parametrize(
    ("f", "start"),
    [
        (lambda x: 1 / x, "divide made an infinity at [1]"),
        (lambda x: np.exp(x * 200), "exp made an infinity at [0]"),
        (lambda x: (x + np.inf) - np.inf, "subtract made a NaN"),
        (lambda x: np.sqrt(x - [np.nan, 1, 0]), "sqrt made a NaN at [1]"),
        (lambda x: (x * 1e200) @ (x * 1e200), "matmul made an infinity"),
        (lambda x: (x * 1e100).astype(np.float32), "astype made an infinity"),
        (lambda x: abs(np.log(x * 1j)), "log made an infinity"),
        (lambda x: tape.vmap(np.log)(x), "log made an infinity at [1]"),
        (lambda x: special.gammaln(x), "scipy_gammaln made an infinity"),
        (np.sqrt, "In the backward pass, the derivative of sqrt made an infinity at [1]"),
    ],
)
def test_each_kind_of_anomaly(f, start):
    assert anomaly(lambda: grad(lambda x: np.sum(f(x)))(X)).startswith(start)


def test_a_backward_anomaly_is_traced_to_the_one_that_reaches_a_source():
    def f(x):
        harmful = np.cbrt(x[1:] * 2)
        discarded = np.sqrt(np.where(x > 0, x, 0))
        return np.sum(np.sin(harmful)) + np.sum(discarded)

    for g in f, tape.recompute(f), grad(lambda x: f(x * [1, 1, 1])):
        message = anomaly(lambda g=g: tape.jacobian(g, mode="reverse")(X))
        assert "the derivative of cbrt made" in message
    message = anomaly(lambda: grad(f)(X))
    assert "harmful = np.cbrt(x[1:] * 2)" in message
    assert "x: float64, shape (2,), from 0 to 2" in message


def test_a_tangent_and_a_pullback_are_checked():
    message = anomaly(lambda: tape.jvp(np.sqrt, (X,), (np.ones(3),)))
    assert message.startswith("In forward mode, the derivative of sqrt made an infinity at [1]")

    @tape.custom_gradient
    def faulty(x):
        return x * 2, lambda dy: (dy * np.nan,)

    assert "the pullback of faulty made a NaN" in anomaly(lambda: grad(faulty)(1.0))


def test_what_was_recorded_before_the_block_is_still_named():
    with Tape() as t:
        x = t.watch(X)
        y = np.sqrt(x)
    message = anomaly(lambda: t.gradient(y, x))
    assert "sqrt made an infinity" in message
    assert "record under detect_anomalies()" in message


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(np.isnan(gaps := np.array([1, np.nan, 2])), 0, (x - gaps) ** 2),
        lambda x: np.exp(x - np.inf),
        lambda x: tape.scipy.special.logsumexp(x + np.array([0, -np.inf, 0])),
        lambda x: np.sqrt(np.where(x > 0, x, 0)),
        lambda x: np.log(x, where=x > 0, out=np.zeros_like(x)),
        lambda x: np.std(x * 0) + np.linalg.norm(x * 0),
        lambda x: np.nanmean(x + np.array([0, np.nan, 0])),
    ],
)
def test_what_is_given_or_discarded_is_no_anomaly(f):
    expected = grad(lambda x: np.sum(f(x)))(X)
    with detect_anomalies():
        assert_close(grad(lambda x: np.sum(f(x)))(X), expected)


def test_programs_with_views_and_writes_give_the_same_under_it():
    with detect_anomalies():
        assert sum(len(check(seed)) for seed in range(10)) > 25


def test_it_holds_for_its_own_block_and_thread_alone():
    def makes_nan():
        with np.errstate(all="ignore"):
            return np.isnan(grad(np.sqrt)(-1.0))

    errors = np.geterr()
    with ThreadPoolExecutor(1) as pool, detect_anomalies():
        assert pool.submit(makes_nan).result()
    assert makes_nan()
    assert np.geterr() == errors
    with Tape() as t:
        with detect_anomalies():
            x = t.watch(2.0)
            y = x * x
        assert recording.frame().sole_tape is t._recorder  # back on the fast path
        y = y * x
    assert_close(t.gradient(y, x), 12)


def test_a_compiled_function_runs_op_by_op_under_it():
    f = tape.function(lambda x: np.sum(np.log(x)))
    f(X + 1), f(X + 1)
    for run in f, grad(f):
        assert anomaly(lambda run=run: run(tape.tensor(X))).startswith("log made an infinity")


def test_every_component_of_a_parallel_device_is_seen():
    parallel = tape.distributed.ParallelDevice(["cpu", "cpu"])

    def roots(x):
        return sum(parallel.unpack(np.sqrt(parallel.pack([x + 5, x])))).sum()

    with detect_anomalies():
        assert_close(grad(roots)(X + 4), 0.5 / np.sqrt(X + 9) + 0.5 / np.sqrt(X + 4))
    assert "sqrt made a NaN at [1, 1]" in anomaly(lambda: grad(roots)(X - 0.5))
    assert "derivative of sqrt made an infinity" in anomaly(lambda: grad(roots)(X))
