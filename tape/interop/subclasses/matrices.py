"""`numpy.matrix` on Tensors."""

from typing import Any

import numpy as np
from numpy.matrixlib import defmatrix

import tape.interop.stand_ins  # noqa: F401 (the copies use its ndarray)
from tape.core.tensor import Tensor
from tape.interop.subclasses.carrier import Carrier, carry, unwrapped
from tape.interop.subclasses.rebinding import Rebinding
from tape.ops.arrays import array, asarray
from tape.ops.dispatch import holds_tensor


def _new(kind: type, data: Any, dtype: Any = None, copy: bool = True) -> Any:
    """NumPy's would build the matrix on the memory of its data."""
    if not holds_tensor(data):
        return np.matrix.__new__(kind, data, dtype, copy)
    x = array(unwrapped(data), dtype, copy=copy or None)
    if x.ndim > 2:
        raise ValueError("matrix must be 2-dimensional")
    return carry(x, kind, None)


def as_matrix(data: Any, dtype: Any = None) -> Any:
    """As `numpy.asmatrix`, but without its warning."""
    x = asarray(data)
    return carry(x if dtype is None else x.astype(dtype, copy=False), np.matrix, None)


def block_matrix(blocks: Any) -> Any:
    """As `numpy.bmat`, for blocks that are not given as text."""
    if isinstance(blocks, Tensor | np.ndarray):
        return as_matrix(blocks.copy())
    rows = blocks if isinstance(blocks[0], list | tuple) else [blocks]
    return as_matrix(np.concatenate([np.concatenate(unwrapped(row), -1) for row in rows]))


_COPIES = Rebinding(np.matrix, [defmatrix], {"__new__": _new, "__repr__": Carrier.__repr__})
_COPIES.replace(asmatrix=as_matrix)
BASE = _COPIES.base
