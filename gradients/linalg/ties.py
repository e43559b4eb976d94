"""Telling whether a derivative exists where values are tied: see Note [Ties].

These look at values, so rules reach them through `call_constant`. Each returns a mask that the rule
goes on to use, or raises.
"""

from typing import NoReturn

import numpy as np

from tape.backends import Array
from tape.errors import NoGradientError
from tape.ops.linalg.matrices import diagonal_of
from tape.ops.linalg.spectral import resolution

_ADVICE = (
    "Treat tied values alike and use their vectors only through the space that they span, call a "
    "matrix function (inv, pinv, tape.scipy.linalg.sqrtm or expm), or perturb the matrix."
)


def refuse(name: str, values: Array, where: Array, reason: str) -> NoReturn:
    """Raise for the first of `values` at which the mask `where` is true."""
    value = np.broadcast_to(values, where.shape)[where][0]
    raise NoGradientError(
        f"{name} has no derivative at the repeated or vanishing value {value:.6g}: {reason}. "
        f"{_ADVICE}"
    )


def tied(values: Array) -> Array:
    return abs(_differences(values)) <= resolution(values)[..., None]


def _differences(x: Array) -> Array:
    return x[..., None, :] - x[..., :, None]


def noise(*matrices: Array) -> Array:
    """The size below which something computed from `matrices` counts as zero."""
    largest = sum(np.max(abs(x), (-2, -1), keepdims=True, initial=0) for x in matrices)
    return np.finfo(matrices[0].dtype).eps ** 0.5 * largest


def columns_used(g: Array, used: Array) -> Array:
    """Which vectors reach the loss, given their gradient and its mask."""
    return np.bool_(g is not None) if used is None else used.any(-2)


def values_used(g: Array, used: Array) -> Array:
    return np.bool_(g is not None) if used is None else used


def check_values(name: str, values: Array, g: Array) -> Array:
    """The ties among `values`, unless the loss has a kink at one."""
    ties = tied(values)
    if g is not None and np.count_nonzero(ties) > values.size:
        # A smooth loss has slopes that differ by about as little as the values do.
        largest = np.max(abs(values), -1, keepdims=True)[..., None]
        gaps = abs(_differences(values)) / np.where(largest, largest, 1)
        allowed = noise(g[..., None]) + gaps * np.finfo(values.dtype).eps ** -0.5
        if (kinks := ties & (abs(_differences(g)) > allowed)).any():
            refuse(name, values, kinks.any(-1), "the loss tells its copies apart")
    return ties


def check_vectors(
    name: str,
    values: Array,
    overlap: Array,
    spin: Array,
    floor: Array,
    used_values: Array,
    used_vectors: Array,
) -> Array:
    """The pairs of `values` that are apart, unless the loss depends on how tied vectors are mixed.

    `overlap` is the gradient of the vectors in their own basis, and `spin` the part of it that
    belongs to mixing them.
    """
    ties = tied(values)
    pairs = ties & ~np.eye(values.shape[-1], dtype=bool)
    used_vectors = np.broadcast_to(used_vectors, values.shape)
    singled_out = pairs & (used_vectors[..., None, :] != used_vectors[..., :, None])
    if (mixed := singled_out | (ties & (abs(spin) > floor))).any():
        refuse(name, values, mixed.any(-1), "the loss depends on an arbitrary choice of vectors")
    # `v @ diag(f(w)) @ v.T` has no spin, yet needs f' off the diagonal, which no rule can know.
    # It shows as a kink in the values, unless the diagonal of `overlap` is level or f is zero.
    diagonal = diagonal_of(overlap)
    hidden = (abs(overlap) > floor) | (abs(diagonal)[..., None] <= floor)
    hidden &= pairs & (abs(_differences(diagonal)) <= floor)
    if (rebuilt := hidden.any(-1) & used_values & used_vectors).any():
        refuse(name, values, rebuilt, "the loss uses both that value and its vectors")
    return ~ties


def check_tangent(name: str, values: Array, change: Array, floor: Array, vectors: bool) -> Array:
    """The pairs of `values` that are apart, unless `change`, in their basis, splits a tie."""
    ties = tied(values)
    if vectors and np.count_nonzero(ties) > values.size:
        level = np.eye(values.shape[-1], dtype=bool)
        uneven = np.where(level, 0, abs(change)) + abs(_differences(diagonal_of(change)))
        if (split := ties & (uneven > floor)).any():
            refuse(name, values, split.any(-1), IN_FORWARD_MODE)
    return ~ties


IN_FORWARD_MODE = (
    "forward mode cannot see whether the loss depends on the choice of its vectors, though reverse "
    "mode can"
)
