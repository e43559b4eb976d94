"""Matrix products and triangular algebra."""

from __future__ import annotations

import functools
import math
from typing import Any

from tape.backends import Shape
from tape.compiler.graph import Call
from tape.compiler.lowering.builder import Scope, Unsupported
from tape.compiler.lowering.elementwise import RECIPES
from tape.compiler.lowering.moves import part
from tape.compiler.lowering.reductions import reduce
from tape.compiler.lowering.state import TINY, Frame, State, lowers, restrided, steps
from tape.compiler.native import blas
from tape.compiler.native.routines import BlasProduct, Cholesky, Matrices, Product, Substitution
from tape.compiler.nodes import MAP, NUMBER, ROUTINE, Node, Ref, code_of, strides_of
from tape.core.symbols import Place

_PANEL_BYTES = 1 << 16
"""While the right-hand matrix is this small, BLAS's set-up and packing cost more than they gain."""


def _with_axis(x: Place, axis: int) -> Place:
    """`x` with a new axis of length 1, at this place from the end."""
    shape, strides = list(x[2].shape), list(x[2].strides)
    shape.insert(len(shape) + 1 + axis, 1)
    strides.insert(len(strides) + 1 + axis, 0)
    return restrided(x, shape, strides)


@lowers("matmul")
def matmul(state: State, call: Call) -> None:
    (x, y), (number,) = call.operands, call.results
    result = state.whole(number)
    if len(y[2].shape) == 1:
        y, result = _with_axis(y, -1), _with_axis(result, -1)
    if len(x[2].shape) == 1:
        x, result = _with_axis(x, -2), _with_axis(result, -2)
    state.layouts[number] = result[2]
    (m, k), n, dtype = x[2].shape[-2:], y[2].shape[-1], code_of(result[2].dtype)
    if not k:
        raise Unsupported
    if k <= 2 or (k <= TINY and (min(m, n) == 1 or m * n <= TINY * TINY)):
        _term_by_term(state, number, x, y, dtype)
    elif min(m, n) == 1:
        _as_sum(state, number, x, y, dtype)
    elif state.graph.device:  # routines are the host's
        raise Unsupported
    elif dtype[0] == "f" and result[2].strides[-1] == result[2].dtype.itemsize:
        _by_routine(state, number, x, y, dtype)
    else:
        raise Unsupported


def _term_by_term(state: State, number: int, x: Place, y: Place, dtype: str) -> None:
    k, operands = x[2].shape[-1], list[Place]()
    for i in range(k):
        run = slice(i, i + 1)
        operands += part(x, len(x[2].shape) - 1, run), part(y, len(y[2].shape) - 2, run)

    def total(do: Scope, *factors: Ref) -> Ref:
        terms = [do("multiply", *factors[i : i + 2]) for i in range(0, 2 * k, 2)]
        return functools.reduce(functools.partial(do, "add"), terms)

    state.define(number, total, operands, [dtype] * 2 * k)


def _as_sum(state: State, number: int, x: Place, y: Place, dtype: str) -> None:
    """A product with a vector is bound by memory, and so gains from fusing with its neighbours."""
    result = state.layouts[number]
    *batch, m, n = result.shape
    x, y, rank = _with_axis(x, -1), _with_axis(y, -3), len(batch)
    matrix = (x if n == 1 else y)[2].strides[-3:]
    order = (*range(rank), *[rank + k for k in sorted(range(3), key=lambda k: -abs(matrix[k]))])
    terms = state.new(result.dtype, (*batch, m, x[2].shape[-2], n), order)
    state.define(terms[0], RECIPES["multiply"], [x, y], [dtype] * 2)
    reduce(state, number, "add", terms, (rank + 1,))


def _stack(result: Place, rows: int, columns: int) -> Frame:
    """The frame for matrices of this shape, one for each in `result`."""
    shape = (*result[2].shape[:-2], rows, columns)
    axes = tuple([k for k, n in enumerate(shape) if n != 1 or k >= len(shape) - 2])
    return Frame(shape, axes, tuple([shape[k] for k in axes]), code_of(result[2].dtype))


