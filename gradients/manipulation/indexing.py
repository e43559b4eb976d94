from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.core.mutation.places import erase, read
from tape.core.mutation.window import Slot, Window
from tape.core.vspace import Dense, Indexed, VSpace
from tape.gradients.registry import rule
from tape.ops.manipulation import indexing as ops


@rule(ops.getitem)
def getitem(g: Array, key: Any) -> Indexed:
    return Indexed(g, key)


@rule(ops.gather)
def gather(g: Array, indices: Sequence[Array], key: Any) -> Indexed:
    return Indexed(g, key, indices)


@rule(ops.strided)
def strided(g: Array, x_shape: Shape, window: Window) -> Indexed:
    if window.writeable:
        return Indexed(g, ..., window=window)
    # A read-only window may show an element more than once, so each must be added in turn.
    grids = np.indices(window.shape, sparse=True)
    positions = sum(
        (i * step for i, step in zip(grids, window.strides, strict=True)), np.array(window.offset)
    )
    flat = Window(window.order, 0, (int(np.prod(x_shape)),), (1,), writeable=True)
    return Indexed(g, (Slot.ARRAY,), (positions,), flat)


# So that a write can pass its base's gradient on in place, its rules get the gradient as it is
# held, with its VSpace and whether no other rule will need it.
Held = tuple[VSpace, Dense, bool]


@rule(ops.update, wrt="x")
def update_x(g: Held, indices: Sequence[Array], window: Window | None, key: Any) -> Dense:
    space, total, _ = g
    return erase(space, total, window, key, indices)


@rule(ops.update, wrt="value")
def update_value(
    g: Held, indices: Sequence[Array], window: Window | None, key: Any
) -> Dense | None:
    part = update_add_value(g, indices, window, key)
    if part and indices and any(index.dtype != bool for index in indices):
        shape = g[1].values.shape if window is None else window.shape
        last = ops.written_last(*indices, shape=shape, key=key)
        part.mask, part.dirty = last if part.mask is None else part.mask & last, True
    return part


@rule(ops.update_add, wrt="x")
def update_add_x(g: Held) -> Dense:
    return g[1]


@rule(ops.update_add, wrt="value")
def update_add_value(
    g: Held, indices: Sequence[Array], window: Window | None, key: Any
) -> Dense | None:
    space, total, alone = g
    return read(space, total, window, key, indices, private=not alone)
