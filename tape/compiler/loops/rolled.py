"""A rolled loop as a function of arrays, with its gradient and its tangent."""

from __future__ import annotations

import itertools
import math
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tape.backends import Array
from tape.backends.native.toolchain import NoCompilerError
from tape.compiler.ir.graph import Unroll, Untraceable
from tape.compiler.loops.derivatives.rules import Activity, discarded
from tape.compiler.loops.derivatives.stacks import Gradient
from tape.compiler.loops.derivatives.tangent import tangent_of
from tape.compiler.loops.ir.statements import INDEX, Buffer, Callback, Program, reads, walk
from tape.compiler.loops.passes.batching import batched
from tape.compiler.loops.passes.inlining import may_be_inlined
from tape.compiler.loops.runtime.checkpoints import Recording, Sweeps
from tape.compiler.loops.runtime.kernels import BoundKernel, Kernel, Memory, Stopped, source_of
from tape.compiler.loops.runtime.source import Source
from tape.compiler.trace import layouts
from tape.core import recording
from tape.core.modes.symbols import Form, Layout
from tape.core.mutation.window import axis_order
from tape.state.running import unfollowed

_TICKET = layouts.dense(INDEX, (), None, Form.SCALAR)
_tickets = itertools.count(1)


class _Pending(NamedTuple):
    """A forward pass whose stacks wait for the reverse one."""

    ticket: int
    passes: Passes
    memory: Memory
    recording: Recording


