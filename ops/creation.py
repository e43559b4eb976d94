"""New Tensors."""

from typing import Any

import numpy as np

from tape.backends import HOST, Array, DType, Shape, fused_loops, is_numeric
from tape.core.containers import nest
from tape.core.mutation import storage
from tape.core.mutation.window import axis_order
from tape.core.tensor import Tensor, device_of, wrap
from tape.errors import TapeError, describe
from tape.ops.arrays import array, as_tensor, asarray
from tape.ops.dispatch import call_for_errors, implements
from tape.ops.manipulation.shape import as_shape


def tensor(data: Any, dtype: Any = None, device: str | None = None) -> Tensor:
    """A Tensor that owns a copy of `data`, which is anything that `np.array` takes."""
    x: Tensor = array(data, dtype)
    if not is_numeric(x.dtype):
        raise TapeError(f"A Tensor holds numbers, not {describe(x)}.")
    return x if device is None else x.to(device)


def stop_gradient(x: Any) -> Any:
    """The value of `x`, or of each Tensor in a nest, as a constant."""
    return nest.map_leaves(lambda a: storage.constant(a) if isinstance(a, Tensor) else a, x)


def adopt_new(data: Array) -> Tensor:
    """A Tensor over an array that nothing else holds, and that is likely to be written to."""
    return storage.claim(wrap(data))


@implements(np.empty_like)
def empty_like(
    prototype: Any,
    /,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    return zeros_like(prototype, dtype, order, subok, shape)


def _filled_like(a: Any, value: Any, dtype: Any, order: Any, shape: Any) -> Tensor:
    a = asarray(a)
    like = a._array if isinstance(a, Tensor) else a
    dtype = np.dtype(like.dtype if dtype is None else dtype)
    if order == "C" or (order == "K" and like.flags.c_contiguous):
        shape, laid_out = like.shape if shape is None else as_shape(shape), None
    else:
        laid_out = np.empty_like(like, dtype, order, shape=shape)
    return filled(device_of(a) or HOST, shape, dtype, value, laid_out)


def filled(home: Any, shape: Shape, dtype: DType, value: Any, laid_out: Array = None) -> Tensor:
    """A new Tensor on a back end: in C order, or in that of an empty host array."""
    simple = not isinstance(value, Tensor) and (home is HOST or not np.ndim(value))
    if home is HOST:
        data = HOST.empty(shape, dtype) if laid_out is None else laid_out
        if type(value) is bool:
            fused_loops.assign(data, value)
        elif simple:
            data[...] = value
    elif laid_out is None:
        data = home.full(shape, dtype, value if simple else 0)
    else:
        data = home.full(laid_out.shape, dtype, value if simple else 0, axis_order(laid_out))
    result = adopt_new(data)
    if not simple:
        result[...] = value
    return result


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    return _filled_like(a, asarray(fill_value), dtype, order, shape)


@implements(np.zeros_like)
def zeros_like(
    a: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    return _filled_like(a, False, dtype, order, shape)


@implements(np.ones_like)
def ones_like(
    a: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    return _filled_like(a, True, dtype, order, shape)


@implements(np.full)
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Array:
    value = asarray(fill_value)
    return _filled_like(value, value, dtype, order, shape)


@implements(np.require)
def require(a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Array:
    np.require(0, None, requirements)
    needs = {name[0].upper() for name in requirements or ()}
    order = "F" if "F" in needs else "C" if "C" in needs else "A"
    x = array(a, dtype, copy=None, order=order)
    return x if all(x.flags[name] for name in needs & {"W", "O"}) else x.copy(order)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Array:
    x = array(a, dtype, copy=None, order=order)
    call_for_errors(np.asarray_chkfinite, x)
    return x


TAKE_LIKE: set[Any] = {np.arange, np.array, np.asanyarray, np.asarray, np.full}
"""Functions that a Tensor is sent, as `like=x`, to make an array on its device."""


def _constructor(function: Any, own: Any) -> None:
    """NumPy sends these to us for `like=x`, and `tape.numpy` does for sizes that are Tensors."""
    TAKE_LIKE.add(function)
    implements(function)(lambda *args, like=None, **kwargs: own(function(*args, **kwargs)))


for _name in "empty zeros ones eye identity tri".split():
    _constructor(getattr(np, _name), adopt_new)
# What these return may be memory that the caller still holds.
for _name in "frombuffer fromfile fromfunction fromstring genfromtxt loadtxt".split():
    _constructor(getattr(np, _name), as_tensor)
