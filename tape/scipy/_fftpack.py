"""The functions of `scipy.fftpack`, in terms of those of `scipy.fft`."""

import inspect
from typing import Any

import numpy as np
import scipy.fftpack

from tape.backends import Array
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import call_unsupported, implements
from tape.ops.manipulation.joining import padded
from tape.ops.math.elementwise import complex_
from tape.ops.signal.cosines import TRANSPOSED
from tape.ops.signal.fft import crop
from tape.scipy import fft


def _renamed(name: str) -> None:
    """`shape` is now called `s`. An inverse cosine or sine transform here is not normalised."""
    theirs = getattr(scipy.fftpack, name)
    signature, unscaled = inspect.signature(theirs), name.startswith("id")

    @implements(theirs)
    def transform(*args: Any, **kwargs: Any) -> Array:
        options = signature.bind(*args, **kwargs).arguments
        if "shape" in options:
            options["s"] = options.pop("shape")
        if unscaled:
            kind = options.get("type", 2)
            options["type"] = TRANSPOSED.get(kind, kind)
        return getattr(fft, name[unscaled:])(**options)


for _name in "fft fft2 fftn dct dctn dst dstn".split():
    _renamed(_name)
    _renamed(f"i{_name}")


def _real(x: Any, axis: int) -> Array:
    if np.iscomplexobj(x := asarray(x)):
        raise TypeError("x must be a real sequence")
    return np.moveaxis(x, axis, -1)


@implements(scipy.fftpack.rfft)
def rfft(x: Any, n: Any = None, axis: int = -1, overwrite_x: bool = False) -> Array:
    """Real and imaginary parts alternate, without those that are always zero."""
    x = _real(x, axis)
    z = fft.rfft(x, n)
    parts = np.stack([z.real, z.imag], -1).reshape(*z.shape[:-1], 2 * z.shape[-1])
    kept = np.delete(np.arange((n or x.shape[-1]) + 1), 1)
    return np.moveaxis(parts[..., kept], -1, axis)


@implements(scipy.fftpack.irfft)
def irfft(x: Any, n: Any = None, axis: int = -1, overwrite_x: bool = False) -> Array:
    x = _real(x, axis)
    n = x.shape[-1] if n is None else n
    x = padded(crop(x, n, x.ndim - 1), n | 1, -1)
    z = np.concatenate([x[..., :1], complex_(x[..., 1::2], x[..., 2::2])], -1)
    return np.moveaxis(fft.irfft(z, n), -1, axis)


def _periodic(name: str) -> None:
    """These operators are circular convolutions, so SciPy's response to an impulse defines them."""
    theirs = getattr(scipy.fftpack, name)

    @implements(theirs)
    def operator(x: Any, *args: Any, **kwargs: Any) -> Array:
        x = asarray(x)
        if x.ndim != 1:
            raise ValueError(f"{name} needs a 1-d array, not the shape {x.shape}")
        response = call_unsupported(theirs, (np.eye(1, len(x))[0], *args), kwargs)
        x = cast(x, np.promote_types(x.dtype, np.float64))
        y = np.fft.ifft(np.fft.fft(x) * np.fft.fft(response))
        return y if x.dtype.kind == "c" else y.real


for _name in "diff tilbert itilbert hilbert ihilbert cs_diff sc_diff ss_diff cc_diff shift".split():
    _periodic(_name)
