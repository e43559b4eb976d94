"""The part of a gradient at the place of a write: it is read out for the value, and then erased."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.mutation.window import Window
from tape.core.table import ops
from tape.core.vspace import Dense, VSpace


def read(
    space: VSpace,
    g: Dense,
    window: Window | None,
    key: Any,
    indices: Sequence[Array],
    private: bool,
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

    part = Dense(at_place(space.clean(g)), None if g.mask is None else at_place(g.mask))
    part.negated = g.negated
    return part if part.mask is None else space.simplify(part)


def erase(
    space: VSpace, g: Dense, window: Window | None, key: Any, indices: Sequence[Array]
) -> Dense:
    """`g` with the elements at a place discarded, in its own memory if that is ours."""
    order = window and window.order
    g = space.own(g, order)
    if g.mask is None:
        g.mask = space.copy(space.ones(g.values.shape, np.dtype(bool), g.values), order, g.values)
    if window is None and not indices:
        g.values[key], g.mask[key] = 0, False
    else:
        ops.update(g.values, 0, *indices, window=window, key=key)
        ops.update(g.mask, False, *indices, window=window, key=key)
    return g
