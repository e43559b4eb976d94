"""Factors, solves and determinants: by LAPACK, or by our own code where the matrices are small."""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.backends.native import blas
from tape.compiler.codegen.c.routines import (
    Cholesky,
    Determinant,
    Elimination,
    Matrices,
    Substitution,
)
from tape.compiler.ir.graph import Call
from tape.compiler.ir.nodes import Ref, code_of, strides_of
from tape.compiler.passes.lowering.builder import Emitter, Unsupported
from tape.compiler.passes.lowering.elementwise import same
from tape.compiler.passes.lowering.matrices import in_place, matrices, stack_traversal
from tape.compiler.passes.lowering.state import State, lowers
from tape.compiler.passes.lowering.traversals import restrided
from tape.core.modes.symbols import Place

_SMALL = 24
_DOUBLE = np.dtype(np.float64)


def _work(state: State, call: Call, dtype: Any, *shape: int) -> tuple[Place, Matrices]:
    """A buffer in C order for a routine to work in."""
    if code_of(state.layouts[call.results[0]].dtype)[0] != "f" or not call.operands[0][2].size:
        raise Unsupported
    work = state.new(dtype, shape or state.layouts[call.results[0]].shape)
    domain = stack_traversal(work, *work[2].shape[-2:]).domain
    return work, Matrices(domain, strides_of(domain))


def _deliver(state: State, number: int, work: Place) -> None:
    state.define(number, same, [work], [code_of(state.layouts[number].dtype)])


def _squares(state: State, a: Place, work: Place, for_blas: bool) -> tuple[Ref, Matrices]:
    n = a[2].shape[-1]
    if (n < 2 or not blas.find()) if for_blas else n > _SMALL:
        raise Unsupported
    return matrices(state, a, stack_traversal(work, n, n), lambda a: a.suits_blas or not for_blas)


@lowers("cholesky")
def cholesky(state: State, call: Call) -> None:
    """In double precision, as NumPy's solvers all are."""
    work, out = _work(state, call, _DOUBLE)
    if not blas.find():
        raise Unsupported
    in_place(state, work[0], call.operands[0], Cholesky("f8", out, call.check or 0))
    _deliver(state, call.results[0], work)


@lowers("solve_triangular")
def solve_triangular(state: State, call: Call) -> None:
    (a, b), dtype = call.operands, state.layouts[call.results[0]].dtype
    work, out = _work(state, call, dtype)
    ref, left = _squares(state, a, work, for_blas=True)
    routine = Substitution(code_of(dtype), left, out, call.attrs["lower"], call.check or 0)
    in_place(state, work[0], b, routine, ref)
    _deliver(state, call.results[0], work)


@lowers("solve", "inv")
def solve(state: State, call: Call) -> None:
    work, out = _work(state, call, _DOUBLE)
    ref, left = _squares(state, call.operands[0], work, for_blas=False)
    b = call.operands[1] if call.name == "solve" else state.constant(np.eye(left.shape[-1]))
    in_place(state, work[0], b, Elimination("f8", left, out, call.check or 0), ref)
    _deliver(state, call.results[0], work)


@lowers("det", "slogdet")
def determinant(state: State, call: Call) -> None:
    (a,) = call.operands
    work, out = _work(state, call, _DOUBLE, *a[2].shape[:-2], 1, 2)
    ref, left = _squares(state, a, work, for_blas=False)
    in_place(state, work[0], 0.0, Determinant("f8", left, out), ref)
    sign = restrided(work, work[2].shape[:-2], work[2].strides[:-2])
    parts = sign, (sign[0], _DOUBLE.itemsize, sign[2])
    if call.name == "slogdet":
        for number, part in zip(call.results, parts, strict=True):
            _deliver(state, number, part)
        return

    def product(emit: Emitter, sign: Ref, size: Ref) -> Ref:
        dtype = code_of(state.layouts[call.results[0]].dtype)
        return emit.cast(emit("multiply", sign, emit("exp", size)), dtype)

    state.define(call.results[0], product, parts, ["f8", "f8"])
