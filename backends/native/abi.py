"""What our C assumes of the objects that it is handed, and a check that this holds.

It reads the first fields of an array, and the items of a tuple. Those are part of NumPy's and
Python's binary interfaces, since their headers compile the same reads into every extension module.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache

import numpy as np

HEADS = f"enum {{ OBJECT_HEAD = {object.__basicsize__}, TUPLE_HEAD = {tuple.__basicsize__} }};"
"""Tells C where an object's own fields begin, and a tuple's items."""

MISMATCH = "this NumPy or Python lays its objects out in an unknown way"

_ALIGNED, _WRITEABLE = 0x100, 0x400


class _Array(ctypes.Structure):
    """The `array` of `driver.h`, after its head."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("ndim", ctypes.c_int),
        ("shape", ctypes.POINTER(ctypes.c_ssize_t)),
        ("strides", ctypes.POINTER(ctypes.c_ssize_t)),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int),
    )


@cache
def holds() -> bool:
    """Whether a sample, read as C would read it, agrees with its attributes."""
    if sys.implementation.name != "cpython":  # elsewhere `id` is no address
        return False
    x = np.empty((4, 6))[1:, ::2]
    items = (x,)
    head = _Array.from_address(id(x) + object.__basicsize__)
    return (
        ctypes.c_void_p.from_address(id(items) + tuple.__basicsize__).value == id(x)
        and (head.data, head.ndim) == (x.ctypes.data, x.ndim)
        and (head.base, head.dtype) == (id(x.base), id(x.dtype))
        and head.flags & (_ALIGNED | _WRITEABLE) == _ALIGNED | _WRITEABLE
        and (*head.shape[:2], *head.strides[:2]) == x.shape + x.strides  # safe to follow by now
    )
