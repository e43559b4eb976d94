"""Reverse mode: the statements of a loop, backwards, each passing its gradient to its operands.

The reverse pass is first built as if it could see every value of the forward one. `saving.py` then
decides which of those to push on a stack and which to compute again, and `stacks.py` does so.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from tape.compiler.loops.derivatives.rules import Activity, Rules, discarded
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.copier import Copier, Inliner
from tape.compiler.loops.ir.statements import (
    BOOL,
    Block,
    Buffer,
    Callback,
    CustomRule,
    If,
    Loop,
    Store,
    Undo,
    Value,
    blocks_of,
    reads,
    walk,
    writes,
)
from tape.compiler.loops.lowering.callbacks import pullback_of

_LARGEST_IN_REGISTERS = 64


class Counted(Copier):
    """A copy in which each loop that can stop early leaves its last index in `last`."""

    def __init__(self) -> None:
        super().__init__(Builder())
        self.last: dict[Value, Value] = {}

    def loop(self, loop: Loop) -> None:
        if loop.running is None:
            super().loop(loop)
            return
        last = self.builder.variable(self.builder.affine((self[loop.start], 1), plus=-loop.step))
        with self.looping(loop):
            self.builder.store(last, 0, self[loop.index])
            self.block(loop.body)
        self.last[self[loop.index]] = self.builder.load(last)


class _ReverseBuilder(Builder):
    """Where a rule computes what the forward pass has too, it uses that value, which may be
    saved."""

    def __init__(self) -> None:
        super().__init__()
        self.forward: list[dict[Any, Value]] = []
        """The values of each forward block that is being reversed."""

    def find(self, key: Any) -> Value | None:
        found = (known.get(_by_value(*key)) for known in self.forward)
        return next(filter(None, found), None) or super().find(key)


def _by_value(op: str, dtype: Any, args: tuple[Value, ...], attr: Any) -> Any:
    return op, dtype, attr, *[x.attr.tobytes() if x.op == "constant" else x for x in args]


class Reverse:
    """`body` is the reverse pass. Its loops and branches still have the forward ones' operands.

    Args:
        marked: Inputs whose gradient must show which elements the loop never used, even when it is
            not careful. See Note [Discarded derivatives].
    """

    def __init__(
        self,
        forward: Block,
        last: dict[Value, Value],
        activity: Activity,
        careful: bool,
        marked: Collection[Buffer],
    ) -> None:
        self.builder = _ReverseBuilder()
        self.last, self.activity, self.shadows = last, activity, activity.shadows
        self.marked = () if careful else marked
        self.rules = Rules(self.builder, careful)
        self.originals: dict[Block, Block] = {}
        """The forward block that each reverse one mirrors."""
        self.restored: dict[Callback, list[Buffer | None]] = {}
        """For each callback, where the reverse pass wants its inputs. None if they never change."""
        self._written = {b for statement in walk(forward.statements) for b in writes(statement)}
        self._sums: dict[Value, Value] = {}
        self._variables: dict[Value, Buffer] = {}
        self._locals = _small_locals(forward)
        self._block(forward)
        self.body = self.builder.blocks[0]

    def _block(self, block: Block) -> None:
        builder = self.builder
        self.originals[builder.blocks[-1]] = block
        values = [s for s in block.statements if type(s) is Value and s.op != "load"]
        builder.forward.append({_by_value(v.op, v.dtype, v.args, v.attr): v for v in values})
        for buffer in self._locals[
            block
        ]:  # these hold nothing yet, which the optimiser should know
            if buffer in self.shadows:
                for offset in range(buffer.size):
                    builder.store(self.shadows[buffer], offset, self.rules.nothing(buffer.dtype))
        for statement in reversed(block.statements):
            match statement:
                case Value():
                    self._value(statement)
                case Store():
                    self._store(statement)
                case Loop():
                    stop = self.last.get(statement.index, statement.stop)
                    body = self._inner(statement.body)
                    index, start, step = statement.index, statement.start, statement.step
                    builder.emit(Loop(index, start, stop, step, body, None, statement.parallel))
                case If():
                    sides = self._inner(statement.then), self._inner(statement.otherwise)
                    builder.emit(If(statement.condition, *sides))
                case Callback():
                    self._callback(statement)
        builder.forward.pop()

    def _inner(self, block: Block) -> Block:
        with self.builder.inside(self.builder.new_block(block.is_loop_body)) as mirror:
            self._block(block)
        return mirror

    def _add(self, value: Value, g: Value) -> None:
        """Add to the gradient of a value, which lives in a variable if it is from an outer
        block."""
        builder = self.builder
        assert value.block is not None
        if value.block is self.originals[builder.blocks[-1]]:
            total = self._sums.get(value)
            self._sums[value] = g if total is None else builder.apply("add", total, g)
            return
        if value not in self._variables:
            with builder.at_depth(value.block.depth):
                self._variables[value] = builder.variable(self.rules.nothing(value.dtype))
        builder.store(self._variables[value], 0, g, "add")

    def _value(self, value: Value) -> None:
        if value in self._variables:
            self._add(value, self.builder.load(self._variables.pop(value)))
        if (g := self._sums.pop(value, None)) is None:
            return
        if value.op == "load":
            g = self.rules.kept(g) if value.attr in self.marked else g
            self.builder.store(self.shadows[value.attr], value.args[0], g, "add")
        for k in self.activity.positions(value):
            if part := self.rules.scaled(value, k, g, value.args[k].dtype, lambda x: x):
                self._add(value.args[k], part)

    def _store(self, store: Store) -> None:
        self.builder.emit(Undo(store))
        if (shadow := self.shadows.get(store.buffer)) is None:
            return
        if store.value in self.activity.values:
            self._add(store.value, self.builder.load(shadow, store.offset))
        if not store.combine:
            self.builder.store(shadow, store.offset, self.rules.nothing(shadow.dtype))

    def _callback(self, callback: Callback) -> None:
        builder, shadows = self.builder, self.shadows
        if not (seeds := [shadows[buffer] for buffer in callback.outputs if buffer in shadows]):
            return
        first_needed = len(callback.inputs) - len(callback.rule.saved) if callback.rule else 0
        copies = self.restored[callback] = [
            builder.buffer(b.dtype, (b.size,)) if b in self._written and k >= first_needed else None
            for k, b in enumerate(callback.inputs)
        ]
        builder.emit(Undo(callback))
        inputs = [copy or buffer for copy, buffer in zip(copies, callback.inputs, strict=True)]
        if callback.rule:
            self._custom_rule(callback, callback.rule, inputs[first_needed:])
        else:
            self._pull_back(callback, inputs, seeds)
        for shadow in seeds:
            builder.fill(shadow, discarded(shadow.dtype))

    def _pull_back(self, callback: Callback, inputs: list[Buffer], seeds: list[Buffer]) -> None:
        builder, shadows = self.builder, self.shadows
        active = [shadows[buffer] for buffer in callback.inputs if buffer in shadows]
        parts = [builder.buffer(buffer.dtype, (buffer.size,)) for buffer in active]
        pullback = pullback_of(callback, shadows)
        builder.emit(Callback(callback.name, pullback, inputs + seeds, parts, callback.line))
        for shadow, part in zip(active, parts, strict=True):
            for offset in builder.each(part.size):
                builder.store(shadow, offset, builder.load(part, offset), "add")

    def _custom_rule(self, call: Callback, rule: CustomRule, saved: list[Buffer]) -> None:
        """As on the tape, the pullback is not called if its results were all discarded."""
        builder, shadows = self.builder, self.shadows
        is_used = builder.variable(builder.constant(False, BOOL))
        for seed, result in zip(rule.seeds, call.outputs, strict=True):
            if result not in shadows:
                builder.fill(seed, 0)
                continue
            for offset in builder.each(seed.size):
                g = builder.load(shadows[result], offset)
                builder.store(is_used, 0, builder.apply("is_kept", g, dtype=BOOL), "maximum")
                builder.store(seed, offset, self.rules.kept(g))
        with builder.when(builder.load(is_used)):
            Inliner(builder, dict(zip(rule.saved, saved, strict=True))).block(rule.pullback)
            for x, gradient in zip(call.inputs[len(call.outputs) :], rule.gradients, strict=False):
                for offset in builder.each(x.size if x in shadows else 0):
                    g = self.rules.kept(builder.load(gradient, offset))
                    builder.store(shadows[x], offset, g, "add")


def _small_locals(body: Block) -> defaultdict[Block, list[Buffer]]:
    """The small temporary buffers, by the innermost block that holds all their uses."""

    def uses(block: Block, path: tuple[Block, ...]) -> Iterator[tuple[Buffer, tuple[Block, ...]]]:
        for statement in block.statements:
            yield from [(buffer, path) for buffer in (*reads(statement), *writes(statement))]
            for inner in blocks_of(statement):
                yield from uses(inner, (*path, inner))

    paths: dict[Buffer, tuple[Block, ...]] = {}
    for buffer, path in uses(body, (body,)):
        if buffer.block is not None and buffer.size <= _LARGEST_IN_REGISTERS:
            known = paths.get(buffer, path)
            paths[buffer] = tuple([a for a, b in zip(known, path, strict=False) if a is b])
    homes: defaultdict[Block, list[Buffer]] = defaultdict(list)
    for buffer, path in paths.items():
        homes[path[-1]].append(buffer)
    return homes
