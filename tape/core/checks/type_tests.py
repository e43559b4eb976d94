"""What `isinstance` says of a Tensor.

Note [Type tests]
A function must take the same branch for a Tensor as for the array or the number that it stands for.
`isinstance` accepts the class that `__class__` names as well as the real one, so a Tensor names its
plain type there. The abstract base classes also search the real class for methods such as
`__len__`, so its metaclass shows them none, and the plain type decides. The same is done for
`hasattr` in `tape.ops.protocols.type_tests`. tape's own code is always told the truth, as are the
few libraries that would hand an `ndarray` to compiled code without converting it.
"""

import sys

import numpy as np

from tape.core.checks.callers import is_in_compiled_code, is_sparse_operator
from tape.core.modes.symbols import PYTHON_TYPES, Weak
from tape.core.table import hooks
from tape.core.tensor import Tensor, device_of

_TOLD_THE_TRUTH = (
    *("tape.", "numpy.matrixlib.", "scipy.sparse.", "json.", "joblib.", "matplotlib."),
    *("pandas.", "xarray.", "sklearn.", "jax.", "torch.", "cupy.", "h5py."),
)


def plain_type(x: Tensor) -> type:
    """The type that the same code would have in the place of `x` if there were no Tensors."""
    data = x._array
    if type(data) is np.ndarray:
        return np.ndarray
    if type(data) is Weak:
        return PYTHON_TYPES[data.dtype.kind]
    is_scalar = isinstance(data, np.generic) or getattr(data, "is_scalar", False)
    return data.dtype.type if is_scalar else np.ndarray


def apparent_type(x: Tensor) -> type:
    """What `x.__class__` is for the code that is reading it."""
    caller = sys._getframe(1).f_back
    module = str(caller.f_globals.get("__name__", "")) if caller else ""
    if module.startswith(_TOLD_THE_TRUTH) or is_sparse_operator(caller):
        return type(x)
    if caller and device_of(x) and is_in_compiled_code(caller):
        return type(x)  # CuPy's operators give way to a Tensor, but not to an `ndarray`.
    return plain_type(x)


hooks.apparent_type = apparent_type
