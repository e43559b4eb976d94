"""Interpolation by radial basis functions."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.interpolate
import scipy.spatial

from tape.backends import Array
from tape.ops.manipulation.indexing import read
from tape.scipy._twins import Twin, builds, constant, doubles, refuse


def _singular(kernel: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A kernel that is zero at zero, where its formula cannot be differentiated."""
    return lambda s: np.where(s == 0, 0.0, kernel(np.where(s == 0, 1.0, s)))


_KERNELS: dict[str, tuple[Callable[[Array], Array], int]] = {
    "linear": (_singular(lambda s: -np.sqrt(s)), 0),
    "thin_plate_spline": (_singular(lambda s: s * np.log(s) / 2), 1),
    "cubic": (_singular(lambda s: s**1.5), 1),
    "quintic": (_singular(lambda s: -(s**2.5)), 2),
    "multiquadric": (lambda s: -np.sqrt(1 + s), 0),
    "inverse_multiquadric": (lambda s: 1 / np.sqrt(1 + s), 0),
    "inverse_quadratic": (lambda s: 1 / (1 + s), 0),
    "gaussian": (lambda s: np.exp(-s), 0),
}
"""Each kernel as a function of the squared distance, and the default degree of its polynomial."""


def _squared_distances(x: Array, y: Array) -> Array:
    return np.sum((x[..., :, None, :] - y[..., None, :, :]) ** 2, -1)


def _box(y: Array) -> tuple[Array, Array]:
    """The centre and half-widths of the points' box, which keep the polynomials well scaled."""
    low, high = y.min(-2, keepdims=True), y.max(-2, keepdims=True)
    return (low + high) / 2, np.where(high > low, (high - low) / 2, 1)


class Radial(Twin):
    original = scipy.interpolate.RBFInterpolator

    def __init__(
        self,
        y: Any,
        d: Any,
        neighbors: int | None = None,
        smoothing: Any = 0.0,
        kernel: str = "thin_plate_spline",
        epsilon: Any = None,
        degree: int | None = None,
    ) -> None:
        self.y, d, self.kernel = doubles(y).copy(), doubles(d), kernel.lower()
        self.d, self.d_shape = d.reshape(len(d), -1).copy(), d.shape[1:]
        self.neighbors = neighbors and min(int(neighbors), len(d))
        self.smoothing = np.broadcast_to(doubles(smoothing), len(d))
        self.epsilon = 1.0 if epsilon is None else epsilon
        degree, rank = _KERNELS[self.kernel][1] if degree is None else degree, self.y.shape[1]
        factors = [
            itertools.combinations_with_replacement(range(rank), n) for n in range(degree + 1)
        ]
        powers = [[term.count(i) for i in range(rank)] for term in itertools.chain(*factors)]
        self.powers = np.array(powers, int).reshape(-1, rank)
        if neighbors is None:
            self._fitted = self._fit(self.y, self.d, self.smoothing)

    @classmethod
    def of(cls, plain: Any) -> "Radial":
        twin = cls.__new__(cls)
        for name in "y d_shape neighbors smoothing kernel epsilon powers".split():
            setattr(twin, name, getattr(plain, name))
        twin.d = plain.d.view(plain.d_dtype)
        if plain.neighbors is None:
            c = np.ascontiguousarray(plain._coeffs).view(plain.d_dtype)
            twin._fitted = c, (plain._shift, plain._scale)
        return twin

    def _design(self, x: Array, y: Array, box: tuple[Array, Array]) -> Array:
        """The kernel about each of `y`, and then each monomial, at the points `x`."""
        columns = [_KERNELS[self.kernel][0](_squared_distances(x, y) * self.epsilon**2)]
        x = (x - box[0]) / box[1]
        for powers in self.powers:
            term = np.ones((*x.shape[:-1], 1))
            for i in np.repeat(np.arange(len(powers)), powers).tolist():
                term = term * x[..., i : i + 1]
            columns.append(term)
        return np.concatenate(columns, -1)

    def _fit(self, y: Array, d: Array, smoothing: Array) -> tuple[Array, tuple[Array, Array]]:
        """The coefficients, which are orthogonal to the monomials. Leading axes are a batch."""
        (*batch, n, _), extra, box = y.shape, len(self.powers), constant(_box, y)
        top = self._design(y, y, box) + smoothing[..., None] * np.eye(n, n + extra)
        bottom = np.concatenate([top[..., n:].mT, np.zeros((*batch, extra, extra))], -1)
        targets = np.concatenate([d, np.zeros((*batch, extra, d.shape[-1]))], -2)
        return np.linalg.solve(np.concatenate([top, bottom], -2), targets), box

    def __call__(self, x: Any) -> Array:
        x, y, count = doubles(x), self.y, self.neighbors
        if x.ndim != 2 or x.shape[1] != y.shape[1]:
            raise ValueError(f"`x` must be a 2-dimensional array with {y.shape[1]} columns.")
        if count is None:
            c, box = self._fitted
            return (self._design(x, y, box) @ c).reshape(len(x), *self.d_shape)
        ranks = list(range(1, count + 1))
        near = constant(lambda y, x: scipy.spatial.cKDTree(y).query(x, ranks)[1], y, x)
        y = read(y, near)
        c, box = self._fit(y, read(self.d, near), read(self.smoothing, near))
        return (self._design(x[:, None], y, box) @ c).reshape(len(x), *self.d_shape)


