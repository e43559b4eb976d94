"""Evenly spaced numbers and samples, differentiable in their parameters."""

import operator
from typing import Any

import numpy as np

from tape.backends import Array
from tape.ops.arrays import as_tensor, asarray, cast, common_dtype, operand
from tape.ops.dispatch import call_constant, implements
from tape.ops.values import complain_if


@implements(np.arange)
def arange(*bounds: Any, like: Any = None, **named: Any) -> Array:
    """`start`, `stop` and `step` come by position or by name. `stop` only sets the length."""
    values = as_tensor(call_constant(np.arange, *bounds, **named))
    if values.dtype.kind not in "fc":
        return values
    given = dict(zip(("start", "stop", "step"), bounds, strict=False)) | named
    start = 0 if given.get("stop") is None else given.get("start", 0)
    step = 1 if given.get("step") is None else given["step"]
    first, second = (cast(asarray(x), values.dtype) for x in (start, start + step))
    return as_tensor(first + np.arange(values.size).astype(values.dtype) * (second - first))


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if (num := operator.index(num)) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    start, stop, _ = common_dtype([start, stop, 1.0])
    span, gaps = stop - start, num - bool(endpoint)
    step = span / gaps if gaps > 0 else np.nan
    counts = np.arange(num, dtype=span.dtype).reshape(num, *(1,) * span.ndim)
    y: Array = as_tensor(counts * (step if gaps > 0 else span) + start)
    if endpoint and num > 1:
        y[-1] = stop
    y = np.moveaxis(y, 0, axis) if axis else y
    if dtype is not None and np.issubdtype(dtype, np.integer):
        y = np.floor(y)
    return (cast(y, dtype), step) if retstep else cast(y, dtype)


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    start, stop, base = map(operand, (start, stop, base))
    if np.ndim(base):
        rank = max(map(np.ndim, (start, stop, base)))
        start, stop, base = (asarray(x)[(None,) * (rank - np.ndim(x))] for x in (start, stop, base))
        base = np.expand_dims(base, axis)
    return cast(np.power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    start, stop, _, _ = common_dtype([asarray(start), asarray(stop), 1.0, np.zeros((), dtype)])
    complain_if((start == 0) | (stop == 0), ValueError("Geometric sequence cannot include zero"))
    # Turned so that it starts on the positive axis, the sequence never meets the logarithm's cut.
    turn = np.sign(start)
    start, stop = start / turn, stop / turn
    y = logspace(np.log10(start), np.log10(stop), num, endpoint)
    y[:1] = start
    if endpoint and num > 1:
        y[-1] = stop
    y = y * turn
    return cast(np.moveaxis(y, 0, axis) if axis else y, dtype)


@implements(np.kaiser)
def kaiser(M: Any, beta: Any) -> Array:
    beta, count = cast(asarray(beta), np.float64), int(M)
    across = np.linspace(-1, 1, max(count, 0)) if count != 1 else np.zeros(1)
    return as_tensor(np.i0(beta * np.sqrt(1 - across * across)) / np.i0(beta))
