"""Distributions: values against SciPy, and derivatives against finite differences."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.scipy import stats
from tape.scipy.stats import _borrowed
from tape.scipy.stats._proxies import DISTRIBUTIONS
from tape.testing import check_gradients
from tests.versions import is_before

CONTINUOUS = {
    **dict.fromkeys("norm halfnorm cauchy halfcauchy logistic laplace uniform expon".split(), ()),
    **dict.fromkeys("rayleigh gumbel_r gumbel_l".split(), ()),
    **dict.fromkeys("lognorm skewnorm exponnorm t gennorm vonmises gamma invgamma".split(), (2.3,)),
    **dict.fromkeys("chi2 chi invgauss weibull_min pareto lomax fisk".split(), (2.6,)),
    **dict.fromkeys("beta betaprime f".split(), (2.5, 3.5)),
    **dict.fromkeys("genpareto genextreme".split(), (-0.25,)),
    "vonmises_line": (2.3,),
    "truncnorm": (-0.5, 2.0),
    "loguniform": (0.5, 2.0),
}
DISCRETE = {  # the counts, then the parameters that have a derivative
    "bernoulli": ((), (0.3,)),
    "binom": ((4,), (0.3,)),
    "betabinom": ((4,), (1.5, 2.5)),
    "nbinom": ((), (2.5, 0.3)),
    "geom": ((), (0.3,)),
    "poisson": ((), (1.7,)),
}
POINTWISE = "pdf logpdf pmf logpmf cdf logcdf sf logsf".split()
COV = np.array([[2.0, 0.3, -0.2], [0.3, 1.0, 0.4], [-0.2, 0.4, 1.5]])
POINTS = np.sin(np.arange(24.0)).reshape(2, 4, 3)
MATRICES = np.stack([COV, COV @ COV], -1)
MULTIVARIATE = [
    ("multivariate_normal", (POINTS, np.arange(3.0), COV)),
    ("multivariate_normal", (POINTS[0, 0], np.arange(3.0), np.diag(COV))),
    ("multivariate_normal", (POINTS[0], np.arange(3.0), 2.0)),
    ("multivariate_normal", (POINTS[0, 0], 0.5, 2.0)),
    ("multivariate_normal", (POINTS[0], None, np.eye(3), True)),
    ("multivariate_t", (POINTS, np.arange(3.0), COV, 3.5)),
    ("dirichlet", (np.array([0.2, 0.3]), np.array([0.5, 2.0, 3.0]))),
    ("dirichlet", (np.array([[0.2, 0.1], [0.3, 0.6]]), np.array([0.5, 2.0, 3.0]))),
    ("wishart", (MATRICES, 4.5, COV + 1)),
    ("invwishart", (MATRICES, 4.5, COV + 1)),
    ("invwishart", (np.array([0.5, 2.0]), 4.5, 2.0)),
]


def check_twice(f, *args):
    """The formulas are composites, so one mode checks them all."""
    check_gradients(f, *args, order=2, modes=["reverse"])


def methods(name):
    return [method for method in POINTWISE if method in DISTRIBUTIONS[name]._methods]


def assert_is_scipys(name, method, *args, **kwargs):
    with warnings.catch_warnings(action="ignore"):
        expected = getattr(getattr(scipy.stats, name), method)(*args, **kwargs)
    ours = getattr(getattr(stats, name), method)(tape.tensor(args[0]), *args[1:], **kwargs)
    assert_allclose(ours.numpy(), expected, 1e-9, 1e-15, err_msg=method, strict=True)


def test_every_distribution_is_tested():
    tested = {*CONTINUOUS, *DISCRETE, *dict(MULTIVARIATE), "multinomial"}
    tested |= {"pearson3", "dirichlet_multinomial", "vonmises_fisher"}  # in test_statistics.py
    tested |= {*_borrowed.CONTINUOUS, *_borrowed.DISCRETE}
    assert tested == set(DISTRIBUTIONS)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_values_inside_at_and_beyond_the_support(name):
    shapes = CONTINUOUS[name]
    x = 1 + 2 * np.array([-5, -4, -0.5, -0.1, 0, 0.2, 0.5, 0.9, 1, 1.5, 2, 4, 4.5, np.nan])
    for method in methods(name):
        assert_is_scipys(name, method, x, *shapes, 1, scale=[[2], [-1]])
        assert_is_scipys(name, method, x[5:8], *np.negative(shapes))
        assert_is_scipys(name, method, x[5:8], *np.multiply(shapes, 0))
        if "cdf" in method or "sf" in method:
            assert_is_scipys(name, method, [-np.inf, np.inf], *shapes)
    for method in ("ppf", "isf")[: 2 * ("vonmises" not in name)]:  # whose ppf is slow
        assert_is_scipys(name, method, [-1, 0, 0.1, 0.7, 1], *shapes, loc=1, scale=2)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_derivatives_with_points_outside_the_support(name):
    family = getattr(stats, name)
    inner = getattr(scipy.stats, name).ppf([0.2, 0.7], *CONTINUOUS[name])
    x = 0.5 + 1.5 * np.array([-4.3, *inner, 4.7])

    def finite_values(inputs):
        x, parameters = inputs[:4], inputs[4:]
        values = [getattr(family(*parameters), method)(x) for method in methods(name)]
        return [np.where(np.abs(value) < 30, value, 0) for value in values]

    check_twice(finite_values, np.array([*x, *CONTINUOUS[name], 0.5, 1.5]))


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_values_and_derivatives(name):
    counts, parameters = DISCRETE[name]
    k, family = np.array([-1, 0, 1, 1.5, 2, 4, 5, 9]) + 2, getattr(stats, name)
    for method in methods(name):
        valid = (1,) if name == "betabinom" else (1, 0)
        for factor in valid if method == "logcdf" else (1, 0, -1):  # SciPy's forgets a NaN
            assert_is_scipys(name, method, k, *counts, *np.multiply(parameters, factor), loc=2)

    def finite_values(*parameters):
        values = [getattr(family, m)(k, *counts, *parameters, 2) for m in methods(name)]
        return [np.where(np.isfinite(value), value, 0) for value in values]

    check_twice(finite_values, *parameters)


@pytest.mark.parametrize(("name", "args"), MULTIVARIATE)
def test_multivariate_values_and_derivatives(name, args):
    for method in ("logpdf", "pdf"):
        assert_is_scipys(name, method, *args)
    check_twice(lambda x, *rest: getattr(stats, name)(*rest).logpdf(x), *args)


def test_multinomial_on_the_simplex_and_off_its_support():
    counts = np.array([[1, 0, 3], [2, 2, 0], [1, 1, 1]])
    assert_is_scipys("multinomial", "logpmf", counts, 4, [0.25, 0.25, 0.5])
    assert_is_scipys("multinomial", "logpmf", counts, 4, [0.5, 0.5, 1e-30])
    check_gradients(
        lambda w: stats.multinomial(4, w / w.sum()).pmf(counts), np.array([1, 2, 4.0]), order=2
    )


def test_entropy_of_a_multivariate_normal():
    ours = stats.multivariate_normal(cov=tape.tensor(COV)).entropy()
    assert_allclose(ours, scipy.stats.multivariate_normal(cov=COV).entropy())
    check_gradients(lambda cov: stats.multivariate_normal.entropy(np.ones(3), cov), COV)


def test_under_vmap_each_sample_has_its_own_parameters():
    def f(s):
        joint = stats.multivariate_t(None, s * COV, 3 * s).logpdf(POINTS[0, 0])
        return joint + stats.gamma.logsf(1.0, s, scale=s) + stats.poisson(s).logpmf(2)

    s = np.array([0.5, 2.0])
    assert_allclose(tape.vmap(tape.grad(f))(s), [tape.grad(f)(one) for one in s])


def test_singular_covariance():
    basis = np.array([[1.0, 0], [1, 1], [0, 2]])
    points, cov = np.array([basis @ [0.3, -1], [1, 0, 0]]), basis @ basis.T
    assert_is_scipys("multivariate_normal", "logpdf", points, None, cov, allow_singular=True)
    check_gradients(
        lambda b: stats.multivariate_normal.logpdf(b @ [0.3, -1], None, b @ b.T, True), basis
    )
    with pytest.raises(np.linalg.LinAlgError):
        stats.multivariate_normal.logpdf(points, cov=tape.tensor(np.ones((3, 3))))
    with pytest.raises(ValueError, match="positive semidefinite"):
        stats.multivariate_normal.logpdf(points, cov=tape.tensor(-np.eye(3)))


@pytest.mark.parametrize("name", ["t", "gamma", "beta", "lognorm", "weibull_min", "genextreme"])
def test_quantiles_are_differentiable(name):
    family = getattr(stats, name)
    q = np.array([0.1, 0.8])
    check_gradients(lambda q, *p: (family.ppf(q, *p), family.isf(q, *p)), q, *CONTINUOUS[name])


@pytest.mark.parametrize("name", ["genpareto", "genextreme"])
def test_tail_index_is_smooth_through_zero(name):
    x = np.array([0.5, 3.0])
    check_gradients(lambda c: getattr(stats, name).logpdf(x, c), 0.0, order=2)


def test_infinite_bounds_leave_gradients_finite():
    def log_likelihood(mu, sigma):
        a, b = (0 - mu) / sigma, (np.inf - mu) / sigma
        bins = np.diff(stats.norm.cdf([-np.inf, 0, 1, np.inf], mu, sigma))
        return stats.truncnorm.logpdf(1.0, a, b, mu, sigma) + np.log(bins)

    check_gradients(log_likelihood, 0.3, 1.2, order=2)


def test_far_tails_keep_their_slopes():
    assert_allclose(tape.grad(stats.norm.logcdf)(-1e5), 1e5 + 1e-5, 1e-13)
    assert_allclose(tape.grad(stats.logistic.logsf)(1e3), -1)
    assert_allclose(tape.grad(stats.cauchy.logpdf)(1e200), -2e-200)


def test_parameters_on_the_edge_of_their_range():
    assert tape.grad(lambda mu: stats.poisson.logpmf(0, mu))(0.0) == -1
    assert tape.grad(lambda p: stats.bernoulli.pmf(1, p))(0.0) == 1
    assert tape.grad(lambda p: stats.binom.logpmf(3, 3, p))(1.0) == 3
    assert tape.grad(lambda a: stats.gamma.pdf(0, a))(2.0) == 0


def test_summaries_and_samples_follow_location_and_scale():
    def summaries(namespace, loc, scale):
        frozen = namespace.gamma(2.5, loc, scale=scale)
        values = [getattr(frozen, name)() for name in ("mean", "median", "std", "var", "entropy")]
        return [*values, frozen.rvs((3, 2), random_state=0)]

    loc, scale = np.array([1.0, -1.0]), 2.0
    ours = summaries(stats, tape.tensor(loc), scale)
    for value, expected in zip(ours, summaries(scipy.stats, loc, scale), strict=True):
        assert_allclose(value.numpy(), expected, strict=True)
    check_gradients(lambda *p: summaries(stats, *p), loc, scale)


def test_what_has_no_rule_is_loud_only_if_tracked():
    with pytest.raises(tape.NoGradientError, match=r"scipy\.stats\.gamma\.rvs"):
        tape.grad(stats.gamma.rvs)(2.0)
    with pytest.raises(tape.NoGradientError, match=r"scipy\.stats\.norm"):
        tape.grad(lambda mu: stats.norm(mu).expect())(2.0)
    assert_allclose(stats.norm(tape.tensor(2.0)).expect(np.square), 5)


def test_without_tensors_it_is_scipy():
    assert all(hasattr(stats, name) for name in scipy.stats.__all__ if name[0].isupper())
    assert set(scipy.stats.__all__) <= set(dir(stats))
    assert isinstance(stats.norm, scipy.stats.rv_continuous)
    assert type(stats.t(3).logpdf([0.5])) is np.ndarray
    data = stats.norm(1, 2).rvs(20, random_state=0)
    assert_array_equal(data, scipy.stats.norm(1, 2).rvs(20, random_state=0))
    assert stats.norm.fit(data) == scipy.stats.norm.fit(data)
    assert stats.kstest(data, stats.norm.cdf) == scipy.stats.kstest(data, "norm")
    assert_array_equal(stats.multivariate_normal(cov=COV).cov, COV)


def test_distributions_can_be_copied_and_pickled():
    assert pickle.loads(pickle.dumps(stats.norm)) is stats.norm
    for frozen in (pickle.loads(pickle.dumps(stats.norm(1))), copy.deepcopy(stats.norm(1))):
        assert tape.grad(frozen.logpdf)(3.0) == -2


def test_von_mises_draws_are_wrapped_after_the_shift():
    options = {"size": 9, "random_state": 0}
    draws = stats.vonmises.rvs(2, tape.tensor(3.0), **options)
    assert_allclose(draws, scipy.stats.vonmises.rvs(2, 3.0, **options))


@pytest.mark.parametrize(
    "log_density",
    [
        lambda s, p: s.multivariate_normal([p, 0], 2, False, 7).logpdf([1, 2]),
        pytest.param(
            lambda s, p: s.multivariate_normal([p, 0], maxpts=9).logpdf([1, 2]),
            marks=pytest.mark.skipif(is_before("scipy", "1.16.0"), reason="SciPy has no maxpts"),
        ),
        lambda s, p: s.multivariate_t([p, 0], np.diag([1.0, 0]), 3, True).logpdf([1, 2]),
        lambda s, p: s.dirichlet([p, 2], 7).logpdf([0.3, 0.7]),
        lambda s, p: s.wishart(df=p).logpdf(2.0),
    ],
)
def test_frozen_multivariate_distributions_take_all_of_scipys_arguments(log_density):
    assert_allclose(log_density(stats, tape.tensor(2.5)), log_density(scipy.stats, 2.5))
    check_gradients(lambda p: log_density(stats, p), 2.5)
