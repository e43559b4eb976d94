"""Linear filters. Each continues the image beyond its edges, and slides weights over it."""

from typing import Any

import numpy as np
import scipy.ndimage

from tape.backends import Array
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import call_for_errors, holds_tensor
from tape.ops.protocols.storing import store
from tape.ops.signal.images import correlate_valid
from tape.scipy._twins import constant, doubles, refuse, replaces
from tape.scipy.ndimage._images import chosen_axes, each, extended, image_function


def _filter(
    x: Array, weights: Array, axes: Any, mode: str, cval: Any, origin: Any, flip: bool = False
) -> Array:
    """A correlation, or with `flip` a convolution. The weights' axes keep the image's order."""
    axes = chosen_axes(axes, x)
    origins = each(origin, len(axes))
    weights = np.expand_dims(weights, tuple(i for i in range(x.ndim) if i not in axes))
    if not x.size:
        return x
    for axis, shift in zip(axes if len(axes) < x.ndim else range(x.ndim), origins, strict=True):
        before = weights.shape[axis] // 2 + shift
        after = weights.shape[axis] - 1 - before
        if flip:
            before, after = after, before
        x = extended(x, axis, before, after, mode, cval)
    if not flip and weights.dtype.kind == "c":
        weights = np.conj(weights)
    y = correlate_valid(x, np.flip(weights) if flip else weights)
    return y if weights.dtype.kind == "c" else cast(y, x.dtype)


@image_function(scipy.ndimage.correlate)
def correlate(x: Array, weights: Any, axes: Any = None, **edges: Any) -> Array:
    return _filter(x, doubles(weights), axes, **edges)


@image_function(scipy.ndimage.convolve)
def convolve(x: Array, weights: Any, axes: Any = None, **edges: Any) -> Array:
    return _filter(x, doubles(weights), axes, flip=True, **edges)


@image_function(scipy.ndimage.correlate1d)
def correlate1d(x: Array, weights: Any, axis: int, mode: str, cval: Any, origin: int = 0) -> Array:
    return _filter(x, doubles(weights), axis, mode, cval, origin)


@image_function(scipy.ndimage.convolve1d)
def convolve1d(x: Array, weights: Any, axis: int, **edges: Any) -> Array:
    return _filter(x, doubles(weights), axis, flip=True, **edges)


@image_function(scipy.ndimage.uniform_filter1d)
def uniform_filter1d(x: Array, size: int, **options: Any) -> Array:
    return correlate1d(x, np.full(size, 1 / size), **options)


@image_function(scipy.ndimage.uniform_filter)
def uniform_filter(x: Array, size: Any, mode: Any, cval: Any, origin: Any, axes: Any) -> Array:
    axes = chosen_axes(axes, x)
    for axis, n, m, o in zip(
        axes, *(each(v, len(axes)) for v in (size, mode, origin)), strict=True
    ):
        if n > 1:
            x = uniform_filter1d(x, int(n), axis=axis, mode=m, cval=cval, origin=o)
    return x


@image_function(scipy.ndimage.gaussian_filter1d)
def gaussian_filter1d(
    x: Array, sigma: Any, axis: int, order: int, mode: str, cval: Any, truncate: Any, radius: Any
) -> Array:
    """The Gaussian's derivatives are itself times Hermite polynomials, which have a recurrence."""
    sigma = doubles(sigma)
    if radius is None:
        radius = int(constant(lambda reach: np.intp(reach + 0.5), truncate * sigma))
    u = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-u * u / 2)
    previous, weights = 0.0, bell / np.sum(bell)
    for n in range(order):
        previous, weights = weights, (u * weights - n * previous / sigma) / sigma
    return correlate1d(x, weights, axis, mode, cval)


