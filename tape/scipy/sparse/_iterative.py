"""Iterative solvers. SciPy solves, and the implicit rule differentiates `A @ x - b = 0`."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from tape.backends import Array
from tape.core import recording
from tape.ops.arrays import as_tensor, asarray, cast
from tape.ops.dispatch import Function
from tape.ops.implicit import LinearMap, apply_map
from tape.scipy._black_box import (
    Call,
    differentiated,
    gives_tracked,
    is_tracked,
    plain,
    valued,
    with_fields,
)
from tape.scipy._equations import NotConvergedError, refuse_unconverged
from tape.scipy.sparse._operators import Frozen, aslinearoperator, trial
from tape.transforms.linearisation import krylov_solve
from tape.transforms.roots import follow_root

_LOOSEST = 1e-5
"""SciPy's default tolerance. A derivative is never solved for less accurately."""


class _Inverse(LinearMap):
    """Solves with an operator or its transpose, to a tolerance relative to each right-hand side."""

    def __init__(
        self,
        caller: str,
        operator: Frozen,
        method: Function,
        rtol: float,
        preconditioner: Frozen | None = None,
    ) -> None:
        self.caller, self.operator, self.method, self.rtol = caller, operator, method, rtol
        self.preconditioner = preconditioner
        super().__init__(
            lambda b: self._solve(b, "times"),
            lambda b: self._solve(b.conj(), "adjoint_times").conj(),
        )

    def _solve(self, b: Array, way: str) -> Array:
        self.operator.check(self.caller)
        allowed = max(10 * self.rtol, np.finfo(b.dtype).eps ** 0.5) * np.linalg.norm(b)
        with np.errstate(all="ignore"):
            for x in self._attempts(b, way):
                if x is not None and np.linalg.norm(getattr(self.operator, way)(x) - b) <= allowed:
                    return x
        raise NotConvergedError(
            f"{self.caller}: the linear system for a derivative did not converge. The matrix is "
            "singular or badly conditioned. Pin down its null space, or give a preconditioner."
        )

    def _attempts(self, b: Array, way: str) -> Iterator[Array | None]:
        """A method that suited the user's right-hand side may break down on another."""

        def scipys(a: Frozen) -> Any:
            ways = (a.times, a.adjoint_times)[:: 1 if way == "times" else -1]
            return scipy.sparse.linalg.LinearOperator(a.shape, *ways, dtype=b.dtype)

        options = {} if self.preconditioner is None else {"M": scipys(self.preconditioner)}
        yield self.method(scipys(self.operator), b, rtol=self.rtol, **options)[0]
        yield krylov_solve(getattr(self.operator, way), b, 100)
        if self.operator.matrix is not None:
            matrix = scipy.sparse.csc_array(self.operator.matrix, dtype=b.dtype)
            try:
                yield scipy.sparse.linalg.splu(matrix).solve(b, "N" if way == "times" else "H")
            except RuntimeError:  # It is singular.
                return


def _is_moving(operator: Any, dtype: Any) -> bool:
    return gives_tracked(lambda: operator @ np.ones(operator.shape[1], dtype))


def _solution(operator: Any, b: Array, found: Array, inverse: LinearMap) -> Array:
    def solve(values: Array) -> Array:
        return apply_map(as_tensor(cast(values, found.dtype)), linear_map=inverse)

    if _is_moving(operator, found.dtype):
        return follow_root(lambda x: operator @ x - b, found, solve)
    return valued(solve(b - plain(b)), found)


def _shifted(operator: Any, shift: Any) -> Any:
    if not is_tracked(shift) and not shift:
        return operator
    return operator + aslinearoperator(scipy.sparse.identity(operator.shape[0], np.int8)) * shift


def _square_system(call: Call, result: Any) -> Any:
    found, info = result
    a, b = _shifted(aslinearoperator(call.A), -call.get("shift", 0)), np.ravel(asarray(call.b))
    if not is_tracked(b) and not _is_moving(a, found.dtype):
        return None
    if info:
        refuse_unconverged(call.name)
    rtol, atol, size = plain([call.rtol, call.get("atol", 0), np.linalg.norm(b)])
    rtol = min(max(rtol, atol / size if size else 0) or _LOOSEST, _LOOSEST)
    options = {name: value for name in ("restart", "inner_m", "m") if (value := call.get(name))}
    method = functools.partial(getattr(scipy.sparse.linalg, call.name), **options)
    m = None if call.get("M") is None else Frozen(aslinearoperator(call.M), found.dtype)
    inverse = _Inverse(call.name, Frozen(a, found.dtype), method, rtol, m)
    return valued(_solution(a, b, found, inverse), found), info


def _least_squares(call: Call, result: Any) -> Any:
    """By the normal equations. Those of a wide matrix give the solution of least norm."""
    found, a, b = result[0], aslinearoperator(call.A), np.ravel(asarray(call.b))
    start = np.zeros_like(found) if call.x0 is None else asarray(call.x0)
    is_moving, is_wide = _is_moving(a, found.dtype), a.shape[0] < a.shape[1]
    if not is_moving and not is_tracked([b, call.damp, start]):
        return None
    if result[1] not in (0, 1, 2, 4, 5):
        refuse_unconverged(call.name)
    normal, rest = _shifted(a @ a.H if is_wide else a.H @ a, call.damp**2), b - a @ as_tensor(start)
    rtol = np.finfo(found.dtype).eps ** 0.7
    inverse = _Inverse(call.name, Frozen(normal, found.dtype), scipy.sparse.linalg.cg, rtol)
    if is_moving or is_tracked(start):  # This raises at a deficient rank, where terms are missing.
        inverse.apply(trial(normal.shape[0], found.dtype))
    if is_wide:
        weights = apply_map(plain(rest).astype(found.dtype), linear_map=inverse)
        x = start + a.H @ _solution(normal, rest, weights, inverse)
    else:
        x = start + _solution(normal, a.H @ rest, found - plain(start), inverse)
    x = valued(x, found)
    norms = {3: np.linalg.norm(b - a @ x)} if not plain(call.damp) else {}
    return with_fields(call, result, x, {0: x, **norms})


def solver(name: str, attach: Function) -> Function:
    """`differentiated`, for a function whose operators may close over traced values."""
    ours = differentiated(getattr(scipy.sparse.linalg, name), attach)

    @functools.wraps(ours)
    def call(*args: Any, **kwargs: Any) -> Any:
        if trace := recording.frame().trace:
            if any(hasattr(x, "matvec") or callable(x) for x in (*args, *kwargs.values())):
                trace.give_up("it calls one of SciPy's solvers")
        return ours(*args, **kwargs)

    return call


FUNCTIONS = {
    **{
        name: solver(name, _square_system)
        for name in "bicg bicgstab cg cgs gcrotmk gmres lgmres minres qmr tfqmr".split()
    },
    **{name: solver(name, _least_squares) for name in ("lsmr", "lsqr")},
}
