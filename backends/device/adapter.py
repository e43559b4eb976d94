"""`Device`: the back end over a plug-in. See Note [Devices]."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tape.backends.device import layout, results
from tape.backends.device.array import Buffer, DeviceArray
from tape.backends.device.layout import Place
from tape.backends.protocol import OPS, Array, DType, Kernel, Plugin, Shape

_NUMBERS = int, float, complex, np.generic, type(None)
_AS_THEY_ARE = frozenset(
    """getitem imag real reshape strided transpose
    transfer mpi_all_gather mpi_all_reduce mpi_broadcast mpi_sendrecv""".split()
)
"""Ops whose reference code takes a DeviceArray: simple views, and those that move data."""
_FIRST_INDEX = {"gather": 1, "update": 2, "update_add": 2, "written_last": 0}


class Device:
    def __init__(self, plugin: Plugin) -> None:
        self.plugin, self.name = plugin, plugin.name
        self._host_indices = getattr(plugin, "takes_host_indices", False)
        self._kernels: dict[str, Kernel | None] = {}
        self.through_host: set[str] = set()  # what has been warned of

    def __repr__(self) -> str:
        return f"<device {self.name}>"

    # Copies in and out.

    def owns(self, array: Array) -> bool:
        return type(array) is DeviceArray and array.backend is self

    def from_host(self, array: Array) -> DeviceArray:
        order = None if array.flags.c_contiguous else layout.copy_order(_place_of(array), "K")
        result = self.hold(self._upload(array.transpose(order) if order else array), order)
        result.is_scalar = isinstance(array, np.generic)
        return result

    def operand(self, array: Array) -> DeviceArray:
        """A plain operand, which is never written. One that may be an index stays known."""
        if 0 in array.strides and array.size > 1:
            compact = array[tuple([slice(None if step else 1) for step in array.strides])]
            return self.operand(compact.copy()).viewed(partial(np.broadcast_to, shape=array.shape))
        if array.dtype.kind in "biu" and array.flags.c_contiguous:
            return DeviceArray(self, Buffer(None, array.copy()))
        return self.from_host(array)

    def to_host(self, array: DeviceArray) -> Array:
        if array.buffer.known is not None:
            return array.place.of(array.buffer.known)
        order = layout.copy_order(array.place, "K")
        value = np.asarray(
            self.plugin.to_host(self.native(array.transpose(order) if order else array))
        )
        if order:
            return value.transpose(layout.inverse(order))
        return value[()] if array.is_scalar else value

    def glance(self, array: DeviceArray) -> Array:
        """A value to print, which a device of several parts has even if `to_host` fails."""
        show = getattr(self.plugin, "show", None)
        return self.to_host(array) if show is None else show(self.native(array))

    def hold(self, native: Any, order: Shape | None = None) -> DeviceArray:
        """A native array that nothing else holds. Its axes are those of the result in `order`."""
        array = DeviceArray(self, Buffer(native))
        if order is not None:
            array = array.transpose(layout.inverse(order))
            array.base = None
        return array

    def native(self, array: Any) -> Any:
        """An operand as a kernel takes it."""
        if type(array) is not DeviceArray:
            return self.plugin.from_host(array) if type(array) is np.ndarray else array
        buffer = array.buffer
        if buffer.native is None:
            buffer.native = self.plugin.from_host(buffer.known)
        if array.place == buffer.place:
            return buffer.native
        return self.launch("view", _view, [buffer.native], {"place": array.place})

    def release(self, array: DeviceArray) -> Array:
        """A new array for the user: the plug-in's own kind if it has one, and otherwise NumPy's."""
        if not hasattr(self.plugin, "owns"):
            return self.to_host(array).copy("K")
        self.settle()
        return self.native(self.copy(array, "C"))

    def settle(self) -> None:
        """Raise any error that the plug-in has put off, since values are about to leave it."""
        if hasattr(self.plugin, "settle"):
            self.plugin.settle()

    # Memory.

    def full(self, shape: Shape, dtype: DType, value: Any, order: Shape | None = None) -> Array:
        shape = shape if order is None else tuple([shape[axis] for axis in order])
        attrs = {"shape": shape, "dtype": dtype, "value": np.full((), value, dtype)[()]}
        return self.hold(self.launch("full", _full, (), attrs), order)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return self.full(shape, dtype, 0)

    def copy(self, array: DeviceArray, order: Any = "K") -> DeviceArray:
        result = self._lay_out(array, order=layout.copy_order(array.place, order))
        result.is_scalar = array.is_scalar
        return result

    def _lay_out(self, x: DeviceArray, *, order: Shape | None) -> DeviceArray:
        native = self.native(x if order is None else x.transpose(order))
        return self.hold(
            self.launch("copy", OPS["copy"].reference, [native], {"order": "C"}), order
        )

    def address(self, array: DeviceArray) -> int:
        """From the start of its buffer, which is all that two views are compared by."""
        return array.place.offset

    def strided(
        self, flat: DeviceArray, offset: int, shape: Shape, strides: Shape, writeable: bool
    ) -> DeviceArray:
        flat = flat if flat.flags.c_contiguous else flat.copy()
        size = flat.itemsize
        steps = tuple([stride * size for stride in strides])
        return flat.at(
            Place(flat.dtype, shape, steps, flat.place.offset + offset * size), writeable
        )

    # Kernels.

    def run(self, name: str, /, *arrays: Any, **attrs: Any) -> Any:
        return self.kernel(name, OPS[name].reference)(*arrays, **attrs)

    def kernel(self, name: str, reference: Kernel) -> Kernel:
        if name in _AS_THEY_ARE:
            return reference
        if name in ("copy", "lay_out"):
            return self.copy if name == "copy" else self._lay_out
        if name in ("update", "update_add"):
            return partial(self._write, name, reference)
        if name in OPS and OPS[name].view:
            return lambda x, **attrs: x.viewed(partial(reference, **attrs))
        return partial(self._compute, name, reference)

    def _compute(self, name: str, reference: Kernel, /, *arrays: Any, **attrs: Any) -> Any:
        op = OPS.get(name)
        order, operands = None, arrays
        if op and op.pointwise and (order := results.pointwise_order(name, arrays)):
            operands = tuple([results.aligned(x, order) for x in arrays])
        result = self._try(name, reference, self._natives(name, operands), attrs)
        if result is NotImplemented:
            result = op.lowered(*arrays, **attrs) if op and op.lowered else result
            if result is NotImplemented:
                result = self._on_host(name, reference, arrays, attrs, self.to_host, self.from_host)
            return result
        if isinstance(result, tuple):
            return tuple([results.formed(self.hold(part), name, arrays, attrs) for part in result])
        array = results.formed(self.hold(result, order), name, arrays, attrs)
        if array.ndim > 1 and array.size:
            if order := results.result_order(name, reference, arrays, attrs):
                return self._lay_out(array, order=order)
        return array

    def _write(
        self, name: str, reference: Kernel, x: DeviceArray, *given: Any, window: Any, key: Any
    ) -> None:
        target, buffer = x if window is None else window.of(x), x.buffer
        if not target.writeable:
            raise ValueError("assignment destination is read-only")
        # A kernel may write in any order, so it must not read from what it writes.
        operands = [a.copy() if np.may_share_memory(target, a) else a for a in given]
        natives = self._natives(name, [DeviceArray(self, buffer), *operands])
        attrs = {"place": target.place, "key": key}
        buffer.native = self.launch(name, partial(_write, name), natives, attrs)
        buffer.known, buffer.version = None, buffer.version + 1

    def _natives(self, name: str, arrays: Sequence[Any]) -> list[Any]:
        if not self._host_indices or name not in _FIRST_INDEX:
            return [self.native(x) for x in arrays]
        first = _FIRST_INDEX[name]
        indices = [self.to_host(i) if _is_known(i) else self.native(i) for i in arrays[first:]]
        return [*map(self.native, arrays[:first]), *indices]

    def launch(
        self, name: str, reference: Kernel, natives: Sequence[Any], attrs: Mapping[str, Any]
    ) -> Any:
        """An op on native arrays: by the plug-in's kernel, or else through the host."""
        result = self._try(name, reference, natives, attrs)
        if result is NotImplemented:
            return self._on_host(name, reference, natives, attrs, self.plugin.to_host, self._upload)
        return result

    def _try(
        self, name: str, reference: Kernel, natives: Sequence[Any], attrs: Mapping[str, Any]
    ) -> Any:
        try:
            kernel = self._kernels[name]
        except KeyError:
            kernel = self._kernels[name] = self.plugin.kernel(name, reference)
        return NotImplemented if kernel is None else kernel(*natives, **attrs)

    def _on_host(
        self,
        name: str,
        reference: Kernel,
        operands: Sequence[Any],
        attrs: Mapping[str, Any],
        download: Kernel,
        upload: Kernel,
    ) -> Any:
        filled = [0 not in x.shape for x in operands if not isinstance(x, _NUMBERS)]
        if filled and all(filled):  # a constant, or an op on no elements, is no cause for alarm
            self._warn(results.label_of(name, attrs))
        result = reference(
            *[x if isinstance(x, _NUMBERS) else download(x) for x in operands], **attrs
        )
        return tuple(map(upload, result)) if isinstance(result, tuple) else upload(result)

    def _upload(self, array: Array) -> Any:
        return self.plugin.from_host(np.asarray(array, order="C"))

    def _warn(self, label: str) -> None:
        if label not in self.through_host:
            self.through_host.add(label)
            warnings.warn(
                f"{self.name!r} has no kernel for {label}, so it runs on the host. That copies its "
                "operands and waits for the device. This is said once for each op.",
                RuntimeWarning,
                stacklevel=_users_level(),
            )


# The reference code of the kernels that only a plug-in is asked for.


def _view(x: Array, *, place: Place) -> Array:
    return place.of(x)


def _full(*, shape: Shape, dtype: DType, value: Any) -> Array:
    return np.full(shape, value, dtype)


def _write(name: str, x: Array, value: Array, *indices: Array, place: Place, key: Any) -> Array:
    x = np.require(x, requirements=("C", "W"))
    OPS[name].reference(place.of(x), value, *indices, window=None, key=key)
    return x


def _place_of(array: Array) -> Place:
    return Place(array.dtype, array.shape, array.strides, 0)


def _is_known(index: Any) -> bool:
    return type(index) is DeviceArray and index.buffer.known is not None


def _users_level() -> int:
    """The `stacklevel` of the nearest caller outside this library."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("tape.", "numpy.")):
        level, frame = level + 1, frame.f_back
    return level
