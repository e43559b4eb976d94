"""The functions of `scipy.special` that are written with other ones."""

import math
from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.core.operation import TapeOperation
from tape.core.tensor import is_inexact
from tape.ops.arrays import asarray, cast, inexact, is_scalar, operand
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import (
    FUNCTIONS,
    REFUSALS,
    call_constant,
    call_for_errors,
    call_unsupported,
    implements,
)
from tape.ops.math import stable
from tape.ops.math.elementwise import complex_, keep
from tape.ops.math.reductions import axes_of, drop_axes, reduce
from tape.ops.special import ufuncs as sp
from tape.ops.special.ufuncs import special, stands_for

stands_for("chdtr")(lambda v, x: sp.gammainc(v / 2, x / 2))
stands_for("chdtrc")(lambda v, x: sp.gammaincc(v / 2, x / 2))
stands_for("chdtri")(lambda v, p: 2 * sp.gammainccinv(v / 2, p))
stands_for("gdtr")(lambda a, b, x: sp.gammainc(b, a * _in_domain(x)))
stands_for("gdtrc")(lambda a, b, x: sp.gammaincc(b, a * _in_domain(x)))
stands_for("pdtr")(lambda k, m: sp.gammaincc(np.floor(_in_domain(k)) + 1, m))
stands_for("pdtrc")(lambda k, m: sp.gammainc(np.floor(_in_domain(k)) + 1, m))
stands_for("gdtrix")(lambda a, b, p: sp.gammaincinv(b, p) / a)
stands_for("pdtri")(lambda k, y: sp.gammainccinv(np.floor(_in_domain(k)) + 1, y))
stands_for("jve")(lambda v, x: sp.jv(v, x) * np.exp(-np.abs(x.imag)))
stands_for("yve")(lambda v, x: sp.yv(v, x) * np.exp(-np.abs(x.imag)))
stands_for("hankel1e")(lambda v, x: sp.hankel1(v, x) * np.exp(-1j * x))
stands_for("hankel2e")(lambda v, x: sp.hankel2(v, x) * np.exp(1j * x))
stands_for("eval_chebyc")(lambda n, x: 2 * sp.chebyt(n, x / 2))
stands_for("eval_chebys")(lambda n, x: sp.chebyu(n, x / 2))
stands_for("eval_sh_chebyt")(lambda n, x: sp.chebyt(n, 2 * x - 1))
stands_for("eval_sh_chebyu")(lambda n, x: sp.chebyu(n, 2 * x - 1))
stands_for("eval_sh_legendre")(lambda n, x: sp.legendre(n, 2 * x - 1))


@stands_for("fdtri")
def fdtri(dfn: Array, dfd: Array, p: Array) -> Array:
    return dfd / dfn * sp.betaincinv(dfn / 2, dfd / 2, p) / sp.betainccinv(dfd / 2, dfn / 2, p)


def _in_domain(x: Array) -> Array:
    return np.where(x < 0, np.nan, x)


@stands_for("fdtr")
def fdtr(dfn: Array, dfd: Array, x: Array) -> Array:
    with np.errstate(all="ignore"):
        return sp.betainc(dfn / 2, dfd / 2, np.where(x == np.inf, 1, x / (x + dfd / dfn)))


@stands_for("fdtrc")
def fdtrc(dfn: Array, dfd: Array, x: Array) -> Array:
    with np.errstate(all="ignore"):
        return sp.betainc(dfd / 2, dfn / 2, dfd / (dfd + dfn * x))


@stands_for("voigt_profile")
def voigt_profile(x: Array, sigma: Array, gamma: Array) -> Array:
    with np.errstate(all="ignore"):
        width = sigma * math.sqrt(2)
        profile = sp.wofz(complex_(x / width, gamma / width)).real / (width * math.sqrt(math.pi))
        # To second order in a small sigma it is Cauchy's density plus sigma ** 2 / 2 of its bend.
        square = x * x + gamma * gamma
        cauchy = gamma / (np.pi * square) * (1 + sigma**2 * (3 * x * x - gamma**2) / square**2)
        return np.where(sigma == 0, np.where(square == 0, np.inf, cauchy), profile)[()]


@stands_for("ive")
def ive(v: Array, x: Array) -> Array:
    """Its scale, exp(-abs(x.real)), is not holomorphic, so its rule is for real `x`."""
    if x.dtype.kind == "c":
        return call_unsupported(sp.ive.op.reference, (v, x), {})
    return sp.ive(v, x)


REFUSALS[sp.ive.op.reference] = "For a complex z, write it as iv(v, z) * np.exp(-abs(z.real))."


def _peak(x: Array, axes: Shape) -> Array:
    """A shift that keeps `exp` in range. It cancels out of the result, so it needs no gradient."""
    return np.max(stop_gradient(x), axes, keepdims=True)


