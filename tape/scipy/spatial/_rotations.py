"""`Rotation` and `Slerp`. SciPy checks the arguments, and settles signs, branches and shapes."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import transform

from tape.backends import Array
from tape.errors import NoGradientError
from tape.ops.manipulation.indexing import read
from tape.ops.values import complain_if, with_value
from tape.scipy._twins import Twin, builds, constant, doubles, is_tracked, refuse
from tape.scipy.spatial import _quaternions as quaternions

_Plain = transform.Rotation


def _made(constructor: str, *args: Any, **kwargs: Any) -> Array:
    """The quaternions that one of SciPy's constructors gives."""

    def make(*args: Any) -> Array:
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in args]  # It wants to write.
        return getattr(_Plain, constructor)(*copies, **kwargs).as_quat()

    return constant(make, *args)


def _turns(axes: Array, angles: Array, intrinsic: bool, degrees: bool) -> "Rotation":
    """One turn after another, about the unit vectors `axes`."""
    halves = angles[..., None] * (np.pi / 360 if degrees else 0.5)
    turns = list(np.moveaxis(np.concatenate([np.sin(halves) * axes, np.cos(halves)], -1), -2, 0))
    return Rotation(functools.reduce(quaternions.multiply, turns if intrinsic else turns[::-1]))


class Rotation(Twin):
    original = _Plain

    def __init__(self, q: Array) -> None:
        self._q = q

    @classmethod
    def of(cls, plain: Any) -> "Rotation":
        return plain if isinstance(plain, Rotation) else cls(plain.as_quat())

    def _asked(self, method: str, *args: Any, **kwargs: Any) -> Array:
        """The result of one of SciPy's methods, as a constant."""

        def ask(q: Array, *args: Any) -> Array:
            result = getattr(_Plain(q.copy(), normalize=False), method)(*args, **kwargs)
            return result.as_quat() if isinstance(result, _Plain) else np.asarray(result)

        return constant(ask, self._q, *args)

    @staticmethod
    def from_quat(quat: Any, *, scalar_first: bool = False) -> "Rotation":
        _made("from_quat", quat := doubles(quat))
        return rotation(quat, scalar_first=scalar_first)

    @staticmethod
    def from_rotvec(rotvec: Any, degrees: bool = False) -> "Rotation":
        if (v := doubles(rotvec)).shape[-1:] != (3,):
            raise ValueError(f"Expected `rot_vec` to have shape (..., 3), got {v.shape}")
        return Rotation(quaternions.from_rotvec(np.radians(v) if degrees else v))

    @staticmethod
    def from_matrix(matrix: Any, **options: Any) -> "Rotation":
        found = _made("from_matrix", matrix := doubles(matrix), **options)
        return Rotation(quaternions.maximizer(quaternions.alignment(matrix), found))

    @staticmethod
    def from_euler(seq: str, angles: Any, degrees: bool = False) -> "Rotation":
        angles = doubles(angles)
        shape = _Plain.from_euler(seq, np.zeros(angles.shape)).as_quat().shape[:-1]
        axes = np.eye(3)[["xyz".index(name) for name in seq.lower()]]
        return _turns(axes, angles.reshape(*shape, len(seq)), seq.isupper(), degrees)

    @staticmethod
    def from_davenport(axes: Any, order: str, angles: Any, degrees: bool = False) -> "Rotation":
        axes, angles = doubles(axes), doubles(angles)
        shape = _made("from_davenport", axes, order, angles).shape[:-1]
        axes = quaternions.normalized(np.atleast_2d(axes))
        return _turns(axes, angles.reshape(*shape, -1), order.startswith("i"), degrees)

    @staticmethod
    def from_mrp(mrp: Any) -> "Rotation":
        _made("from_mrp", p := doubles(mrp))
        s = np.sum(p * p, -1, keepdims=True)
        return Rotation(np.concatenate([2 * p, 1 - s], -1) / (1 + s))

    @staticmethod
    def concatenate(rotations: Any) -> "Rotation":
        if isinstance(rotations, Rotation):
            return Rotation(rotations._q)
        return Rotation(np.concatenate([np.atleast_2d(Rotation.of(r)._q) for r in rotations]))

    @staticmethod
    def align_vectors(
        a: Any, b: Any, weights: Any = None, return_sensitivity: bool = False
    ) -> tuple["Rotation", Array]:
        if return_sensitivity:
            refuse("Rotation.align_vectors with return_sensitivity")
        a, b = np.atleast_2d(doubles(a)), np.atleast_2d(doubles(b))
        w = np.ones(len(a)) if weights is None else doubles(weights)

        def align(*arrays: Array) -> tuple[Array, Array]:
            best, distance = _Plain.align_vectors(*(x.copy() for x in arrays))
            return best.as_quat(), np.float64(distance)

        found, distance = constant(align, a, b, w)
        if len(a) == 1:  # The shortest turn is twice the one to the bisector.
            u, v = quaternions.normalized(a[0]), quaternions.normalized(b[0])
            q = quaternions.normalized(np.concatenate([np.cross(v, u), 1 + (u @ v)[None]]))
            return Rotation(with_value(q * np.sign(q @ found), found)), distance
        error = NoGradientError(
            "Rotation.align_vectors has no derivative rule for infinite weights."
        )
        complain_if(np.isinf(w), error)
        best = Rotation(quaternions.maximizer(quaternions.alignment(a.T * w @ b), found))
        return best, np.linalg.norm((a - best.apply(b)) * np.sqrt(w)[:, None])

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Array:
        q = self._q
        if canonical:
            q = q * constant(_canonical_signs, q)
        return np.roll(q, 1, -1) if scalar_first else q.copy()

    def as_matrix(self) -> Array:
        return quaternions.to_matrix(self._q)

    def as_rotvec(self, degrees: bool = False) -> Array:
        v = quaternions.to_rotvec(self.as_quat(canonical=True))
        return np.degrees(v) if degrees else v

    def as_mrp(self) -> Array:
        q = np.where(self._q[..., 3:] < 0, -self._q, self._q)
        return q[..., :3] / (1 + q[..., 3:])

    def as_euler(self, seq: str, degrees: bool = False, **options: Any) -> Array:
        value, step = self._asked("as_euler", seq, degrees, **options), 1 if seq.isupper() else -1
        if not is_tracked(self):
            return value
        axes = ["xyz".index(name) for name in seq.lower()[::step]]
        angles, margin = quaternions.euler_angles(self.as_matrix(), axes)
        error = NoGradientError(
            "Rotation.as_euler has no derivative at gimbal lock. Use another sequence of axes, "
            "or as_rotvec."
        )
        complain_if(margin < 1e-7, error)
        return with_value((np.degrees(angles) if degrees else angles)[..., ::step], value)

    def apply(self, vectors: Any, inverse: bool = False) -> Array:
        v, matrix = doubles(vectors), self.as_matrix()
        if v.shape[-1:] != (3,):
            raise ValueError(f"Expected input of shape (..., 3), got {v.shape}.")
        matrix = matrix if inverse else matrix.mT
        return v @ matrix if self.single else (v[..., None, :] @ matrix)[..., 0, :]

    def inv(self) -> "Rotation":
        return Rotation(self._q * quaternions.CONJUGATE)

    def magnitude(self) -> Array:
        return np.linalg.norm(self.as_rotvec(), axis=-1)

    def approx_equal(self, other: Any, atol: Any = None, degrees: bool = False) -> Array:
        def compare(p: Array, q: Array) -> Array:
            return np.asarray(_Plain(p.copy()).approx_equal(_Plain(q.copy()), atol, degrees))

        return constant(compare, self._q, Rotation.of(other)._q)[()]

    def mean(self, weights: Any = None, axis: Any = None) -> "Rotation":
        q, options = np.atleast_2d(self._q), {} if axis is None else {"axis": axis}
        w = np.ones(q.shape[:-1]) if weights is None else doubles(weights)
        axes = np.arange(q.ndim - 1)[slice(None) if axis is None else list(np.ravel(axis))]
        form = np.sum(w[..., None, None] * q[..., :, None] * q[..., None, :], tuple(axes.tolist()))
        return Rotation(quaternions.maximizer(form, Rotation(q)._asked("mean", w, **options)))

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Rotation | _Plain):
            return NotImplemented
        return Rotation(quaternions.multiply(self._q, Rotation.of(other)._q))

    def __rmul__(self, other: Any) -> Any:
        return Rotation.of(other) * self if isinstance(other, _Plain) else NotImplemented

    def __pow__(self, n: Any) -> "Rotation":
        if isinstance(n, int | float) and abs(n) == 1:
            return Rotation(self._q) if n == 1 else self.inv()
        return Rotation.from_rotvec(n * self.as_rotvec())

    @property
    def single(self) -> bool:
        return bool(self._q.ndim == 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._q.shape[:-1])

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(self._q)

    def __getitem__(self, indexer: Any) -> "Rotation":
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        return Rotation(read(self._q, indexer))

    def __iter__(self) -> Iterator["Rotation"]:
        return (self[i] for i in range(len(self)))


