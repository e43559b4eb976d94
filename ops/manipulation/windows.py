"""`numpy.lib.stride_tricks`: views that may show an element more than once.

Those that do are read-only, since a write to them would have no single meaning.
"""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_tuple

from tape.backends import Array, Shape, is_half
from tape.core.modes.batched import sample
from tape.core.mutation import storage
from tape.core.mutation.window import Window, axis_order
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.tensor import current
from tape.errors import TapeError, describe
from tape.ops.arrays import as_ndarray, as_tensor, asarray
from tape.ops.dispatch import implements
from tape.ops.manipulation.indexing import strided
from tape.ops.manipulation.joining import along
from tape.ops.manipulation.shape import as_shape, broadcast_to, outline


@primitive(Kind.LINEAR, view=True)
def slide(x: Array, *, axis: int, size: int, writeable: bool) -> Array:
    """Each run of `size` elements along `axis`, on a new last axis."""
    return stride_tricks.sliding_window_view(x, size, axis, writeable=writeable)


@primitive(Kind.LINEAR)
def overlap_add(x: Array, *, axis: int) -> Array:
    """The transpose of `slide`: each run is added to where it came from."""
    shape = list(x.shape[:-1])
    shape[axis] += x.shape[-1] - 1
    total = np.zeros(shape, np.float32 if is_half(x.dtype) else x.dtype)
    if x.shape[-1] > x.shape[axis]:  # the two axes play the same part, so loop over the shorter
        x = x.swapaxes(axis, -1)
    for i in range(x.shape[-1]):
        total[along(axis, slice(i, i + x.shape[axis]))] += x[..., i]
    return total.astype(x.dtype, copy=False)


@implements(stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    x, sizes = as_ndarray(asarray(x)), as_shape(window_shape)
    stride_tricks.sliding_window_view(outline(x), sizes, axis)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for i, size in zip(axes, sizes, strict=True):
        x = slide(x, axis=i, size=size, writeable=bool(writeable) and size in (1, x.shape[i]))
    return x if sizes else broadcast_to(x, shape=x.shape)


def may_overlap(shape: Shape, strides: Shape) -> bool:
    """False if each axis steps over all that the faster axes reach."""
    reach = 0
    for step, n in sorted(zip(map(abs, strides), shape, strict=True)):
        if n > 1 and step <= reach:
            return 0 not in shape
        reach += step * (n - 1)
    return False


def _lies_within(window: Window, size: int) -> bool:
    spans = [step * (n - 1) for step, n in zip(window.strides, window.shape, strict=True)]
    first = window.offset + sum(span for span in spans if span < 0)
    last = window.offset + sum(span for span in spans if span > 0)
    return not math.prod(window.shape) or (first >= 0 and last < size)


@implements(stride_tricks.as_strided)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    if isinstance(x, np.ndarray):  # a copy could have other strides
        return stride_tricks.as_strided(x, shape, strides, subok, writeable)
    x = as_ndarray(as_tensor(x))
    shape = x.shape if shape is None else as_shape(shape)
    if strides is None and x.flags.c_contiguous:
        strides = [x.itemsize * math.prod(shape[i + 1 :]) for i in range(len(shape))]
    strides = tuple(map(operator.index, x.strides if strides is None else strides))
    if len(strides) != len(shape):
        raise ValueError("mismatch in length of strides and shape")
    writeable = writeable and x.flags.writeable and not may_overlap(shape, strides)
    storage.of(x)
    # The view is taken of `x` itself if it can be, so that its gradient passes through `x`.
    for source in (x, storage.base_of(x)):
        data, size = sample(current(source)), source.itemsize
        start, part = Window.between(sample(current(x)), data)
        steps = tuple([stride // size for stride in strides])
        window = Window(axis_order(data), start.offset, shape, steps, bool(writeable))
        whole = all(stride % size == 0 for stride in strides)
        if whole and window.fits(data) and _lies_within(window, data.size):
            view = strided(source, window=window)
            return view if part is None else getattr(view, part)
    raise TapeError(
        f"as_strided: shape {shape} with strides {strides} reaches outside the memory of a Tensor "
        f"({describe(x)}, strides {x.strides}), or between its elements. Work the strides out "
        "from x.strides, or use sliding_window_view."
    )
