"""The ops that exported code leaves to routines that are written by hand. Those are in c/."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.compiler.export.loops import is_laid_out
from tape.compiler.export.procedures import CallOfC
from tape.compiler.ir.nodes import code_of
from tape.compiler.loops.ir.statements import Buffer, Failure
from tape.compiler.loops.lowering import arrays
from tape.compiler.loops.lowering.arrays import Strided
from tape.compiler.loops.lowering.formulas import Formula, NoFormula, constant, formula, region
from tape.compiler.trace import layouts
from tape.core.modes.symbols import Form
from tape.core.tensor import current, wrap
from tape.ops.math.elementwise import complex_

ROUTINES: dict[Any, Formula] = {}
routine = functools.partial(formula, into=ROUTINES)

_LARGEST_INLINE_PRODUCT = 8**3


class _Result:
    """Memory that a routine writes."""

    def __init__(self, dtype: Any, shape: Shape, first: Array | None = None) -> None:
        """`first` is what it holds to begin with."""
        like = layouts.dense(np.dtype(dtype), shape)
        self.home: Strided = region().whole(region().builder.buffer(like.dtype, shape), like)
        if first is not None:
            arrays.assign(region().builder, self.home, region().operand(current(first)))

    def tensor(self, dtype: Any = None) -> Array:
        x = wrap(region().symbol(self.home, Form.ARRAY))
        return x if dtype in (None, x.dtype) else x.astype(dtype)


def _by_rows(x: Array, dtype: Any, shape: Shape | None = None) -> Buffer:
    """A buffer that holds `x` in C's order, to be read. It is a copy only if it has to be."""
    like, home = layouts.dense(np.dtype(dtype), shape or x.shape), region().array(current(x))
    return (home if is_laid_out(home, like) else _Result(dtype, like.shape, x).home).buffer


def _call(file: str, name: str, *arguments: Any, dtype: Any = None, failure: str = "") -> None:
    """Each argument is a number, a Buffer or a _Result. With a dtype, the file is a template."""
    unit, code = region().unit, "" if dtype is None else code_of(np.dtype(dtype))
    unit.routines[file, code] = None
    given: list[Any] = [x.home.buffer if type(x) is _Result else x for x in arguments]
    buffers = [x for x in given if type(x) is Buffer]
    texts = [f"{{{buffers.index(x)}}}" if x in buffers else str(int(x)) for x in given]
    template = f"{name}{'_' * bool(code)}{code}({', '.join(texts)})"
    if failure:
        template += f" ? {unit.code_of(Failure(failure, region().line))} : 0"
    written = [x.home.buffer for x in arguments if type(x) is _Result]
    region().builder.emit(CallOfC(template, buffers).statement(written))


@routine()
def matmul(x: Array, y: Array) -> Array:
    if x.ndim == 1:
        return (x[None] @ y)[..., 0, :]
    if y.ndim == 1:
        return (x @ y[:, None])[..., 0]
    dtype, (m, k), n = np.result_type(x, y), x.shape[-2:], y.shape[-1]
    if dtype.kind == "b":
        return x.astype(int) @ y.astype(int) > 0
    if dtype.kind in "iu" or m * k * n <= _LARGEST_INLINE_PRODUCT or min(m, k, n) == 1:
        return np.sum(x[..., None] * y[..., None, :, :], -2, dtype)
    if dtype.kind == "c":
        return complex_(x.real @ y.real - x.imag @ y.imag, x.real @ y.imag + x.imag @ y.real)
    stack = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    result = _Result(dtype, (*stack, m, n))
    factors = [*_factor(x, dtype, stack), *_factor(y, dtype, stack)]
    _call("product.h", "product", math.prod(stack), m, k, n, *factors, result, dtype=dtype)
    return result.tensor()


def _factor(x: Array, dtype: Any, stack: Shape) -> tuple[Buffer, bool, int]:
    """Its memory, whether its matrices lie there by columns, and how far apart they are."""
    is_turned = abs(x.strides[-1]) > abs(x.strides[-2])
    x, is_shared = x.mT if is_turned else x, math.prod(x.shape[:-2]) == 1
    buffer = _by_rows(x, dtype, x.shape if is_shared else (*stack, *x.shape[-2:]))
    return buffer, is_turned, 0 if is_shared else math.prod(x.shape[-2:])


# Matrices. As in NumPy, the work is done in double precision.

_SINGULAR = "a matrix is singular"


def _stack_and_dtype(*matrices: Array) -> tuple[Shape, Any]:
    dtype = np.result_type(*[x.dtype if x.dtype.kind in "fc" else float for x in matrices])
    if dtype.kind != "f":
        raise NoFormula
    return np.broadcast_shapes(*[x.shape[:-2] for x in matrices]), dtype


def _copy(x: Array, stack: Shape) -> _Result:
    return _Result(float, (*stack, *x.shape[-2:]), x)


@routine()
def cholesky(a: Array) -> Array:
    stack, dtype = _stack_and_dtype(a)
    low, failure = _copy(a, stack), "a matrix is not positive definite"
    _call("matrices.h", "cholesky", math.prod(stack), a.shape[-1], low, failure=failure)
    return low.tensor(dtype)


