"""Exchange with other array libraries.

Note [Exported memory]
Memory that another library can see may change at any time, so it is marked *exported*: tapes save
copies of it, and writes go into it in place. A write that a tape records ends the loan first, since
the other library would see the new values without their gradient.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tape.backends import HOST, Array, DeviceArray, backend_named, backend_of
from tape.backends.host import dlpack as host
from tape.core.checks.exits import check_exit
from tape.core.mutation import storage
from tape.core.tensor import Tensor, current, device_of, peek, wrap
from tape.errors import TapeError, describe
from tape.ops.arrays import as_ndarray, fresh_copy
from tape.ops.protocols.methods import extend_tensor

_CPU = 1, 0
_HOST_MEMORY, _CUDA_MEMORY = (1, 3), (2, 13)  # DLDeviceType: plain or pinned; plain or managed


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Another library's array as a Tensor on the same device, or on `device`.

    It shares memory with `x` where it can, unless `copy` is true. A tape saves copies of shared
    memory, so no later write can spoil a gradient. With `copy=False`, a copy raises BufferError.
    """
    result, shared = (as_ndarray(x), True) if isinstance(x, Tensor) else _imported(x)
    moved = result if device is None else result.to(device)
    if copy is False and not (shared and moved is result):
        raise BufferError(
            f"from_dlpack must copy this array ({describe(result)}), which is on another device or "
            "has gaps between its elements. Pass copy=None."
        )
    return fresh_copy(result, "K") if copy and shared and moved is result else moved


def _imported(x: Any) -> tuple[Tensor, bool]:
    """A Tensor for a foreign array, and whether the two share memory."""
    if not hasattr(x, "__dlpack__") or not hasattr(x, "__dlpack_device__"):
        raise TapeError(
            f"from_dlpack takes an array that has __dlpack__, but got {describe(x)}. "
            "Use tape.tensor for anything else."
        )
    kind, index = x.__dlpack_device__()
    if kind in _HOST_MEMORY:
        data, shared = host.import_array(x), True
    elif kind in _CUDA_MEMORY:
        cuda: Any = backend_named(f"cuda:{index}")
        native, order, shared = cuda.plugin.from_dlpack(reader := host.FlagReader(x))
        data = cuda.hold(native, order)
        data.writeable = not (shared and reader.flags & host.READ_ONLY)
    else:
        raise TapeError(
            f"from_dlpack takes arrays in host or CUDA memory, not of DLPack's device type {kind}. "
            "Copy the array to the host first."
        )
    result = wrap(data)
    if not storage.is_dense(data):
        result._array = backend_of(data).copy(data)
        shared = False
    home = result._storage = storage.Storage(result._id)
    if shared:
        home.is_exported = home.exclusive = True
        result.flags.writeable = data.flags.writeable
    return result, shared


def _lend(x: Tensor) -> Array:
    """The data of `x`, in memory that no saved value holds or ever will."""
    base = storage.base_of(x)
    home = storage.of(base)
    assert isinstance(home, storage.Storage)
    if not home.is_exported:
        if not ((home.exclusive and not (home.journal and home.journal())) or _is_alone(base)):
            base._array = backend_of(base._array).copy(base._array)
        home.is_exported = True
        home.renew(exclusive=True)
    return current(x)


def _is_alone(x: Tensor) -> bool:
    """Whether nothing but `x` holds its memory."""
    data, fresh = x._array, [np.empty(0)]
    unshared = fresh[0]  # like `data`, it has one holder and one name
    if sys.getrefcount(data) != sys.getrefcount(unshared):
        return False
    if type(data) is not DeviceArray:
        return HOST.is_whole(data) and data.flags.writeable
    buffer = data.buffer
    return buffer.known is None and sys.getrefcount(buffer) == sys.getrefcount(unshared)


@extend_tensor
class _Members:
    def __dlpack_device__(self: Any) -> tuple[int, int]:
        device = device_of(self._array)
        return getattr(device and device.plugin, "dlpack_device", _CPU)

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        """A copy, unless `copy` is False. Then it is read-only, if the consumer can be told so."""
        check_exit(self, "exported through DLPack", "Wrap the call in tape.custom_gradient.")
        data, here = current(self), self.__dlpack_device__()
        wanted = here if dl_device is None else tuple(dl_device)
        on_card = here != _CPU and wanted == here and type(data) is DeviceArray
        if wanted not in (here, _CPU) or (
            copy is False and self.device != HOST.name and not on_card
        ):
            raise BufferError(
                f"A Tensor on {self.device!r} cannot be exported to DLPack's device {wanted}"
                f"{' without a copy' * (copy is False)}. Move it with x.to(device) first."
            )
        shares = (
            copy is False
            and (on_card or type(data) is np.ndarray)
            and not getattr(data, "is_scalar", False)
        )
        del data  # a name would count as a holder
        flags = host.READ_ONLY if copy is False else host.IS_COPIED
        if on_card:
            native = _lend(self) if shares else current(self).copy("C")
            return host.marked(_export_native(native, stream, max_version), flags)
        array = _lend(self).view() if shares else np.array(peek(self))
        capsule = host.export_array(array, stream=stream, max_version=max_version, copy=copy)
        return host.marked(capsule, flags)

    def __cupy_override_elementwise_kernel__(self: Any, kernel: Any, *args: Any, **kw: Any) -> Any:
        """What CuPy calls for `cupy.exp(x)` and `cupy_array += x`, which no tape can record."""

        def native(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return x
            check_exit(
                x,
                "given to a CuPy kernel",
                "Call NumPy's function, and write `a = a + x` for `a += x`.",
            )
            data = current(x)
            return data.backend.release(data) if type(data) is DeviceArray else peek(x)

        if any(isinstance(x, Tensor) for x in (*args[kernel.nin :], *kw.values())):
            raise TapeError("A CuPy kernel cannot write to a Tensor. Assign its result instead.")
        return kernel(*map(native, args), **kw)


def _export_native(data: DeviceArray, stream: Any, max_version: Any) -> Any:
    device = data.backend
    device.settle()
    native = device.native(data)
    data.buffer.known = None
    return device.plugin.to_dlpack(native, stream=stream, max_version=max_version)  # type: ignore[attr-defined]
