"""A rolled loop and its gradient as calls of C, with stacks whose room is set aside beforehand.

Compiled code grows its stacks as it needs to, and measures them to decide on checkpoints. Exported
code may not allocate, so it goes by upper bounds. Where there is none, as for a `while`, it takes a
guess, and a work buffer of several times the usual size gives each stack that many times the room.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from tape.compiler.export.procedures import CallOfC, Procedure, Refusal, Unit
from tape.compiler.ir.lines import Line
from tape.compiler.loops.derivatives.rules import discarded
from tape.compiler.loops.derivatives.stacks import Gradient
from tape.compiler.loops.ir import integers
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.statements import (
    BOOL,
    INDEX,
    Block,
    Buffer,
    If,
    Loop,
    Program,
    Reserve,
    Value,
    walk,
)
from tape.compiler.loops.lowering import arrays
from tape.compiler.loops.lowering.arrays import Operand, Strided
from tape.compiler.loops.lowering.region import Region
from tape.compiler.loops.rolled import LoopGradient, RolledLoop
from tape.compiler.loops.runtime import checkpoints
from tape.core.modes.symbols import Layout

GUESSED_ITERATIONS = 10_000
"""Of a loop that has no bound, over all the times that it runs."""
_FEWEST_GUESSED = 16
"""Each time that it runs."""
_SLOTS_WITHOUT_BOUND = 64


class Run:
    """One run of a loop, with buffers of its own for those of the loop's program.

    Args:
        operands: The trip count, and the inputs.
    """

    def __init__(
        self,
        unit: Unit,
        region: Region,
        loop: RolledLoop,
        operands: Sequence[Operand],
        line: Line | None,
    ) -> None:
        if loop.catches_errors:
            raise Refusal("a loop has a `try` in it", line)
        self.unit, self.region, self.loop, self.program = unit, region, loop, loop.program
        self.about = f"the code at {line}" if line else "a loop"
        self._buffers: dict[Buffer, Buffer] = {}
        builder = region.builder
        self.count = builder.cast(arrays.element(builder, operands[0]), INDEX)
        for k, end in enumerate((builder.integer(0), self.count)):
            builder.store(self.actual(self.program.span), k, end)
        for buffer, x in zip(self.program.inputs, operands[1:], strict=True):
            if buffer in self.program.outputs:
                self._set(self.actual(buffer), loop.layout_of[buffer], x)
        self.bind(operands[1:])

    def actual(self, buffer: Buffer) -> Buffer:
        if buffer.constant is not None:
            return buffer
        return self._buffers.setdefault(buffer, Buffer(buffer.dtype, buffer.size))

    def bind(self, inputs: Sequence[Operand]) -> None:
        """Say where the inputs are that it only reads."""
        for buffer, x in zip(self.program.inputs, inputs, strict=True):
            if buffer in self.program.outputs:
                continue
            if isinstance(x, Strided) and is_laid_out(x, like := self.loop.layout_of[buffer]):
                self._buffers[buffer] = x.buffer
                if x.buffer in self.unit.labels:
                    self.unit.labels[buffer] = self.unit.labels[x.buffer]
            else:
                like = self.loop.layout_of[buffer]
                self._buffers[buffer] = self._set(Buffer(buffer.dtype, buffer.size), like, x)

    def _set(self, buffer: Buffer, like: Layout, x: Operand) -> Buffer:
        arrays.assign(self.region.builder, self.region.whole(buffer, like), x)
        return buffer

    def _call(self, procedure: Procedure) -> None:
        self.region.builder.emit(procedure.statement(self.actual))

    def plain(self) -> Procedure:
        about = f"The value of {self.about}."
        return self.unit.procedure("loop", about, self.program.body, self.program.outputs)

    def forward(self) -> list[Strided]:
        """Run it, and return its outputs."""
        self._call(self.plain())
        return self._outputs()

    def _outputs(self) -> list[Strided]:
        loop = self.loop
        return [self.region.whole(self.actual(b), loop.layout_of[b]) for b in self.program.outputs]


class RecordedRun(Run):
    """A run that is followed by a reverse pass. See Note [Discarded derivatives] for `careful`."""

    def prepare(self, gradient: LoopGradient, careful: bool) -> None:
        self.gradient, self.careful = gradient, careful
        self.marked = set(self.loop.chosen(self.loop.computed))
        self.code = code = Gradient(self.program, gradient.wanted, self.marked, careful)
        self.room = room = _Room(self.program, code, self.count)
        self.unit.is_bounded &= not room.is_guess
        for stack in code.stacks:
            self._buffers[stack.items] = Buffer(stack.items.dtype, room.capacities[stack.items])
        emptied = Builder()
        for stack in code.stacks:
            emptied.store(stack.top, 0, emptied.integer(0))
        body = Block(emptied.blocks[0].statements + code.forward.statements)
        lasting = [shadow for shadow in code.shadows.values() if shadow.block is None]
        about = f"{'careful ' * careful}gradient of {self.about}."
        self.push = self.unit.procedure(
            "push",
            f"The forward pass for the {about}",
            body,
            [*self.program.outputs, *code.kept],
            room.capacities,
        )
        self.reverse = self.unit.procedure(
            "reverse", f"The reverse pass for the {about}", code.reverse, [*lasting, *code.kept]
        )
        self.sweeps = self._define_sweeps() if room.needs_checkpoints else None

    def _define_sweeps(self) -> tuple[str, list[Buffer | None]]:
        """A `sweeps` of checkpoints.h, and the buffers of its table."""
        unit, program, state = self.unit, self.program, self.loop.state
        passes = {"PLAIN": self.plain(), "PUSH": self.push, "REVERSE": self.reverse}
        sizes = [buffer.size * buffer.dtype.itemsize for buffer in state]
        length, slots, spare = self.room.checkpoints(sum(sizes))
        memory = Buffer(np.dtype(np.uint8), sum(sizes) * (slots + spare))
        table = [program.span, program.running, Buffer(INDEX, 4), memory, *state]
        table += {b: None for p in passes.values() for b in p.parameters if b not in table}
        cases = [
            f"if (pass == {name}) return {p.call(f'at[{table.index(b)}]' for b in p.parameters)};"
            for name, p in passes.items()
        ]
        numbers = [sum(sizes), int(self.room.may_fit), length, slots, spare]
        lines = [
            "static int run_@(int pass, i8 room, void **at) {",
            *cases,
            "return 0;\n}",
            f"static const i8 sizes_@[] = {{{', '.join(map(str, [*sizes, -1]))}}};",
            f"static const sweeps @ = {{run_@, sizes_@, {', '.join(map(str, numbers))}}};",
        ]
        unit.routines["checkpoints.h", ""] = None
        return unit.define("sweeps", f"The passes over {self.about}.", "\n".join(lines)), table

    def _sweep(self, direction: str) -> None:
        assert self.sweeps is not None
        name, table = self.sweeps
        buffers = [buffer for buffer in table if buffer]
        items = [f"(void *){{{buffers.index(b)}}}" if b else "NULL" for b in table]
        template = f"sweep_{direction}(&{name}, room, (void *[]){{{{{', '.join(items)}}}}})"
        read_only = set(self.program.inputs) - set(self.program.outputs)
        written = [self.actual(b) for b in buffers if b not in read_only and b.constant is None]
        self.region.builder.emit(CallOfC(template, [*map(self.actual, buffers)]).statement(written))

    def forward(self) -> list[Strided]:
        """The outputs are copies, if the way back may change the loop's own."""
        self.record()
        return [
            arrays.copied(self.region.builder, x) if self.sweeps or b in self.reverse.written else x
            for b, x in zip(self.program.outputs, self._outputs(), strict=True)
        ]

    def record(self) -> None:
        self._sweep("forward") if self.sweeps else self._call(self.push)

    def results(self) -> list[Strided]:
        """The gradients, once `backward` has run."""
        pairs = zip(self.code.results, self.gradient.layouts, strict=True)
        return [self.region.whole(self.actual(shadow), like) for shadow, like in pairs]

    def share_results(self, other: RecordedRun) -> None:
        self._buffers |= zip(self.code.results, map(other.actual, other.code.results), strict=True)

    def backward(self, seeds: Sequence[Operand]) -> None:
        seeded = dict(zip(compress(self.program.outputs, self.gradient.seeded), seeds, strict=True))
        used = {*self.reverse.parameters, *self.code.results}
        for buffer, shadow in self.code.shadows.items():
            if shadow in used and buffer in seeded:
                self._set(self.actual(shadow), self.loop.layout_of[buffer], seeded[buffer])
            elif shadow in used:
                self.region.builder.fill(self.actual(shadow), discarded(shadow.dtype))
        self._sweep("backward") if self.sweeps else self._call(self.reverse)

    def doubt(self) -> Buffer:
        """A variable: whether a result has a NaN, or a zero that may have lost its mask."""
        builder = self.region.builder
        do, count = builder.apply, builder.variable(builder.integer(0))
        for buffer, shadow in zip(self.gradient.wanted, self.code.results, strict=True):
            for k in builder.each(shadow.size):
                g = builder.load(self.actual(shadow), k)
                is_doubtful = do("isnan", g, dtype=BOOL)
                if buffer in self.marked:
                    is_zero = do("equal", g, builder.constant(0, g.dtype))
                    is_unmarked = do("bitwise_and", is_zero, do("is_kept", g, dtype=BOOL))
                    is_doubtful = do("bitwise_or", is_doubtful, is_unmarked)
                builder.store(count, 0, builder.cast(is_doubtful, INDEX), "add")
        return builder.variable(builder.cast(builder.load(count), BOOL))


