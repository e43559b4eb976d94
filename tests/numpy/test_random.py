"""`tape.numpy.random` draws NumPy's numbers, and differentiates the draws that it can."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import tape
import tape.numpy as tnp
from tape import Tape, Tensor
from tape.testing import check_gradients


def global_stream(xp):
    xp.random.seed(3)
    return xp.random


STREAMS = {
    "default_rng": lambda xp: xp.random.default_rng(3),
    "Generator": lambda xp: xp.random.Generator(xp.random.Philox(3)),
    "RandomState": lambda xp: xp.random.RandomState(3),
    "global": global_stream,
}


@pytest.fixture(params=STREAMS)
def stream(request):
    state = np.random.get_state()
    yield STREAMS[request.param]
    np.random.set_state(state)


def assert_same_draws(stream, draw, *args):
    """`draw` gives NumPy's values on tracked arguments, and leaves the stream where NumPy does."""
    theirs = stream(np)
    expected, following = draw(theirs, *copy.deepcopy(args)), theirs.random()
    with Tape() as t:
        ours = stream(tnp)
        got = draw(ours, *t.watch(args))
    assert (got.shape, got.dtype) == (np.shape(expected), np.asarray(expected).dtype)
    assert tnp.isscalar(got) == np.isscalar(expected)
    assert_allclose(got.numpy(), expected, rtol=1e-13)
    assert ours.random() == following


def test_every_name_is_there():
    assert all(hasattr(tnp.random, name) for name in np.random.__all__)


def test_idle_draws_are_numpys(stream):
    expected = stream(np).gamma(2.0, size=3)
    got = stream(tnp).gamma(2.0, size=3)
    assert type(got) is np.ndarray
    assert_array_equal(got, expected)


def test_a_drawn_array_takes_tracked_writes(stream):
    def f(x):
        noise = stream(tnp).standard_normal(3)
        noise[1:] *= x
        return noise.sum()

    assert_allclose(tape.grad(f)(np.ones(2)), stream(np).standard_normal(3)[1:])


def test_integers_and_scalars_stay_plain_while_recording(stream):
    with Tape():
        rng = stream(tnp)
        assert type(rng.poisson(2.0, 3)) is np.ndarray
        assert type(rng.choice(4, 2, p=[0.1, 0.2, 0.3, 0.4])) is np.ndarray
        assert type(rng.random()) is float
        assert isinstance(rng.multivariate_normal([0, 0], np.eye(2)), Tensor)


@pytest.mark.parametrize(
    "name", ["normal", "uniform", "lognormal", "laplace", "logistic", "gumbel"]
)
@pytest.mark.parametrize(
    ("first", "second", "size"),
    [(0.3, 1.5, None), (0.3, 1.5, 4), ([[0.1], [0.2]], [1.0, 2, 3], None), ([0.1], 2.0, (2, 3))],
)
def test_location_scale_draws_are_differentiable(stream, name, first, second, size):
    def draw(rng, a, b):
        return getattr(rng, name)(a, b, size=size)

    args = np.array(first)[()], np.array(second)[()]
    assert_same_draws(stream, draw, *args)
    check_gradients(lambda *a: draw(stream(tnp), *a), *args)


def test_parameters_may_be_keywords_lists_and_single_precision(stream):
    x = np.array([0.7, 1.9], np.float32)
    assert_same_draws(stream, lambda rng, x: rng.exponential(scale=[x[0], 2.0]), x)
    assert_same_draws(stream, lambda rng, x: rng.uniform(high=x[1], low=x[0]), x)
    assert_same_draws(stream, lambda rng, x: rng.lognormal(sigma=x), x)


MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[2.0, 0.3], [0.3, 0.5]])


def test_multivariate_normal_is_differentiable(stream):
    def draw(rng, mean, cov):
        return rng.multivariate_normal(mean, (cov + cov.T) / 2, (2, 3))

    assert_same_draws(stream, draw, MEAN, COVARIANCE)
    check_gradients(lambda *a: draw(stream(tnp), *a), MEAN, COVARIANCE)


@pytest.mark.parametrize("method", ["eigh", "cholesky"])
def test_multivariate_normal_follows_the_method(method):
    def draw(rng, mean, cov):
        return rng.multivariate_normal(mean, cov, method=method)

    assert_same_draws(STREAMS["default_rng"], draw, MEAN, COVARIANCE)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, x: rng.normal(0, -x),
        lambda rng, x: rng.normal(x, size=2),
        lambda rng, x: rng.normal(x, size=1),
        lambda rng, x: rng.multivariate_normal(x, np.eye(2)),
        lambda rng, x: rng.choice(x, 4, replace=False),
    ],
)
def test_what_numpy_refuses_is_refused(stream, draw):
    with pytest.raises(ValueError):
        draw(stream(np), np.ones(3))
    with Tape() as t, pytest.raises(ValueError):
        draw(stream(tnp), t.watch(np.ones(3)))


def shuffled(rng, x, **options):
    assert rng.shuffle(x, **options) is None
    return x


