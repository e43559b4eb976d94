"""Which values of the forward pass to save for the reverse one.

A value that the reverse pass needs can be pushed on a stack, or computed again from its operands. A
load can be repeated if its buffer never changes, or if every store to that buffer is *logged*: the
old element is pushed, and put back on the way home. That keeps a factorisation in O(n^2) memory.

Each choice has a cost, and the cheapest set of them is a minimum cut between what cannot be
computed again and what is needed (Moses and others, "Reverse-mode automatic differentiation and
optimization of GPU kernels via Enzyme", 2021).
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from itertools import pairwise

from tape.compiler.loops.ir.statements import (
    Block,
    Buffer,
    Statement,
    Store,
    Value,
    blocks_of,
    frequencies,
    operands,
    placed,
    walk,
    writes,
)
from tape.compiler.loops.passes.costs import cost_of, cost_of_saving

_SOURCE, _SINK = "source", "sink"


class Plan:
    """`logged` are buffers, and `pushed` values. `require` adds values that are needed too."""

    def __init__(self, forward: Block, needed: Iterable[Value]) -> None:
        self._times = dict(frequencies(forward))
        self._stores: defaultdict[Buffer, list[Statement]] = defaultdict(list)
        for statement in self._times:
            for buffer in writes(statement):
                self._stores[buffer].append(statement)
        self._unrepeatable = _overwritten_loads(forward, self._stores)
        needed = [value for value in needed if value.op != "index"]
        outside = self._network(needed).source_side()
        self._computed = {v for v in self._times if type(v) is Value and (v, "in") not in outside}
        self.logged = [
            b for b in self._stores if (b, "in") in outside and (b, "out") not in outside
        ]
        self.pushed: dict[Value, None] = {}
        self._seen: set[Value] = set()
        self.require(needed)

    def require(self, values: Iterable[Value]) -> None:
        work = list(values)
        while work:
            if (value := work.pop()).op != "index" and value not in self._seen:
                self._seen.add(value)
                if value in self._computed and self._can_repeat(value):
                    work += placed(value.args)
                else:
                    self.pushed[value] = None

    def _can_repeat(self, value: Value) -> bool:
        if value.op != "load" or value.attr not in self._stores:
            return True
        return value.attr in self.logged and value not in self._unrepeatable

    def _network(self, needed: list[Value]) -> _Network:
        """Cutting the edge into a value computes it again, and cutting that through it pushes
        it."""
        network, work, seen = _Network(), list(needed), set[Value]()
        for value in needed:
            network.add((value, "out"), _SINK, math.inf)
        while work:
            if (value := work.pop()) in seen:
                continue
            seen.add(value)
            times = self._times[value]
            again = math.inf if value in self._unrepeatable else times * cost_of(value)
            network.add(_SOURCE, (value, "in"), again)
            network.add((value, "in"), (value, "out"), times * cost_of_saving(value.dtype))
            for arg in placed(value.args):
                if arg.op != "index":
                    network.add((arg, "out"), (value, "in"), math.inf)
                    work.append(arg)
            if value.op == "load" and (buffer := value.attr) in self._stores:
                network.add(_SOURCE, (buffer, "in"), math.inf)
                network.add((buffer, "in"), (buffer, "out"), self._cost_of_logging(buffer))
                network.add((buffer, "out"), (value, "in"), math.inf)
        return network

    def _cost_of_logging(self, buffer: Buffer) -> float:
        stores = self._stores[buffer]
        if any(type(store) is not Store or store.combine for store in stores):
            return math.inf
        return sum(self._times[store] for store in stores) * (cost_of_saving(buffer.dtype) + 1)


def _overwritten_loads(body: Block, stores: dict[Buffer, list[Statement]]) -> set[Value]:
    """The loads whose buffer may be written while they, or what comes of them, are still in use.

    The reverse pass would need such a load before it has undone that write.
    """
    order = list(walk(body.statements))
    position = {statement: k for k, statement in enumerate(order)}
    last_use: defaultdict[Value, float] = defaultdict(float)

    def scan(block: Block, ends: tuple[float, ...]) -> None:
        """`ends` holds, by depth, the end of each statement that this block lies within."""
        for statement in reversed(block.statements):
            end: float = position[statement]
            if inner := blocks_of(statement):
                end += sum(1 for _ in walk([statement]))
                for side in inner:
                    scan(side, (*ends, end))
            elif type(statement) is Value:
                end = max(end, last_use[statement])
            for k, operand in enumerate(operands(statement)):
                is_needed_to_undo = type(statement) is Store and k == 0
                for value in placed([operand]):
                    assert value.block is not None
                    outer = ends[value.block.depth] if value.block.depth < len(ends) else 0
                    last_use[value] = max(last_use[value], end + is_needed_to_undo, outer)

    scan(body, ())
    written_at = {buffer: [position[store] for store in found] for buffer, found in stores.items()}
    return {
        load
        for load in order
        if type(load) is Value and load.op == "load" and (at := written_at.get(load.attr))
        if bisect_right(at, position[load]) < bisect_left(at, last_use[load])
    }


class _Network:
    """A flow network, with Dinic's algorithm for its minimum cut."""

    def __init__(self) -> None:
        self.spare: defaultdict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def add(self, start: Hashable, end: Hashable, capacity: float) -> None:
        self.spare[start][end] = capacity
        self.spare[end].setdefault(start, 0.0)

    def source_side(self) -> dict[Hashable, int]:
        while _SINK in (levels := self._levels()):
            self._saturate(levels)
        return levels

    def _levels(self) -> dict[Hashable, int]:
        levels: dict[Hashable, int] = {_SOURCE: 0}
        work: deque[Hashable] = deque(levels)
        while work:
            for end, spare in self.spare[start := work.popleft()].items():
                if spare > 0 and end not in levels:
                    levels[end] = levels[start] + 1
                    work.append(end)
        return levels

    def _saturate(self, levels: dict[Hashable, int]) -> None:
        """Send flow along shortest paths until none is left."""
        spare = self.spare
        ahead = {
            a: [b for b in spare[a] if levels.get(b) == level + 1] for a, level in levels.items()
        }
        path: list[Hashable] = [_SOURCE]
        while path:
            here = path[-1]
            if here == _SINK:
                edges = list(pairwise(path))
                flow = min(spare[a][b] for a, b in edges)
                for a, b in edges:
                    spare[a][b] -= flow
                    spare[b][a] += flow
                path = [_SOURCE]
            elif not ahead[here]:
                path.pop()
                if path:
                    ahead[path[-1]].pop()
            elif spare[here][ahead[here][-1]] > 0:
                path.append(ahead[here][-1])
            else:
                ahead[here].pop()
