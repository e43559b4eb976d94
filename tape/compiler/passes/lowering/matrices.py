"""The operands and results of routines."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tape.backends import Shape
from tape.compiler.codegen.c.routines import Matrices
from tape.compiler.ir.nodes import MAP, NUMBER, ROUTINE, Node, Ref, code_of, strides_of
from tape.compiler.passes.lowering.builder import Unsupported
from tape.compiler.passes.lowering.elementwise import same
from tape.compiler.passes.lowering.state import State
from tape.compiler.passes.lowering.traversals import Traversal
from tape.core.modes.symbols import Place


def stack_traversal(result: Place, rows: int, columns: int) -> Traversal:
    """The traversal for matrices of this shape, one for each in `result`."""
    shape = (*result[2].shape[:-2], rows, columns)
    axes = tuple([k for k, n in enumerate(shape) if n != 1 or k >= len(shape) - 2])
    return Traversal(shape, axes, tuple([shape[k] for k in axes]), code_of(result[2].dtype))


def _packed(state: State, x: Ref, domain: Shape) -> Ref:
    """`x` with each of its matrices in C order."""
    moves = [stride != 0 or k >= len(domain) - 2 for k, stride in enumerate(x[2])]
    axes = [k for k, n in enumerate(domain) if moves[k] and n > 1]
    emitter = state.builder.over(tuple([domain[k] for k in axes]))
    source = x[0], x[1], tuple([x[2][k] for k in axes]), None
    node = state.builder.add_unique(
        Node(MAP, "copy", x[0].dtype, emitter.size, (source,), emitter.domain)
    )
    strides = strides_of(tuple([n if move else 1 for n, move in zip(domain, moves, strict=True)]))
    return node, 0, tuple([s * move for s, move in zip(strides, moves, strict=True)]), None


def matrices(
    state: State, x: Place, traversal: Traversal, fits: Callable[[Matrices], bool]
) -> tuple[Ref, Matrices]:
    ref = state.read(x, traversal, traversal.dtype)
    if ref[0].kind is NUMBER or not fits(Matrices(traversal.domain, ref[2])):
        ref = _packed(state, ref, traversal.domain)
    return ref, Matrices(traversal.domain, ref[2])


def in_place(state: State, number: int, x: Any, routine: Any, *args: Ref) -> None:
    """Define a buffer by a routine that overwrites a copy of `x`."""
    if state.graph.device:  # routines are the host's
        raise Unsupported
    state.define(number, same, [x], [routine.dtype])
    node = Node(ROUTINE, routine.name, routine.dtype, 0, args, attr=routine)
    state.buffers[number].write(node)
    if routine.checks:
        node.after, state.builder.last_check = state.builder.last_check, node
