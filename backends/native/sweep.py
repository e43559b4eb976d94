"""The Python side of `sweep.c`: its loading, and the programs that it runs."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from tape.backends.native import blas, toolchain
from tape.backends.protocol import DType

_NUMPY_ABI = 0x2000000
_CAPSULE = b"numpy_1.24_ufunc_call_info"
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Loop(NamedTuple):
    """An inner loop with NumPy's calling convention."""

    addresses: tuple[int, int, int]
    """Of the code, its context and its data."""
    dtypes: tuple[DType, ...]
    owner: object


class _CallInfo(ctypes.Structure):
    """As the docstring of `ufunc._get_strided_loop` has it."""

    _fields_ = (("addresses", ctypes.c_ssize_t * 3), ("needs_python", ctypes.c_bool))


@cache
def _library() -> toolchain.Library | None:
    abi = np._core._multiarray_umath._get_ndarray_c_version()  # type: ignore[attr-defined]
    if os.environ.get("TAPE_SWEEPS") == "0" or abi != _NUMPY_ABI:
        return None
    heads = f"enum {{ OBJECT_HEAD = {object.__basicsize__}, TUPLE_HEAD = {tuple.__basicsize__} }};"
    here = resources.files(__package__)
    source = here.joinpath("loops.h").read_text() + here.joinpath("sweep.c").read_text()
    try:
        return toolchain.load([(heads + source, False)])[0]
    except toolchain.NoCompilerError:
        return None


@cache
def runner() -> Callable[[bytes, tuple[Any, ...]], int] | None:
    """What runs a program on a tuple of arrays, or None if it cannot be had here."""
    if (library := _library()) is None:
        return None
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.py_object)
    return signature(library.address("sweep"))


@cache
def ufunc_loop(ufunc: Any, operands: tuple[Any, ...]) -> Loop:
    """NumPy's own loop for these dtypes or types of number. Raises if it has none to lend."""
    dtypes, capsule = ufunc._resolve_dtypes_and_context((*operands, None))
    ufunc._get_strided_loop(capsule)
    info = _CallInfo.from_address(_open_capsule(capsule, _CAPSULE))
    if info.needs_python:
        raise TypeError(f"The loop of {ufunc.__name__} calls Python.")
    return Loop(tuple(info.addresses), dtypes, capsule)


@cache
def own_loop(name: str, dtypes: tuple[DType, ...]) -> Loop:
    """One from `loops.h`. Raises AttributeError if it has none of that name."""
    library = _library()
    assert library is not None
    return Loop((library.address(name), 0, 0), dtypes, library)


def assemble(
    sums: bool,
    results: int,
    arrays: Sequence[tuple[DType, int]],
    temporaries: Sequence[DType],
    steps: Sequence[tuple[Loop, Sequence[int]]],
) -> bytes:
    """A `program`. Each array comes with its place in the tuple that the runner is given."""
    found = blas.find()
    words = [found.pool, found.pool_size] if found else [0, 0]
    words += [sums, results, len(arrays), len(arrays) + len(temporaries), len(steps)]
    for dtype, place in [*arrays, *[(dtype, 0) for dtype in temporaries]]:
        words += [dtype.itemsize, place]
    for loop, slots in steps:
        words += [*loop.addresses, len(slots), *slots, *[0] * (4 - len(slots))]
    return struct.pack(f"{len(words)}n", *words)
