"""`LinearOperator`, for products that may take or give tracked values."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse.linalg

from tape.backends import HOST, Array
from tape.core import recording
from tape.core.modes.pauses import no_recording
from tape.core.tensor import Tensor, current
from tape.errors import NoGradientError
from tape.interop.stand_ins import isscalar
from tape.ops.arrays import asarray
from tape.ops.dispatch import Function
from tape.ops.math.elementwise import conj
from tape.scipy._black_box import plain
from tape.scipy.sparse._matrix import is_sparse
from tape.transforms.linearisation import Products

_Theirs: Any = scipy.sparse.linalg.LinearOperator


class _OperatorType(type):
    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return type.__call__(_FromFunctions if cls is LinearOperator else cls, *args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return type.__instancecheck__(_Theirs if cls is LinearOperator else cls, value)


class LinearOperator(_Theirs, metaclass=_OperatorType):  # type: ignore[misc]
    """SciPy's class, except that it leaves Tensors as they are. A subclass is written as usual."""

    __module__ = "tape.scipy.sparse.linalg"

    def _product(self, method: Function, x: Any, axis: int, is_vector: bool) -> Any:
        """Call `_matvec` or one of its relatives, which sum over this `axis`."""
        if is_sparse(x):
            return method(x)
        x, length = asarray(x), self.shape[axis]
        fits = x.shape[1:] in ((), (1,)) if is_vector else x.ndim == 2
        if not fits or x.shape[:1] != (length,):
            raise ValueError(f"dimension mismatch: {self.shape}, {x.shape}")
        y = asarray(method(x)).reshape(self.shape[1 - axis], *x.shape[1:])
        if isinstance(y, Tensor) and not isinstance(x, Tensor) and HOST.owns(current(y)):
            return y if recording.is_tracked(y) else np.array(y)  # SciPy's solvers need arrays.
        return y

    def matvec(self, x: Any) -> Any:
        return self._product(self._matvec, x, 1, is_vector=True)

    def rmatvec(self, x: Any) -> Any:
        return self._product(self._rmatvec, x, 0, is_vector=True)

    def matmat(self, X: Any) -> Any:
        return self._product(self._matmat, X, 1, is_vector=False)

    def rmatmat(self, X: Any) -> Any:
        return self._product(self._rmatmat, X, 0, is_vector=False)

    def dot(self, x: Any) -> Any:
        if isinstance(x, _Theirs):
            other = aslinearoperator(x)
            if self.shape[1] != other.shape[0]:
                raise ValueError(f"cannot multiply {self} and {x}: shape mismatch")
            return _combined(
                (self.shape[0], other.shape[1]),
                lambda v: self.dot(other.dot(v)),
                lambda v: other.H.dot(self.H.dot(v)),
                np.result_type(self.dtype, other.dtype),
            )
        if isscalar(x):
            dtype = np.result_type(self.dtype, getattr(x, "dtype", type(x)))
            return _combined(
                self.shape, lambda v: x * self.dot(v), lambda v: conj(x) * self.H.dot(v), dtype
            )
        x = x if is_sparse(x) else asarray(x)
        return self.matvec(x) if x.shape[1:] in ((), (1,)) else self.matmat(x)

    def __rmul__(self, x: Any) -> Any:
        if isscalar(x):
            return self.dot(x)
        if isinstance(x, _Theirs):
            return aslinearoperator(x).dot(self)
        return self.T.dot((x if is_sparse(x) else asarray(x)).T).T

    def __truediv__(self, x: Any) -> Any:
        if not isscalar(x):
            raise ValueError("Can only divide a linear operator by a scalar.")
        return self.dot(1.0 / x)

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __add__(self, x: Any) -> Any:
        if not isinstance(x, _Theirs):
            return NotImplemented
        if (other := aslinearoperator(x)).shape != self.shape:
            raise ValueError(f"cannot add {self} and {x}: shape mismatch")
        return _combined(
            self.shape,
            lambda v: self.dot(v) + other.dot(v),
            lambda v: self.H.dot(v) + other.H.dot(v),
            np.result_type(self.dtype, other.dtype),
        )

    __radd__ = __add__

    def __pow__(self, power: int) -> Any:
        if power < 1:
            return super().__pow__(power)
        return functools.reduce(LinearOperator.dot, [self] * power)

    def adjoint(self) -> Any:
        if type(self)._adjoint is not _Theirs._adjoint:
            return self._adjoint()
        return _FromFunctions(
            self.shape[::-1], self.rmatvec, self.matvec, self.rmatmat, self.dtype, self.matmat
        )

    def transpose(self) -> Any:
        if type(self)._transpose is not _Theirs._transpose:
            return self._transpose()
        ways = [lambda v, a=a: conj(a.dot(conj(v))) for a in (self.H, self)]
        return _combined(self.shape[::-1], ways[0], ways[1], self.dtype)

    H, T = property(adjoint), property(transpose)


