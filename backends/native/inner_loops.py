"""The Python side of `fused_loop.c`: the loops that it calls, and the programs that it runs."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tape.backends.native import drivers, toolchain
from tape.backends.protocol import DType

_SLOW = {
    *("exp2", "expm1", "log2", "log1p", "tan", "sinh", "cosh", "tanh", "hypot"),
    *("arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh"),
}
_SLOW_IN_DOUBLE = {"exp", "log", "sin", "cos"}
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
def ufunc_loop(ufunc: Any, operands: tuple[Any, ...]) -> Loop:
    """The loop for these dtypes or types of number. Raises if NumPy has none to lend.

    NumPy documents these two methods for compilers, but as unstable, and has no stable way to get
    a loop. A change to the capsule's layout changes its name, and then this raises too.
    """
    dtypes, capsule = ufunc._resolve_dtypes_and_context((*operands, None))
    if faster := _vector_loop(ufunc, dtypes):
        return faster
    ufunc._get_strided_loop(capsule)
    info = _CallInfo.from_address(_open_capsule(capsule, _CAPSULE))
    if info.needs_python:
        raise TypeError(f"The loop of {ufunc.__name__} calls Python.")
    return Loop(tuple(info.addresses), dtypes, capsule)


def why_missing() -> str:
    """The reason why NumPy's loops cannot be had, or "" if they can."""
    try:
        ufunc_loop(np.add, (np.dtype(float), float))
    except (AttributeError, TypeError, ValueError):
        return "this NumPy does not lend the inner loops of its ufuncs"
    return ""


def _vector_loop(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> Loop | None:
    """Without AVX-512, NumPy takes most transcendental functions one element at a time.

    glibc's are 2 to 25 times as fast, and within 4 ulp, as NumPy's own vector forms are.
    `loops.h` has the loops that call them only on a processor with AVX2 and no AVX-512.
    """
    name, single = ufunc.__name__, dtypes[0].char == "f"
    if dtypes[0].char not in "fd" or name not in (_SLOW if single else _SLOW | _SLOW_IN_DOUBLE):
        return None
    symbol = f"_ZGVdN{8 if single else 4}{'v' * ufunc.nin}_{name.replace('arc', 'a')}{'f' * single}"
    form = "bounded" if name in ("sin", "cos") else f"of_{ufunc.nin}"
    try:
        function = ctypes.cast(getattr(toolchain.vector_maths(), symbol), ctypes.c_void_p)
        loop = own_loop(f"{dtypes[0]}_{form}", dtypes)
    except AttributeError:
        return None
    return loop._replace(addresses=(loop.addresses[0], function.value or 0, 0))


@cache
def own_loop(name: str, dtypes: tuple[DType, ...]) -> Loop:
    """One from `loops.h`. Raises AttributeError if it has none of that name."""
    return Loop((drivers.address(name), 0, 0), dtypes, None)


def reduction(ufunc: np.ufunc, dtype: DType) -> int:
    """The address of one from `loops.h`."""
    return drivers.address(f"{ufunc.__name__}_{dtype}")


def assemble(
    reduces: int,
    results: int,
    arrays: Sequence[tuple[DType, int]],
    temporaries: Sequence[DType],
    steps: Sequence[tuple[Loop, Sequence[int]]],
) -> bytes:
    """A `program`. Each array comes with its place in the tuple that the driver is given."""
    words = [reduces, results, len(arrays), len(arrays) + len(temporaries), len(steps)]
    for dtype, place in [*arrays, *[(dtype, 0) for dtype in temporaries]]:
        words += [dtype.itemsize, place]
    for loop, slots in steps:
        words += [*loop.addresses, len(slots), *slots, *[0] * (4 - len(slots))]
    return drivers.pack(words)
