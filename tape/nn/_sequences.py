"""What a transformer adds to the rest."""

import math
from typing import Any

import numpy as np

from tape.backends import Array, Shape, is_half
from tape.errors import TapeError, describe
from tape.nn import _dropout
from tape.nn._arguments import check_positions, setting, widened
from tape.nn._softmax import peak, total
from tape.ops.arrays import asarray, cast
from tape.ops.manipulation.selection import take


def embedding(table: Any, indices: Any) -> Array:
    """The rows of `table` at `indices`, which may have any shape and may not be negative."""
    table, indices = asarray(table), asarray(indices)
    check_positions(indices, len(table), "The indices of embedding(table, indices)")
    return take(table, indices, 0)


def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: Any = None,
    dropout: Any = 0.0,
    rng: np.random.Generator | None = None,
) -> Array:
    """`softmax(scale * query @ key.mT) @ value`. A query that may see no key gives zeros.

    Args:
        query: Of shape (..., queries, depth). Leading axes, such as batch and heads, broadcast.
        key: Of shape (..., keys, depth).
        value: Of shape (..., keys, width).
        mask: Broadcasts to (..., queries, keys). Booleans say which keys a query may see, and
            floats are added to the scores.
        causal: Query i sees only keys 0 to i.
        scale: By default, `1 / sqrt(depth)`.
        dropout: The rate at which weights are dropped, with masks from `rng`.
    """
    (q, dtype), (k, _), (v, _) = (widened(x, "attention") for x in (query, key, value))
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise TapeError(
            "attention needs the shapes (..., queries, depth), (..., keys, depth) and (..., keys, "
            f"width), but got {q.shape}, {k.shape} and {v.shape}."
        )
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else setting(scale, q)
    scores = (q * scale) @ k.mT
    if mask is not None:
        scores = _masked(scores, asarray(mask))
    if causal:
        scores = _masked(scores, np.tri(*scores.shape[-2:], dtype=bool))
    # Normalising after the product leaves one array of this size to save, and is less work.
    weights = np.exp(scores - peak(scores, -1))
    mixed = _dropout.dropout(weights, dropout, rng) @ v / total(weights, -1)
    return cast(mixed, dtype) if is_half(dtype) else mixed


def _masked(scores: Array, mask: Array) -> Array:
    if mask.dtype.kind in "iuc" or not _broadcasts(mask.shape, scores.shape):
        raise TapeError(
            f"attention needs a mask of booleans or floats that broadcasts to {scores.shape}, but "
            f"got {describe(mask)}. For ones and zeros, pass mask == 1."
        )
    if mask.dtype == bool:
        return np.where(mask, scores, -np.inf)
    return scores + cast(mask, scores.dtype)


def _broadcasts(shape: Shape, full: Shape) -> bool:
    pairs = zip(shape[::-1], full[::-1], strict=False)
    return len(shape) <= len(full) and all(n in (1, m) for n, m in pairs)