@image_function(scipy.ndimage.gaussian_filter)
def gaussian_filter(
    x: Array,
    sigma: Any,
    order: Any,
    mode: Any,
    cval: Any,
    truncate: Any = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    axes = chosen_axes(axes, x)
    options = (each(value, len(axes)) for value in (sigma, order, mode, radius))
    for axis, width, n, m, r in zip(axes, *options, strict=True):
        if r is not None and not n and holds_tensor(width):  # This needs no branch on a value.
            x = gaussian_filter1d(x, np.maximum(width, 1e-15), axis, n, m, cval, truncate, r)
        elif width > 1e-15:
            x = gaussian_filter1d(x, width, axis, n, m, cval, truncate, r)
    return x


def _gaussian_derivatives(
    x: Array, order: int, sigma: Any, mode: Any, axes: Any = None, **options: Any
) -> list[Array]:
    axes = chosen_axes(axes, x)
    return [
        gaussian_filter(x, sigma, [order * (i == axis) for i in axes], m, axes=axes, **options)
        for axis, m in zip(axes, each(mode, len(axes)), strict=True)
    ]


@image_function(scipy.ndimage.gaussian_laplace)
def gaussian_laplace(x: Array, **options: Any) -> Array:
    first, *others = _gaussian_derivatives(x, 2, **options) or [x]
    return sum(others, first)


@image_function(scipy.ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(x: Array, sigma: Any, axes: Any = None, **options: Any) -> Array:
    chosen, modes = chosen_axes(axes, x), options.pop("mode")
    slopes = [  # Unlike gaussian_laplace, this smooths along every axis.
        gaussian_filter(x, sigma, [int(i == axis) for i in range(x.ndim)], mode, **options)
        for axis, mode in zip(chosen, each(modes, len(chosen)), strict=True)
    ]
    return np.linalg.norm(np.stack(slopes), axis=0) if slopes else x


@image_function(scipy.ndimage.laplace)
def laplace(x: Array, mode: Any, cval: Any, axes: Any = None) -> Array:
    axes = chosen_axes(axes, x)
    pairs = zip(axes, each(mode, len(axes)), strict=True)
    first, *others = [correlate1d(x, [1, -2, 1], axis, m, cval) for axis, m in pairs] or [x]
    return sum(others, first)


def _edges(x: Array, smoothing: list[int], axis: int, mode: Any, cval: Any) -> Array:
    modes = each(mode, x.ndim)
    x = correlate1d(x, [-1, 0, 1], axis, modes[axis], cval)
    for other in range(x.ndim):
        if other != axis % x.ndim:
            x = correlate1d(x, smoothing, other, modes[other], cval)
    return x


@image_function(scipy.ndimage.sobel)
def sobel(x: Array, **options: Any) -> Array:
    return _edges(x, [1, 2, 1], **options)


@image_function(scipy.ndimage.prewitt)
def prewitt(x: Array, **options: Any) -> Array:
    return _edges(x, [1, 1, 1], **options)


def _in_frequency(name: str, parameter: str, exponent: Any = None) -> None:
    """Register a filter that multiplies a spectrum by what it would make of a spectrum of ones.

    If it is an exponential, `exponent` gives that from one axis's frequencies and parameter.
    """
    original = getattr(scipy.ndimage, name)

    @replaces(original)
    def call(input: Any, *args: Any, **kwargs: Any) -> Array:
        given = dict(zip((parameter, "n", "axis", "output"), args, strict=False)) | kwargs
        x, out = asarray(input), given.pop("output", None)
        if out is not None and isinstance(out, type | str | np.dtype):
            refuse(f"ndimage.{name} with a dtype for output", "Cast the result instead.")
        if not holds_tensor(given[parameter]):
            return store(out, x * original(np.ones(x.shape, x.dtype), **given))
        if exponent is None:
            refuse(f"The {parameter} of ndimage.{name}")
        call_for_errors(original, np.ones((1,) * x.ndim), **given)
        n, y = given.get("n", -1), x
        for axis, value in enumerate(each(given[parameter], x.ndim)):
            is_real = n >= 0 and axis == given.get("axis", -1) % x.ndim
            f = np.arange(x.shape[axis]) / n if is_real else np.fft.fftfreq(x.shape[axis])
            y = y * np.exp(exponent(2 * np.pi * f, value)).reshape(-1, *[1] * (x.ndim - 1 - axis))
        return store(out, cast(y, original(np.ones(1, x.dtype), 1.0).dtype))


_in_frequency("fourier_gaussian", "sigma", lambda omega, sigma: -((omega * sigma) ** 2) / 2)
_in_frequency("fourier_shift", "shift", lambda omega, shift: -1j * omega * shift)
_in_frequency("fourier_uniform", "size")
_in_frequency("fourier_ellipsoid", "size")
