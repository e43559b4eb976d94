"""NumPy's constructors of matrices and of structured arrays, for data that holds Tensors."""

import functools
import importlib
from typing import Any

import numpy as np

from tape.interop import records
from tape.ops.dispatch import FUNCTIONS, Function, holds_tensor, implements


def _matrices() -> Any:
    return importlib.import_module("tape.interop.subclasses.matrices")


implements(np.asmatrix)(lambda data, dtype=None: _matrices().as_matrix(data, dtype))
implements(np.bmat)(lambda obj, ldict=None, gdict=None: _matrices().block_matrix(obj))


def _structured(ours: Function) -> Function:
    @functools.wraps(ours)
    def construct(*args: Any, **kwargs: Any) -> Any:
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        if dtype is not None and args and isinstance(args[0], list | tuple):
            if np.dtype(dtype).names and holds_tensor(args[0]):
                return records.from_rows(args[0], dtype)
        return ours(*args, **kwargs)

    return construct


_function: Function
for _function in (np.array, np.asarray):
    FUNCTIONS[_function] = _structured(FUNCTIONS[_function])
for _function in (np.rec.array, np.rec.fromarrays, np.rec.fromrecords):
    FUNCTIONS[_function] = functools.partial(records.constructed, _function)
