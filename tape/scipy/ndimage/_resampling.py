"""`map_coordinates`, and the transforms that are built on it. An image is a cardinal spline."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.special

from tape.backends import Array
from tape.interop.unsupported import values_of
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import holds_tensor
from tape.ops.signal import images
from tape.scipy._stencils import Stencil, along_axis, at_points, widened
from tape.scipy._twins import constant, doubles, is_tracked, refuse
from tape.scipy.ndimage._images import each, extended, folded, image_function

_MARGIN = 12
"""How far SciPy continues an image, in the modes for which its prefilter has no exact form."""


@image_function(scipy.ndimage.spline_filter1d)
def spline_filter1d(x: Array, order: int, axis: int, mode: str) -> Array:
    if order < 2:
        return x
    return images.prefilter(x, axis=axis % x.ndim, order=order, mode=mode, transposed=False)


@image_function(scipy.ndimage.spline_filter)
def spline_filter(x: Array, order: int, mode: str) -> Array:
    for axis in range(x.ndim):
        x = spline_filter1d(x, order, axis, mode)
    return x


@functools.cache
def _polynomials(order: int) -> Array:
    """Each tap's weight as a polynomial in the position within a cell, the highest power first."""
    table = np.zeros((order + 1, order + 1, 1))
    for power, tap, j in np.ndindex(order + 1, order + 1, order + 1):
        if j <= order - tap:  # The B-spline is a sum of truncated powers.
            term = (-1) ** j * math.comb(order + 1, j) * math.comb(order, power)
            table[order - power, tap] += term * (order - tap - j) ** (order - power)
    return table / math.factorial(order)