def _packed(state: State, x: Ref, domain: Shape) -> Ref:
    """`x` with each of its matrices in C order."""
    moves = [stride != 0 or k >= len(domain) - 2 for k, stride in enumerate(x[2])]
    axes = [k for k, n in enumerate(domain) if moves[k] and n > 1]
    scope = state.builder.over(tuple([domain[k] for k in axes]))
    source = x[0], x[1], tuple([x[2][k] for k in axes]), None
    node = state.builder.once(Node(MAP, "copy", x[0].dtype, scope.size, (source,), scope.domain))
    strides = strides_of(tuple([n if move else 1 for n, move in zip(domain, moves, strict=True)]))
    return node, 0, tuple([s * move for s, move in zip(strides, moves, strict=True)]), None


def _matrices(state: State, x: Place, frame: Frame, fits: Any) -> tuple[Ref, Matrices]:
    ref = state.read(x, frame, frame.dtype)
    if ref[0].kind is NUMBER or not fits(Matrices(frame.domain, ref[2])):
        ref = _packed(state, ref, frame.domain)
    return ref, Matrices(frame.domain, ref[2])


def _by_routine(state: State, number: int, x: Place, y: Place, dtype: str) -> None:
    result = state.whole(number)
    (m, k), n, size = x[2].shape[-2:], y[2].shape[-1], result[2].dtype.itemsize
    small = k * n * size <= _PANEL_BYTES or min(m, n) <= 16
    if not small and not blas.find():
        raise Unsupported

    def left_fits(a: Matrices) -> bool:
        return small or a.suits_blas

    def right_fits(b: Matrices) -> bool:  # few rows do not repay packing it in every call
        return b.strides[-1] == 1 or m >= 32 if small else b.suits_blas

    a, left = _matrices(state, x, _stack(result, m, k), left_fits)
    b, right = _matrices(state, y, _stack(result, k, n), right_fits)
    frame = _stack(result, m, n)
    out = Matrices(frame.domain, steps(result[2], frame, size))
    routine = (Product if small else BlasProduct)(dtype, left, right, out)
    node = Node(ROUTINE, "matmul", dtype, result[2].size, (a, b), attr=routine)
    state.hold(number, state.builder.once(node))


def _in_place(state: State, call: Call, x: Place, routine: Any, *args: Ref) -> None:
    """Define the result of a call by a routine that overwrites a copy of `x`."""
    (number,), dtype = call.results, routine.dtype
    state.define(number, RECIPES["copy"], [x], [dtype])
    node = Node(ROUTINE, call.name, dtype, 0, args, attr=routine)
    node.after = state.builder.last_check
    state.buffers[number].write(node)
    state.builder.last_check = node


def _result_stack(state: State, call: Call) -> tuple[Place, Frame, Matrices]:
    result = state.whole(call.results[0])
    frame = _stack(result, *result[2].shape[-2:])
    if state.graph.device:
        raise Unsupported
    if frame.dtype[0] != "f" or not result[2].phantom.flags.c_contiguous or not blas.find():
        raise Unsupported
    return result, frame, Matrices(frame.domain, strides_of(frame.domain))


@lowers("cholesky")
def cholesky(state: State, call: Call) -> None:
    _, frame, out = _result_stack(state, call)
    if frame.dtype != "f8":  # NumPy factorises float32 in double precision
        raise Unsupported
    _in_place(state, call, call.operands[0], Cholesky(frame.dtype, out, call.check or 0))


@lowers("solve_triangular")
def solve_triangular(state: State, call: Call) -> None:
    (a, b), (result, frame, out) = call.operands, _result_stack(state, call)
    n = frame.domain[-2]
    if n < 2 or math.prod(frame.domain) <= TINY:
        raise Unsupported
    ref, left = _matrices(state, a, _stack(result, n, n), lambda a: a.suits_blas)
    routine = Substitution(frame.dtype, left, out, call.attrs["lower"], call.check or 0)
    _in_place(state, call, b, routine, ref)
