"""NumPy's older polynomials, whose coefficients run from the highest power down."""

import functools
import operator
from abc import ABC
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.tensor import Tensor
from tape.ops.arrays import asarray, cast, is_scalar
from tape.ops.dispatch import FUNCTIONS, Function, call_constant, holds_tensor, implements
from tape.ops.polynomial import bases
from tape.ops.polynomial.bases import POWERS, as_floats
from tape.ops.values import complain_if, with_value


class poly1d(np.poly1d, ABC):  # noqa: N801
    """`numpy.poly1d`, except that NumPy's functions find the Tensor that it may hold."""

    __module__: Any = "tape.numpy"

    def __init__(self, c_or_r: Any, r: bool = False, variable: Any = None) -> None:
        super().__init__(asarray(c_or_r) if holds_tensor(c_or_r) else c_or_r, r, variable)

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return issubclass(other, np.poly1d) if cls is poly1d else NotImplemented

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        held = [x.coeffs if isinstance(x, np.poly1d) else x for x in (*args, *kwargs.values())]
        ours = holds_tensor(held) and getattr(FUNCTIONS.get(func), "__module__", "") == __name__
        return _adopted((FUNCTIONS[func] if ours else func._implementation)(*args, **kwargs))

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, Tensor) and is_scalar(other):
            return poly1d(self.coeffs / other)
        return _adopted(super().__truediv__(other))

    def __repr__(self) -> str:
        return f"poly1d({self.coeffs!r})" if holds_tensor(self.coeffs) else super().__repr__()


def _adopted(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(_adopted, result))
    return poly1d(result) if type(result) is np.poly1d else result


def _adopting(method: Function) -> Function:
    return functools.wraps(method)(lambda *args, **kwargs: _adopted(method(*args, **kwargs)))


for _name in """
    __call__ __neg__ __add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __pow__ deriv integ
""".split():
    setattr(poly1d, _name, _adopting(getattr(np.poly1d, _name)))


def _coefficients(p: Any) -> Array:
    return np.atleast_1d(asarray(p.coeffs if isinstance(p, np.poly1d) else p))


def _like(c: Array, *given: Any) -> Any:
    """Coefficients as a poly1d, if one was given."""
    return poly1d(c) if any(isinstance(p, np.poly1d) for p in given) else c


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    c = asarray(p.coeffs if isinstance(p, np.poly1d) else p)
    if isinstance(x, np.poly1d):
        return functools.reduce(lambda y, term: polyadd(polymul(y, x), term), c[1:], poly1d(c[:1]))
    x = asarray(x)
    return POWERS.value(x, c[::-1]) if len(c) else np.zeros_like(x)


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Array:
    x = asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    if (count := len(x) if N is None else operator.index(N)) < 0:
        raise ValueError("negative dimensions are not allowed")
    powers = POWERS.vander(cast(x, np.promote_types(x.dtype, int)), count)
    return (powers if increasing else powers[::-1]).T.copy()


def _combine(operation: Function, a1: Any, a2: Any) -> Any:
    """The shorter gets leading zeros. As in NumPy, it must be a vector, but the other need not."""
    parts = _coefficients(a1), _coefficients(a2)
    size = max(map(len, parts))
    c, d = (
        x if len(x) == size else np.concatenate([np.zeros(size - len(x), x.dtype), x])
        for x in parts
    )
    return _like(operation(c, d), a1, a2)


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    return _combine(np.add, a1, a2)


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    return _combine(np.subtract, a1, a2)


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    c, d = (bases.trimmed(_coefficients(p)[::-1]) for p in (a1, a2))
    return _like(np.convolve(c, d)[::-1].copy(), a1, a2)


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> tuple[Any, ...]:
    c, d = (_coefficients(p)[::-1] + 0.0 for p in (u, v))
    dtype = np.result_type(c.dtype, d.dtype)
    parts = POWERS.divide(cast(c, dtype), cast(d, dtype))
    return tuple(_like(part[::-1].copy(), u, v) for part in parts)


@implements(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    if (m := int(m)) < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    c = _coefficients(p)
    for _ in range(m):
        c = c[:-1] * np.arange(len(c) - 1, 0, -1)
    return _like(c, p)


@implements(np.polyint)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    if (m := int(m)) < 0:
        raise ValueError("Order of integral must be positive (see polyder)")
    c, constants = _coefficients(p), _coefficients(0.0 if k is None else k)
    if len(constants) == 1 and m > 1:
        constants = constants * np.ones(m)
    if len(constants) < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for i in range(m):
        c = np.concatenate([c / np.arange(len(c), 0, -1), constants[i : i + 1]])
    return _like(c, p)


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    zeros = _coefficients(seq_of_zeros)
    value = call_constant(np.poly, zeros)
    if not zeros.size:
        return value
    zeros = np.linalg.eigvals(zeros) if zeros.ndim == 2 else as_floats(zeros)
    with np.errstate(all="ignore"):
        c = POWERS.from_roots(zeros)[::-1]
    return with_value(c if value.dtype.kind == "c" else c.real, value)


def _solve(rising: Array) -> Array:
    return np.roots(rising[::-1])


@implements(np.roots)
def roots(p: Any) -> Array:
    return bases.series_roots(_coefficients(p)[::-1], basis=POWERS, solver=_solve)


@implements(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    if deg < 0:
        raise ValueError("expected deg >= 0")
    size = int(deg) + 1
    c, design, report = bases.fit(lambda points: vander(points, size), x, y, w, rcond)
    if full:
        return c, *report
    residuals, rank, *_ = report
    complain_if(rank != size, np.exceptions.RankWarning("Polyfit may be poorly conditioned"))
    if not cov:
        return c
    covariance = np.linalg.inv(design.T @ design)[(..., *[None] * (c.ndim - 1))]
    if cov == "unscaled":
        return c, covariance
    if len(design) <= size:
        raise ValueError("the number of data points must exceed order to scale the covariance")
    return c, covariance * (residuals / (len(design) - size))
