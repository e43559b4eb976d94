"""What the functions of `scipy.linalg` ask of their arguments. None of it needs SciPy."""

from typing import Any

import numpy as np

from tape.backends import Array
from tape.ops.arrays import asarray, cast
from tape.ops.values import complain_if


def operands(*values: Any, check_finite: bool = False) -> list[Array]:
    """`values` as arrays of the one dtype in which LAPACK would work on them."""
    arrays = [asarray(value) for value in values]
    for x in arrays if check_finite else ():
        complain_if(~np.isfinite(x), ValueError("array must not contain infs or NaNs"))
    dtype = np.result_type(*(x.dtype for x in arrays), np.float32)
    return [cast(x, dtype) for x in arrays]


def square(a: Array) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected square matrix, but got the shape {a.shape}")
    return a


def check_system(a: Array, b: Array) -> None:
    if not b.ndim or b.shape[-2:][0] != a.shape[-1]:
        raise ValueError(f"shapes of a {a.shape} and b {b.shape} are incompatible")