class RolledLoop:
    """Its operands are the trip count and the program's inputs.

    Its results are the outputs and a ticket. The gradient is a pure function of the same operands,
    but with the ticket of the latest run in this thread it need not run the forward pass again.

    Args:
        inputs: The layout of each input.
        computed: Whether each input's gradient goes on through other ops, and so needs its mask.
        site: The loop in the user's code.
    """

    def __init__(
        self, program: Program, inputs: Sequence[Layout], computed: Sequence[bool], site: Any
    ) -> None:
        self.program, self.inputs, self.computed, self.site = program, inputs, computed, site
        self.layout_of = dict(zip(program.inputs, inputs, strict=True))
        self.layouts = [*[self.layout_of[buffer] for buffer in program.outputs], _TICKET]
        read = {buffer for s in walk(program.body.statements) for buffer in reads(s)}
        self.state = [buffer for buffer in program.outputs if buffer in read]
        self.expected: LoopGradient | None = None
        """The gradient for which the forward pass should push."""
        self.catches_errors = False
        """Whether its code has a `try`, so that an error need not end the call."""
        self.idle: list[Memory] = []
        self.local = threading.local()
        self._gradients: dict[Any, LoopGradient] = {}
        self._tangents: dict[Any, tuple[RolledLoop, Activity]] = {}
        self._batched: dict[Any, RolledLoop] = {}

    def __repr__(self) -> str:
        """Equal for two loops that compute the same, which is how traces are compared."""
        constants = [b.constant.tobytes() for b in self.source.buffers if b.constant is not None]
        return f"<loop {zlib.crc32(b''.join([self.source.code.encode(), *constants]))}>"

    @cached_property
    def source(self) -> Source:
        return source_of(self.program.body, self.program.outputs)

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel.build([self.source])[0]

    def describe_callbacks(self) -> str:
        """For `explain`."""
        slow = [s for s in walk(self.program.body.statements) if not may_be_inlined(s)]
        names = sorted({s.name for s in slow if type(s) is Callback and s.outputs and not s.rule})
        return f"; it calls back into Python for {', '.join(names)}" if names else ""

    def describe_saving(self) -> str:
        """For `explain`."""
        if self.expected is None:
            return ""
        saved = self.expected.passes.gradient.saved
        parts = [f"{math.ceil(size):,} bytes of {what}" for what, size in saved.items()]
        if not parts:
            return "; its gradient saves nothing"
        return f"; each step saves about {' and '.join(parts)} for its gradient"

    def chosen(self, flags: Sequence[bool]) -> list[Buffer]:
        return list(itertools.compress(self.program.inputs, flags))

    def gradient(self, needs: tuple[bool, ...], seeded: tuple[bool, ...]) -> LoopGradient:
        """For the inputs that `needs` marks, from the gradients of the outputs that `seeded`
        does."""
        if (needs, seeded) not in self._gradients:
            with unfollowed():
                self._gradients[needs, seeded] = LoopGradient(self, needs, seeded)
        return self._gradients[needs, seeded]

    def tangent(self, moving: tuple[bool, ...]) -> tuple[RolledLoop, Activity]:
        if moving not in self._tangents:
            if any(type(s) is Callback and s.rule for s in walk(self.program.body.statements)):
                raise Unroll(self.site, "it needs the derivative of a custom_gradient pullback")
            activity = Activity(self.program.body, self.chosen(moving))
            added = [self.layout_of[b] for b in self.program.inputs if b in activity.shadows]
            computed = [*self.computed, *[False] * len(added)]
            with unfollowed():
                program = tangent_of(self.program, activity)
            loop = self._derived(program, [*self.inputs, *added], computed)
            self._tangents[moving] = loop, activity
        return self._tangents[moving]

    def batched(self, mapped: tuple[bool, ...], size: int) -> RolledLoop:
        """For `size` examples of the inputs that `mapped` marks. See `passes/batching.py`."""
        if (mapped, size) not in self._batched:
            with unfollowed():
                program = batched(self.program, self.chosen(mapped), size)
            pairs = zip([*self.inputs, _TICKET], [*mapped, True], strict=True)
            inputs = [_stacked(like, size) if is_mapped else like for like, is_mapped in pairs]
            self._batched[mapped, size] = self._derived(program, inputs, [*self.computed, False])
        return self._batched[mapped, size]

    def _derived(
        self, program: Program, inputs: Sequence[Layout], computed: Sequence[bool]
    ) -> RolledLoop:
        loop = RolledLoop(program, inputs, computed, self.site)
        loop.catches_errors = self.catches_errors
        return loop

    def __call__(self, count: int, *inputs: Any) -> tuple[Array, ...]:
        self.release_pending()
        with self.running():
            memory = self.bind(inputs)
            ticket = next(_tickets)
            if self.expected is None:
                memory[self.program.span][...] = 0, count
                self.kernel.bound_to(memory)()
            else:
                passes = self.expected.passes
                done = passes.forward(memory, int(count), inputs)
                self.local.pending = _Pending(ticket, passes, memory, done)
        results = [_shaped(memory[b].copy(), self.layout_of[b]) for b in self.program.outputs]
        if self.expected is None:
            self.release(memory)
        return *results, np.int64(ticket)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with (
                recording.inside(recording.Frame(quiet=True)),
                np.errstate(all="ignore"),
                unfollowed(),
            ):
                yield
        except Stopped as stopped:
            if reason := stopped.failure.reason or "it catches an error" * self.catches_errors:
                raise Unroll(self.site, reason) from None
            raise Untraceable("") from None
        except NoCompilerError as error:
            raise Unroll(self.site, str(error)) from None

    def bind(self, inputs: Sequence[Any], memory: Memory | None = None) -> Memory:
        """Memory for a new run from these inputs. A run that is under way only learns where they
        are."""
        is_new = memory is None
        if memory is None:
            try:
                memory = self.idle.pop()
            except IndexError:
                memory = Memory()
        for buffer, x in zip(self.program.inputs, inputs, strict=True):
            if buffer not in self.program.outputs:
                memory[buffer] = flat(x, self.layout_of[buffer])
            elif is_new:
                memory[buffer][...] = flat(x, self.layout_of[buffer])
        return memory

    def release(self, memory: Memory) -> None:
        for buffer in self.program.inputs:
            if buffer not in self.program.outputs:
                del memory[buffer]
        self.idle.append(memory)

    def take_pending(self) -> _Pending | None:
        pending: _Pending | None = vars(self.local).pop("pending", None)
        return pending

    def release_pending(self) -> None:
        if pending := self.take_pending():
            self.release(pending.memory)


