"""Sums, products and extremes. A short axis is unrolled, so that vectors run along a long one."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from tape.backends import Shape
from tape.compiler.codegen import expressions
from tape.compiler.codegen.c.routines import Matrices, Scan
from tape.compiler.ir.graph import Call
from tape.compiler.ir.nodes import REDUCE, Node, Ref, code_of, strides_of
from tape.compiler.passes.lowering.builder import Emitter, Unsupported
from tape.compiler.passes.lowering.elementwise import RECIPES
from tape.compiler.passes.lowering.matrices import in_place
from tape.compiler.passes.lowering.moves import part
from tape.compiler.passes.lowering.state import State, lowers
from tape.compiler.passes.lowering.traversals import (
    TINY,
    better_order,
    permuted,
    restrided,
    steps,
    traversal_of,
)
from tape.compiler.trace import layouts
from tape.core.modes.symbols import Place

_FOLDS = {"sum": "add", "product": "multiply", "max": "maximum", "min": "minimum"}
_WORTH_UNROLLING = 256


@lowers(*_FOLDS)
def reduction(state: State, call: Call) -> None:
    reduce(state, call.results[0], _FOLDS[call.name], call.operands[0], call.attrs["axis"])


@lowers("opaque_by_axis")
def any_or_all(state: State, call: Call) -> None:
    op = {np.any: "maximum", np.all: "minimum"}.get(call.attrs["function"].func)
    if op is None:
        raise Unsupported
    reduce(state, call.results[0], op, call.operands[0], call.attrs["axis"])


def reduce(state: State, number: int, op: str, x: Place, axes: Shape) -> None:
    """Define a buffer as `x`, folded along some axes, which the buffer may have or not."""
    result, shape = state.layouts[number], x[2].shape
    dtype = code_of(result.dtype)
    if dtype in state.builder.halves:
        wide = state.new(np.dtype(np.float32), result.shape, layouts.dense_order(result.phantom))
        reduce(state, wide[0], op, x, axes)
        state.define(number, RECIPES["copy"], [wide], [dtype])
        return
    if not x[2].size or not expressions.exists(op, dtype):
        raise Unsupported
    keeps = len(result.shape) == len(shape)
    if math.prod([shape[k] for k in axes]) <= TINY:
        runs = [[slice(i, i + 1) if keeps else i for i in range(shape[k])] for k in axes]
        keys = [dict(zip(axes, items, strict=True)) for items in itertools.product(*runs)]
        parts = [
            layouts.index(x, tuple([key.get(k, slice(None)) for k in range(len(shape))]))[0]
            for key in keys
        ]

        def fold(emit: Emitter, *values: Ref) -> Ref:
            return functools.reduce(functools.partial(RECIPES[op], emit), values)

        state.define(number, fold, parts, [dtype] * len(parts))
        return
    kept = iter([s for k, s in enumerate(result.strides) if not (keeps and k in axes)])
    target = restrided(
        state.whole(number),
        [1 if k in axes else n for k, n in enumerate(shape)],
        [0 if k in axes else next(kept) for k in range(len(shape))],
    )
    traversal = traversal_of(x[2])
    if order := better_order([state.read(x, traversal)], traversal.domain):
        traversal = traversal._replace(
            axes=permuted(traversal.axes, order), domain=permuted(traversal.domain, order)
        )
    last = traversal.axes[-1]
    if last not in axes and shape[last] <= TINY and x[2].size >= _WORTH_UNROLLING:
        state.blank(number)
        for i in range(shape[last]):
            column = part(target, last, slice(i, i + 1))
            total = state.new(result.dtype, column[2].shape)
            reduce(state, total[0], op, part(x, last, slice(i, i + 1)), axes)
            state.write(column, total)
        return
    node = Node(
        REDUCE, op, dtype, result.size, (state.read(x, traversal, dtype),), traversal.domain
    )
    node.place = 0, steps(target[2], traversal, result.dtype.itemsize)
    state.hold(number, state.builder.add_unique(node))


@lowers("logsumexp")
def logsumexp(state: State, call: Call) -> None:
    """The steps of its reference code."""
    (x,), (number,), axes = call.operands, call.results, call.attrs["axis"]
    result, order = state.layouts[number], layouts.dense_order(x[2].phantom)
    dtype = code_of(result.dtype)
    kept = tuple([1 if k in axes else n for k, n in enumerate(x[2].shape)])
    top = state.new(result.dtype, kept)
    reduce(state, top[0], "maximum", x, axes)

    def lower(emit: Emitter, x: Ref, top: Ref) -> Ref:
        return RECIPES["keep"](
            emit, emit("exp", emit("subtract", x, top)), emit("not_equal", x, top)
        )

    def highest(emit: Emitter, x: Ref, top: Ref) -> Ref:
        return emit("where", emit("equal", x, top), emit.like(1, x), emit.like(0, x))

    def total(emit: Emitter, top: Ref, rest: Ref, ties: Ref) -> Ref:
        return emit(
            "add", top, emit("log1p", emit("add", rest, emit("subtract", ties, emit.like(1, top))))
        )

    parts = [top]
    for recipe in (lower, highest):
        terms = state.new(result.dtype, x[2].shape, order)
        state.define(terms[0], recipe, [x, top], [dtype] * 2)
        parts.append(state.new(result.dtype, kept))
        reduce(state, parts[-1][0], "add", terms, axes)
    strides = layouts.dense(result.dtype, result.shape).strides
    state.define(number, total, [restrided(p, result.shape, strides) for p in parts], [dtype] * 3)


@lowers("cumsum")
def cumsum(state: State, call: Call) -> None:
    (x,), (number,), axis = call.operands, call.results, call.attrs["axis"]
    traversal = traversal_of(state.layouts[number])
    if axis not in traversal.axes or not expressions.exists("subtract", traversal.dtype):
        raise Unsupported
    k = traversal.axes.index(axis)
    shape = (
        math.prod(traversal.domain[:k]),
        traversal.domain[k],
        math.prod(traversal.domain[k + 1 :]),
    )
    in_place(state, number, x, Scan(traversal.dtype, Matrices(shape, strides_of(shape))))
