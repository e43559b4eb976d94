"""The passes, in order."""

from __future__ import annotations

from dataclasses import dataclass

from tape.compiler import arena
from tape.compiler.bands import Band, make_bands
from tape.compiler.chunking import chunk
from tape.compiler.dead_code import remove_dead_nodes
from tape.compiler.graph import Graph
from tape.compiler.grouping import group
from tape.compiler.inlining import inline
from tape.compiler.kernels import Step, make_steps
from tape.compiler.lowering import lower
from tape.compiler.nodes import Node


@dataclass(slots=True)
class Schedule:
    inputs: list[Node]
    outputs: list[Node]
    order: list[Step | Band]
    plan: arena.Plan
    threads: int


def schedule(graph: Graph, threads: int) -> Schedule:
    flow = remove_dead_nodes(lower(graph))
    inlined = inline(flow)
    steps = make_steps(chunk(group(flow, inlined)), inlined, flow.outputs)
    order: list[Step | Band] = [*steps]
    if graph.device is None:
        order = make_bands(steps, flow.outputs, threads)
    return Schedule(flow.inputs, flow.outputs, order, arena.plan(order, flow.outputs), threads)
