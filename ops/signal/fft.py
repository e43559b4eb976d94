"""Discrete Fourier transforms. Those of several axes go one axis at a time, as NumPy's do."""

import operator
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import TapeOperation, primitive
from tape.ops.arrays import asarray
from tape.ops.dispatch import Function, implements
from tape.ops.manipulation.joining import along
from tape.ops.math.elementwise import conj
from tape.ops.protocols.storing import store

# `n` is the length of the signal. Each primitive pads a short input, and is never given a long one.


@primitive(Kind.MULTILINEAR)
def fft(x: Array, *, n: int, axis: int, norm: Any) -> Array:
    return np.fft.fft(x, n, axis, norm)


@primitive(Kind.MULTILINEAR)
def ifft(x: Array, *, n: int, axis: int, norm: Any) -> Array:
    return np.fft.ifft(x, n, axis, norm)


@primitive(Kind.MULTILINEAR)
def rfft(x: Array, *, n: int, axis: int, norm: Any) -> Array:
    return np.fft.rfft(x, n, axis, norm)


@primitive(Kind.MULTILINEAR)
def irfft(x: Array, *, n: int, axis: int, norm: Any) -> Array:
    return np.fft.irfft(x, n, axis, norm)


def opposite(norm: Any) -> Any:
    """The `norm` under which the inverse transform has the factor that this one has."""
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


def crop(x: Array, n: int, axis: int) -> Array:
    return x[along(axis, slice(n))] if x.shape[axis] > n else x


def _transform(operation: TapeOperation, x: Array, n: Any, axis: int, norm: Any) -> Array:
    axis = normalize_axis_index(axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if operation is irfft else x.shape[axis]
    n = operator.index(n)
    x = crop(x, n // 2 + 1 if operation is irfft else n, axis)
    return operation(x, n=n, axis=axis, norm=norm)


def _of_one_axis(operation: TapeOperation) -> Function:
    def transform(
        a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None
    ) -> Array:
        return store(out, _transform(operation, asarray(a), n, axis, norm), "same_kind")

    return transform


def lengths_and_axes(x: Array, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The `n` and the axis of each step of a transform of several axes."""
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    if s is None:
        return [(None, axis) for axis in axes]
    if len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    return [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(s, axes, strict=True)]


def _of_several_axes(last: TapeOperation, others: TapeOperation, default: Any) -> Function:
    def transform(
        a: Any, s: Any = None, axes: Any = default, norm: Any = None, out: Any = None
    ) -> Array:
        if s is not None and (axes is None or None in list(s)):
            message = "NumPy 2 deprecates `s` without `axes`, and None in `s`."
            warnings.warn(message, DeprecationWarning, stacklevel=4)
        x = asarray(a)
        steps = [(others, n, axis) for n, axis in lengths_and_axes(x, s, axes)]
        if last is not others:
            steps[-1] = last, *steps[-1][1:]
        for operation, n, axis in steps if last is irfft else steps[::-1]:
            x = _transform(operation, x, n, axis, norm)
        return store(out, x, "same_kind")

    return transform


for _last, _others in ((fft, fft), (ifft, ifft), (rfft, fft), (irfft, ifft)):
    _name = _last.op.name
    implements(getattr(np.fft, _name))(_of_one_axis(_last))
    implements(getattr(np.fft, f"{_name}2"))(_of_several_axes(_last, _others, (-2, -1)))
    implements(getattr(np.fft, f"{_name}n"))(_of_several_axes(_last, _others, None))


@implements(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
    return store(out, _transform(irfft, conj(asarray(a)), n, axis, opposite(norm)), "same_kind")


@implements(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Array:
    return store(out, conj(_transform(rfft, asarray(a), n, axis, opposite(norm))), "same_kind")


def _shift(direction: int) -> Function:
    def shift(x: Any, axes: Any = None) -> Array:
        x = asarray(x)
        axes = tuple(range(x.ndim) if axes is None else np.atleast_1d(axes).tolist())
        return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)

    return shift


implements(np.fft.fftshift)(_shift(1))
implements(np.fft.ifftshift)(_shift(-1))
