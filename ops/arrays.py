"""Turning things into arrays, and copying and casting them."""

import warnings
from types import FunctionType
from typing import Any

import numpy as np

from tape.backends import (
    HOST,
    HOST_TYPES,
    Array,
    DType,
    Shape,
    device_owning,
    is_numeric,
)
from tape.core import recording
from tape.core.checks.exits import leave
from tape.core.checks.foreign import Overrides, check_arithmetic
from tape.core.containers.adapters import adapter_for, tensors_held
from tape.core.fast import shortcuts
from tape.core.modes.placement import device_for_new_arrays
from tape.core.modes.symbols import Weak
from tape.core.mutation import storage
from tape.core.op import Kind
from tape.core.operation import offer, primitive
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, current, device_of, is_inexact, wrap
from tape.errors import NoGradientError, describe
from tape.ops.dispatch import ORDINARY, holds_tensor, implements, tensors_in


@primitive(Kind.ELEMENTWISE)
def copy(x: Array, *, order: Any) -> Array:
    return x.copy(order)


@primitive(Kind.ELEMENTWISE)
def lay_out(x: Array, *, order: Shape) -> Array:
    """A copy whose axes lie in memory in this order, slowest first."""
    return ops.copy(x.transpose(order), order="C").transpose(np.argsort(order))


@primitive(Kind.ELEMENTWISE)
def astype(x: Array, *, dtype: DType) -> Array:
    return x.astype(dtype)


@primitive(Kind.LINEAR)
def stack(*arrays: Array, axis: int) -> Array:
    if axis == 0 and getattr(arrays[0], "ndim", 0) < 2:
        return np.array(arrays)  # the same result, several times sooner
    return np.stack(arrays, axis)


pack_scalars = shortcuts.pack(stack)


def alias(x: Tensor) -> Tensor:
    """A copy of `x` that costs nothing unless one of the two is written."""
    result = wrap(storage.stable(x))
    offer(copy.op, (x,), {"order": "K"}, (result,))
    return result


def asarray(value: Any) -> Array:
    """A Tensor if `value` is or holds one, and otherwise a plain array or NumPy scalar.

    Every composite starts by passing its array arguments through this.
    """
    if isinstance(value, Tensor):
        return value[()] if type(value._array) is Weak else value
    if type(value) not in HOST_TYPES:
        if isinstance(value, tuple | list):
            if (packed := pack_scalars(value)) is not None:
                return packed
            if holds_tensor(value):
                return in_order(stack(*[_item(item) for item in value], axis=0), "C")
        if (adapter := adapter_for(type(value))) and adapter.may_convert:
            return asarray(adapter.as_array(value))
        check_arithmetic(value, Overrides.EVERYTHING)
        if (copied := from_native(value)) is not None:
            return copied
        if isinstance(lent := lent_array(value), Tensor):
            return asarray(lent)
        value = value if isinstance(value, np.generic) else np.asarray(lent)
    if value.dtype.kind != "O":
        return value
    if not holds_tensor(items := value.tolist()):
        raise TypeError(f"tape works on arrays of numbers, but got one that holds {items!r:.60}")
    return asarray(items)


def lent_array(value: Any) -> Any:
    """What an `__array__` that is written in Python gives, or else `value`.

    NumPy would refuse a Tensor from that method, which may hold or make one while recording.
    """
    if type(value) in (list, tuple):
        if ORDINARY.issuperset(map(type, value)) or not recording.is_active():
            return value
        items = [lent_array(item) if lends_array(item) else item for item in value]
        return asarray(items) if holds_tensor(items) else value
    return value.__array__() if lends_array(value) else value


def lends_array(value: Any) -> bool:
    kind: Any = type(value)
    if kind in ORDINARY or type(getattr(kind, "__array__", None)) is not FunctionType:
        return False
    return recording.is_active() and not (adapter_for(kind) or issubclass(kind, Tensor))


def from_native(value: Any) -> Tensor | None:
    """A Tensor with a copy of a device's own array, such as CuPy's. None for anything else."""
    device = None if type(value) in _BUILT_IN else device_owning(value)
    return None if device is None else wrap(device.hold(value).copy())


_BUILT_IN = HOST_TYPES | {bool, int, float, complex, list, tuple}


def _item(value: Any) -> Any:
    return value if type(value) in (float, int) else asarray(value)


