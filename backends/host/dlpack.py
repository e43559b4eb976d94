"""DLPack for host arrays. NumPy does it all, but for bfloat16, which it is shown as uint16."""

import ctypes
from typing import Any

import numpy as np

from tape._extras import require
from tape.backends.protocol import Array

_UINT, _BFLOAT = 1, 4  # DLDataTypeCode


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, as far as its dtype."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _header(capsule: Any) -> Any:
    """The DLTensor in a capsule that has not been consumed."""
    api = ctypes.pythonapi
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = get_name(capsule)
    address = get_pointer(("PyCapsule_GetPointer", api))(capsule, name)
    if name == b"dltensor_versioned":
        return _Versioned.from_address(address).tensor
    return _Tensor.from_address(address)


def export_array(array: Array, **options: Any) -> Any:
    if array.dtype.kind != "V":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _header(capsule).code = _BFLOAT
    return capsule


class _Disguise:
    """A producer whose bfloat16 passes for uint16."""

    def __init__(self, producer: Any) -> None:
        self.producer, self.is_bfloat16 = producer, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        header = _header(capsule)
        if (header.code, header.bits) == (_BFLOAT, 16):
            header.code, self.is_bfloat16 = _UINT, True
        return capsule


def import_array(producer: Any) -> Array:
    array = np.from_dlpack(disguise := _Disguise(producer))
    return array.view(require("ml_dtypes", "bfloat16").bfloat16) if disguise.is_bfloat16 else array
