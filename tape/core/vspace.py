"""`VSpace`: all arithmetic on gradients, so that no rule mentions broadcasting or dtypes.

A gradient is None (a symbolic zero), an array, `Indexed` or `Masked`.

Note [Masks]
`where(x > 0, sqrt(x), 0)` hands sqrt a gradient of 0 at x = -1, and 0 * NaN is NaN. So a selection
marks the elements that it discarded, the mark follows the gradient back through elementwise, shape
and reduction ops, and they are set to zero by assignment before they can mix with others. A zero
that merely came out of arithmetic is not marked: `sqrt(x) ** 2` at 0 stays a loud NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tape.backends import HOST, HOST_TYPES, LARGE, Array, DType, Shape, sweeps
from tape.backends.halves import FLOAT32
from tape.core import recording, storage
from tape.core.batched import sample
from tape.core.operation import TapeOperation
from tape.core.placement import device_of
from tape.core.table import ops
from tape.core.tensor import Tensor, current, wrap
from tape.core.window import Window

_BOOL = np.dtype(bool)
_GLANCE = 128  # elements of a mask, which mostly show that it holds both values


class Indexed:
    """Zero, but for `values` added at `window.of(x)[key]`. It makes `x[i]` cost O(1)."""

    __slots__ = ("indices", "key", "mask", "negated", "values", "window")

    def __init__(
        self, values: Array, key: Any, indices: Sequence[Array] = (), window: Window | None = None
    ) -> None:
        self.values, self.key, self.indices, self.window = values, key, indices, window
        self.mask: Array | None = None
        self.negated = False

    def reshaped(self, shape: Shape) -> Array | Dense | Indexed:
        """Given as many values as `shape` has: densely, if the key only adds or drops axes."""
        items = self.key if type(self.key) is tuple else (self.key,)
        if self.indices or self.window or [k for k in items if type(k) is slice and k.step]:
            return self
        if self.mask is None and not self.negated:
            return self.values.reshape(shape)
        g = Dense(
            self.values.reshape(shape), None if self.mask is None else self.mask.reshape(shape)
        )
        g.negated = self.negated
        return g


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


# Backward knows these two rules by sight.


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
            return storage.claim(wrap(device.full(shape, dtype, value)))
        array = HOST.empty(shape, dtype)
        sweeps.assign(array, value)
        return storage.claim(wrap(array)) if self.recorded else array

    def zeros(self, shape: Shape, dtype: DType, beside: Array) -> Array:
        return self.full(shape, dtype, 0, beside)

    def ones(self, shape: Shape, dtype: DType, beside: Array) -> Array:
        return self.full(shape, dtype, 1, beside)

    def clean(self, g: Dense) -> Array:
        """The values of `g`, with zeros where elements were discarded, but for their sign."""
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
        if mask is not None and type(mask) in HOST_TYPES and _may_look():
            if mask.size >= LARGE and 0 < np.count_nonzero(mask.flat[:_GLANCE]) < _GLANCE:
                return g
            kept = np.count_nonzero(mask) if mask.shape else int(mask)
            if kept == mask.size:
                g.mask, g.dirty = None, False
            elif not kept:
                return None
        return g

    def bare(self, g: Any, any_size: bool) -> Array | None:
        """`g` as a raw array, if nothing else needs to be known of it."""
        if self.recorded or not isinstance(g, Dense):
            return None
        if g.borrowed or g.negated or not (any_size or g.values.size < LARGE):
            return None
        whole = g.mask is None or np.count_nonzero(g.mask) == g.mask.size
        return g.values if whole else None

    def project(self, g: Dense, shape: Shape, dtype: DType) -> Dense:
        """`g` as a gradient of an input with this shape and dtype."""
        data = g.values._data if type(g.values) is Tensor else g.values
        if data.shape != shape or (g.mask is not None and g.mask.shape != shape):
            g = self._fit(g.like(g.values), shape)
        if g.values.dtype != dtype:
            values = g.values if dtype.kind == "c" else g.values.real
            g = g.like(ops.astype(values, dtype=dtype))
        return g

    def _fit(self, g: Dense, shape: Shape) -> Dense:
        """Sum over the axes along which the input was repeated, and repeat along those it has."""
        if g.mask is not None and g.mask.shape != g.values.shape:
            full = np.broadcast_shapes(g.values.shape, g.mask.shape)
            g.values, g.mask = self.spread(g.values, full), self.spread(g.mask, full)
        if axes := _stretched_axes(g.values.shape, shape):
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
        return _repeated(shape, array)

    def add(self, total: Dense, g: Dense) -> Dense:
        """The sum of two projected gradients, in the memory of one of them if it is ours."""
        if g.owned and not total.owned:
            total, g = g, total
        combine = ops.add if total.negated == g.negated else ops.subtract
        if total.dirty and g.dirty and total.mask is g.mask:
            return total.like(combine(total.values, g.values))
        self.clean(total)
        if g.dirty and total.owned and total.mask is None and not self.recorded:
            if sweeps.accumulate_where(total.values, g.values, g.mask, combine is ops.subtract):
                return total
        self.clean(g)
        if not total.owned or (self.recorded and not (total.lent or total.borrowed)):
            mask = None if total.mask is None or g.mask is None else total.mask | g.mask
            total = total.like(combine(total.values, g.values))
            total.mask, total.owned = mask, bool(total.values.shape)
            return total
        sweeps.accumulate(total.values, g.values, combine is ops.subtract)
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
        copy = g.like(self._copy(g.values, order, g.values))
        copy.mask = None if g.mask is None else self._copy(g.mask, order, g.values)
        copy.owned = True
        return copy

    def _copy(self, array: Array, order: Shape | None, beside: Array) -> Array:
        if not array.shape or (self.recorded and not isinstance(array, Tensor)):
            copy = self.zeros(array.shape, array.dtype, beside)
            ops.update(copy, array, key=...)
            array = copy
        return ops.lay_out(array, order=order) if order else ops.copy(array, order="C")

    def nothing(self, shape: Shape, dtype: DType, masked: bool, beside: Array) -> Dense:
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
                sweeps.accumulate(total.values[g.key], g.values, total.negated != g.negated)
            elif total.negated == g.negated:
                total.values[g.key] += g.values
            else:
                total.values[g.key] -= g.values
            if total.mask is not None:
                total.mask[g.key] = True
            return
        values = g.values if total.negated == g.negated else ops.negative(g.values)
        ops.update_add(total.values, values, *g.indices, window=g.window, key=g.key)
        if total.mask is not None:
            write, kept = (ops.update, True) if g.mask is None else (ops.update_add, g.mask)
            write(total.mask, kept, *g.indices, window=g.window, key=g.key)

    def lend(self, total: Dense, view: TapeOperation, attrs: Mapping[str, Any]) -> Dense | None:
        """The part of the owned `total` that a view op selects, if it can be added to in place."""
        parts = []
        for whole in (total.values, total.mask):
            part = None if whole is None else view(whole, **attrs)
            if part is not None and not (np.may_share_memory(part, whole) and part.flags.writeable):
                return None
            parts.append(part)
        g = Dense(parts[0], parts[1], owned=True)
        g.negated = total.negated
        g.borrowed = total.lent = True
        return g

    def read(
        self, g: Dense, window: Window | None, key: Any, indices: Sequence[Array], private: bool
    ) -> Dense | None:
        """The elements of `g` at a place; copied if `private`, as `g` is about to change."""

        def at_place(array: Array) -> Array:
            if window is not None:
                array = ops.strided(array, window=window)
            if indices:
                return ops.gather(array, *indices, key=key)
            part = array[key]
            is_view = not isinstance(part, np.generic)
            return ops.copy(part, order="K") if private and is_view else part

        part = Dense(at_place(self.clean(g)), None if g.mask is None else at_place(g.mask))
        part.negated = g.negated
        return part if part.mask is None else self.simplify(part)

    def erase(self, g: Dense, window: Window | None, key: Any, indices: Sequence[Array]) -> Dense:
        """`g` with the elements at a place discarded, in its own memory if that is ours."""
        order = window and window.order
        g = self.own(g, order)
        if g.mask is None:
            g.mask = self._copy(self.ones(g.values.shape, _BOOL, g.values), order, g.values)
        if window is None and not indices:
            g.values[key], g.mask[key] = 0, False
        else:
            ops.update(g.values, 0, *indices, window=window, key=key)
            ops.update(g.mask, False, *indices, window=window, key=key)
        return g


def _may_look() -> bool:
    return not [r for r in recording.frame().recorders if r.follows_structure]


def _fits(array: Array | None, order: Shape) -> bool:
    if array is None:
        return True
    data = sample(array._data) if isinstance(array, Tensor) else array
    return bool(data.transpose(order).flags.c_contiguous)


@lru_cache(maxsize=4096)
def small_fit(given: Shape, shape: Shape, dtype: DType) -> Callable[[Array], Array] | None:
    """What `project` would do to a plain array, if that is small and it takes one step."""
    if max(math.prod(given), math.prod(shape)) >= LARGE or dtype.itemsize == 2:
        return None
    if given == shape:
        return identity
    if not (axes := _stretched_axes(given, shape)):
        return partial(_repeated, shape) if len(given) <= len(shape) else None
    keepdims = len(given) == len(shape)
    total = partial(np.add.reduce, axis=axes, keepdims=keepdims)
    return total if total(np.zeros(given)).shape == shape else None


def _repeated(shape: Shape, array: Array) -> Array:
    full = np.empty(shape, array.dtype)  # three times as fast to make as a broadcast view
    full[...] = array
    return full


@lru_cache(maxsize=4096)
def _stretched_axes(full: Shape, shape: Shape) -> Shape:
    """The axes of `full` along which an array of `shape` was repeated."""
    extra = len(full) - len(shape)
    return tuple([i for i, n in enumerate(full) if n != 1 and (i < extra or shape[i - extra] == 1)])


def _wide(values: Array) -> DType | None:
    """A sum of float16 stops growing at 2048, so it is taken in float32."""
    return FLOAT32 if values.dtype.itemsize == 2 else None