def operand(value: Any) -> Any:
    """As `asarray`, but Python's numbers stay as they are, so that they do not widen a dtype."""
    stays = type(value) in (float, int, complex, bool) or isinstance(value, Tensor)
    return value if stays else asarray(value)


hooks.alias, hooks.asarray = alias, asarray


def as_tensor(value: Any, beside: Any = ()) -> Tensor:
    """`value` as a Tensor: itself, or a copy.

    That is on the device of the Tensors in `beside`, or if there are none, of what is recorded.
    """
    array = asarray(value)
    if isinstance(array, Tensor):
        return array
    devices = list(map(device_of, tensors_in(beside))) or [device_for_new_arrays()]
    return wrap((next(filter(None, devices), None) or HOST).from_host(array.copy("K")))


def _host_tensor(plain: Array) -> Array:
    array = asarray(plain)  # which finds any Tensors in an array of objects
    return array if isinstance(array, Tensor) else wrap(array.copy("K"))


def is_scalar(x: Array) -> bool:
    """Whether NumPy would have an immutable scalar here, and not a 0-d array."""
    data = x._array if isinstance(x, Tensor) else x
    return isinstance(data, np.generic) or getattr(data, "is_scalar", False)


def as_ndarray(x: Array) -> Array:
    """A 0-d array in place of a scalar."""
    return x[...] if is_scalar(x) else x


def cast(x: Array, dtype: Any) -> Array:
    """`x` in `dtype`: itself if it has that already, or if `dtype` is None."""
    if dtype is None or x.dtype == dtype:
        return x
    dtype = np.dtype(dtype)
    if not is_numeric(dtype) and isinstance(x, Tensor):
        return leave(x, f"cast to {dtype}", "Cast it to a float or complex dtype.").astype(dtype)
    if x.dtype.kind == "c" and dtype.kind not in "bc" and is_numeric(dtype):
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=3)
        x = x.real
    return astype(x, dtype=dtype)


def inexact(x: Array) -> Array:
    """`x`, with integers and booleans made doubles."""
    return x if is_inexact(x.dtype) else cast(x, np.float64)


def common_dtype(values: Any) -> list[Array]:
    """The values as arrays of one dtype, which Python's numbers do not widen."""
    operands = [operand(value) for value in values]
    dtype = np.result_type(*[getattr(x, "dtype", x) for x in operands])
    return [cast(asarray(x), dtype) for x in operands]


def in_order(x: Array, order: Any) -> Array:
    """`x` in the memory order "C" or "F": itself if it is so already."""
    order = str(order or "K").upper()
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return x if order in "AK" or x.flags[order] else copy(x, order=order)


@implements(np.copy)
def copy_(a: Any, order: Any = "K", subok: bool = False) -> Array:
    return fresh_copy(as_ndarray(asarray(a)), order)


def fresh_copy(x: Array, order: Any) -> Array:
    """A copy that is expected to be written to."""
    result = copy(x, order=order)
    return storage.claim(result) if isinstance(result, Tensor) else result


@implements(np.astype)
def astype_(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    result = cast(x := asarray(x), np.dtype(dtype))
    return fresh_copy(x, "K") if copy and result is x else result


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    like: Any = None,
) -> Array:
    if type(copy) is np._CopyMode:
        copy = None if copy is np._CopyMode.IF_NEEDED else bool(copy)
    if tensors_held(object):
        object = adapter_for(type(object)).as_array(object)  # type: ignore[union-attr]
    x = asarray(object) if holds_tensor(object) else from_native(object)
    x = _host_tensor(np.asarray(object, dtype)) if x is None else x
    if 0 < ndmax < x.ndim and isinstance(object, list | tuple):
        raise ValueError(f"setting an array element with a sequence: it has more than {ndmax} axes")
    result = in_order(cast(as_ndarray(x), dtype), order)
    if result is object and copy:
        result = fresh_copy(result, order or "K")
    elif result is not object and copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@implements(np.asarray, np.asanyarray)
def asarray_(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Array:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


def reinterpret(x: Tensor, dtype: Any) -> Tensor:
    """`x.view(dtype)`."""
    if x.dtype == dtype:
        return x[...]
    current(x)
    raise NoGradientError(
        f"A Tensor ({describe(x)}) cannot be viewed as {np.dtype(dtype)}. Use x.astype, x.real and "
        "x.imag, or x.numpy().view for the bits."
    )
