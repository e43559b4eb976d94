"""How plain masked arrays and SciPy's sparse matrices come to give way to what holds a Tensor.

Neither has a protocol for that, so we `override` their operators.
"""

import operator
from types import ModuleType
from typing import Any

import numpy as np

from tape.core.containers.adapters import Function
from tape.interop.containers import holds_live, override
from tape.interop.subclasses.carrier import Carrier, carry, lifted, tensor_of

_ARITHMETIC = "add sub mul truediv floordiv pow".split()
_MASKED_METHODS = [
    *(f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r")),
    *"__eq__ __ne__ __lt__ __le__ __gt__ __ge__ dot filled".split(),
]


def prepare_masked(ma: ModuleType) -> None:
    @override(ma.MaskedArray, *_MASKED_METHODS)
    def _as_carrier(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
        if holds_live((args, kwargs)) and (carrier := lifted(self)) is not self:
            return getattr(carrier, original.__name__)(*args, **kwargs)
        return original(self, *args, **kwargs)


def prepare_sparse(sparse: ModuleType) -> None:
    base = next(kind for kind in sparse.csr_array.__mro__ if "__matmul__" in vars(kind))

    @override(base, "__matmul__", "__rmatmul__", "__mul__", "__rmul__")
    def _with_tensor(original: Function, self: Any, other: Any) -> Any:
        if not isinstance(other, Carrier):
            return original(self, other)
        name, x = original.__name__, tensor_of(other)
        if name.startswith("__r"):
            result = getattr(operator, f"__{name[3:]}")(x, self)
        else:
            result = getattr(operator, name)(self, x)
        return carry(result, np.matrix, other) if isinstance(other, np.matrix) else result

    override(sparse.spmatrix, "__mul__", "__rmul__")(_with_tensor)
