"""The C that eager kernels call. It is compiled on first use, and kept on disk.

A driver takes a plan, as words, and a tuple of arrays. It returns NumPy's flags for the
floating-point errors that it met, or a negative number if it has declined.
"""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tape.backends.native import blas, toolchain
from tape.backends.native.toolchain import HEADS, text_of, typed

Driver: TypeAlias = Callable[[bytes, tuple[Any, ...]], int]

_NUMPY_ABI = 0x2000000

_LOADING = threading.RLock()
if hasattr(os, "register_at_fork"):  # the thread that holds it would not live on in the child
    os.register_at_fork(after_in_child=_LOADING._at_fork_reinit)  # type: ignore[attr-defined]


def _libraries() -> list[toolchain.Library]:
    with _LOADING:  # or two threads would each load them, and one pair would then be unloaded
        return _load()


@cache
def _load() -> list[toolchain.Library]:
    """Compiled side by side. There are none if they cannot be had here."""
    abi = np._core._multiarray_umath._get_ndarray_c_version()  # type: ignore[attr-defined]
    if os.environ.get("TAPE_PLAIN_NUMPY") == "1" or abi != _NUMPY_ABI:
        return []
    head = HEADS + text_of("basics.h", "driver.h", "lanes.h")
    tiles = typed("product.h", "float") + typed("product.h", "double")
    unfused = head + text_of("loops.h", "sweep.c")
    fused = head + tiles + text_of("products.c", "lines.c")  # may use fused multiply-adds
    try:
        return toolchain.load([(unfused, False), (fused, True)])
    except toolchain.NoCompilerError:
        return []


def address(name: str) -> int:
    """Raises AttributeError if nothing has that name."""
    for library in _libraries():
        if hasattr(library.handle, name):
            return library.address(name)
    raise AttributeError(name)


@cache
def find(name: str) -> Driver | None:
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.py_object)
    return signature(address(name)) if _libraries() else None


def plan(words: Iterable[int]) -> bytes:
    """The `pool` of threads, and then these words."""
    found = blas.find()
    words = [*((found.pool, found.pool_size) if found else (0, 0)), *words]
    return struct.pack(f"{len(words)}n", *words)
