"""The functions of `scipy.sparse`, for arguments that hold tracked values."""

import functools
from typing import Any

import numpy as np
import scipy.sparse

from tape.ops.dispatch import Function
from tape.scipy.sparse._classes import FORMATS, assignable, either, pattern_of, plain
from tape.scipy.sparse._matrix import SparseTensor, assemble, map_operands, rearrange


def _type_test(theirs: Function) -> Function:
    return functools.wraps(theirs)(lambda x: theirs(pattern_of(x)))


def _mover(theirs: Function, first: str) -> Function:
    """For a function that only moves the values of its `first` parameter."""

    def ours(*args: Any, dtype: Any = None, **options: Any) -> SparseTensor:
        values, *others = args or (options.pop(first),)
        others, options = map_operands(plain, (others, options))
        result: SparseTensor = rearrange(lambda x: theirs(x, *others, **options), values)
        if dtype is None and first == "diagonals":
            dtype = np.promote_types(result.dtype, np.float32)
        return result if dtype is None else result.astype(dtype)

    return either(theirs, ours)


def _kron(A: Any, B: Any, format: str | None = None) -> SparseTensor:
    a, b = SparseTensor.of(A), SparseTensor.of(B)
    (x, *blocks), (y, *within) = a.triplets(), b.triplets()
    rows, columns = (
        np.add.outer(block.astype(int) * n, place).ravel()
        for block, place, n in zip(blocks, within, b.shape, strict=True)
    )
    arrays = any(isinstance(pattern_of(z), scipy.sparse.sparray) for z in (A, B))
    like = (scipy.sparse.coo_array if arrays else scipy.sparse.coo_matrix)((1, 1))
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    return assemble(np.outer(x, y).ravel(), rows, columns, shape, like, format)


def _kronsum(A: Any, B: Any, format: str | None = None) -> SparseTensor:
    a, b = SparseTensor.of(A), SparseTensor.of(B)
    if a.shape[0] != a.shape[1] or b.shape[0] != b.shape[1]:
        raise ValueError(f"kronsum needs square matrices, not shapes {a.shape} and {b.shape}")
    eye_a, eye_b = (scipy.sparse.identity(x.shape[0], x.dtype) for x in (a, b))
    return (_kron(eye_b, A) + _kron(B, eye_a)).asformat(format)  # type: ignore[no-any-return]


def _find(A: Any) -> tuple[Any, Any, Any]:
    data, rows, columns = SparseTensor.of(A).tocsr().copy().triplets()
    return rows.copy(), columns.copy(), data


def _constant(theirs: Function) -> Function:
    return functools.wraps(theirs)(lambda *args, **kwargs: assignable(theirs(*args, **kwargs)))


_MOVERS = {
    "diagonals": "diags diags_array",
    "data": "spdiags",
    "blocks": "bmat block_array hstack vstack",
    "mats": "block_diag",
    "A": "tril triu",
}
_TYPE_TESTS = ["issparse", "isspmatrix", *(f"isspmatrix_{format}" for format in FORMATS)]
_CONSTANTS = "eye eye_array identity".split()

FUNCTIONS = {
    "find": either(scipy.sparse.find, _find),
    "kron": either(scipy.sparse.kron, _kron),
    "kronsum": either(scipy.sparse.kronsum, _kronsum),
    **{name: _constant(getattr(scipy.sparse, name)) for name in _CONSTANTS},
    **{name: _type_test(getattr(scipy.sparse, name)) for name in _TYPE_TESTS},
    **{
        name: _mover(getattr(scipy.sparse, name), first)
        for first, names in _MOVERS.items()
        for name in names.split()
    },
}
