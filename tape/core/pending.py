"""The gradients that are still being summed, by id."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tape.backends import HOST_TYPES, LARGE, Array, DType, Shape
from tape.backends.halves import FLOAT32
from tape.core.gradient_tape import Call, Entry, expand
from tape.core.table import ops
from tape.core.vspace import Dense, Indexed, VSpace, as_dense, small_fit

_BARE = HOST_TYPES | {type(None)}
_LENDERS = frozenset({"getitem", "reshape", "strided", "transpose"})
"""Views whose gradient is the same view of their input's gradient."""


def _is_being_summed(part: Any) -> bool:
    """Whether it goes into a buffer, or is one that a write has passed on."""
    return type(part) is Indexed or (
        type(part) is Dense and part.owned and part.values.dtype == FLOAT32
    )


def _is_plain_selection(part: Any, total: Array) -> bool:
    """Whether it is a masked array that can simply be added to `total`."""
    if not isinstance(part, Dense) or not type(part.mask) is type(part.values) is np.ndarray:
        return False
    fits = part.mask.shape == total.shape and part.values.dtype is total.dtype
    return fits and not part.negated and np.broadcast(part.values, total).shape == total.shape


class Pending:
    def __init__(
        self, space: VSpace, producers: Mapping[int, Entry], sources: Collection[int]
    ) -> None:
        self.space, self.producers, self.sources = space, producers, sources
        self.inner: Collection[int] = producers  # ids whose gradient goes on, and so needs its mask
        self.totals: dict[int, Any] = {}  # arrays as they are, or Dense
        self.halves: dict[int, DType] = {}  # the dtypes of the ids that are summed in float32

    def add(self, source: int, shape: Shape, dtype: DType, part: Any) -> None:
        """Add a rule's result to the gradient of the id `source`, of this shape and dtype."""
        if part is None:
            return
        if dtype.itemsize == 2 and (source in self.totals or _is_being_summed(part)):
            dtype = self._widen(source, dtype)
        space, total = self.space, self.totals.get(source)
        if type(part) is Indexed and part.values.size == math.prod(shape) and not space.recorded:
            part = part.reshaped(shape)
        if type(part) is Indexed:
            order = part.window and part.window.order
            if order or type(total) is not Dense or not total.owned:
                total = self._buffer(source, shape, dtype, order, part.values)
            if not order or space.own(total, order) is total:
                space.add_indexed(total, part)
                return
            apart = space.own(space.nothing(shape, dtype, True, part.values), order)
            space.add_indexed(apart, part)
            part = apart
        elif type(part) in HOST_TYPES and part.dtype is dtype:
            if total is None and part.shape == shape:
                self.totals[source] = part
                return
            if type(total) in _BARE and (fit := small_fit(part.shape, shape, dtype)):
                self.totals[source] = fit(part) if total is None else total + fit(part)
                return
        elif type(total) is np.ndarray and total.size < LARGE and _is_plain_selection(part, total):
            self.totals[source] = total + np.where(part.mask, part.values, 0)
            return
        g = as_dense(part)
        if g.mask is not None and source not in self.inner:
            space.clean(g)
            g.mask = None  # it has nothing left to protect
        g = space.project(g, shape, dtype)
        if total is not None:
            g = space.add(as_dense(total), g)
        bare = g.mask is None and not (g.negated or g.lent or g.borrowed)
        small = not g.owned or (type(g.values) in HOST_TYPES and g.values.size < 64)
        self.totals[source] = g.values if bare and small else g

    def _widen(self, source: int, dtype: DType) -> DType:
        """Sum the gradient of a value in half precision in float32, from now on."""
        self.halves[source] = dtype
        if source in self.totals:
            self.totals[source] = self._cast(as_dense(self.totals[source]), FLOAT32)
        return FLOAT32

    def rounded(self, source: int, g: Dense) -> Dense:
        """The whole gradient `g` of `source`, in the dtype of `source`."""
        return self._cast(g, self.halves[source]) if source in self.halves else g

    def _cast(self, g: Dense, dtype: DType) -> Dense:
        return g if g.values.dtype == dtype else self.space.project(g, g.values.shape, dtype)

    def owns(self, source: int) -> bool:
        total = self.totals.get(source)
        return type(total) is Dense and total.owned

    def _buffer(
        self, source: int, shape: Shape, dtype: DType, order: Shape | None, beside: Array
    ) -> Dense:
        """The gradient of `source`, in memory that can be added to in place.

        A view borrows that memory from its input, so reading one element through any number of
        views costs O(1), and not the size of each view.
        """
        views = []
        while (call := self._lending_view(source)) and not self.owns(source):
            views.append((source, shape, dtype, order, call))
            _, edges, attrs, _ = call
            source, shape, dtype = edges[0][:3]
            order = attrs["window"].order if "window" in attrs else None
        total = self._own(source, shape, dtype, order, beside)
        while views:
            source, shape, dtype, order, (op, _, attrs, _) = views.pop()
            loan = self.space.lend(total, getattr(ops, op.name), attrs)
            if loan is None:
                total = self._own(source, shape, dtype, order, beside)
                continue
            if source in self.totals:
                self.space.add(loan, as_dense(self.totals[source]))
            total = self.totals[source] = loan
        return total

    def _lending_view(self, source: int) -> Call | None:
        entry = self.producers.get(source)
        if entry is None or (entry[0].op if entry[0] else entry[1]).name not in _LENDERS:
            return None
        return None if source in self.sources else expand(entry)

    def _own(
        self, source: int, shape: Shape, dtype: DType, order: Shape | None, beside: Array
    ) -> Dense:
        if dtype.itemsize == 2:
            dtype = self._widen(source, dtype)
        if source in self.totals:
            total = as_dense(self.totals[source])
        else:
            total = self.space.nothing(shape, dtype, source in self.inner, beside)
        if not (total.lent or total.borrowed):  # memory that is shared out must stay where it is
            total = self.space.own(total, order)
        self.totals[source] = total
        return total