def _cells(x: Array, n: int, order: int, mode: str) -> tuple[Array, Array, Array, Array]:
    """For coordinates on an axis of `n` samples, the cells' starts and the samples around them.

    The third result says which of those samples count, and the last which points are outside.
    """
    outside = ~np.isfinite(x) | (((x < 0) | (x > n - 1)) & (mode == "constant"))
    x = np.where(outside, 0, x)
    if not order:  # SciPy knows best which sample is the nearest at a tie.
        nearest = scipy.ndimage.map_coordinates(np.arange(n), x[None], None, 0, mode, -1)[None]
        return x.copy(), np.maximum(nearest, 0), nearest >= 0, outside
    moved = x
    if mode == "wrap":  # The last sample and the first stand at the same place.
        period = max(n - 1, 1)
        turns = np.where(x < 0, np.trunc(-x / period) + 1, -np.trunc(x / period) * (x > n - 1))
        moved = x + turns * period
    half = 0 if order % 2 else 0.5
    cell = np.floor(moved + half)
    index = cell.astype(np.intp) + (np.arange(order + 1) - order // 2)[:, None]
    counts = ((index >= 0) & (index < n)) | (mode != "grid-constant")
    index = folded(index, n, "mirror" if mode in ("constant", "wrap") else mode)
    return cell - half + (x - moved), index, counts, outside


class _Spline:
    """An image as a function of coordinates along its first `rank` axes."""

    def __init__(
        self, x: Array, rank: int, order: int, mode: str, cval: Any, prefilter: bool
    ) -> None:
        self.order, self.mode, self.margin = order, mode, 0
        x = doubles(x)
        self.cval = cast(asarray(cval), x.dtype)
        if prefilter and order > 1:
            self.margin = _MARGIN * (mode in ("nearest", "grid-constant"))
            for axis in range(rank):
                x = extended(x, axis, self.margin, self.margin, mode, cval)
            for axis in range(rank):
                x = spline_filter1d(x, order, axis, mode)
        self.coefficients = x

    def _stencil(self, axis: int, x: Array) -> tuple[Stencil, Array, Array]:
        """The stencil, the share of its weight that falls in the image, and who is outside."""
        x = doubles(x) + self.margin
        n = self.coefficients.shape[axis]
        start, index, counts, outside = constant(_cells, x, n, self.order, self.mode)
        fraction, (weights, *rest) = x - start, _polynomials(self.order)
        for coefficient in rest:
            weights = weights * fraction + coefficient
        weights = np.broadcast_to(weights, index.shape)
        if self.mode != "grid-constant":
            return Stencil(index, weights), None, outside
        weights = np.where(counts, weights, 0)
        return Stencil(index, weights), np.sum(weights, 0), outside

    def _filled(self, y: Array, shares: Sequence[Array], outside: Sequence[Array]) -> Array:
        if self.mode == "grid-constant":
            return y + (1 - widened(math.prod(shares), y.ndim)) * self.cval
        if self.mode != "constant":
            return y
        return np.where(widened(functools.reduce(np.logical_or, outside), y.ndim), self.cval, y)

    def at(self, coordinates: Array) -> Array:
        flat = coordinates.reshape(len(coordinates), -1)
        stencils, shares, outside = zip(*map(self._stencil, range(len(flat)), flat), strict=True)
        y = self._filled(at_points(self.coefficients, stencils), shares, outside)
        return y.reshape(coordinates.shape[1:] + y.shape[1:])

    def on_grid(self, coordinates: Sequence[Array]) -> Array:
        """The values at every combination of one coordinate for each axis."""
        y, shares, outside = self.coefficients, [], []
        for axis, x in enumerate(coordinates):
            stencil, share, beyond = self._stencil(axis, x)
            y, shape = along_axis(y, stencil, axis), (*[1] * axis, -1)
            shares.append(None if share is None else widened(share.reshape(shape), y.ndim))
            outside.append(widened(beyond.reshape(shape), y.ndim))
        return self._filled(y, shares, outside)


@image_function(scipy.ndimage.map_coordinates)
def map_coordinates(x: Array, coordinates: Any, **options: Any) -> Array:
    return _Spline(x, x.ndim, **options).at(doubles(coordinates))


def _affine(matrix: Array, offset: Array, shape: Sequence[int]) -> Array:
    """The coordinates of each pixel, added up in SciPy's order so that edges fall the same way."""
    total = widened(offset, len(shape) + 1)
    for axis, index in enumerate(np.indices(shape, sparse=True)):
        total = total + widened(matrix[:, axis], len(shape) + 1) * index
    return total


@image_function(scipy.ndimage.affine_transform)
def affine_transform(
    x: Array, matrix: Any, offset: Any, output_shape: Any, **options: Any
) -> Array:
    matrix, rank, spline = doubles(matrix), x.ndim, _Spline(x, x.ndim, **options)
    shape, offset = x.shape if output_shape is None else output_shape, doubles(each(offset, rank))
    if matrix.ndim == 1:
        axes = zip(shape, matrix, offset, strict=True)
        return spline.on_grid([(np.arange(n) + start / step) * step for n, step, start in axes])
    if matrix.shape[1] == rank + 1:
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    return spline.at(_affine(matrix, offset, shape))


@image_function(scipy.ndimage.shift)
def shift(x: Array, shift: Any, **options: Any) -> Array:
    axes = zip(x.shape, each(shift, x.ndim), strict=True)
    return _Spline(x, x.ndim, **options).on_grid([np.arange(n) - by for n, by in axes])


@image_function(scipy.ndimage.zoom)
def zoom(x: Array, zoom: Any, grid_mode: bool, **options: Any) -> Array:
    if is_tracked(zoom):
        refuse("The factor of ndimage.zoom, which only sets a shape,", "Use affine_transform.")
    factors, coordinates = each(values_of(zoom), x.ndim), []
    if options["prefilter"] and all(factor == 1 for factor in factors):
        return x
    for n, factor in zip(x.shape, factors, strict=True):
        m = round(n * float(factor))
        if grid_mode:
            coordinates.append((np.arange(m) + 0.5) * (n / max(m, 1)) - 0.5)
        else:
            coordinates.append(np.arange(m) * ((n - 1) / (m - 1) if m > 1 else 1))
    return _Spline(x, x.ndim, **options).on_grid(coordinates)


@image_function(scipy.ndimage.rotate)
def rotate(x: Array, angle: Any, axes: Any, reshape: bool, **options: Any) -> Array:
    axes = sorted(int(axis) % x.ndim for axis in axes)
    x = np.moveaxis(x, axes, (0, 1))
    cos, sin = constant(lambda a: (scipy.special.cosdg(a), scipy.special.sindg(a)), doubles(angle))
    if holds_tensor(angle):  # A turn by zero, which carries the derivatives and keeps the values.
        turn = np.radians(doubles(angle) - constant(np.float64, angle))
        cos, sin = cos * np.cos(turn) - sin * np.sin(turn), sin * np.cos(turn) + cos * np.sin(turn)
    matrix, old = doubles([[cos, sin], [-sin, cos]]), np.array(x.shape[:2])
    new = old
    if reshape:
        new = values_of(constant(lambda m: (abs(m) @ old + 0.5).astype(int), matrix))
    offset = (old - 1) / 2 - matrix @ ((new - 1) / 2)
    y = _Spline(x, 2, **options).at(_affine(matrix, offset, new.tolist()))
    return np.moveaxis(y, (0, 1), axes)
