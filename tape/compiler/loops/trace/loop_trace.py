"""The region of an outermost rolled loop: what goes into it, and the op that it becomes.

On entry, every Tensor that the body can reach is given a symbol of the region in place of its data,
and gets its own back at the end. Those that the body used are the inputs of the op.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import compress, permutations
from typing import TYPE_CHECKING, Any

import numpy as np

from tape._variable import Variable
from tape.backends import HOST_TYPES, Array
from tape.compiler.ir.graph import Unroll
from tape.compiler.loops.derivatives.rules import Activity
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.statements import (
    BOOL,
    INDEX,
    Buffer,
    Failure,
    Program,
    Value,
    placed,
    reads,
    walk,
    writes,
    written_in,
)
from tape.compiler.loops.lowering import arrays
from tape.compiler.loops.lowering.arrays import Operand, Strided
from tape.compiler.loops.lowering.region import STRAY, Region
from tape.compiler.loops.lowering.sizes import Size
from tape.compiler.loops.operations import rolled_loop
from tape.compiler.loops.passes.fusion import fuse
from tape.compiler.loops.passes.simplify import drop_copies, simplified
from tape.compiler.loops.rolled import RolledLoop
from tape.compiler.loops.trace import aliases, custom_rules, probes, python_numbers
from tape.compiler.trace import layouts
from tape.compiler.trace.numbers import number
from tape.core import recording
from tape.core.checks.cusps import may_need_curvature
from tape.core.modes.batched import sample
from tape.core.modes.symbols import Form, Layout, Symbol, Weak
from tape.core.mutation import storage
from tape.core.tensor import Tensor, current, device_of, is_inexact, next_id, wrap
from tape.ops.arrays import as_tensor

if TYPE_CHECKING:
    from tape.compiler.export.tracing import WithoutGuards

_TRANSCENDENTAL = frozenset("exp log sin cos tanh logistic".split())
_VECTOR_LENGTH = 8


def current_loop() -> LoopTrace | None:
    """The loop that is being rolled here, unless a transform inside it must see each op."""
    trace = (frame := recording.frame()).trace
    if not isinstance(trace, LoopTrace) or frame.batching:
        return None
    return trace if all(recorder is trace.marker for recorder in frame.recorders) else None


def without_guards() -> WithoutGuards | None:
    """What stands in for a rolled loop where there is none, if the trace is for an export."""
    trace: Any = recording.frame().trace
    return trace.rolling.without_guards if hasattr(trace, "rolling") else None


class Retrace(BaseException):
    """Something has been learnt about an enclosing loop, whose body must be traced again."""

    def __init__(self, loop: Any) -> None:
        self.loop = loop


class _Marker(recording.Recorder):
    """Stands for the recorders outside, so that code which asks finds that derivatives are
    wanted."""

    def tracks(self, x: Tensor) -> bool:
        is_recording = self in recording.frame().recorders
        return is_recording and isinstance(x._array, Symbol) and is_inexact(x.dtype)

    def retain(self, value_id: int) -> bool:
        return True

    def record(self, op: Any, inputs: Any, attrs: Any, outputs: Any) -> None:
        """The loop's own code is differentiated instead."""


class Pinned(storage.Storage):
    """Memory that never moves, so that its views need no watching. See Note [Regions]."""

    __slots__ = ()

    is_pinned = True

    def __init__(self) -> None:
        super().__init__(sys.maxsize, exclusive=True)
        self.is_exported = True  # so that even a write to all of it is made in place

    def check_write(self, x: Tensor, value: Any) -> None:
        if current_loop() is None:
            x._array.backend.give_up("a transform inside it writes to an array from outside itself")

    def end_export(self, x: Tensor) -> None:
        """It stays where it is."""


class _PinnedVariable(Pinned):
    __slots__ = ()

    keeps_identity = True

    def sync(self, x: Tensor) -> None:
        if any(recorder.would_watch(x) for recorder in recording.frame().recorders):
            x._array.backend.give_up("a tape inside it watches a Variable")

    def check_write(self, x: Tensor, value: Any) -> None:
        x._array.backend.give_up("it assigns a Variable")


@dataclass(slots=True)
class Input:
    layout: Layout
    source: Any
    """A Tensor, an array or a number, or a function that gives one once the loop has been
    traced."""


