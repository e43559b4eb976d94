"""Under `vmap` each example gets its own draw, as it would in a loop."""

import random
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
import tape.numpy as tnp

DRAWS = {
    "normal": lambda rng, x: rng.normal(x, 2.0),
    "no batched parameter": lambda rng, x: x + rng.normal(size=3),
    "uniform": lambda rng, x: rng.uniform(-1, x[0], (2,)),
    "lognormal": lambda rng, x: rng.lognormal(x),
    "exponential": lambda rng, x: x * rng.exponential(),
    "multivariate": lambda rng, x: rng.multivariate_normal(x, np.diag([3.0, 2, 1])),
    "random": lambda rng, x: x + rng.random(),
    "standard": lambda rng, x: x * rng.standard_normal(3),
    "poisson": lambda rng, x: rng.poisson(x),
    "choice": lambda rng, x: rng.choice(x, 2),
    "permutation": lambda rng, x: rng.permutation(x),
    "positions": lambda rng, x: x[rng.permutation(3)],
    "shuffle": lambda rng, x: (y := x.copy(), rng.shuffle(y))[0],
}
X = np.arange(1.0, 25.0).reshape(8, 3)


@pytest.mark.parametrize("make", ["default_rng", "RandomState"])
@pytest.mark.parametrize("name", DRAWS)
def test_draws_are_those_of_a_loop(name, make):
    draw, ours, theirs = DRAWS[name], getattr(tnp.random, make)(3), getattr(np.random, make)(3)
    assert_allclose(tape.vmap(lambda x: draw(ours, x))(X), [draw(theirs, x) for x in X])


@pytest.mark.parametrize("name", ["normal", "random"])
def test_nested_maps_draw_for_each_pair(name):
    rng = tnp.random.default_rng(0)
    drawn = tape.vmap(tape.vmap(lambda x: DRAWS[name](rng, x)))(np.zeros((3, 4)))
    assert len(np.unique(drawn)) == 12


def test_the_modules_functions():
    tnp.random.seed(0)
    drawn = tape.vmap(lambda x: x + tnp.random.randn())(np.zeros(5))
    assert_allclose(drawn, np.random.RandomState(0).randn(5))


def test_a_generator_that_is_seeded_inside_repeats_itself():
    drawn = tape.vmap(lambda x: tnp.random.default_rng(1).normal(x))(np.zeros(3))
    assert_allclose(drawn, np.full(3, np.random.default_rng(1).normal()))


def test_gradients_hold_each_examples_own_noise():
    rng, noise = tnp.random.default_rng(0), np.random.default_rng(0).normal(size=8)
    assert_allclose(tape.vmap(tape.grad(lambda s: rng.normal(0, s)))(np.ones(4)), noise[:4])
    total = lambda s: tape.vmap(lambda s: rng.normal(0, s))(s).sum()  # noqa: E731
    assert_allclose(tape.grad(total)(np.ones(4)), noise[4:])


def test_the_rows_of_a_jacobian_share_one_draw():
    rng = tnp.random.default_rng(0)
    slopes = tape.jacobian(lambda x: x * rng.normal(), mode="reverse")(np.ones(3))
    assert_allclose(slopes, np.eye(3) * slopes[0, 0])


def test_dropout_of_a_shared_array():
    rng = np.random.default_rng(0)
    masks = tape.vmap(lambda s: s * tape.nn.dropout(np.ones(64), 0.5, rng))(np.ones(8))
    assert len(np.unique(masks, axis=0)) == 8


def test_a_list_cannot_hold_a_shuffle_for_each_example():
    with pytest.raises(tape.TapeError, match="its own shuffle"):
        tape.vmap(lambda x: tnp.random.shuffle([1, 2, 3]))(np.ones(2))


def test_a_plain_generator_would_share_its_draw_and_so_raises():
    rng = np.random.default_rng(0)
    for call in (
        lambda x: tape.vmap(lambda x: x + rng.normal())(x),
        lambda x: tape.vmap(lambda x, given: x + given.normal(), (0, None))(x, rng),
        lambda x: tape.vmap(tape.grad(lambda x: x * np.random.randn()))(x),
        lambda x: tape.vmap(lambda x: x + random.gauss(0, 1))(x),
        lambda x: tape.vmap(lambda x: tape.nn.dropout(x + rng.normal(), 0.5, rng))(x),
    ):
        with pytest.raises(tape.TapeError, match="share one draw"):
            call(np.zeros(3))


def test_a_plain_generator_that_is_only_at_hand_is_no_error():
    rng = np.random.default_rng(0)
    masks = tape.vmap(lambda x: tape.nn.dropout(np.power(x, 2), 0.5, rng))(np.ones((4, 64)))
    assert len(np.unique(masks, axis=0)) == 4


def test_compiled_dropout_draws_for_each_example_and_call():
    rng = np.random.default_rng(0)
    masked = tape.function(tape.vmap(lambda s: s * tape.nn.dropout(np.ones(64), 0.5, rng)))
    assert len(np.unique([row for _ in range(3) for row in masked(np.ones(4))], axis=0)) == 12


def test_the_second_normal_of_a_pair_is_noticed_too():
    legacy = np.random.RandomState(0)
    legacy.randn()
    with pytest.raises(tape.TapeError, match="share one draw"):
        tape.vmap(lambda x: x + legacy.randn())(np.zeros(3))


def test_a_generator_that_is_attached_later_is_noticed():
    model = types.SimpleNamespace(noise=float)
    mapped = tape.vmap(lambda x: x + model.noise())
    assert mapped(np.zeros(2)).tolist() == [0, 0]
    model.noise = np.random.default_rng(0).normal
    with pytest.raises(tape.TapeError, match="share one draw"):
        mapped(np.zeros(2))


def jittered(x, size=1.0, seed=None):
    rng = np.random.default_rng(seed)
    return x + size * rng.normal() if size else x


@pytest.mark.parametrize(
    "f",
    [
        jittered,
        lambda x: x + np.random.default_rng().normal(),
        lambda x: x + np.random.RandomState().rand(),
        lambda x: x + random.Random().random(),
        lambda x: x + random.SystemRandom().random(),
    ],
)
def test_an_unseeded_generator_that_is_made_inside_raises(f):
    with pytest.raises(tape.TapeError, match="share one draw"):
        tape.vmap(f)(np.zeros(3))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jittered(x, size=0),
        lambda x: jittered(x, seed=1),
        lambda x: x + np.random.RandomState(1).rand(),
        lambda x: x + random.Random(1).random(),
    ],
)
def test_one_that_is_seeded_or_unused_gives_what_a_loop_gives(f):
    assert tape.vmap(f)(np.arange(3.0)).tolist() == [f(x) for x in np.arange(3.0)]


def test_dropout_may_use_a_generator_that_is_made_inside():
    def masked(x):
        rng = np.random.default_rng()
        return tape.nn.dropout(x, 0.5, rng)

    assert len(np.unique(tape.vmap(masked)(np.ones((4, 64))), axis=0)) == 4
