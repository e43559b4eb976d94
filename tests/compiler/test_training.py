"""Training inside `tape.function`, which must do at every call what the same code does eagerly."""

import random

import numpy as np
import pytest

import tape
from tape import TapeError, Variable, checkpoint, nn, optim
from tests.checks import assert_close
from tests.op_table.networks import ROWS
from tests.op_table.rows import Picker
from tests.op_table.samples import Sample
from tests.optim.test_optim import METHODS, START, stepper


def traced_once(f):
    """`f` compiled. It fails the test if Python runs it a second time."""
    calls = []

    def counted(*args):
        calls.append(args)
        return f(*args)

    def call(*args):
        result = compiled(*args)
        assert len(calls) == 1
        return result

    compiled = tape.function(counted)
    return call


def test_every_layer_has_its_eager_value_and_gradient():
    samples = [Sample.draw(row, Picker(random.Random(0)), np.float64) for row in ROWS]

    def total(arrays):
        results = [s.call(row.f, *x) for row, s, x in zip(ROWS, samples, arrays, strict=True)]
        return sum(np.sum(np.sin(y)) for y in results)

    eager = tape.value_and_grad(total)
    compiled = traced_once(eager)
    for factor in (1, 0.7):
        arrays = [[np.asarray(x * factor) for x in sample.arrays] for sample in samples]
        assert_close(compiled(arrays), eager(arrays), 1e-10, 1e-10)


@pytest.mark.parametrize(("kind", "formula", "options"), [METHODS[1], METHODS[-1]])
def test_an_optimiser_follows_its_count_and_its_rate(kind, formula, options):
    p = Variable(START)
    optimiser, rates = kind(p, 1, **options), [0.1, 0.3, 0.2, 0.05]
    step = stepper(optimiser, p)

    @traced_once
    def with_rate(rate):
        step()
        optimiser.learning_rate = rate
        step()

    for outside, inside in zip(rates[::2], rates[1::2], strict=True):
        optimiser.learning_rate = outside
        with_rate(inside)
    assert_close([p, optimiser.steps], [formula(START, rates, **options), 4])


def new_run():
    rng = np.random.default_rng(0)
    shapes = (4, 2, 3, 3), (4,), (36, 3)
    params = [Variable(rng.normal(0, 0.3, shape)) for shape in shapes]
    running = [Variable(np.ones(4), trainable=False) for _ in range(2)]
    optimiser = optim.AdamW(params, 0.01)

    def step(x, labels, rate):
        with tape.Tape() as t:
            x = nn.batch_norm(nn.conv(x, params[0], padding=1), params[1], None, *running)
            x = nn.dropout(nn.max_pool(nn.relu(x), 2).reshape(len(x), -1), rate, rng)
            loss = nn.cross_entropy(x @ params[2], labels)
        optimiser.step(optim.clip_by_global_norm(t.gradient(loss, params), 0.5)[0])
        return loss

    return step, [params, running, optimiser.state], rng


def test_a_whole_step_matches_through_a_bad_batch_and_a_restore(tmp_path):
    (eager, expected, _), (step, state, rng) = new_run(), new_run()
    compiled, data = tape.function(step), np.random.default_rng(1)
    for i, rate in enumerate([0.1, 0.5, 0.3]):
        x, labels = data.standard_normal((5, 2, 6, 6)), data.integers(0, 3, 5)
        assert_close(compiled(x, labels, rate), eager(x, labels, rate), 1e-9)
        checkpoint.save(tmp_path / "run", [state, rng])
        if i:
            compiled(x, labels, rate)
        else:
            with pytest.raises(IndexError, match="labels of cross_entropy"):
                compiled(x, labels - 3, rate)
            assert_close(state[0], expected[0], 1e-9)
        checkpoint.restore(tmp_path / "run", [state, rng])
    assert_close(state, expected, 1e-9)


@pytest.mark.parametrize("constant", [np.ones(64), tape.tensor(np.ones(64))])
def test_dropout_of_a_constant_draws_at_every_call(constant):
    def noisy(x, rng):
        return x * nn.dropout(constant, 0.5, rng) + nn.dropout(constant, 0.5, rng)

    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    compiled = traced_once(lambda x: noisy(x, ours))
    for _ in range(3):
        assert_close(compiled(3.0), noisy(3.0, theirs))


def test_a_generator_may_be_an_argument_or_be_seeded_inside():
    def passed(x, rng):
        return nn.dropout(x, 0.5, rng)

    def seeded(x):
        return passed(x, np.random.default_rng(0))

    x, by_argument, by_seed = np.ones(64), tape.function(passed), tape.function(seeded)
    with pytest.warns(RuntimeWarning, match="runs seeded eagerly"):
        by_seed(x)
    for seed in range(3):
        ours, theirs = np.random.default_rng(seed), np.random.default_rng(seed)
        for _ in range(2):
            assert_close(by_argument(x, ours), passed(x, theirs))
            assert_close(by_seed(x), seeded(x))


def test_the_gradient_of_compiled_dropout_has_its_mask():
    rng = np.random.default_rng(0)
    compiled = tape.function(lambda x: nn.dropout(x, 0.5, rng))
    for _ in range(3):
        y, pullback = tape.vjp(compiled, np.ones(64))
        assert_close(pullback(np.ones(64))[0], y)


def test_a_branch_after_dropout_takes_no_extra_draws():
    def f(x, rng):
        y = nn.dropout(x, 0.5, rng)
        return y if y[0] > 0 else -nn.dropout(y, 0.5, rng)

    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    compiled = tape.function(lambda x: f(x, ours))
    for _ in range(8):
        assert_close(compiled(np.ones(8)), f(np.ones(8), theirs))


def test_recompute_over_dropout_is_loud():
    rng = np.random.default_rng(0)
    noisy = tape.recompute(lambda x: nn.dropout(x, 0.5, rng).sum())
    with pytest.raises(TapeError, match="random numbers"):
        tape.function(tape.grad(noisy))(np.ones(64))
