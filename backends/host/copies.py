"""Copies of large arrays, into pooled memory."""

from typing import Any

from tape.backends.host.fused_loops import assign
from tape.backends.host.memory import LARGE, allocator, empty, in_c_order, strides_in
from tape.backends.protocol import Array, DType, Kernel, Shape


def copy(x: Array, *, order: Any = "K") -> Array:
    if x.size < LARGE:
        return x.copy(order)
    if order == "C" or (order == "K" and _copies_to_c_order(x)):
        out = empty(x.shape, x.dtype)
    elif order == "F" or (order == "K" and _copies_to_c_order(x.T)):
        out = allocator(x.shape, x.dtype, strides_in(range(x.ndim), x.shape, x.dtype))()
    else:
        return x.copy(order)
    assign(out, x)
    return out


def _copies_to_c_order(x: Array) -> bool:
    return bool(x.flags.c_contiguous) or (0 not in x.strides and in_c_order(x.shape, x.strides))


def astype(x: Array, *, dtype: DType) -> Array:
    if x.size < LARGE or not x.flags.c_contiguous:
        return x.astype(dtype)
    out = empty(x.shape, dtype)
    assign(out, x)
    return out


def reshape(x: Array, *, shape: Shape) -> Array:
    if x.size < LARGE or x.flags.c_contiguous:
        return x.reshape(shape)
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        return copy(x, order="C").reshape(shape)


KERNELS: dict[str, Kernel] = {"astype": astype, "copy": copy, "reshape": reshape}
