"""Turn each group into a step: a kernel that knows no addresses, and the operands to call it with.

Groups that differ only in their operands get the same kernel.
"""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Protocol

from tape.backends import Shape
from tape.backends.locks import cached_property
from tape.compiler.codegen.expressions import COSTLY
from tape.compiler.ir.index_maps import dot
from tape.compiler.ir.nodes import (
    GUARD,
    HOST,
    MAP,
    NUMBER,
    REDUCE,
    ROUTINE,
    Box,
    Node,
    Ref,
    span,
    strides_of,
)
from tape.compiler.passes.grouping import Group

Rows = tuple[int, int, int]
"""An operand's stride along a kernel's first axis, and the offsets that the other axes span."""


class GeneratedKernel(Protocol):
    """What the passes know about a kernel that is compiled: a `Loop`, or a matrix routine."""

    @property
    def written(self) -> frozenset[int]:
        """The positions of the operands that it writes."""

    @property
    def work(self) -> int:
        """Its cost, in simple ops on single elements."""

    @property
    def extent(self) -> int:
        """The length of its first axis if ranges of that axis can run separately, or else 0."""

    @property
    def rows(self) -> list[Rows | None]:
        """Which elements of each operand one row uses, or None if it may use any."""

    @property
    def folds(self) -> dict[int, str]:
        """The operands into which it reduces along its first axis, and with which op."""

    @property
    def checks(self) -> bool:
        """Whether it may fail."""

    @property
    def fewest_rows(self) -> int:
        """How short a range can be and still run at full speed."""

    @property
    def may_flush(self) -> bool:
        """Whether it is all our own code, and all its floats have single precision."""


@dataclass(slots=True)
class Step:
    kernel: Any
    """A GeneratedKernel, or the HOST node itself."""
    operands: list[tuple[Node, int]]
    """Each is a NUMBER, or a node and an offset in elements."""
    flushes: bool = False
    """Whether its subnormal results become zero. See Note [Subnormals]."""


@dataclass(frozen=True)
class Loop:
    """Straight code, run at each point of a domain.

    An instruction is `(op, dtype, *arguments)`. An argument is the position of an earlier one, but
    the first of those in `ACCESSES` is the position of an operand.
    """

    domain: Shape
    code: tuple[tuple[Any, ...], ...]
    strides: tuple[Shape, ...]
    boxes: tuple[Box | None, ...]

    fewest_rows = 1

    def __hash__(self) -> int:
        return hash((self.domain, len(self.code), self.code[-4:], self.strides[-8:]))

    @cached_property
    def written(self) -> frozenset[int]:
        return frozenset([line[2] for line in self.code if line[0] in STORES])

    @cached_property
    def checks(self) -> bool:
        return any(line[0] == "guard" for line in self.code)

    @cached_property
    def may_flush(self) -> bool:
        dtypes = {line[1] for line in self.code}
        return dtypes.isdisjoint(("f8", "c16")) and not dtypes.isdisjoint(("f4", "c8"))

    @cached_property
    def work(self) -> int:
        return math.prod(self.domain) * sum(12 if line[0] in COSTLY else 1 for line in self.code)

    @cached_property
    def extent(self) -> int:
        return self.domain[0] if self.domain and self.code[-1][0] not in SCATTERS else 0

    @cached_property
    def rows(self) -> list[Rows | None]:
        anywhere = {line[2] for line in self.code if line[0] == "take"}
        found: list[Rows | None] = []
        for k, (strides, box) in enumerate(zip(self.strides, self.boxes, strict=True)):
            within = box[1:] if box else [(0, n) for n in self.domain[1:]]
            corner = dot([start for start, _ in within], strides[1:])
            low, high = span(tuple([stop - start for start, stop in within]), strides[1:])
            is_cut = box is not None and box[0] != (0, self.domain[0])
            found.append(
                None if k in anywhere or is_cut else (strides[0], corner + low, corner + high)
            )
        return found

    @cached_property
    def folds(self) -> dict[int, str]:
        lines = [line for line in self.code if line[0] == "reduce"]
        return {slot: op for _, _, slot, _, op in lines if not self.strides[slot][0]}


SCATTERS = frozenset({"scatter", "scatter_add"})
STORES = frozenset({"store", "reduce", *SCATTERS})
ACCESSES = frozenset({"number", "load", "take", "guard", *STORES})


