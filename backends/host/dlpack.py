"""DLPack's capsules, and host arrays in them. NumPy is shown bfloat16 as uint16."""

import ctypes
from typing import Any

import numpy as np

from tape._extras import require
from tape.backends.protocol import Array

_UINT, _BFLOAT = 1, 4  # DLDataTypeCode
READ_ONLY, IS_COPIED = 1, 2  # the bits of a capsule's flags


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


def _contents(capsule: Any) -> Any:
    """What a capsule holds, while it has not been consumed."""
    api = ctypes.pythonapi
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = get_name(capsule)
    address = get_pointer(("PyCapsule_GetPointer", api))(capsule, name)
    return (_Versioned if name == b"dltensor_versioned" else _Tensor).from_address(address)


def _header(capsule: Any) -> Any:
    contents = _contents(capsule)
    return getattr(contents, "tensor", contents)


def marked(capsule: Any, flags: int) -> Any:
    """The capsule with these flags, unless it has the old format, which has none."""
    if isinstance(contents := _contents(capsule), _Versioned):
        contents.flags = flags
    return capsule


class FlagReader:
    """A producer that keeps the flags of its capsule, for a consumer that would drop them."""

    def __init__(self, producer: Any) -> None:
        self.producer, self.flags = producer, 0

    def __dlpack_device__(self) -> Any:
        return self.producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        self.flags = getattr(_contents(capsule), "flags", 0)
        return capsule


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
