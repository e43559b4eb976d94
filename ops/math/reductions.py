"""Sums, extremes and moments."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tape.backends import Array, Shape, is_half, kind_of
from tape.backends.halves import in_float32, sum_in_float32
from tape.core.checks.cusps import note_length
from tape.core.fast import shortcuts
from tape.core.op import Kind
from tape.core.operation import TapeOperation, primitive
from tape.core.table import ops
from tape.core.tensor import Tensor
from tape.ops.arrays import asarray, cast, operand
from tape.ops.dispatch import Function, implements
from tape.ops.manipulation.shape import flat_or_along
from tape.ops.math.elementwise import conj, keep
from tape.ops.protocols.storing import as_mask, store


@primitive(Kind.LINEAR)
def sum(x: Array, *, axis: Shape, keepdims: Any, dtype: Any) -> Array:
    return sum_in_float32(x, axis, dtype, keepdims)


_sum = shortcuts.with_attrs(sum)


@primitive(Kind.LINEAR)
def cumsum(x: Array, *, axis: int) -> Array:
    return in_float32(np.cumsum, x, axis)


@primitive(Kind.REDUCTION)
def max(x: Array, *, axis: Shape, keepdims: Any) -> Array:
    return np.maximum.reduce(x, axis, keepdims=keepdims)


@primitive(Kind.REDUCTION)
def min(x: Array, *, axis: Shape, keepdims: Any) -> Array:
    return np.minimum.reduce(x, axis, keepdims=keepdims)


def axes_of(x: Array, axis: Any) -> Shape:
    """The `axis` argument of a reduction, as a sorted tuple of non-negative ints."""
    ndim = x.ndim
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),) if ndim or axis not in (0, -1) else ()
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def mask_of(x: Array, where: Any) -> Array:
    """The `where` argument of a reduction, as booleans in the shape of `x`."""
    return np.broadcast_to(as_mask(where), x.shape)


def drop_axes(x: Array, axes: Shape) -> Array:
    """The result of a reduction with `keepdims`, as it would be without."""
    result = x.reshape([n for i, n in enumerate(x.shape) if i not in axes])
    return result if result.ndim else result[()]


def reduce(operation: Function, x: Array, axes: Shape, keepdims: Any) -> Array:
    """Run a primitive of the kind REDUCTION, whose output must broadcast against its input."""
    if keepdims or axes == tuple(range(len(axes))):
        return operation(x, axis=axes, keepdims=bool(keepdims))
    return drop_axes(operation(x, axis=axes, keepdims=True), axes)


@implements(np.sum)
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    x = asarray(a)
    if where is not True:
        x = cast(keep(x, mask_of(x, where)), x.dtype)
    dtype = None if dtype is None else np.dtype(dtype)
    total = _sum(x, axis=axes_of(x, axis), keepdims=bool(keepdims), dtype=dtype)
    if initial is not None:
        total = total + cast(asarray(initial), total.dtype)
    return store(out, total)


@implements(np.cumsum)
def cumsum_(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    x, axis = flat_or_along(cast(asarray(a), dtype), axis)
    return store(out, cast(cumsum(x, axis=axis), dtype))


def _extreme(primitive: TapeOperation, pairwise: np.ufunc, loser: float) -> Any:
    operation = shortcuts.with_attrs(primitive)

    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        x = asarray(a)
        axes = axes_of(x, axis)
        if initial is None:
            if where is not True:
                raise ValueError("to use a where mask one has to specify 'initial'")
            return store(out, reduce(operation, x, axes, keepdims))
        initial = cast(asarray(initial), x.dtype)
        if not x.size:
            return store(out, sum_(x, axes, x.dtype, keepdims=keepdims) + initial)
        if where is not True:  # copies of `initial` would take shares of a tie
            x = np.where(mask_of(x, where), x, loser if kind_of(x.dtype) == "f" else initial)
        return store(out, pairwise(reduce(operation, x, axes, keepdims), initial))

    return extreme


max_ = implements(np.max, np.amax)(_extreme(max, np.maximum, -math.inf))
min_ = implements(np.min, np.amin)(_extreme(min, np.minimum, math.inf))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Array:
    x = asarray(a)
    return store(out, max_(x, axis, None, keepdims) - min_(x, axis, None, keepdims))


@primitive(Kind.REDUCTION)
def product(x: Array, *, axis: Shape, keepdims: Any) -> Array:
    return in_float32(np.multiply.reduce, x, axis, keepdims=keepdims)


@implements(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    x = cast(asarray(a), dtype)
    if where is not True:
        x = np.where(mask_of(x, where), x, x.dtype.type(1))
    total = cast(reduce(product, x, axes_of(x, axis), keepdims), dtype)
    if initial is not None:
        total = total * cast(asarray(initial), total.dtype)
    return store(out, total)


def count(x: Array, axes: Shape, keepdims: Any, where: Any) -> Any:
    """How many elements go into each result."""
    if where is True:
        return math.prod([x.shape[i] for i in axes])
    keepdims = bool(keepdims)
    return np.sum(mask_of(x, where), axes, keepdims=keepdims)


@implements(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Array:
    x = asarray(a)
    axes, working = axes_of(x, axis), dtype
    if dtype is None and kind_of(x.dtype) not in "fc":
        working = np.float64
    elif dtype is None and is_half(x.dtype):
        dtype, working = x.dtype, np.float32
    total = sum_(x, axis, working, None, keepdims, None, where)
    average = total / count(x, axes, keepdims, where)
    return store(out, cast(average, total.dtype if dtype is None else dtype))


_mean = mean


def variance(
    x: Array,
    axis: Any,
    dtype: Any,
    ddof: Any,
    keepdims: Any,
    where: Any,
    *,
    mean: Any = None,
    correction: Any = None,
) -> Array:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    axes = axes_of(x, axis)
    d = x - (_mean(x, axes, dtype, keepdims=True, where=where) if mean is None else operand(mean))
    if where is not True:
        d = keep(d, mask_of(d, where))
    half = d.dtype if dtype is None and is_half(d.dtype) else None
    if half is not None:  # the sum of squares overflows long before their mean
        d = cast(d, np.float32)
    total = sum_(np.real(d * conj(d)), axes, dtype, None, keepdims)
    freedom = count(x, axes, keepdims, where) - (ddof if correction is None else correction)
    return cast(total / np.maximum(freedom, 0), total.dtype if half is None else half)


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    **options: Any,
) -> Array:
    return store(out, variance(asarray(a), axis, dtype, ddof, keepdims, where, **options))


@implements(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Array:
    return store(out, root(var(a, axis, dtype, None, *args, **options)))


def root(squares: Array) -> Array:
    """The square root of a sum of squares. At zero it gives the smallest subgradient, 0."""
    length = ops.sqrt(keep(squares, squares != 0))
    if isinstance(length, Tensor):
        note_length(length, square=squares)
    return length
