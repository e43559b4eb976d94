"""The C that eager kernels call. It is compiled on first use, and kept on disk.

A driver takes a plan, as words, and a tuple of arrays. It returns NumPy's flags for the
floating-point errors that it met, or a negative number if it has declined.
"""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from tape.backends.native import blas, toolchain

Driver: TypeAlias = Callable[[bytes, tuple[Any, ...]], int]

_NUMPY_ABI = 0x2000000
_HEADS = f"enum {{ OBJECT_HEAD = {object.__basicsize__}, TUPLE_HEAD = {tuple.__basicsize__} }};"


def load(source: str, fuses: bool = False) -> toolchain.Library | None:
    """None if it cannot be had here. `fuses` allows fused multiply-adds."""
    abi = np._core._multiarray_umath._get_ndarray_c_version()  # type: ignore[attr-defined]
    if os.environ.get("TAPE_PLAIN_NUMPY") == "1" or abi != _NUMPY_ABI:
        return None
    source = _HEADS + toolchain.text_of("basics.h", "driver.h", "lanes.h") + source
    try:
        return toolchain.load([(source, fuses)])[0]
    except toolchain.NoCompilerError:
        return None


def entry(library: toolchain.Library, name: str) -> Driver:
    return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.py_object)(library.address(name))


def plan(words: Iterable[int]) -> bytes:
    """The `pool` of threads, and then these words."""
    found = blas.find()
    words = [*((found.pool, found.pool_size) if found else (0, 0)), *words]
    return struct.pack(f"{len(words)}n", *words)
