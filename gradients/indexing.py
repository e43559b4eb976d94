from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.core.vspace import Dense, Indexed, VSpace
from tape.core.window import Slot, Window
from tape.gradients.registry import joint_rule, rule
from tape.ops import indexing as ops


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
    positions = sum((i * step for i, step in zip(grids, window.strides)), np.array(window.offset))
    flat = Window(window.order, 0, (int(np.prod(x_shape)),), (1,), writeable=True)
    return Indexed(g, (Slot.ARRAY,), (positions,), flat)


# The rule of a write gets the gradient itself and its VSpace, so that it can pass it on in place.


@joint_rule(ops.update)
def update(
    g: tuple[VSpace, Dense],
    needs: Sequence[bool],
    indices: Sequence[Array],
    window: Window | None,
    key: Any,
) -> tuple[Dense | None, Dense | None]:
    space, total = g
    place = Indexed(None, key, indices, window)
    written = space.read(total, place, private=needs[0]) if needs[1] else None
    if written and any(index.dtype != bool for index in indices):
        shape = total.values.shape if window is None else window.shape
        last = ops.written_last(*indices, shape=shape, key=key)
        written = Dense(written.values, last if written.mask is None else written.mask & last, True)
    return space.erase(total, place) if needs[0] else None, written


@joint_rule(ops.update_add)
def update_add(
    g: tuple[VSpace, Dense],
    needs: Sequence[bool],
    indices: Sequence[Array],
    window: Window | None,
    key: Any,
) -> tuple[Dense, Dense | None]:
    space, total = g
    place = Indexed(None, key, indices, window)
    return total, space.read(total, place, private=needs[0]) if needs[1] else None
