"""Continuous distributions, in SciPy's standard forms and with its names for the parameters."""

import functools
import math
from typing import Any

import numpy as np

from tape.backends import Array
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import Function, call_constant
from tape.ops.special import ufuncs as sp
from tape.ops.values import with_value
from tape.scipy._borrowing import refuse_at
from tape.scipy.stats._proxies import DISTRIBUTIONS, stats
from tape.scipy.stats._univariate import define

_LOG_2, _LOG_PI, _ROOT_2 = math.log(2), math.log(math.pi), math.sqrt(2)
_POSITIVE, _UNIT = (0, np.inf), (0, 1)


def _symmetric(
    cdf: Function, ppf: Function | None = None, logcdf: Function | None = None
) -> dict[str, Any]:
    """The formulas of the lower tail, and their mirror images."""
    formulas = {"cdf": cdf, "sf": lambda z, *shapes: cdf(-z, *shapes)}
    if ppf:
        formulas.update(ppf=ppf, isf=lambda q, *shapes: -ppf(q, *shapes))
    if logcdf:
        formulas.update(logcdf=logcdf, logsf=lambda z, *shapes: logcdf(-z, *shapes))
    return formulas


def _by_logarithm(tail: str, log: Function, inverse: Function) -> dict[str, Any]:
    """All the formulas, from the logarithm of one tail ("cdf" or "sf") and its inverse."""
    other, own_inverse, other_inverse = (
        ("sf", "ppf", "isf") if tail == "cdf" else ("cdf", "isf", "ppf")
    )
    return {
        f"log{tail}": log,
        tail: lambda z, *shapes: np.exp(log(z, *shapes)),
        other: lambda z, *shapes: -np.expm1(log(z, *shapes)),
        own_inverse: lambda q, *shapes: inverse(np.log(q), *shapes),
        other_inverse: lambda q, *shapes: inverse(np.log1p(-q), *shapes),
    }


def _log_normal(z: Array) -> Array:
    return -0.5 * z**2 - (_LOG_2 + _LOG_PI) / 2


def _any(shape: Array) -> Array:
    return np.isfinite(shape)


define("norm", logpdf=_log_normal, **_symmetric(sp.ndtr, sp.ndtri, sp.log_ndtr))
define(
    "halfnorm",
    support=_POSITIVE,
    logpdf=lambda z: _log_normal(z) + _LOG_2,
    cdf=lambda z: sp.erf(z / _ROOT_2),
    sf=lambda z: sp.erfc(z / _ROOT_2),
    logsf=lambda z: sp.log_ndtr(-z) + _LOG_2,
    ppf=lambda q: _ROOT_2 * sp.erfinv(q),
    isf=lambda q: _ROOT_2 * sp.erfcinv(q),
)
define(
    "lognorm",
    support=_POSITIVE,
    closed=False,
    logpdf=lambda z, s: _log_normal(np.log(z) / s) - np.log(z) - np.log(s),
    cdf=lambda z, s: sp.ndtr(np.log(z) / s),
    sf=lambda z, s: sp.ndtr(-np.log(z) / s),
    logcdf=lambda z, s: sp.log_ndtr(np.log(z) / s),
    logsf=lambda z, s: sp.log_ndtr(-np.log(z) / s),
    ppf=lambda q, s: np.exp(s * sp.ndtri(q)),
    isf=lambda q, s: np.exp(-s * sp.ndtri(q)),
)
define(
    "skewnorm",
    valid=_any,
    far=1e-5,
    logpdf=lambda z, a: _LOG_2 + _log_normal(z) + sp.log_ndtr(a * z),
    cdf=lambda z, a: sp.ndtr(z) - 2 * sp.owens_t(z, a),
    sf=lambda z, a: sp.ndtr(-z) + 2 * sp.owens_t(z, a),
)


def _log_exponential_normal(z: Array, K: Array) -> Array:
    return (0.5 / K - z) / K + sp.log_ndtr(z - 1 / K) - np.log(K)


define(
    "exponnorm",
    logpdf=_log_exponential_normal,
    cdf=lambda z, K: sp.ndtr(z) - K * np.exp(_log_exponential_normal(z, K)),
    sf=lambda z, K: sp.ndtr(-z) + K * np.exp(_log_exponential_normal(z, K)),
)


def _log_normal_mass(a: Array, b: Array) -> Array:
    """From `a` to `b`, mirrored into the lower tail, where `log_ndtr` is exact."""
    low, high = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    # An infinite bound often comes from (inf - loc) / scale, so it must be discarded outright.
    below = np.where(low == -np.inf, -np.inf, sp.log_ndtr(low))
    total = np.where(high == np.inf, 0, sp.log_ndtr(high))
    return total + np.log(-np.expm1(below - total))


