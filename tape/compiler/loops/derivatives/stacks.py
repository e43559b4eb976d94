"""The two halves of a gradient: a forward pass that pushes, and a reverse pass that pops.

Each block has stacks of its own, and pushes one record at its end. So no order between blocks need
be kept, and in a parallel loop each value gets a plain array, which vector code can fill.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from tape.compiler.loops.derivatives.adjoint import Counted, Reverse
from tape.compiler.loops.derivatives.rules import Activity
from tape.compiler.loops.derivatives.saving import Plan
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.copier import Copier
from tape.compiler.loops.ir.statements import (
    INDEX,
    Block,
    Buffer,
    Callback,
    Loop,
    Program,
    Reserve,
    Statement,
    Store,
    Undo,
    Value,
    blocks_of,
    frequencies,
    operands,
    placed,
    reads,
    trips,
    walk,
)
from tape.compiler.loops.passes.simplify import live_statements, remove_dead

Saved = Value | Store
"""A value, or the element that a store overwrites."""

_MOST_RESERVED = 2**20  # records


@dataclass(eq=False, slots=True)
class Stack:
    items: Buffer
    top: Buffer
    width: int
    """The elements in one record."""

    @classmethod
    def of(cls, like: Buffer | Value, width: int) -> Stack:
        return cls(Buffer(like.dtype, 0, is_stack=True), Buffer(INDEX, 1), width)

    def reserve(self, builder: Builder, records: Value | int) -> None:
        end = builder.affine((builder.load(self.top), 1), (records, self.width))
        builder.emit(Reserve(self.items, end))

    def push(self, builder: Builder, records: Value | int) -> Value:
        """Take the room that `reserve` has made for some records, and return where they start."""
        start = builder.load(self.top)
        builder.store(self.top, 0, builder.affine((start, 1), (records, self.width)))
        return start

    def pop(self, builder: Builder, records: Value | int) -> Value:
        start = builder.affine((builder.load(self.top), 1), (records, -self.width))
        builder.store(self.top, 0, start)
        return start


class Gradient:
    """`forward` and `reverse` share the buffers in `kept`, as well as the program's own."""

    def __init__(
        self, program: Program, needs: Collection[Buffer], marked: Collection[Buffer], careful: bool
    ) -> None:
        counted = Counted()
        forward = counted.run(program.body)
        activity = Activity(forward, needs)
        self.shadows = activity.shadows
        reverse = Reverse(forward, counted.last, activity, careful, marked)
        self.results = [self.shadows[buffer] for buffer in needs]
        live = live_statements(reverse.body, self.results)
        own = set(walk(reverse.body.statements))
        plan = Plan(forward, [s for s in _in_order(live - own) if type(s) is Value])
        undone = [s for s in walk(reverse.body.statements) if _is_undone(s, plan, reverse, live)]
        remove_dead(reverse.body, live | _with_parents(reverse.body, set(undone)))
        for statement in walk(reverse.body.statements):
            source = statement.statement if type(statement) is Undo else statement
            wanted = operands(source)[: 1 if type(statement) is Undo else None]
            plan.require([value for value in placed(wanted) if value not in own])
        records = _Records(forward, plan.pushed, {s.statement for s in undone}, reverse)  # type: ignore[union-attr]
        self.stacks = records.stacks
        self.saved = records.bytes_per_step(forward)
        self.kept = [*plan.logged, *[b for stack in self.stacks for b in (stack.items, stack.top)]]
        self.forward = _Pusher(records).run(forward)
        self.reverse = _Popper(records, reverse, counted.last).run(reverse.body)


def _in_order(statements: Collection[Statement]) -> list[Statement]:
    return sorted(statements, key=lambda statement: getattr(statement, "serial", 0))


def _is_undone(
    statement: Statement, plan: Plan, reverse: Reverse, live: Collection[Statement]
) -> bool:
    if type(statement) is not Undo:
        return False
    if type(statement.statement) is Store:
        return statement.statement.buffer in plan.logged
    copies = set(reverse.restored[statement.statement])  # type: ignore[index]
    return any(not copies.isdisjoint(reads(user)) for user in live)


def _with_parents(block: Block, chosen: set[Statement]) -> set[Statement]:
    """Those of the chosen statements that lie in a block, with the loops and branches around
    them."""
    found = chosen.intersection(block.statements)
    for statement in block.statements:
        for inner in blocks_of(statement):
            if below := _with_parents(inner, chosen):
                found |= below | {statement}
    return found


