"""Distributions and statistics for which SciPy's own formulas serve. See Note [Borrowed code]."""

import functools
from typing import Any

import numpy as np

from tape.backends import Array
from tape.ops.arrays import asarray
from tape.ops.dispatch import Function
from tape.ops.special import ufuncs as sp
from tape.ops.special.composites import logsumexp
from tape.scipy._borrowing import REPLACEMENTS, borrow, refuse_at, refuse_special_case
from tape.scipy.stats._proxies import stats
from tape.scipy.stats._univariate import define, formula_of

CONTINUOUS = """
alpha anglit arcsine argus bradford burr burr12 cosine crystalball dweibull erlang exponpow
exponweib fatiguelife foldcauchy foldnorm genexpon gengamma genhalflogistic genlogistic gibrat
gompertz halfgennorm halflogistic hypsecant invweibull jf_skew_t johnsonsb johnsonsu kappa3
laplace_asymmetric levy levy_l loggamma loglaplace maxwell mielke moyal nakagami ncf nct ncx2
powerlaw powerlognorm powernorm rdist recipinvgauss reciprocal rice semicircular skewcauchy
trapezoid triang truncexpon truncpareto truncweibull_min wald weibull_max wrapcauchy
dgamma kstwobign landau rel_breitwigner
""".split()
DISCRETE = "betanbinom boltzmann dlaplace logser planck skellam yulesimon zipf".split()
_COMPILED_QUANTILES = """
cosine jf_skew_t kstwobign landau ncf nct ncx2 rdist rel_breitwigner rice semicircular wald
""".split()
_SPECIAL_CASES = {"ncx2": [0], "triang": [0, 1]}
"""Values of the last shape parameter at which SciPy uses a formula without it."""

# What the formulas call in compiled code. Not every release of SciPy has all of it.
for _name in """
    _cosine_cdf _kolmogc _kolmogp _landau_cdf _landau_pdf _landau_sf _ncf_pdf _ncf_sf _nct_pdf
    _nct_sf _ncx2_cdf _ncx2_pdf _ncx2_sf
""".split():
    REPLACEMENTS[_name] = functools.partial(sp.analytic, function=sp.find(_name))
REPLACEMENTS.update(
    _nbinom_mean=lambda n, p: n * (1 - p) / p,
    _nbinom_variance=lambda n, p: n * (1 - p) / p**2,
    _nbinom_skewness=lambda n, p: (2 - p) / np.sqrt(n * (1 - p)),
    _nbinom_kurtosis_excess=lambda n, p: (6 + p**2 / (1 - p)) / n,
)


def _define(name: str, methods: str) -> None:
    theirs = getattr(stats, name)
    generic = stats.rv_discrete if name in DISCRETE else stats.rv_continuous
    own = [
        method
        for method in methods.split()
        if getattr(type(theirs), f"_{method}") is not getattr(generic, f"_{method}")
    ]
    # SciPy has a default for each of these, in terms of the others.
    own += ["logpmf"] if name in DISCRETE else ["logpdf", "cdf"]
    own += ["sf"] if "cdf" in own else []
    formulas: dict[str, Any] = {method: formula_of(name, method) for method in own}
    closed = getattr(type(theirs), "_support_mask", None) is not generic._open_support_mask

    def valid(*shapes: Array) -> Array:
        if name in _SPECIAL_CASES:
            refuse_at(shapes[-1], _SPECIAL_CASES[name], f"scipy.stats.{name}", "its shape")
        return formula_of(name, "argcheck")(*shapes)

    define(name, formula_of(name, "get_support"), closed, valid, **formulas)


for _name in CONTINUOUS:
    _define(_name, "logcdf logsf" if _name in _COMPILED_QUANTILES else "logcdf logsf ppf isf")
for _name in DISCRETE:
    _define(_name, "cdf logsf")


def _log_kernel_sum(data: Array, weights: Array, points: Array, factor: Array, dtype: Any) -> Array:
    """What `gaussian_kde` computes in compiled code, given the Cholesky factor of its kernel."""
    data, points = (np.linalg.solve(factor, asarray(x).T) for x in (data, points))
    squares = np.sum((points[:, :, None] - data[:, None]) ** 2, 0)
    log_norm = np.sum(np.log(np.diagonal(factor) * np.sqrt(2 * np.pi)))
    return (logsumexp(squares / -2, 1, weights.T) - log_norm)[:, None].astype(dtype)


def _for_each_dtype(function: Function) -> dict[str, Function]:
    return dict.fromkeys(("float", "double", "long double"), function)


REPLACEMENTS.update(
    gaussian_kernel_estimate=_for_each_dtype(lambda *args: np.exp(_log_kernel_sum(*args))),
    gaussian_kernel_estimate_log=_for_each_dtype(_log_kernel_sum),
)

FUNCTIONS = borrow(
    stats,
    """
    gmean hmean pmean moment skew kurtosis variation sem describe kstat gstd iqr
    median_abs_deviation quantile scoreatpercentile trim_mean trimboth tmean tvar tstd tsem
    circmean circvar circstd zscore zmap gzscore boxcox boxcox_llf yeojohnson yeojohnson_llf
    entropy differential_entropy wasserstein_distance energy_distance gaussian_kde
    pearsonr linregress ttest_1samp ttest_ind ttest_rel chisquare power_divergence f_oneway
    jarque_bera bartlett levene normaltest skewtest kurtosistest ttest_ind_from_stats
    chi2_contingency combine_pvalues theilslopes expectile lmoment kstatvar tmin tmax trim1
    sigmaclip binned_statistic binned_statistic_2d binned_statistic_dd
    """,
)

refuse_special_case(stats.pmean, "p", 0)
refuse_special_case(stats.boxcox_llf, "lmb", 0)
refuse_special_case(stats.yeojohnson, "lmbda", 0, 2)
refuse_special_case(stats.yeojohnson_llf, "lmb", 0, 2)
refuse_special_case(stats.power_divergence, "lambda_", -1, 0, 1)
