"""The functions of `numpy.polynomial`, written once for all six of its bases.

That package is slow to import, so this module is loaded only when it is first needed.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.polynomial import (
    chebyshev,
    hermite,
    hermite_e,
    laguerre,
    legendre,
    polynomial,
    polyutils,
)

from tape.backends import Array
from tape.core.tensor import Tensor
from tape.ops.arrays import asarray, cast, operand
from tape.ops.dispatch import Function, call_constant, implements
from tape.ops.manipulation.joining import padded
from tape.ops.polynomial import bases
from tape.ops.polynomial.bases import POWERS, Basis, as_floats
from tape.ops.values import complain_if


@implements(polyutils.as_series)
def as_series(alist: Any, trim: bool = True) -> list[Array]:
    series = [as_floats(c) for c in alist]
    if any(c.ndim != 1 or not c.size for c in series):
        shapes = [c.shape for c in series]
        raise ValueError(f"Coefficient arrays must be 1-d and not empty, but have shapes {shapes}")
    dtype = np.result_type(*[c.dtype for c in series])
    return [cast(bases.trimmed(c) if trim else c, dtype).copy() for c in series]


@implements(polyutils.trimcoef)
def trimcoef(c: Any, tol: Any = 0) -> Array:
    (c,) = as_series([c])
    kept = call_constant(polyutils.trimcoef, c, tol)
    return np.where(np.any(kept), c[: len(kept)], kept)


@implements(polyutils.getdomain)
def getdomain(x: Any) -> Array:
    (x,) = as_series([x], trim=False)
    if x.dtype.kind == "c":
        return cast(getdomain(x.real) + 1j * getdomain(x.imag), np.complex128)
    return np.stack([np.min(x), np.max(x)])


def _argument(x: Any) -> Any:
    """What a series is evaluated at: numbers, or another polynomial."""
    return asarray(x) if isinstance(x, tuple | list | range) else x


def _against(x: Any, c: Any, tensor: bool) -> Array:
    """`c`, with an axis of length 1 for each of those of `x` if every series meets every point."""
    c = as_floats(c)
    spread = tensor and c.ndim > 1 and isinstance(x, Tensor | np.ndarray)
    return c[(..., *[None] * x.ndim)] if spread else c


@implements(polyutils.mapdomain)
def mapdomain(x: Any, old: Any, new: Any) -> Any:
    offset, scale = polyutils.mapparms(old, new)
    return _argument(x) * scale + offset


@implements(polynomial.polyvalfromroots)
def polyvalfromroots(x: Any, r: Any, tensor: bool = True) -> Array:
    x, r = operand(x), as_floats(r)
    if not tensor and np.ndim(x) >= r.ndim:
        raise ValueError("x.ndim must be < r.ndim when tensor == False")
    return np.prod(x - (r[(..., *[None] * np.ndim(x))] if tensor else r), axis=0)


def _count(value: Any, name: str) -> int:
    if (count := operator.index(value)) < 0:
        raise ValueError(f"{name} must be non-negative")
    return count


def _points(coordinates: Sequence[Any]) -> list[Array]:
    points = [asarray(x) for x in coordinates]
    if len({x.shape for x in points}) > 1:
        raise ValueError(f"ordinates are incompatible: {[x.shape for x in points]}")
    return points


@dataclass(frozen=True)
class Family:
    """One of NumPy's modules. Each public method stands in for the function `prefix + name`."""

    module: ModuleType
    prefix: str
    basis: Basis

    def _numpys(self, name: str) -> Function:
        function: Function = getattr(self.module, self.prefix + name)
        return function

    def val(self, x: Any, c: Any, tensor: bool = True) -> Any:
        x = _argument(x)
        return self.basis.value(x, _against(x, c, tensor))

    def _val_nd(self, coordinates: Sequence[Any], c: Any) -> Array:
        for i, x in enumerate(_points(coordinates)):
            c = self.val(x, c, tensor=i == 0)
        return c

    def val2d(self, x: Any, y: Any, c: Any) -> Array:
        return self._val_nd((x, y), c)

    def val3d(self, x: Any, y: Any, z: Any, c: Any) -> Array:
        return self._val_nd((x, y, z), c)

    def grid2d(self, x: Any, y: Any, c: Any) -> Array:
        return self.val(y, self.val(x, c))

    def grid3d(self, x: Any, y: Any, z: Any, c: Any) -> Array:
        return self.val(z, self.grid2d(x, y, c))

    def vander(self, x: Any, deg: Any) -> Array:
        return np.moveaxis(self.basis.vander(as_floats(x), _count(deg, "deg") + 1), 0, -1)

    def _vander_nd(self, coordinates: Sequence[Any], deg: Any) -> Array:
        def outer(u: Array, v: Array) -> Array:
            size = u.shape[-1] * v.shape[-1]
            return (u[..., :, None] * v[..., None, :]).reshape(*u.shape[:-1], size)

        pairs = zip(_points(coordinates), deg, strict=True)
        return functools.reduce(outer, [self.vander(x, n) for x, n in pairs])

    def vander2d(self, x: Any, y: Any, deg: Any) -> Array:
        return self._vander_nd((x, y), deg)

    def vander3d(self, x: Any, y: Any, z: Any, deg: Any) -> Array:
        return self._vander_nd((x, y, z), deg)

    def line(self, off: Any, scl: Any) -> Array:
        return POWERS.convert(as_floats([off, scl]), self.basis)

    def add(self, c1: Any, c2: Any) -> Array:
        return bases.combine(np.add, *as_series([c1, c2]))

    def sub(self, c1: Any, c2: Any) -> Array:
        return bases.combine(np.subtract, *as_series([c1, c2]))

    def mulx(self, c: Any) -> Array:
        (c,) = as_series([c])
        return self.basis.times_x(padded(c, len(c) + 1))

    def mul(self, c1: Any, c2: Any) -> Array:
        return self.basis.multiply(*as_series([c1, c2]))

    def div(self, c1: Any, c2: Any) -> tuple[Array, Array]:
        c1, c2 = as_series([c1, c2])
        complain_if(c2[-1] == 0, ZeroDivisionError("the divisor's highest coefficient is zero"))
        return self.basis.divide(c1, c2)

    def pow(self, c: Any, pow: Any, maxpower: Any = ...) -> Array:
        self._numpys("pow")([1], pow, *[] if maxpower is ... else [maxpower])  # for its errors
        (c,) = as_series([c])
        return functools.reduce(self.basis.multiply, [c] * int(pow), np.ones(1, c.dtype))

    def _linear(self, name: str, c: Array) -> Array:
        """Apply a linear function of NumPy's down the first axis, by way of its matrix."""
        identity = np.eye(len(c), dtype=c.real.dtype)
        return np.tensordot(self._numpys(name)(identity), c, 1)

    def der(self, c: Any, m: Any = 1, scl: Any = 1, axis: Any = 0) -> Array:
        c = np.moveaxis(as_floats(c).copy(), axis, 0)
        for _ in range(_count(m, "The order of derivation")):
            c = self._linear("der", cast(c * scl, c.dtype))
        return np.moveaxis(c, 0, axis)

    def int(
        self, c: Any, m: Any = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: Any = 0
    ) -> Array:
        constants, m = list(k) if np.iterable(k) else [k], _count(m, "The order of integration")
        if len(constants) > m:
            raise ValueError("Too many integration constants")
        if np.ndim(lbnd) or np.ndim(scl):
            raise ValueError("lbnd and scl must be scalars.")
        c = np.moveaxis(as_floats(c).copy(), axis, 0)
        for constant in constants + [0] * (m - len(constants)):
            c = self._linear("int", cast(c * scl, c.dtype))
            lowest = c[:1] + (operand(constant) - self.val(lbnd, c))
            c = np.concatenate([cast(lowest, c.dtype), c[1:]])
        return np.moveaxis(c, 0, axis)

    def fromroots(self, roots: Any) -> Array:
        return self.basis.from_roots(*as_series([roots], trim=False)) if len(roots) else np.ones(1)

    def roots(self, c: Any) -> Array:
        return bases.series_roots(*as_series([c]), basis=self.basis, solver=self._numpys("roots"))

    def fit(
        self, x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None
    ) -> Any:
        deg = np.asarray(deg)
        if deg.ndim > 1 or deg.dtype.kind not in "iu" or not deg.size:
            raise TypeError("deg must be an int or non-empty 1-D array of int")
        _count(deg.min(), "deg")
        degrees = np.sort(deg) if deg.ndim else np.arange(deg + 1)
        top = degrees[-1]
        c, _, report = bases.fit(lambda at: self.vander(at, top)[:, degrees], x, y, w, rcond)
        if deg.ndim:
            c = np.eye(top + 1, dtype=c.dtype)[:, degrees] @ c
        if full:
            return c, report
        poor = np.exceptions.RankWarning("The fit may be poorly conditioned")
        complain_if(report[1] != len(degrees), poor)
        return c

    def _to_powers(self, c: Any) -> Array:
        return self.basis.convert(as_series([c])[0], POWERS)

    def _from_powers(self, pol: Any) -> Array:
        return POWERS.convert(as_series([pol])[0], self.basis)

    def _register(self) -> None:
        for name in vars(Family):
            if not name.startswith("_"):
                implements(self._numpys(name))(getattr(self, name))
        if self.basis is not POWERS:
            implements(self._numpys("2poly"))(self._to_powers)
            implements(getattr(self.module, f"poly2{self.prefix}"))(self._from_powers)


# The recurrences are those of Abramowitz and Stegun, table 22.7.
FAMILIES = (
    Family(polynomial, "poly", POWERS),
    Family(chebyshev, "cheb", Basis(lambda k: (2, 0, 1) if k else (1, 0, 0))),
    Family(legendre, "leg", Basis(lambda k: ((2 * k + 1) / (k + 1), 0, k / (k + 1)))),
    Family(hermite, "herm", Basis(lambda k: (2, 0, 2 * k))),
    Family(hermite_e, "herme", Basis(lambda k: (1, 0, k))),
    Family(laguerre, "lag", Basis(lambda k: (-1 / (k + 1), (2 * k + 1) / (k + 1), k / (k + 1)))),
)

for _family in FAMILIES:
    _family._register()
