"""`VSpace`: all arithmetic on gradients, so that no rule mentions broadcasting or dtypes.

A gradient is None (a symbolic zero), an array, `Dense`, `Indexed` or `Masked`.

Note [Masks]
`where(x > 0, sqrt(x), 0)` hands sqrt a gradient of 0 at x = -1, and 0 * NaN is NaN. So a selection
marks the elements that it discarded, the mark follows the gradient back through elementwise, shape
and reduction ops, and they are set to zero by assignment before they can mix with others. A zero
that merely came out of arithmetic is not marked: `sqrt(x) ** 2` at 0 stays a loud NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tape.backends import HOST, HOST_TYPES, LARGE, Array, DType, Shape, fused_loops
from tape.backends.halves import FLOAT32
from tape.backends.proxy import Proxy
from tape.core import recording
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, current, device_of, wrap

_BOOL = np.dtype(bool)
_LONG_SUM = 8192  # terms, of which a float32 running sum can lose the fourth digit
_SAMPLE = 128  # elements of a mask, which mostly show that it holds both values


class Indexed:
    """Zero, but for `values` added at `window.of(x)[key]`. It makes `x[i]` cost O(1)."""

    __slots__ = ("indices", "key", "mask", "negated", "values", "window")

    def __init__(
        self, values: Array, key: Any, indices: Sequence[Array] = (), window: Any = None
    ) -> None:
        self.values, self.key, self.indices, self.window = values, key, indices, window
        self.mask: Array | None = None
        self.negated = False


class Dense:
    """An array, with what is known about it and what is still to be done to it."""

    __slots__ = ("borrowed", "dirty", "lent", "mask", "negated", "owned", "values")

    def __init__(
        self, values: Array, mask: Array | None = None, dirty: bool = False, owned: bool = False
    ) -> None:
        self.values = values
        self.mask = mask  # false where an element was discarded; None if none was
        self.dirty = dirty  # discarded elements have yet to be set to zero
        self.negated = False  # the gradient is -values: subtracting it later saves a pass
        self.owned = owned  # nothing else holds `values` or `mask`: they may change in place
        self.lent = False  # the gradient of a view has been given a part of this memory
        self.borrowed = False  # this memory is a part of the gradient of a base

    def like(self, values: Array) -> Dense:
        """Other values, with the same mask and sign."""
        g = Dense(values, self.mask, self.dirty)
        g.negated = self.negated
        return g

    def scaled(self, result: Any, unchanged: bool = False) -> Dense:
        """What an elementwise rule made of the values, with the mask and sign that go with it."""
        if isinstance(result, Dense):
            g = self.like(result.values)
            g.mask = result.mask if self.mask is None else result.mask & self.mask
            g.dirty = result.dirty or self.mask is not None
        else:
            g = self.like(result)
            g.dirty = self.dirty if unchanged else self.mask is not None
        return g


class Masked(Dense):
    """`values` where `mask` is true and exactly zero elsewhere, whatever `values` holds there."""

    __slots__ = ()

    def __init__(self, values: Array, mask: Array, dirty: bool = True) -> None:
        super().__init__(values, mask, dirty)


def as_dense(g: Any) -> Dense:
    return g if isinstance(g, Dense) else Dense(g)


# The rules of sums and differences. They have names so that the fast paths can recognise them.


def identity(g: Array) -> Array:
    return g


def negate(g: Array) -> Array:
    return -g


class VSpace:
    """The arithmetic of one backward pass: on raw arrays, or on Tensors if it is recorded."""

    def __init__(self, recorded: bool) -> None:
        self.recorded = recorded

    def full(self, shape: Shape, dtype: DType, value: Any, beside: Array) -> Array:
        """A new array, on the device of `beside`."""
        if self.recorded and (device := device_of(beside)):
            return hooks.claim(wrap(device.full(shape, dtype, value)))
        array = HOST.empty(shape, dtype)
        fused_loops.assign(array, value)
        return hooks.claim(wrap(array)) if self.recorded else array

    def zeros(self, shape: Shape, dtype: DType, beside: Array) -> Array:
        return self.full(shape, dtype, 0, beside)

    def ones(self, shape: Shape, dtype: DType, beside: Array) -> Array:
        return self.full(shape, dtype, 1, beside)

    def clean(self, g: Dense) -> Array:
        """The values of `g`, with zeros where elements were discarded. `negated` is not applied."""
        if g.dirty:
            g.values, g.dirty, g.owned = ops.keep(g.values, g.mask), False, False
        return g.values

    def plain(self, g: Dense) -> Array:
        """`g` as an array."""
        self.clean(g)
        if g.negated:
            g.values, g.negated = ops.negative(g.values), False
        return g.values

    def simplify(self, g: Dense) -> Dense | None:
        """Drop a mask that discards nothing, and a gradient of which nothing is left."""
        mask = g.mask
        if isinstance(mask, Tensor):
            mask = None if mask._tags else current(mask)
        if mask is not None and type(mask) in HOST_TYPES and _may_read_masks():
            if mask.size >= LARGE and 0 < np.count_nonzero(mask.flat[:_SAMPLE]) < _SAMPLE:
                return g
            kept = np.count_nonzero(mask) if mask.shape else int(mask)
            if kept == mask.size:
                g.mask, g.dirty = None, False
            elif not kept:
                return None
        return g

    def project(self, g: Dense, shape: Shape, dtype: DType) -> Dense:
        """`g` as a gradient of an input with this shape and dtype."""
        data = g.values._array if type(g.values) is Tensor else g.values
        if data.shape != shape or (g.mask is not None and g.mask.shape != shape):
            g = self._fit(g.like(g.values), shape)
        if g.values.dtype != dtype:
            values = g.values if dtype.kind == "c" else g.values.real
            g = g.like(ops.astype(values, dtype=dtype))
        return g

    def _fit(self, g: Dense, shape: Shape) -> Dense:
        """Sum over the axes along which the input was broadcast, then broadcast to `shape`."""
        if g.mask is not None and g.mask.shape != g.values.shape:
            full = np.broadcast_shapes(g.values.shape, g.mask.shape)
            g.values, g.mask = self.spread(g.values, full), self.spread(g.mask, full)
        if axes := stretched_axes(g.values.shape, shape):
            keepdims = axes[-1] >= g.values.ndim - len(shape)
            g.values = ops.sum(self.clean(g), axis=axes, keepdims=keepdims, dtype=_wide(g.values))
            g.mask = None if g.mask is None else g.mask.any(axes, keepdims=keepdims)
        g.values = self.spread(g.values, shape)
        g.mask = None if g.mask is None else self.spread(g.mask, shape)
        return g

    def spread(self, array: Array, shape: Shape) -> Array:
        """`array` without its extra axes of length 1, and broadcast to `shape`."""
        if array.ndim > len(shape):
            array = array.reshape(array.shape[array.ndim - len(shape) :])
        if array.shape == shape:
            return array
        if self.recorded or math.prod(shape) >= LARGE:
            return ops.broadcast_to(array, shape=shape)
        return repeated(shape, array)

    def add(self, total: Dense, g: Dense) -> Dense:
        """The sum of two projected gradients, in the memory of one of them if it is ours."""
        if g.owned and not total.owned:
            total, g = g, total
        combine = ops.add if total.negated == g.negated else ops.subtract
        if total.dirty and g.dirty and total.mask is g.mask:
            return total.like(combine(total.values, g.values))
        self.clean(total)
        if g.dirty and total.owned and total.mask is None and not self.recorded:
            if fused_loops.accumulate_where(
                total.values, g.values, g.mask, combine is ops.subtract
            ):
                return total
        self.clean(g)
        if not total.owned or (self.recorded and not (total.lent or total.borrowed)):
            mask = None if total.mask is None or g.mask is None else total.mask | g.mask
            total = total.like(combine(total.values, g.values))
            total.mask, total.owned = mask, bool(total.values.shape)
            return total
        fused_loops.accumulate(total.values, g.values, combine is ops.subtract)
        if g.mask is None and not total.borrowed:
            total.mask = None
        elif total.mask is not None:
            total.mask |= True if g.mask is None else g.mask
        return total

    def own(self, g: Dense, order: Shape | None = None) -> Dense:
        """`g` in memory that may be changed in place, and that is laid out in `order` if given."""
        if g.owned and (order is None or all(_fits(a, order) for a in (g.values, g.mask))):
            return g
        self.clean(g)
        copy = g.like(self.copy(g.values, order, g.values))
        copy.mask = None if g.mask is None else self.copy(g.mask, order, g.values)
        copy.owned = True
        return copy

    def copy(self, array: Array, order: Shape | None, beside: Array) -> Array:
        """A copy that can be written to, even of a scalar."""
        if not array.shape or (self.recorded and not isinstance(array, Tensor)):
            copy = self.zeros(array.shape, array.dtype, beside)
            ops.update(copy, array, key=...)
            array = copy
        return ops.lay_out(array, order=order) if order else ops.copy(array, order="C")

    def empty_buffer(self, shape: Shape, dtype: DType, masked: bool, beside: Array) -> Dense:
        """A buffer for indexed gradients to be added to."""
        if not self.recorded and math.prod(shape) < LARGE:
            return Dense(
                np.zeros(shape, dtype), np.zeros(shape, bool) if masked else None, False, True
            )
        mask = self.zeros(shape, _BOOL, beside) if masked else None
        return Dense(self.zeros(shape, dtype, beside), mask, owned=True)

    def add_indexed(self, total: Dense, g: Indexed) -> None:
        """Add `g` to `total`, which is owned, and laid out to fit any window that `g` has."""
        if g.window is None and g.mask is None and not g.indices and not self.recorded:
            if g.values.size >= LARGE:
                fused_loops.accumulate(total.values[g.key], g.values, total.negated != g.negated)
            elif total.negated == g.negated:
                total.values[g.key] += g.values
            else:
                total.values[g.key] -= g.values
            if total.mask is not None:
                total.mask[g.key] = True
            return
        values = g.values if total.negated == g.negated else ops.negative(g.values)
        if _is_long_sum(total.values, g):
            wide = np.promote_types(total.values.dtype, np.float64)
            sums = self.zeros(total.values.shape, wide, values)
            ops.update_add(sums, ops.astype(values, dtype=wide), *g.indices, window=None, key=g.key)
            sums = ops.astype(sums, dtype=total.values.dtype)
            ops.update_add(total.values, sums, window=None, key=...)
        else:
            ops.update_add(total.values, values, *g.indices, window=g.window, key=g.key)
        if total.mask is not None:
            write, kept = (ops.update, True) if g.mask is None else (ops.update_add, g.mask)
            write(total.mask, kept, *g.indices, window=g.window, key=g.key)


def _is_long_sum(total: Array, g: Indexed) -> bool:
    """Whether indices repeat so often that a running sum in single precision would drift."""
    if not g.indices or g.values.size < max(_LONG_SUM, 8 * total.size) or g.window is not None:
        return False
    places = math.prod(index.size for index in g.indices)
    return places >= _LONG_SUM and total.dtype.char in "fF" and not device_of(total)


def _may_read_masks() -> bool:
    return not [r for r in recording.frame().recorders if r.follows_structure]


def _fits(array: Array | None, order: Shape) -> bool:
    if array is None:
        return True
    data = array._array if isinstance(array, Tensor) else array
    data = data.example() if isinstance(data, Proxy) else data
    return bool(data.transpose(order).flags.c_contiguous)


def repeated(shape: Shape, array: Array) -> Array:
    full = np.empty(shape, array.dtype)  # three times as fast to make as a broadcast view
    full[...] = array
    return full


@lru_cache(maxsize=4096)
def stretched_axes(full: Shape, shape: Shape) -> Shape:
    """The axes of `full` along which an array of `shape` was repeated."""
    extra = len(full) - len(shape)
    return tuple([i for i, n in enumerate(full) if n != 1 and (i < extra or shape[i - extra] == 1)])


def _wide(values: Array) -> DType | None:
    """A sum of float16 stops growing at 2048, so it is taken in float32."""
    return FLOAT32 if values.dtype.itemsize <= 2 else None