def _truncated_logcdf(z: Array, a: Array, b: Array) -> Array:
    return _log_normal_mass(a, z) - _log_normal_mass(a, b)


define(
    "truncnorm",
    support=lambda a, b: (a, b),
    valid=lambda a, b: a < b,
    logpdf=lambda z, a, b: _log_normal(z) - _log_normal_mass(a, b),
    cdf=lambda z, a, b: np.exp(_truncated_logcdf(z, a, b)),
    sf=lambda z, a, b: np.exp(_truncated_logcdf(-z, -b, -a)),
    logcdf=_truncated_logcdf,
    logsf=lambda z, a, b: _truncated_logcdf(-z, -b, -a),
)


def _log_student(z: Array, df: Array) -> Array:
    finite = -(df + 1) / 2 * np.log1p(z * z / df) - sp.betaln(df / 2, 0.5) - np.log(df) / 2
    return np.where(df == np.inf, _log_normal(z), finite)


def _log_cauchy(z: Array) -> Array:
    return -2 * np.log(np.hypot(z, 1)) - _LOG_PI


define(
    "t",
    logpdf=_log_student,
    **_symmetric(lambda z, df: sp.stdtr(df, z), lambda q, df: sp.stdtrit(df, q)),
)
define(
    "cauchy",
    logpdf=_log_cauchy,
    **_symmetric(lambda z: np.arctan2(1, -z) / np.pi, lambda q: -1 / np.tan(np.pi * q)),
)
define(
    "halfcauchy",
    support=_POSITIVE,
    logpdf=lambda z: _log_cauchy(z) + _LOG_2,
    cdf=lambda z: np.arctan(z) * (2 / np.pi),
    sf=lambda z: np.arctan2(1, z) * (2 / np.pi),
    ppf=lambda q: np.tan(np.pi / 2 * q),
    isf=lambda q: 1 / np.tan(np.pi / 2 * q),
)
define(
    "logistic",
    logpdf=lambda z: sp.log_expit(z) + sp.log_expit(-z),
    **_symmetric(sp.expit, sp.logit, sp.log_expit),
)
define(
    "laplace",
    logpdf=lambda z: -np.abs(z) - _LOG_2,
    **_symmetric(
        lambda z: np.where(z < 0, np.exp(z) / 2, 1 - np.exp(-z) / 2),
        lambda q: np.where(q < 0.5, np.log(2 * q), -np.log(2 - 2 * q)),
        lambda z: np.where(z < 0, z - _LOG_2, np.log1p(np.exp(-z) / -2)),
    ),
)


def _log_generalised_normal(z: Array, beta: Array) -> Array:
    return np.log(beta / 2) - sp.gammaln(1 / beta) - _folded(z, beta) ** beta


def _generalised_normal_cdf(z: Array, beta: Array) -> Array:
    power = np.abs(z) ** beta
    tail, tangent = sp.gammaincc(1 / beta, power) / 2, 0.5 + z / 2 * sp.rgamma(1 + 1 / beta)
    return np.where(power < 1e-17, tangent, np.where(z < 0, tail, 1 - tail))


define("gennorm", logpdf=_log_generalised_normal, **_symmetric(_generalised_normal_cdf))


def _folded(z: Array, power: Array) -> Array:
    """`abs(z)`, in a form that keeps the curvature of its power at 0."""
    return np.where(power > 1, np.where(z < 0, -z, z), np.abs(z))


def _log_von_mises(z: Array, kappa: Array) -> Array:
    return kappa * np.cos(z) - _log_i0(kappa) - _LOG_2 - _LOG_PI


def _von_mises_cdf(z: Array, kappa: Array) -> Array:
    """By the Gauss-Legendre rule, from the nearest peak to `z` or to where the density vanishes."""
    nodes, weights = _gauss_legendre(48)
    turns, reach = np.round(z / (2 * np.pi)), 14 / np.sqrt(stop_gradient(kappa))
    half = np.clip(z - 2 * np.pi * turns, -reach, reach) / 2
    density = np.exp(_log_von_mises(half[..., None] * (nodes + 1), kappa[..., None]))
    value = call_constant(stats.vonmises.cdf, z, kappa)
    return with_value(half * (density @ weights), value)


_gauss_legendre = functools.cache(np.polynomial.legendre.leggauss)
_VON_MISES: dict[str, Any] = {
    "valid": lambda kappa: kappa >= 0,
    "logpdf": _log_von_mises,
    "cdf": _von_mises_cdf,
    "sf": lambda z, kappa: 1 - _von_mises_cdf(z, kappa),
}
define("vonmises", **_VON_MISES)
define("vonmises_line", (-np.pi, np.pi), **_VON_MISES)


