"""The Jacobian of a square system at one point, as a constant with which to solve.

A small Jacobian is a dense Tensor, which also works under `vmap`, in a trace and on a device. A
large one is never formed densely: it is used through products, or as a sparse matrix.
"""

from __future__ import annotations

import functools
from importlib.util import find_spec
from typing import Any, NoReturn

import numpy as np

from tape._extras import require
from tape.backends import Array
from tape.core import recording
from tape.core.tensor import Tensor, wrap
from tape.errors import NoGradientError, TapeError, describe
from tape.ops.dispatch import Function
from tape.ops.implicit import LinearMap, apply_map
from tape.transforms.jacobians import jacobian
from tape.transforms.reverse import vjp
from tape.transforms.sparse import sparse_jacobian

LARGEST_DENSE = 500
"""The most unknowns for which a Jacobian is a dense matrix."""

_LONGEST_SPARSE_ROW = 200


def linearise(
    residual: Function, x: Tensor, caller: str, earlier: Any = None
) -> DenseJacobian | LargeJacobian:
    """The Jacobian of `residual` at the real vector `x`. Call it while nothing is recording.

    An `earlier` Jacobian of the same function saves finding its sparsity pattern again.
    """
    frame = recording.frame()
    if x.size > LARGEST_DENSE and x.device == "cpu" and not frame.batching and find_spec("scipy"):
        if frame.trace is not None:
            frame.trace.give_up(f"{caller} solves a large system with SciPy")
        try:
            return LargeJacobian(residual, x, caller, getattr(earlier, "sparse", None))
        except NoGradientError:
            pass  # A custom rule may work only in reverse mode, which the dense Jacobian uses.
    return DenseJacobian(residual, x, caller)


def refuse_singular(caller: str, x: Any) -> NoReturn:
    raise TapeError(
        f"{caller}: the Jacobian of f is singular at an x ({describe(x)}), so a solution there is "
        "not isolated or has no derivative. Try another x0, or drop what is redundant."
    ) from None


class DenseJacobian:
    def __init__(self, residual: Function, x: Tensor, caller: str) -> None:
        self.matrix, self.caller = jacobian(residual, mode="reverse")(x), caller

    def solve(self, values: Any) -> Any:
        try:
            return np.linalg.solve(self.matrix, values)
        except np.linalg.LinAlgError:
            refuse_singular(self.caller, values)

    def magnitudes(self, scales: Any) -> Any:
        """How far each equation can move when the unknowns move by `scales`."""
        return np.abs(self.matrix) @ scales


class Products:
    """Products of plain vectors with the Jacobian of `f` at `x`, and with its adjoint.

    They replay one recording of `f`, so they stay right if what `f` closes over changes later.
    """

    def __init__(self, f: Function, x: Array) -> None:
        with _apart():
            self._y, self._pullback = vjp(f, x)
        self.dtype = x.dtype

    @functools.cached_property
    def _pushforward(self) -> Any:
        return vjp(lambda g: self._pullback(g)[0], np.zeros_like(self._y))[1]

    def times(self, v: Array) -> Array:
        with _apart():
            return self._pushforward(np.ravel(v).astype(self.dtype))[0]

    def adjoint_times(self, v: Array) -> Array:
        with _apart():
            return self._pullback(np.ravel(v).astype(self._y.dtype))[0]


def _apart() -> recording.inside:
    """A block that is outside all recorders, `vmap`s and traces."""
    return recording.inside(recording.Frame(quiet=True))


def krylov_solve(product: Function, b: Array, restarts: int = 500) -> Array | None:
    """The solution of `product(x) = b` to nearly full precision, or None if it was not found."""
    solvers = require("scipy.sparse.linalg", "scipy")
    operator = solvers.LinearOperator((b.size, b.size), product, dtype=b.dtype)
    eps = np.finfo(b.dtype).eps
    with np.errstate(all="ignore"):
        x, _ = solvers.gcrotmk(operator, b, rtol=eps**0.72, maxiter=restarts, m=30)
        return x if np.linalg.norm(product(x) - b) <= eps**0.55 * np.linalg.norm(b) else None


class LargeJacobian:
    """It solves by a Krylov method if that is quick, or else by sparse LU if it is sparse."""

    def __init__(self, residual: Function, x: Tensor, caller: str, sparse: Function | None) -> None:
        point = x.numpy()
        self.products = products = Products(residual, point)
        self.trials = np.random.default_rng(0).normal(size=(3, x.size)).astype(x.dtype)
        if sparse or (
            krylov_solve(products.times, self.trials[0], 1) is None and self._is_sparse()
        ):
            self.sparse = sparse or sparse_jacobian(residual)
            with _apart():
                matrix = self.sparse(point).tocsc()
            try:
                lu = require("scipy.sparse.linalg", "scipy").splu(matrix)
            except RuntimeError:
                refuse_singular(caller, x)
            self.inverse = LinearMap(lu.solve, functools.partial(lu.solve, trans="T"))
        else:
            ways = products.times, products.adjoint_times
            self.inverse = LinearMap(*(functools.partial(_iterate, caller, way) for way in ways))

    def _is_sparse(self) -> bool:
        """Whether typical rows are short. A NaN spreads to every unknown that a row depends on."""
        n, lengths = self.trials.shape[1], []
        for row in (n // 5, n // 2, 4 * n // 5):
            with np.errstate(all="ignore"):
                spread = self.products.adjoint_times(np.where(np.arange(n) == row, np.nan, 0))
            lengths.append(np.count_nonzero(spread))
        return bool(np.median(lengths) <= _LONGEST_SPARSE_ROW)

    def solve(self, values: Any) -> Any:
        return apply_map(values.astype(self.products.dtype), linear_map=self.inverse)

    def magnitudes(self, scales: Any) -> Any:
        """As for a dense Jacobian, but estimated from a few random directions."""
        moves = [np.abs(self.products.times(trial * scales.numpy())) for trial in self.trials]
        return wrap(np.max(moves, 0))


def _iterate(caller: str, product: Function, b: Array) -> Array:
    if (x := krylov_solve(product, b)) is None:
        raise TapeError(
            f"{caller}: the linear system for a step or a derivative did not converge. Its "
            "Jacobian is singular or badly conditioned. Scale the equations and the unknowns alike."
        )
    return x