@implements(special.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a, weights = operand(a), 1 if b is None else operand(b)
    a = np.atleast_1d(cast(asarray(a), np.result_type(a, weights)))
    a = inexact(np.broadcast_to(a, np.broadcast_shapes(a.shape, np.shape(weights))))
    axes = axes_of(a, axis)
    if (b is None or not a.size) and not return_sign and a.dtype.kind == "f":
        return reduce(stable.logsumexp, a, axes, keepdims)
    with np.errstate(all="ignore"):
        counted = np.not_equal(weights, 0)
        top = np.max(stop_gradient(a.real), axes, keepdims=True, initial=-np.inf, where=counted)
        terms = np.exp(stable.gap(a, top))
        # A weight of zero has a gradient, and yet it must hide an infinite or NaN term.
        total = np.sum(keep(weights * terms, counted | np.isfinite(terms)), axes, keepdims=True)
        results = [np.log(np.abs(total) if return_sign else total) + top]
        if return_sign:
            results.append(keep(np.sign(total), top != -np.inf))
    results = results if keepdims else [drop_axes(result, axes) for result in results]
    return tuple(results) if return_sign else results[0]


@implements(special.softmax)
def softmax(x: Any, axis: Any = None) -> Array:
    axes = axes_of(x := asarray(x), axis)
    terms = np.exp(x - _peak(x, axes))
    return terms / np.sum(terms, axes, keepdims=True)


@implements(special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Array:
    axes = axes_of(x := asarray(x), axis)
    top = _peak(x, axes)
    shifted = x - keep(top, np.isfinite(top))
    with np.errstate(divide="ignore"):
        normaliser = np.log(np.sum(np.exp(shifted), axes, keepdims=True))
    return shifted - normaliser


@implements(special.polygamma)
def polygamma(n: Any, x: Any) -> Array:
    n, x = asarray(n), asarray(x)
    higher = (-1.0) ** (n + 1) * sp.gamma(n + 1.0) * sp.zeta(n + 1.0, x)
    return np.where(n == 0, sp.psi(x), higher)


@implements(special.zeta)
def zeta(x: Any, q: Any = None, out: Any = None) -> Array:
    plain = getattr(special.zeta, "__wrapped__", special.zeta)
    return plain(operand(x), q if q is None else operand(q), out)


@implements(special.multigammaln)
def multigammaln(a: Any, d: Any) -> Array:
    a, d = asarray(a), np.asarray(d)[()]
    call_for_errors(special.multigammaln, a, d)
    halves = (np.arange(d) / 2).astype(np.result_type(a, 1.0))
    return np.sum(sp.gammaln(a[..., None] - halves), -1) + d * (d - 1) / 4 * math.log(math.pi)


@implements(special.comb)
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    if exact:
        return call_constant(special.comb, N, k, exact=True, repetition=repetition)
    n, k = asarray(N), asarray(k)
    if repetition:
        return np.where((k == 0) & (n >= 0), 1, sp.binom(n + k - 1, k))[()]
    return keep(sp.binom(n, k), (k >= 0) & (k <= n))[()]


@implements(special.perm)
def perm(N: Any, k: Any, exact: bool = False) -> Any:
    if exact:
        return call_constant(special.perm, N, k, exact=True)
    n, k = asarray(N), asarray(k)
    return keep(sp.poch(n - k + 1, k), (k >= 0) & (k <= n))[()]


@implements(special.factorial)
def factorial(n: Any, exact: bool = False, **options: Any) -> Any:
    n = asarray(n)
    values = call_constant(special.factorial, n, exact, **options)  # for its checks and its dtype
    if not is_inexact(n.dtype):
        return values
    result = keep(cast(sp.gamma(n + 1), values.dtype), values != 0)
    return result[()] if is_scalar(values) else result


def spherical_slope(operation: TapeOperation, n: Array, x: Array) -> Array:
    """The derivative of a spherical Bessel function (DLMF 10.51.1, 10.51.4), with no `1 / x`."""
    below, above = keep(n * operation(abs(n - 1), x), n != 0), (n + 1) * operation(n + 1, x)
    if operation in (sp.spherical_jn, sp.spherical_yn):
        return (below - above) / (2 * n + 1)
    return (below + above) / (2 * n + 1 if operation is sp.spherical_in else -2 * n - 1)


def _spherical(operation: TapeOperation) -> None:
    @implements(operation.op.reference)
    def bessel(n: Any, z: Any, derivative: bool = False) -> Array:
        n, z = cast(asarray(n), int), asarray(z)
        value = operation(n, z)
        return cast(spherical_slope(operation, n, z), value.dtype) if derivative else value


for _operation in (sp.spherical_jn, sp.spherical_yn, sp.spherical_in, sp.spherical_kn):
    _spherical(_operation)

implements(special.sinc)(FUNCTIONS[np.sinc])  # they differ only under SCIPY_ARRAY_API=1
