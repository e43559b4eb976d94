"""Calls that the back end runs between runs of native code, on the program's own memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tape.backends import Array
from tape.compiler.ir.graph import Graph
from tape.compiler.ir.nodes import DATA, Node, itemsize
from tape.compiler.passes.kernels import Step
from tape.compiler.runtime.replay import checked
from tape.compiler.trace.layouts import view_of
from tape.core.mutation.window import axis_order


class HostStep:
    def __init__(
        self, step: Step, graph: Graph, offsets: Mapping[Node, int], slots: Mapping[Node, int]
    ) -> None:
        self.call, self.graph = step.kernel.attr.call, graph
        wanted = [place[1:] for place in self.call.places()]
        wanted += [(0, graph.buffers[number]) for number in self.call.results]
        self.locations = []
        """Where each operand and result is: its memory, an offset and a layout.

        The memory is a constant array, the position of one of the call's arrays, or None for the
        arena.
        """
        for (node, start), (offset, layout) in zip(step.operands, wanted, strict=True):
            owner = node.root or node
            memory = owner.attr if owner.kind is DATA else slots.get(owner)
            offset += start * itemsize(node.dtype) + offsets.get(owner, 0)
            self.locations.append((memory, offset, layout))

    def bound_to(self, arena: Array) -> Callable[[Sequence[Array]], None]:
        """The step as a function of a call's arrays. All other views are made once."""
        call, graph, locations = self.call, self.graph, self.locations
        late: list[Any] = [
            (k, *location) for k, location in enumerate(locations) if type(location[0]) is int
        ]
        views: list[Any] = [
            None if type(memory) is int else view_of(arena if memory is None else memory, *where)
            for memory, *where in locations
        ]
        positions = [k for k, x in enumerate(call.operands) if type(x) is tuple]

        def run(arrays: Sequence[Array]) -> None:
            found, operands = views.copy(), list(call.operands)
            for k, slot, offset, layout in late:
                found[k] = view_of(arrays[slot].transpose(axis_order(arrays[slot])), offset, layout)
            for k, position in enumerate(positions):
                operands[position] = locations[k][2].present(found[k])
            for k, result in enumerate(checked(call, operands, graph), len(positions)):
                found[k][...] = result

        return run
