"""The passes, in order."""

from __future__ import annotations

from dataclasses import dataclass

from tape.compiler.ir.graph import Graph
from tape.compiler.ir.nodes import Node
from tape.compiler.passes import arena
from tape.compiler.passes.chunking import chunk
from tape.compiler.passes.dead_code import remove_dead_nodes
from tape.compiler.passes.grouping import group
from tape.compiler.passes.inlining import inline
from tape.compiler.passes.kernels import Step, make_steps
from tape.compiler.passes.lowering import lower
from tape.compiler.passes.tiling import TiledLoop, make_tiled_loops


@dataclass(slots=True)
class Schedule:
    inputs: list[Node]
    outputs: list[Node]
    order: list[Step | TiledLoop]
    memory: arena.MemoryPlan
    threads: int


def schedule(graph: Graph, threads: int) -> Schedule:
    flow = remove_dead_nodes(lower(graph))
    inlined = inline(flow)
    steps = make_steps(chunk(group(flow, inlined)), inlined, flow.outputs)
    order: list[Step | TiledLoop] = [*steps]
    if graph.device is None:
        order = make_tiled_loops(steps, flow.outputs, threads)
    return Schedule(
        flow.inputs, flow.outputs, order, arena.plan_memory(order, flow.outputs), threads
    )
