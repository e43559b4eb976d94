import copy
import itertools
import threading
from typing import NamedTuple

import numpy as np
import pytest

import tape
from tape import TapeError, Variable, optim
from tape.core.containers import nest
from tape.testing import check_gradients
from tests.checks import assert_close

START = np.array([1.0, -2.0, 0.5])


def descend(p, rates, momentum=0.0, nesterov=False, weight_decay=0.0):
    """On the loss sum(sin(p))."""
    velocity = 0
    for rate in rates:
        g = np.cos(p) + weight_decay * p
        velocity = momentum * velocity + g
        p = p - rate * (g + momentum * velocity if nesterov else velocity)
    return p


def adam(p, rates, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0, shrink=0.0):
    (a, b), m, v = betas, 0, 0
    for t, rate in enumerate(rates, 1):
        g = np.cos(p) + weight_decay * p
        m, v = a * m + (1 - a) * g, b * v + (1 - b) * g**2
        p = p - rate * (m / (1 - a**t) / (np.sqrt(v / (1 - b**t)) + eps) + shrink * p)
    return p


def adamw(p, rates, weight_decay=0.01):
    return adam(p, rates, shrink=weight_decay)


METHODS = [
    (optim.SGD, descend, {}),
    (optim.SGD, descend, {"momentum": 0.9, "weight_decay": 0.1}),
    (optim.SGD, descend, {"momentum": 0.5, "nesterov": True}),
    (optim.Adam, adam, {}),
    (optim.Adam, adam, {"betas": (0, 0.5), "eps": 0.1, "weight_decay": 0.1}),
    (optim.AdamW, adamw, {}),
    (optim.AdamW, adamw, {"weight_decay": 0.5}),
]


class Layer(NamedTuple):
    weight: Variable
    bias: Variable


def stepper(optimiser, params):
    def step():
        with tape.Tape() as t:
            loss = sum(np.sum(np.sin(p)) for p in nest.leaves(params))
        optimiser.step(t.gradient(loss, params))

    return step


@pytest.mark.parametrize(("kind", "formula", "options"), METHODS)
def test_steps_follow_the_published_formula(kind, formula, options):
    params = {"layer": Layer(Variable(START), Variable(np.float32(0.3))), "none": None}
    optimiser, rates = kind(params, 1, **options), [0.1, 0.3, 0.2, 0.05]
    step = stepper(optimiser, params)
    for rate in rates:
        optimiser.learning_rate = rate
        step()
    assert optimiser.steps == 4
    assert_close(params["layer"].weight, formula(START, rates, **options))
    assert_close(params["layer"].bias, formula(0.3, rates, **options), 0, 1e-6)


def test_a_rate_that_is_a_variable_is_followed_and_a_tensor_is_copied():
    p, q, variable, plain = Variable(0.0), Variable(0.0), Variable(1.0), tape.tensor(1.0)
    optimisers = optim.SGD(p, variable), optim.SGD(q, plain)
    variable[...] = plain[...] = 3
    for optimiser in optimisers:
        optimiser.step(1.0)
        optimiser.learning_rate *= 2
        optimiser.step(1.0)
    assert_close([p, q, variable], [-9, -3, 6])


def test_frozen_parameters_and_missing_gradients_are_skipped():
    params = [Variable(1.0), Variable(1.0, trainable=False), Variable(1.0)]
    optimiser = optim.AdamW(params, 0.5, eps=0, weight_decay=0.5)
    optimiser.step([2.0, 2.0, None])
    assert_close(params, [0.25, 1, 1])
    params[1].trainable = True
    with pytest.raises(TapeError, match="'1' was not trainable"):
        optimiser.step([2.0, 2.0, None])


def test_a_copy_of_a_run_goes_on_by_itself():
    p = Variable(0.0)
    (optimiser := optim.SGD(p, 1, momentum=0.5)).step(1.0)
    twin, its_optimiser = copy.deepcopy((p, optimiser))
    its_optimiser.step(1.0)
    assert_close([p, twin], [-1, -2.5])


def test_half_precision_has_single_precision_moments():
    p = Variable(np.zeros(2, np.float16))
    optimiser = optim.Adam(p, 0.5)
    optimiser.step(np.array([1e-4, -6e4], np.float16))
    assert_close(p, [-0.5, 0.5], 1e-3)
    assert optimiser.state["moments"]["variance"].dtype == np.float32


def test_a_complex_parameter_moves_against_its_gradient():
    p = Variable(np.complex64(0))
    optim.Adam(p, 0.5).step(3 + 4j)
    assert_close(p, -0.3 - 0.4j, 1e-6)


