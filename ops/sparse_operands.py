"""Operators between a Tensor and one of SciPy's sparse matrices, without importing SciPy."""

import importlib
import operator
import sys
from typing import Any


def _is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def operate(name: str, x: Any, y: Any) -> Any:
    """The operator `name` if one operand is sparse, and otherwise NotImplemented."""
    if not (_is_sparse(x) or _is_sparse(y)):
        return NotImplemented
    matrices = importlib.import_module("tape.scipy.sparse._matrix")
    if name == "matmul":
        return matrices.matmul(x, y)
    x, y = (matrices.SparseTensor.of(z) if _is_sparse(z) else z for z in (x, y))
    return getattr(operator, f"__{name}__")(x, y)
