"""Copies of plain arrays, whose writes no tape can see."""

import weakref
from typing import Any

import numpy as np

from tape.backends import HOST, LARGE, Array
from tape.core.table import hooks

_SNAPSHOTS: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()


def snapshot(array: Array) -> Array:
    """A copy of a plain array, which its owner may change. One serves while they stay equal."""
    if array.size < 256:
        return array.copy()
    if 0 in array.strides:
        compact = array[tuple(slice(None if step else 1) for step in array.strides)]
        return np.broadcast_to(compact.copy(), array.shape)
    key = HOST.address(array), array.shape, array.strides, array.dtype
    copy = _SNAPSHOTS.get(key)
    if copy is None or not same_bits(array, copy):
        copy = _SNAPSHOTS[key] = HOST.copy(array)
    return copy


def same_bits(a: Array, b: Array) -> bool:
    """Whether two arrays of one shape and dtype are identical, NaNs and signs of zero too."""
    if a.size < LARGE or a.itemsize > 8:
        return bool(a.tobytes() == b.tobytes())
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())


hooks.snapshot = snapshot
