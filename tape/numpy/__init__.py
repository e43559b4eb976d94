"""NumPy, for the few calls that give a Tensor no way in: `import tape.numpy as np`.

While nothing is recording and no argument holds a Tensor, this is NumPy. Otherwise whatever makes a
new float or complex array returns a Tensor, and nested lists of Tensors go wherever an array does.
"""

from typing import Any as _Any

import numpy as _np

from tape._mirror import mirror as _mirror
from tape.core.tensor import Tensor as _Tensor
from tape.numpy import linalg as linalg
from tape.ops.arrays import is_scalar as _is_scalar

__getattr__ = _mirror(_np, globals())


class _ArrayType(type):
    def __instancecheck__(cls, value: _Any) -> bool:
        if cls is not ndarray:  # a user's subclass
            return super().__instancecheck__(value)
        return isinstance(value, _np.ndarray) or (
            isinstance(value, _Tensor) and not isscalar(value)
        )

    def __subclasscheck__(cls, other: type) -> bool:
        if cls is not ndarray:
            return super().__subclasscheck__(other)
        return issubclass(other, _np.ndarray | _Tensor)

    def __call__(cls, *args: _Any, **kwargs: _Any) -> _Any:
        return _np.ndarray(*args, **kwargs) if cls is ndarray else super().__call__(*args, **kwargs)


class ndarray(_np.ndarray[_Any, _Any], metaclass=_ArrayType):  # noqa: N801
    """`numpy.ndarray`, except that `isinstance` also accepts a Tensor that stands for an array."""


def isscalar(element: _Any) -> bool:
    """As `numpy.isscalar`. A Tensor is a scalar wherever NumPy would have given one."""
    return _is_scalar(element) if isinstance(element, _Tensor) else _np.isscalar(element)
