"""A `custom_gradient` function inside a rolled loop.

Its body has been traced like any other code, from arguments that have no derivative. Its pullback
is traced at once too, into a block of its own, which the adjoint puts in the place of the body's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.copier import Copier
from tape.compiler.loops.ir.statements import (
    Block,
    Buffer,
    Callback,
    CustomRule,
    Value,
    reads,
    walk,
    written_in,
)
from tape.compiler.loops.lowering import arrays
from tape.compiler.loops.lowering.arrays import Strided
from tape.compiler.loops.lowering.region import Region
from tape.core import recording
from tape.core.modes.symbols import Form
from tape.core.tensor import Tensor, current, is_inexact, wrap


def trace_rule(
    region: Region, op: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    """Emit the rule, and give each output the symbol whose derivative follows it."""
    builder, frame = region.builder, recording.frame()
    given = [_dense(region, x) if is_inexact(x.dtype) else None for x in inputs]
    values = [_dense(region, y) for y in outputs]
    results = [arrays.new_array(builder, y.dtype, y.shape) for y in values]
    with builder.inside(builder.new_block()) as block:
        seeds = [arrays.new_array(builder, y.dtype, y.shape) for y in values]
        with recording.inside(recording.unrecorded(frame.sealed + frame.recorders)):
            found = op.joint.function(tuple([wrap(region.symbol(g)) for g in seeds]), inputs)
        pairs = [(x, g) for x, g in zip(given, found, strict=True) if x and g is not None]
        gradients = [arrays.new_array(builder, x.dtype, x.shape) for x, _ in pairs]
        for gradient, (_, g) in zip(gradients, pairs, strict=True):
            arrays.assign(builder, gradient, region.operand(getattr(g, "_array", g)))
    pullback = _Closure(builder).run(block)
    own = {*written_in(pullback.statements), *_buffers(seeds)}
    saved = [b for s in walk(pullback.statements) for b in reads(s) if b not in own]
    if any(b.block is None or b.block.is_open for b in own):
        region.give_up(f"the pullback of {op.name} writes to an array from outside itself")
    saved = list(dict.fromkeys(saved))
    rule = CustomRule(pullback, saved, _buffers(seeds), _buffers(gradients))
    operands = [*_buffers(values), *_buffers([x for x, _ in pairs]), *saved]
    builder.emit(Callback(op.name, op.reference, operands, _buffers(results), rule=rule))
    for y, result in zip(outputs, results, strict=True):
        y._array = region.symbol(result, Form.SCALAR if _is_scalar(y) else Form.ARRAY)


def _dense(region: Region, x: Tensor) -> Strided:
    source = region.operand(current(x))
    if not arrays.is_fixed(shape := arrays.shape_of(source)):
        region.give_up("it gives a custom_gradient function a slice whose length varies")
    return arrays.copied(region.builder, source, range(len(shape)))


def _buffers(homes: Sequence[Strided]) -> list[Buffer]:
    return [home.buffer for home in homes]


def _is_scalar(y: Tensor) -> bool:
    return not y.ndim and getattr(y._array, "is_scalar", True)


class _Closure(Copier):
    """Makes a block stand alone: each value from outside it goes through a new variable."""

    def __init__(self, outside: Builder) -> None:
        super().__init__(Builder())
        self.outside = outside

    def __getitem__(self, value: Value) -> Value:
        if value.block is not None and value not in self.copies:
            with self.builder.at_depth(0):
                self.copies[value] = self.builder.load(self.outside.variable(value))
        return super().__getitem__(value)


def uses_tracked_closure(body: Block, active: Any) -> bool:
    """Whether the body of some custom_gradient function depends on one of the active buffers."""
    calls = [s for s in walk(body.statements) if type(s) is Callback and s.rule]
    return any(buffer in active for call in calls for buffer in call.inputs[: len(call.outputs)])
