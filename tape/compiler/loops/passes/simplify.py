"""The scalar optimisations: loads of known values, loop invariants, and dead code.

After these, the small arrays of a loop body are only values, and cost no memory traffic.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from tape.compiler.loops.ir import integers
from tape.compiler.loops.ir.builder import Builder, Integer
from tape.compiler.loops.ir.copier import Copier
from tape.compiler.loops.ir.statements import (
    Block,
    Buffer,
    Callback,
    Check,
    If,
    Loop,
    Reserve,
    Statement,
    Undo,
    Value,
    blocks_of,
    operands,
    placed,
    reads,
    walk,
    writes,
    written_in,
)


def simplified(body: Block, results: Collection[Buffer], final: bool = False) -> Block:
    """A quicker body with the same `results`. A `final` one will not be differentiated."""
    body = _Simplifier(body, final).run(body)
    remove_dead(body, live_statements(body, results))
    return body


def live_statements(body: Block, results: Collection[Buffer]) -> set[Statement]:
    """The checks, and the statements on which they or the contents of `results` depend."""
    writers: defaultdict[Buffer, list[Statement]] = defaultdict(list)
    parents: dict[Statement, Statement] = {}
    work: list[Statement] = []
    for statement in walk(body.statements):
        for block in blocks_of(statement):
            parents |= dict.fromkeys(block.statements, statement)
        for buffer in (statement.buffer,) if type(statement) is Reserve else writes(statement):
            writers[buffer].append(statement)
        if _must_run(statement):
            work.append(statement)
    work += [statement for buffer in results for statement in writers.pop(buffer, ())]
    live: set[Statement] = set()
    while work:
        if (statement := work.pop()) not in live:
            live.add(statement)
            if statement in parents:
                work.append(parents[statement])
            elif type(statement) is Value and statement.block is not body:
                continue  # a counter, or a value of another program
            work += placed(operands(statement))
            work += [writer for buffer in reads(statement) for writer in writers.pop(buffer, ())]
    return live


def _must_run(statement: Statement) -> bool:
    """A callback with no results is there only for the errors that it may raise."""
    return type(statement) is Check or (type(statement) is Callback and not statement.outputs)


def remove_dead(block: Block, live: Collection[Statement]) -> None:
    block.statements = [statement for statement in block.statements if statement in live]
    for statement in block.statements:
        for inner in blocks_of(statement):
            remove_dead(inner, live)


class _OptimisingBuilder(Builder):
    """Remembers what memory holds, and moves values out of the loops that do not change them."""

    def __init__(self) -> None:
        super().__init__()
        self.contents: dict[Buffer, dict[Value, Value]] = {}
        self.written: dict[int, Collection[Buffer]] = {}
        """By the depth of its body, what each open loop writes."""

    def place(self, value: Value) -> Value:
        depth = len(self.blocks) - 1
        if value.op != "within":  # which holds only after its check
            floor = max([arg.block.depth for arg in placed(value.args) if arg.block], default=0)
            while depth > floor and self.blocks[depth].is_loop_body and self._leaves(value, depth):
                depth -= 1
        with self.at_depth(depth):
            return super().place(value)

    def _leaves(self, value: Value, depth: int) -> bool:
        if value.op != "load":
            return True
        buffer, offset = value.attr, value.args[0]
        return buffer not in self.written[depth] and 0 <= offset.low <= offset.high < buffer.size

    def load(self, buffer: Buffer, offset: Integer = 0) -> Value:
        known, offset = self.contents.setdefault(buffer, {}), self.integer(offset)
        if offset not in known:
            known[offset] = super().load(buffer, offset)
        return known[offset]

    def store(
        self, buffer: Buffer, offset: Integer, value: Value, combine: str | None = None
    ) -> None:
        known, offset = self.contents.get(buffer, {}), self.integer(offset)
        if combine and offset in known:
            value, combine = self.apply(combine, known[offset], value), None
        if not combine and known.get(offset) is value:
            return
        known = {other: held for other, held in known.items() if integers.distance(other, offset)}
        self.contents[buffer] = known if combine else known | {offset: value}
        super().store(buffer, offset, value, combine)

    def forget(self, buffers: Collection[Buffer]) -> None:
        for buffer in buffers:
            self.contents.pop(buffer, None)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        before = self.contents
        self.contents = {buffer: dict(known) for buffer, known in before.items()}
        with super().inside(block):
            yield block
        self.contents = before


class _Simplifier(Copier):
    builder: _OptimisingBuilder

    def __init__(self, body: Block, final: bool) -> None:
        super().__init__(_OptimisingBuilder())
        self.final = final

    def statement(self, statement: Statement) -> None:
        if type(statement) is Callback and statement.rule and self.final:
            for result, value in zip(statement.outputs, statement.inputs, strict=False):
                self.builder.copy(result, value)
            return
        if type(statement) is Callback or type(statement) is Undo:
            self.builder.forget(writes(statement))
        super().statement(statement)

    def value(self, value: Value) -> Value:
        if self.final and value.op in ("stop", "with_value"):
            return self[value.args[-1]]
        return super().value(value)

    def loop(self, loop: Loop) -> None:
        written = self.builder.written[len(self.builder.blocks)] = written_in([loop])
        self.builder.forget(written)
        super().loop(loop)

    def branch(self, branch: If) -> None:
        super().branch(branch)
        self.builder.forget(written_in([branch]))


def drop_copies(body: Block) -> None:
    """Read the original in the place of each copy that was made in case of a write, needlessly."""
    writers = Counter(buffer for statement in walk(body.statements) for buffer in writes(statement))

    def original(buffer: Buffer) -> Buffer:
        return original(buffer.same_as) if buffer.same_as and writers[buffer] == 1 else buffer

    for statement in walk(body.statements):
        if type(statement) is Value and statement.op == "load":
            statement.attr = original(statement.attr)
        elif type(statement) is Callback:
            statement.inputs = list(map(original, statement.inputs))
