"""Sparse Jacobians and Hessians.

structure   what a call did, apart from its values
pattern     which outputs that lets depend on which inputs
colouring   groups of columns or rows that one pass can compute together
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from tape._extras import require
from tape.backends import HOST
from tape.core import recording
from tape.core.checks.exits import check_exit
from tape.core.tensor import Tensor, current, peek
from tape.errors import TapeError, describe
from tape.ops.arrays import as_tensor, asarray, cast
from tape.ops.dispatch import Function
from tape.transforms.forward import push_forward
from tape.transforms.jacobians import push
from tape.transforms.pickling import transform
from tape.transforms.reverse import Recording, as_target, grad, private
from tape.transforms.rows import by_rows, chunks
from tape.transforms.sparse.colouring import Colouring, colour
from tape.transforms.sparse.pattern import Pattern, find_pattern
from tape.transforms.sparse.structure import Structure

_MOST_SEPARATE_OPS, _SMALLEST_SEPARATE = 30_000, 256
"""In a trace each colour has a pass of its own, unless they would be this long or this small."""


@transform
def sparse_jacobian(f: Function) -> Function:
    """A function that returns the Jacobian of `f` in its first argument, as a `csr_array`.

    That argument is a real vector; any others are passed through. The pattern holds each entry that
    the ops of `f` connect, even if its value is zero. It is found again only if they change.
    """
    cache = _Cache()

    @functools.wraps(f)
    def wrapper(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        sparse = require("scipy.sparse", "scipy")
        pattern, values = cache.entries(_Call(lambda v: f(v, *args, **kwargs), _vector(x)))
        places = HOST.copy(pattern.indices), HOST.copy(pattern.indptr)
        if not isinstance(values, Tensor):
            return sparse.csr_array((values, *places), pattern.shape)
        matrices = importlib.import_module("tape.scipy.sparse._matrix")
        flags = sparse.csr_array((np.ones(values.shape, bool), *places), pattern.shape)
        return matrices.SparseTensor(values, flags)

    return wrapper


@transform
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


class _Cache:
    """The last structure, and its colouring.

    Each call compares its own structure with that. In a trace, reading a call's indices makes them
    guards, as its branches are. So compiled code accepts only inputs for which its pattern holds.
    """

    known: tuple[Structure, Colouring] | None = None

    def entries(self, call: _Call) -> tuple[Pattern, Any]:
        known = self.known
        if known is None or known[0].argument.shape != call.x.shape:
            call(private(call.x, "sparse_jacobian"))
        elif (values := call.values(*known)) is not None:
            return known[1].pattern, values
        self.known = known = call.structure, colour(find_pattern(call.structure))
        if (values := call.values(*known)) is None:
            raise TapeError(
                "sparse_jacobian: f ran different ops or indices in two calls on the same "
                "arguments, so it has no one pattern. Draw any random indices outside it."
            )
        return known[1].pattern, values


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
            passes = [*self._forward(colouring, structure), *self._reverse(colouring)]
        except _ChangedError:
            return None
        for block in passes:
            check_exit(block, "put into a SciPy matrix", "Use tape.jacobian.")
        if recording.frame().trace:
            return as_tensor(np.concatenate([block.ravel() for block in passes]))[colouring.places]
        flat = [peek(block).ravel() for block in passes]
        results, places = flat[0] if len(flat) == 1 else np.concatenate(flat), colouring.places
        return results.take(places, out=HOST.empty(places.shape, results.dtype), mode="clip")

    def _forward(self, colouring: Colouring, structure: Structure) -> list[Tensor]:
        seeds, widest = colouring.column_seeds, structure.widest
        is_short = len(seeds) * len(structure.steps) <= _MOST_SEPARATE_OPS
        if recording.frame().trace and is_short and self.x.size >= _SMALLEST_SEPARATE:
            # Such a pass skips what its colour does not reach. The compiler shares the values.
            return [push_forward(self, [self.x], [cast(seed, self.x.dtype)])[1] for seed in seeds]
        # Each pass computes the values again, so these chunks are larger than a dense Jacobian's.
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