def _is_vector_loop(loop: Loop) -> bool:
    """Whether its records can be found from its index, so that it need not even run backwards."""
    is_flat = all(type(s) in (Value, Store) for s in loop.body.statements)
    return loop.parallel and loop.step == 1 and is_flat


class _Records:
    """Where everything that is saved goes."""

    def __init__(
        self,
        forward: Block,
        pushed: Collection[Value],
        undone: Collection[Statement],
        reverse: Reverse,
    ) -> None:
        self.stacks: list[Stack] = []
        self.of_block: defaultdict[Block, list[Stack]] = defaultdict(list)
        self.places: dict[Saved, tuple[Stack, int]] = {}
        self.of_callback: dict[Statement, list[tuple[Stack, Buffer, Buffer]]] = {}
        """For each input that is saved: its stack, itself, and the copy that the reverse pass
        reads."""
        everything = list(walk(forward.statements))
        self.vector_bodies = {s.body for s in everything if type(s) is Loop and _is_vector_loop(s)}
        for block in [
            forward,
            *[block for statement in everything for block in blocks_of(statement)],
        ]:
            shared: dict[object, Stack] = {}
            for item in block.statements:
                if type(item) is Callback and item in undone:
                    pairs = zip(item.inputs, reverse.restored[item], strict=True)
                    saved = [(Stack.of(x, x.size), x, copy) for x, copy in pairs if copy]
                    self.of_callback[item] = saved
                    self.stacks += [stack for stack, _, _ in saved]
                elif isinstance(item, Value | Store) and (item in pushed or item in undone):
                    like = item if isinstance(item, Value) else item.buffer
                    key = item if block in self.vector_bodies else like.dtype
                    stack = shared.setdefault(key, Stack.of(like, 0))
                    self.places[item] = stack, stack.width
                    stack.width += 1
            self.of_block[block] = list(shared.values())
            self.stacks += shared.values()

    def bytes_per_step(self, forward: Block) -> dict[str, float]:
        """A guess at what one iteration of the outermost loop pushes, by kind."""
        steps = max([trips(s) for s in forward.statements if type(s) is Loop], default=1)
        sizes: defaultdict[str, float] = defaultdict(float)
        for statement, times in frequencies(forward):
            stacks = [(stack, x.size) for stack, x, _ in self.of_callback.get(statement, ())]
            if isinstance(statement, Value | Store) and statement in self.places:
                stacks = [(self.places[statement][0], 1)]
            for stack, count in stacks:
                kind = "overwritten elements" if type(statement) is Store else "values"
                sizes[kind] += times / steps * count * stack.items.dtype.itemsize
        return sizes


class _Pusher(Copier):
    def __init__(self, records: _Records) -> None:
        super().__init__(Builder())
        self.records = records
        self.overwritten: dict[Store, Value] = {}
        self.starts: dict[Stack, Value] = {}
        self.reserved: set[Stack] = set()

    def block(self, block: Block) -> None:
        super().block(block)
        for stack in () if block in self.records.vector_bodies else self.records.of_block[block]:
            if stack not in self.reserved:
                stack.reserve(self.builder, 1)
            self.starts[stack] = stack.push(self.builder, 1)
        for item in block.statements:
            if isinstance(item, Value | Store) and item in self.records.places:
                stack, slot = self.records.places[item]
                value = self[item] if isinstance(item, Value) else self.overwritten[item]
                offset = self.builder.affine((self.starts[stack], 1), plus=slot)
                self.builder.store(stack.items, offset, value)

    def loop(self, loop: Loop) -> None:
        builder, start = self.builder, self[loop.start]
        firsts: dict[Stack, Value] = {}
        is_vector = loop.body in self.records.vector_bodies
        is_inner = any(block.is_loop_body for block in builder.blocks)
        # Room is made before a short inner loop. A call inside it that may grow a stack, however
        # seldom, stops the C compiler from keeping an element for the next iteration in a register.
        for stack in () if loop.running else self.records.of_block[loop.body]:
            count = builder.trip_count(start, self[loop.stop], loop.step)
            if is_vector or (is_inner and count.high <= _MOST_RESERVED):
                stack.reserve(builder, count)
                self.reserved.add(stack)
            if is_vector:
                firsts[stack] = stack.push(builder, count)
        with self.looping(loop):
            for stack, first in firsts.items():
                self.starts[stack] = builder.affine((first, 1), (self[loop.index], 1), (start, -1))
            self.block(loop.body)

    def statement(self, statement: Statement) -> None:
        builder = self.builder
        if type(statement) is Store and statement in self.records.places:
            self.overwritten[statement] = builder.load(statement.buffer, self[statement.offset])
        for stack, buffer, _ in self.records.of_callback.get(statement, ()):
            stack.reserve(builder, 1)
            start = stack.push(builder, 1)
            for k in builder.each(buffer.size):
                builder.store(
                    stack.items, builder.affine((start, 1), (k, 1)), builder.load(buffer, k)
                )
        super().statement(statement)


