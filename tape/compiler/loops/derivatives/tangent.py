"""Forward mode: a loop that carries a tangent beside each value. It is a loop like any other."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tape.compiler.loops.derivatives.rules import Activity, Rules
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.copier import Copier
from tape.compiler.loops.ir.statements import Buffer, Callback, Program, Statement, Store, Value
from tape.compiler.loops.lowering.callbacks import pushforward_of
from tape.compiler.loops.passes.simplify import simplified


def tangent_of(program: Program, activity: Activity) -> Program:
    """Its inputs and outputs are the program's, followed by the shadows of the active ones."""

    def with_shadows(buffers: Sequence[Buffer]) -> list[Buffer]:
        return [*buffers, *[activity.shadows[b] for b in buffers if b in activity.shadows]]

    outputs = with_shadows(program.outputs)
    body = simplified(Tangents(activity).run(program.body), outputs)
    return Program(body, program.span, program.running, with_shadows(program.inputs), outputs)


class Tangents(Copier):
    def __init__(self, activity: Activity, careful: bool = True) -> None:
        super().__init__(Builder())
        self.activity, self.shadows = activity, activity.shadows
        self.rules = Rules(self.builder, careful)
        self.tangents: dict[Value, Value] = {}

    def statement(self, statement: Statement) -> None:
        super().statement(statement)
        if type(statement) is Value and statement in self.activity.values:
            self.tangents[statement] = self._tangent(statement)
        elif type(statement) is Store and statement.buffer in self.shadows:
            t = self.tangents.get(statement.value) or self.rules.nothing(statement.buffer.dtype)
            shadow = self.shadows[statement.buffer]
            self.builder.store(shadow, self[statement.offset], t, statement.combine)
        elif type(statement) is Callback and self.shadows.keys() & statement.outputs:
            self.push_forward(statement, statement.inputs)

    def push_forward(self, callback: Callback, primals: Sequence[Buffer]) -> None:
        given, wanted = (
            [self.shadows[buffer] for buffer in buffers if buffer in self.shadows]
            for buffers in (callback.inputs, callback.outputs)
        )
        function, inputs = pushforward_of(callback, self.shadows), [*primals, *given]
        self.builder.emit(Callback(callback.name, function, inputs, wanted, callback.line))

    def primal(self, value: Value) -> Value:
        """A value of the old program, as the rules use it."""
        return self[value]

    def _tangent(self, value: Value) -> Value:
        if value.op == "load":
            return self.builder.load(self.shadows[value.attr], self[value.args[0]])
        parts = [
            self.rules.scaled(value, k, self.tangents[value.args[k]], value.dtype, self.primal)
            for k in self.activity.positions(value)
        ]
        nothing = self.rules.nothing(value.dtype)
        return reduce(lambda a, b: self.builder.apply("add", a, b), filter(None, parts), nothing)
