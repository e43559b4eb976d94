"""Operators between a Tensor and one of SciPy's sparse matrices, without importing SciPy.

SciPy has no protocol for foreign operands. Its products convert the other side to an array, and
give way to it only if that yields a single object. So that is what a Tensor yields when, and only
when, it is one of those operators that asks. Should SciPy's internals change, the conversion of a
tracked Tensor raises as any other does.
"""

import importlib
import operator
import sys
from types import FrameType
from typing import Any

import numpy as np

from tape.core.tensor import Tensor

_OPERATORS = frozenset({"__matmul__", "__mul__", "__truediv__"})


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def operate(name: str, x: Any, y: Any) -> Any:
    """The operator `name` if one operand is sparse, and otherwise NotImplemented."""
    if not (is_sparse(x) or is_sparse(y)):
        return NotImplemented
    matrices = importlib.import_module("tape.scipy.sparse._matrix")
    if name == "matmul":
        return matrices.matmul(x, y)
    x, y = (matrices.SparseTensor.of(z) if is_sparse(z) else z for z in (x, y))
    return getattr(operator, f"__{name}__")(x, y)


def is_sparse_operator(caller: FrameType | None) -> bool:
    """Whether `caller` is running on behalf of an operator of a sparse matrix."""
    while caller is not None and caller.f_globals.get("__name__", "").startswith("scipy.sparse._"):
        if caller.f_code.co_name in _OPERATORS:
            return True
        caller = caller.f_back
    return False


_to_array = Tensor.__array__


def _to_array_or_object(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    if is_sparse_operator(sys._getframe().f_back):
        return np.empty((), object)
    return _to_array(self, dtype, copy)


Tensor.__array__ = _to_array_or_object  # type: ignore[method-assign]
