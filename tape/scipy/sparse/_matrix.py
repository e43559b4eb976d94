"""`SparseTensor`: a sparse matrix whose stored values are a Tensor.

Which places are stored never depends on the values, so a value that happens to be zero keeps its
gradient. SciPy does all the work on the places.
"""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from numpy.lib.array_utils import normalize_axis_index

import tape.gradients.linalg.sparse  # noqa: F401 (registers its rules)
from tape.backends import Array, DType
from tape.core import recording
from tape.core.checks.callers import asked_by_sparse_operator
from tape.core.containers import nest
from tape.core.tensor import Tensor
from tape.errors import GradientLostError, NoGradientError, describe
from tape.interop.subclasses.matrices import as_matrix
from tape.ops.arrays import as_tensor, asarray, cast, operand
from tape.ops.creation import stop_gradient
from tape.ops.linalg.sparse import sparse_matmul
from tape.ops.manipulation.indexing import read
from tape.scipy.sparse._entries import Entries, places

_OF_THE_PATTERN = frozenset(
    "nnz size getnnz get_shape getformat has_canonical_format has_sorted_indices".split()
)
_KEEP_ZERO = frozenset(
    """arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt
    tan tanh trunc""".split()
)
"""The ufuncs that are methods of sparse matrices."""


def is_sparse(value: Any) -> bool:
    return isinstance(value, SparseTensor) or bool(scipy.sparse.issparse(value))


