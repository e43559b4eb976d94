"""`solve_triangular`, which needs no SciPy.

It runs on NumPy's BLAS. SciPy ships another, and their threads fight when calls alternate.
"""

from typing import Any

import numpy as np

from tape.interop.mirror import promote
from tape.ops.linalg import matrices as linalg
from tape.scipy._checks import check_system, operands, square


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
    a, b = operands(a, b, check_finite=check_finite)
    check_system(square(a), b)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = linalg.adjoint(a) if trans in (2, "C") else a.mT, not lower
    x = linalg.by_columns(lambda y: linalg.solve_triangular(a, y, lower=bool(lower)), b)
    return promote(x, (), {})
