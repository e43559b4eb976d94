"""Reductions and scans that skip NaNs. A NaN is discarded, so it contributes exactly zero."""

from typing import Any

import numpy as np

from tape.backends import Array, Shape, is_half
from tape.core.op import Kind
from tape.core.operation import TapeOperation, primitive
from tape.core.tensor import is_inexact
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function, implements
from tape.ops.math.reductions import (
    axes_of,
    count,
    mask_of,
    max_,
    min_,
    prod,
    reduce,
    root,
    sum_,
    variance,
)
from tape.ops.protocols.nondifferentiable import no_derivative
from tape.ops.protocols.storing import store
from tape.ops.values import complain_if

no_derivative(np.nanargmax, np.nanargmin)


def replace_nan(x: Array, value: int) -> Array:
    return np.where(np.isnan(x), x.dtype.type(value), x) if is_inexact(x.dtype) else x


def _present(x: Array, where: Any) -> Array:
    return ~np.isnan(x) if where is True else ~np.isnan(x) & mask_of(x, where)


def _with_identity(function: Function, plain: Function, identity: int) -> None:
    @implements(function)
    def skipping(a: Any, *args: Any, **options: Any) -> Array:
        return plain(replace_nan(asarray(a), identity), *args, **options)


_with_identity(np.nansum, sum_, 0)
_with_identity(np.nancumsum, np.cumsum, 0)
_with_identity(np.nanprod, prod, 1)
_with_identity(np.nancumprod, np.cumprod, 1)


@primitive(Kind.REDUCTION)
def nanmax(x: Array, *, axis: Shape, keepdims: Any) -> Array:
    return np.fmax.reduce(x, axis, keepdims=keepdims)


@primitive(Kind.REDUCTION)
def nanmin(x: Array, *, axis: Shape, keepdims: Any) -> Array:
    return np.fmin.reduce(x, axis, keepdims=keepdims)


def _extreme(function: Function, operation: TapeOperation, plain: Function) -> None:
    @implements(function)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        x = asarray(a)
        if initial is not None or where is not True:
            return plain(x, axis, out, keepdims, initial, _present(x, where))
        result = reduce(operation, x, axes_of(x, axis), keepdims)
        complain_if(np.isnan(result), RuntimeWarning("All-NaN slice encountered"))
        return store(out, result)


_extreme(np.nanmax, nanmax, max_)
_extreme(np.nanmin, nanmin, min_)


def _check_inexact(dtype: Any, out: Any) -> None:
    for name, given in {"dtype": dtype, "out": getattr(out, "dtype", None)}.items():
        if given is not None and not is_inexact(np.dtype(given)):
            raise TypeError(f"If a is inexact, then {name} must be inexact")


@implements(np.nanmean)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Array:
    x = asarray(a)
    if not is_inexact(x.dtype):
        return np.mean(x, axis, dtype, out, keepdims, where=where)
    _check_inexact(dtype, out)
    present = _present(x, where)
    n = count(x, axes_of(x, axis), keepdims, present)
    complain_if(n == 0, RuntimeWarning("Mean of empty slice"))
    widen = dtype is None and is_half(x.dtype)
    total = np.sum(x, axis, np.float32 if widen else dtype, keepdims=keepdims, where=present)
    with np.errstate(invalid="ignore", divide="ignore"):
        return store(out, cast(total / n, x.dtype if widen else total.dtype))


@implements(np.nanvar)
def nanvar(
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
    x = asarray(a)
    if not is_inexact(x.dtype):
        return np.var(x, axis, dtype, out, ddof, keepdims, where=where, **options)
    _check_inexact(dtype, out)
    present = _present(x, where)
    with np.errstate(invalid="ignore", divide="ignore"):
        result = variance(x, axis, dtype, ddof, keepdims, present, **options)
    too_few = count(x, axes_of(x, axis), keepdims, present) <= (options.get("correction") or ddof)
    complain_if(too_few, RuntimeWarning("Degrees of freedom <= 0 for slice."))
    return store(out, np.where(too_few, np.nan, result)[()])


@implements(np.nanstd)
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Array:
    return store(out, root(nanvar(a, axis, dtype, None, *args, **options)))