class SparseTensor:
    """What `tape.scipy.sparse` makes of tracked values. It acts as SciPy's class would.

    Formats other than CSR, CSC and COO are held as CSR.
    """

    __array_ufunc__ = None  # arrays and Tensors leave their operators to us
    ndim = 2

    def __init__(self, data: Array, pattern: Any) -> None:
        """`pattern` is a SciPy matrix that nobody changes. If compressed, it has no duplicates."""
        self._data, self._pattern = as_tensor(data), pattern
        self._edits: Entries | None = None

    @property
    def data(self) -> Any:
        return self._settled()._data

    @data.setter
    def data(self, values: Any) -> None:
        if (values := as_tensor(asarray(values))).shape != self.data.shape:
            raise ValueError(f"The matrix stores {self.nnz} values, and not {values.shape}.")
        self._data = values

    @property
    def pattern(self) -> Any:
        return self._settled()._pattern

    def _settled(self) -> SparseTensor:
        """Itself, with any assignments worked into its arrays."""
        if (edits := self._edits) is not None:
            self._become(assemble(*edits.triplets(), self.shape, self._pattern))
        return self

    def _become(self, other: SparseTensor) -> None:
        other = other.asformat(self.format)
        self._data, self._pattern, self._edits = other.data, other.pattern, None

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
        return _filled(self.pattern, np.asarray(self.data))

    def builder(self) -> Callable[[Array], Any]:
        """Makes such a matrix from other values. It is SciPy's unless they are tracked."""
        pattern = self.pattern

        def build(data: Array) -> Any:
            if isinstance(data, Tensor) and recording.is_tracked(data):
                return SparseTensor(data, pattern)
            return _filled(pattern, np.asarray(data))

        return build

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if asked_by_sparse_operator():
            return np.empty((), object)
        raise GradientLostError(
            f"A sparse matrix of Tensors ({describe(self)}) was given to a function that cannot "
            "carry its gradient. Use its operators, tape.scipy.sparse.linalg or .toarray()."
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "format"):
            return getattr(self._pattern, name)
        if name in _OF_THE_PATTERN:
            return getattr(self.pattern, name)
        if name in ("indices", "indptr", "row", "col", "coords"):
            return copy.deepcopy(getattr(self.pattern, name))
        if name in _KEEP_ZERO:
            return lambda: self._merged()._mapped(getattr(np, name))
        if name in ("argmax", "argmin", "count_nonzero", "nonzero"):
            return getattr(_values(self), name)
        raise AttributeError(f"A sparse matrix of Tensors has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<{type(self.pattern).__name__} of {self.nnz} Tensor values, {describe(self)}>"

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    def triplets(self) -> tuple[Array, Array, Array]:
        coo = self.pattern.tocoo()
        return self.data, coo.row, coo.col

    def _with(self, data: Array) -> SparseTensor:
        return SparseTensor(data, self.pattern)

    def _mapped(self, function: Callable[[Array], Array]) -> SparseTensor:
        return self._with(function(self.data))

    def _merged(self) -> SparseTensor:
        """With no place stored twice."""
        return (
            assemble(*self.tocsr().triplets(), self.shape, self.pattern) if self._is_coo() else self
        )

    def _is_coo(self) -> bool:
        return bool(self.format == "coo")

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

    todok = todia = tolil

    def tobsr(self, blocksize: Any = None, copy: bool = False) -> SparseTensor:
        return self.tocsr(copy=True)

    def toarray(self, order: Any = None) -> Array:
        data, rows, columns = self.triplets()
        return _scatter(data, (rows, columns), self.shape, order or "C")

    def todense(self, order: Any = None) -> Array:
        return self._dense(self.toarray(order))

    def _dense(self, result: Array) -> Array:
        return as_matrix(result) if self._is_matrix() else result

    def copy(self) -> SparseTensor:
        return self._with(self.data.copy())

    sorted_indices = __copy__ = copy

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> SparseTensor:
        if not copy and self.dtype == dtype:
            return self
        return self._with(self.data.astype(dtype, casting=casting))

    def asfptype(self) -> SparseTensor:
        return self.astype(np.promote_types(self.dtype, np.float32), copy=False)

    def sum_duplicates(self) -> None:
        self._become(self.tocsr())

    def eliminate_zeros(self) -> None:
        """It changes nothing, because a value that happens to be zero has a gradient."""

    def sort_indices(self) -> None:
        """The indices of a compressed matrix are always sorted, and its arrays never too long."""

    prune = sort_indices

    # Places

    def transpose(self, axes: None = None, copy: bool = False) -> SparseTensor:
        return SparseTensor(self.data.copy() if copy else self.data, self.pattern.transpose(axes))

    T = property(transpose)

    def getH(self) -> SparseTensor:
        return self.T.conjugate()  # type: ignore[no-any-return]

    def reshape(self, *shape: Any, order: str = "C", copy: bool = False) -> SparseTensor:
        return rearrange(lambda a: a.reshape(*shape, order=order), self)  # type: ignore[no-any-return]

    def resize(self, *shape: Any) -> None:
        self._become(rearrange(lambda a: a.resize(*shape) or a, self))

    def diagonal(self, k: int = 0) -> Array:
        return rearrange(lambda a: a.diagonal(k), self)

    def trace(self, offset: int = 0) -> Array:
        return self.diagonal(offset).sum()

    def __getitem__(self, key: Any) -> Any:
        key = _plain_key(key)
        if self._edits is not None:
            rows, columns = places(self.shape, key)
            if not rows.ndim:
                return self._edits.read(rows, columns)[0][()]
            if rows.ndim == 2:
                values, stored = self._edits.read(rows, columns)
                i, j = np.nonzero(stored)
                return assemble(values[i, j], i, j, rows.shape, self._pattern)
        return rearrange(lambda a: a[key], self.tocsr() if self._is_coo() else self)

    def __setitem__(self, key: Any, value: Any) -> None:
        rows, columns = places(self.shape, _plain_key(key))
        if is_sparse(value):
            stored = _numbered(SparseTensor.of(value).pattern, 1).toarray() != 0
            value = value.toarray()
        else:
            value = asarray(value)
            stored = np.True_ if isinstance(value, Tensor) else value != 0
        if self._edits is None:
            self._edits = Entries(*self._merged().triplets())
        self._edits.write(rows, columns, value, stored)

    def setdiag(self, values: Any, k: int = 0) -> None:
        (m, n), values = self.shape, asarray(values)
        if not -m < k < n:
            raise ValueError("k exceeds array dimensions")
        length = min(m + min(k, 0), n - max(k, 0), *values.shape)
        steps = np.arange(length)
        self[steps - min(k, 0), steps + max(k, 0)] = values[:length] if values.ndim else values

    def getrow(self, i: int) -> Any:
        return self.tocsr()[[i], :]

    def getcol(self, j: int) -> Any:
        return self.tocsr()[:, [j]]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(self.shape[0]))

    # Reductions

    def sum(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
        _without_out(out)
        if dtype is not None:
            return self.astype(dtype).sum(axis)
        if axis is None:
            return self.data.sum()
        axis = normalize_axis_index(axis, 2)
        totals = (self.T, self)[axis] @ np.ones(self.shape[axis], self.dtype)
        return as_matrix(np.expand_dims(totals, axis)) if self._is_matrix() else totals

    def mean(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
        count = math.prod(self.shape) if axis is None else self.shape[axis]
        return self.sum(axis, dtype, out) / count

    def max(self, axis: int | None = None, out: None = None) -> Any:
        _without_out(out)
        a = self.tocsr()
        if axis is None:
            return a.data.max(initial=0) if a.nnz < math.prod(a.shape) else a.data.max()
        if normalize_axis_index(axis, 2) == 0:
            return a.T.max(1).T
        data, rows, _ = a.triplets()
        is_full = np.diff(a.indptr) == a.shape[1]
        largest = as_tensor(np.where(is_full, -np.inf, 0).astype(a.dtype), [data])
        np.maximum.at(largest, rows, data)
        every = np.arange(len(largest))
        column = assemble(largest, every, 0 * every, (len(every), 1), a.pattern, "coo")
        return column if a._is_matrix() else _check_2d(largest)

    def min(self, axis: int | None = None, out: None = None) -> Any:
        return -(-self).max(axis, out)

    # Arithmetic

    def _is_matrix(self) -> bool:
        return isinstance(self._pattern, scipy.sparse.spmatrix)

    def conjugate(self, copy: bool = True) -> SparseTensor:
        return self._with(np.conjugate(self.data))

    conj = conjugate

    @property
    def real(self) -> SparseTensor:
        return self._with(self.data.real.copy())

    @property
    def imag(self) -> SparseTensor:
        return self._with(self.data.imag.copy())

    def __abs__(self) -> SparseTensor:
        return self._merged()._mapped(np.abs)

    def power(self, n: Any, dtype: Any = None) -> SparseTensor:
        if _has_axes(n) or n == 0:
            raise NotImplementedError("A sparse matrix takes only a scalar power other than zero.")
        return self._merged()._mapped(lambda data: cast(data, dtype) ** n)

    def __pow__(self, n: Any) -> Any:
        return matrix_power(self, n) if self._is_matrix() else self.power(n)

    def maximum(self, other: Any) -> Any:
        if not is_sparse(other):
            if _has_axes(other) or isinstance(other, Tensor) or other > 0:
                larger = SparseTensor.of(np.maximum(self.toarray(), other))
                return assemble(*larger.triplets(), self.shape, self.pattern)
            return self._merged()._mapped(lambda data: np.maximum(data, other))
        mine, theirs = self.tocsr(), SparseTensor.of(other).tocsr()
        mine, theirs = mine + theirs._mapped(np.zeros_like), theirs + mine._mapped(np.zeros_like)
        return mine._with(np.maximum(mine.data, theirs.data))

    def minimum(self, other: Any) -> Any:
        return -(-self).maximum(-other)

    def __neg__(self) -> SparseTensor:
        return self._with(-self.data)

    def __add__(self, other: Any) -> Any:
        if is_sparse(other):
            return _add(self, SparseTensor.of(other))
        if np.ndim(other := operand(other)):
            return self._dense(self.toarray() + other)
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


def _filled(pattern: Any, data: Array) -> Any:
    """A new matrix of SciPy's. Its constructor would check the pattern again, which is slow."""
    result = copy.copy(pattern)
    result.data = data
    if pattern.format == "coo":
        result.coords = tuple([axis.copy() for axis in pattern.coords])
    else:
        result.indices, result.indptr = pattern.indices.copy(), pattern.indptr.copy()
    return result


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


def _without_out(out: Any) -> None:
    if out is not None:
        raise NoGradientError("A sparse matrix of Tensors takes no `out`. Assign the result.")


def _plain_key(key: Any) -> Any:
    def plain(item: Any) -> Any:
        if is_sparse(item):
            return _values(item).nonzero()
        return np.asarray(item)[()] if hasattr(item, "dtype") else item

    return map_operands(plain, key)


def map_operands(function: Callable[[Any], Any], value: Any) -> Any:
    """As `nest.map_leaves`, except that a DOK matrix is a leaf, though it is a dict."""
    parts = None if is_sparse(value) else nest.children(value)
    if parts is None:
        return function(value)
    return nest.with_children(value, {k: map_operands(function, v) for k, v in parts.items()})


def _scatter(data: Array, key: Any, shape: Any, order: Any = "C") -> Array:
    total = np.zeros_like(data, shape=shape, order=order)
    np.add.at(total, key, data)
    return total


def assemble(
    data: Array, rows: Any, columns: Any, shape: Any, like: Any, format: str | None = None
) -> SparseTensor:
    """A matrix of the family of SciPy's `like`, and by default of its format. It copies `data`."""
    family = "matrix" if isinstance(like, scipy.sparse.spmatrix) else "array"
    flags = np.ones(data.shape, bool)
    coo = getattr(scipy.sparse, f"coo_{family}")((flags, (rows, columns)), shape, copy=True)
    format = format or like.format
    if format == "coo":
        return SparseTensor(data.copy(), coo)
    pattern = coo.tocsc() if format == "csc" else coo.tocsr()
    order = "F" if format == "csc" else "C"
    given, stored = (
        np.ravel_multi_index((a.row, a.col), coo.shape, order=order)  # type: ignore[call-overload]
        for a in (coo, pattern.tocoo())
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

    moved = function(*map_operands(number, arguments))
    pool = np.concatenate([np.zeros(1, bool), *values])
    if not scipy.sparse.issparse(moved):
        return pool[np.asarray(moved, int)[()]]
    coo = _check_2d(moved).tocoo()
    stored = coo.data != 0
    data = pool[coo.data[stored].astype(int)]
    return assemble(data, coo.row[stored], coo.col[stored], moved.shape, moved)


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
    if isinstance(x, np.matrix) or isinstance(y, np.matrix):
        return as_matrix(matmul(*(z if is_sparse(z) else asarray(z) for z in (x, y))))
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


def matrix_power(A: Any, power: int) -> Any:
    a = SparseTensor.of(A)
    if a.shape[0] != a.shape[1] or operator.index(power) < 0:
        raise ValueError(f"A matrix of shape {a.shape} has no sparse power {power}.")
    if not power:
        steps = np.arange(a.shape[0])
        return assemble(np.ones(len(steps), a.dtype), steps, steps, a.shape, a.pattern, "csr")
    return functools.reduce(matmul, [a] * (power - 1), a.copy())