def _log_i0(x: Array) -> Array:
    return np.where(x < 1, np.log(sp.i0(x)), np.log(sp.i0e(x)) + x)  # i0e has a kink at 0


define(
    "uniform",
    support=_UNIT,
    logpdf=lambda z: np.zeros_like(z),
    cdf=lambda z: z,
    sf=lambda z: 1 - z,
    ppf=lambda q: q,
    isf=lambda q: 1 - q,
)
define(
    "loguniform",
    support=lambda a, b: (a, b),
    valid=lambda a, b: (a > 0) & (a < b),
    logpdf=lambda z, a, b: -np.log(z * np.log(b / a)),
    cdf=lambda z, a, b: np.log(z / a) / np.log(b / a),
    sf=lambda z, a, b: np.log(b / z) / np.log(b / a),
)
define(
    "beta",
    support=_UNIT,
    logpdf=lambda z, a, b: sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b),
    cdf=lambda z, a, b: sp.betainc(a, b, z),
    sf=lambda z, a, b: sp.betaincc(a, b, z),
    ppf=lambda q, a, b: sp.betaincinv(a, b, q),
    isf=lambda q, a, b: sp.betainccinv(a, b, q),
)


def _log_beta_prime(z: Array, a: Array, b: Array) -> Array:
    return sp.xlogy(a - 1, z) - (a + b) * np.log1p(z) - sp.betaln(a, b)


define(
    "betaprime",
    support=_POSITIVE,
    closed=False,
    logpdf=_log_beta_prime,
    cdf=lambda z, a, b: sp.betainc(a, b, z / (1 + z)),
    sf=lambda z, a, b: sp.betainc(b, a, 1 / (1 + z)),
)
define(
    "f",
    support=_POSITIVE,
    logpdf=lambda z, m, n: _log_beta_prime(z * m / n, m / 2, n / 2) + np.log(m / n),
    cdf=lambda z, m, n: sp.betainc(m / 2, n / 2, m * z / (n + m * z)),
    sf=lambda z, m, n: sp.betainc(n / 2, m / 2, n / (n + m * z)),
)


def _log_gamma(z: Array, a: Array) -> Array:
    return sp.xlogy(a - 1, z) - z - sp.gammaln(a)


define(
    "gamma",
    support=_POSITIVE,
    logpdf=_log_gamma,
    cdf=lambda z, a: sp.gammainc(a, z),
    sf=lambda z, a: sp.gammaincc(a, z),
    ppf=lambda q, a: sp.gammaincinv(a, q),
    isf=lambda q, a: sp.gammainccinv(a, q),
)
define(
    "invgamma",
    support=_POSITIVE,
    closed=False,
    logpdf=lambda z, a: -(a + 1) * np.log(z) - 1 / z - sp.gammaln(a),
    cdf=lambda z, a: sp.gammaincc(a, 1 / z),
    sf=lambda z, a: sp.gammainc(a, 1 / z),
    ppf=lambda q, a: 1 / sp.gammainccinv(a, q),
    isf=lambda q, a: 1 / sp.gammaincinv(a, q),
)
define(
    "chi2",
    support=_POSITIVE,
    logpdf=lambda z, df: _log_gamma(z / 2, df / 2) - _LOG_2,
    cdf=lambda z, df: sp.gammainc(df / 2, z / 2),
    sf=lambda z, df: sp.gammaincc(df / 2, z / 2),
    ppf=lambda q, df: 2 * sp.gammaincinv(df / 2, q),
    isf=lambda q, df: 2 * sp.gammainccinv(df / 2, q),
)
define(
    "chi",
    support=_POSITIVE,
    logpdf=lambda z, df: (
        sp.xlogy(df - 1, z) - z * z / 2 + (1 - df / 2) * _LOG_2 - sp.gammaln(df / 2)
    ),
    cdf=lambda z, df: sp.gammainc(df / 2, z * z / 2),
    sf=lambda z, df: sp.gammaincc(df / 2, z * z / 2),
)


def _inverse_gaussian_tail(z: Array, mu: Array, side: int) -> Array:
    root = np.sqrt(z)
    reflected = np.exp(2 / mu + sp.log_ndtr(-(z / mu + 1) / root))
    return sp.ndtr(side * (z / mu - 1) / root) + side * reflected


