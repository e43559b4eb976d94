"""The C that eager kernels call. It is compiled on first use, and kept on disk.

A driver takes its parameters, packed as machine words, and a tuple of arrays. It returns NumPy's
flags for the floating-point errors that it met, or a negative number if it has declined the job.
"""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeAlias

from tape.backends.locks import fork_safe_lock
from tape.backends.native import abi, blas, pool, toolchain
from tape.backends.native.toolchain import text_of, typed

Driver: TypeAlias = Callable[[bytes, tuple[Any, ...]], int]

_LOADING = fork_safe_lock()
_PRODUCTS = "multiply", "multiply_by_blas"
"""These take as long to compile as all the others, and many programs never need them."""


def _libraries(name: str) -> list[toolchain.Library]:
    with _LOADING:  # or two threads would each load them, and one set would then be unloaded
        return _load(name in _PRODUCTS)[0]


def why_missing() -> str:
    """The reason why there are no drivers, or "" if there are."""
    with _LOADING:
        return _load(False)[1]


@cache
def _load(products: bool) -> tuple[list[toolchain.Library], str]:
    """Some libraries, compiled side by side, or else the reason why there are none."""
    if os.environ.get("TAPE_PLAIN_NUMPY") == "1":
        return [], "TAPE_PLAIN_NUMPY=1 is set"
    if not abi.holds():
        return [], abi.MISMATCH
    head = abi.HEADS + text_of("wide_vectors.h", "basics.h", "driver.h", "threads.h", "scratch.h")
    if products:
        found = blas.find()
        head += f"typedef {found.integer if found else 'int'} blas_int;\n"
        tiles = typed("product.h", "float") + typed("product.h", "double")
        sources = [head + tiles + text_of("products.c")]
    else:
        sources = [head + text_of("loops.h", "fused_loop.c"), head + text_of("lines.c")]
    try:  # only products may use fused multiply-adds
        return toolchain.load([*[(source, products) for source in sources], pool.source()]), ""
    except toolchain.NoCompilerError as error:
        return [], str(error)


def address(name: str) -> int:
    """Raises AttributeError if nothing has that name."""
    for library in _libraries(name):
        if hasattr(library.handle, name):
            return library.address(name)
    raise AttributeError(name)


@cache
def find(name: str) -> Driver | None:
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.py_object)
    return signature(address(name)) if _libraries(name) else None


def pack(words: Iterable[int]) -> bytes:
    """A driver's parameters: the pool of threads, followed by these words."""
    words = [pool.address(), *words]
    return struct.pack(f"{len(words)}n", *words)