builds(scipy.interpolate.RBFInterpolator, Radial)(Radial)

_LEGACY_KERNELS = {
    "multiquadric": ("multiquadric", -1, True),
    "inverse": ("inverse_multiquadric", 1, True),
    "inverse_multiquadric": ("inverse_multiquadric", 1, True),
    "gaussian": ("gaussian", 1, True),
    "linear": ("linear", -1, False),
    "cubic": ("cubic", 1, False),
    "quintic": ("quintic", -1, False),
    "thin_plate": ("thin_plate_spline", 1, False),
}
"""For each function of `Rbf`: the kernel, its sign, and whether epsilon scales the distance."""


class LegacyRadial(Twin):
    original = scipy.interpolate.Rbf

    def __init__(
        self,
        *args: Any,
        function: Any = "multiquadric",
        epsilon: Any = None,
        smooth: Any = 0.0,
        norm: Any = "euclidean",
        mode: str = "1-D",
    ) -> None:
        self.xi = np.stack([doubles(x).ravel() for x in args[:-1]])
        self.function, self.norm, self.epsilon = function, norm, epsilon
        count = self.xi.shape[1]
        if epsilon is None:  # The mean spacing of the points in their bounding box.
            edges = np.ptp(self.xi, axis=1)
            volume = np.prod(np.where(edges > 0, edges, 1))
            self.epsilon = (volume / count) ** (1 / np.sum(edges > 0))
        values = doubles(args[-1]).ravel() if mode == "1-D" else doubles(args[-1])
        self.nodes = np.linalg.solve(self._design(self.xi) - smooth * np.eye(count), values)

    @classmethod
    def of(cls, plain: Any) -> "LegacyRadial":
        twin = cls.__new__(cls)
        for name in ("xi", "function", "norm", "epsilon", "nodes"):
            setattr(twin, name, getattr(plain, name))
        return twin

    def _design(self, x: Array) -> Array:
        if self.function not in _LEGACY_KERNELS or self.norm != "euclidean":
            refuse(f"Rbf with function={self.function!r} and norm={self.norm!r}")
        name, sign, is_scaled = _LEGACY_KERNELS[self.function]
        squares = _squared_distances(x.T, self.xi.T)
        return sign * _KERNELS[name][0](squares / self.epsilon**2 if is_scaled else squares)

    def __call__(self, *args: Any) -> Array:
        x = np.stack([doubles(x) for x in args])
        y = self._design(x.reshape(len(x), -1)) @ self.nodes
        return y.reshape(x.shape[1:] + y.shape[1:])


builds(scipy.interpolate.Rbf, LegacyRadial)(LegacyRadial)
