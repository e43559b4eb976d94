"""The convolutions and filters that `scipy.signal` computes in compiled code."""

from typing import Any

import numpy as np
import scipy.signal
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

import tape.gradients.signal.filters  # noqa: F401 (registers its rules)
from tape.backends import Array, Shape
from tape.ops.arrays import asarray, cast, inexact
from tape.ops.dispatch import implements
from tape.ops.manipulation.joining import padded
from tape.ops.math.elementwise import conj
from tape.ops.signal import filters
from tape.scipy._borrowing import PREPARE

_PAD_MODES = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def _operands(in1: Any, in2: Any, mode: str) -> tuple[Array, Array]:
    x, y = asarray(in1), asarray(in2)
    if x.ndim != y.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    return x, y


def _convolve(x: Array, y: Array, mode: str, method: str, axes: Shape) -> Array:
    if mode == "valid" and any(x.shape[i] < y.shape[i] for i in axes):
        if any(x.shape[i] > y.shape[i] for i in axes):
            raise ValueError(
                "For 'valid' mode, one must be at least as large as the other in every dimension"
            )
        x, y = y, x
    extent = "valid" if mode == "valid" else "full"
    result = filters.convolve_axes(x, y, axes=axes, mode=extent, method=method) if axes else x * y
    if mode != "same":
        return result
    starts = [(whole - n) // 2 for whole, n in zip(result.shape, x.shape, strict=True)]
    return result[tuple(slice(i, i + n) for i, n in zip(starts, x.shape, strict=True))]


@implements(scipy.signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    x, y = _operands(in1, in2, mode)
    return cast(_convolve(x, y, mode, method, tuple(range(x.ndim))), np.result_type(x, y))


@implements(scipy.signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, np.flip(conj(asarray(in2))), mode, method)


@implements(scipy.signal.fftconvolve, scipy.signal.oaconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    x, y = _operands(in1, in2, mode)
    if not x.size or not y.size:
        return np.zeros(0)
    chosen = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)
    return _convolve(x, y, mode, "fft", tuple(i for i in chosen if x.shape[i] > 1 < y.shape[i]))


def _slide(x: Array, y: Array, mode: str, boundary: str, fillvalue: Any, late: bool) -> Array:
    """A convolution in the plane. If `late`, an even kernel's centre is the later of the two."""
    if x.ndim != 2:
        raise ValueError("inputs must both be 2-D arrays")
    if boundary not in ("fill", "pad", *_PAD_MODES):
        raise ValueError("Acceptable boundary flags are 'fill', 'wrap' and 'symm'.")
    x, y = (cast(z, np.result_type(x, y)) for z in (x, y))
    if mode != "valid":
        margins = [(n - 1, n - 1) for n in y.shape]
        if mode == "same":
            margins = [(n // 2, (n - 1) // 2)[:: -1 if late else 1] for n in y.shape]
        if boundary in _PAD_MODES:
            x = np.pad(x, margins, _PAD_MODES[boundary])  # type: ignore[call-overload]
        else:
            inside = np.pad(np.ones(x.shape, bool), margins)
            x = np.where(inside, np.pad(x, margins), cast(asarray(fillvalue), x.dtype))
    return _convolve(x, y, "valid", "direct", (0, 1))


@implements(scipy.signal.convolve2d)
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    return _slide(*_operands(in1, in2, mode), mode, boundary, fillvalue, late=False)


@implements(scipy.signal.correlate2d)
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    x, y = _operands(in1, in2, mode)
    result = _slide(x, np.flip(conj(y)), mode, boundary, fillvalue, late=True)
    return conj(result) if mode == "valid" and x.size < y.size else result  # SciPy exchanges them


def _overhang(taps: Array, x: Array, count: int) -> Array:
    """The first `count` elements of the convolution of `taps` and `x` that lie past `x`'s end."""
    tail = x[..., max(x.shape[-1] - count, 0) :]
    whole = filters.lfilter(taps, np.ones(1, taps.dtype), padded(tail, tail.shape[-1] + count, -1))
    return whole[..., tail.shape[-1] :]


@implements(scipy.signal.lfilter)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    arrays = [asarray(value) for value in ((b, a, x) if zi is None else (b, a, x, zi))]
    dtype = np.result_type(*arrays)
    b, a, x, *state = (inexact(cast(array, dtype)) for array in arrays)
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(x, axis, -1)
    y = filters.lfilter(b, a, x)
    if zi is None:
        return np.moveaxis(y, -1, axis)
    order, n, initial = max(len(a), len(b)) - 1, x.shape[-1], state[0]
    if initial.ndim != x.ndim or initial.shape[axis] != order:
        raise ValueError(
            f"zi needs {x.ndim} axes and {order} delays, but has shape {initial.shape}"
        )
    initial = np.broadcast_to(np.moveaxis(initial, axis, -1), (*x.shape[:-1], order))
    # The state is what earlier samples have yet to add to the right side of `a * y = b * x`.
    y = y + filters.lfilter(a[:1], a, padded(initial[..., :n], n, -1))
    unspent = padded(initial[..., n:], order, -1)
    final = unspent + (_overhang(b, x, order) - _overhang(a, y, order)) / a[0]
    return np.moveaxis(y, -1, axis), np.moveaxis(final, -1, axis)


@implements(scipy.signal.sosfilt)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sections, finals = np.atleast_2d(asarray(sos)), []
    if sections.ndim != 2 or sections.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    for i, section in enumerate(sections):
        x = lfilter(section[:3], section[3:], x, axis, None if zi is None else asarray(zi)[i])
        if zi is not None:
            x, final = x
            finals.append(final)
    return x if zi is None else (x, np.stack(finals))


def _normalise(arguments: dict[str, Any]) -> None:
    """SciPy skips its division by `a[0]` if that is 1, and the derivative would go with it."""
    b, a = (np.atleast_1d(asarray(arguments[name])) for name in "ba")
    if a.ndim == 1 and a.size and a[0] == 1:
        arguments.update(b=b / a[0], a=a / a[0])


PREPARE[scipy.signal.lfilter_zi] = _normalise
if scipy.signal.lfiltic([0, 2], [2], [], [1])[0] == 1:  # Older releases never divide.
    PREPARE[scipy.signal.lfiltic] = _normalise


def _extended(x: Array, margin: int, mode: str, cval: Any) -> Array:
    """`x` with `margin` more samples at each end of its last axis, in one of `upfirdn`'s modes."""
    n, margins = x.shape[-1], [(0, 0)] * (x.ndim - 1) + [(margin, margin)]
    at = np.arange(-margin, n + margin)
    if mode == "constant":
        return np.where((at >= 0) & (at < n), np.pad(x, margins), cast(asarray(cval), x.dtype))
    if mode == "antireflect":
        return np.pad(x, margins, "reflect", reflect_type="odd")
    if mode == "antisymmetric":
        return np.pad(x, margins, "symmetric") * (1 - 2 * (at // n % 2)).astype(np.int8)
    if mode in ("smooth", "line"):
        first, last = x[..., 1:2] - x[..., :1], x[..., -1:] - x[..., -2:-1]
        if mode == "line":
            first = last = (x[..., -1:] - x[..., :1]) / (n - 1)
        slopes = first * np.minimum(at, 0) + last * np.maximum(at - n + 1, 0)
        return np.pad(x, margins, "edge") + cast(slopes, x.dtype)
    return np.pad(x, margins, mode)  # type: ignore[call-overload]


@implements(scipy.signal.upfirdn)
def upfirdn(
    h: Any,
    x: Any,
    up: int = 1,
    down: int = 1,
    axis: int = -1,
    mode: Any = "constant",
    cval: Any = 0,
) -> Array:
    """In polyphase form: each output reads only the taps that meet a sample, and not a zero."""
    h, x = asarray(h), np.moveaxis(asarray(x), axis, -1)
    count = len(scipy.signal.upfirdn(np.ones(h.shape), np.ones(x.shape[-1]), up, down, mode=mode))
    h, x = (cast(z, np.result_type(h, x, np.float32)) for z in (h, x))
    up, taps = int(up), -(-len(h) // int(up))
    newest, phase = np.divmod(np.arange(count) * int(down), up)
    samples = _extended(x, taps, mode.lower(), cval)[..., newest[:, None] + taps - np.arange(taps)]
    weights = padded(h, taps * up, 0).reshape(taps, up).T[phase]
    return np.moveaxis(np.sum(samples * weights, -1), -1, axis)


@implements(scipy.signal.sepfir2d)
def sepfir2d(input: Any, hrow: Any, hcol: Any) -> Array:
    x, hrow, hcol = asarray(input), asarray(hrow), asarray(hcol)
    if not len(hrow) % 2 or not len(hcol) % 2:
        raise ValueError("hrow and hcol must be odd length")
    return convolve2d(convolve2d(x, hrow[None], "same", "symm"), hcol[:, None], "same", "symm")


@implements(scipy.signal.order_filter)
def order_filter(a: Any, domain: Any, rank: int) -> Array:
    a, domain = asarray(a), np.asarray(domain) != 0
    if not all(n % 2 for n in domain.shape):
        raise ValueError("Each dimension of the domain should have an odd number of elements.")
    windows = sliding_window_view(np.pad(a, [(n // 2,) * 2 for n in domain.shape]), domain.shape)
    return np.sort(windows[..., domain], -1)[..., rank]


@implements(scipy.signal.medfilt)
def medfilt(volume: Any, kernel_size: Any = None) -> Array:
    volume = np.atleast_1d(asarray(volume))
    domain = np.ones(np.broadcast_to(3 if kernel_size is None else kernel_size, volume.ndim), bool)
    return order_filter(volume, domain, domain.size // 2)


@implements(scipy.signal.medfilt2d)
def medfilt2d(input: Any, kernel_size: Any = 3) -> Array:
    return medfilt(input, kernel_size)