def test_a_refused_step_changes_nothing():
    params = {"a": Variable(START), "b": Variable(START)}
    optimiser = optim.Adam(params)
    with pytest.raises(TapeError, match=r"'b' is float64, shape \(3,\), but its gradient"):
        optimiser.step({"a": START, "b": START[:1]})
    with pytest.raises(TapeError, match="with the keys"):
        optimiser.step({"a": START})
    with tape.Tape() as t, pytest.raises(tape.GradientLostError, match="'b' is itself tracked"):
        optimiser.step({"a": START, "b": t.watch(START)})
    assert_close(params, {"a": START, "b": START})
    assert not any(x.any() for x in nest.leaves([optimiser.steps, optimiser.state["moments"]]))


def test_a_step_may_be_taken_inside_the_block_of_a_tape():
    p = Variable(START)
    with tape.Tape() as t:
        optim.SGD(p, 0.25).step(t.gradient(p @ p, p))
    assert_close(p, START / 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: optim.SGD({"w": START}, 0.1), "'w' is a ndarray"),
        (lambda p: optim.SGD([p, {"w": p}], 0.1), "'0' and '1.w' are one Variable"),
        (lambda p: optim.SGD([], 0.1), "at least one"),
        (lambda p: optim.SGD(p, -0.1), "not negative"),
        (lambda p: optim.SGD(p, np.nan), "finite"),
        (lambda p: optim.SGD(p, [0.1, 0.2]), "one float"),
        (lambda p: optim.SGD(p, 0.1, momentum=Variable(0.5)), "plain number"),
        (lambda p: optim.Adam(p, betas=(0.9, 1)), "below 1"),
        (lambda p: optim.Adam(p, betas=0.9), "a pair"),
        (lambda p: optim.clip_by_global_norm(p, 0), "positive"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(TapeError, match=message):
        make(Variable(START))


def test_a_misspelt_setting_is_not_ignored():
    with pytest.raises(AttributeError):
        optim.AdamW(Variable(START)).lr = 0.1


@pytest.mark.parametrize(("limit", "factor"), [(2.5, 0.5), (6, 1), (np.inf, 1)])
def test_clipping_scales_all_gradients_alike(limit, factor):
    gradients = {"a": tape.tensor([3], np.float32), "b": [None, np.array(4j)]}
    clipped, norm = optim.clip_by_global_norm(gradients, limit)
    assert_close([clipped, norm], [{"a": [3 * factor], "b": [None, 4j * factor]}, 5])
    assert clipped["a"].dtype == np.float32


def test_clipping_survives_zero_and_squares_that_overflow():
    assert_close(optim.clip_by_global_norm(np.zeros(2), 1), [[0, 0], 0])
    clipped, _ = optim.clip_by_global_norm(np.array([3e30, 4e30], np.float32), 1)
    assert_close(clipped, [0.6, 0.8], 1e-6)
    check_gradients(lambda *g: optim.clip_by_global_norm(g, 1), START, START**2)


def fillers():
    return [thread for thread in threading.enumerate() if thread.name == "tape.prefetch"]


def test_prefetch_keeps_the_order_and_copies_a_reused_buffer():
    def source():
        buffer = np.zeros(2)
        for i in range(20):
            buffer[:] = i
            yield {"x": buffer, "name": str(i)}

    batches = list(optim.prefetch(source(), 3, "cpu"))
    assert [(b["x"].tolist(), b["name"]) for b in batches] == [([i, i], str(i)) for i in range(20)]
    assert isinstance(batches[0]["x"], tape.Tensor)
    assert not fillers()


def test_prefetch_runs_ahead_by_its_size_and_no_further():
    made, ended = threading.Semaphore(0), []

    def source():
        try:
            for i in itertools.count():
                made.release()
                yield i
        finally:
            ended.append(i)

    with optim.prefetch(source(), 3) as batches:
        assert all(made.acquire(timeout=30) for _ in range(3))
        assert next(batches) == 0
        assert made.acquire(timeout=30)
        assert not made.acquire(timeout=0.05)
    assert (ended, list(batches), fillers()) == ([3], [], [])


def test_prefetch_raises_an_error_in_its_turn():
    batches = optim.prefetch(1 / n for n in (1, 2, 0, 4))
    assert [next(batches), next(batches)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert (list(batches), fillers()) == ([], [])


def test_leaving_a_loop_over_prefetch_ends_its_thread():
    for _ in optim.prefetch(itertools.count()):
        (thread,) = fillers()
        break
    thread.join(30)
    assert not thread.is_alive()


def test_prefetch_refuses_bad_arguments_at_once():
    with pytest.raises(TapeError, match="at least 1"):
        optim.prefetch([], 0)
    with pytest.raises(TapeError, match="no device"):
        optim.prefetch([], 1, "abacus")
