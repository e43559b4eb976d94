"""`SparseTensor`: a sparse matrix whose stored values are a Tensor.

Which places are stored never depends on the values, so a value that happens to be zero keeps its
gradient. SciPy does all the work on the places.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib.array_utils import normalize_axis_index

import tape.gradients.sparse  # noqa: F401 (registers its rules)
from tape.backends import Array, DType
from tape.core import nest
from tape.core.callers import asked_by_sparse_operator
from tape.core.tensor import Tensor
from tape.errors import GradientLostError, NoGradientError, describe
from tape.ops.arrays import as_tensor, asarray, operand
from tape.ops.creation import stop_gradient
from tape.ops.indexing import read
from tape.ops.sparse import sparse_matmul


def is_sparse(value: Any) -> bool:
    return isinstance(value, SparseTensor) or bool(scipy.sparse.issparse(value))


class SparseTensor:
    """What `tape.scipy.sparse` makes of tracked values. It acts as SciPy's class would.

    Formats other than CSR, CSC and COO are held as CSR, and dense results are never `np.matrix`.
    """

    __array_ufunc__ = None  # arrays and Tensors leave their operators to us
    ndim = 2

    def __init__(self, data: Array, pattern: Any) -> None:
        """`pattern` is a SciPy matrix that nobody changes. If compressed, it has no duplicates."""
        self.data, self.pattern = as_tensor(data), pattern

    @classmethod
    def of(cls, value: Any) -> SparseTensor:
        """`value`, which is any kind of matrix. All the elements of a dense one are stored."""
        if isinstance(value, SparseTensor):
            return value
        if scipy.sparse.issparse(value):
            whole = _check_2d(value).tocoo()
            return assemble(whole.data, whole.row, whole.col, whole.shape, value)
        dense = _check_2d(np.atleast_2d(asarray(value)))
        rows, columns = np.indices(dense.shape).reshape(2, -1)
        return assemble(dense.ravel(), rows, columns, dense.shape, scipy.sparse.coo_array((0, 0)))

    def to_scipy(self) -> Any:
        """SciPy's matrix with these values, unless that would lose a gradient."""
        result = self.pattern.copy()
        result.data = np.asarray(self.data)
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if asked_by_sparse_operator():
            return np.empty((), object)
        raise GradientLostError(
            f"A sparse matrix of Tensors ({describe(self)}) was given to a function that cannot "
            "carry its gradient. Use its operators, tape.scipy.sparse.linalg.spsolve or .toarray()."
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "format", "nnz", "size"):
            return getattr(self.pattern, name)
        if name in ("indices", "indptr", "row", "col"):
            return getattr(self.pattern, name).copy()
        raise AttributeError(f"A sparse matrix of Tensors has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<{type(self.pattern).__name__} of {self.nnz} Tensor values, {describe(self)}>"

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    def triplets(self) -> tuple[Array, Array, Array]:
        places = self.pattern.tocoo()
        return self.data, places.row, places.col

    def _with(self, data: Array) -> SparseTensor:
        return SparseTensor(data, self.pattern)

    # Conversions

    def asformat(self, format: str | None, copy: bool = False) -> SparseTensor:
        if format in (None, self.format):
            return self.copy() if copy else self
        return assemble(*self.triplets(), self.shape, self.pattern, format)

    def tocsr(self, copy: bool = False) -> SparseTensor:
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> SparseTensor:
        return self.asformat("csc", copy)

    def tocoo(self, copy: bool = False) -> SparseTensor:
        return self.asformat("coo", copy)

    def tolil(self, copy: bool = False) -> SparseTensor:
        return self.tocsr(copy=True)

    def toarray(self) -> Array:
        data, rows, columns = self.triplets()
        return _scatter(data, (rows, columns), self.shape)

    todense = toarray

    def copy(self) -> SparseTensor:
        return self._with(self.data.copy())

    def astype(self, dtype: Any) -> SparseTensor:
        return self._with(self.data.astype(dtype))

    def sum_duplicates(self) -> None:
        self._become(self.tocsr())

    def _become(self, other: SparseTensor) -> None:
        other = other.asformat(self.format)
        self.data, self.pattern = other.data, other.pattern

    # Places

    def transpose(self) -> SparseTensor:
        return SparseTensor(self.data, self.pattern.T)

    T = property(transpose)

    def diagonal(self, k: int = 0) -> Array:
        return rearrange(lambda a: a.diagonal(k), self)

    def trace(self, offset: int = 0) -> Array:
        return self.diagonal(offset).sum()

    def __getitem__(self, key: Any) -> Any:
        key = nest.map_leaves(_plain_index, key)
        return rearrange(lambda a: a[key], self.tocsr() if self.format == "coo" else self)

    def __setitem__(self, key: Any, value: Any) -> None:
        def assign(a: Any, new: Any) -> Any:
            a = a.tolil()
            a[nest.map_leaves(_plain_index, key)] = new
            return a

        value = value if is_sparse(value) else asarray(value)
        self._become(rearrange(assign, self, value).astype(self.dtype))

    def sum(self, axis: int | None = None) -> Array:
        if axis is None:
            return self.data.sum()
        axis = normalize_axis_index(axis, 2)
        totals = (self.T, self)[axis] @ np.ones(self.shape[axis], self.dtype)
        return np.expand_dims(totals, axis) if self._is_matrix() else totals

    # Arithmetic

    def _is_matrix(self) -> bool:
        return isinstance(self.pattern, scipy.sparse.spmatrix)

    def conjugate(self) -> SparseTensor:
        return self._with(np.conjugate(self.data))

    conj = conjugate

    def __neg__(self) -> SparseTensor:
        return self._with(-self.data)

    def __add__(self, other: Any) -> Any:
        if is_sparse(other):
            return _add(self, SparseTensor.of(other))
        if np.ndim(other := operand(other)):
            return self.toarray() + other
        if type(other) in (int, float) and other == 0:  # where the built-in `sum` starts
            return self.copy()
        raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")

    def __radd__(self, other: Any) -> Any:
        return SparseTensor.of(other) + self if is_sparse(other) else self + other

    def __sub__(self, other: Any) -> Any:
        return self + -(other if is_sparse(other) else operand(other))

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def multiply(self, other: Any) -> SparseTensor:
        """Element by element."""
        if is_sparse(other):
            mine, theirs = self.tocsr(), SparseTensor.of(other).tocsr()
            both = _numbered(mine.pattern, 1).multiply(_numbered(theirs.pattern, 1)) > 0
            left, right = (rearrange(both.multiply, a).tocsr() for a in (mine, theirs))
            return SparseTensor(left.data * right.data, mine.pattern.__class__(left.pattern))
        return self._scale(np.multiply, other)

    def _scale(self, ufunc: np.ufunc, other: Any) -> SparseTensor:
        if np.ndim(other := operand(other)):
            other = read(np.broadcast_to(other, self.shape), self.triplets()[1:])
        return self._with(ufunc(self.data, other))

    def __truediv__(self, other: Any) -> SparseTensor:
        return self._scale(np.divide, other)

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._is_matrix() and _has_axes(other) else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return SparseTensor.of(other) * self
        return matmul(other, self) if self._is_matrix() and _has_axes(other) else self * other

    def _in_place(self, ufunc: np.ufunc, other: Any) -> Any:
        """As in SciPy, only a scalar changes the matrix itself."""
        if _has_axes(other):
            return NotImplemented
        ufunc(self.data, other, out=self.data)
        return self

    def __imul__(self, other: Any) -> Any:
        return self._in_place(np.multiply, other)

    def __itruediv__(self, other: Any) -> Any:
        return self._in_place(np.divide, other)

    def __matmul__(self, other: Any) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return matmul(other, self)

    def dot(self, other: Any) -> Any:
        return self @ other if _has_axes(other) else self * other


def _values(x: Any) -> Any:
    if isinstance(x, SparseTensor):
        return x._with(stop_gradient(x.data)).to_scipy()
    return x.numpy() if isinstance(x, Tensor) else x


def _comparing(compare: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: compare(_values(self), _values(other))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(SparseTensor, f"__{_name}__", _comparing(getattr(operator, _name)))


def _has_axes(value: Any) -> bool:
    return is_sparse(value) or asarray(value).ndim > 0


def _check_2d(a: Any) -> Any:
    if a.ndim != 2:
        raise NoGradientError(
            f"Only sparse arrays of two axes carry gradients, but this has shape {a.shape}. Keep "
            "both axes, as a[[i], :] does, or make it dense."
        )
    return a


def _plain_index(item: Any) -> Any:
    return np.asarray(item)[()] if hasattr(item, "dtype") else item


def _scatter(data: Array, key: Any, shape: Any) -> Array:
    total = np.zeros_like(data, shape=shape)
    np.add.at(total, key, data)
    return total


def assemble(
    data: Array, rows: Any, columns: Any, shape: Any, like: Any, format: str | None = None
) -> SparseTensor:
    """A matrix of the family of SciPy's `like`, and by default of its format. It copies `data`."""
    family = "matrix" if isinstance(like, scipy.sparse.spmatrix) else "array"
    flags = np.ones(data.shape, bool)
    places = getattr(scipy.sparse, f"coo_{family}")((flags, (rows, columns)), shape, copy=True)
    format = format or like.format
    if format == "coo":
        return SparseTensor(data.copy(), places)
    pattern = places.tocsc() if format == "csc" else places.tocsr()
    order = "F" if format == "csc" else "C"
    given, stored = (
        np.ravel_multi_index((a.row, a.col), places.shape, order=order)  # type: ignore[call-overload]
        for a in (places, pattern.tocoo())
    )
    return SparseTensor(_scatter(data, np.searchsorted(stored, given), pattern.nnz), pattern)


def _numbered(pattern: Any, start: int) -> Any:
    result = pattern.copy()
    result.data = np.arange(start, start + pattern.nnz, dtype=float)
    return result


def rearrange(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of SciPy's that only moves values, by running it on their serial numbers.

    The values are the leaves of the nests `arguments`. Number 0 stands for a place not stored.
    """
    values: list[Array] = []

    def number(leaf: Any) -> Any:
        start = 1 + sum(x.size for x in values)
        if is_sparse(leaf):
            a = SparseTensor.of(leaf)
            a = a.tocsr() if a.format == "coo" else a
            values.append(a.data)
            return _numbered(a.pattern, start)
        x = asarray(leaf)
        values.append(x.ravel())
        return np.arange(start, start + x.size, dtype=float).reshape(x.shape)[()]

    moved = function(*nest.map_leaves(lambda x: x if x is None else number(x), arguments))
    pool = np.concatenate([np.zeros(1, bool), *values])
    if not scipy.sparse.issparse(moved):
        return pool[np.asarray(moved, int)[()]]
    places = _check_2d(moved).tocoo()
    stored = places.data != 0
    data = pool[places.data[stored].astype(int)]
    return assemble(data, places.row[stored], places.col[stored], moved.shape, moved)


def _add(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    if a.shape != b.shape:
        raise ValueError(f"inconsistent shapes {a.shape} and {b.shape}")
    data, rows, columns = map(np.concatenate, zip(a.triplets(), b.triplets(), strict=True))
    return assemble(data, rows, columns, a.shape, a.pattern, "csc" if a.format == "csc" else "csr")


def compressed(a: Any) -> tuple[tuple[Array, Array, Array], bool]:
    """The three arrays of either kind of sparse matrix, and whether they go by rows."""
    a = _check_2d(a) if a.format in ("csr", "csc") else _check_2d(a).tocsr()
    pattern = a.pattern if isinstance(a, SparseTensor) else a
    return (a.data, pattern.indices, pattern.indptr), a.format == "csr"


def matmul(x: Any, y: Any) -> Any:
    """`x @ y`, where at least one is sparse."""
    x, y = (z if is_sparse(z) else asarray(z) for z in (x, y))
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[0] or max(x.ndim, y.ndim) > 2:
        raise ValueError(f"matmul: dimension mismatch between {x.shape} and {y.shape}")
    if not is_sparse(x):
        return matmul(y.T, x.T).T
    if is_sparse(y):
        return _sparse_product(SparseTensor.of(x), SparseTensor.of(y).tocsr())
    arrays, by_rows = compressed(x)
    return sparse_matmul(*arrays, y, shape=x.shape, by_rows=by_rows)


def _sparse_product(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """Each value of `a` meets all those in the row of `b` that its column names."""
    data, rows, columns = a.triplets()
    meetings = _numbered(b.pattern, 1)[columns].tocoo()
    mine, theirs = meetings.row, meetings.data.astype(int) - 1
    products, shape = data[mine] * b.data[theirs], (a.shape[0], b.shape[1])
    format = "csc" if a.format == "csc" else "csr"
    return assemble(products, rows[mine], meetings.col, shape, a.pattern, format)