def is_always_careful(gradient: LoopGradient) -> bool:
    """Whether a first try by the plain rules would not pay: the code runs just once, or it has a
    computed array among its inputs, whose gradient so often has a zero that doubt is the rule."""
    marked = gradient.loop.chosen(gradient.loop.computed)
    runs_once = all(loop.index.high < 1 for loop in _outermost(gradient.loop.program))
    return runs_once or any(buffer.size > 1 and buffer in marked for buffer in gradient.wanted)


def is_laid_out(x: Strided, like: Layout) -> bool:
    """Whether it is the whole of its buffer, in this layout."""
    axes = zip(like.shape, like.strides, x.strides, strict=False)
    return (
        (x.dtype, arrays.largest(x.shape), x.buffer.size) == (like.dtype, like.shape, like.size)
        and x.offset.high == 0
        and all(n == 1 or theirs == ours * like.dtype.itemsize for n, theirs, ours in axes)
    )


def _is_outermost(statement: object, program: Program) -> bool:
    return type(statement) is Loop and statement.stop.attr is program.span


def _outermost(program: Program) -> list[Loop]:
    return [s for s in program.body.statements if type(s) is Loop and _is_outermost(s, program)]


class _Room:
    """How much the stacks of a gradient must hold, and whether it needs checkpoints."""

    def __init__(self, program: Program, code: Gradient, count: Value) -> None:
        self._program, self._count = program, count
        self._tops = {stack.items: stack.top for stack in code.stacks}
        self._once, self._each = Counter[Buffer](), Counter[Buffer]()
        self.iterations, self.is_guess, self._is_exact, self._is_endless = 1, False, True, False
        self._measure(code.forward, self._once, 1, 1)
        self._bytes_each = sum(n * items.dtype.itemsize for items, n in self._each.items())
        self.fitting = max(checkpoints.BUDGET // max(self._bytes_each, 1), 1)
        """How many iterations the stacks have room for."""
        is_long = self.iterations > self.fitting
        self.needs_checkpoints = is_long or (self.is_guess and self.iterations > 1)
        self.may_fit = not (is_long and self._is_exact)
        if not self.may_fit:  # a short stretch stays in the cache, but checkpoints have a limit too
            most = checkpoints.BUDGET // max(
                sum(b.size * b.dtype.itemsize for b in program.outputs), 1
            )
            least = max(
                checkpoints.STRETCH // self._bytes_each, self.iterations // max(most, 4) + 1
            )
            self.fitting = min(self.fitting, least)
        self.fitting = min(self.fitting, self.iterations)
        self.capacities = {s: self._once[s] + self._each[s] * self.fitting for s in self._tops}

    def _measure(self, block: Block, pushed: Counter[Buffer], times: int, in_all: int) -> None:
        """The block runs `times` for each count in `pushed`, and `in_all` in the whole loop."""
        for statement in block.statements:
            if type(statement) is Reserve:
                terms, constant = integers.affine_form(statement.size)
                terms = {
                    t: k for t, k in terms.items() if t.attr is not self._tops[statement.buffer]
                }
                self._is_exact &= not terms
                most = self._bounded(integers.greatest(terms, constant), in_all)
                pushed[statement.buffer] += times * most
            elif type(statement) is If:
                self._is_exact = False
                for side in (statement.then, statement.otherwise):
                    self._measure(side, pushed, times, in_all)
            elif type(statement) is Loop and any(_pushes(statement.body)):
                index, is_outermost = statement.index, _is_outermost(statement, self._program)
                bound = (index.high - index.low) / abs(statement.step) + 1
                bound = min(bound, self._count.high) if is_outermost else bound
                ends = [self._count] if is_outermost else [statement.start, statement.stop]
                self._is_exact &= arrays.is_fixed(ends) and not statement.running
                if statement.running and bound > GUESSED_ITERATIONS:
                    bound = math.inf
                trips = self._bounded(bound, in_all)
                if is_outermost:
                    self.iterations, self._is_endless = max(trips, 1), trips < bound
                    self._measure(statement.body, self._each, 1, self.iterations)
                else:
                    self._measure(statement.body, pushed, times * trips, max(in_all * trips, 1))

    def _bounded(self, most: float, in_all: int) -> int:
        if most < 2**40:
            return max(int(most), 0)
        self.is_guess = True
        return max(GUESSED_ITERATIONS // in_all, _FEWEST_GUESSED)

    def checkpoints(self, state_size: int) -> tuple[int, int, int]:
        """The `length`, `slots` and `spare` of a `sweeps`."""
        length = self.fitting
        wanted = _SLOTS_WITHOUT_BOUND if self._is_endless else -(-self.iterations // length)
        slots = max(min(wanted, checkpoints.BUDGET // max(state_size, 1)), 4)
        halvings = (self.iterations // (slots * length)).bit_length()
        spare = halvings + 1 + self.is_guess * (length.bit_length() + 4)
        return length, slots + slots % 2, spare


def _pushes(block: Block) -> Iterator[bool]:
    return (type(statement) is Reserve for statement in walk(block.statements))
