"""A rolled loop stays a host step. Its operands are first laid out as its own code reads them."""

from __future__ import annotations

from itertools import compress
from typing import Any

from tape.compiler.ir.graph import Call
from tape.compiler.ir.nodes import code_of
from tape.compiler.passes.lowering.elementwise import same
from tape.compiler.passes.lowering.state import State
from tape.core.modes.symbols import Layout
from tape.core.mutation.window import axis_order


def laid_out(state: State, call: Call) -> Call:
    """The same call, on operands that `ShortLoop` can use where they are."""
    operation = call.attrs["loop"]
    loop = operation if call.name == "rolled_loop" else operation.loop
    wanted = [loop.layouts[-1], *loop.inputs]  # the count has the ticket's layout
    if operation is not loop:
        wanted = [loop.layouts[-1], *wanted, *compress(loop.layouts, operation.seeded)]
    operands = [_as(state, x, like) for x, like in zip(call.operands, wanted, strict=True)]
    return call._replace(operands=tuple(operands))


def _as(state: State, x: Any, like: Layout) -> Any:
    if type(x) is not tuple and not like.shape:
        return x
    if type(x) is tuple and (x[2].dtype, x[2].shape) == (like.dtype, like.shape):
        axes = zip(like.shape, like.strides, x[2].strides, strict=True)
        if not like.size or all(n == 1 or ours == theirs for n, ours, theirs in axes):
            return x
    copy = state.new(like.dtype, like.shape, tuple(axis_order(like.phantom)))
    state.define(copy[0], same, [x], [code_of(like.dtype)])
    return copy