class LoopTrace(Region):
    def __init__(self, outer: Any) -> None:
        super().__init__(Builder())
        self.outer, self.flags, self.rolling = outer, outer.flags, outer.rolling
        self.marker = _Marker() if recording.frame().recorders else None
        self.inputs: dict[Buffer, Input] = {}
        self.span = Buffer(INDEX, 2)
        self.aliases = aliases.Aliases()
        self.constructs: list[Any] = []
        """The loops and branches that are being traced, outermost first."""
        self.ops = 0.0
        """How many ops unrolling would have made so far."""
        self.calls = 0
        """How many ops it holds."""
        self.largest = 0
        self.needs_rolling = False
        """Whether unrolled code would have to read values into Python."""
        self.catches_errors = False
        self._frame_outside = recording.frame()
        self._needs_curvature = may_need_curvature(recording.frame())
        self._originals: list[tuple[Tensor, tuple[Any, ...]]] = []
        self._variables: dict[int, Tensor] = {}
        self._plain: dict[Any, Strided] = {}
        self._numpy_arrays: dict[Buffer, Any] = {}
        """By its buffer, each one that is older than the loop."""
        self._untracked: set[Buffer] = set()

    @contextmanager
    def entered(self) -> Iterator[None]:
        outside = recording.frame()
        inside = recording.Frame(quiet=True, sealed=outside.sealed + outside.recorders, trace=self)
        if self.marker:
            self.marker.is_open, inside = True, replace(inside, recorders=(self.marker,))
        try:
            with recording.inside(inside):
                yield
        finally:
            for x, fields in self._originals:
                x._array, x._id, x._tags, x._storage, x._spec = fields
            self._originals.clear()

    # Values from outside.

    def _outside(self) -> AbstractContextManager[Any]:
        return recording.inside(recording.Frame(quiet=True, trace=self.outer))

    def input(self, like: Layout, source: Any) -> Strided:
        self.require_native(like.dtype)
        self.inputs[buffer := Buffer(like.dtype, like.size)] = Input(like, source)
        return self.whole(buffer, like)

    def capture(self, array: Array) -> Strided:
        key = array.__array_interface__["data"], array.shape, array.strides, array.dtype
        if not self.constructs[0].knows(array):  # the body has made it, and may yet change it
            return self.input(layouts.dense_like(array), array.copy("K"))
        if key not in self._plain:
            self._plain[key] = self.input(layouts.dense_like(array), array)
        return self._plain[key]

    def _as_input(self, x: Tensor, data: Any) -> Symbol:
        if device_of(data):
            self.give_up("it works on a device")
        form = Form.WEAK if type(data) is Weak else layouts.form_of(data)
        form = Form.SCALAR if isinstance(data, np.generic) else form
        with self._outside():
            seen = sample(data)
        order = layouts.dense_order(seen.place[2].phantom if isinstance(seen, Symbol) else seen)
        home = self.input(layouts.dense(data.dtype, data.shape, order, min(form, Form.SCALAR)), x)
        with recording.inside(self._frame_outside):
            if type(x) is not Variable and not recording.is_tracked(x):
                self._untracked.add(home.buffer)
        with self.builder.at_depth(0):
            return self.symbol(home, form)

    def take_in(self, tensors: Iterable[Tensor]) -> None:
        """Give symbols of this region to the Tensors from outside."""
        for x in tensors:
            if (
                type(x) is Variable
                or self.owns(x._array)
                or (
                    type(x._array) is not np.ndarray
                    and type(x._array) in HOST_TYPES
                    and not x._tags
                )
            ):
                continue
            home: Any = Pinned()
            partners = aliases.linked_to(x, self.rolling.partners)
            if isinstance(view := x._storage, storage.View):
                window, part = view.place(x)
                if part is not None:
                    self.give_up("it uses a view of the real or imaginary parts of an array")
                self.take_in([view.base])
                data, home = window.of(view.base._array), view.base._storage
            else:
                data = self._as_input(x, x._array)
            self._originals.append((x, (x._array, x._id, x._tags, x._storage, x._spec)))
            x._array, x._id, x._tags, x._spec = data, next_id(), (), None
            x._storage = None if data.is_scalar else home
            for partner in partners:
                self.aliases.pairs.add(frozenset({self._buffer_of(x), self._buffer_of(partner)}))

    def _buffer_of(self, x: Tensor | aliases.Plain) -> Buffer:
        if isinstance(x, aliases.Plain):
            self._numpy_arrays[buffer := Buffer(BOOL, 0)] = x
            return buffer
        self.take_in([x])
        return self.array(x._array).buffer

    def _constant(self, array: Array) -> Strided:
        home = super()._constant(array)
        if len(self.builder.blocks) == 1 or self.constructs[0].knows(array):
            self._numpy_arrays[home.buffer] = array
        return home

    def shadow(self, variable: Variable) -> Tensor:
        if variable._id not in self._variables:
            with self._outside():
                data = variable._array
            shadow = self._variables[variable._id] = wrap(self._as_input(variable, data))
            shadow._storage = _PinnedVariable()
        return self._variables[variable._id]

    def may_be_tracked(self, buffer: Buffer) -> bool:
        """False only for an input from outside. A user's loop may write tracked values to one."""
        if buffer in self._untracked and self.constructs[0].site.is_ours:
            return False
        return all(home.buffer is not buffer for home in self._plain.values())

    def pin(self, x: Tensor) -> None:
        """Make an array that the body has made stay in one buffer."""
        base = storage.base_of(x)
        data, home = base._array, base._storage
        if isinstance(home, Pinned):
            if x is not base:  # a view from before
                current(x)
                x._storage = home
            return
        if isinstance(data, np.generic) or getattr(data, "is_scalar", False):
            return
        if type(home) not in (storage.Storage, type(None)) and not self.owns(data):
            self.give_up("it uses an array that may not be written")
        if home is None or not home.exclusive or not self.owns(data):
            source = self.array(data)
            order = source.order() if self.owns(data) else layouts.dense_order(data)
            copy = arrays.copied(self.builder, source, order or range(data.ndim))
            if copy._replace(buffer=source.buffer) == source:
                copy.buffer.same_as = source.buffer
            base._array, base._spec = self.symbol(copy, Form.ARRAY), None
        if home is not None:
            home.renew(exclusive=True)  # type: ignore[attr-defined]
        base._storage = Pinned()
        self.pin(x)

    # Between Python's values and scalar code.

    def tensor(self, x: Operand, form: Form) -> Any:
        """A Tensor, or a Python number if that is what it stands for and its value is known."""
        if form is Form.WEAK and isinstance(x, Value) and x.op == "constant":
            return x.attr.item()
        y = wrap(self.symbol(x, min(form, Form.SCALAR)))
        if form is Form.ARRAY:
            y._storage = Pinned()
        return number(y) if form is Form.WEAK else y

    def of(self, value: Any) -> Operand:
        """A Tensor, an array or a number, as an operand."""
        if type(value) is Size:
            return value.value
        return self.operand(current(value) if isinstance(value, Tensor) else value)

    def python_operator(self, name: str, *operands: Any) -> Any:
        self.ops += self.weight()
        values = [arrays.element(self.builder, self.of(x)) for x in operands]
        return self.tensor(python_numbers.operate(self.builder, name, values), Form.WEAK)

    def operand(self, x: Any, dtype: Any = None) -> Operand:
        found = super().operand(x, dtype)
        if not _is_visible(found):
            self.give_up(STRAY)
        if isinstance(found, Strided) and found.buffer in self.aliases.stale:
            self.give_up(aliases.WRITES_ALIAS)
        return found

    def note_list(self, target: Any, item: Any) -> None:
        """If a list is older than some loop, have that loop hold it as the rows of an array."""
        if owner := next((c for c in self.constructs if c.knows(target)), None):
            owner.note_list(target, item)
            raise Retrace(owner)

    def _prefer_vectors(self, shape: Sequence[Any]) -> None:
        """Tiny arrays are faster as scalars, unless a costly op on one would fill a vector. Then
        the whole body is traced again with loops, which fuse."""
        builder, outermost = self.builder, next(iter(self.constructs), None)
        lengths = [n for n in shape if type(n) is int]
        if any(_VECTOR_LENGTH <= n <= builder.longest_unrolled for n in lengths):
            builder.longest_unrolled = _VECTOR_LENGTH - 1
            if getattr(outermost, "is_loop", False):
                raise Retrace(outermost)

    def weight(self) -> float:
        """How often the code that is being traced runs."""
        return self.constructs[-1].weight if self.constructs else 1.0

    def run(self, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        frame = recording.frame()
        if self.marker and self.marker not in frame.recorders + frame.sealed:
            self.give_up("it pauses recording")
        if name in _TRANSCENDENTAL:
            self._prefer_vectors(operands[0].shape)
        self.ops, self.calls = self.ops + self.weight(), self.calls + 1
        result = super().run(name, operands, attrs)
        if name == "update" or name == "update_add":
            self.aliases.note_write(self.array(operands[0]).buffer)
        elif isinstance(result, Symbol) and type(result.size) is int and name != "getitem":
            self.largest = max(self.largest, result.size)
        if name in ("absolute", "fabs", "hypot") and is_inexact(result.dtype):
            self.avoids_cusp(wrap(result))
        return result

    def rewritten(self, f: Any) -> Any:
        return self.rolling.rewritten(f)

    def avoids_cusp(self, length: Tensor) -> bool:
        """Where curvature may be wanted, a length of zero sends the loop back to be unrolled."""
        if self._needs_curvature or may_need_curvature(recording.frame()):
            x, failure = self.array(length._array), Failure("a norm or an `abs` in it is zero")
            for index in arrays.points(self.builder, x.shape, parallel=False):
                is_positive = self.builder.cast(arrays.element(self.builder, x, index), BOOL)
                self.builder.check(is_positive, failure)
        return True

    def custom_rule(self, op: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if self.marker in recording.frame().recorders:
            if current_loop() is None:
                self.give_up("a transform inside it calls a custom_gradient function")
            custom_rules.trace_rule(self, op, inputs, outputs)

    # The finished loop.

    def program(self, running: Buffer | None, results: Sequence[Buffer]) -> Program:
        body = self.builder.blocks[0]
        written = written_in(body.statements)
        outputs = [buffer for buffer in self.inputs if buffer in written or buffer in results]
        drop_copies(body)
        body = simplified(body, outputs)
        fuse(body)
        body = simplified(body, outputs)
        used = {b for s in walk(body.statements) for b in (*reads(s), *writes(s))}
        inputs = [buffer for buffer in self.inputs if buffer in used or buffer in outputs]
        return Program(body, self.span, running, inputs, outputs)

    def call(
        self, program: Program, count: Any, site: Any, keep: Sequence[Buffer]
    ) -> dict[Buffer, Any]:
        """Run the loop as an op, outside the region, and return the outputs that are to be kept.

        The others are arrays that it has written to, and are stored there.
        """
        given = [self.inputs[buffer] for buffer in program.inputs]
        self.rolling.has_begun = True
        sources = [x.source() if callable(x.source) else x.source for x in given]
        for x in sources:
            if isinstance(x, Tensor):
                current(x)
        is_tracked = [isinstance(x, Tensor) and recording.is_tracked(x) for x in sources]
        position, wanted = {b: k for k, b in enumerate(program.inputs)}, program.outputs
        program, probed = probes.with_probes(program, list(compress(program.inputs, is_tracked)))
        for k in map(position.__getitem__, probed.values()):
            given, is_tracked = [*given, given[k]], [*is_tracked, False]
            sources.append(probes.direction_for(storage.constant(sources[k]), k))
        computed = [
            tracked and not _is_source(x) for x, tracked in zip(sources, is_tracked, strict=True)
        ]
        loop = RolledLoop(program, [x.layout for x in given], computed, site)
        loop.catches_errors = self.catches_errors
        active = Activity(program.body, loop.chosen(is_tracked)).shadows
        if custom_rules.uses_tracked_closure(program.body, active):
            raise Unroll(site, "a custom_gradient function in it closes over a tracked value")
        found = dict(zip(wanted, rolled_loop(count, *sources, loop=loop), strict=False))
        results = {}
        for buffer, y in found.items():
            y = (
                as_tensor(y)
                if buffer in active or not isinstance(y, Tensor)
                else storage.constant(y)
            )
            if buffer in keep:
                results[buffer] = y
            else:
                self.inputs[buffer].source[...] = y
        self._note_aliases(results)
        self.rolling.note_rolled(loop)
        return results

    def _note_aliases(self, results: Mapping[Buffer, Tensor]) -> None:
        """Hand the pairs on to the code after the loop."""
        sources = {buffer: x.source for buffer, x in self.inputs.items()} | dict(results)
        outside: dict[Buffer, Any] = {b: x for b, x in sources.items() if isinstance(x, Tensor)}
        for buffer in self._numpy_arrays.keys() & set().union(
            *self.aliases.pairs, self.aliases.stale
        ):
            x = self._numpy_arrays[buffer]
            outside[buffer] = x if type(x) is aliases.Plain else aliases.Plain(x)
        for pair in self.aliases.pairs:
            if pair <= outside.keys():
                for a, b in permutations(pair) if len(pair) > 1 else [[*pair] * 2]:
                    aliases.link(outside[a], outside[b])
        for buffer in self.aliases.stale & outside.keys():
            aliases.make_stale(outside[buffer])


def _is_visible(x: Operand) -> bool:
    """Whether the blocks in which it was made are still being traced."""
    if isinstance(x, Value):
        return all(value.block and value.block.is_open for value in placed([x]))
    return aliases.lasts(x.buffer) and all(map(_is_visible, (x.offset, *x.shape)))


def _is_source(x: Tensor) -> bool:
    return all(x._id in r.leaves or not r.tracks(x) for r in recording.frame().recorders)
