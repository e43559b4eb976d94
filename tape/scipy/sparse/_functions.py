"""The constructors and functions of `scipy.sparse`, for arguments that hold tracked values."""

import functools
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from tape._mirror import adapt
from tape._stand_ins import StandIn
from tape.core import nest, recording
from tape.core.tensor import Tensor
from tape.errors import TapeError
from tape.ops.arrays import as_tensor, asarray, cast
from tape.ops.dispatch import Function, holds_tensor
from tape.ops.sparse import coordinates, sparse_solve
from tape.scipy.sparse._matrix import SparseTensor, assemble, compressed, is_sparse, rearrange


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, SparseTensor):
        return leaf.to_scipy()
    return np.asarray(leaf)[()] if isinstance(leaf, Tensor) else leaf


def _call(theirs: Function, ours: Function, args: Any, kwargs: Any) -> Any:
    """SciPy's own result if that loses no gradient, so that constants work with all of SciPy."""
    if recording.frame().trace and holds_tensor((args, kwargs)):
        return ours(*args, **kwargs)
    try:
        plain_args, plain_kwargs = nest.map_leaves(_plain, (args, kwargs))
    except TapeError:
        pass
    else:
        return theirs(*plain_args, **plain_kwargs)
    return ours(*args, **kwargs)


def _either(theirs: Function, ours: Function) -> Function:
    @functools.wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _call(adapt(theirs), ours, args, kwargs)

    return call


def _construct(
    kind: type, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> SparseTensor:
    like = kind((1, 1))
    if not isinstance(arg1, tuple):
        a = SparseTensor.of(arg1)
        data, rows, columns = a.triplets()
        if shape is not None and tuple(shape) != a.shape:
            raise ValueError(f"inconsistent shapes: {shape} != {a.shape}")
        shape = a.shape
    elif like.format == "dia":
        a = rearrange(lambda x: kind((x, np.asarray(arg1[1])), shape), asarray(arg1[0]))
        data, rows, columns = a.triplets()
    elif len(arg1) == 2:
        data, (rows, columns) = asarray(arg1[0]), map(np.asarray, arg1[1])
    else:
        data, indices, indptr = asarray(arg1[0]), np.asarray(arg1[1]), np.asarray(arg1[2])
        shape = kind((np.ones(data.shape, bool), indices, indptr), shape).shape
        rows, columns = coordinates(indices, indptr, like.format == "csr")
    return assemble(cast(data, dtype), rows, columns, shape, like)


class _SparseType(StandIn, type):
    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return _call(cls.__base__, functools.partial(_construct, cls.__base__), args, kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.__subclasscheck__(type(_pattern_of(value)))

    def __subclasscheck__(cls, other: type) -> bool:
        return cls.__base__ in other.__mro__  # `issubclass` would come back here, by way of ABCMeta


def _pattern_of(value: Any) -> Any:
    return value.pattern if isinstance(value, SparseTensor) else value


def _type_test(theirs: Function) -> Function:
    return functools.wraps(theirs)(lambda x: theirs(_pattern_of(x)))


def _mover(theirs: Function, first: str) -> Function:
    """For a function that only moves the values of its `first` parameter."""

    def ours(*args: Any, dtype: Any = None, **options: Any) -> SparseTensor:
        values, *others = args or (options.pop(first),)
        others, options = nest.map_leaves(_plain, (others, options))
        result: SparseTensor = rearrange(lambda x: theirs(x, *others, **options), values)
        if dtype is None and first == "diagonals":
            dtype = np.promote_types(result.dtype, np.float32)
        return result if dtype is None else result.astype(dtype)

    return _either(theirs, ours)


def _kron(A: Any, B: Any, format: str | None = None) -> SparseTensor:
    a, b = SparseTensor.of(A), SparseTensor.of(B)
    (x, *blocks), (y, *within) = a.triplets(), b.triplets()
    rows, columns = (
        np.add.outer(block.astype(int) * n, place).ravel()
        for block, place, n in zip(blocks, within, b.shape, strict=True)
    )
    arrays = any(isinstance(_pattern_of(z), scipy.sparse.sparray) for z in (A, B))
    like = (scipy.sparse.coo_array if arrays else scipy.sparse.coo_matrix)((1, 1))
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    return assemble(np.outer(x, y).ravel(), rows, columns, shape, like, format)


def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    a = A if is_sparse(A) else SparseTensor.of(A)
    columns = asarray(b.toarray() if is_sparse(b) else b)
    if a.shape[0] != a.shape[1] or columns.shape[:1] != a.shape[:1]:
        raise ValueError(f"spsolve needs a square system, not shapes {a.shape} and {columns.shape}")
    arrays, by_rows = compressed(a)
    x = sparse_solve(*arrays, as_tensor(columns, arrays), by_rows=by_rows)
    if x.shape[1:] in ((), (1,)):
        return x.ravel()
    return SparseTensor.of(x).tocsc() if is_sparse(b) else x


spsolve = _either(scipy.sparse.linalg.spsolve, _spsolve)

_MOVERS = {
    "diagonals": "diags diags_array",
    "data": "spdiags",
    "blocks": "bmat block_array hstack vstack",
    "mats": "block_diag",
    "A": "tril triu",
}
_TYPE_TESTS = "issparse isspmatrix isspmatrix_coo isspmatrix_csc isspmatrix_csr"

FUNCTIONS = {
    "kron": _either(scipy.sparse.kron, _kron),
    **{name: _type_test(getattr(scipy.sparse, name)) for name in _TYPE_TESTS.split()},
    **{
        name: _mover(getattr(scipy.sparse, name), first)
        for first, names in _MOVERS.items()
        for name in names.split()
    },
}

for _format in ("coo", "csc", "csr", "dia"):
    for _family in ("array", "matrix"):
        _SparseType.install(getattr(scipy.sparse, f"{_format}_{_family}"), "tape.scipy.sparse")