class Passes:
    """The compiled forward and reverse passes of one gradient."""

    def __init__(self, loop: RolledLoop, needs: Sequence[Buffer], careful: bool) -> None:
        self.loop, self.careful = loop, careful
        self.marked = set(loop.chosen(loop.computed))
        self.gradient = gradient = Gradient(loop.program, needs, self.marked, careful)
        lasting = [shadow for shadow in gradient.shadows.values() if shadow.block is None]
        is_single = all(shadow.dtype.char in "fF" for shadow in gradient.shadows.values())
        self.sources = [
            source_of(gradient.forward, [*loop.program.outputs, *gradient.kept]),
            source_of(gradient.reverse, [*lasting, *gradient.kept], flushes=is_single),
        ]
        used = {*self.sources[1].buffers, *gradient.results}
        self.shadows_in_use = {b: g for b, g in gradient.shadows.items() if g in used}

    @cached_property
    def kernels(self) -> list[Kernel]:
        return Kernel.build(self.sources)

    def _sweeps(self, memory: Memory) -> Sweeps:
        loop, bound = self.loop, list[BoundKernel]()

        def plain() -> BoundKernel:
            bound[:] = bound or [loop.kernel.bound_to(memory)]
            return bound[0]

        pushing = self.kernels[0].bound_to(memory)
        stacks, most = self.gradient.stacks, getattr(loop.site, "most_states", None)
        return Sweeps(loop.program, memory, loop.state, stacks, plain, pushing, most)

    def _first_state(self, inputs: Sequence[Any]) -> list[Array]:
        given = dict(zip(self.loop.program.inputs, inputs, strict=True))
        return [flat(given[buffer], self.loop.layout_of[buffer]) for buffer in self.loop.state]

    def forward(self, memory: Memory, count: int, inputs: Sequence[Any]) -> Recording:
        return self._sweeps(memory).forward(0, count, self._first_state(inputs))

    def backward(
        self, memory: Memory, done: Recording, inputs: Sequence[Any], seeds: dict[Buffer, Array]
    ) -> list[Array]:
        for buffer, shadow in self.shadows_in_use.items():
            memory[shadow][...] = seeds.get(buffer, discarded(buffer.dtype))
        if done.checkpoints:  # the inputs may have moved since
            done.checkpoints[0] = 0, self._first_state(inputs)
        self._sweeps(memory).backward(done, self.kernels[1].bound_to(memory))
        return [memory[shadow] for shadow in self.gradient.results]


class LoopGradient:
    """Its operands are the loop's ticket, the loop's operands, and then the seeds."""

    def __init__(self, loop: RolledLoop, needs: tuple[bool, ...], seeded: tuple[bool, ...]) -> None:
        self.loop, self.needs, self.seeded = loop, needs, seeded
        self.wanted = loop.chosen(needs)
        self.layouts = [loop.layout_of[buffer] for buffer in self.wanted]
        self.passes = Passes(loop, self.wanted, careful=False)

    def __repr__(self) -> str:
        return f"<gradient {self.needs} {self.seeded} of {self.loop}>"

    def __call__(self, ticket: int, count: int, *operands: Any) -> tuple[Array, ...]:
        loop, passes = self.loop, self.passes
        inputs, given = operands[: len(loop.inputs)], operands[len(loop.inputs) :]
        outputs = itertools.compress(loop.program.outputs, self.seeded)
        seeds = {b: flat(g, loop.layout_of[b]) for b, g in zip(outputs, given, strict=True)}
        pending = loop.take_pending()
        with loop.running():
            if pending and pending.ticket == ticket and pending.passes is passes:
                memory, done = loop.bind(inputs, pending.memory), pending.recording
            else:
                if pending:
                    loop.release(pending.memory)
                memory = loop.bind(inputs)
                done = passes.forward(memory, int(count), inputs)
            found = passes.backward(memory, done, inputs, seeds)
        is_doubtful = not passes.careful and any(
            _is_doubtful(g, buffer in passes.marked)
            for g, buffer in zip(found, self.wanted, strict=True)
        )
        results = tuple(
            [_shaped(g.copy(), like) for g, like in zip(found, self.layouts, strict=True)]
        )
        loop.release(memory)
        if is_doubtful:  # see Note [Discarded derivatives]
            self.passes = Passes(loop, self.wanted, careful=True)
            loop.idle.clear()
            return self(0, count, *operands)
        return results


def _is_doubtful(g: Array, needs_mask: bool) -> bool:
    """Whether it has a NaN, or a zero that may stand for an element which was read and
    discarded."""
    if np.isnan(g.sum()):
        return True
    return needs_mask and not g.all() and bool(((g == 0) & ~np.signbit(g.real)).any())


def flat(x: Any, like: Layout) -> Array:
    """The elements of an array or a number, in the order of a layout's memory."""
    x = np.asarray(x, like.dtype)
    x = x.transpose(axis_order(like.phantom)) if x.ndim > 1 else x
    return np.require(x, requirements=["C", "A"]).reshape(-1)


def _stacked(like: Layout, size: int) -> Layout:
    order = (0, *[axis + 1 for axis in axis_order(like.phantom)])
    return layouts.dense(like.dtype, (size, *like.shape), order)


def _shaped(elements: Array, like: Layout) -> Array:
    x = layouts.view_of(elements, 0, like)
    return x[()] if like.form else x
