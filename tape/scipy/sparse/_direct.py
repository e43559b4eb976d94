"""Direct solvers, factorisations and functions of sparse matrices."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

import tape.gradients.linalg.matrix_functions  # noqa: F401 (registers its rules)
from tape.backends import Array
from tape.core import recording
from tape.core.modes.pauses import no_recording
from tape.core.tensor import Tensor
from tape.errors import NoGradientError
from tape.interop.mirror import promote
from tape.ops.arrays import as_tensor, asarray
from tape.ops.dispatch import Function, holds_tensor
from tape.ops.implicit import LinearMap, apply_map
from tape.ops.linalg.matrix_functions import expm
from tape.ops.linalg.sparse import sparse_solve
from tape.ops.linalg.sparse_factors import Factors
from tape.ops.math.elementwise import conj
from tape.scipy._black_box import Call, differentiated, is_tracked, plain, valued, without_rule
from tape.scipy.sparse._classes import either, pattern_of
from tape.scipy.sparse._matrix import (
    SparseTensor,
    assemble,
    compressed,
    is_sparse,
    matrix_power,
    rearrange,
)
from tape.scipy.sparse._operators import aslinearoperator


def _solve(a: Any, b: Array, factors: Factors, transposed: bool = False) -> Array:
    if a.shape[0] != a.shape[1] or b.shape[:1] != a.shape[:1] or b.ndim > 2:
        raise ValueError(f"A square system is needed, and not shapes {a.shape} and {b.shape}.")
    arrays, by_rows = compressed(a)
    return sparse_solve(
        *arrays, as_tensor(b, arrays), by_rows=by_rows != transposed, factors=factors
    )


def _like(dense: Array, a: Any) -> SparseTensor:
    """All the elements of `dense`, in a CSC matrix of the family of `a`."""
    return assemble(*SparseTensor.of(dense).triplets(), dense.shape, pattern_of(a), "csc")


def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    columns = asarray(b.toarray() if is_sparse(b) else b)
    x = _solve(A if is_sparse(A) else SparseTensor.of(A), columns, Factors(permc_spec))
    if x.shape[1:] in ((), (1,)):
        return x.ravel()
    return _like(x, A) if is_sparse(b) else x


def _spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    part, k = (scipy.sparse.tril, -1) if lower else (scipy.sparse.triu, 1)
    a = rearrange(lambda a: part(a, k if unit_diagonal else 0, "csc"), SparseTensor.of(A))
    if unit_diagonal:
        a = a + scipy.sparse.identity(a.shape[0], a.dtype)
    elif not a.diagonal().all():
        raise scipy.linalg.LinAlgError("A is singular: zero entry on diagonal.")
    return _solve(a, asarray(b), Factors("NATURAL"))


class _FactorisationType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return type(value) in (cls, scipy.sparse.linalg.SuperLU)


class SuperLU(metaclass=_FactorisationType):
    """SciPy's factorisation, whose `solve` is differentiable."""

    __module__ = "tape.scipy.sparse.linalg"

    def __init__(self, lu: Any, matrix: Any = None, factors: Factors | None = None) -> None:
        """`matrix` is given if it holds Tensors, and `factors` too unless they are incomplete."""
        self._lu, self._matrix, self._factors = lu, matrix, factors

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "shape" and self._matrix is not None:
            return self._matrix.shape
        lu = self._factors.of(plain(self._matrix)) if self._lu is None else self._lu  # type: ignore[union-attr]
        if name in ("L", "U") and is_tracked(self._matrix):
            factor = SparseTensor.of(getattr(lu, name))
            return factor._with(self._without_rule(factor.data.numpy(), f"SuperLU.{name}"))
        return getattr(lu, name)

    def _without_rule(self, value: Any, what: str) -> Any:
        return without_rule(value, self._matrix.data, what)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if self._factors is None and not holds_tensor(rhs) and not is_tracked(self._matrix):
            return promote(self._lu.solve(rhs, trans), (rhs,), {})
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        if trans == "H":
            return conj(self.solve(conj(asarray(rhs)), "T"))
        b = asarray(rhs)
        if self._factors is not None:
            b = b.astype(self._matrix.dtype, casting="safe", copy=False)
            x = _solve(self._matrix, b, self._factors, trans == "T")
            return x if isinstance(rhs, Tensor) or recording.is_active() else x.numpy()
        inverse = LinearMap(self._lu.solve, functools.partial(self._lu.solve, trans="T"))
        b = as_tensor(b.astype(self._dtype(), casting="safe", copy=False))
        x = apply_map(b, linear_map=inverse.transposed() if trans == "T" else inverse)
        if is_tracked(self._matrix):
            return x + self._without_rule(np.zeros(x.shape, x.dtype), "An incomplete factorisation")
        return x

    def _dtype(self) -> Any:
        """SciPy's object has no such attribute, but gives it to its solutions."""
        return self._lu.solve(np.zeros((self._lu.shape[0], 0), np.float32)).dtype


