"""`np.pad`.

Axes are padded in turn, so the corners are made from the borders of earlier axes. Each mode says
what comes before an array along its first axis; what comes after it is the mirror image.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import Array
from tape.ops.arrays import as_tensor, asarray, cast, in_order, operand
from tape.ops.creation import full_like
from tape.ops.dispatch import implements
from tape.ops.manipulation.joining import along
from tape.ops.manipulation.shape import order_of
from tape.ops.math.ranges import linspace

Pairs = list[tuple[Any, Any]]
"""A value for before and one for after, on each axis."""


def _edge(x: Array, width: int, _: None) -> Array:
    return x[:1]


def _wrap(x: Array, width: int, _: None) -> Array:
    return x[-width:] if width <= len(x) else x[np.arange(-width, 0) % len(x)]


def _ramp(x: Array, width: int, end: Any) -> Array:
    return linspace(end, x[0], width, endpoint=False, dtype=x.dtype)


def _statistic(function: Callable[..., Array], x: Array, width: int, length: int | None) -> Array:
    if length == 0 and function in (np.max, np.min):
        raise ValueError("stat_length of 0 yields no value for padding")
    value = function(x[:length], axis=0, keepdims=True)
    return np.round(value) if x.dtype.kind in "iu" else value


def _mirror(skipped: int, x: Array, width: int, reflect_type: str) -> Array:
    """Images of `x` in its own edge, of which the first `skipped` elements are not repeated."""
    if len(x) == 1:
        return x
    images: list[Array] = []
    while width > 0:
        image = x[: width + skipped][::-1]
        x = 2 * x[:1] - image if reflect_type == "odd" else image
        images.insert(0, x[: len(x) - skipped])
        width -= len(images[0])
    return np.concatenate(images) if len(images) > 1 else images[0]


_MODES: dict[str, tuple[Any, str | None, Any]] = {
    "constant": (None, "constant_values", 0),
    "empty": (None, None, 0),
    "edge": (_edge, None, None),
    "wrap": (_wrap, None, None),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (functools.partial(_statistic, np.max), "stat_length", None),
    "minimum": (functools.partial(_statistic, np.min), "stat_length", None),
    "mean": (functools.partial(_statistic, np.mean), "stat_length", None),
    "median": (functools.partial(_statistic, np.median), "stat_length", None),
    "reflect": (functools.partial(_mirror, 1), "reflect_type", "even"),
    "symmetric": (functools.partial(_mirror, 0), "reflect_type", "even"),
}
"""What makes the border, the keyword that it takes, and the keyword's default."""


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Array:
    x = as_tensor(array, kwargs)
    widths = _widths(pad_width, x.ndim)
    if callable(mode):
        return _pad_by_function(x, widths, mode, kwargs)
    if mode not in _MODES:
        raise ValueError(f"mode '{mode}' is not supported")
    border, keyword, default = _MODES[mode]
    if unknown := set(kwargs) - {keyword}:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {unknown}")
    option = kwargs.get(keyword or "", default)
    if border is None:
        return _pad_with_constants(x, widths, operand(option))
    if not x.size or not any(map(any, widths)):
        for axis, (n, pair) in enumerate(zip(x.shape, widths, strict=True)):
            if not n and any(pair):
                raise ValueError(
                    f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
                )
        return _pad_with_constants(x, widths, 0)
    if keyword == "end_values":
        options = _pairs(asarray(option), x.ndim)
    elif keyword == "stat_length" and option is not None:
        options = _counts(np.round(np.asarray(option)).astype(np.intp), x.ndim)
    else:
        options = [(option, option)] * x.ndim
    order = order_of(x)
    for axis in range(x.ndim):
        if any(widths[axis]):
            x = _extend(x, axis, border, widths[axis], options[axis])
    return in_order(x, order)


def _extend(
    x: Array, axis: int, border: Any, widths: tuple[int, int], options: tuple[Any, Any]
) -> Array:
    rows, parts = x.swapaxes(0, axis), [x]
    for step, width, option in zip((1, -1), widths, options, strict=True):
        if width:
            values = cast(border(rows[::step], width, option), x.dtype)[::step]
            part = np.broadcast_to(values, (width, *rows.shape[1:])).swapaxes(0, axis)
            parts.insert(0 if step == 1 else len(parts), part)
    return np.concatenate(parts, axis)


def _pad_with_constants(x: Array, widths: Pairs, values: Any) -> Array:
    shape = [before + n + after for n, (before, after) in zip(x.shape, widths, strict=True)]
    uniform = not np.ndim(values)
    padded = full_like(x, values if uniform else 0, order=order_of(x), shape=shape)
    inside = [slice(before, before + n) for n, (before, _) in zip(x.shape, widths, strict=True)]
    padded[tuple(inside)] = x
    if not uniform:
        for axis, (before, after) in enumerate(_pairs(values, x.ndim)):
            padded[along(axis, slice(inside[axis].start))] = before
            padded[along(axis, slice(inside[axis].stop, None))] = after
    return padded


def _pad_by_function(x: Array, widths: Pairs, function: Any, kwargs: dict[str, Any]) -> Array:
    padded = _pad_with_constants(x, widths, 0)
    for axis in range(x.ndim):
        lines = np.moveaxis(padded, axis, -1)
        for index in np.ndindex(lines.shape[:-1]):
            function(lines[index], widths[axis], axis, kwargs)
    return padded


def _pairs(values: Array, rank: int) -> Pairs:
    return [(pair[0], pair[1]) for pair in np.broadcast_to(values, (rank, 2))]


def _counts(values: Array, rank: int) -> Pairs:
    if (values < 0).any():
        raise ValueError("index can't contain negative values")
    return list(map(tuple, np.broadcast_to(values, (rank, 2)).tolist()))


def _widths(pad_width: Any, rank: int) -> Pairs:
    if type(pad_width) is int and pad_width >= 0:
        return [(pad_width, pad_width)] * rank
    if isinstance(pad_width, dict):
        by_axis, pad_width = pad_width, np.zeros((rank, 2), np.intp)
        for axis, width in by_axis.items():
            pad_width[axis] = width
    if (widths := np.asarray(pad_width)).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    return _counts(widths, rank)
