"""Determinants, with derivatives of every order that hold at singular matrices."""

import itertools
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import asarray
from tape.ops.dispatch import implements
from tape.ops.linalg.matrices import adjoint

_SlogdetResult: Any = type(np.linalg.slogdet(np.empty((0, 0))))


@primitive(Kind.GENERAL, stacked=True)
def det(a: Array) -> Array:
    return np.linalg.det(a)


@primitive(Kind.GENERAL, stacked=True)
def slogdet(a: Array) -> tuple[Array, ...]:
    return tuple(np.linalg.slogdet(a))


@primitive(Kind.GENERAL, stacked=True)
def cofactors(a: Array, *directions: Array) -> Array:
    """The gradient of `det`, differentiated once more along each of `directions`."""
    if directions:
        return _cofactors_by_svd(a, *directions)
    determinant = np.linalg.det(a)[..., None, None]
    regular = np.isfinite(determinant) & (abs(determinant) >= np.finfo(a.dtype).tiny)
    inverse = np.linalg.inv(np.where(regular, a, np.eye(a.shape[-1], dtype=a.dtype))).mT
    # Each product is how much one element's rounding is magnified in the determinant.
    regular = regular & (abs(a * inverse) < np.finfo(a.dtype).eps ** -0.25)
    result = determinant * inverse
    if not regular.all():
        singular = ~regular.all((-2, -1))
        result[singular] = _cofactors_by_svd(a[singular])
    return result


def _cofactors_by_svd(a: Array, *directions: Array) -> Array:
    """Leibniz's formula in the bases that make `a` diagonal. It never divides.

    There a derivative of order k sums, over each choice of k rows and each permutation of them, one
    element of each direction times the singular values of all the other rows.
    """
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    turned = [adjoint(u) @ direction @ adjoint(vh) for direction in directions]
    rows = list(range(len(directions) + 1))
    weights = _products_of_others(s, len(rows))
    shape = np.broadcast_shapes(a.shape, *(e.shape for e in turned))
    total = np.zeros(shape, np.result_type(a, *turned))
    for columns in itertools.permutations(rows):
        swaps = sum(i > j for i, j in itertools.combinations(columns, 2))
        factors = [x for i, e in enumerate(turned, 1) for x in (e, [..., i, columns[i]])]
        target = total if columns[0] else np.einsum("...ii->...i", total)
        labels = [..., 0, columns[0]] if columns[0] else [..., 0]
        operands: list[Any] = [weights, [..., *rows], *factors, labels]
        target += (-1) ** swaps * np.einsum(*operands)
    phase = np.linalg.det(u @ vh)[..., None, None]
    return np.where(finite, phase * (u.conj() @ total @ vh.conj()), np.nan)


def _products_of_others(s: Array, count: int) -> Array:
    """For `count` distinct indices, the product of the rest of `s`. Zero if an index repeats."""
    n = s.shape[-1]
    *firsts, last = np.indices((n,) * count, sparse=True)
    taken = sum((index == last for index in firsts), np.zeros(n, int))
    rest = np.where(taken, 1, s.reshape(*s.shape[:-1], *(1,) * len(firsts), n))
    # In logarithms, since a run of large values may overflow where the whole product does not.
    with np.errstate(divide="ignore"):
        logs = np.log(rest, dtype=np.float64)
    others = np.zeros_like(logs)
    others[..., 1:] += np.cumsum(logs[..., :-1], -1)
    others[..., :-1] += np.cumsum(logs[..., :0:-1], -1)[..., ::-1]
    distinct = (taken == 0) & (taken < 2).all(-1, keepdims=True)
    return np.where(distinct, np.exp(others), 0).astype(s.dtype)


@implements(np.linalg.det)
def det_(a: Any) -> Array:
    return det(asarray(a))


@implements(np.linalg.slogdet)
def slogdet_(a: Any) -> Any:
    return _SlogdetResult(*slogdet(asarray(a)))
