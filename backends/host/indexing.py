"""Gathers and scatters by rows. NumPy is fast at these only on vectors, or through `take`."""

import math
from typing import Any

import numpy as np

from tape.backends.host.fused_loops import assign
from tape.backends.host.lines import add_rows_at
from tape.backends.host.memory import LARGE, empty
from tape.backends.protocol import Array, Kernel


def _picks_rows(x: Array, indices: tuple[Array, ...], key: Any) -> bool:
    """Whether the key is one array of integers, for the first axis of a large selection."""
    if len(indices) != 1 or x.ndim < 2 or not x.flags.c_contiguous or not x.size:
        return False
    (index,) = indices
    whole = len(key) <= x.ndim and all(item == slice(None) for item in key[1:])
    is_large = index.size * (x.size // len(x)) >= LARGE
    return whole and is_large and index.dtype.kind == "i" and index.flags.c_contiguous


def gather(reference: Kernel) -> Kernel:
    def kernel(x: Array, *indices: Array, key: Any) -> Array:
        if not _picks_rows(x, indices, key):
            return reference(x, *indices, key=key)
        (index,) = indices
        if not -len(x) <= index.min() <= index.max() < len(x):
            return x[index]  # raises
        return x.take(index, 0, empty(index.shape + x.shape[1:], x.dtype), "wrap")

    return kernel


def update(reference: Kernel) -> Kernel:
    def kernel(x: Array, value: Array, *indices: Array, window: Any, key: Any) -> None:
        if not indices and type(value) is np.ndarray and value.size >= LARGE:
            assign_at(x if window is None else window.of(x), key, value)
        else:
            reference(x, value, *indices, window=window, key=key)

    return kernel


def assign_at(x: Array, key: Any, value: Array) -> None:
    if type(target := x[key]) is np.ndarray and target.shape == value.shape:
        assign(target, value)
    else:
        x[key] = value


def update_add(reference: Kernel) -> Kernel:
    def kernel(x: Array, value: Array, *indices: Array, window: Any, key: Any) -> None:
        rows = window is None and x.itemsize > 2 and _picks_rows(x, indices, key)
        if rows and add_rows_at(x, indices[0], value):
            return
        if not rows or not -len(x) <= indices[0].min() <= indices[0].max() < len(x):
            reference(x, value, *indices, window=window, key=key)
            return
        (index,), width = indices, math.prod(x.shape[1:])
        places = index.astype(np.intp).reshape(-1, 1) * width + np.arange(width)
        values = np.broadcast_to(value, index.shape + x.shape[1:])
        np.add.at(x.reshape(-1), places.ravel(), values.ravel())

    return kernel


IMPROVERS = {"gather": gather, "update": update, "update_add": update_add}
"""Each takes an op's reference code, and falls back on it."""
