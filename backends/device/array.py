"""The data of a Tensor that is on a device. See Note [Devices]."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends.device import layout
from tape.backends.device.layout import Place
from tape.backends.protocol import Array, Shape, Slot
from tape.backends.proxy import VALUE_BLIND, Proxy

if TYPE_CHECKING:
    from tape.backends.device.adapter import Device


class Buffer:
    """A native array, which a write may replace."""

    __slots__ = ("known", "native", "place", "version")

    def __init__(self, native: Any, known: Array | None = None) -> None:
        self.native = native  # None until `known` is first needed on the device
        self.known = known  # the contents, if they are a plain operand that may serve as an index
        self.version = 0  # how often it has been written
        first: Any = known if native is None else native
        self.place = layout.dense(first.dtype, tuple(first.shape))


class DeviceArray(Proxy):
    __slots__ = ("backend", "base", "buffer", "is_scalar", "place", "writeable")

    def __init__(self, device: Device, buffer: Buffer, place: Place | None = None) -> None:
        self.backend, self.buffer = device, buffer
        self.place = place = place or buffer.place
        self.dtype, self.shape = place.dtype, place.shape
        self.ndim, self.size = len(place.shape), math.prod(place.shape)
        self.base: DeviceArray | None = None
        self.is_scalar = False  # whether NumPy would have an immutable scalar here
        self.writeable = True

    def __repr__(self) -> str:
        return f"<{self.dtype}, shape {self.shape}, on {self.backend.name}>"

    def on_device(self) -> Device:
        return self.backend

    @property
    def strides(self) -> Shape:
        return self.place.strides

    @property
    def flags(self) -> Any:
        return layout.flags(*layout.contiguity(self.place), self.writeable and not self.is_scalar)

    @property
    def phantom(self) -> Array:
        """Zeros of this type, shape and dtype on the host, in no memory."""
        zero = np.zeros((), self.dtype)
        return zero[()] if self.is_scalar else np.broadcast_to(zero, self.shape)

    def at(self, place: Place, writeable: bool = True) -> DeviceArray:
        """A view of the same buffer. As in NumPy, a view of a scalar behaves as a new array."""
        view = DeviceArray(self.backend, self.buffer, place)
        view.writeable = writeable and self.writeable
        if not self.is_scalar:
            view.base = self if self.base is None else self.base
        return view

    def viewed(self, view: Callable[[Array], Array]) -> DeviceArray:
        return self.at(*self.place.viewed(view))

    def _rearranged(self, place: Place) -> DeviceArray:
        view = self.at(place)
        view.is_scalar = self.is_scalar and not place.shape
        return view

    def view(self) -> DeviceArray:
        return self._rearranged(self.place)

    def transpose(self, axes: Shape) -> DeviceArray:
        return self._rearranged(self.place.viewed(lambda phantom: phantom.transpose(axes))[0])

    def reshape(self, shape: Shape | int) -> DeviceArray:
        try:
            place, _ = self.place.viewed(lambda phantom: phantom.reshape(shape, copy=False))
        except ValueError:
            self.phantom.reshape(shape)  # raises if the shape is at fault, and not the strides
            return self.copy().reshape(shape)
        return self._rearranged(place)

    def _part(self, index: int) -> DeviceArray:
        dtype = np.empty(0, self.dtype).real.dtype
        offset = self.place.offset + index * dtype.itemsize
        return self._rearranged(self.place._replace(dtype=dtype, offset=offset))

    @property
    def real(self) -> DeviceArray:
        return self._part(0)

    @property
    def imag(self) -> DeviceArray:
        assert self.dtype.kind == "c"
        return self._part(1)

    def copy(self, order: str = "C") -> DeviceArray:
        return self.backend.copy(self, order)

    def __getitem__(self, key: Any) -> DeviceArray:
        items, indices = _split(key)
        if indices:
            return self.backend.run("gather", self, *indices, key=items)  # type: ignore[no-any-return]
        if ... in items:
            return self.viewed(lambda phantom: phantom[items])
        view = self.viewed(lambda phantom: phantom[(*items, ...)])
        if not view.ndim:
            view = view.copy()
            view.is_scalar = True
        return view

    def __setitem__(self, key: Any, value: Array) -> None:
        items, indices = _split(key)
        self.backend.run("update", self, value, *indices, window=None, key=items)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self.backend.to_host(self), dtype)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Answers NumPy's questions about shape and layout, which read no element."""
        if func is np.may_share_memory or func is np.shares_memory:
            a, b = args[:2]
            related = type(a) is type(b) and a.buffer is b.buffer
            return (
                related
                and not (a.is_scalar or b.is_scalar)
                and layout.overlap(func, a.place, b.place)
            )
        if func is np.zeros_like:
            return self.backend.full(self.shape, self.dtype, 0)
        if func is np.empty_like:
            order = layout.copy_order(self.place, "K") or tuple(range(self.ndim))
            like = np.empty([self.shape[axis] for axis in order], self.dtype)
            return func(like.transpose(layout.inverse(order)), *args[1:], **kwargs)
        return func(*map(_phantom, args), **kwargs) if func in VALUE_BLIND else NotImplemented


def _phantom(value: Any) -> Any:
    return value.phantom if type(value) is DeviceArray else value


def _split(key: Any) -> tuple[tuple[Any, ...], list[Array]]:
    """A key with a slot for each index array, and those arrays."""
    items = key if isinstance(key, tuple) else (key,)
    indices = [item for item in items if hasattr(item, "dtype")]
    return tuple([Slot.ARRAY if hasattr(item, "dtype") else item for item in items]), indices