def make_steps(groups: list[Group], inlined: Container[Node], outputs: list[Node]) -> list[Step]:
    shared = set(outputs)
    for group in groups:
        own = set(group.nodes)
        shared.update([ref[0] for reads in group.reads for ref in reads if ref[0] not in own])
        shared.update([node.base for node in group.nodes if node.base is not None])
        shared.update([node.args[0][0] for node in group.nodes if node.op == "take"])
    loops: dict[Any, Loop] = {}
    steps = []
    for group in groups:
        first = group.nodes[0]
        given = [ref[:2] for ref in first.args]
        if first.kind is ROUTINE:
            steps.append(Step(first.attr, [*given, (first, 0)]))
        elif first.kind is HOST:  # in the order of the call: a write's target comes first
            target = [(first, 0)] if first.base else []
            steps.append(Step(first, [*target, *given, *[(x, 0) for x in first.attr.results]]))
        else:
            steps.append(_Writer(first.domain, inlined).step(group.nodes, shared, loops))
        if first.kind is not HOST and all(node.is_derivative for node in group.nodes):
            steps[-1].flushes = steps[-1].kernel.may_flush
    return steps


def step_for(node: Node) -> Step:
    return _Writer(node.domain, ()).step([node], {node}, {})


class _Writer:
    def __init__(self, domain: Shape, inlined: Container[Node]) -> None:
        self.domain, self.inlined, self.dense = domain, inlined, strides_of(domain)
        self.code: list[tuple[Any, ...]] = []
        self.operands: list[tuple[Node, int]] = []
        self.accesses: list[tuple[Shape, Box | None]] = []
        self.values: dict[Any, int] = {}  # by node or by Ref

    def step(self, nodes: list[Node], shared: Container[Node], loops: dict[Any, Loop]) -> Step:
        code = self.code
        for node in nodes:
            if node.kind is MAP:
                value = self._compute(node)
                if node in shared:
                    code.append(
                        ("store", node.dtype, self._slot((node, 0, self.dense, None)), value)
                    )
                continue
            values = list(map(self._value, node.args))
            if node.kind is GUARD:
                check = Node(NUMBER, "number", "i8", 1, attr=node.attr + 1)
                code.append(("guard", "b1", self._slot((check, 0, (), None)), *values))
                continue
            assert node.place is not None
            slot = self._slot((node, *node.place, None))
            if node.kind is REDUCE:
                code.append(("reduce", node.dtype, slot, *values, node.op))
            else:
                code.append((node.op, node.dtype, slot, *values))
        key = self.domain, tuple(code), tuple(self.accesses) if self.domain else len(self.accesses)
        if (loop := loops.get(key)) is None:
            strides, boxes = zip(*self.accesses, strict=True) if self.accesses else ((), ())
            loop = loops[key] = _coalesced(Loop(self.domain, tuple(code), strides, boxes))
        return Step(loop, self.operands)

    def _slot(self, ref: Ref) -> int:
        self.operands.append(ref[:2])
        self.accesses.append(ref[2:])
        return len(self.operands) - 1

    def _value(self, ref: Ref) -> int:
        node, values = ref[0], self.values
        if (value := values.get(node)) is not None or (value := values.get(ref)) is not None:
            return value
        if node in self.inlined:
            return self._compute(node)
        self.code.append(("number" if node.kind is NUMBER else "load", node.dtype, self._slot(ref)))
        values[ref] = value = len(self.code) - 1
        return value

    def _compute(self, node: Node) -> int:
        op = node.op
        line: tuple[Any, ...] | None = None
        if op == "copy":
            value = self._value(node.args[0])
        elif op == "inside":
            line = op, "b1", node.attr
        elif op == "take":
            index = self._value(node.args[1])
            line = op, node.dtype, self._slot(node.args[0]), index
        else:
            line = op, node.dtype, *map(self._value, node.args)
        if line is not None:
            self.code.append(line)
            value = len(self.code) - 1
        self.values[node] = value
        return value


def _coalesced(loop: Loop) -> Loop:
    """Join neighbouring axes that every operand steps through evenly."""
    if any(loop.boxes) or any(line[0] == "inside" for line in loop.code):
        return loop
    domain, strides = list(loop.domain), [list(each) for each in loop.strides]
    for k in reversed(range(len(domain) - 1)):
        if all(each[k] == each[k + 1] * domain[k + 1] for each in strides):
            domain[k : k + 2] = [domain[k] * domain[k + 1]]
            for each in strides:
                del each[k]
    return Loop(tuple(domain), loop.code, tuple(map(tuple, strides)), loop.boxes)
