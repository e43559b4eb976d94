"""From a graph of calls on buffers to a flow of nodes.

This is also where equal nodes are merged, identities such as `x * 1` dropped, and copies elided.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tape.compiler.ir.graph import WRITES, Call, Graph
from tape.compiler.ir.nodes import (
    BLANK,
    HOST,
    MAP,
    REDUCE,
    RESULT,
    ROUTINE,
    WRITE,
    Flow,
    Node,
    whole,
)
from tape.compiler.passes.lowering import (  # noqa: F401
    elementwise,
    fourier,
    indexing,
    linalg,
    moves,
    products,
    reductions,
)
from tape.compiler.passes.lowering.builder import Unsupported
from tape.compiler.passes.lowering.loops import laid_out
from tape.compiler.passes.lowering.state import LOWERINGS, State, lowers
from tape.compiler.passes.lowering.traversals import traversal_of
from tape.compiler.trace import layouts
from tape.core.modes.symbols import Place


@dataclass(slots=True)
class HostCall:
    call: Call
    results: list[Node]


def lower(graph: Graph) -> Flow:
    state = State(graph)
    last_writes = {call.operands[0][0]: call for call in graph.calls if call.name in WRITES}
    for call in graph.calls:
        written = state.buffers[call.operands[0][0]] if call.name in WRITES else None
        if written is not None and not written.open:
            written.open, written.own = True, False  # others may hold what it has held so far
        first = len(state.builder.nodes)
        try:
            if call.name not in LOWERINGS or (
                call.results and not graph.buffers[call.results[0]].size
            ):
                raise Unsupported
            LOWERINGS[call.name](state, call)
        except Unsupported:
            _leave_to_host(state, call)
        if written is not None and last_writes[call.operands[0][0]] is call:
            written.close()
        made = call.results if written is None else call.operands[0][:1]
        if not graph.derivatives.isdisjoint(made):
            for node in state.builder.nodes[first:]:
                node.is_derivative = True
    taken: set[Node] = set()
    outputs = [_output(state, place, taken) for place in graph.outputs]
    return Flow(state.inputs, state.builder.finish(), outputs)


@lowers("forget")
def forget(state: State, call: Call) -> None:
    state.builder.known.clear()


@lowers("guard")
def guard(state: State, call: Call) -> None:
    (x,), check = call.operands, call.check or 0
    if x[2].size != 1 or x[2].dtype.kind not in "biu":  # a float is compared by its bits
        raise Unsupported
    value = state.read(x, traversal_of(x[2]))
    expected = np.frombuffer(state.graph.path[check] or b"", x[2].dtype).item()
    state.builder.guard(state.scalars("equal", value, state.scalars.like(expected, value)), check)


def _leave_to_host(state: State, call: Call) -> None:
    """Each operand is the start of a buffer, in memory as the graph has it."""
    call = laid_out(state, call) if call.name.startswith("rolled_loop") else call
    places = list(call.places())[call.name in WRITES :]
    operands = tuple([state.buffers[number].dense() for number, _, _ in places])
    results = [state.source(RESULT, number, None) for number in call.results]
    node = Node(HOST, call.name, "u1", 0, operands, attr=HostCall(call, results))
    if call.name in WRITES:
        node.after = state.builder.last_check
        state.buffers[call.operands[0][0]].write(node)
        state.builder.last_check = node
    else:
        state.builder.add_in_order(node)
    for number, result in zip(call.results, results, strict=True):
        result.after = node
        state.hold(number, state.builder.add(result))


def _output(state: State, place: Place, taken: set[Node]) -> Node:
    """A node that can be computed straight into the array that is returned."""
    traversal = traversal_of(layouts.output_layout(place))
    emitter = state.builder.over(traversal.domain)
    if not emitter.size:
        return Node(BLANK, "blank", traversal.dtype, 0)
    value = state.read(place, traversal)
    node = value[0]
    computed = node.kind in (MAP, REDUCE, WRITE, ROUTINE, RESULT) and node.size == emitter.size
    if not computed or value != whole(node, traversal.domain) or node in taken:
        node = emitter.copy(value)
        node.is_derivative = value[0].is_derivative
    taken.add(node)
    return node
