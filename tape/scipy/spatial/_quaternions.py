"""Unit quaternions (x, y, z, w) along the last axis. The formulas are smooth at the identity."""

import numpy as np

from tape.backends import Array
from tape.ops.implicit import valid_to_order
from tape.ops.values import with_value

CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])


def _hamilton_table() -> Array:
    """The product of each two of the units i, j, k and 1."""
    table = np.zeros((4, 4, 4))
    table[3] = table[:, 3] = np.eye(4)
    table[:3, :3, :3] = np.cross(np.eye(3)[:, None], np.eye(3))
    table[:3, :3, 3] = -np.eye(3)
    return table


_PRODUCT = _hamilton_table()
_MATRIX = np.einsum("ajm,mbi,b->abij", _PRODUCT[:, :3], _PRODUCT[..., :3], CONJUGATE).reshape(16, 9)
"""A rotation takes v to `q v q*`, so its matrix is linear in the products of q's components."""


def _products(p: Array, q: Array) -> Array:
    outer = p[..., :, None] * q[..., None, :]
    return outer.reshape(*outer.shape[:-2], 16)


def normalized(q: Array) -> Array:
    return q / np.sqrt(np.sum(q * q, -1, keepdims=True))


def multiply(p: Array, q: Array) -> Array:
    return _products(p, q) @ _PRODUCT.reshape(16, 4)


def to_matrix(q: Array) -> Array:
    return (_products(q, q) @ _MATRIX).reshape(*q.shape[:-1], 3, 3)


def from_rotvec(v: Array) -> Array:
    s = np.sum(v * v, -1, keepdims=True)
    small = s < 1e-3
    angle = np.sqrt(np.where(small, 1, s))
    sine = np.where(
        small, 1 / 2 - s * (1 / 48 - s * (1 / 3840 - s / 645120)), np.sin(angle / 2) / angle
    )
    cosine = np.where(small, 1 - s * (1 / 8 - s * (1 / 384 - s / 46080)), np.cos(angle / 2))
    return np.concatenate([v * sine, cosine], -1)


def to_rotvec(q: Array) -> Array:
    """`q` must have the sign that makes w at least zero."""
    v, w = q[..., :3], q[..., 3:]
    s = np.sum(v * v, -1, keepdims=True)
    small = s < 1e-4
    sine = np.sqrt(np.where(small, 1, s))
    series = 1 + s * (1 / 6 + s * (3 / 40 + s * 5 / 112))  # of arcsin(sine) / sine
    return 2 * v * np.where(small, series, np.arctan2(sine, w) / sine)


def alignment(matrix: Array) -> Array:
    """The quadratic form in q that is the inner product of `matrix` with the rotation's own."""
    form = (matrix.reshape(*matrix.shape[:-2], 9) @ _MATRIX.T).reshape(*matrix.shape[:-2], 4, 4)
    return (form + form.mT) / 2


def maximizer(form: Array, found: Array) -> Array:
    """The unit vector `found`, which maximises the quadratic `form`, with its derivatives.

    Each step of Rayleigh quotient iteration triples the order of the error. Unlike `eigh`, it does
    not mind that the other three eigenvalues are equal, as they are for an exact rotation.
    """
    q = found[..., None]
    for _ in range(2):
        value = q.mT @ form @ q
        q = np.linalg.solve(value * (np.eye(4) + q * q.mT) - form, value * q)
        q = q / np.sqrt(q.mT @ q)
    return with_value(q[..., 0] + valid_to_order(q[..., 0], order=8), found)


def euler_angles(matrix: Array, axes: list[int]) -> tuple[Array, Array]:
    """The angles of three intrinsic turns, and the distance from gimbal lock."""
    i, j, last = axes
    k, sign = 3 - i - j, 1 if (j - i) % 3 == 1 else -1
    row, column = np.moveaxis(matrix[..., i, :], -1, 0), np.moveaxis(matrix[..., last], -1, 0)
    if last == i:
        margin = np.hypot(row[j], row[k])
        pairs = (column[j], -sign * column[k]), (margin, row[i]), (row[j], sign * row[k])
    else:
        margin = np.hypot(row[i], row[j])
        pairs = (-sign * column[j], column[k]), (sign * row[k], margin), (-sign * row[j], row[i])
    return np.stack([np.arctan2(*pair) for pair in pairs], -1), margin
