"""`scipy.linalg`, differentiable."""

from typing import Any

import numpy as np

from tape.ops import linalg
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import call_constant


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """As `scipy.linalg.solve_triangular`."""
    a, b = asarray(a), asarray(b)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("expected square matrix")
    if b.shape[-2:][0] != a.shape[-1]:
        raise ValueError(f"shapes of a {a.shape} and b {b.shape} are incompatible")
    if check_finite:
        call_constant(lambda *xs: [np.asarray_chkfinite(x).ndim for x in xs], a, b)
    dtype = np.result_type(a, b, np.float32)
    a, b = cast(a, dtype), cast(b, dtype)
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = linalg.adjoint(a) if trans in (2, "C") else a.mT, not lower
    if b.ndim == 1:
        return linalg.solve_triangular(a, b[:, None], lower=bool(lower))[..., 0]
    return linalg.solve_triangular(a, b, lower=bool(lower))
