"""Where a Tensor leads into the namespaces, which load on first use."""

import importlib
import operator
import sys
from types import ModuleType
from typing import Any

from tape.core.checks.callers import calling_module
from tape.interop.kinds import watch_imports
from tape.ops.protocols.methods import FOREIGN_OPERATORS, extend_tensor


def _namespace(*, api_version: str | None = None) -> ModuleType:
    if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
        raise ValueError(f"tape.array_api has versions up to 2024.12, not {api_version!r}.")
    return importlib.import_module("tape.array_api")


@extend_tensor
class _Methods:
    @property
    def __array_namespace__(self: Any) -> Any:
        """xarray would keep to the standard, and give up what it can do with NumPy's functions."""
        if calling_module().startswith("xarray."):
            raise AttributeError("__array_namespace__")
        return _namespace


def _is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def _sparse_operator(name: str, x: Any, y: Any) -> Any:
    if not (_is_sparse(x) or _is_sparse(y)):
        return NotImplemented
    matrices = importlib.import_module("tape.scipy.sparse._matrix")
    if name == "matmul":
        return matrices.matmul(x, y)
    x, y = (matrices.SparseTensor.of(z) if _is_sparse(z) else z for z in (x, y))
    return getattr(operator, f"__{name}__")(x, y)


FOREIGN_OPERATORS.append(_sparse_operator)
watch_imports()
