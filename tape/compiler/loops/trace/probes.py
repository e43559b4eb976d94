"""A loop that looks at its own tangent, as an adaptive method does to keep derivatives accurate.

`probe(x)` is the tangent of `x` along one irregular direction of the loop's tracked inputs. It is a
constant to every recorder. Once the loop has been traced, it becomes its own tangent program.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.compiler.loops.derivatives.rules import Activity
from tape.compiler.loops.derivatives.tangent import Tangents
from tape.compiler.loops.ir.statements import (
    Buffer,
    Callback,
    Program,
    Value,
    reads,
    walk,
    written_in,
)
from tape.compiler.loops.lowering.primitives import elementwise
from tape.compiler.loops.passes.simplify import simplified
from tape.core.modes.symbols import Form
from tape.core.tensor import wrap

if TYPE_CHECKING:
    from tape.compiler.loops.trace.loop_trace import LoopTrace


def direction_for(x: Any, position: int) -> Any:
    """No two elements move alike, so that none cancel, and those that are zero move too."""
    weights = np.cos(np.arange(1, x.size + 1) + 0.7 * position).reshape(x.shape)
    return ((1 + np.abs(x)) * weights).astype(x.dtype)


def probe(region: LoopTrace, x: Any) -> Any:
    found = elementwise(region.builder, "probe", x.dtype, [region.of(x)], [x.dtype], None)
    return wrap(region.symbol(found, Form.SCALAR))


class _Probed(Tangents):
    def __init__(self, activity: Activity) -> None:
        super().__init__(activity, careful=False)

    def value(self, value: Value) -> Value:
        if value.op != "probe":
            return super().value(value)
        tangent = self.tangents.get(value.args[0]) or self.builder.constant(0, value.dtype)
        return self.builder.apply("stop", tangent)

    def primal(self, value: Value) -> Value:
        return self.builder.apply("stop", self[value])

    def push_forward(self, callback: Callback, primals: Sequence[Buffer]) -> None:
        builder = self.builder
        if callback.rule:  # it may have a pullback alone
            for buffer in filter(self.shadows.__contains__, callback.outputs):
                builder.fill(self.shadows[buffer], 0)
            return
        copies = [builder.buffer(buffer.dtype, (buffer.size,)) for buffer in primals]
        for copy, buffer in zip(copies, primals, strict=True):
            for k in builder.each(buffer.size):
                builder.store(copy, k, builder.apply("stop", builder.load(buffer, k)))
        super().push_forward(callback, copies)


def with_probes(
    program: Program, tracked: Sequence[Buffer]
) -> tuple[Program, dict[Buffer, Buffer]]:
    """The program that computes its probes, and for each new input, that whose tangent it is."""
    if not any(type(s) is Value and s.op == "probe" for s in walk(program.body.statements)):
        return program, {}
    activity = Activity(program.body, tracked)
    body = simplified(_Probed(activity).run(program.body), program.outputs)
    read = {buffer for statement in walk(body.statements) for buffer in reads(statement)}
    added = {activity.shadows[b]: b for b in program.inputs if activity.shadows.get(b) in read}
    written = written_in(body.statements)
    outputs = [*program.outputs, *[shadow for shadow in added if shadow in written]]
    return Program(body, program.span, program.running, [*program.inputs, *added], outputs), added
