"""Multivariate distributions. Like SciPy's, they read the lower triangle of a covariance."""

import math
from typing import Any

import numpy as np

from tape.backends import Array
from tape.errors import NoGradientError
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import Function, call_constant, call_for_errors
from tape.ops.linalg.matrices import solve_triangular
from tape.ops.math.elementwise import keep
from tape.ops.special import ufuncs as sp
from tape.ops.special.composites import multigammaln
from tape.ops.values import complain_if, with_value
from tape.scipy.stats._normal_boxes import box_mass
from tape.scipy.stats._proxies import DISTRIBUTIONS, Distribution, stats
from tape.scipy.stats._univariate import floats

_NEGLIGIBLE = 1e6 * np.finfo(float).eps
"""The part of the largest eigenvalue below which SciPy takes another for zero."""


def _define(name: str, density: str, log: Function, **others: Function) -> None:
    methods = {f"log{density}": log, density: lambda *args, **kwargs: np.exp(log(*args, **kwargs))}
    DISTRIBUTIONS[name] = Distribution(name, methods | others)


def _squeezed(x: Array) -> Array:
    return np.squeeze(x)[()]


def _square(matrix: Any, dim: int | None = None) -> Array:
    """A matrix from itself, its diagonal, or a multiple of the identity."""
    matrix = floats(matrix.covariance if isinstance(matrix, stats.Covariance) else matrix)
    if matrix.ndim < 2:
        matrix = np.diag(matrix) if matrix.ndim else matrix * np.eye(dim or 1)
    if matrix.shape != (dim or len(matrix),) * 2:
        raise ValueError(f"Expected a square matrix of size {dim}, but got shape {matrix.shape}.")
    return matrix


def _log_det(factor: Array) -> Array:
    return 2 * np.sum(np.log(np.linalg.diagonal(factor)), -1)


def _centred(x: Any, mean: Any, cov: Any) -> tuple[Array, Array]:
    """The deviations of points from `mean`, along the last axis, and `cov` as a matrix."""
    x, mean = floats(x), None if mean is None else np.atleast_1d(floats(mean))
    cov = _square(1 if cov is None else cov, None if mean is None else mean.size)
    if len(cov) == 1 and x.ndim < 2:
        x = x[..., None]
    if mean is not None and mean.ndim > 1 and mean.size > 1:
        raise ValueError(f"Array 'mean' must be a vector of length {mean.size}.")
    return x - (np.zeros(len(cov)) if mean is None else np.ravel(mean)), cov


def _mahalanobis(
    deviations: Array, cov: Array, allow_singular: bool, confined: bool = True
) -> tuple[Array, Array, Array]:
    """The squared distances, then the log determinant and rank of `cov`."""
    if allow_singular and call_constant(_is_singular, cov):
        return _on_subspace(deviations, cov, confined)
    try:
        factor = np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        call_for_errors(stats.multivariate_normal.entropy, None, cov)
        raise
    white = solve_triangular(factor, deviations.reshape(-1, len(cov)).T, lower=True)
    return np.sum(white * white, 0).reshape(deviations.shape[:-1]), _log_det(factor), len(cov)


def _is_singular(cov: Array) -> Array:
    values = np.linalg.eigvalsh(cov)
    return np.abs(values[0]) <= _NEGLIGIBLE * np.abs(values).max()


def _on_subspace(deviations: Array, cov: Array, confined: bool) -> tuple[Array, Array, Array]:
    """For a singular `cov`. A point off its range is infinitely far if `confined`, or projected."""
    values, vectors = np.linalg.eigh(cov)
    cutoff = _NEGLIGIBLE * values[-1]
    spanned, squares = values > cutoff, (deviations @ vectors) ** 2
    values = np.where(spanned, values, 1)
    off = np.sum(keep(squares, ~spanned), -1) >= (1e3 * cutoff) ** 2
    distances = np.where(off & confined, np.inf, np.sum(keep(squares / values, spanned), -1))
    return distances, np.sum(np.log(values)), np.sum(spanned)


