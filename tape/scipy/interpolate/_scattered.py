"""Interpolation of scattered points. SciPy finds the simplices and the neighbours."""

import itertools
from typing import Any

import numpy as np
import scipy.interpolate
import scipy.spatial

from tape.backends import Array
from tape.ops.arrays import asarray, cast, inexact
from tape.ops.dispatch import holds_tensor
from tape.ops.manipulation.indexing import read
from tape.ops.values import with_value
from tape.scipy._stencils import Stencil, at_points, widened
from tape.scipy._twins import Twin, builds, constant, doubles, is_tracked, refuse, replaces
from tape.scipy.interpolate._classic import interp1d
from tape.scipy.interpolate._grids import as_points

_CUBIC_POWERS = np.array([p for p in itertools.product(range(4), repeat=3) if sum(p) == 3])
_CUBIC_NODES = 0.7 * _CUBIC_POWERS / 3 + 0.1
"""Ten points inside a triangle, in barycentric coordinates, whose values determine a cubic."""


def _cubic_terms(weights: Array) -> Array:
    factors = np.array([np.repeat(np.arange(3), powers) for powers in _CUBIC_POWERS]).T
    return weights[:, factors[0]] * weights[:, factors[1]] * weights[:, factors[2]]


def _barycentric(corners: Array, x: Array) -> Array:
    """The weights with which each simplex's corners average to its point of `x`."""
    edges = corners[:, 1:] - corners[:, :1]
    weights = np.linalg.solve(edges.mT, (x - corners[:, 0])[..., None])[..., 0]
    return np.concatenate([1 - np.sum(weights, 1, keepdims=True), weights], 1)


class Scattered(Twin):
    """Values at points. SciPy's object for the points is kept for as long as they are the same."""

    def __init__(self, points: Any, values: Any, rescale: bool, **options: Any) -> None:
        self._mesh = None
        if hasattr(points, "simplices"):
            self._mesh, points = getattr(points, "_plain", points), points.points
        elif isinstance(points, tuple):
            points = as_points(points, len(points))[0]
        points = doubles(points)
        self.offset: Array = 0.0
        self.scale: Array = 1.0
        if rescale:
            extent = np.ptp(points, axis=0)
            self.offset, self.scale = np.mean(points, 0), np.where(extent > 0, extent, 1)
        self.points = (points - self.offset) / self.scale
        self._values, self._options = inexact(asarray(values)).copy(), options

    @classmethod
    def of(cls, plain: Any) -> Any:
        values = plain.values
        if hasattr(plain, "tri"):
            values = values.reshape(len(values), *plain.values_shape)
            twin = cls(plain.tri, values, False, fill_value=plain.fill_value, plain=plain)
        else:
            twin = cls(plain.points, values, False)
            twin._mesh = plain.tree
        if plain.scale is not None:
            twin.offset, twin.scale = plain.offset, plain.scale
        return twin

    def _triangulation(self, points: Array) -> Any:
        mesh = self._mesh
        if mesh is None or not np.array_equal(mesh.points, points):
            mesh = self._mesh = scipy.spatial.Delaunay(points.copy())
        return mesh

    def _locate(self, points: Array, x: Array) -> tuple[Array, Array]:
        """The corners of the simplex that holds each of `x`, and whether there is none."""
        mesh = self._triangulation(points)
        found = mesh.find_simplex(x)
        spare = np.argmax(np.isfinite(mesh.transform[:, 0, 0]))  # One that is not degenerate.
        return mesh.simplices[np.where(found < 0, spare, found)], found < 0

    def _evaluate(self, x: Array, corners: Array) -> Array:
        weights = _barycentric(read(self.points, corners), x)
        return at_points(self._values, [Stencil(corners.T, weights.T)])

    def __call__(self, *args: Any) -> Array:
        x, shape = as_points(args, self.points.shape[1])
        x = (x - self.offset) / self.scale
        corners, outside = constant(self._locate, self.points, x)
        y = self._evaluate(x, corners)
        fill = cast(asarray(self._options["fill_value"]), y.dtype)
        return np.reshape(np.where(widened(outside, y.ndim), fill, y), shape + y.shape[1:])


class Linear(Scattered):
    original = scipy.interpolate.LinearNDInterpolator


