"""Quantiles, tails, moments and statistics: SciPy's values, and finite differences."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.stats._distr_params import distcont, distdiscrete

import tape
from tape.scipy import stats
from tape.scipy.stats import _borrowed
from tests.scipy.calls import Table, assert_same_function
from tests.versions import require

RNG = np.random.default_rng(0)
SHAPES = dict(distcont[::-1] + distdiscrete[::-1])
VALUES = {
    "x": RNG.uniform(1, 3, 9),
    "y": RNG.uniform(1, 3, 9),
    "table": RNG.uniform(1, 3, (2, 7)),
    "p": 0.3,
    "q": 2.4,
    "r": 3.1,
    "v": np.array([0.4, -0.2, 0.9]),
}
COV = np.array([[2.0, 0.3, -0.2], [0.3, 1.0, 0.4], [-0.2, 0.4, 1.5]])
TABLE = Table(["stats"], VALUES, {"COV": COV})

CALLS = """
gmean(x), hmean(x, weights=y), pmean(table, q, axis=1)
moment(x, 3), skew(table, 1, bias=False), kurtosis(x), variation(x), sem(table, keepdims=True)
describe(x)[1:], kstat(x, 3), gstd(x)
iqr(x), median_abs_deviation(table, 1, scale="normal"), scoreatpercentile(x, 30)
quantile(x, p)
trim_mean(x, 0.2), np.sort(trimboth(x, 0.2))
tmean(x, (1.2, 2.8)), tvar(x), tstd(x), tsem(x)
circmean(x), circvar(x), circstd(x, high=r)
zscore(table, 1), zmap(x, y), gzscore(x)
zscore(np.append(x, np.nan), nan_policy="omit")[:-1], skew(np.append(x, np.nan), nan_policy="omit")
boxcox(x, p), boxcox_llf(p, x)
yeojohnson(x - 2, p), yeojohnson_llf(p, x - 2)
entropy(x), entropy(x, y, base=q), differential_entropy(x)
wasserstein_distance(x, y), energy_distance(x, y, y, x)
gaussian_kde(table, p).logpdf(table + p), gaussian_kde(x, weights=y)(v + 2)
gaussian_kde([1.0, 2.0, 4.0]).pdf(v), gaussian_kde(x).integrate_box_1d(p, q)
tuple(pearsonr(x, y)), tuple(linregress(x, y))
tuple(ttest_1samp(x, q)), tuple(ttest_ind(x, y, equal_var=False)), tuple(ttest_rel(x, y))
tuple(chisquare(x)), tuple(power_divergence(x, lambda_=p))
tuple(f_oneway(x, y)), tuple(jarque_bera(x))
tuple(bartlett(x, y)), tuple(levene(x, y))
tuple(ttest_ind_from_stats(p, 1, 5, 2, q, 6))
[tuple(test(np.outer(x, y).ravel())) for test in (normaltest, skewtest, kurtosistest)]
chi2_contingency(table)[:2], tuple(combine_pvalues(x / 5)), theilslopes(x, y)[:2]
expectile(x, p), lmoment(x), kstatvar(x), tmin(x, 1.5), tmax(x), trim1(x, 0.2).sum()
sigmaclip(x, 1.5, 1.5)[0], binned_statistic(Y, x, bins=3)[0], binned_statistic(Y, x, "std", 2)[0]
binned_statistic_2d(X, Y, x, "sum", 2)[0], binned_statistic_dd(Y, x, "median", 2)[0]
norm.fit(x), expon.fit(x), laplace.fit(x), uniform.fit(x), lognorm.fit(x, floc=0)
gamma.fit(x, floc=0), rayleigh.fit(x, floc=0)
pearson3.logpdf(v, p), pearson3.cdf(v, -p), pearson3.ppf(p, q), pearson3.sf(v, 0)
dirichlet(x).mean(), dirichlet.var(x), dirichlet.entropy(x)
dirichlet_multinomial.pmf([1] * 9, x, 9)
vonmises_fisher(v / np.linalg.norm(v), q).logpdf(np.eye(3))
truncnorm.ppf(p, -q, r), chi.isf(p, q), f.median(q, r)
skewnorm.ppf(p, q), skewnorm.cdf(-q / 2, 2 * r) * 1e15
exponnorm.isf(p, q), gennorm.ppf(p, q), gennorm.cdf(p - 0.3, 2)
invgauss.ppf(p, q), betaprime.ppf(p, q, r), loguniform.ppf(p, q, r)
gamma(q, p, r).interval(p), gamma(q, p, r).stats("mvsk"), gamma.entropy(q), gamma.moment(3, q, p)
beta.mean(q, r), beta(q, r).std(), beta.entropy(q, r), t.var(r), lognorm.mean(p), weibull_min.var(q)
truncnorm.mean(-p, q), genpareto.support(-p, q, r), norm.moment(2, p - 0.3), norm.nnlf((p, q), x)
poisson.mean(q), binom(5, p).var(), nbinom.std(q, p), bernoulli.entropy(p), poisson.ppf(p, q)
multivariate_normal.cdf(v[:2], [p, 0], COV[:2, :2] * q), multivariate_normal(p, q).logcdf(v)
multivariate_normal([0, p], [[q, p], [p, 1]]).cdf([np.inf, r], lower_limit=v[:2])
""".strip().splitlines()


@pytest.mark.parametrize("call", CALLS)
def test_call(call):
    if call.startswith(("quantile", "tuple(ttest")):
        require("scipy", "1.16.0", "there is no quantile, and t tests freeze a distribution")
    if call.startswith("multivariate_normal"):
        require("scipy", "1.17.0", "the distribution function may be a random estimate")
    TABLE.check(call)


def test_every_borrowed_statistic_has_a_call():
    TABLE.assert_covers(CALLS, _borrowed.FUNCTIONS)


@pytest.mark.filterwarnings("ignore:The shape parameter of the erlang")
@pytest.mark.parametrize("name", _borrowed.CONTINUOUS)
def test_borrowed_continuous_distribution(name):
    def calls(module):
        family = getattr(module, name)
        return lambda x, q, *shapes: np.concatenate(
            [getattr(family, m)(x, *shapes) for m in ("logpdf", "logcdf", "sf")]
            + [family.ppf(q, *shapes)]
        )

    shapes, q = [1.01 * shape for shape in SHAPES[name]], np.array([0.15, 0.8])
    x = getattr(scipy.stats, name).ppf(q, *shapes)
    assert_same_function(calls(stats), calls(scipy.stats), x, q, *shapes)


@pytest.mark.parametrize("name", _borrowed.DISCRETE)
def test_borrowed_discrete_distribution(name):
    def calls(module):
        def f(*reals):
            rest = iter(reals)
            shapes = [
                s if whole else next(rest) for s, whole in zip(SHAPES[name], counts, strict=True)
            ]
            family = getattr(module, name)(*shapes)
            return np.concatenate([family.logpmf([1, 3]), family.cdf([1, 3]), family.logsf([1, 2])])

        return f

    counts = [info.integrality for info in getattr(scipy.stats, name)._shape_info()]
    reals = [float(s) for s, whole in zip(SHAPES[name], counts, strict=True) if not whole]
    assert_same_function(calls(stats), calls(scipy.stats), *reals)


@pytest.mark.parametrize(
    "call",
    [
        "gamma.logsf(290 * q, r), gamma.logcdf(1e-90 * p, r), chi2.logsf(500 * q, r)",
        "t.logsf(1e60 * p, r), t.logcdf(-20 * q, 300 * r), f.logsf(1e90 * p, q, r)",
        "beta.logcdf(1e-100 * p, q, r), beta.logsf(3 * p, q, 90 * r), invgamma.logcdf(p / 200, q)",
        "invgauss.logsf(2000 * q, p), cauchy.logsf(1e200 * p), exponnorm.logcdf(-15 * q, r)",
        "poisson.logsf(180, q), poisson.logcdf(2, 290 * q), binom.logsf(560, 570, p)",
    ],
)
def test_a_log_tail_has_its_slope_wherever_it_has_a_value(call):
    if "invgauss" in call:
        require("scipy", "1.16.0", "SciPy's tails are too rough to take second differences of")
    TABLE.check(call)


def test_a_normal_orthant_in_three_dimensions():
    def exact(rho):
        return 1 / 8 + 3 * np.arcsin(rho) / (4 * np.pi)

    def orthant(rho):
        return stats.multivariate_normal.cdf(np.zeros(3), cov=rho + (1 - rho) * np.eye(3))

    assert_allclose(tape.grad(orthant)(0.4), tape.grad(exact)(0.4), rtol=1e-7)


def test_a_special_case_that_drops_a_parameter_is_refused():
    with pytest.raises(tape.NoGradientError, match="yeojohnson has no derivative in lmbda"):
        tape.grad(lambda power: stats.yeojohnson(VALUES["x"], power).sum())(0.0)
    with pytest.raises(tape.NoGradientError, match=r"genextreme\.mean"):
        tape.grad(stats.genextreme.mean)(0.0)