def _log_normal(distances: Array, log_det: Array, rank: Array) -> Array:
    return -0.5 * (distances + log_det + rank * math.log(2 * math.pi))


def _normal_entropy(mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    _, log_det, rank = _mahalanobis(*_centred(0, mean, cov), allow_singular)
    return -_log_normal(rank, log_det, rank)  # the mean squared distance is the rank


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    return _squeezed(_log_normal(*_mahalanobis(*_centred(x, mean, cov), allow_singular)))


def _normal_cdf(
    x: Any,
    mean: Any = None,
    cov: Any = 1,
    allow_singular: bool = False,
    *args: Any,
    lower_limit: Any = None,
    **options: Any,
) -> Array:
    """SciPy's estimate, to which its options apply, with the derivatives of a smooth one."""
    given = x, mean, cov, allow_singular, *args
    value = call_constant(stats.multivariate_normal.cdf, *given, lower_limit=lower_limit, **options)
    high, matrix = _centred(x, mean, cov)
    low = _centred(-np.inf if lower_limit is None else lower_limit, mean, matrix)[0]
    message = "scipy.stats.multivariate_normal.cdf has no derivative for a singular covariance."
    complain_if(call_constant(_is_singular, matrix), NoGradientError(message))
    low, high = np.broadcast_arrays(low, high)
    with np.errstate(all="ignore"):
        mass = box_mass(low, high, matrix)
    return with_value(_squeezed(mass), floats(value))[()]


def _student(
    x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False
) -> Array:
    df = floats(1 if df is None else df)
    call_for_errors(stats.multivariate_t.logpdf, 0, df=df)
    deviations, shape = _centred(x, loc, shape)
    distances, log_det, rank = _mahalanobis(deviations, shape, allow_singular, confined=False)
    dim: Array = len(shape)
    with np.errstate(invalid="ignore"):
        constant = sp.gammaln(dim / 2) - sp.betaln(df / 2, dim / 2) - dim / 2 * np.log(df * np.pi)
        log = constant - log_det / 2 - (df + dim) / 2 * np.log1p(distances / df)
    return _squeezed(np.where(df == np.inf, _log_normal(distances, log_det, rank), log))


def _dirichlet(x: Any, alpha: Any) -> Array:
    x, alpha = floats(x), floats(alpha)
    call_for_errors(stats.dirichlet.logpdf, x, alpha)
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    constant = sp.gammaln(np.sum(alpha)) - np.sum(sp.gammaln(alpha))
    return _squeezed(constant + np.sum(sp.xlogy(alpha - 1, np.moveaxis(x, 0, -1)), -1))


def _dirichlet_mean(alpha: Any) -> Array:
    call_for_errors(stats.dirichlet.mean, alpha := floats(alpha))
    return _squeezed(alpha / np.sum(alpha))


def _dirichlet_variance(alpha: Any) -> Array:
    mean = _dirichlet_mean(alpha)
    return mean * (1 - mean) / (np.sum(floats(alpha)) + 1)


def _dirichlet_entropy(alpha: Any) -> Array:
    call_for_errors(stats.dirichlet.mean, alpha := floats(alpha))
    total = np.sum(alpha)
    log_beta = np.sum(sp.gammaln(alpha)) - sp.gammaln(total)
    return log_beta - np.sum((alpha - 1) * (sp.psi(alpha) - sp.psi(total)))


def _dirichlet_multinomial(x: Any, alpha: Any, n: Any) -> Array:
    x, alpha, n = floats(x), floats(alpha), floats(n)
    theirs, total = call_constant(stats.dirichlet_multinomial.logpmf, x, alpha, n), alpha.sum(-1)
    log = np.sum(sp.gammaln(x + alpha) - sp.gammaln(alpha) - sp.gammaln(x + 1), -1)
    log = log + sp.gammaln(total) + sp.gammaln(n + 1) - sp.gammaln(n + total)
    return np.where(np.isfinite(theirs), log, theirs)[()]


def _von_mises_fisher(x: Any, mu: Any = None, kappa: Any = 1) -> Array:
    x, mu, kappa = floats(x), floats(mu), floats(kappa)
    call_for_errors(stats.vonmises_fisher.logpdf, x, mu, kappa[()])
    order = len(mu) / 2 - 1
    log_norm = order * np.log(kappa) - (order + 1) * math.log(2 * math.pi)
    return kappa * (x @ mu - 1) + log_norm - np.log(sp.ive(order, kappa))


def _multinomial(x: Any, n: Any, p: Any) -> Array:
    """The last probability is what the others leave, but it keeps its digits if it is tiny."""
    x, n, p = np.floor(floats(x)), np.floor(floats(n)), floats(p)
    theirs = call_constant(stats.multinomial.logpmf, x, n, p)
    slack = 1 - np.sum(p, -1, keepdims=True)
    slack = slack - keep(stop_gradient(slack), np.abs(slack) < 1e-14)
    p = np.concatenate([p[..., :-1], p[..., -1:] + slack], -1)
    with np.errstate(all="ignore"):
        log = sp.gammaln(n + 1) + np.sum(sp.xlogy(x, p) - sp.gammaln(x + 1), -1)
    return np.where(np.isfinite(theirs), log, theirs)[()]


def _wishart_parts(x: Any, df: Any, scale: Any) -> tuple[Array, Array, Array, Array]:
    """The stack of matrices in `x`, `df`, the factor of `scale`, and the part that is in `df`."""
    x, df, scale = floats(x), floats(df), _square(1 if scale is None else scale)
    dim = len(scale)
    if x.ndim == 3 or (x.ndim == 1 and dim == 1):
        x = np.moveaxis(x.reshape(dim, dim, -1) if x.ndim == 1 else x, -1, 0)
    else:
        x = _square(x, dim)
    constant = -df * dim / 2 * math.log(2) - multigammaln(df / 2, dim)
    return x, df, np.linalg.cholesky(scale), constant


def _wishart(x: Any, df: Any, scale: Any = None) -> Array:
    x, df, factor, constant = _wishart_parts(x, df, scale)
    trace = np.linalg.trace(np.linalg.solve(factor @ factor.T, x))
    powers = (df - len(factor) - 1) * _log_det(np.linalg.cholesky(x)) - df * _log_det(factor)
    return _squeezed(constant + (powers - trace) / 2)


def _inverse_wishart(x: Any, df: Any, scale: Any = None) -> Array:
    x, df, factor, constant = _wishart_parts(x, df, scale)
    of_x = np.linalg.cholesky(x)
    trace = np.sum(np.linalg.solve(of_x, factor) ** 2, (-2, -1))
    powers = df * _log_det(factor) - (df + len(factor) + 1) * _log_det(of_x)
    return _squeezed(constant + (powers - trace) / 2)


_define(
    "multivariate_normal",
    "pdf",
    _normal,
    entropy=_normal_entropy,
    cdf=_normal_cdf,
    logcdf=lambda *args, **kwargs: np.log(_normal_cdf(*args, **kwargs)),
)
_define("multivariate_t", "pdf", _student)
_define(
    "dirichlet",
    "pdf",
    _dirichlet,
    mean=_dirichlet_mean,
    var=_dirichlet_variance,
    entropy=_dirichlet_entropy,
)
_define("dirichlet_multinomial", "pmf", _dirichlet_multinomial)
_define("vonmises_fisher", "pdf", _von_mises_fisher)
_define("multinomial", "pmf", _multinomial)
_define("wishart", "pdf", _wishart)
_define("invwishart", "pdf", _inverse_wishart)
