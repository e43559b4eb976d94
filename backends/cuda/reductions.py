"""Reductions, scans and transforms along an axis."""

from __future__ import annotations

from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends.halves import FLOAT32
from tape.backends.protocol import Array, DType, Kernel, Shape

if TYPE_CHECKING:
    from tape.backends.cuda.gpu import Gpu


@cache
def _total_dtype(dtype: DType) -> DType:
    return np.add.reduce(np.zeros(1, dtype)).dtype  # type: ignore[no-any-return]


def _reduce(gpu: Gpu, method: str, x: Array, axis: Shape, keepdims: Any, out: DType) -> Array:
    if not axis:
        return x.astype(out, order="C")
    # CuPy widens a bool or a short integer inside the kernel, as NumPy does.
    direct = x.dtype.kind in "biu" and out == _total_dtype(x.dtype)
    if method == "sum" and x.dtype.char in "?ef" and out.kind == "f":
        wide = np.promote_types(out, FLOAT32)  # it can cast these as it reads them
        return x.sum(axis, wide, keepdims=bool(keepdims)).astype(out, copy=False)
    x = x if direct else gpu.widened(x, out)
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
    return getattr(gpu.cp, name)(gpu.widened(x, out), axis).astype(out, copy=False)


def _fft(name: str, gpu: Gpu, x: Array, *, n: int, axis: int, norm: Any) -> Array:
    out = getattr(np.fft, name)(np.zeros(2, x.dtype), min(n, 2), norm=norm).dtype  # or it raises
    spectrum = np.result_type(out, np.complex64)
    if name != "irfft":
        x = gpu.array(x, np.empty(0, spectrum).real.dtype if name == "rfft" else spectrum)
        if x.data.ptr % spectrum.itemsize:  # cuFFT needs real input aligned as complex input is
            x = x.copy()
    else:  # NumPy ignores the imaginary parts that a real signal cannot have, and cuFFT need not
        x = x.astype(spectrum)
        for k in {0, 0 if n % 2 else n // 2}:
            if k < x.shape[axis]:
                x.imag[(*[slice(None)] * axis, k)].fill(0)
    return getattr(gpu.cp.fft, name)(x, n, axis, norm).astype(out, copy=False)


def convolution_window(gpu: Gpu, x: Array, y: Array, *, start: int, size: int) -> Array:
    """By direct sums. CuPy's `convolve` goes by FFT, where one NaN spoils every output."""
    out = np.result_type(x.dtype, y.dtype)
    if out.kind == "b":
        return NotImplemented
    short, long = sorted([gpu.widened(x, out), gpu.widened(y, out)], key=lambda a: a.size)

    def windows(values: Array) -> Array:
        """For each output, the values that meet `short`, with zeros beyond the ends."""
        margin, step = short.size - 1, values.dtype.itemsize
        padded = gpu.cp.zeros(long.size + 2 * margin, values.dtype)
        padded[margin : margin + long.size] = values
        first = padded.data + (start + margin) * step
        return gpu.cp.ndarray((size, short.size), values.dtype, first, (step, -step))

    inside = windows(gpu.array(True, np.dtype(bool)))  # so that no zero meets an infinity
    return gpu.own.dot_where(windows(long), short, inside, axis=1).astype(out, copy=False)


KERNELS: dict[str, Kernel] = {
    **{name: partial(_fft, name) for name in ("fft", "ifft", "irfft", "rfft")},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **{f.__name__: f for f in (convolution_window, product)},
    "cumsum": partial(_scan, "cumsum"),
    "running_product": partial(_scan, "cumprod"),
    "sum": sum_,
}
