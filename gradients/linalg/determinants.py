from collections.abc import Sequence

import numpy as np

from tape.backends import Array
from tape.gradients.registry import joint_rule, jvp_rule, rule
from tape.ops.linalg import determinants as ops
from tape.ops.linalg.matrices import inv


@rule(ops.det)
def det(g: Array, a: Array) -> Array:
    return g[..., None, None] * ops.cofactors(a)


@joint_rule(ops.cofactors)
def cofactors(
    g: Array, needs: Sequence[bool], a: Array, directions: Sequence[Array]
) -> tuple[Array, ...]:
    """A derivative is symmetric in its directions, and `g` is one more of them."""
    others = [directions] + [(*directions[:i], *directions[i + 1 :]) for i in range(len(needs) - 1)]
    return tuple(
        ops.cofactors(a, *rest, g) if needed else None
        for needed, rest in zip(needs, others, strict=True)
    )


@joint_rule(ops.slogdet)
def slogdet(g: tuple[Array, Array], a: Array, out: tuple[Array, Array]) -> tuple[Array]:
    """The outputs are the exponential of `log(det(a))`'s imaginary part, and its real part."""
    (g_sign, weight), sign = g, out[0]
    if g_sign is not None and a.dtype.kind == "c":
        turn = np.imag(g_sign * sign) * np.complex64(1j)
        weight = turn if weight is None else weight + turn
    if weight is None:
        return (None,)
    return (_log_gradient(a, sign, weight[..., None, None]),)


@jvp_rule(ops.slogdet)
def slogdet_jvp(tangents: Sequence[Array], a: Array, out: Sequence[Array]) -> tuple[Array, Array]:
    rate = np.sum(_log_gradient(a, out[0], tangents[0]), (-2, -1))
    return out[0] * (rate - rate.real), rate.real


def _log_gradient(a: Array, sign: Array, weight: Array) -> Array:
    """`weight * inv(a).T`. A singular matrix gives NaN, but for zero weights: it may be masked."""
    singular = (sign == 0)[..., None, None]
    inverse = inv(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a))
    return np.where(singular & (weight != 0), np.nan, weight) * inverse.mT
