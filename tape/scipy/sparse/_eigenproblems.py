"""A few eigenvalues or singular values of a large matrix, with their vectors.

SciPy finds them. For a Hermitian problem the space that the vectors span is then followed by the
implicit rule, and the small problem within that space is solved by `eigh`. So values may be tied
with each other just as for a dense matrix (Note [Ties]), but not with one that was left out.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from tape.backends import Array
from tape.core.modes.pauses import no_recording
from tape.errors import NoGradientError
from tape.ops.arrays import as_tensor, cast
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import Function
from tape.ops.implicit import LinearMap, apply_map
from tape.ops.linalg.matrices import adjoint
from tape.ops.linalg.matrix_functions import band_rows
from tape.scipy._black_box import Call, gives_tracked, plain, valued
from tape.scipy._decompositions import eigh
from tape.scipy._equations import refuse_unconverged, solution
from tape.scipy.sparse._iterative import solver
from tape.scipy.sparse._matrix import assemble
from tape.scipy.sparse._operators import Frozen, LinearOperator, aslinearoperator, times_columns
from tape.transforms.linearisation import krylov_solve
from tape.transforms.roots import follow_root, open_order

_MOST_REFINEMENTS = 30


class Eigenpairs:
    """Values `w` and vectors `v` that solve `a @ v = m @ v * w`, for Hermitian operators."""

    def __init__(self, caller: str, a: Any, m: Any, w: Array, v: Array) -> None:
        identity = scipy.sparse.identity(len(v), np.int8)
        self.a, self.m = aslinearoperator(a), aslinearoperator(identity if m is None else m)
        self.caller, self.w, self.v = caller, w, v
        with no_recording():
            self.mv = plain(times_columns(self.m, v))
            self.errors = np.linalg.norm(plain(times_columns(self.a, v)) - self.mv * w, axis=0)
        self.eps = np.finfo(v.dtype).eps
        if not np.allclose(adjoint(v) @ self.mv, np.eye(len(w)), 0, self.eps**0.33):
            raise NoGradientError(
                f"{caller} has no derivative here, because the vectors that it found are not "
                "orthonormal. Tighten its tolerance, use mode='normal', or use a dense eigh."
            )

    def differentiable(self, with_vectors: bool, factorise: bool = False) -> tuple[Array, Array]:
        """The same pairs, with their derivatives. `factorise` says that sparse LU is affordable."""
        basis = as_tensor(self.v)
        moved, is_first_order = basis, open_order() < 2
        if len(self.w) < len(self.v) and (with_vectors or not is_first_order):
            moved = follow_root(self._residual, self.v, self._corrector(factorise))
        # Eigenvalues are stationary, so their first derivatives need no solves.
        basis = basis if is_first_order else moved
        a, m = (adjoint(basis) @ times_columns(x, basis) for x in (self.a, self.m))
        w, q = eigh(
            valued((a + adjoint(a)) / 2, np.diag(self._level_values()).astype(a.dtype)),
            valued((m + adjoint(m)) / 2, np.eye(len(self.w), dtype=a.dtype)),
        )
        turn = plain(q)  # It only puts the vectors in order, and may change their signs.
        order = np.argmax(np.abs(turn), 1)
        vectors = moved @ (q[:, order] / np.diagonal(turn[:, order]))
        return valued(w[order], self.w), valued(vectors, self.v) if with_vectors else None

    def _level_values(self) -> Array:
        """`w`, with values made equal if they differ only by the solver's error."""
        errors, largest = self.errors / np.linalg.norm(self.mv, axis=0), np.abs(self.w).max()
        within = min(8 * errors.max(), self.eps**0.5 * largest)
        order = np.argsort(self.w)
        starts = np.diff(self.w[order], prepend=-np.inf) > within
        return self.w[order][starts][np.cumsum(starts) - 1][np.argsort(order)]

    def _residual(self, v: Array) -> Array:
        av, mv, left = times_columns(self.a, v), times_columns(self.m, v), adjoint(self.v)
        return av - mv @ np.linalg.solve(left @ mv, left @ av)

    def _corrector(self, factorise: bool) -> Function:
        a, m = (Frozen(operator, self.v.dtype) for operator in (self.a, self.m))

        def solve(r: Array) -> Array:
            a.check(self.caller)
            m.check(self.caller)
            return np.stack([self._correct(a, m, j, x, factorise) for j, x in enumerate(r.T)], 1)

        inverse = LinearMap(solve, lambda r: solve(r.conj()).conj())
        return lambda r: apply_map(cast(r, self.v.dtype), linear_map=inverse)

    def _correct(self, a: Frozen, m: Frozen, j: int, r: Array, factorise: bool) -> Array:
        """Solves `(a - w[j] * m) @ x = r` outside the span of the vectors, where it is regular."""
        v, mv, value = self.v, self.mv, self.w[j]

        def inward(x: Array) -> Array:
            return x - v @ (adjoint(mv) @ x)

        def outward(y: Array) -> Array:
            return y - mv @ (adjoint(v) @ y)

        def product(x: Array) -> Array:
            return outward(a.times(x := inward(x)) - value * m.times(x))

        size, r = np.linalg.norm(r), outward(outward(r))
        if np.linalg.norm(r) <= 100 * self.eps * size:
            return np.zeros_like(r)
        has_matrices = a.matrix is not None and m.matrix is not None
        if not (has_matrices and factorise):
            if (x := krylov_solve(product, r, 20 if has_matrices else 500)) is not None:
                return inward(x)
        if has_matrices:  # Refine with the factors of a matrix that is just short of singular.
            left, right = (scipy.sparse.csc_array(x.matrix, dtype=v.dtype) for x in (a, m))
            nudge = max(100 * self.eps * abs(left).max(), self.errors[j]) / abs(right).max()
            lu, x, rest = scipy.sparse.linalg.splu(left - (value + nudge) * right), 0, r
            for _ in range(_MOST_REFINEMENTS):
                x = x + inward(lu.solve(rest))
                before, rest = np.linalg.norm(rest), r - product(x)
                if not np.linalg.norm(rest) < before / 2:
                    break
            if np.linalg.norm(rest) <= self.eps**0.33 * np.linalg.norm(r):
                return x
        raise NoGradientError(
            f"{self.caller} has no derivative at the value {value:.6g}, which is repeated among "
            "those that were left out, or too near one of them. Ask for more values."
        )


