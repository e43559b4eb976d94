"""Floats of half precision or less, which are too narrow to hold a sum.

A sum of ones stops growing at 2048 in float16, at 256 in bfloat16, and at 8 or 16 in float8.
"""

import sys
from typing import Any

import numpy as np

from tape.backends.protocol import Array, DType, Kernel

FLOAT32 = np.dtype(np.float32)


def kind_of(dtype: DType) -> str:
    """`dtype.kind`, but "f" for the floats of `ml_dtypes`, which NumPy takes for raw bytes."""
    kind = dtype.kind
    return "f" if kind == "V" and dtype.type.__name__.startswith(("bfloat", "float")) else kind


def is_half(dtype: DType) -> bool:
    """Whether it is a float of at most 16 bits."""
    return dtype.itemsize <= 2 and kind_of(dtype) == "f"


def is_numeric(dtype: DType) -> bool:
    return kind_of(dtype) in "biufc"


def finfo(dtype: DType) -> Any:
    """`np.finfo`, for the floats of `ml_dtypes` too."""
    return (sys.modules["ml_dtypes"] if dtype.isbuiltin == 2 else np).finfo(dtype)


def in_float32(function: Kernel, x: Array, *args: Any, **kwargs: Any) -> Array:
    """`function(x, ...)`, which accumulates in float32 if `x` is in half precision."""
    if not is_half(x.dtype):
        return function(x, *args, **kwargs)
    return function(x.astype(FLOAT32), *args, **kwargs).astype(x.dtype)


def sum_in_float32(x: Array, axis: Any, dtype: DType | None, keepdims: Any) -> Array:
    """`np.add.reduce`, which accumulates in float32 if its result is in half precision."""
    out = x.dtype if dtype is None else dtype
    if out.itemsize > 2 or not is_half(out):
        return np.add.reduce(x, axis, dtype, keepdims=keepdims)
    return np.add.reduce(x, axis, FLOAT32, keepdims=keepdims).astype(out)


def add_at(target: Array, key: Any, value: Array) -> None:
    """`np.add.at`, which accumulates in float32 if `target` is in half precision."""
    if not is_half(target.dtype):
        np.add.at(target, key, value)
        return
    sums = np.empty(target.shape, FLOAT32)  # only the places in the key are touched
    sums[key] = target[key]
    np.add.at(sums, key, np.asarray(value, FLOAT32))
    target[key] = sums[key]
