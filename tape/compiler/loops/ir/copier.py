"""The base of the passes that build one program from another, statement by statement."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.statements import (
    Block,
    Buffer,
    Callback,
    Check,
    If,
    Loop,
    Reserve,
    Statement,
    Store,
    Value,
)


class Copier:
    """As it stands it makes a copy. A pass overrides the methods for what it changes."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.copies: dict[Value, Value] = {}

    def run(self, body: Block) -> Block:
        self.block(body)
        return self.builder.blocks[0]

    def __getitem__(self, value: Value) -> Value:
        """What stands for a value of the old program."""
        if value.op == "constant":
            return self.builder.constant(value.attr, value.dtype)
        if value.op == "affine":
            terms = zip([self[term] for term in value.args], value.attr[0], strict=True)
            return self.builder.affine(*terms, plus=value.attr[1])
        return self.copies[value]

    def block(self, block: Block) -> None:
        for statement in block.statements:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Value():
                self.copies[statement] = self.value(statement)
            case Store():
                self.store(statement)
            case Loop():
                self.loop(statement)
            case If():
                self.branch(statement)
            case Check():
                self.builder.check(self[statement.condition], statement.failure)
            case Reserve():
                self.builder.emit(Reserve(statement.buffer, self[statement.size]))
            case _:
                self.builder.emit(statement)

    def value(self, value: Value) -> Value:
        args = [self[arg] for arg in value.args]
        if value.op == "load":
            return self.builder.load(value.attr, args[0])
        return self.builder.apply(value.op, *args, dtype=value.dtype, attr=value.attr)

    def store(self, store: Store) -> None:
        self.builder.store(store.buffer, self[store.offset], self[store.value], store.combine)

    def loop(self, loop: Loop) -> None:
        with self.looping(loop):
            self.block(loop.body)

    @contextmanager
    def looping(self, loop: Loop) -> Iterator[None]:
        start, stop = self[loop.start], self[loop.stop]
        with self.builder.loop(start, stop, loop.step, loop.running, loop.parallel) as index:
            index.low, index.high = max(index.low, loop.index.low), min(index.high, loop.index.high)
            self.copies[loop.index] = index
            yield

    def branch(self, branch: If) -> None:
        condition = self[branch.condition]
        if condition.op == "constant":
            self.block(branch.then if condition.attr else branch.otherwise)
        else:
            self.builder.emit(If(condition, self.side(branch.then), self.side(branch.otherwise)))

    def side(self, block: Block) -> Block:
        with self.builder.inside(self.builder.new_block()) as copy:
            self.block(block)
        return copy


class Inliner(Copier):
    """Copies code into another program, where `buffers` take the places of some of its own.

    Args:
        shifts: For a buffer that is only loaded from, where it begins in its replacement.
    """

    def __init__(
        self,
        builder: Builder,
        buffers: Mapping[Buffer, Buffer],
        shifts: Mapping[Buffer, Value] | None = None,
    ) -> None:
        super().__init__(builder)
        self.buffers, self.shifts = buffers, shifts or {}

    def _moved(self, buffer: Buffer) -> Buffer:
        return self.buffers.get(buffer, buffer)

    def statement(self, statement: Statement) -> None:
        if type(statement) is Callback:
            inputs, outputs = statement.inputs, statement.outputs
            statement = replace(
                statement, inputs=[*map(self._moved, inputs)], outputs=[*map(self._moved, outputs)]
            )
        super().statement(statement)

    def value(self, value: Value) -> Value:
        if value.op != "load":
            return super().value(value)
        offset = self.builder.affine((self[value.args[0]], 1), (self.shifts.get(value.attr, 0), 1))
        return self.builder.load(self._moved(value.attr), offset)

    def store(self, store: Store) -> None:
        super().store(replace(store, buffer=self._moved(store.buffer)))

    def loop(self, loop: Loop) -> None:
        super().loop(replace(loop, running=loop.running and self._moved(loop.running)))
