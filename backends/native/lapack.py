"""Routines of NumPy's BLAS and LAPACK that NumPy has no function for, or wraps in slow copies."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from tape.backends.native import blas, drivers, pool
from tape.backends.protocol import Array

# CBLAS's names for its options.
_BY_ROWS, _BY_COLUMNS, _AS_IS, _TRANSPOSED = 101, 102, 111, 112
_UPPER, _LOWER, _NOT_UNIT, _LEFT = 121, 122, 131, 141


@cache
def _routine(name: str) -> tuple[Callable[..., Any], Any] | None:
    """The function, and the type of its integers."""
    if (found := blas.find()) is None:
        return None
    integer = ctypes.c_int64 if found.integer == "i8" else ctypes.c_int
    routines = found.routines if drivers.why_missing() else pool.blas_routines()
    return ctypes.CFUNCTYPE(None)(routines[name]), integer


def _storage(x: Array) -> tuple[int, int] | None:
    """How BLAS can read a matrix: its order, and the elements from one line to the next."""
    for order, axis in (_BY_ROWS, 1), (_BY_COLUMNS, 0):
        apart, line = x.strides[1 - axis] // x.itemsize, x.shape[axis]
        if x.flags.aligned and x.strides[axis] == x.itemsize and apart >= line:
            return order, apart
    return None


def _address(x: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(x.__array_interface__["data"][0])


def substitute(a: Array, x: Array, lower: bool) -> bool:
    """Replace the real matrix `x` by the solution of a triangular system, if BLAS can."""
    single = x.dtype.char == "f"
    found = _routine("cblas_strsm" if single else "cblas_dtrsm")
    of_a, of_x = _storage(a), _storage(x)
    if found is None or of_a is None or of_x is None:
        return False
    (trsm, integer), transposed = found, of_a[0] != of_x[0]
    trsm(
        *(of_x[0], _LEFT, _LOWER if lower != transposed else _UPPER),
        *(_TRANSPOSED if transposed else _AS_IS, _NOT_UNIT, *map(integer, x.shape)),
        (ctypes.c_float if single else ctypes.c_double)(1),
        *(_address(a), integer(of_a[1]), _address(x), integer(of_x[1])),
    )
    return True


def factorise(a: Array) -> bool:
    """Replace the lower triangle of doubles in C order by its Cholesky factor, if LAPACK can."""
    if (found := _routine("dpotrf_")) is None:
        return False
    potrf, integer = found
    n, failed = ctypes.byref(integer(len(a))), integer()
    potrf(b"U", n, _address(a), n, ctypes.byref(failed), ctypes.c_size_t(1))  # Fortran's upper
    return not failed.value
