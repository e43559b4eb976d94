"""The primitives of `tape.nn`, which loads them.

All but `draw` could be composites, and are primitives only so that a tape saves their inputs and
none of their intermediate values.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tape.backends import HOST, HOST_TYPES, LARGE, Array, DeviceArray, Kernel, Shape, backend_of
from tape.core import recording
from tape.core.modes.batched import Level
from tape.core.op import Kind, Op
from tape.core.operation import TapeOperation, register
from tape.core.tensor import Tensor, current, wrap
from tape.ops import batching
from tape.ops.math.stable import logistic

SATURATED = 40.0
"""Beyond this, the normal distribution's density and tail are zero in double precision."""

UNDERFLOWS = 750.0
"""Beyond this, so is `exp(-x)`."""

TANH_SLOPE, TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715  # Hendrycks and Gimpel (2016)
_CENTRE = 4.0


class Compound(TapeOperation):
    """One op to recorders and `vmap`, but a composite to back ends, which need no kernel for it.

    Its code runs on untracked Tensors, so the compiler fuses it and the host's tuned kernels apply.
    """

    __slots__ = ()

    def run(
        self, backend: Any, inputs: Sequence[Any], arrays: Sequence[Array], attrs: Mapping[str, Any]
    ) -> Any:
        if type(backend) is Level or (backend is HOST and arrays[0].size < LARGE):
            return super().run(backend, inputs, arrays, attrs)
        return current(self.op.reference(*map(wrap, arrays), **attrs))


def _defined_as(cls: type[TapeOperation], kind: Kind) -> Callable[[Kernel], TapeOperation]:
    return lambda function: register(cls(Op.from_function(function, kind)))


@functools.cache
def _tail_polynomial(double: bool) -> list[float]:
    """Interpolates `(1 + a) exp(a² / 2) P(X > a)` in `(a - 4) / (a + 4)`, highest power first.

    It is smooth and nearly level in that variable, as Shepherd and Laframboise (1981) observed.
    """
    count, far = (22, 37.0) if double else (10, 14.0)
    nodes = np.cos(np.pi * (np.arange(count) + 0.5) / count)
    q = (nodes + 1) * far / (far + _CENTRE) - 1
    z = (_CENTRE * (1 + q) / (1 - q) / math.sqrt(2)).astype(np.float32).astype(float)  # z² is exact
    a = z * math.sqrt(2)
    values = (1 + a) * np.exp(z * z) * [math.erfc(point) / 2 for point in z]
    return list(map(float, np.linalg.solve(np.vander((a - _CENTRE) / (a + _CENTRE)), values)))


def _normal_tail(a: Array) -> Array:
    """`P(X > a)` for `0 <= a <= SATURATED`. NumPy has no `erfc`, and SciPy is optional."""
    first, second, *others = _tail_polynomial(a.dtype.itemsize > 4)
    q = (a - _CENTRE) / (a + _CENTRE)
    total = first * q + second
    for coefficient in others:
        total *= q
        total += coefficient
    return total / (1 + a) * np.exp(-0.5 * a * a)


@_defined_as(Compound, Kind.ELEMENTWISE)
def normal_cdf(x: Array) -> Array:
    tail = _normal_tail(np.minimum(np.abs(x), SATURATED))
    return tail + (x >= 0) * (1 - 2 * tail)


@_defined_as(Compound, Kind.ELEMENTWISE)
def gelu(x: Array) -> Array:
    a = np.minimum(np.abs(x), SATURATED)
    return np.maximum(x, 0) - a * _normal_tail(a)


def tanh_gate(x: Array) -> Array:
    return np.tanh(x * (TANH_SLOPE + TANH_SLOPE * TANH_CUBIC * (x * x)))


@_defined_as(Compound, Kind.ELEMENTWISE)
def gelu_tanh(x: Array) -> Array:
    x = np.maximum(x, -SATURATED)
    return x * (0.5 + 0.5 * tanh_gate(np.minimum(x, SATURATED)))


@_defined_as(Compound, Kind.ELEMENTWISE)
def silu(x: Array) -> Array:
    return np.maximum(x, -UNDERFLOWS) * logistic(x)


@_defined_as(Compound, Kind.ELEMENTWISE)
def product_of_three(x: Array, y: Array, z: Array) -> Array:
    return x * y * z


def count_windows(length: int, size: int, stride: int, dilation: int) -> int:
    return (length - dilation * (size - 1) - 1) // stride + 1


def taps(shape: Shape, sizes: Shape, stride: Shape, dilation: Shape) -> Iterator[tuple[Any, ...]]:
    """For each place in a window, the key that reads it from all windows. Channels come last."""
    lengths = shape[-len(sizes) - 1 : -1]
    by_axis = [
        [slice(i * d, i * d + (count_windows(n, k, s, d) - 1) * s + 1, s) for i in range(k)]
        for n, k, s, d in zip(lengths, sizes, stride, dilation, strict=True)
    ]
    return ((..., *slices, slice(None)) for slices in itertools.product(*by_axis))


def patches(x: Array, sizes: Shape, stride: Shape, dilation: Shape) -> Array:
    """A matrix with a row for each window of `x`, which holds the channels of each place."""
    rank, channels = len(sizes), x.ndim - 1
    spans = [d * (k - 1) + 1 for k, d in zip(sizes, dilation, strict=True)]
    windows: Array = sliding_window_view(x, spans, tuple(range(-rank - 1, -1)))
    windows = windows[(..., *[slice(None, None, step) for step in (*stride, 1, *dilation)])]
    rows, columns = range(channels), (*range(x.ndim, x.ndim + rank), channels)
    height, width = math.prod(windows.shape[:channels]), math.prod(windows.shape[channels:])
    if sizes[-1] * x.shape[-1] < windows.shape[channels - 1]:  # copy along the longer runs
        return windows.transpose(*columns, *rows).reshape(width, height).T
    return windows.transpose(*rows, *columns).reshape(height, width)


def as_matrix(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@_defined_as(Compound, Kind.MULTILINEAR)
def patch_product(x: Array, w: Array, *, stride: Shape, dilation: Shape) -> Array:
    """The cross-correlation of `x`, as (..., *space, in), with `w`, as (*window, in, out)."""
    sizes, lead = w.shape[:-2], x.ndim - len(stride) - 1
    counts = map(count_windows, x.shape[lead:-1], sizes, stride, dilation)
    y = patches(x, sizes, stride, dilation) @ as_matrix(w)
    return y.reshape(*x.shape[:lead], *counts, w.shape[-1])


@batching.batches("patch_product")
def _batch_patch_product(call: batching.Call, **attrs: Any) -> Array:
    return batching.loop(call, **attrs) if call.mapped[1] else patch_product(*call.inputs, **attrs)


class Drawn(TapeOperation):
    """An op that a trace must repeat at every call, even if its input is a constant."""

    __slots__ = ()

    def __call__(self, like: Array, /, **attrs: Any) -> Any:
        trace, data = recording.frame().trace, current(like) if isinstance(like, Tensor) else like
        if trace is not None and (type(data) in HOST_TYPES or type(data) is DeviceArray):
            like = wrap(trace.adopt(np.broadcast_to(False, like.shape)))
        return super().__call__(like, **attrs)


@_defined_as(Drawn, Kind.CONSTANT)
def draw(like: Array, *, rng: Any, function: Callable[[Any, Shape], Array]) -> Array:
    """New random numbers at every call, in the shape and on the device of `like`."""
    return backend_of(like).from_host(function(rng, like.shape))


batching.batches("draw")(batching.align)
