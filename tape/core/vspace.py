"""`VSpace`: all arithmetic on gradients, so that no rule mentions broadcasting or dtypes.

A gradient is None (a symbolic zero), an array, `Indexed` or `Masked`.

Note [Masks]
`where(x > 0, sqrt(x), 0)` hands sqrt a gradient of 0 at x = -1, and 0 * NaN is NaN. So a selection
marks the elements that it discarded, the mark follows the gradient back through elementwise, shape
and reduction ops, and they are set to zero by assignment before they can mix with others. A zero
that merely came out of arithmetic is not marked: `sqrt(x) ** 2` at 0 stays a loud NaN.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tape.backends import HOST, HOST_TYPES, LARGE, Array, DType, Shape
from tape.core import storage
from tape.core.operation import TapeOperation
from tape.core.table import ops
from tape.core.tensor import Tensor, current, wrap
from tape.core.window import Window

_BOOL = np.dtype(bool)


class Indexed:
    """Zero, but for `values` added at `window.of(x)[key]`. It makes `x[i]` cost O(1)."""

    __slots__ = ("indices", "key", "mask", "values", "window")

    def __init__(
        self, values: Array, key: Any, indices: Sequence[Array] = (), window: Window | None = None
    ) -> None:
        self.values, self.key, self.indices, self.window = values, key, indices, window
        self.mask: Array | None = None


class Dense:
    """An array, with what is known about it."""

    __slots__ = ("dirty", "lender", "lent", "mask", "owned", "values")

    def __init__(
        self, values: Array, mask: Array | None = None, dirty: bool = False, owned: bool = False
    ) -> None:
        self.values = values
        self.mask = mask  # false where an element was discarded; None if none was
        self.dirty = dirty  # discarded elements may not have been set to zero yet
        self.owned = owned  # nothing else holds `values` or `mask`: they may change in place
        self.lent = False  # the gradient of a view has been given a part of this memory
        self.lender = False  # this memory is a part of the gradient of a base


class Masked(Dense):
    """`values` where `mask` is true and exactly zero elsewhere, whatever `values` holds there."""

    __slots__ = ()

    def __init__(self, values: Array, mask: Array) -> None:
        super().__init__(values, mask, dirty=True)


class VSpace:
    """The arithmetic of one backward pass: on raw arrays, or on Tensors if it is recorded."""

    def __init__(self, recorded: bool) -> None:
        self.recorded = recorded

    def full(self, shape: Shape, dtype: DType, value: Any) -> Array:
        array = HOST.empty(shape, dtype)
        array.fill(value)
        return storage.claim(wrap(array)) if self.recorded else array

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        return self.full(shape, dtype, 0)

    def ones(self, shape: Shape, dtype: DType) -> Array:
        return self.full(shape, dtype, 1)

    def clean(self, g: Dense) -> Array:
        """The values of `g`, with zeros where elements were discarded."""
        if g.dirty:
            g.values, g.dirty, g.owned = ops.keep(g.values, g.mask), False, False
        return g.values

    def simplify(self, g: Dense) -> Dense | None:
        """Drop a mask that discards nothing, and a gradient of which nothing is left."""
        mask = g.mask
        if isinstance(mask, Tensor):
            mask = None if mask._tags else current(mask)
        if type(mask) in HOST_TYPES or type(mask) is bool:
            kept = np.count_nonzero(mask)  # type: ignore[arg-type]
            if kept == getattr(mask, "size", 1):
                g.mask, g.dirty = None, False
            elif not kept:
                return None
        return g

    def project(self, g: Dense, shape: Shape, dtype: DType) -> Dense:
        """`g` as a gradient of an input with this shape and dtype."""
        values = g.values
        if values.shape != shape or (g.mask is not None and np.shape(g.mask) != shape):
            if g.mask is not None:
                g = self._with_full_mask(g)
            if axes := _stretched_axes(g.values.shape, shape):
                values = ops.sum(self.clean(g), axis=axes, keepdims=True, dtype=_wide(g.values))
                mask = None if g.mask is None else np.any(g.mask, axes, keepdims=True)
                g = Dense(values, mask)
            mask = None if g.mask is None else self._spread(g.mask, shape)
            g = Dense(self._spread(g.values, shape), mask, g.dirty)
        if g.values.dtype != dtype:
            values = g.values if dtype.kind == "c" else g.values.real
            g = Dense(ops.astype(values, dtype=dtype), g.mask, g.dirty)
        return g

    def _with_full_mask(self, g: Dense) -> Dense:
        shape = np.broadcast_shapes(g.values.shape, np.shape(g.mask))  # type: ignore[arg-type]
        return Dense(self._spread(g.values, shape), self._spread(g.mask, shape), g.dirty)

    def _spread(self, array: Array, shape: Shape) -> Array:
        """`array` without its extra axes of length 1, and broadcast to `shape`."""
        if type(array) is bool:
            array = np.bool_(array)
        if array.ndim > len(shape):
            array = array.reshape(array.shape[array.ndim - len(shape) :])
        if array.shape == shape:
            return array
        if not self.recorded and len(shape) == 1 and shape[0] < LARGE:
            return np.full(shape, array)  # three times as fast to make as a broadcast view
        return ops.broadcast_to(array, shape=shape)

    def add(self, total: Dense, g: Dense) -> Dense:
        """The sum of two projected gradients, in the memory of one of them if it is ours."""
        if total.mask is g.mask and total.dirty and g.dirty:
            return Dense(ops.add(total.values, g.values), g.mask, dirty=True)
        self.clean(total)
        self.clean(g)
        if g.owned and not total.owned:
            total, g = g, total
        if not total.owned:
            values = ops.add(total.values, g.values)
            mask = None if total.mask is None or g.mask is None else total.mask | g.mask
            return Dense(values, mask, owned=bool(values.shape))
        total.values += g.values
        if total.mask is not None:
            if g.mask is None and not total.lender:
                total.mask = None
            else:
                total.mask |= True if g.mask is None else g.mask
        return total

    def own(self, g: Dense, order: Shape | None = None) -> Dense:
        """`g` in memory that may be changed in place, and that is laid out in `order` if given."""
        if g.owned and (order is None or all(_fits(a, order) for a in (g.values, g.mask))):
            return g
        mask = None if g.mask is None else self._copy(g.mask, order)
        return Dense(self._copy(self.clean(g), order), mask, owned=True)

    def _copy(self, array: Array, order: Shape | None) -> Array:
        if not array.shape or (self.recorded and not isinstance(array, Tensor)):
            copy = self.full(array.shape, array.dtype, 0)
            ops.update(copy, array, key=...)
            array = copy
        return ops.lay_out(array, order=order or tuple(range(array.ndim)))

    def nothing(self, shape: Shape, dtype: DType, masked: bool) -> Dense:
        """A buffer for indexed gradients to be added to."""
        mask = self.zeros(shape, _BOOL) if masked else None
        return Dense(self.zeros(shape, dtype), mask, owned=True)

    def add_indexed(self, total: Dense, g: Indexed) -> None:
        """Add `g` to `total`, which is owned, and laid out to fit any window that `g` has."""
        if g.window is None and g.mask is None and not g.indices and not self.recorded:
            total.values[g.key] += g.values
            if total.mask is not None:
                total.mask[g.key] = True
            return
        ops.update_add(total.values, g.values, *g.indices, window=g.window, key=g.key)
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
        g.lender = total.lent = True
        return g

    def read(self, g: Dense, place: Indexed, private: bool) -> Dense:
        """The elements of `g` at `place`; copied if `private`, as `g` is about to change."""

        def at_place(array: Array) -> Array:
            if place.window is not None:
                array = ops.strided(array, window=place.window)
            if place.indices:
                return ops.gather(array, *place.indices, key=place.key)
            part = array[place.key]
            return ops.copy(part, order="K") if private and part.shape else part

        values = at_place(self.clean(g))
        return Dense(values, None if g.mask is None else at_place(g.mask))

    def erase(self, g: Dense, place: Indexed) -> Dense:
        """`g` with the elements at `place` discarded, in place if it is ours."""
        order = place.window and place.window.order
        g = self.own(g, order)
        if g.mask is None:
            g.mask = self._copy(self.ones(g.values.shape, _BOOL), order)
        if place.window is None and not place.indices:
            g.values[place.key], g.mask[place.key] = 0, False
        else:
            ops.update(g.values, 0, *place.indices, window=place.window, key=place.key)
            ops.update(g.mask, False, *place.indices, window=place.window, key=place.key)
        return g


def _fits(array: Array | None, order: Shape) -> bool:
    if array is None:
        return True
    data = array._data if isinstance(array, Tensor) else array
    return bool(data.transpose(order).flags.c_contiguous)


def _stretched_axes(full: Shape, shape: Shape) -> Shape:
    """The axes of `full` along which an array of `shape` was repeated."""
    extra = len(full) - len(shape)
    return tuple([i for i, n in enumerate(full) if n != 1 and (i < extra or shape[i - extra] == 1)])


def _wide(values: Array) -> DType | None:
    """A sum of float16 stops growing at 2048, so it is taken in float32."""
    return np.dtype(np.float32) if values.dtype.itemsize == 2 else None
