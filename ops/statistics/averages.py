"""Weighted means, covariance and correlation."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tape.backends import Array
from tape.core.tensor import is_inexact
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import call_constant, implements
from tape.ops.math.elementwise import conj
from tape.ops.values import complain_if, with_value


def align_weights(weights: Array, x: Array, axis: Any) -> Array:
    """Weights for the whole of `x`, or for these axes in this order, to broadcast against `x`."""
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = normalize_axis_tuple(axis, x.ndim)
    if weights.shape != tuple(x.shape[i] for i in axes):
        raise ValueError(
            f"Weights of shape {weights.shape} do not fit the axes {axes} of shape {x.shape}."
        )
    return np.moveaxis(weights[(..., *[None] * (x.ndim - len(axes)))], range(len(axes)), axes)


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    x = asarray(a)
    axes = None if axis is None else normalize_axis_tuple(axis, x.ndim, "axis")
    if weights is None:
        mean = np.mean(x, axes, keepdims=keepdims)
        total: Array = mean.dtype.type(x.size / mean.size)
    else:
        w = align_weights(asarray(weights), x, axes)
        dtype = np.result_type(x.dtype, w.dtype, *[] if is_inexact(x.dtype) else [np.float64])
        w = cast(w, dtype)
        total = np.sum(w, axes, keepdims=keepdims)
        complain_if(total == 0, ZeroDivisionError("Weights sum to zero, can't be normalized"))
        mean = np.sum(x * w, axes, keepdims=keepdims) / total
    if not returned:
        return mean
    return mean, total if total.shape == mean.shape else np.broadcast_to(total, mean.shape).copy()


def _variables(m: Any, y: Any, rowvar: bool, dtype: Any) -> Array:
    """The data for `cov`, with a variable in each row."""
    parts = [asarray(data) for data in (m, y) if data is not None]
    if any(part.ndim > 2 for part in parts):
        raise ValueError("m and y may have at most 2 dimensions")
    if dtype is None:
        dtype = np.result_type(*[part.dtype for part in parts], np.float64)
    first, *rest = (np.atleast_2d(cast(part, dtype)) for part in parts)
    if not rowvar:  # NumPy takes a single row as one variable in y, but as many in m
        first = first if parts[0].ndim == 1 else first.T
        rest = [part if len(part) == 1 else part.T for part in rest]
    return np.concatenate([first, *rest]) if rest and len(first) else first


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    x = _variables(m, y, rowvar, dtype)
    if not len(x):
        return cast(x.real, np.float64).reshape(0, 0).copy()
    ddof = int(not bias) if ddof is None else ddof
    with np.errstate(all="ignore"):  # NumPy's own errors and warnings, from one dummy variable
        call_constant(np.cov, np.zeros(x.shape[1]), None, True, bias, ddof, fweights, aweights)
    if fweights is None and aweights is None:
        centred = weighted = x - np.mean(x, 1, keepdims=True)
        freedom = x.shape[1] - ddof
    else:
        repeats, reliability = (
            1.0 if w is None else cast(asarray(w), np.float64) for w in (fweights, aweights)
        )
        w = repeats * reliability
        centred = cast(x - average(x, 1, w, keepdims=True), x.dtype)
        weighted = centred * w
        freedom = np.sum(w) - ddof * np.sum(w * reliability) / np.sum(w)
    scatter = centred @ conj(weighted).T
    return np.squeeze(cast(scatter * (1 / np.maximum(freedom, 0.0)), scatter.dtype))


def _clip_parts(c: Array) -> Array:
    return np.clip(c.copy().view(c.real.dtype), -1, 1).view(c.dtype)


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diagonal(c).real)
    c = c / spread[:, None] / spread
    # The clip only undoes rounding, so it must not flatten the derivatives at 1 and -1.
    return with_value(c, call_constant(_clip_parts, c))
