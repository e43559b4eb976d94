"""Devices: their kernels and their memory. Tricks for speed live here, behind plain names."""

from tape.backends.host import HOST, HOST_TYPES
from tape.backends.host.elementwise import SHORT_BUFFER
from tape.backends.host.memory import LARGE
from tape.backends.protocol import Array, Backend, DType, Kernel, Shape
from tape.errors import TapeError

__all__ = [
    "HOST",
    "HOST_TYPES",
    "LARGE",
    "SHORT_BUFFER",
    "Array",
    "Backend",
    "DType",
    "Kernel",
    "Shape",
    "backend_named",
    "backend_of",
]

_BACKENDS: list[Backend] = [HOST]


def backend_of(array: Array) -> Backend:
    """The back end that holds `array`."""
    if type(array) in HOST_TYPES:
        return HOST
    if hasattr(array, "backend"):  # an array that wraps others knows its own
        return array.backend  # type: ignore[no-any-return]
    for backend in _BACKENDS:
        if backend.owns(array):
            return backend
    raise TapeError(f"No device holds arrays of type {type(array).__name__}. Pass a NumPy array.")


def backend_named(device: str) -> Backend:
    for backend in _BACKENDS:
        if backend.name == device:
            return backend
    names = ", ".join(repr(backend.name) for backend in _BACKENDS)
    raise TapeError(f"There is no device {device!r}. Choose from {names}.")
