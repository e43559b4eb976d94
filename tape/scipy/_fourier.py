"""The transforms of `scipy.fft`."""

from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.array_utils import normalize_axis_index

import tape.gradients.signal.cosines  # noqa: F401 (registers its rules)
from tape.backends import Array
from tape.ops.arrays import asarray
from tape.ops.dispatch import FUNCTIONS, Function, implements
from tape.ops.manipulation.joining import padded
from tape.ops.signal import cosines, fft


def _as_list(value: Any) -> Any:
    return None if value is None else np.atleast_1d(value).tolist()


def _of_one_axis(numpys: Function) -> Function:
    def transform(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Array:
        return numpys(x, n, axis, norm)

    return transform


def _of_several_axes(numpys: Function, default: Any) -> Function:
    def transform(
        x: Any,
        s: Any = None,
        axes: Any = default,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Array:
        x, s = asarray(x), _as_list(s)
        return numpys(x, s, [axis for _, axis in fft.lengths_and_axes(x, s, _as_list(axes))], norm)

    return transform


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    implements(getattr(scipy.fft, _name))(_of_one_axis(FUNCTIONS[getattr(np.fft, _name)]))
for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _axes in (("2", (-2, -1)), ("n", None)):
        _ours = _of_several_axes(FUNCTIONS[getattr(np.fft, f"{_name}n")], _axes)
        implements(getattr(scipy.fft, _name + _suffix))(_ours)


def _real_transforms(name: str) -> None:
    sine, inverse = name.endswith("dst"), name.startswith("i")

    @implements(getattr(scipy.fft, name))
    def of_one_axis(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Array:
        x = asarray(x)
        axis = normalize_axis_index(axis, x.ndim)
        if n is not None:
            x = padded(fft.crop(x, max(n, 0), axis), max(n, 0), axis)
        orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
        if inverse:
            type, norm = cosines.TRANSPOSED.get(type, type), fft.opposite(norm)
        return cosines.dct(x, sine=sine, type=type, axis=axis, norm=norm, orthogonal=orthogonal)

    @implements(getattr(scipy.fft, f"{name}n"))
    def of_several_axes(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Array:
        x = asarray(x)
        for n, axis in fft.lengths_and_axes(x, _as_list(s), _as_list(axes)):
            x = of_one_axis(x, type, n, axis, norm, orthogonalize=orthogonalize)
        return x


for _name in ("dct", "idct", "dst", "idst"):
    _real_transforms(_name)
