"""A rolled loop and its gradient as call lists, with no Python between their parts.

Running a loop from Python takes about 100 microseconds a pass, which is more than a short loop
itself takes. So the copies in and out, and the loop's kernel, are first tried as a call list (see
`table.py`). If a check fails, a stack grows large or the gradient is in doubt, the list stops, and
the host step runs the pass from the start. A loop never writes to its operands, so that is safe.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from tape.backends import HOST, Array
from tape.backends.native.toolchain import Library, NoCompilerError
from tape.compiler.loops.derivatives.rules import discarded
from tape.compiler.loops.ir.statements import INDEX, Buffer
from tape.compiler.loops.rolled import LoopGradient, Passes, RolledLoop
from tape.compiler.loops.runtime.kernels import Kernel, Memory
from tape.compiler.runtime.host.host_steps import HostStep

_RUN = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)
_MOST_BYTES = 4 << 20
"""Of the loop's own buffers. With more, Python's share of the time does not matter."""

Run = Callable[[Sequence[Array]], Any]


class _Late(NamedTuple):
    """An address in one of the arrays of a call."""

    slot: int
    offset: int


class _Unsuitable(Exception):  # noqa: N818 (it is no error)
    pass


class _CallList:
    """The steps of one pass, on the operands and results of its host step."""

    def __init__(self, step: HostStep, arena: Array, runtime: Library, memory: Memory) -> None:
        self._runtime, self._memory = runtime, memory
        self._words, self._patches, self._held = [0, 0], list[int](), list[Array]()
        places = iter([self._address(arena, *location[:2]) for location in step.locations])
        self.operands = [next(places) if type(x) is tuple else x for x in step.call.operands]
        self._is_place = [type(x) is tuple for x in step.call.operands]
        self.results = list(places)
        self._read_in_place: dict[Buffer, int | _Late] = {}

    @staticmethod
    def _address(arena: Array, memory: Any, offset: int) -> int | _Late:
        if type(memory) is int:
            return _Late(memory, offset)
        return HOST.address(arena if memory is None else memory) + offset

    def operand(self, position: int, dtype: Any) -> int | _Late:
        """Its address. A number is given a home."""
        if self._is_place[position]:
            return self.operands[position]
        self._held.append(np.array(self.operands[position], dtype))
        return HOST.address(self._held[-1])

    def home(self, buffer: Buffer) -> int | _Late:
        return self._read_in_place.get(buffer) or HOST.address(self._memory[buffer])

    def add(self, kernel: str, *words: int | _Late) -> None:
        self._words += self._runtime.address(kernel), False, len(words)
        for word in words:
            if isinstance(word, _Late):
                self._patches += len(self._words), *word
            self._words.append(0 if isinstance(word, _Late) else word)

    def copy(self, target: int | _Late, source: int | _Late, like: Buffer) -> None:
        self.add("copy_bytes", target, source, like.size * like.dtype.itemsize)

    def fill(self, buffer: Buffer, number: Any) -> None:
        self._held.append(np.full(buffer.size, number, buffer.dtype))
        self.copy(self.home(buffer), HOST.address(self._held[-1]), buffer)

    def bind(self, loop: RolledLoop, first: int, is_new: bool) -> None:
        """As `RolledLoop.bind`, for the operands from `first` on."""
        for position, buffer in enumerate(loop.program.inputs, first):
            if buffer not in loop.program.outputs:
                self._read_in_place[buffer] = self.operand(position, buffer.dtype)
            elif is_new:
                self.copy(self.home(buffer), self.operand(position, buffer.dtype), buffer)

    def run(self, kernel: Kernel) -> None:
        buffers = kernel.source.buffers
        own = [b for b in buffers if b not in self._read_in_place and b.constant is None]
        if kernel.source.callbacks or sum(b.size * b.dtype.itemsize for b in own) > _MOST_BYTES:
            raise _Unsuitable
        self.add("run_rolled_loop", kernel.address, *map(self.home, buffers))

    def deliver(self, buffers: Iterable[Buffer]) -> None:
        for result, buffer in zip(self.results, buffers, strict=False):
            self.copy(result, self.home(buffer), buffer)

    def finish(self) -> Run:
        self._words[:2] = len(self._words), len(self._patches) // 3
        self._held.append(words := np.array(self._words + self._patches, np.int64))
        run = partial(_RUN(self._runtime.address("run_call_list")), HOST.address(words))
        vars(run)["owner"] = self
        return run


class ShortLoop:
    """One run of a loop in a program, and its gradient if the program takes that."""

    def __init__(
        self, forward: HostStep, backward: HostStep | None, arena: Array, runtime: Library
    ) -> None:
        self._steps, self._arena, self._runtime = (forward, backward), arena, runtime
        self._loop: RolledLoop = forward.call.attrs["loop"]
        self._gradient: LoopGradient | None = backward.call.attrs["loop"] if backward else None
        self._in_python = [step.bound_to(arena) for step in self._steps if step]
        self._has_pushed = False
        self._lists: list[Run] = []
        self._prepare()

    def forward(self, arrays: Sequence[Array]) -> None:
        if self._gradient and self._gradient.passes is not self._passes:  # they are careful now
            self._prepare()
        failed = self._lists[0](arrays) if self._lists and self._is_self_contained() else 1
        self._has_pushed = not failed
        if failed < 0:  # the stacks have outgrown this way of running it
            self._lists = []
        if failed:
            self._in_python[0](arrays)

    def backward(self, arrays: Sequence[Array]) -> None:
        if not self._has_pushed or self._lists[1](arrays):
            self._in_python[1](arrays)

    def _is_self_contained(self) -> bool:
        """A gradient in another program finds the stacks only if the loop itself keeps them."""
        return self._gradient is not None or self._loop.expected is None

    def _prepare(self) -> None:
        self._passes = self._gradient.passes if self._gradient else None
        memory = Memory()
        try:
            self._lists = [self._forward(self._passes, memory)] if self._is_self_contained() else []
            if self._gradient:
                self._lists.append(self._backward(self._gradient, memory))
        except (_Unsuitable, NoCompilerError):
            self._lists = []

    def _forward(self, passes: Passes | None, memory: Memory) -> Run:
        loop, calls = self._loop, _CallList(self._steps[0], self._arena, self._runtime, memory)
        one = Buffer(INDEX, 1)
        calls.bind(loop, 1, is_new=True)
        calls.copy(HOST.address(memory[loop.program.span][1:]), calls.operand(0, INDEX), one)
        for stack in passes.gradient.stacks if passes else ():
            calls.fill(stack.top, 0)
        calls.run(passes.kernels[0] if passes else loop.kernel)
        calls.deliver([*loop.program.outputs, one])  # no run in Python has the ticket 0
        return calls.finish()

    def _backward(self, gradient: LoopGradient, memory: Memory) -> Run:
        assert self._steps[1] is not None
        loop, passes = self._loop, gradient.passes
        calls = _CallList(self._steps[1], self._arena, self._runtime, memory)
        calls.bind(loop, 2, is_new=False)
        seeded = compress(loop.program.outputs, gradient.seeded)
        seeds = {buffer: k for k, buffer in enumerate(seeded, 2 + len(loop.inputs))}
        for buffer, shadow in passes.shadows_in_use.items():
            if buffer in seeds:
                calls.copy(calls.home(shadow), calls.operand(seeds[buffer], shadow.dtype), shadow)
            elif shadow.size * shadow.dtype.itemsize > _MOST_BYTES:
                raise _Unsuitable
            else:
                calls.fill(shadow, discarded(shadow.dtype))
        calls.run(passes.kernels[1])
        for buffer, g in zip(gradient.wanted, passes.gradient.results, strict=True):
            if not passes.careful:
                if g.dtype.kind != "f":
                    raise _Unsuitable
                check = f"is_doubtful_f{g.dtype.itemsize}"
                calls.add(check, calls.home(g), g.size, buffer in passes.marked)
        calls.deliver(passes.gradient.results)
        return calls.finish()


def bound_steps(steps: Sequence[HostStep], arena: Array, runtime: Library) -> dict[HostStep, Run]:
    """Each of a program's host steps as a function of a call's arrays."""
    bound: dict[HostStep, Run] = {}
    gradients = [step for step in steps if step.call.name == "rolled_loop_gradient"]
    for step in steps:
        if step.call.name == "rolled_loop":
            backward = next((g for g in gradients if _is_gradient_of(g, step)), None)
            loop = ShortLoop(step, backward, arena, runtime)
            bound |= {step: loop.forward, **({backward: loop.backward} if backward else {})}
    return {step: bound.get(step) or step.bound_to(arena) for step in steps}


def _is_gradient_of(gradient: HostStep, loop: HostStep) -> bool:
    ticket = gradient.call.operands[0]
    is_ours = type(ticket) is tuple and ticket[0] == loop.call.results[-1]
    return is_ours and gradient.call.attrs["loop"].loop is loop.call.attrs["loop"]