class _FromFunctions(LinearOperator):
    def __init__(
        self,
        shape: Any,
        matvec: Function,
        rmatvec: Function | None = None,
        matmat: Function | None = None,
        dtype: Any = None,
        rmatmat: Function | None = None,
    ) -> None:
        super().__init__(dtype, shape)
        self.args: tuple[Any, ...] = ()
        self._functions = matvec, rmatvec, matmat, rmatmat
        if dtype is None:
            with no_recording():  # SciPy too finds it by a product with small integers.
                self.dtype = self.matvec(np.zeros(self.shape[1], np.int8)).dtype

    def _matvec(self, x: Array) -> Any:
        return self._functions[0](x)

    def _rmatvec(self, x: Array) -> Any:
        if self._functions[1] is None:
            raise NotImplementedError("rmatvec is not defined")
        return self._functions[1](x)

    def _matmat(self, x: Array) -> Any:
        return (self._functions[2] or super()._matmat)(x)

    def _rmatmat(self, x: Array) -> Any:
        return (self._functions[3] or super()._rmatmat)(x)


def _combined(shape: Any, times: Function, adjoint_times: Function, dtype: Any) -> _FromFunctions:
    """From functions that take both vectors and matrices."""
    return _FromFunctions(shape, times, adjoint_times, times, dtype, adjoint_times)


@functools.wraps(scipy.sparse.linalg.aslinearoperator)
def aslinearoperator(A: Any) -> Any:
    if type.__instancecheck__(LinearOperator, A):
        return A
    if not is_sparse(A) and not isinstance(A, np.ndarray | Tensor):
        # Its public methods would convert Tensors. These are the ones that a subclass writes.
        a = scipy.sparse.linalg.aslinearoperator(A)
        return _FromFunctions(a.shape, a._matvec, a._rmatvec, None, a.dtype)
    a = A if is_sparse(A) else np.atleast_2d(asarray(A))
    result = _combined(a.shape, lambda v: a @ v, lambda v: conj(a.T @ conj(v)), a.dtype)
    result.A, result.args = a, (a,)
    return result


def _is_matrix(operator: Any) -> bool:
    return type(operator) is _FromFunctions and bool(operator.args)


def times_columns(operator: Any, x: Array) -> Array:
    """`operator @ x`. A function may expect only flat vectors, since solvers give it no other."""
    if _is_matrix(operator):
        return operator @ x
    return np.stack([operator @ column.copy() for column in x.T], 1)


def trial(n: int, dtype: Any, seed: int = 0) -> Array:
    """A vector that stands in no special relation to any operator."""
    return np.random.default_rng(seed).normal(size=n).astype(dtype)


class Frozen:
    """An operator as it is now, for the plain products that a derivative will need later.

    By then what it closes over may have changed. So a matrix is copied, and a function is recorded,
    which also gives its transpose. One that takes no Tensors is checked for changes instead.
    """

    def __init__(self, operator: Any, dtype: Any) -> None:
        self.operator, self.shape, self.dtype = operator, operator.shape, dtype
        self.matrix = plain(operator.A).copy() if _is_matrix(operator) else None
        self._products: Products | None = None
        if self.matrix is not None:
            return
        self._trials = [trial(n, dtype, seed) for seed, n in enumerate(self.shape)]
        self._image = self._live(operator.matvec, self._trials[1])
        try:
            products = Products(lambda x: operator.matvec(x).astype(dtype), self._trials[1])
            if _are_close(products.times(self._trials[1]), self._image):
                self._products = products
        except Exception:  # It has just worked on an array, so it is Tensors that it cannot take.
            pass

    def _live(self, method: Function, x: Array) -> Array:
        with recording.inside(recording.Frame(quiet=True)):
            return np.array(method(x), self.dtype)

    def check(self, caller: str) -> None:
        """Raise unless `times` and `adjoint_times` are right."""
        if self.matrix is not None or self._products is not None:
            return
        u, v = self._trials
        if not _are_close(self.times(v), self._image):
            problem = "has changed since the solve"
        elif not _are_close(self.adjoint_times(u).conj() * v, u.conj() * self._image, summed=True):
            problem = "is not Hermitian, and has no rmatvec that is its adjoint"
        else:
            return
        raise NoGradientError(
            f"{caller} has no derivative: its LinearOperator takes no Tensors and {problem}. "
            "Write its matvec with tape.numpy, or give it an rmatvec that closes over constants."
        )

    def times(self, x: Array) -> Array:
        if self.matrix is not None:
            return self.matrix @ x
        return self._products.times(x) if self._products else self._live(self.operator.matvec, x)

    def adjoint_times(self, x: Array) -> Array:
        if self.matrix is not None:
            return (self.matrix.T @ x.conj()).conj()
        if self._products:
            return self._products.adjoint_times(x)
        try:
            return self._live(self.operator.rmatvec, x)
        except NotImplementedError:
            return self.times(x)


def _are_close(a: Array, b: Array, summed: bool = False) -> bool:
    gap = abs(np.sum(a - b)) if summed else np.linalg.norm(a - b)
    return bool(gap <= np.finfo(a.dtype).eps ** 0.5 * np.linalg.norm(b))