def _held(a: Any) -> SparseTensor | None:
    """A private copy of a matrix in SuperLU's form, if it holds Tensors."""
    if not isinstance(a, SparseTensor) and not holds_tensor(a):
        return None
    return SparseTensor.of(a).tocsc(copy=True).asfptype()


@functools.wraps(scipy.sparse.linalg.splu)
def splu(A: Any, permc_spec: Any = None, *args: Any, **kwargs: Any) -> SuperLU:
    if (matrix := _held(A)) is None:
        return SuperLU(scipy.sparse.linalg.splu(A, permc_spec, *args, **kwargs))
    frame, factors, lu = recording.frame(), Factors(permc_spec), None
    if frame.trace is None and not frame.batching:  # Otherwise the first solve factorises.
        lu = scipy.sparse.linalg.splu(values := plain(matrix), permc_spec, *args, **kwargs)
        factors.keep(values, lu)
    return SuperLU(lu, matrix, factors)


@functools.wraps(scipy.sparse.linalg.spilu)
def spilu(A: Any, *args: Any, **kwargs: Any) -> SuperLU:
    return SuperLU(scipy.sparse.linalg.spilu(plain(A), *args, **kwargs), _held(A))


@functools.wraps(scipy.sparse.linalg.factorized)
def factorized(A: Any) -> Function:
    return splu(A).solve


def _norm(x: Any, ord: Any = None, axis: Any = None) -> Array:
    axes = (0, 1) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, 2)
    if len(axes) == 2 and ord in (None, "f", "fro"):
        return np.linalg.norm(x.tocsr().data)
    sizes = abs(SparseTensor.of(x))
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        sums = asarray(sizes.sum(axes[abs(ord) != 1]))
        return sums.max() if ord > 0 else sums.min()
    if len(axes) == 1 and (ord is None or 0 < ord < np.inf):
        power = 2 if ord is None else ord
        return asarray(sizes.power(power).sum(axes[0])).ravel() ** (1 / power)
    raise NoGradientError(
        f"scipy.sparse.linalg.norm has no derivative for ord={ord} and axis={axis}. Use svds, or "
        "np.linalg.norm of the dense matrix."
    )


_TAYLOR_REACH, _TAYLOR_TERMS = 4, 33
"""So many terms give the exponential of a matrix of this norm to full precision."""


def _expm_multiply(call: Call, result: Any) -> Any:
    """The derivatives are those of the Taylor series, over steps on which it converges quickly."""
    a, b = aslinearoperator(call.A), call.B.toarray() if is_sparse(call.B) else asarray(call.B)
    if not is_tracked([a @ as_tensor(b), call.start, call.stop]):
        return None
    with no_recording():
        norm = scipy.sparse.linalg.onenormest(a, 1) if a.shape[0] > 1 else abs(plain(a @ [1.0])[0])

    def advanced(x: Array, time: Any) -> Array:
        steps = max(math.ceil(norm * abs(plain(time)) / _TAYLOR_REACH), 1)
        for _ in range(steps):
            term = x
            for k in range(1, _TAYLOR_TERMS):
                term = (a @ term) * (time / (steps * k))
                x = x + term
        return x

    if all(call.get(name) is None for name in ("start", "stop", "num", "endpoint")):
        x = advanced(as_tensor(b), 1.0)
        return (
            _like(valued(x, result.toarray()), result) if is_sparse(result) else valued(x, result)
        )
    step = (call.stop - call.start) / max(len(result) - (call.endpoint in (None, True)), 1)
    states = [advanced(as_tensor(b), call.start)]
    while len(states) < len(result):
        states.append(advanced(states[-1], step))
    return valued(np.stack(states), result)


_OURS: dict[str, Function] = {
    "spsolve": _spsolve,
    "spsolve_triangular": _spsolve_triangular,
    "inv": lambda A: _like(_solve(A, np.eye(A.shape[0], dtype=A.dtype), Factors()), A),
    "expm": lambda A: _like(expm(A.toarray()), A) if is_sparse(A) else expm(asarray(A)),
    "matrix_power": matrix_power,
    "norm": _norm,
}
FUNCTIONS = {
    **{name: either(getattr(scipy.sparse.linalg, name), ours) for name, ours in _OURS.items()},
    **{function.__name__: function for function in (splu, spilu, factorized)},
    "expm_multiply": differentiated(scipy.sparse.linalg.expm_multiply, _expm_multiply),
}