def banded_eigenpairs(bands: Array, w: Array, v: Array, with_vectors: bool) -> tuple[Array, Array]:
    """For the Hermitian matrix that has these `bands` from its diagonal down."""
    if not len(w):
        return w, v
    rows, inside = band_rows(len(bands) - 1, 0, len(v))
    halved = np.concatenate([bands[:1] / 2, bands[1:]])[inside]
    like = scipy.sparse.csr_array((1, 1))
    half = assemble(halved, rows[inside], np.nonzero(inside)[1], (len(v), len(v)), like)
    pairs = Eigenpairs("A banded eigenproblem", half + half.getH(), None, w, v)
    return pairs.differentiable(with_vectors, factorise=True)


def _is_tracked(*operators: Any) -> bool:
    given = [aslinearoperator(a) for a in operators if a is not None]
    return gives_tracked(lambda: [a @ np.ones(a.shape[1], a.dtype) for a in given])


def _matched(call: Call, ours: Array, theirs: Array) -> Array:
    """Values from a second run, in the order of those that SciPy gave without vectors."""
    values = plain(ours)
    order = np.argsort(values)[np.argsort(np.argsort(theirs))]
    if values.dtype.kind == "c":  # Rounding decides the order of a conjugate pair.
        order = np.argmin(np.abs(theirs[:, None] - values), 1)
    if not np.allclose(values[order], theirs, 0, 1e-3 * np.abs(theirs).max() + 1e-9):
        refuse_unconverged(call.name)
    return valued(ours[order], theirs)


def _eigsh(call: Call, result: Any) -> Any:
    if not _is_tracked(call.A, call.M):
        return None
    w, v = result if call.return_eigenvectors else call.run(return_eigenvectors=True)
    pairs = Eigenpairs(call.name, call.A, call.M, w, v)
    w, v = pairs.differentiable(call.return_eigenvectors, factorise=call.sigma is not None)
    return (w, v) if call.return_eigenvectors else _matched(call, w, result)


def _lobpcg(call: Call, result: Any) -> Any:
    def operator(a: Any) -> Any:
        if not callable(a) or hasattr(a, "shape"):
            return a
        return LinearOperator((len(v),) * 2, lambda x: a(x.reshape(-1, 1)), None, a, v.dtype)

    v = result[1]
    if not _is_tracked(a := operator(call.A), b := operator(call.B)):
        return None
    if call.Y is not None:
        call.refuse("constraints Y", "Ask for more eigenvalues instead.")
    pairs = Eigenpairs(call.name, a, b, *result[:2])
    if pairs.errors.max() > 10 * (call.tol or len(pairs.v) * pairs.eps**0.5):
        refuse_unconverged(call.name)
    return *pairs.differentiable(with_vectors=True), *result[2:]


def _svds(call: Call, result: Any) -> Any:
    if not _is_tracked(a := aslinearoperator(call.A)):
        return None
    wanted = call.return_singular_vectors
    u, s, vh = result if wanted is True else call.run(return_singular_vectors=True)
    squares, v = Eigenpairs(call.name, a.H @ a, None, s**2, adjoint(vh)).differentiable(
        bool(wanted)
    )
    values = valued(np.sqrt(squares), s)
    if not wanted:
        return _matched(call, values, result)

    def aligned(ours: Array, theirs: Array, axis: int) -> Array:
        """A second run may have chosen other signs."""
        if theirs is None:
            return None
        return valued(ours * np.sum(plain(ours).conj() * theirs, axis, keepdims=True), theirs)

    u, vh = aligned(a @ v / values, result[0], 0), aligned(adjoint(v), result[2], 1)
    return u, valued(values, result[1]), vh


def _eigs(call: Call, result: Any) -> Any:
    """Each pair is a root. Its vector keeps its length, and turns in phase as little as it can."""
    if not _is_tracked(call.A, call.M):
        return None
    w, v = result if call.return_eigenvectors else call.run(return_eigenvectors=True)
    a = aslinearoperator(call.A)
    m = aslinearoperator(scipy.sparse.identity(len(v)) if call.M is None else call.M)

    def equations(start: Array, z: Array) -> Array:
        x = z[1:]
        return np.append(a @ x - z[0] * (m @ x), np.sum(start.conj() * (x - start)))

    roots = np.stack(
        [
            solution(call.name, functools.partial(equations, x), np.append(value, x), True)
            for value, x in zip(w, v.T, strict=True)
        ],
        axis=1,
    )
    if not call.return_eigenvectors:
        return _matched(call, roots[0], result)
    lengths = np.sqrt(np.sum(roots[1:].conj() * times_columns(m, roots[1:]), 0).real)
    return valued(roots[0], w), valued(roots[1:] * stop_gradient(lengths) / lengths, v)


FUNCTIONS = {
    name: solver(name, attach)
    for name, attach in {"eigs": _eigs, "eigsh": _eigsh, "lobpcg": _lobpcg, "svds": _svds}.items()
}
