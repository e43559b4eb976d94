"""A graph that uses a device, as a function of its inputs' arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tape.backends import Array, DeviceArray
from tape.compiler import explain
from tape.compiler.ir.graph import Graph
from tape.compiler.runtime.device_replay import DeviceReplay


def program_for(
    graph: Graph, loops: Sequence[str]
) -> tuple[Callable[[Sequence[Array]], list[Array]], str]:
    """The program, and what `explain` says of it, given what became of its loops."""
    used = {place[0] for call in graph.calls for place in call.places()}
    used.update([place[0] for place in graph.outputs])
    captured = {number: array for number, array in graph.captured.items() if number in used}
    graph = replace(graph, inputs=[*graph.inputs, *captured], captured={})
    program: Any
    # No GPU holds long doubles, but the part of a function that is on the host may.
    if graph.device.name.startswith("cuda:") and all(
        known.dtype.char not in "gG" and known.dtype.isnative for known in graph.buffers
    ):
        from tape.compiler.runtime.cuda.program import Program  # only a GPU needs it

        program = Program(graph, loops)
        report = program.report
    else:
        program, report = DeviceReplay(graph), explain.report(graph, None, loops)
    return lambda inputs: program([*inputs, *captured.values()]), report


def released(x: DeviceArray) -> Array:
    """A result that nothing else holds, as the device's own kind of array if it has one."""
    device = x.backend
    if not hasattr(device.plugin, "owns") or x.place != x.buffer.place:
        return device.release(x)
    device.settle()
    return device.native(x)
