"""What the incomplete gamma and beta functions need for derivatives in their shape parameters.

Note [Tail moments]
The derivative of a density in a shape parameter is the density times that parameter's score. So all
derivatives of a distribution function are sums of integrals of the density times powers of scores.
Each is taken over the tail on the side of `x` that is away from the bulk, and is negated if that is
the upper tail. The moment of order 0 is then the distribution function, up to a constant.

In log x, or logit x, both densities are log-concave and have no singularity. The exp-sinh rule
(Takahasi and Mori, 1974), scaled to the density's width at `x`, gives about ten digits.
"""

from collections.abc import Callable

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.special.ufuncs import special

_STEP = 1 / 32
_GRID = np.arange(-3.8, 3.4, _STEP)
_NODES = np.exp(np.pi / 2 * np.sinh(_GRID))
_WEIGHTS = _STEP * np.pi / 2 * np.cosh(_GRID) * _NODES
_AT_ONCE = 1 << 16


def _tail(integrand: Callable[[Array], Array], start: Array, upper: Array, width: Array) -> Array:
    step = np.where(upper, width, -width)
    nodes = _NODES.reshape((-1, *[1] * step.ndim))
    chunk, total = max(_AT_ONCE // max(step.size, 1), 1), np.zeros(step.shape)
    for k in range(0, len(nodes), chunk):
        values = integrand(start + step * nodes[k : k + chunk])
        total += np.tensordot(_WEIGHTS[k : k + chunk], values, 1)
    return np.where(np.isinf(start), 0, -step * total)


@primitive(Kind.ELEMENTWISE)
def gamma_tail_moment(a: Array, x: Array, *, order: int) -> Array:
    """Of the score `log(t) - psi(a)`. See Note [Tail moments]."""
    dtype = np.result_type(a, x)
    a, x = np.asarray(a, np.float64), np.asarray(x, np.float64)
    mean, log_norm = special.psi(a), special.gammaln(a)

    def integrand(s: Array) -> Array:
        return (s - mean) ** order * np.exp(a * s - np.exp(s) - log_norm)

    with np.errstate(all="ignore"):
        width = 1 / np.hypot(a - x, np.sqrt(x))
        return _tail(integrand, np.log(x), x > a + 1, width).astype(dtype)[()]


@primitive(Kind.ELEMENTWISE)
def beta_tail_moment(a: Array, b: Array, x: Array, *, orders: tuple[int, int]) -> Array:
    """Of the scores of `a` and of `b`. See Note [Tail moments]."""
    dtype = np.result_type(a, b, x)
    a, b, x = (np.asarray(v, np.float64) for v in (a, b, x))
    both, log_norm = special.psi(a + b), special.betaln(a, b)
    mean_a, mean_b = special.psi(a) - both, special.psi(b) - both

    def integrand(s: Array) -> Array:
        u, v = special.log_expit(s), special.log_expit(-s)
        scores = (u - mean_a) ** orders[0] * (v - mean_b) ** orders[1]
        return scores * np.exp(a * u + b * v - log_norm)

    with np.errstate(all="ignore"):
        width = 1 / np.hypot(a - (a + b) * x, np.sqrt((a + b) * x * (1 - x)))
        upper = x > (a + 1) / (a + b + 2)
        return _tail(integrand, special.logit(x), upper, width).astype(dtype)[()]
