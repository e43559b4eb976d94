"""A graph as scalar code. It is cut into parts, between which memory can be used again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tape.backends import Array
from tape.compiler.export.loops import RecordedRun, Run, is_always_careful, is_laid_out
from tape.compiler.export.procedures import Procedure, Refusal, Unit
from tape.compiler.export.routines import ROUTINES
from tape.compiler.ir.graph import WRITES, Call, Graph
from tape.compiler.ir.lines import Line, standing_in
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.statements import Block, Buffer, Callback, reads, walk, writes
from tape.compiler.loops.lowering import (
    arrays,
    lookups,  # noqa: F401 (it adds formulas)
    primitives,
    special,  # noqa: F401 (it adds formulas)
)
from tape.compiler.loops.lowering.arrays import CannotRoll, Operand, Strided
from tape.compiler.loops.lowering.formulas import FORMULAS, FormulaRegion, NoFormula
from tape.compiler.loops.passes.fusion import fuse
from tape.compiler.loops.passes.simplify import simplified
from tape.compiler.loops.rolled import LoopGradient, flat
from tape.compiler.trace import layouts
from tape.core import recording
from tape.core.modes.symbols import Form, Layout, Place, Symbol
from tape.core.mutation.window import Slot

_CALLS_IN_A_PART = 48
_INDEXING = "gather", "written_last", *WRITES


class Lowering(FormulaRegion):
    """Scalar code, with calls of the routines that are written by hand."""

    formulas = FORMULAS | ROUTINES

    def __init__(self, unit: Unit) -> None:
        super().__init__(Builder())
        self.unit = unit
        self.line: Line | None = None

    @contextmanager
    def entered(self, line: Line | None) -> Iterator[None]:
        """For the ops that come from one line of the user's."""
        self.line = line
        try:
            with recording.inside(recording.Frame(quiet=True, trace=self)), standing_in(line):
                yield
        except CannotRoll as error:
            raise Refusal(str(error), line) from None

    def cut(self) -> None:
        """Here a new part may begin."""

    def require_native(self, dtype: Any) -> None:
        try:
            super().require_native(dtype)
        except CannotRoll:
            self.give_up(f"it works on {dtype}, which C99 does not have")

    def run(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        if name == "rolled_loop":
            given = list(map(self.operand, operands))
            return self.loop_results(Run(self.unit, self, attrs["loop"], given, self.line))
        if name == "rolled_loop_gradient":
            return self.gradient(attrs["loop"], list(map(self.operand, operands[1:])))
        if name in ("det", "slogdet"):  # whose scalar code cannot take a singular matrix
            return self.run_unlowered(name, operands, attrs)
        return super().run(name, operands, attrs)

    def run_unlowered(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        try:
            return super().run_unlowered(name, operands, attrs)
        except NoFormula:
            self.give_up(f"it needs {_described(name, operands, attrs)}, for which there is no C")

    def loop_results(self, run: Run) -> tuple[Symbol, ...]:
        found: list[Operand] = [*run.forward(), self.builder.integer(0)]  # and the ticket
        return tuple(map(self.symbol, found, [like.form for like in run.loop.layouts]))

    def recorded(self, gradient: LoopGradient, given: Sequence[Operand], careful: bool) -> Any:
        run = RecordedRun(self.unit, self, gradient.loop, given, self.line)
        run.prepare(gradient, careful)
        return run

    def gradient(
        self, gradient: LoopGradient, operands: Sequence[Operand], run: RecordedRun | None = None
    ) -> tuple[Symbol, ...]:
        """`run` is the forward pass, if that has pushed already."""
        given, seeds = operands[: (count := 1 + len(gradient.loop.inputs))], operands[count:]
        if run is None:
            run = self.recorded(gradient, given, is_always_careful(gradient))
            run.record()
        else:
            run.bind(given[1:])
        run.backward(seeds)
        if not run.careful:  # see Note [Discarded derivatives]
            doubt = run.doubt()
            self.cut()
            with self.builder.when(self.builder.load(doubt)):
                again = self.recorded(gradient, given, careful=True)
                again.share_results(run)
                again.record()
                again.backward(seeds)
        return tuple(map(self.symbol, run.results(), [like.form for like in gradient.layouts]))

    def procedure(self, stem: str, about: str, body: Block, results: set[Buffer]) -> Procedure:
        for buffer in results:
            buffer.block = None  # which keeps it from being fused away
        for statement in walk(body.statements):
            if type(statement) is Callback:  # it may have a check to make
                results = results | {*statement.outputs}
        fuse(body := simplified(body, results))
        return self.unit.procedure(stem, about, body, results)


def expanded(unit: Unit, callback: Callback) -> Callback:
    """A call of C, for what a loop would call back into Python for."""
    region = Lowering(unit)
    with region.entered(callback.line):
        theirs = region.expand(callback)
    about = f"{callback.name} or its derivative, at {callback.line}."
    results = {ours for ours, buffer in theirs.items() if buffer in callback.outputs}
    procedure = region.procedure("op", about, region.builder.blocks[0], results)
    return procedure.statement(lambda buffer: theirs.get(buffer, buffer))


class GraphLowering(Lowering):
    """
    Args:
        inputs: A buffer for each of the graph's.
    """

    def __init__(self, unit: Unit, graph: Graph, inputs: Sequence[Buffer]) -> None:
        super().__init__(unit)
        self.graph = graph
        self._buffers = dict(zip(graph.inputs, inputs, strict=True))
        for number, array in graph.constants.items():
            self._buffers[number] = constant(array, graph.buffers[number])
        self._parts: list[tuple[Block, list[Line]]] = []
        self._lines: list[Line | None] = []
        gradients = [call for call in graph.calls if call.name == "rolled_loop_gradient"]
        self._first_gradient = {_ticket(call): call for call in reversed(gradients)}
        self._waiting: dict[int, RecordedRun] = {}

    def cut(self) -> None:
        if self.builder.blocks[0].statements:
            self._parts.append((self.builder.blocks[0], sorted(set(filter(None, self._lines)))))
        self.builder, self._lines = Builder(), [self.line]

    def lower(self, call: Call, line: Line | None) -> None:
        is_loop = "loop" in call.attrs
        with self.entered(line):
            if len(self._lines) >= _CALLS_IN_A_PART or is_loop:
                self.cut()
            self._lines.append(line)
            call = self._without_fixed_masks(call)
            if call.name in WRITES:
                self._write(call.name, call.operands, call.attrs)
            elif call.name not in ("forget", "guard"):  # no guard that is left can fail
                operands = list(map(self._symbol_at, call.operands))
                found = self._loop(call, operands) if is_loop else None
                found = self.run(call.name, operands, call.attrs) if found is None else found
                results = found if type(found) is tuple else (found,)
                for number, x in zip(call.results, results, strict=True):
                    self._define(number, self.operand(x), call)
            if is_loop or any(type(s) is Callback for s in self.builder.blocks[0].statements):
                self.cut()

    def _without_fixed_masks(self, call: Call) -> Call:
        """A mask that is a constant has a fixed count, so its positions can take its place."""
        key, constants = call.attrs.get("key"), self.graph.constants
        if call.name not in _INDEXING or type(key) is not tuple or Slot.ARRAY not in key:
            return call
        first = len(call.operands) - key.count(Slot.ARRAY)
        operands, given, items = list(call.operands[:first]), iter(call.operands[first:]), []
        for item in key:
            indices = [next(given)] if item is Slot.ARRAY else []
            if indices and type(x := indices[0]) is tuple and x[0] in constants:
                if x[2].dtype == bool and x[2].shape:
                    memory = flat(constants[x[0]], self.graph.buffers[x[0]])
                    indices = list(layouts.view_of(memory, *x[1:]).nonzero())
            operands += indices
            items += [item] * (len(indices) or 1)
        return call._replace(operands=tuple(operands), attrs={**call.attrs, "key": tuple(items)})

    def _loop(self, call: Call, operands: Sequence[Any]) -> tuple[Symbol, ...] | None:
        """A loop pushes for the first gradient that is taken of it."""
        if call.name == "rolled_loop_gradient":
            run = self._waiting.pop(id(call), None)
            return self.gradient(call.attrs["loop"], self._arrays(operands[1:]), run)
        if (later := self._first_gradient.get(call.results[-1])) is None:
            return None
        gradient = later.attrs["loop"]
        run = self.recorded(gradient, self._arrays(operands), is_always_careful(gradient))
        self._waiting[id(later)] = run
        return self.loop_results(run)

    def _arrays(self, operands: Sequence[Any]) -> list[Operand]:
        """In memory, since a value does not outlast its part."""
        given = map(self.operand, operands)
        return [
            x if getattr(x, "op", "constant") == "constant" else arrays.copied(self.builder, x)
            for x in given
        ]

    def _define(self, number: int, x: Operand, call: Call) -> None:
        like = self.graph.buffers[number]
        if isinstance(x, Strided) and is_laid_out(x, like):
            is_shared = x.buffer.constant is not None or any(
                x.buffer is self._buffers[place[0]] for place in call.places()
            )
            if not is_shared:
                self._buffers[number] = x.buffer
                return
        self._buffers[number] = self.builder.buffer(like.dtype, (like.size,))
        arrays.assign(self.builder, self.whole(self._buffers[number], like), x)

    def _view_at(self, place: Place) -> tuple[Strided, str | None]:
        """The elements at a place, and which part of them it shows if it has half of each."""
        number, offset, seen = place
        buffer = self._buffers[number]
        self.require_native(buffer.dtype)
        start, within = divmod(offset, size := buffer.dtype.itemsize)
        is_part = buffer.dtype.kind == "c" and seen.dtype == np.finfo(buffer.dtype).dtype
        steps = [stride * (n > 1) for stride, n in zip(seen.strides, seen.shape, strict=True)]
        if (seen.dtype != buffer.dtype and not is_part) or any(step % size for step in steps):
            self.give_up("it views an array as another dtype")
        shape = tuple(map(self.builder.integer, seen.shape))
        x = Strided(buffer, self.builder.integer(start), shape, tuple([s // size for s in steps]))
        return x, ("imag" if within else "real") if is_part else None

    def _half(self, x: Strided, name: str) -> Operand:
        dtype = np.finfo(x.dtype).dtype
        return primitives.elementwise(self.builder, name, dtype, [x], [x.dtype], None)

    def read(self, place: Place) -> Operand:
        x, half = self._view_at(place)
        return self._half(x, half) if half else x

    def _symbol_at(self, x: Any) -> Any:
        return self.symbol(self.read(x), x[2].form) if type(x) is tuple else x

    def _write(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> None:
        """The first operand is a place, unless a formula is at work."""
        if type(operands[0]) is not tuple:
            super()._write(name, operands, attrs)
            return
        (x, half), others = self._view_at(operands[0]), map(self._symbol_at, operands[1:])
        if not half:
            super()._write(name, [self.symbol(x, Form.ARRAY), *others], attrs)
            return
        halves = {key: self.symbol(self._half(x, key), Form.ARRAY) for key in ("real", "imag")}
        super()._write(name, [halves[half], *others], attrs)
        arrays.assign(self.builder, x, self.operand(self.run("complex", [*halves.values()], {})))

    def store(self, buffer: Buffer, place: Place) -> None:
        """Copy what lies at a place to a buffer, by rows."""
        with self.entered(None):
            self.require_native(buffer.dtype)
            target = self.whole(buffer, layouts.dense(buffer.dtype, place[2].shape))
            arrays.assign(self.builder, target, self.read(place))

    def finish(self, outputs: Sequence[Buffer]) -> list[Procedure]:
        """The parts, in the order in which they run."""
        self.cut()
        used = [
            {b for s in walk(body.statements) for b in (*reads(s), *writes(s))}
            for body, _ in self._parts
        ]
        counts = Counter(buffer for buffers in [*used, outputs] for buffer in buffers)
        return [
            self.procedure("part", _about(lines), body, {b for b in buffers if counts[b] > 1})
            for (body, lines), buffers in zip(self._parts, used, strict=True)
        ]


def constant(array: Array, like: Layout) -> Buffer:
    """A buffer with the elements of an array, in the order of a layout's memory."""
    return Buffer(like.dtype, like.size, constant=flat(array, like))


def _described(name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> str:
    """An op as the user would know it."""
    if function := getattr(attrs.get("function"), "func", None):
        name = getattr(function, "__name__", name)
    dtypes = {str(x.dtype): None for x in operands if hasattr(x, "dtype")}
    return f"`{name.replace('scipy_', 'scipy.special.')}` of {' and '.join(dtypes)}"


def _ticket(gradient: Call) -> int | None:
    return gradient.operands[0][0] if type(gradient.operands[0]) is tuple else None


def _about(lines: Sequence[Line]) -> str:
    files = {
        line.filename: [x.number for x in lines if x.filename == line.filename] for line in lines
    }
    spans = [
        f"{Line(name, numbers[0])}" + f" to line {numbers[-1]}" * (len(numbers) > 1)
        for name, numbers in files.items()
    ]
    return f"For {', and '.join(spans)}." if spans else "The results."
