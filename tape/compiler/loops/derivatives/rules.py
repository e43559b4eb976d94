"""What the tangent and the adjoint of a loop share: which values have derivatives, and the rules.

Note [Discarded derivatives]
The tape masks the gradient of what a branch or a selection discarded, so that 0 * NaN cannot arise
(Note [Masks]). A loop keeps that mask in the sign of zero. A discarded derivative is -0.0, which
adding leaves every number as it is, and a *careful* rule turns it into -0.0 again. It adds 0.0 to
any other result, so that a zero which came out of arithmetic is +0.0.

Masks change a result only where there would be a NaN without them. So a gradient is first computed
by the plain rules, and by the careful ones only if that leaves a doubt.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from tape.backends import DType
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.statements import BOOL, Block, Buffer, Callback, Store, Value, walk
from tape.compiler.loops.lowering.arrays import element
from tape.compiler.loops.lowering.region import Region
from tape.core import recording
from tape.core.operation import PRIMITIVES
from tape.core.tensor import current, wrap
from tape.core.vspace import Dense, identity


class Activity:
    """What depends on some inputs: `values`, and the buffers that have `shadows` for
    derivatives."""

    def __init__(self, body: Block, inputs: Iterable[Buffer], values: Iterable[Value] = ()) -> None:
        self.values = set(values)
        self.shadows: dict[Buffer, Buffer] = {}
        self._add(inputs)
        statements, known = list(walk(body.statements)), -1
        while known < (known := len(self.values) + len(self.shadows)):
            for statement in statements:
                if type(statement) is Value:
                    if self._depends(statement):
                        self.values.add(statement)
                elif type(statement) is Store and statement.value in self.values:
                    self._add([statement.buffer])
                elif type(statement) is Callback and self.shadows.keys() & statement.inputs:
                    self._add(statement.outputs if statement.has_derivative else ())

    def _add(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer.dtype.kind in "fc" and buffer not in self.shadows:
                self.shadows[buffer] = Buffer(buffer.dtype, buffer.size, buffer.shape, buffer.block)

    def _depends(self, value: Value) -> bool:
        if value.op == "load":
            return value.attr in self.shadows
        return value.dtype.kind in "fc" and bool(self.positions(value))

    def positions(self, value: Value) -> list[int]:
        """Those of its operands through which a derivative passes."""
        if value.op in ("stop", "probe", "load"):
            return []
        op = PRIMITIVES[value.op].op if value.op in PRIMITIVES else None
        moving = [k for k, arg in enumerate(value.args) if arg in self.values]
        return [k for k in moving if op is None or op.rule_for(k) is not None]


def discarded(dtype: DType) -> np.generic:
    return -dtype.type(0)  # type: ignore[no-any-return]


class Rules:
    """The tape's own rules, traced on scalars. Each scales a gradient and a tangent alike."""

    def __init__(self, builder: Builder, careful: bool) -> None:
        self.builder, self.careful = builder, careful
        self.region = Region(builder)
        self.frame = recording.Frame(quiet=True, trace=self.region)

    def nothing(self, dtype: DType) -> Value:
        return self.builder.constant(discarded(dtype), dtype)

    def kept(self, g: Value) -> Value:
        """`g`, marked as not discarded even if it is zero."""
        return self.builder.apply("add", g, self.builder.constant(0, g.dtype))

    def scaled(
        self, value: Value, position: int, g: Value, dtype: DType, primal: Callable[[Value], Value]
    ) -> Value | None:
        """`g` times the slope of `value` in an operand. `primal` finds the values that it needs."""
        builder = self.builder
        rule = PRIMITIVES[value.op].op.rule_for(position) if value.op in PRIMITIVES else None
        if rule is None or rule.function is identity:
            return builder.cast(g, dtype)

        def operand(x: Value) -> object:
            is_literal = x.op == "constant" and x.dtype.kind == "f"
            return x.attr.item() if is_literal else wrap(self.region.symbol(primal(x)))

        with recording.inside(self.frame):
            named = rule.arguments(position, value.args, {}, [value], operand)
            result = rule.function(wrap(self.region.symbol(g)), *named)
            if result is None:
                return None
            part = self._value(result.values if isinstance(result, Dense) else result)
            mask = self._value(result.mask) if isinstance(result, Dense) else None
        if part is not g and self.careful:
            is_kept = builder.apply("is_kept", g, dtype=BOOL)
            part = builder.apply("where", is_kept, self.kept(part), self.nothing(part.dtype))
        part = builder.cast(part, dtype)
        return part if mask is None else builder.apply("where", mask, part, self.nothing(dtype))

    def _value(self, x: object) -> Value:
        data = current(x) if hasattr(x, "_array") else x  # type: ignore[arg-type]
        return element(self.builder, self.region.operand(data))
