"""Discrete distributions, with SciPy's names for the parameters."""

import numpy as np

from tape.backends import Array
from tape.ops.special import ufuncs as sp
from tape.scipy.stats._proxies import DISTRIBUTIONS
from tape.scipy.stats._univariate import define


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


def _is_count(n: Array) -> Array:
    return (n >= 0) & (n == np.floor(n))


def _log_choose(n: Array, k: Array) -> Array:
    return -np.log1p(n) - sp.betaln(n - k + 1, k + 1)


def _tail_of(name: str, method: str, *args: Array) -> Array:
    """These tails are those of a gamma or a beta distribution, at one of the parameters."""
    return getattr(DISTRIBUTIONS[name], method)(*args)


define(
    "bernoulli",
    support=(0, 1),
    valid=_is_probability,
    logpmf=lambda k, p: np.where(k == 1, np.log(p), np.log1p(-p)),
    pmf=lambda k, p: np.where(k == 1, p, 1 - p),
    cdf=lambda k, p: 1 - p,
    sf=lambda k, p: p,
)
define(
    "binom",
    support=lambda n, p: (0, n),
    valid=lambda n, p: _is_count(n) & _is_probability(p),
    logpmf=lambda k, n, p: _log_choose(n, k) + sp.xlogy(k, p) + sp.xlog1py(n - k, -p),
    cdf=lambda k, n, p: sp.betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: sp.betainc(k + 1, n - k, p),
    logcdf=lambda k, n, p: _tail_of("beta", "logsf", p, k + 1, n - k),
    logsf=lambda k, n, p: _tail_of("beta", "logcdf", p, k + 1, n - k),
)
define(
    "betabinom",
    support=lambda n, a, b: (0, n),
    valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    logpmf=lambda k, n, a, b: _log_choose(n, k) + sp.betaln(k + a, n - k + b) - sp.betaln(a, b),
)
define(
    "nbinom",
    support=(0, np.inf),
    valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    logpmf=lambda k, n, p: n * np.log(p) + sp.xlog1py(k, -p) - np.log(n + k) - sp.betaln(n, k + 1),
    cdf=lambda k, n, p: sp.betainc(n, k + 1, p),
    sf=lambda k, n, p: sp.betaincc(n, k + 1, p),
    logcdf=lambda k, n, p: _tail_of("beta", "logcdf", p, n, k + 1),
    logsf=lambda k, n, p: _tail_of("beta", "logsf", p, n, k + 1),
)
define(
    "geom",
    support=(1, np.inf),
    valid=lambda p: (p > 0) & (p <= 1),
    logpmf=lambda k, p: sp.xlog1py(k - 1, -p) + np.log(p),
    cdf=lambda k, p: -np.expm1(k * np.log1p(-p)),
    sf=lambda k, p: (1 - p) ** k,
    logsf=lambda k, p: k * np.log1p(-p),
)
define(
    "poisson",
    support=(0, np.inf),
    valid=lambda mu: mu >= 0,
    logpmf=lambda k, mu: sp.xlogy(k, mu) - mu - sp.gammaln(k + 1),
    cdf=lambda k, mu: sp.gammaincc(k + 1, mu),
    sf=lambda k, mu: sp.gammainc(k + 1, mu),
    logcdf=lambda k, mu: _tail_of("gamma", "logsf", mu, k + 1),
    logsf=lambda k, mu: _tail_of("gamma", "logcdf", mu, k + 1),
)
