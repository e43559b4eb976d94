"""The discrete decisions that a call in a rolled loop takes, such as an ODE's right-hand side.

The call is traced as usual. Its code is then searched for the decisions on values that have
derivatives, and each gets a place in two arrays. Those in branches that do not run leave zeros.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tape.compiler.loops.derivatives.rules import Activity
from tape.compiler.loops.ir.statements import (
    DOUBLE,
    Block,
    Buffer,
    Callback,
    Loop,
    Statement,
    Value,
    blocks_of,
    operands,
    placed,
    reads,
    walk,
    written_in,
)
from tape.compiler.loops.lowering.arrays import element
from tape.compiler.trace import layouts
from tape.core.modes.symbols import Form
from tape.core.tensor import wrap

if TYPE_CHECKING:
    from tape.compiler.loops.trace.loop_trace import LoopTrace

FindRule = Callable[[str, Any, Sequence[bool]], Any]
"""From an op's name, its dtype, and which operands move, to a function of its result and its
operands that gives a list of pairs of numbers. None if the op decides nothing."""

_MOST_DECISIONS = 2**24


def noting_decisions(
    region: LoopTrace, call: Callable[[], Any], moving: Any, fixed: Any, find_rule: FindRule
) -> tuple[Any, Any, Any]:
    """The result of `call`, and the two arrays, which are None if it decides nothing.

    What comes from outside the call counts as moving unless it is known to be untracked. `moving`
    and `fixed` are a Tensor and a number that count as they are named, in any case.
    """
    builder, state, time = region.builder, region.array(moving._array), region.of(fixed)
    block, first = builder.blocks[-1], len(builder.blocks[-1].statements)
    with builder.without_reuse():
        result = call()
    statements = block.statements[first:]
    inside = set(walk(statements))

    def moves(x: Buffer | Value) -> bool:
        if isinstance(x, Value):
            return x is not time and x.dtype.kind in "fc" and (x.op != "load" or moves(x.attr))
        return x is state.buffer or (x.constant is None and region.may_be_tracked(x))

    values = {x for s in inside for x in placed(operands(s)) if x not in inside and moves(x)}
    buffers = {buffer for s in inside for buffer in reads(s)} - written_in(statements)
    activity = Activity(Block(statements), filter(moves, buffers), values)
    notes = _Notes(region, activity, find_rule)
    notes.add(statements, [])
    if not notes.count:
        return result, None, None
    code, block.statements[first:] = block.statements[first:], []
    for buffer in notes.buffers:
        buffer.size, buffer.shape = notes.count, (notes.count,)
        builder.fill(buffer, 0)
    block.statements += code
    like = layouts.dense(DOUBLE, (notes.count,))
    pieces, gaps = (wrap(region.symbol(region.whole(b, like), Form.ARRAY)) for b in notes.buffers)
    return result, pieces, gaps


class _Notes:
    def __init__(self, region: LoopTrace, activity: Activity, find_rule: FindRule) -> None:
        self.region, self.activity, self.find_rule = region, activity, find_rule
        self.buffers = region.builder.buffer(DOUBLE), region.builder.buffer(DOUBLE)
        self.count = 0

    def add(self, statements: Sequence[Statement], counters: list[Value]) -> None:
        """The notes go at the end of the block. `counters` are of the loops around it."""
        for statement in list(statements):
            if type(statement) is Value:
                self._value(statement, counters)
            elif type(statement) is Callback:
                self._callback(statement, counters)
            inner = [*counters, statement.index] if type(statement) is Loop else counters
            for block in blocks_of(statement):
                with self.region.builder.inside(block):
                    self.add(block.statements, inner)

    def _value(self, value: Value, counters: list[Value]) -> None:
        moving = [arg in self.activity.values for arg in value.args]
        if not any(moving) or any(arg.dtype.kind == "c" for arg in value.args):
            return
        if value.op == "with_value" and self.find_rule("max", value.dtype, moving):
            self.region.give_up("it needs the place of a kink in `max`, `min` or a table")
        if rule := self.find_rule(value.op, value.dtype, moving):
            given = [wrap(self.region.symbol(x)) for x in (value, *value.args)]
            for pair in rule(*given):
                self._store(
                    [element(self.region.builder, self.region.of(x)) for x in pair], counters
                )

    def _callback(self, callback: Callback, counters: list[Value]) -> None:
        """Its results tell the outcomes apart, but nothing tells where they change."""
        builder = self.region.builder
        moving = [buffer in self.activity.shadows for buffer in callback.inputs]
        for buffer in callback.outputs if any(moving) else ():
            if self.find_rule(callback.name, buffer.dtype, moving):
                if buffer.dtype.kind not in "biu":
                    self.region.give_up(f"it needs the place of a switch in {callback.name}")
                with builder.loop(0, buffer.size) as k:
                    pair = builder.load(buffer, k), builder.constant(float("nan"), DOUBLE)
                    self._store(pair, [*counters, k])

    def _store(self, pair: Sequence[Value], counters: Sequence[Value]) -> None:
        builder, size = self.region.builder, 1
        offset = builder.integer(self.count)
        for counter in reversed(counters):
            if not size * (counter.high - counter.low + 1) < _MOST_DECISIONS:
                self.region.give_up("it compares tracked values in a loop of unknown length")
            offset = builder.affine((offset, 1), (counter, size), plus=-size * int(counter.low))
            size *= int(counter.high - counter.low + 1)
        self.count += size
        for buffer, x in zip(self.buffers, pair, strict=True):
            builder.store(buffer, offset, builder.cast(x, DOUBLE))
