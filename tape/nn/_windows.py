"""Convolution and pooling.

Users' arrays have the shape (batch, channels, *space). The work is done with the channels last,
where a window is a few long runs of memory, and results stay laid out that way for the next layer.
"""

import functools
import math
import operator
from typing import Any

import numpy as np

from tape.backends import Array, Shape, is_half
from tape.errors import TapeError, describe
from tape.nn._arguments import real, widened, with_shape
from tape.ops.arrays import asarray, cast
from tape.ops.networks import count_windows, patch_product, taps


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    """A convolutional layer, in any number of dimensions. As is usual, the window is not flipped.

    Args:
        x: Of shape `(batch, channels, *space)`, or without the batch.
        weight: Of shape `(outputs, channels / groups, *window)`.
        bias: Of shape `(outputs,)`.
        stride: Like `dilation`, an int, or one for each axis of space.
        padding: How many zeros to add on both sides: an int, or for each axis an int or a pair
            (before, after). "same" gives results of length ceil(n / stride), and "valid" is 0.
        groups: Splits the channels and outputs into this many independent parts.
    """
    x, w, groups = asarray(x), asarray(weight), operator.index(groups)
    rank = w.ndim - 2
    if rank < 1 or x.ndim - rank not in (1, 2) or 0 in w.shape[2:]:
        raise TapeError(
            "conv needs the shapes (batch, channels, *space) and (outputs, channels, *window), "
            f"but got {x.shape} and {w.shape}."
        )
    (outputs, width), sizes, channels = w.shape[:2], w.shape[2:], x.shape[-rank - 1]
    if groups < 1 or channels != width * groups or outputs % groups:
        raise TapeError(
            f"conv: an input of shape {x.shape} has {channels} channels, which does not fit a "
            f"weight of shape {w.shape} with groups={groups}. The weight must have the shape "
            "(outputs, channels / groups, *window), and groups must divide the outputs."
        )
    stride, dilation = _per_axis(stride, rank, "stride"), _per_axis(dilation, rank, "dilation")
    x = _padded(np.moveaxis(x, -rank - 1, -1), padding, sizes, stride, dilation, 0)
    w = w.transpose(*range(2, w.ndim), 1, 0)
    if groups == 1:
        y = patch_product(x, w, stride=stride, dilation=dilation)
    elif width == 1:
        y = _depthwise(x, w, stride, dilation)
    else:
        parts = zip(np.split(x, groups, -1), np.split(w, groups, -1), strict=True)
        y = np.concatenate([patch_product(*p, stride=stride, dilation=dilation) for p in parts], -1)
    y = cast(y, np.result_type(x.dtype, w.dtype))  # a product of bfloat16 is float32
    if bias is not None:
        y = y + with_shape(bias, (outputs,), "The bias of conv")
    return np.moveaxis(y, -1, -rank - 1)


