"""The BLAS and LAPACK that NumPy has loaded."""

from __future__ import annotations

import ctypes
import importlib
from dataclasses import dataclass
from functools import cache

_ROUTINES = (
    *(f"cblas_{letter}{name}" for letter in "sd" for name in ("gemm", "gemv", "dot", "trsm")),
    "dpotrf_",
)
_SPELLINGS = (("scipy_{}64_", "i8"), ("{}64_", "i8"), ("scipy_{}", "int"), ("{}", "int"))
"""How builds decorate a routine's name, and the integer type that goes with that."""
_THREAD_GETTERS = ("flexiblas_get_num_threads", "openblas_get_num_threads", "MKL_Get_Max_Threads")


@dataclass(frozen=True)
class Blas:
    integer: str
    routines: dict[str, int]
    get_threads: int
    """The address of its function for the number of threads that it may use, or 0."""
    set_threads: int
    """That of the function that sets it, if this is OpenBLAS with threads of its own; or 0."""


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
            names = [each for name in _THREAD_GETTERS for each in (spelling.format(name), name)]
            getter = next(filter(None, map(address, names)), 0)
            threading = address(spelling.format("openblas_get_parallel"))
            has_own = threading and _call(threading) == 1  # and not 2, for OpenMP's
            setter = address(spelling.format("openblas_set_num_threads")) if has_own else 0
            return Blas(integer, routines, getter, setter)
    return None


def threads() -> int | None:
    """How many threads it may use now, if it tells. This is the number that threadpoolctl sets."""
    if (found := find()) is None or not found.get_threads:
        return None
    return _call(found.get_threads)


def _call(address: int) -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_int)(address)())
