"""Elementwise kernels for large arrays: results in pooled memory, and long inner loops."""

from functools import lru_cache
from typing import Any

import numpy as np

from tape.backends.host.memory import LARGE, empty, in_c_order
from tape.backends.protocol import Array, DType, Kernel, Shape

SHORT = 4
"""NumPy pays a call for each run along the last axis. Up to this length we loop over it instead."""

broadcast_shapes = lru_cache(maxsize=1024)(np.broadcast_shapes)


@lru_cache(maxsize=1024)
def _result_dtype(ufunc: np.ufunc, *dtypes: Any) -> DType:
    return ufunc.resolve_dtypes((*dtypes, None))[-1]


def _output(ufunc: np.ufunc, operands: tuple[Array, ...]) -> Array | None:
    """Pooled memory for a large result that NumPy would lay out in C order, or else None."""
    shape: Shape = ()
    bound = 1
    for x in operands:
        if type(x) is np.ndarray:
            bound *= x.size
    if bound < LARGE:
        return None
    dtypes = []
    for x in operands:
        if type(x) is np.ndarray:
            if not in_c_order(x):
                return None
            if x.shape != shape:
                try:
                    shape = broadcast_shapes(shape, x.shape) if shape else x.shape
                except ValueError:
                    return None  # the ufunc words this error best
        dtypes.append(np.dtype(bool) if type(x) is bool else getattr(x, "dtype", type(x)))
    try:
        return empty(shape, _result_dtype(ufunc, *dtypes))
    except TypeError:
        return None


def pooled(ufunc: np.ufunc) -> Kernel:
    def kernel(*operands: Array) -> Array:
        out = _output(ufunc, operands)
        if out is None or not out.shape:
            return ufunc(*operands)
        if 1 < out.shape[-1] <= SHORT and any(_breaks_runs(x, out) for x in operands):
            full = [np.broadcast_to(x, out.shape) if np.ndim(x) else None for x in operands]
            for i in range(out.shape[-1]):
                columns = (
                    x if f is None else f[..., i] for x, f in zip(operands, full, strict=True)
                )
                ufunc(*columns, out=out[..., i])
            return out
        return ufunc(*operands, out=out)

    return kernel


def _breaks_runs(x: Array, out: Array) -> bool:
    """Whether `x` stops NumPy from merging the last axis of `out` with the one before."""
    if type(x) is not np.ndarray or x.size == 1 or not any(x.strides):
        return False
    return x.shape[-2:] != out.shape[-2:] or x.strides[-2] != x.strides[-1] * x.shape[-1]


_square, _power = pooled(np.square), pooled(np.power)


def power(x: Array, y: Array) -> Array:
    if type(y) in (int, float) and y == 2 and x.dtype.kind == "f":
        return _square(x)
    return _power(x, y)


_multiply = pooled(np.multiply)


def keep(x: Array, mask: Array) -> Array:
    """`where(mask, x, 0)` without a branch: multiplying the bits by 0 or 1 clears NaN too."""
    if type(x) is not np.ndarray or x.size < LARGE or x.dtype.char not in "efd":
        return np.where(mask, x, 0)
    return _multiply(x.view(f"i{x.itemsize}"), mask).view(x.dtype)


def halve(x: Array, mask: Array) -> Array:
    """`where(mask, x / 2, x)`, for masks that are nearly always all false."""
    if np.count_nonzero(mask):
        return np.where(mask, 0.5 * x, x)
    return _multiply(x, np.broadcast_to(np.ones((), np.result_type(x, 1.0)), np.shape(mask)))


KERNELS: dict[str, Kernel] = {"power": power, "keep": keep, "halve": halve}
