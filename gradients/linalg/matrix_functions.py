from collections.abc import Sequence

import numpy as np

from tape.backends import Array
from tape.core.operation import TapeOperation
from tape.errors import NoGradientError
from tape.gradients.registry import joint_rule, jvp_rule, rule
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import call_constant
from tape.ops.linalg import matrix_functions as ops
from tape.ops.math.elementwise import keep


def _largest(x: Array) -> Array:
    size = np.max(np.abs(stop_gradient(x)), (-2, -1), keepdims=True, initial=0)
    return np.where(size == 0, 1, size)


def _frechet(function: TapeOperation, a: Array, direction: Array) -> Array:
    """The corner of `f([[a, e], [0, a]])`: Higham, "Functions of Matrices" (2008), equation 3.16.

    The direction is scaled to the size of `a`, so that its own size cannot cost accuracy.
    """
    n, scale = a.shape[-1], _largest(direction) / _largest(a)
    a, e = np.broadcast_arrays(a, direction / scale)
    rows = np.concatenate([a, e], -1), np.concatenate([np.zeros_like(e), a], -1)
    return function(np.concatenate(rows, -2))[..., :n, n:] * scale


def _check_regular(root: Array, g: Array, result: Array) -> Array:
    size = np.max(abs(result), (-2, -1), keepdims=True, initial=0) * _largest(root)
    if (size * np.finfo(root.dtype).eps ** 0.75 > _largest(g)).any():
        raise NoGradientError(
            "sqrtm has no derivative at a singular matrix. Add a small multiple of the identity."
        )
    return np.True_


def _root_derivative(root: Array, direction: Array) -> Array:
    result = ops.solve_sylvester(root, root, direction)
    return keep(result, call_constant(_check_regular, root, direction, result))


def _log_derivative(log: Array, direction: Array) -> Array:
    """By way of `log(a) = 2 log(root)`, where `root` is on the branch that `log` was taken on.

    A negative eigenvalue of `a` lies on the cut, and rounding would put its two copies in the
    block matrix on either side. Those of `root` are a quarter of a turn from it.
    """
    root = ops.expm(log / 2)
    return 2 * _frechet(ops.logm, root, ops.solve_sylvester(root, root, direction))


# The transpose of a matrix function's derivative is its derivative at the transposed matrix.
rule(ops.expm)(lambda g, a: _frechet(ops.expm, a.mT, g))
rule(ops.logm)(lambda g, out: _log_derivative(out.mT, g))
rule(ops.sqrtm)(lambda g, out: _root_derivative(out.mT, g))
jvp_rule(ops.expm)(lambda tangents, a: _frechet(ops.expm, a, tangents[0]))
jvp_rule(ops.logm)(lambda tangents, out: _log_derivative(out, tangents[0]))
jvp_rule(ops.sqrtm)(lambda tangents, out: _root_derivative(out, tangents[0]))


@joint_rule(ops.solve_sylvester)
def solve_sylvester(
    g: Array, needs: Sequence[bool], a: Array, b: Array, out: Array
) -> tuple[Array, ...]:
    gc = ops.solve_sylvester(a.mT, b.mT, g)
    return -gc @ out.mT if needs[0] else None, -out.mT @ gc if needs[1] else None, gc


@joint_rule(ops.solve_banded)
def solve_banded(
    g: Array, needs: Sequence[bool], bands: Array, out: Array, below: int, above: int
) -> tuple[Array, Array]:
    gb = ops.solve_banded(ops.transpose_bands(bands, below, above), g, below=above, above=below)
    if not needs[0]:
        return None, gb
    rows, inside = ops.band_rows(below, above, bands.shape[-1])
    return keep(-np.sum(gb[..., rows, :] * out[..., None, :, :], -1), inside), gb


@joint_rule(ops.solve_toeplitz)
def solve_toeplitz(
    g: Array, needs: Sequence[bool], diagonals: Array, out: Array
) -> tuple[Array, Array]:
    gb = ops.solve_toeplitz(np.flip(diagonals, -2), g)
    if not needs[0]:
        return None, gb
    return -np.sum(ops.convolve_columns(gb, np.flip(out, -2)), -1, keepdims=True), gb
