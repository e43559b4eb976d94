"""The gradients that are still being summed, by id."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tape.backends import HOST_TYPES, Array, DType, Shape
from tape.backends.halves import FLOAT32
from tape.core.vspace import Dense, Indexed, VSpace, as_dense


def _is_being_summed(part: Any) -> bool:
    """Whether this part of a 16-bit gradient is added in place, and so needs a float32 total."""
    return type(part) is Indexed or (
        type(part) is Dense and part.owned and part.values.dtype == FLOAT32
    )


class Pending:
    """A value that several ops read gets a part of its gradient from each of them."""

    def __init__(self, space: VSpace, masked: Collection[int] = ()) -> None:
        self.space = space
        self.masked = masked  # the ids whose gradients go on to more rules, and so keep their masks
        self.totals: dict[int, Any] = {}  # arrays as they are, or Dense
        self.halves: dict[int, DType] = {}  # the 16-bit dtypes of ids that are summed in float32

    def add(self, source: int, shape: Shape, dtype: DType, part: Any) -> None:
        """Add a rule's result to the gradient of the id `source`, of this shape and dtype."""
        if part is None:
            return
        if dtype.itemsize <= 2 and (source in self.totals or _is_being_summed(part)):
            dtype = self._widen(source, dtype)
        space, total = self.space, self.totals.get(source)
        if type(part) is Indexed:
            order = part.window and part.window.order
            if order or type(total) is not Dense or not total.owned:
                total = self.buffer(source, shape, dtype, order, part.values)
            if not order or space.own(total, order) is total:
                space.add_indexed(total, part)
                return
            apart = space.own(space.empty_buffer(shape, dtype, True, part.values), order)
            space.add_indexed(apart, part)
            part = apart
        g = as_dense(part)
        if g.mask is not None and source not in self.masked:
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

    def buffer(
        self, source: int, shape: Shape, dtype: DType, order: Shape | None, beside: Array
    ) -> Dense:
        """The gradient of `source`, in memory that can be added to in place."""
        if dtype.itemsize <= 2:
            dtype = self._widen(source, dtype)
        if source in self.totals:
            total = as_dense(self.totals[source])
        else:
            total = self.space.empty_buffer(shape, dtype, source in self.masked, beside)
        if not (total.lent or total.borrowed):  # memory that is shared out must stay where it is
            total = self.space.own(total, order)
        self.totals[source] = total
        return total
