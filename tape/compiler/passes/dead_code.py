"""Remove what no output and no check depends on: from a graph, and again once it is lowered."""

from dataclasses import replace

from tape.compiler.ir.graph import WRITES, Graph
from tape.compiler.ir.nodes import GUARD, HOST, RESULT, ROUTINE, Flow

_CHECKS = GUARD, HOST, RESULT


def remove_dead_calls(graph: Graph) -> Graph:
    needed = {place[0] for place in graph.outputs}
    kept = []
    for call in reversed(graph.calls):
        name, operands, _, results, check = call
        changed = (operands[0][0],) if name in WRITES else results
        if check is not None or name == "forget" or not needed.isdisjoint(changed):
            kept.append(call)
            needed.update([x[0] for x in operands if type(x) is tuple])
    constants = {number: array for number, array in graph.constants.items() if number in needed}
    return replace(graph, calls=kept[::-1], constants=constants)


def remove_dead_nodes(flow: Flow) -> Flow:
    needed = set(flow.outputs)
    kept = []
    for node in reversed(flow.nodes):
        if node in needed or node.kind in _CHECKS or (node.kind is ROUTINE and node.attr.checks):
            kept.append(node)
            needed.update([ref[0] for ref in node.args])
            if node.base is not None:
                needed.add(node.base)
    return Flow(flow.inputs, kept[::-1], flow.outputs)
