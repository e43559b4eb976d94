"""The Python array API standard, version 2024.12. This is `Tensor.__array_namespace__()`.

Its functions are those of `tape.numpy`, except that they always return Tensors.
"""

import importlib as _importlib
from types import SimpleNamespace as _SimpleNamespace
from typing import Any as _Any

import numpy as _numpy

import tape.numpy as _np
from tape.array_api import fft as fft
from tape.array_api import linalg as linalg
from tape.array_api._exports import export as _export
from tape.array_api._exports import standard as _standard
from tape.array_api._info import Info as _Info
from tape.core.tensor import Tensor as _Tensor
from tape.interop.dlpack import from_dlpack as _from_dlpack

__array_api_version__ = "2024.12"
__array_namespace_info__ = _Info

e, inf, nan, newaxis, pi = _numpy.e, _numpy.inf, _numpy.nan, None, _numpy.pi

globals().update({name: getattr(_numpy, name) for name in __array_namespace_info__().dtypes()})

_export(
    _np,
    """
    arange empty empty_like eye full full_like linspace ones ones_like tril triu zeros zeros_like

    astype can_cast isdtype result_type

    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil conj copysign cos cosh divide equal exp expm1
    floor floor_divide greater greater_equal hypot imag isfinite isinf isnan less less_equal log
    log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum
    multiply negative nextafter not_equal positive pow real reciprocal remainder round sign signbit
    sin sinh sqrt square subtract tan tanh trunc

    matmul matrix_transpose tensordot vecdot

    broadcast_to concat expand_dims flip moveaxis permute_dims repeat reshape roll squeeze stack
    take tile unstack

    argmax argmin count_nonzero nonzero searchsorted where
    unique_all unique_counts unique_inverse unique_values

    all any cumulative_prod cumulative_sum diff max mean min prod std sum var
    """,
    globals(),
)


@_standard
def asarray(obj: _Any, /, *, dtype: _Any = None, device: _Any = None, copy: _Any = None) -> _Any:
    """`obj` as a Tensor."""
    result = _np.asarray(obj, dtype, device=device, copy=copy)
    if copy is False and isinstance(result, _numpy.ndarray):
        raise ValueError("A Tensor shares its memory with no plain array. Pass copy=None.")
    return result


def from_dlpack(x: _Any, /, *, device: _Any = None, copy: _Any = None) -> _Any:
    """Another library's array as a Tensor."""
    own = copy is None and not isinstance(x, _Tensor)  # as from `asarray`, no write reaches `x`
    return _from_dlpack(x, device=device, copy=own or copy)


def finfo(type: _Any, /) -> _Any:
    """The limits of a floating dtype, or of an array's."""
    info = _numpy.finfo(_np.result_type(type))
    limits = {name: float(getattr(info, name)) for name in ("eps", "max", "min", "smallest_normal")}
    return _SimpleNamespace(bits=info.bits, dtype=info.dtype, **limits)


def iinfo(type: _Any, /) -> _Any:
    """The limits of an integer dtype, or of an array's."""
    return _numpy.iinfo(_np.result_type(type))


@_standard
def broadcast_arrays(*arrays: _Any) -> _Any:
    """A list of the arrays, broadcast against each other."""
    return list(_np.broadcast_arrays(*arrays))


@_standard
def meshgrid(*arrays: _Any, indexing: str = "xy") -> _Any:
    """A list of coordinate arrays."""
    return list(_np.meshgrid(*arrays, indexing=indexing))


@_standard
def clip(x: _Any, /, min: _Any = None, max: _Any = None) -> _Any:
    """As `numpy.clip`, but the bounds never widen the dtype."""
    return _np.astype(_np.clip(x, min, max), x.dtype, copy=False)


@_standard
def take_along_axis(x: _Any, indices: _Any, /, *, axis: int = -1) -> _Any:
    """The elements of `x` at `indices` along an axis."""
    return _np.take_along_axis(x, indices, axis)


@_standard
def argsort(x: _Any, /, *, axis: int = -1, descending: _Any = False, stable: _Any = True) -> _Any:
    """The indices that sort `x`."""
    if not descending:
        return _np.argsort(x, axis, stable=stable)
    # Ties keep their order if they are reversed once before the sort and once after it.
    order = _np.argsort(_np.flip(x, axis), axis, stable=stable)
    return x.shape[axis] - 1 - _np.flip(order, axis)


@_standard
def sort(x: _Any, /, *, axis: int = -1, descending: _Any = False, stable: _Any = True) -> _Any:
    """A sorted copy of `x`."""
    if not descending:
        return _np.sort(x, axis, stable=stable)
    return _np.flip(_np.sort(_np.flip(x, axis), axis, stable=stable), axis)


def __getattr__(name: str) -> _Any:
    if name == "special":  # where SciPy looks for its special functions under SCIPY_ARRAY_API=1
        return _importlib.import_module("tape.scipy.special")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
