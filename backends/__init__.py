"""Devices: their kernels and their memory. Tricks for speed live here, behind plain names."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tape.backends.device.array import DeviceArray
from tape.backends.halves import is_half, is_numeric, kind_of
from tape.backends.host import HOST, HOST_TYPES, fused_loops
from tape.backends.host.elementwise import SHORT_BUFFER
from tape.backends.host.memory import LARGE
from tape.backends.locks import fork_safe_lock
from tape.backends.protocol import Array, Backend, DType, Kernel, Plugin, Shape
from tape.errors import TapeError

if TYPE_CHECKING:
    from tape.backends.device.adapter import Device

__all__ = [
    "DEVICE_SUPPORT",
    "HOST",
    "HOST_TYPES",
    "LARGE",
    "SHORT_BUFFER",
    "Array",
    "Backend",
    "DType",
    "DeviceArray",
    "Kernel",
    "Shape",
    "backend_named",
    "backend_of",
    "device_names",
    "device_owning",
    "fused_loops",
    "is_half",
    "is_numeric",
    "kind_of",
    "may_have_devices",
    "register_backend",
]

DEVICE_SUPPORT: list[str] = []
"""Modules of higher layers that only a device needs. They load with the first one."""

_DEVICES: "dict[str, Device]" = {}
_REGISTERING = fork_safe_lock()


def register_backend(backend: Plugin) -> None:
    """Make `device=backend.name` available. docs/extending.md says what `backend` needs."""
    name = getattr(backend, "name", None)
    methods = "kernel", "from_host", "to_host"
    missing = [method for method in methods if not callable(getattr(backend, method, None))]
    if isinstance(backend, type) or not isinstance(name, str) or not name or missing:
        raise TapeError(
            "register_backend takes an instance with a `name` and the methods kernel, from_host "
            f"and to_host, but got {backend!r}" + (f", which lacks {missing}." if missing else ".")
        )
    with _REGISTERING:
        known = _DEVICES.get(name)
        if name == HOST.name or _is_cuda(name) or (known and known.plugin is not backend):
            raise TapeError(f"There is already a device named {name!r}. Choose another name.")
        if known is None:
            _add(backend)


def _add(plugin: Plugin) -> None:
    for module in DEVICE_SUPPORT:
        importlib.import_module(module)
    adapter = importlib.import_module("tape.backends.device.adapter")
    _DEVICES[plugin.name] = adapter.Device(plugin)


def _is_cuda(name: str) -> bool:
    return name.partition(":")[0] == "cuda"


def backend_of(array: Array) -> Backend:
    """The back end that holds `array`."""
    if type(array) in HOST_TYPES:
        return HOST
    if hasattr(array, "backend"):  # an array that wraps others knows its own
        return array.backend  # type: ignore[no-any-return]
    if HOST.owns(array):
        return HOST
    raise TapeError(f"No device holds arrays of type {type(array).__name__}. Pass a NumPy array.")


def backend_named(device: Any) -> Backend:
    """The back end for a device's name, or for a plug-in itself."""
    name = getattr(device, "name", device)
    if name == HOST.name:
        return HOST
    if not isinstance(name, str):
        raise TapeError(f"A device is given by its name, such as 'cpu' or 'cuda', not {device!r}.")
    if name not in _DEVICES and _is_cuda(name):
        cuda = importlib.import_module("tape.backends.cuda")
        name = cuda.full_name(name)
        with _REGISTERING:
            if name not in _DEVICES:
                _add(cuda.open_device(name))
    if name not in _DEVICES:
        names = ", ".join(map(repr, [HOST.name, "cuda", *_DEVICES]))
        raise TapeError(f"There is no device {name!r}. Choose from {names}.")
    return _DEVICES[name]


def device_names() -> list[str]:
    """Those of the host and of each device that has been registered or used."""
    return [HOST.name, *_DEVICES]


def may_have_devices() -> bool:
    """False if every array is sure to be on the host."""
    return bool(_DEVICES) or "cupy" in sys.modules


def device_owning(value: Any) -> "Device | None":
    """The device on which `value` is a native array, such as one of CuPy's."""
    for device in list(_DEVICES.values()):
        if hasattr(device.plugin, "owns") and device.plugin.owns(value):
            return device
    if type(value) is getattr(sys.modules.get("cupy"), "ndarray", None):
        return backend_named(f"cuda:{value.device.id}")  # type: ignore[return-value]
    return None
