"""What a call did: its ops, their wiring, shapes and indices, but none of its floats."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.backends import Shape
from tape.core import recording
from tape.core.op import Kind, Op
from tape.core.table import ops
from tape.core.tensor import Tensor, peek


class Operand(NamedTuple):
    value: int | None
    """Which of the tracked values it is, counting from the argument; None for a constant."""
    shape: Shape
    contents: Any = None
    """Its contents, if it says where elements go."""


class Step(NamedTuple):
    op: Op
    operands: list[Operand]
    attrs: Mapping[str, Any]
    results: list[Operand]


class Structure(recording.Recorder):
    follows_structure = True

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.argument = self.result = Operand(None, ())
        self.widest = 1
        self._counter = itertools.count()
        self._numbers: dict[int, int] = {}

    def watch(self, x: Tensor) -> None:
        recording.add_tag(x, self.tag)
        self.argument = self._number(x)

    def retain(self, value_id: int) -> bool:
        return value_id in self._numbers

    def record(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        if op is ops.copy.op:  # recorders add copies of their own, which must make no difference
            self._numbers[outputs[0]._id] = self._numbers[inputs[0]._id]
            return
        moves = op.kind in (Kind.LINEAR, Kind.MULTILINEAR, Kind.WRITE)
        operands = []
        for position, x in enumerate(inputs):
            operand, rule = self._operand(x), op.rule_for(position)
            if moves and (rule is None or rule.missing):
                operand = operand._replace(
                    contents=np.array(peek(x) if isinstance(x, Tensor) else x)
                )
            operands.append(operand)
        self.steps.append(Step(op, operands, attrs, list(map(self._number, outputs))))

    def finish(self, y: Tensor) -> None:
        self.result = self._operand(y)
        self.tag.retire()
        self._numbers.clear()

    def _number(self, x: Tensor) -> Operand:
        self._numbers[x._id] = next(self._counter)
        self.widest = max(self.widest, x.size)
        return self._operand(x)

    def _operand(self, x: Any) -> Operand:
        value = self._numbers.get(x._id) if isinstance(x, Tensor) else None
        return Operand(value, getattr(x, "shape", ()))

    def matches(self, other: Structure) -> bool:
        if len(self.steps) != len(other.steps):
            return False
        ends = self.argument == other.argument and self.result == other.result
        return ends and all(map(_same_step, self.steps, other.steps))


def _same_step(a: Step, b: Step) -> bool:
    if (a.op.name, a.attrs, a.results) != (b.op.name, b.attrs, b.results):
        return False
    return len(a.operands) == len(b.operands) and all(map(_same_operand, a.operands, b.operands))


def _same_operand(a: Operand, b: Operand) -> bool:
    if a[:2] != b[:2] or a.contents is None:
        return a[:2] == b[:2]
    return bool(a.contents.dtype == b.contents.dtype and np.array_equal(a.contents, b.contents))
