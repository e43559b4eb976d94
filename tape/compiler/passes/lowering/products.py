"""Matrix products."""

from __future__ import annotations

import functools

from tape.backends.native import blas
from tape.backends.native.product_sizes import PANEL_BYTES, gains_on_wide_vectors
from tape.compiler.codegen.c.routines import (
    BlasProduct,
    LongProduct,
    Matrices,
    Multiplication,
    Product,
)
from tape.compiler.ir.graph import Call
from tape.compiler.ir.nodes import ROUTINE, Node, Ref, code_of
from tape.compiler.passes.lowering.builder import Emitter, Unsupported
from tape.compiler.passes.lowering.elementwise import RECIPES
from tape.compiler.passes.lowering.matrices import matrices, stack_traversal
from tape.compiler.passes.lowering.moves import part
from tape.compiler.passes.lowering.reductions import reduce
from tape.compiler.passes.lowering.state import State, lowers
from tape.compiler.passes.lowering.traversals import TINY, restrided, steps
from tape.core.modes.symbols import Layout, Place

_MOST_SIZES = 16
"""Each size takes a tenth of a second to compile, so later ones are left to BLAS."""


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

    def total(emit: Emitter, *factors: Ref) -> Ref:
        terms = [emit("multiply", *factors[i : i + 2]) for i in range(0, 2 * k, 2)]
        return functools.reduce(functools.partial(emit, "add"), terms)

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


def _choose(state: State, result: Layout, m: int, k: int, n: int) -> type[Multiplication]:
    size = result.dtype.itemsize
    kind: type[Multiplication] = Product
    if result.size == m * n <= 2 * PANEL_BYTES // size and k >= 8 * max(m, n, 64):
        kind = LongProduct
    elif min(m, n) > 16 and k * n * size > PANEL_BYTES and not gains_on_wide_vectors(m, k, n, size):
        kind = BlasProduct
    if blas.find() and (m, k, n) not in state.products and len(state.products) >= _MOST_SIZES:
        kind = BlasProduct
    if kind is not BlasProduct:
        state.products.add((m, k, n))
    elif not blas.find():
        raise Unsupported
    return kind


def _by_routine(state: State, number: int, x: Place, y: Place, dtype: str) -> None:
    result = state.whole(number)
    (m, k), n = x[2].shape[-2:], y[2].shape[-1]
    kind = _choose(state, result[2], m, k, n)

    def left_fits(a: Matrices) -> bool:
        return kind is not BlasProduct or a.suits_blas

    def right_fits(b: Matrices) -> bool:
        if kind is Product and m < 32:  # so few rows do not repay packing it in every call
            return b.strides[-1] == 1
        return left_fits(b)

    a, left = matrices(state, x, stack_traversal(result, m, k), left_fits)
    b, right = matrices(state, y, stack_traversal(result, k, n), right_fits)
    traversal = stack_traversal(result, m, n)
    out = Matrices(traversal.domain, steps(result[2], traversal, result[2].dtype.itemsize))
    node = Node(
        ROUTINE, "matmul", dtype, result[2].size, (a, b), attr=kind(dtype, left, right, out)
    )
    state.hold(number, state.builder.add_unique(node))