class CloughTocher(Scattered):
    """The centroid splits each triangle in three, on each of which the interpolant is a cubic."""

    original = scipy.interpolate.CloughTocher2DInterpolator

    def _sample(self, points: Array, values: Array, x: Array, **options: Any) -> Array:
        return self.original(self._triangulation(points), values, **options)(x)

    def _at(self, x: Array) -> Array:
        """The values at constant points, which are linear in the data."""
        if (plain := self._options.get("plain")) is not None:
            scale, offset = self.scale, self.offset
            return constant(lambda x: plain(x * scale + offset), x)
        options = {name: self._options[name] for name in ("tol", "maxiter")}
        y = constant(self._sample, self.points, self._values, x, fill_value=0, **options)
        if not holds_tensor(self._values):
            return y
        units = np.eye(len(self.points))
        weights = constant(self._sample, self.points, units, x, fill_value=0, tol=1e-12)
        return with_value(np.tensordot(weights, self._values, 1), y)

    def _evaluate(self, x: Array, corners: Array) -> Array:
        if not holds_tensor(x):
            return self._at(x)

        def piece(points: Array, corners: Array, x: Array) -> Array:
            triangles = points[corners]
            farthest = np.argmin(_barycentric(triangles, x), 1)
            triangles[np.arange(len(x)), farthest] = triangles.mean(1)
            return triangles

        triangles = constant(piece, self.points, corners, x)
        samples = self._at(_CUBIC_NODES @ triangles)
        weights = _cubic_terms(_barycentric(triangles, x)) @ np.linalg.inv(
            _cubic_terms(_CUBIC_NODES)
        )
        return np.sum(widened(weights, samples.ndim) * samples, 1)


class Nearest(Scattered):
    original = scipy.interpolate.NearestNDInterpolator

    def __call__(self, *args: Any, **query_options: Any) -> Array:
        def search(points: Array, x: Array) -> Array:
            tree = self._mesh or scipy.spatial.cKDTree(points, **self._options)
            return tree.query(x, **query_options)[1]

        x, shape = as_points(args, self.points.shape[1])
        found = constant(search, self.points, (x - self.offset) / self.scale)
        y = doubles(read(self._values, found % len(self.points)))
        y = np.where(widened(found == len(self.points), y.ndim), np.nan, y)
        return y.reshape(shape + y.shape[1:])


def _check(points: Array, values: Array) -> None:
    if points.ndim != 2 or len(points) != len(values):
        raise ValueError("different number of values and points")


@builds(Linear.original, Linear, check=False)
def linear(points: Any, values: Any, fill_value: Any = np.nan, rescale: bool = False) -> Linear:
    result = Linear(points, values, rescale, fill_value=fill_value)
    _check(result.points, result._values)
    return result


@builds(CloughTocher.original, CloughTocher, check=False)
def clough_tocher(
    points: Any,
    values: Any,
    fill_value: Any = np.nan,
    tol: float = 1e-6,
    maxiter: int = 400,
    rescale: bool = False,
) -> CloughTocher:
    if is_tracked(points):
        refuse("The argument points of cubic scattered interpolation", "Use RBFInterpolator.")
    result = CloughTocher(points, values, rescale, fill_value=fill_value, tol=tol, maxiter=maxiter)
    _check(result.points, result._values)
    return result


@builds(Nearest.original, Nearest)
def nearest(x: Any, y: Any, rescale: bool = False, tree_options: Any = None) -> Nearest:
    return Nearest(x, y, rescale, **(tree_options or {}))


@replaces(scipy.interpolate.griddata)
def griddata(
    points: Any,
    values: Any,
    xi: Any,
    method: str = "linear",
    fill_value: Any = np.nan,
    rescale: bool = False,
) -> Array:
    if method not in ("nearest", "linear", "cubic"):
        raise ValueError(f"Unknown interpolation method {method!r}")
    points = as_points(points, len(points))[0] if isinstance(points, tuple) else doubles(points)
    if points.ndim == 1 or points.shape[-1] == 1:
        fill = "extrapolate" if method == "nearest" else fill_value
        table = interp1d(points.ravel(), values, method, 0, bounds_error=False, fill_value=fill)
        return table(xi[0] if isinstance(xi, tuple) else xi)
    if method == "nearest":
        return nearest(points, values, rescale)(xi)
    build = linear if method == "linear" else clough_tocher
    return build(points, values, fill_value, rescale=rescale)(xi)
