"""Sparse Jacobians and Hessians.

structure   what a call did, apart from its values
pattern     which outputs that lets depend on which inputs
colouring   groups of columns or rows that one pass can compute together
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tape._extras import require
from tape._jacobians import push
from tape._rows import by_rows, chunks
from tape._sparse.colouring import Colouring, colour
from tape._sparse.pattern import find_pattern
from tape._sparse.structure import Structure
from tape._transforms import Recording, as_target, grad, private
from tape.backends import HOST
from tape.core import recording
from tape.core.tensor import Tensor, current, leave
from tape.errors import TapeError, describe
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function


def sparse_jacobian(f: Function) -> Function:
    """A function that returns the Jacobian of `f` in its first argument, as a `csr_array`.

    That argument is a real vector; any others are passed through. The pattern holds each entry that
    the ops of `f` connect, even if its value is zero. It is found again only if they change.
    """
    known: tuple[Structure, Colouring] | None = None

    @functools.wraps(f)
    def wrapper(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal known
        sparse = require("scipy.sparse", "scipy")
        call = _Call(lambda v: f(v, *args, **kwargs), _vector(x))
        if known is None or known[0].argument.shape != call.x.shape:
            call(private(call.x, "sparse_jacobian"))
            known = call.structure, colour(find_pattern(call.structure))
        structure, colouring = known
        values = call.values(structure, colouring)
        if values is None:
            structure, colouring = known = call.structure, colour(find_pattern(call.structure))
            values = call.values(structure, colouring)
        if values is None:
            raise TapeError(
                "sparse_jacobian: f ran different ops or indices in two calls on the same "
                "arguments, so it has no one pattern. Draw any random indices outside it."
            )
        pattern = colouring.pattern
        return sparse.csr_array(
            (values, HOST.copy(pattern.indices), HOST.copy(pattern.indptr)), pattern.shape
        )

    return wrapper


def sparse_hessian(f: Function) -> Function:
    """As `sparse_jacobian`, for the Hessian of a function that returns a real scalar."""
    return sparse_jacobian(grad(f))


def _vector(x: Any) -> Any:
    vector = asarray(x)
    if vector.ndim != 1 or vector.dtype.kind == "c":
        raise TapeError(
            f"A sparse Jacobian or Hessian is taken in one real vector, not {describe(vector)}. "
            "Pass x.ravel(), and reshape it inside the function."
        )
    return vector if hasattr(x, "dtype") else cast(vector, float)


class _ChangedError(Exception):
    """A call did not have the structure that its seeds were made for."""


class _Call:
    """`f` at one point. It notes the structure of each run, inside any other recorder."""

    def __init__(self, f: Function, x: Any) -> None:
        self.f, self.x = f, x
        self.structure = Structure()
        self.expected: Structure | None = None

    def __call__(self, x: Tensor) -> Tensor:
        self.structure = structure = Structure()
        with recording.opened(structure):
            structure.watch(x)
            y = as_target(asarray(self.f(x)), "sparse_jacobian").ravel()
            current(y)
        structure.finish(y)
        if self.expected is not None and not structure.matches(self.expected):
            raise _ChangedError
        return y  # type: ignore[no-any-return]

    def values(self, structure: Structure, colouring: Colouring) -> Any:
        """The entries of the pattern, or None if `f` now has another structure."""
        self.expected = structure
        try:
            passes = [*self._forward(colouring, structure.widest), *self._reverse(colouring)]
        except _ChangedError:
            return None
        flat = [
            leave(block, "put into a SciPy matrix", "Use tape.jacobian.").ravel()
            for block in passes
        ]
        results, places = flat[0] if len(flat) == 1 else np.concatenate(flat), colouring.places
        return results.take(places, out=HOST.empty(places.shape, results.dtype), mode="clip")

    def _forward(self, colouring: Colouring, widest: int) -> list[Tensor]:
        # Each pass computes the values again, so these chunks are larger than a dense Jacobian's.
        seeds = colouring.column_seeds
        runs = chunks(len(seeds), widest // 8)
        return [push(self, (self.x,), 0, cast(seeds[run], self.x.dtype))[1] for run in runs]

    def _reverse(self, colouring: Colouring) -> list[Tensor]:
        seeds = colouring.row_seeds
        if not len(seeds) and len(colouring.column_seeds):
            return []
        call = Recording("sparse_jacobian", self, (self.x,), has_aux=False)
        return by_rows(
            call.tape, call.result, call.sources, call.ids, seeds.__getitem__, (len(seeds),)
        )
