"""The BLAS and LAPACK that NumPy has loaded, and the threads that come with them."""

from __future__ import annotations

import ctypes
import importlib
import os
from dataclasses import dataclass
from functools import cache

_ROUTINES = ("cblas_sgemm", "cblas_dgemm", "cblas_strsm", "cblas_dtrsm", "dpotrf_")
_SPELLINGS = (("scipy_{}64_", "i8"), ("{}64_", "i8"), ("scipy_{}", "int"), ("{}", "int"))
"""How builds decorate a routine's name, and the integer type that goes with that."""


@dataclass(frozen=True)
class Blas:
    integer: str
    routines: dict[str, int]
    pool: int
    """The address of a function that runs a task on each of its threads, or 0."""
    pool_size: int


@cache
def find() -> Blas | None:
    """A lookup in one of NumPy's modules also searches the libraries that it was linked with."""
    try:
        numpy = ctypes.CDLL(importlib.import_module("numpy.linalg._umath_linalg").__file__)
    except (ImportError, OSError):
        return None

    def address(name: str) -> int:
        return ctypes.cast(getattr(numpy, name, 0), ctypes.c_void_p).value or 0

    for spelling, integer in _SPELLINGS:
        routines = {name: address(spelling.format(name)) for name in _ROUTINES}
        if all(routines.values()):
            threading = address(spelling.format("openblas_get_parallel"))
            has_pool = threading and _call(threading) == 1  # and not 2, for OpenMP's
            size = address(spelling.format("openblas_get_num_threads"))
            return Blas(integer, routines, address("gotoblas_pthread") if has_pool else 0, size)
    return None


def threads() -> int:
    """As many as the user allows BLAS."""
    if (blas := find()) and blas.pool_size:
        return _call(blas.pool_size)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(min(cores or 1, int(asked)), 1) if asked.isdigit() else cores or 1


def _call(address: int) -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_int)(address)())
