"""Quicker ways to sum gradients: small arrays as they are, and views in their base's memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tape.backends import HOST_TYPES, LARGE, Array, DType, Shape
from tape.core.gradient_tape import Call, Entry, expand
from tape.core.operation import TapeOperation
from tape.core.pending import Pending
from tape.core.table import ops
from tape.core.vspace import Dense, Indexed, VSpace, as_dense, identity, repeated, stretched_axes

_BARE = HOST_TYPES | {type(None)}
_LENDERS = frozenset({"getitem", "reshape", "strided", "transpose"})
"""Views whose gradient is the same view of their input's gradient."""


class FastPending(Pending):
    def __init__(
        self, space: VSpace, producers: Mapping[int, Entry], sources: Collection[int]
    ) -> None:
        super().__init__(space, producers)
        self.producers, self.sources = producers, sources

    def add(self, source: int, shape: Shape, dtype: DType, part: Any) -> None:
        total = self.totals.get(source)
        if type(part) is Indexed and part.values.size == math.prod(shape):
            part = part if self.space.recorded or dtype.itemsize <= 2 else _reshaped(part, shape)
        if type(part) in HOST_TYPES:
            if part.dtype is dtype:
                if total is None and part.shape == shape:
                    self.totals[source] = part
                    return
                if type(total) in _BARE and (fit := _small_fit(part.shape, shape, dtype)):
                    self.totals[source] = fit(part) if total is None else total + fit(part)
                    return
        elif type(total) is np.ndarray and total.size < LARGE and dtype.itemsize > 2:
            if _is_plain_selection(part, total):
                self.totals[source] = total + np.where(part.mask, part.values, 0)
                return
        Pending.add(self, source, shape, dtype, part)

    def owns(self, source: int) -> bool:
        total = self.totals.get(source)
        return type(total) is Dense and total.owned

    def buffer(
        self, source: int, shape: Shape, dtype: DType, order: Shape | None, beside: Array
    ) -> Dense:
        """A view borrows this memory from its input's gradient. So reading one element through any
        number of views costs O(1), and not the size of each view."""
        views = []
        while (call := self._lending_view(source)) and not self.owns(source):
            views.append((source, shape, dtype, order, call))
            _, edges, attrs, _ = call
            source, shape, dtype = edges[0][:3]
            order = attrs["window"].order if "window" in attrs else None
        total = super().buffer(source, shape, dtype, order, beside)
        while views:
            source, shape, dtype, order, (op, _, attrs, _) = views.pop()
            loan = _lend(total, getattr(ops, op.name), attrs)
            if loan is None:
                total = super().buffer(source, shape, dtype, order, beside)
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


def _reshaped(g: Indexed, shape: Shape) -> Array | Dense | Indexed:
    """`g`, which has as many values as `shape`: densely, if its key only adds or drops axes."""
    items = g.key if type(g.key) is tuple else (g.key,)
    if g.indices or g.window or [k for k in items if type(k) is slice and k.step]:
        return g
    if g.mask is None and not g.negated:
        return g.values.reshape(shape)
    dense = Dense(g.values.reshape(shape), None if g.mask is None else g.mask.reshape(shape))
    dense.negated = g.negated
    return dense


def _lend(total: Dense, view: TapeOperation, attrs: Mapping[str, Any]) -> Dense | None:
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


def _is_plain_selection(part: Any, total: Array) -> bool:
    """Whether it is a masked array that can simply be added to `total`."""
    if not isinstance(part, Dense) or not type(part.mask) is type(part.values) is np.ndarray:
        return False
    fits = part.mask.shape == total.shape and part.values.dtype is total.dtype
    return fits and not part.negated and np.broadcast(part.values, total).shape == total.shape


@lru_cache(maxsize=4096)
def _small_fit(given: Shape, shape: Shape, dtype: DType) -> Callable[[Array], Array] | None:
    """What `VSpace.project` would do to a plain array, if that is small and it takes one step."""
    if max(math.prod(given), math.prod(shape)) >= LARGE or dtype.itemsize <= 2:
        return None
    if given == shape:
        return identity
    if not (axes := stretched_axes(given, shape)):
        return partial(repeated, shape) if len(given) <= len(shape) else None
    keepdims = len(given) == len(shape)
    total = partial(np.add.reduce, axis=axes, keepdims=keepdims)
    return total if total(np.zeros(given)).shape == shape else None