@pytest.mark.parametrize(
    "draw",
    [
        shuffled,
        lambda rng, x: shuffled(rng, x[:, 1]).sum() + x,
        lambda rng, x: sum(shuffled(rng, list(x))[:2]),
        lambda rng, x: rng.permutation(x),
        lambda rng, x: rng.choice(x[:, 0]),
        lambda rng, x: rng.choice(a=list(x[:, 0]), size=(2, 4), p=[0.1, 0.2, 0.3, 0.4]),
        lambda rng, x: rng.choice(x.ravel(), 5, False),
    ],
)
def test_rearrangements_carry_gradients(stream, draw):
    x = np.arange(1.0, 13).reshape(4, 3)
    assert_same_draws(stream, draw, x)
    check_gradients(lambda x: draw(stream(tnp), x), x)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, x: shuffled(rng, x, axis=1),
        lambda rng, x: rng.permutation(x, 1),
        lambda rng, x: rng.permuted(x.T),
        lambda rng, x: rng.permuted(x, axis=1, out=x),
        lambda rng, x: rng.choice(x, 2, axis=1),
        lambda rng, x: rng.standard_normal(out=x),
        lambda rng, x: rng.random(out=x[1]).sum() + x,
    ],
)
def test_a_generators_axis_and_out(draw):
    assert_same_draws(STREAMS["default_rng"], draw, np.arange(1.0, 13).reshape(4, 3))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, p: rng.gamma(p),
        lambda rng, p: rng.poisson(lam=p),
        lambda rng, p: rng.choice(np.ones(2), p=p),
        lambda rng, p: rng.dirichlet([p[0], 1.0]),
    ],
)
def test_other_distributions_refuse_tracked_parameters(stream, draw):
    p = np.array([0.25, 0.75])
    expected = draw(stream(np), p)
    with Tape() as t:
        x = t.watch(p)
        with pytest.raises(tape.NoGradientError, match=r"numpy\.random\.\w+ has no derivative"):
            draw(stream(tnp), x)
        assert_array_equal(draw(stream(tnp), tape.stop_gradient(x)), expected)


def test_under_vmap_a_stream_that_is_seeded_inside_repeats_itself(stream):
    def f(scale):
        rng = stream(tnp)
        noise = rng.standard_normal(3)
        noise[0] = rng.normal(1, scale)
        return shuffled(rng, noise)

    assert_allclose(tape.vmap(f)(np.array([1.0, 4.0])), [f(1.0), f(4.0)], rtol=1e-13)


def test_generators_pass_type_tests_both_ways():
    for xp in (np, tnp):
        for other in (np, tnp):
            assert isinstance(xp.random.default_rng(), other.random.Generator)
            assert isinstance(xp.random.RandomState(), other.random.RandomState)
            assert not isinstance(xp.random.RandomState(), other.random.Generator)


def test_default_rng_continues_a_generator():
    ours, theirs = tnp.random.default_rng(0), np.random.default_rng(0)
    assert tnp.random.default_rng(ours) is np.random.default_rng(ours) is ours
    assert [tnp.random.default_rng(theirs).random(), theirs.random()] == list(ours.random(2))


@pytest.mark.parametrize("name", ["default_rng", "RandomState"])
def test_copies_keep_their_state_and_stay_ours(name):
    rng = STREAMS[name](tnp)
    rng.normal()  # RandomState keeps the second of each pair of normal numbers
    copies = [copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))]
    expected = rng.normal()
    assert [tape.grad(lambda s, c=c: c.normal(0, s))(1.0) for c in copies] == [expected] * 2


def test_spawned_generators_are_ours():
    (ours,), (theirs,) = (xp.random.default_rng(0).spawn(1) for xp in (tnp, np))
    assert tape.grad(lambda scale: ours.normal(0, scale))(1.0) == theirs.normal()


@pytest.mark.parametrize("name", ["default_rng", "RandomState"])
@pytest.mark.parametrize(
    "use",
    [
        lambda rng: scipy.stats.gamma.rvs(2.0, size=3, random_state=rng),
        lambda rng: scipy.stats.truncnorm.rvs(-1, 2, size=3, random_state=rng),
        lambda rng: scipy.stats.wishart.rvs(3, COVARIANCE, random_state=rng),
        lambda rng: scipy.stats.ortho_group.rvs(3, random_state=rng),
        lambda rng: scipy.stats.multivariate_normal.rvs(MEAN, COVARIANCE, 2, random_state=rng),
        lambda rng: scipy.stats.qmc.LatinHypercube(2, seed=rng).random(3),
        lambda rng: scipy.sparse.random(3, 3, 0.5, random_state=rng).toarray(),
    ],
)
def test_scipy_takes_our_generators(name, use):
    expected = use(STREAMS[name](np))
    assert_array_equal(use(STREAMS[name](tnp)), expected)
    with Tape():
        assert_allclose(use(STREAMS[name](tnp)), expected, rtol=1e-13)
