"""`scipy.linalg`, differentiable. `solve_triangular` works even where SciPy is not installed."""

import importlib as _importlib
from typing import Any as _Any

from tape._extras import require as _require
from tape.interop.mirror import mirror as _mirror
from tape.scipy._triangular import solve_triangular as solve_triangular

_BORROWED = """
solve_circulant cosm sinm tanm coshm sinhm tanhm pinvh polar orthogonal_procrustes null_space orth
subspace_angles diagsvd khatri_rao companion leslie fiedler convolution_matrix
"""


def __getattr__(name: str) -> _Any:
    """Loads SciPy and our functions for it, and then gives way to the mirror."""
    if name.startswith("__") and name != "__all__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    theirs = _require("scipy.linalg", "scipy")
    for topic in ("solvers", "decompositions", "matrices", "matrix_equations", "structured"):
        _importlib.import_module(f"tape.scipy._{topic}")
    globals().update(_importlib.import_module("tape.scipy._borrowing").borrow(theirs, _BORROWED))
    lookup = globals()["__getattr__"] = _mirror(theirs, globals())
    return globals()[name] if name in globals() else lookup(name)


def __dir__() -> list[str]:
    return sorted({*dir(_require("scipy.linalg", "scipy")), *globals()})
