"""Reductions, scans, FFTs, and the functions without a derivative that CuPy has."""

from __future__ import annotations

import inspect
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends.halves import FLOAT32, is_half
from tape.backends.protocol import Array, DType, Kernel, Shape

if TYPE_CHECKING:
    from tape.backends.cuda.gpu import Gpu


@cache
def _total_dtype(dtype: DType) -> DType:
    return np.add.reduce(np.zeros(1, dtype)).dtype  # type: ignore[no-any-return]


def _working(gpu: Gpu, x: Array, dtype: DType) -> Array:
    return gpu.array(x, FLOAT32 if is_half(dtype) else dtype)


def _reduce(gpu: Gpu, method: str, x: Array, axis: Shape, keepdims: Any, out: DType) -> Array:
    if not axis:
        return x.astype(out, order="C")
    # CuPy widens a bool or a short integer inside the kernel, as NumPy does.
    direct = x.dtype.kind in "biu" and out == _total_dtype(x.dtype)
    if method == "sum" and x.dtype.char in "?ef" and out.kind == "f":
        wide = np.promote_types(out, FLOAT32)  # it can cast these as it reads them
        return x.sum(axis, wide, keepdims=bool(keepdims)).astype(out, copy=False)
    x = x if direct else _working(gpu, x, out)
    return getattr(x, method)(axis=axis, keepdims=bool(keepdims)).astype(out, copy=False)


def sum_(gpu: Gpu, x: Array, *, axis: Shape, keepdims: Any, dtype: Any) -> Array:
    out = _total_dtype(x.dtype) if dtype is None else dtype
    if x.dtype.kind == "c" and out.kind != "c":
        return NotImplemented
    return _reduce(gpu, "sum", x, axis, keepdims, out)


def product(gpu: Gpu, x: Array, *, axis: Shape, keepdims: Any) -> Array:
    return _reduce(gpu, "prod", x, axis, keepdims, _total_dtype(x.dtype))


def _extreme(method: str, gpu: Gpu, x: Array, *, axis: Shape, keepdims: Any) -> Array:
    return _reduce(gpu, method, x, axis, keepdims, x.dtype)


def _scan(name: str, gpu: Gpu, x: Array, *, axis: int) -> Array:
    out = _total_dtype(x.dtype)
    return getattr(gpu.cp, name)(_working(gpu, x, out), axis).astype(out, copy=False)


def _fft(name: str, gpu: Gpu, x: Array, *, n: int, axis: int, norm: Any) -> Array:
    out = getattr(np.fft, name)(np.zeros(2, x.dtype), min(n, 2), norm=norm).dtype  # or it raises
    spectrum = np.result_type(out, np.complex64)
    if name != "irfft":
        x = gpu.array(x, np.empty(0, spectrum).real.dtype if name == "rfft" else spectrum)
    else:  # NumPy ignores the imaginary parts that a real signal cannot have, and cuFFT need not
        x = x.astype(spectrum)
        for k in {0, 0 if n % 2 else n // 2}:
            if k < x.shape[axis]:
                x.imag[(*[slice(None)] * axis, k)].fill(0)
    return getattr(gpu.cp.fft, name)(x, n, axis, norm).astype(out, copy=False)


def convolution_window(gpu: Gpu, x: Array, y: Array, *, start: int, size: int) -> Array:
    out = np.result_type(x.dtype, y.dtype)
    if out.kind in "biu":
        return NotImplemented  # CuPy may go by FFT, which is not exact
    whole = gpu.cp.convolve(_working(gpu, x, out), _working(gpu, y, out), "full")
    return whole[start : start + size].astype(out)


def opaque_by_axis(gpu: Gpu, x: Array, *, axis: Any, function: Any) -> Array:
    name = function.func.__name__
    given = {key for key, value in function.keywords.items() if value is not None}
    if not given <= {"keepdims", "kind", "stable"}:
        return NotImplemented
    options = {} if name == "argsort" else function.keywords  # CuPy's sort is always stable
    return getattr(gpu.cp, name)(_working(gpu, x, x.dtype), axis=axis, **options)


_AS_IN_NUMPY = {
    **dict.fromkeys("around round".split(), "f"),
    **dict.fromkeys("argmax argmin isclose isin isneginf isposinf searchsorted".split(), "fiu"),
    **dict.fromkeys("all any argwhere count_nonzero flatnonzero imag nonzero".split(), "bfiu"),
}
"""Functions, and the kinds of dtype for which CuPy's mean what NumPy's do."""


def opaque(gpu: Gpu, *arrays: Array, function: Any) -> Any:
    original = getattr(function, "func", None)
    if (complaint := getattr(original, "complaint", None)) is not None:
        gpu.defer(complaint, gpu.own.flag_any, gpu.array(arrays[0], np.dtype(bool)))
        return function(*arrays, using=lambda condition: None)
    name = getattr(original, "__name__", "")
    usual = all(x.dtype.kind in _AS_IN_NUMPY.get(name, "") and not is_half(x.dtype) for x in arrays)
    if not usual or original is not getattr(np, name):
        return NotImplemented
    try:
        return function(*arrays, using=partial(_as_numpy, gpu, getattr(gpu.cp, name)))
    except _UnusualCallError:
        return NotImplemented


class _UnusualCallError(Exception):
    """CuPy's function does not take arguments that NumPy's does."""


def _as_numpy(gpu: Gpu, function: Kernel, /, *args: Any, **kwargs: Any) -> Any:
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        raise _UnusualCallError from None
    for name in bound.arguments.keys() & {"a", "b", "v", "element", "test_elements", "sorter"}:
        value = bound.arguments[name]
        if isinstance(value, list | tuple) and any(map(gpu.owns, value)):
            raise _UnusualCallError
        if type(value) in (int, float):  # it takes the precision of the array that it meets
            dtypes = [x.dtype for x in bound.arguments.values() if gpu.owns(x)]
            value = np.array(value, np.result_type(*dtypes, value))
        bound.arguments[name] = value if value is None else gpu.cp.asarray(value)
    return function(*bound.args, **bound.kwargs)


KERNELS: dict[str, Kernel] = {
    **{name: partial(_fft, name) for name in ("fft", "ifft", "irfft", "rfft")},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **{f.__name__: f for f in (convolution_window, opaque, opaque_by_axis, product)},
    "cumsum": partial(_scan, "cumsum"),
    "running_product": partial(_scan, "cumprod"),
    "sum": sum_,
}