define(
    "invgauss",
    support=_POSITIVE,
    closed=False,
    logpdf=lambda z, mu: _log_normal((z / mu - 1) / np.sqrt(z)) - 1.5 * np.log(z),
    cdf=lambda z, mu: _inverse_gaussian_tail(z, mu, 1),
    sf=lambda z, mu: _inverse_gaussian_tail(z, mu, -1),
)
define(
    "expon",
    support=_POSITIVE,
    logpdf=np.negative,
    **_by_logarithm("sf", np.negative, np.negative),
)
define(
    "rayleigh",
    support=_POSITIVE,
    logpdf=lambda z: np.log(z) - z * z / 2,
    **_by_logarithm("sf", lambda z: z * z / -2, lambda log: np.sqrt(-2 * log)),
)
define(
    "weibull_min",
    support=_POSITIVE,
    logpdf=lambda z, c: np.log(c) + sp.xlogy(c - 1, z) - z**c,
    **_by_logarithm("sf", lambda z, c: -(z**c), lambda log, c: (-log) ** (1 / c)),
)
define(
    "pareto",
    support=(1, np.inf),
    logpdf=lambda z, b: np.log(b) - (b + 1) * np.log(z),
    **_by_logarithm("sf", lambda z, b: -b * np.log(z), lambda log, b: np.exp(-log / b)),
)
define(
    "lomax",
    support=_POSITIVE,
    logpdf=lambda z, c: np.log(c) - (c + 1) * np.log1p(z),
    **_by_logarithm("sf", lambda z, c: -c * np.log1p(z), lambda log, c: np.expm1(-log / c)),
)
define(
    "fisk",
    support=_POSITIVE,
    logpdf=lambda z, c: np.log(c) + sp.xlogy(c - 1, z) - 2 * np.log1p(z**c),
    cdf=lambda z, c: sp.expit(c * np.log(z)),
    sf=lambda z, c: sp.expit(-c * np.log(z)),
    ppf=lambda q, c: np.exp(sp.logit(q) / c),
    isf=lambda q, c: np.exp(-sp.logit(q) / c),
)
define(
    "gumbel_r",
    logpdf=lambda z: -z - np.exp(-z),
    **_by_logarithm("cdf", lambda z: -np.exp(-z), lambda log: -np.log(-log)),
)
define(
    "gumbel_l",
    logpdf=lambda z: z - np.exp(z),
    **_by_logarithm("sf", lambda z: -np.exp(z), lambda log: np.log(-log)),
)


def _log1p_over(z: Array, c: Array) -> Array:
    """`log1p(c * z) / c`, which is smooth through c = 0."""
    u = c * z
    series: Array = 0
    for k in range(10, 0, -1):
        series = 1 / k - u * series
    return np.where(np.abs(u) < 0.01, z * series, np.log1p(u) / c)


def _log_generalised(z: Array, c: Array) -> Array:
    """The generalised Pareto density, which for c = -1 is flat up to its end."""
    return np.where((c == -1) & (z == 1), 0, -(1 + c) * _log1p_over(z, c))


define(
    "genpareto",
    support=lambda c: (0, np.where(c < 0, -1 / c, np.inf)),
    valid=_any,
    logpdf=_log_generalised,
    **_by_logarithm(
        "sf", lambda z, c: -_log1p_over(z, c), lambda log, c: -log * sp.exprel(-c * log)
    ),
)


def _extreme_logcdf(z: Array, c: Array) -> Array:
    return -np.exp(-_log1p_over(z, -c))


define(
    "genextreme",
    support=lambda c: (np.where(c < 0, 1 / c, -np.inf), np.where(c > 0, 1 / c, np.inf)),
    closed=False,
    valid=_any,
    logpdf=lambda z, c: _log_generalised(z, -c) + _extreme_logcdf(z, c),
    **_by_logarithm("cdf", _extreme_logcdf, lambda log, c: -sp.boxcox(-log, c)),
)


def _pearson3(method: str, mirrored: str) -> Function:
    """A gamma distribution with mean 0 and variance 1, which a negative skew mirrors."""

    def formula(z: Array, skew: Array) -> Array:
        refuse_at(skew, [0], "scipy.stats.pearson3", "skew", within=_LEAST_SKEW)
        gamma, rate = DISTRIBUTIONS["gamma"], 2 / skew
        point, shape = rate * (z + rate), rate**2
        if method == "logpdf":
            value = np.log(np.abs(rate)) + gamma.logpdf(point, shape)
        else:
            sides = (getattr(gamma, name)(point, shape) for name in (method, mirrored))
            value = np.where(skew > 0, *sides)
        normal = getattr(DISTRIBUTIONS["norm"], method)(z)
        return np.where(np.abs(skew) < _LEAST_SKEW, normal, value)

    return formula


_LEAST_SKEW = 1.6e-5  # Below it, SciPy uses the normal distribution.
define(
    "pearson3",
    valid=np.isfinite,
    logpdf=_pearson3("logpdf", "logpdf"),
    cdf=_pearson3("cdf", "sf"),
    sf=_pearson3("sf", "cdf"),
)
