"""`ParallelDevice`: one program on several devices at once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tape.backends import HOST, Array, Kernel, backend_named, register_backend
from tape.core.tensor import Tensor, wrap
from tape.errors import TapeError, describe
from tape.ops.arrays import as_ndarray, asarray, is_scalar
from tape.ops.creation import tensor
from tape.ops.devices import copy_to, route, transfer

_numbers = itertools.count()
_ON_BUFFERS = frozenset({"copy", "full", "update", "update_add", "view"})


class _Components:
    """A native array of each device, all of one shape and dtype."""

    __slots__ = ("dtype", "parts", "shape")

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts, self.shape, self.dtype = parts, parts[0].shape, parts[0].dtype
        if any((part.shape, part.dtype) != (self.shape, self.dtype) for part in parts):
            raise TapeError(
                "The components of a parallel Tensor must have one shape and dtype, but have "
                f"{' and '.join(map(describe, parts))}. In place of x[mask], use np.where."
            )


class ParallelDevice:
    """A device whose Tensors hold one component on each of `devices`. Each op runs on them all.

    `x.to(parallel)` gives every component the same value, and sums their gradients.

    Args:
        devices: Their names. One may occur several times.
        name: What `Tensor.device` gives. By default, "parallel:" and a number.
    """

    def __init__(self, devices: Sequence[str], name: str | None = None) -> None:
        if isinstance(devices, str) or not len(devices):
            raise TapeError(
                f"ParallelDevice takes a list of one or more devices, not {devices!r}. "
                "For example: ParallelDevice(['cuda:0', 'cuda:1'])."
            )
        self._homes: list[Any] = [backend_named(device) for device in devices]
        self.devices = tuple(home.name for home in self._homes)
        self.name = f"parallel:{next(_numbers)}" if name is None else name
        register_backend(self)
        self._device: Any = backend_named(self.name)

    def __repr__(self) -> str:
        return f"ParallelDevice({list(self.devices)}, name={self.name!r})"

    def pack(self, components: Sequence[Any]) -> Tensor:
        """One Tensor from a value for each device. Gradients go back to where those are."""
        parts = [x if isinstance(x, Tensor) else tensor(x) for x in map(asarray, components)]
        if len(parts) != len(self.devices) or any(x.device == self.name for x in parts):
            raise TapeError(
                f"pack takes a value for each of the {len(self.devices)} devices of {self.name!r}, "
                f"but got {len(parts)}, on {[x.device for x in parts]}."
            )
        _Components(parts)
        ranks = self._held([np.array(k) for k in range(len(parts))])
        packed = self._moved_in(parts[0], 0)
        for k, x in enumerate(parts[1:], 1):
            packed = np.where(ranks == k, self._moved_in(x, k), packed)
        return packed[()] if all(map(is_scalar, parts)) else as_ndarray(packed)  # type: ignore[no-any-return]

    def unpack(self, x: Tensor) -> list[Tensor]:
        """The components of a Tensor, each on its own device."""
        if not isinstance(x, Tensor) or x.device != self.name:
            raise TapeError(
                f"unpack takes a Tensor on {self.name!r}, but got {describe(x)} on "
                f"{getattr(x, 'device', HOST.name)!r}. Make one with pack."
            )
        return [
            transfer(x, there=route(self._component, k, home), back=route(self._only, k))
            for k, home in enumerate(self._homes)
        ]

    def replicate(self, x: Tensor) -> Tensor:
        """`x.to(self)`."""
        return self.pack([x] * len(self.devices))

    def _moved_in(self, x: Tensor, k: int) -> Any:
        back = route(self._component, k, backend_named(x.device))
        return transfer(x, there=route(self._only, k), back=back)

    def _only(self, k: int, array: Array) -> Array:
        """`array` as component `k`, and zeros as the others."""
        shape, dtype = array.shape, array.dtype
        parts = [
            _native(home, _copied(home, array) if i == k else _zeros(home, shape, dtype))
            for i, home in enumerate(self._homes)
        ]
        result = self._device.hold(_Components(parts))
        result.is_scalar = is_scalar(array)
        return result

    def _component(self, k: int, target: Any, array: Array) -> Array:
        if not self._device.owns(array):  # a mask that is the same for all components
            return _copied(target, array)
        part = _data(self._homes[k], self._device.native(array).parts[k])
        return _copied(target, part[()] if array.is_scalar else part)

    def _held(self, values: Sequence[Array]) -> Any:
        return wrap(self._device.hold(self._uploaded(values)))

    def _uploaded(self, values: Sequence[Array]) -> _Components:
        pairs = zip(self._homes, values, strict=True)
        return _Components([_native(home, _copied(home, value)) for home, value in pairs])

    # The plug-in protocol.

    def show(self, array: _Components) -> Array:
        """What `print` gives: the components along a new first axis."""
        return np.stack(self._downloaded(array))

    def from_host(self, array: Array) -> _Components:
        return self._uploaded([array] * len(self.devices))

    def to_host(self, array: _Components) -> Array:
        first, *others = self._downloaded(array)
        if any(first.tobytes() != other.tobytes() for other in others):
            raise TapeError(
                f"The components of a Tensor on {self.name!r} ({describe(array)}) differ, so it "
                "has no one value. Take it apart with the device's unpack."
            )
        return first

    def _downloaded(self, array: _Components) -> list[Array]:
        pairs = zip(self._homes, array.parts, strict=True)
        return [np.asarray(home.to_host(_data(home, part))) for home, part in pairs]

    def kernel(self, name: str, reference: Kernel) -> Kernel:
        def run_on(k: int, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
            home = self._homes[k]
            parts = [x.parts[k] if type(x) is _Components else x for x in operands]
            if home is HOST:
                return reference(*parts, **attrs)
            if name in _ON_BUFFERS:
                return home.launch(name, reference, parts, attrs)
            pairs = zip(operands, parts, strict=True)
            arrays = [home.hold(part) if type(x) is _Components else x for x, part in pairs]
            result = home.kernel(name, reference)(*arrays, **attrs)
            return (
                tuple(map(partial(_native, home), result))
                if isinstance(result, tuple)
                else _native(home, result)
            )

        def run(*operands: Any, **attrs: Any) -> Any:
            results = [run_on(k, operands, attrs) for k in range(len(self.devices))]
            if isinstance(results[0], tuple):
                return tuple(map(_Components, zip(*results, strict=True)))
            return _Components(results)

        return run


def _data(home: Any, native: Any) -> Array:
    return native if home is HOST else home.hold(native)


def _native(home: Any, data: Array) -> Any:
    """The whole of a new array, in C order."""
    if home is HOST:
        return np.asarray(data, order="C")
    return home.native(data if data.place == data.buffer.place else data.copy("C"))


def _zeros(home: Any, shape: Any, dtype: Any) -> Array:
    return np.zeros(shape, dtype) if home is HOST else home.full(shape, dtype, 0)


def _copied(home: Any, array: Array) -> Array:
    return array.copy("K") if home.owns(array) else copy_to(home, array)
