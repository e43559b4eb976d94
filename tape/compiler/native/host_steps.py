"""Calls that the back end runs between stretches of native code, on the program's own memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tape.backends import Array
from tape.compiler.graph import Graph
from tape.compiler.kernels import Step
from tape.compiler.layouts import view_of
from tape.compiler.nodes import DATA, Node, itemsize
from tape.compiler.replay import checked
from tape.core.window import axis_order


class HostStep:
    def __init__(
        self, step: Step, graph: Graph, offsets: Mapping[Node, int], slots: Mapping[Node, int]
    ) -> None:
        self.call, self.graph = step.kernel.attr.call, graph
        wanted = [place[1:] for place in self.call.places()]
        wanted += [(0, graph.buffers[number]) for number in self.call.results]
        self.homes = []
        """Of operands and results: a constant, a call's array by number, or None for the arena."""
        for (node, start), (offset, layout) in zip(step.operands, wanted, strict=True):
            owner = node.root or node
            memory = owner.attr if owner.kind is DATA else slots.get(owner)
            offset += start * itemsize(node.dtype) + offsets.get(owner, 0)
            self.homes.append((memory, offset, layout))

    def bound_to(self, arena: Array) -> Callable[[Sequence[Array]], None]:
        """The step as a function of a call's arrays. All other views are made once."""
        call, graph, homes = self.call, self.graph, self.homes
        late: list[Any] = [(k, *home) for k, home in enumerate(homes) if type(home[0]) is int]
        views: list[Any] = [
            None if type(memory) is int else view_of(arena if memory is None else memory, *where)
            for memory, *where in homes
        ]
        positions = [k for k, x in enumerate(call.operands) if type(x) is tuple]

        def run(arrays: Sequence[Array]) -> None:
            found, operands = views.copy(), list(call.operands)
            for k, slot, offset, layout in late:
                found[k] = view_of(arrays[slot].transpose(axis_order(arrays[slot])), offset, layout)
            for k, position in enumerate(positions):
                operands[position] = homes[k][2].present(found[k])
            for k, result in enumerate(checked(call, operands, graph), len(positions)):
                found[k][...] = result

        return run