@routine()
def solve_triangular(a: Array, b: Array, *, lower: bool) -> Array:
    stack, dtype = _stack_and_dtype(a, b)
    triangle, x = _by_rows(a, float, (*stack, *a.shape[-2:])), _copy(b, stack)
    sizes = math.prod(stack), *b.shape[-2:]
    _call("matrices.h", "solve_triangular", *sizes, lower, triangle, x, failure=_SINGULAR)
    return x.tensor(dtype)


@routine()
def solve(a: Array, b: Array) -> Array:
    if np.result_type(a, b).kind == "c":  # as a real system of twice the size
        both = solve(
            np.block([[a.real, -a.imag], [a.imag, a.real]]), np.block([[b.real], [b.imag]])
        )
        return complex_(*np.split(both, 2, -2))
    stack, dtype = _stack_and_dtype(a, b)
    x, sizes = _copy(b, stack), (math.prod(stack), *b.shape[-2:])
    _call("matrices.h", "solve", *sizes, _copy(a, stack), x, failure=_SINGULAR)
    return x.tensor(dtype)


@routine()
def inv(a: Array) -> Array:
    return solve(a, constant(np.eye(a.shape[-1], dtype=a.dtype)))


def _sign_and_logarithm(a: Array) -> tuple[Array, Array]:
    stack = a.shape[:-2]
    sign, size = _Result(float, stack), _Result(float, stack)
    _call("matrices.h", "slogdet", math.prod(stack), a.shape[-1], _copy(a, stack), sign, size)
    return sign.tensor(), size.tensor()


@routine()
def slogdet(a: Array) -> tuple[Array, ...]:
    dtype = _stack_and_dtype(a)[1]
    return tuple([x.astype(dtype)[()] for x in _sign_and_logarithm(a)])


@routine()
def det(a: Array) -> Array:
    dtype, (sign, size) = _stack_and_dtype(a)[1], _sign_and_logarithm(a)
    return (sign * np.exp(size)).astype(dtype)


@routine()
def cofactors(a: Array, *directions: Array) -> Array:
    if directions:
        raise NoFormula
    (stack, dtype), n = _stack_and_dtype(a), a.shape[-1]
    result, scratch = _Result(float, a.shape), _Result(float, (2, n, n))
    _call("matrices.h", "cofactors", math.prod(stack), n, _by_rows(a, float), result, scratch)
    return result.tensor(dtype)


# Sorting and searching.


def _ordered_dtype(*operands: Any) -> Any:
    if (dtype := np.result_type(*operands)).kind == "c":
        raise NoFormula
    return np.uint8 if dtype.kind == "b" else dtype


@routine(np.argsort)
def argsort(x: Array, axis: int, kind: Any = None, stable: Any = None, order: Any = None) -> Array:
    x, dtype = np.moveaxis(x, axis, -1), _ordered_dtype(x)
    result, scratch = _Result(np.intp, x.shape), _Result(np.intp, x.shape[-1:])
    sizes = math.prod(x.shape[:-1]), x.shape[-1]
    _call("ordering.h", "argsort", *sizes, _by_rows(x, dtype), result, scratch, dtype=dtype)
    return np.moveaxis(result.tensor(), -1, axis)


# Fourier transforms.


def _padded(x: Array, axis: int, n: int) -> Array:
    """With the axis last, and of this length."""
    x = np.moveaxis(x, axis, -1)
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, n - x.shape[-1])]) if x.shape[-1] < n else x


def _fourier(x: Array, inverse: bool, norm: Any) -> Array:
    """Along the last axis."""
    n = x.shape[-1]
    roots = np.exp((2j if inverse else -2j) * np.pi * np.fft.fftfreq(n))
    result, scratch = _Result(complex, x.shape), _Result(complex, (n,))
    given = _by_rows(x, complex), Buffer(roots.dtype, n, constant=roots)
    _call("fourier.h", "fourier", x.size // n, n, *given, result, scratch)
    share = {"ortho": 0.5, "forward": not inverse}.get(norm, inverse)
    y = result.tensor() * n ** -float(share) if share else result.tensor()
    return y.astype(np.result_type(x.dtype if x.dtype.kind in "fc" else float, np.complex64))


def _complex_transform(inverse: bool) -> Any:
    def transform(x: Array, *, n: int, axis: int, norm: Any) -> Array:
        return np.moveaxis(_fourier(_padded(x, axis, n), inverse, norm), -1, axis)

    return transform


ROUTINES.update(fft=_complex_transform(False), ifft=_complex_transform(True))


@routine()
def rfft(x: Array, *, n: int, axis: int, norm: Any) -> Array:
    return np.moveaxis(_fourier(_padded(x, axis, n), False, norm)[..., : n // 2 + 1], -1, axis)


@routine()
def irfft(x: Array, *, n: int, axis: int, norm: Any) -> Array:
    half = _padded(x, axis, n // 2 + 1)
    whole = np.concatenate([half, np.conj(half[..., 1 : (n + 1) // 2][..., ::-1])], -1)
    return np.moveaxis(_fourier(whole, True, norm).real, -1, axis)