class _Popper(Copier):
    """Copies the reverse pass, and pops or computes each forward value where it is first needed."""

    def __init__(self, records: _Records, reverse: Reverse, last: Collection[Value]) -> None:
        super().__init__(Builder())
        self.records, self.originals, self.stops_early = records, reverse.originals, last
        self.starts: dict[Stack, Value] = {}
        self.depths: dict[Block, int] = {}
        self.found: dict[Value, Value] = {}

    def __getitem__(self, value: Value) -> Value:
        if value.block is None or value in self.copies:
            return super().__getitem__(value)
        work = [value]  # not recursive, since a chain of values can be thousands long
        while work:
            if self._is_found(work[-1]):
                work.pop()
                continue
            args = () if work[-1] in self.records.places else placed(work[-1].args)
            if missing := [arg for arg in args if not self._is_found(arg)]:
                work += missing
            else:
                self._find(work.pop())
        return self.found[value]

    def _is_found(self, value: Value) -> bool:
        if value in self.copies:
            return True
        made = placed([self.found[value]]) if value in self.found else None
        return made is not None and all(part.block and part.block.is_open for part in made)

    def _find(self, value: Value) -> None:
        """It is made inside any branches around its use, but outside the loops that it predates."""
        builder = self.builder
        assert value.block is not None
        depth = self.depths[value.block]
        while depth + 1 < len(builder.blocks) and not builder.blocks[depth + 1].is_loop_body:
            depth += 1
        with builder.at_depth(depth):
            self.found[value] = (
                self._popped(value) if value in self.records.places else self.value(value)
            )

    def _popped(self, item: Saved) -> Value:
        stack, slot = self.records.places[item]
        return self.builder.load(
            stack.items, self.builder.affine((self.starts[stack], 1), plus=slot)
        )

    def block(self, block: Block) -> None:
        if (original := self.originals.get(block)) is not None:
            self.depths[original] = len(self.builder.blocks) - 1
            if original not in self.records.vector_bodies:
                self.starts |= {s: s.pop(self.builder, 1) for s in self.records.of_block[original]}
        super().block(block)

    def loop(self, loop: Loop) -> None:
        if (original := self.originals.get(loop.body)) is None:
            super().loop(loop)
            return
        builder, start, stop, step = self.builder, self[loop.start], self[loop.stop], loop.step
        if original in self.records.vector_bodies:
            stacks = self.records.of_block[original]
            firsts = [stack.pop(builder, builder.trip_count(start, stop, 1)) for stack in stacks]
            with self.looping(loop):
                for stack, first in zip(stacks, firsts, strict=True):
                    self.starts[stack] = builder.affine(
                        (first, 1), (self[loop.index], 1), (start, -1)
                    )
                self.block(loop.body)
            return
        if loop.index in self.stops_early:
            last = stop
        elif abs(step) == 1:
            last = builder.affine((stop, 1), plus=-step)
        else:
            last = builder.affine(
                (start, 1), (builder.trip_count(start, stop, step), step), plus=-step
            )
        end = builder.affine((start, 1), plus=-1 if step > 0 else 1)
        with builder.loop(last, end, -step) as index:
            index.low, index.high = loop.index.low, loop.index.high
            self.copies[loop.index] = index
            self.block(loop.body)

    def statement(self, statement: Statement) -> None:
        builder = self.builder
        if type(statement) is not Undo:
            super().statement(statement)
        elif isinstance(store := statement.statement, Store):
            builder.store(store.buffer, self[store.offset], self._popped(store))
        else:
            for stack, _, copy in self.records.of_callback[statement.statement]:
                start = stack.pop(builder, 1)
                for k in builder.each(copy.size):
                    builder.store(
                        copy, k, builder.load(stack.items, builder.affine((start, 1), (k, 1)))
                    )
