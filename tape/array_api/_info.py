"""The standard's inspection API. NumPy's own knows no device but the host."""

from typing import Any

import numpy as np

from tape.backends import backend_named, device_names

_NUMPY = np.__array_namespace_info__()


def _check(device: Any) -> None:
    if device is not None:
        backend_named(device)


class Info:
    """What `__array_namespace_info__()` gives. Every device has the same dtypes."""

    def capabilities(self) -> Any:
        return _NUMPY.capabilities()

    def default_device(self) -> str:
        return _NUMPY.default_device()

    def default_dtypes(self, *, device: Any = None) -> Any:
        _check(device)
        return _NUMPY.default_dtypes()

    def dtypes(self, *, device: Any = None, kind: Any = None) -> Any:
        _check(device)
        return _NUMPY.dtypes(kind=kind)

    def devices(self) -> list[str]:
        """The host, and each device that has been registered or used."""
        return device_names()
