"""Primitives in terms of simpler ones, for a device or an export that has no kernel for them."""

import math
from typing import Any

import numpy as np

from tape.backends import Array, DeviceArray, Kernel, Shape
from tape.backends.halves import in_float32
from tape.backends.protocol import OPS
from tape.core import recording
from tape.core.tensor import Tensor, current, wrap
from tape.ops.linalg.determinants import cofactors as cofactors_op
from tape.ops.manipulation.joining import along
from tape.ops.math.mathematical import i0 as i0_op
from tape.ops.math.mathematical import sinc as sinc_op

IN_SIMPLER_OPS: dict[str, Kernel] = {}
"""Each takes Tensors, and gives NotImplemented for those that it has no formula for."""


def _lower(name: str, function: Kernel) -> None:
    def lowered(*arrays: Array, **attrs: Any) -> Array:
        with recording.inside(recording.Frame(quiet=True)):
            result = function(*[wrap(x) if type(x) is DeviceArray else x for x in arrays], **attrs)
            return current(result) if isinstance(result, Tensor) else result

    IN_SIMPLER_OPS[name] = function
    OPS[name] = OPS[name]._replace(lowered=lowered)


def lowers(function: Kernel) -> Kernel:
    _lower(function.__name__, function)
    return function


# Their reference code runs on Tensors as it is.
for _name in """
    complement cosine fence gap keep logistic logsumexp one_minus_square packed_lu pseudo_inverse
    share solve_cores valid_to_order with_value
""".split():
    _lower(_name, OPS[_name].reference)


@lowers
def sinc(x: Array, *, order: int) -> Array:
    if order:
        return sinc_op.op.reference(x, order=order)
    t = np.pi * np.where(x == 0, 1, x)
    return np.where(x == 0, 1, np.sin(t) / t)[()]


@lowers
def i0(x: Array, *, order: int) -> Array:
    return i0_op.op.reference(x, order=order) if order else NotImplemented


@lowers
def cofactors(a: Array, *directions: Array) -> Array:
    return NotImplemented if directions else cofactors_op.op.reference(a)


def _skipping_nan(extreme: Kernel, loser: float) -> Kernel:
    def reduce(x: Array, *, axis: Shape, keepdims: Any) -> Array:
        if x.dtype.kind == "c":
            return NotImplemented
        if x.dtype.kind in "biu":
            return extreme(x, axis, keepdims=keepdims)
        missing = np.isnan(x)
        best = extreme(np.where(missing, loser, x), axis, keepdims=keepdims)
        return np.where(np.min(missing, axis, keepdims=keepdims), np.nan, best)[()]

    return reduce


_lower("nanmax", _skipping_nan(np.max, -math.inf))
_lower("nanmin", _skipping_nan(np.min, math.inf))


@lowers
def overlap_add(x: Array, *, axis: int) -> Array:
    def add_up(x: Array) -> Array:
        shape = list(x.shape[:-1])
        shape[axis] += x.shape[-1] - 1
        total = np.zeros_like(x, shape=shape, order="C")
        runs = x.swapaxes(axis, -1) if x.shape[-1] > x.shape[axis] else x
        for i in range(runs.shape[-1]):
            np.add.at(total, along(axis, slice(i, i + runs.shape[axis])), runs[..., i])
        return total

    return in_float32(add_up, x)


@lowers
def bin_sums(x: Array, labels: Array, *, size: int) -> Array:
    x, labels = np.broadcast_arrays(x, labels)
    sums = np.zeros_like(x, shape=(*x.shape[:-1], size), order="C")
    rows = np.indices((*x.shape[:-1], 1), sparse=True)[:-1]
    np.add.at(sums, (*rows, labels), x)
    return sums
