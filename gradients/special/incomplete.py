"""The incomplete gamma and beta functions, their inverses, and Student's distribution."""

import numpy as np

from tape.backends import Array
from tape.gradients.registry import rule
from tape.gradients.special.gamma import psi_rise
from tape.ops.math.elementwise import keep
from tape.ops.special import ufuncs as sp
from tape.ops.special.tails import beta_tail_moment, gamma_tail_moment


def _gamma_density(a: Array, x: Array) -> Array:
    inside = keep(np.exp((a - 1) * np.log(x) - x - sp.gammaln(a)), x != np.inf)
    return np.where(x == 0, x ** (a - 1) * np.exp(-x) * sp.rgamma(a), inside)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    inside = np.exp((a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - sp.betaln(a, b))
    powers = x ** (a - 1) * (1 - x) ** (b - 1)
    at_an_end = powers * np.exp(np.minimum(-sp.betaln(a, b), np.log(np.finfo(x.dtype).max) - 1))
    return np.where((x == 0) | (x == 1), at_an_end, inside)


@rule(sp.gammainc, wrt="a")
def gammainc_a(g: Array, a: Array, x: Array) -> Array:
    return gamma_moment_a(g, a, x, 0)


@rule(sp.gammainc, wrt="x")
def gammainc_x(g: Array, a: Array, x: Array) -> Array:
    return g * _gamma_density(a, x)


@rule(sp.betainc, wrt="a")
def betainc_a(g: Array, a: Array, b: Array, x: Array) -> Array:
    return beta_moment_a(g, a, b, x, (0, 0))


@rule(sp.betainc, wrt="b")
def betainc_b(g: Array, a: Array, b: Array, x: Array) -> Array:
    return beta_moment_b(g, a, b, x, (0, 0))


@rule(sp.betainc, wrt="x")
def betainc_x(g: Array, a: Array, b: Array, x: Array) -> Array:
    return g * _beta_density(a, b, x)


rule(sp.gammaincc, wrt="a")(lambda g, a, x: -gammainc_a(g, a, x))
rule(sp.gammaincc, wrt="x")(lambda g, a, x: -gammainc_x(g, a, x))
rule(sp.betaincc, wrt="a")(lambda g, a, b, x: -betainc_a(g, a, b, x))
rule(sp.betaincc, wrt="b")(lambda g, a, b, x: -betainc_b(g, a, b, x))
rule(sp.betaincc, wrt="x")(lambda g, a, b, x: -betainc_x(g, a, b, x))


@rule(sp.bdtrc, wrt="p")
def bdtrc(g: Array, k: Array, n: Array, p: Array) -> Array:
    k, n = np.floor(k), np.floor(n)
    return g * keep(_beta_density(k + 1.0, n - k, p), (k >= 0) & (k < n))


@rule(sp.nbdtr, wrt="p")
def nbdtr(g: Array, k: Array, n: Array, p: Array) -> Array:
    return betainc_x(g, np.floor(n), np.floor(k) + 1.0, p)


rule(sp.bdtr, wrt="p")(lambda g, k, n, p: -bdtrc(g, k, n, p))
rule(sp.nbdtrc, wrt="p")(lambda g, k, n, p: -nbdtr(g, k, n, p))


# The inverses, by the implicit function theorem.


@rule(sp.gammaincinv, wrt="a")
@rule(sp.gammainccinv, wrt="a")
def gammaincinv_a(g: Array, a: Array, out: Array) -> Array:
    return keep(-gammainc_a(gammaincinv_y(g, a, out), a, out), out != 0)


@rule(sp.gammaincinv, wrt="y")
def gammaincinv_y(g: Array, a: Array, out: Array) -> Array:
    return g / _gamma_density(a, out)


@rule(sp.betaincinv, wrt="a")
@rule(sp.betainccinv, wrt="a")
def betaincinv_a(g: Array, a: Array, b: Array, out: Array) -> Array:
    return keep(-betainc_a(betaincinv_y(g, a, b, out), a, b, out), (out != 0) & (out != 1))


@rule(sp.betaincinv, wrt="b")
@rule(sp.betainccinv, wrt="b")
def betaincinv_b(g: Array, a: Array, b: Array, out: Array) -> Array:
    return keep(-betainc_b(betaincinv_y(g, a, b, out), a, b, out), (out != 0) & (out != 1))


@rule(sp.betaincinv, wrt="y")
def betaincinv_y(g: Array, a: Array, b: Array, out: Array) -> Array:
    return g / _beta_density(a, b, out)


rule(sp.gammainccinv, wrt="y")(lambda g, a, out: -gammaincinv_y(g, a, out))
rule(sp.betainccinv, wrt="y")(lambda g, a, b, out: -betaincinv_y(g, a, b, out))


# See Note [Tail moments]. A parameter moves the density, and the mean that each score subtracts.


@rule(gamma_tail_moment, wrt="a")
def gamma_moment_a(g: Array, a: Array, x: Array, order: int) -> Array:
    slope = gamma_tail_moment(a, x, order=order + 1)
    if order:
        slope = slope - order * sp.polygamma(a, order=1) * gamma_tail_moment(a, x, order=order - 1)
    return g * slope


@rule(gamma_tail_moment, wrt="x")
def gamma_moment_x(g: Array, a: Array, x: Array, order: int) -> Array:
    density = _gamma_density(a, x)
    return g * keep(density * (np.log(x) - sp.psi(a)) ** order, density != 0)


def _beta_moment_slope(a: Array, b: Array, x: Array, orders: tuple[int, int], k: int) -> Array:
    """The derivative in `a` if `k` is 0, and in `b` if it is 1."""

    def moment(which: int, change: int) -> Array:
        changed = tuple([n + change * (i == which) for i, n in enumerate(orders)])
        return beta_tail_moment(a, b, x, orders=changed)

    slope = moment(k, 1)
    for i, n in enumerate(orders):
        if n:
            own = sp.polygamma((a, b)[k], order=1) if i == k else 0
            slope = slope - n * (own - sp.polygamma(a + b, order=1)) * moment(i, -1)
    return slope


@rule(beta_tail_moment, wrt="a")
def beta_moment_a(g: Array, a: Array, b: Array, x: Array, orders: tuple[int, int]) -> Array:
    return g * _beta_moment_slope(a, b, x, orders, 0)


@rule(beta_tail_moment, wrt="b")
def beta_moment_b(g: Array, a: Array, b: Array, x: Array, orders: tuple[int, int]) -> Array:
    return g * _beta_moment_slope(a, b, x, orders, 1)


@rule(beta_tail_moment, wrt="x")
def beta_moment_x(g: Array, a: Array, b: Array, x: Array, orders: tuple[int, int]) -> Array:
    density = _beta_density(a, b, x)
    score_a, score_b = np.log(x) + psi_rise(a, b), np.log1p(-x) + psi_rise(b, a)
    return g * keep(density * score_a ** orders[0] * score_b ** orders[1], density != 0)


def _student_density(df: Array, t: Array) -> Array:
    finite = np.exp(np.log1p(t * t / df) * (df + 1) / -2 - sp.betaln(df / 2, 0.5)) / np.sqrt(df)
    normal = np.exp(t * t / -2) / np.sqrt(2 * np.pi)
    return keep(np.where(df == np.inf, normal, finite), ~np.isinf(t))


@rule(sp.stdtr, wrt="t")
def stdtr_t(g: Array, df: Array, t: Array) -> Array:
    return g * _student_density(df, t)


@rule(sp.stdtr, wrt="df")
def stdtr_df(g: Array, df: Array, t: Array) -> Array:
    """The smaller tail is `betainc(df / 2, df / 2, x)`, in which `x` depends on `t ** 2 / df`."""
    side, half = np.where(t > 0, -1, np.ones_like(t)), df / 2
    radius = np.hypot(np.sqrt(df), t)
    x = half / radius / (radius - side * t)
    shapes = betainc_a(g, half, half, x) + betainc_b(g, half, half, x)
    return keep(side * shapes - stdtr_t(g, df, t) * t / df, ~np.isinf(radius)) / 2


@rule(sp.stdtrit, wrt="p")
def stdtrit_p(g: Array, df: Array, out: Array) -> Array:
    return g / _student_density(df, out)


@rule(sp.stdtrit, wrt="df")
def stdtrit_df(g: Array, df: Array, out: Array) -> Array:
    return -stdtr_df(stdtrit_p(g, df, out), df, out)