def _depthwise(x: Array, w: Array, stride: Shape, dilation: Shape) -> Array:
    """With one channel to a group, there is nothing for a matrix product to sum over."""
    sizes, outputs = w.shape[:-2], w.shape[-1]
    if outputs != x.shape[-1]:
        x = np.repeat(x, outputs // x.shape[-1], -1)
    rows = w.reshape(math.prod(sizes), outputs)
    rows = cast(rows, np.float32) if is_half(rows.dtype) else rows
    keys = taps(x.shape, sizes, stride, dilation)
    terms = (x[key] * row for key, row in zip(keys, rows, strict=True))
    return functools.reduce(operator.add, terms)


def max_pool(x: Any, size: Any, stride: Any = None, padding: Any = 0) -> Array:
    """The largest element of each window. Ties share its gradient equally.

    Args:
        x: Of shape `(batch, channels, *space)`.
        size: An int, or one for each axis of space. With a tuple, `x` needs no batch.
        stride: By default, `size`.
        padding: As for `conv`, but what is added never wins.
    """
    x = real(x, "max_pool")
    kind = x.dtype.kind
    lowest = False if kind == "b" else np.iinfo(x.dtype).min if kind in "iu" else -np.inf
    return _pool(np.max, x, size, stride, padding, lowest)


def avg_pool(x: Any, size: Any, stride: Any = None, padding: Any = 0) -> Array:
    """The mean of each window, in which padding counts as zeros. See `max_pool`."""
    x, dtype = widened(x, "avg_pool")
    return cast(_pool(np.mean, x, size, stride, padding, 0), dtype)


def _pool(reduce: Any, x: Array, size: Any, stride: Any, padding: Any, fill: Any) -> Array:
    rank = len(size) if isinstance(size, tuple | list) else x.ndim - 2
    if not 0 < rank < x.ndim:
        raise TapeError(
            f"Pooling needs the shape (batch, channels, *space), but got {describe(x)} with "
            f"size={size!r}."
        )
    sizes, ones = _per_axis(size, rank, "size"), (1,) * rank
    stride = sizes if stride is None else _per_axis(stride, rank, "stride")
    x = _padded(np.moveaxis(x, -rank - 1, -1), padding, sizes, stride, ones, fill)
    lead = x.ndim - rank - 1
    if stride == sizes:  # the windows are tiles, which a reshape finds without a copy
        tiles = [(n // k, k) for n, k in zip(x.shape[lead:-1], sizes, strict=True)]
        if math.prod(map(math.prod, tiles)) < math.prod(x.shape[lead:-1]):
            x = x[(..., *[slice(n * k) for n, k in tiles], slice(None))]
        x = x.reshape(*x.shape[:lead], *[n for tile in tiles for n in tile], x.shape[-1])
        y = reduce(x, tuple(range(lead + 1, x.ndim - 1, 2)))
    else:
        y = reduce(np.stack([x[key] for key in taps(x.shape, sizes, stride, ones)]), 0)
    return np.moveaxis(y, -1, lead)


def _per_axis(value: Any, rank: int, name: str) -> Shape:
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * rank
    if len(values) != rank or not all(hasattr(n, "__index__") and n > 0 for n in values):
        raise TapeError(f"{name} must be a positive int, or {rank} of them, but is {value!r}.")
    return tuple(map(operator.index, values))


def _padded(
    x: Array, padding: Any, sizes: Shape, stride: Shape, dilation: Shape, fill: Any
) -> Array:
    """`x`, whose channels are last, with its borders, and a check that a window fits in it."""
    rank = len(sizes)
    lengths = x.shape[-rank - 1 : -1]
    spans = tuple(d * (k - 1) + 1 for k, d in zip(sizes, dilation, strict=True))
    if isinstance(padding, str) and padding == "same":
        axes = zip(lengths, spans, stride, strict=True)
        totals = [max((n - 1) // s * s + span - n, 0) for n, span, s in axes]
        widths = [(n // 2, n - n // 2) for n in totals]
    else:
        widths = _widths(padding, rank)
    if any(map(any, widths)):
        x = np.pad(x, [(0, 0)] * (x.ndim - rank - 1) + widths + [(0, 0)], constant_values=fill)
    if min(map(count_windows, x.shape[-rank - 1 : -1], sizes, stride, dilation)) < 1:
        raise TapeError(
            f"A window that spans {spans} does not fit in a space of {lengths} with "
            f"padding={padding!r}. Add padding, or use a smaller window."
        )
    return x


def _widths(padding: Any, rank: int) -> list[tuple[int, int]]:
    given = 0 if isinstance(padding, str) and padding == "valid" else padding
    items = given if isinstance(given, tuple | list) else [given] * rank
    pairs = [item if isinstance(item, tuple | list) else (item, item) for item in items]
    counts = all(hasattr(n, "__index__") and n >= 0 for pair in pairs for n in pair)
    if not counts or [len(pair) for pair in pairs] != [2] * rank:
        raise TapeError(
            f'padding must be "same", "valid", a count, or for each of {rank} axes a count or a '
            f"pair of counts, but is {padding!r}."
        )
    return [(operator.index(before), operator.index(after)) for before, after in pairs]