def _canonical_signs(q: Array) -> Array:
    """The sign of the first of w, x, y and z that is not zero."""
    q = np.roll(q, 1, -1)
    return np.sign(np.take_along_axis(q, np.argmax(q != 0, -1, keepdims=True), -1))


@builds(_Plain, Rotation, check=False)
def rotation(
    quat: Any, normalize: bool = True, copy: bool = True, scalar_first: bool = False
) -> Rotation:
    if (q := doubles(quat)).shape[-1:] != (4,):
        raise ValueError(f"Expected `quat` to have shape (..., 4), got {q.shape}.")
    q = np.roll(q, -1, -1) if scalar_first else q
    return Rotation(quaternions.normalized(q) if normalize else q.copy())


class Slerp(Twin):
    original = transform.Slerp

    def __init__(self, times: Array, rotations: Rotation, rotvecs: Array) -> None:
        self.times, self.rotations, self.rotvecs = times, rotations, rotvecs

    @classmethod
    def of(cls, plain: Any) -> "Slerp":
        return cls(plain.times, Rotation.of(plain.rotations), plain.rotvecs)

    def __call__(self, times: Any) -> Any:
        t, knots = doubles(times), self.times
        error = ValueError("Interpolation times must be within the range of the given times.")
        complain_if((t < knots[0]) | (t > knots[-1]), error)
        i = np.searchsorted(knots[1:-1], t)
        share = (t - read(knots, i)) / read(np.diff(knots), i)
        return self.rotations[i] * Rotation.from_rotvec(read(self.rotvecs, i) * share[..., None])


@builds(transform.Slerp, Slerp, check=False)
def slerp(times: Any, rotations: Any) -> Slerp:
    times, keys = doubles(times).copy(), Rotation.of(rotations)
    constant(lambda t, q: transform.Slerp(t, _Plain(q.copy())).times, times, keys._q)
    return Slerp(times, keys[:-1], (keys[:-1].inv() * keys[1:]).as_rotvec())
