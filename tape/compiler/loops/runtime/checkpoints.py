"""Running a loop for its gradient, in bounded memory.

The forward pass pushes for as long as its stacks promise to stay within a budget. Past that it goes
on without pushing, and keeps the loop's state every so often. On the way back each stretch between
two such checkpoints is run again, by the same method, so a very long loop gets several levels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tape.backends import Array
from tape.compiler.loops.derivatives.stacks import Stack
from tape.compiler.loops.ir.statements import Buffer, Program
from tape.compiler.loops.runtime.kernels import BoundKernel, Memory

BUDGET = 160 << 20
"""The most bytes on a loop's stacks, and the most in each level of its checkpoints."""

STRETCH = 12 << 20
"""The bytes that a stretch should push, if there is a choice. These stay in the cache."""

_LEAST_BUDGET = 1 << 20

State = Sequence[Array]


@dataclass(slots=True)
class Recording:
    """Iterations that have been run: pieces that are on the stacks, or else checkpoints."""

    stop: int
    pieces: list[tuple[int, int]] = field(default_factory=list)
    checkpoints: list[tuple[int, State]] = field(default_factory=list)


class Sweeps:
    """The passes of one call over one loop.

    Args:
        state: The buffers that carry something from one iteration to the next.
        plain: Gives the kernel that pushes nothing, which is compiled only if it is needed.
        most_states: If given, the budget is the size of this many states.
    """

    def __init__(
        self,
        program: Program,
        memory: Memory,
        state: Sequence[Buffer],
        stacks: Sequence[Stack],
        plain: Callable[[], BoundKernel],
        pushing: BoundKernel,
        most_states: int | None,
    ) -> None:
        self.span, self.plain, self.pushing = memory[program.span], plain, pushing
        self.running = None if program.running is None else memory[program.running]
        self.state = [memory[buffer] for buffer in state]
        self.tops = [(memory[stack.top], stack.items.dtype.itemsize) for stack in stacks]
        self.state_size = max(sum(array.nbytes for array in self.state), 1)
        self.budget = BUDGET
        if most_states is not None:
            self.budget = min(max(most_states * self.state_size, _LEAST_BUDGET), BUDGET)

    def _run(self, kernel: BoundKernel, start: int, stop: int) -> None:
        self.span[0], self.span[1] = start, stop
        kernel()

    def _goes_on(self, at: int, stop: int) -> bool:
        return at < stop and (self.running is None or bool(self.running[0]))

    def forward(self, start: int, stop: int, first: State) -> Recording:
        """Run from `start`, where the state is `first`, as it is now."""
        for top, _ in self.tops:
            top[0] = 0
        recording, at, length = Recording(stop), start, 1 if self.tops else stop
        while self._goes_on(at, stop):
            recording.pieces.append((at, at := min(at + length, stop)))
            self._run(self.pushing, *recording.pieces[-1])
            used = sum(int(top[0]) * itemsize for top, itemsize in self.tops)
            each = max(used / (at - start), 1e-9)
            length = min(15 * (at - start), int((self.budget - used) / each))
            will_overflow = self.running is None and each * (stop - start) > self.budget
            is_doomed = will_overflow and used > self.budget >> 6
            if (length < 1 or is_doomed) and self._goes_on(at, stop):
                return self._with_checkpoints([(start, first)], at, stop, each)
        return recording

    def _with_checkpoints(
        self, kept: list[tuple[int, State]], at: int, stop: int, each: float
    ) -> Recording:
        most = max(self.budget // self.state_size, 4)
        length = max(int(min(STRETCH, self.budget * 3 // 4) / each), 1)
        if self.running is None:
            length = max(length, math.ceil((stop - at) / (most - 1)))
        while self._goes_on(at, stop):
            if len(kept) >= most:
                kept, length = kept[::2], 2 * length
            kept.append((at, [array.copy() for array in self.state]))
            self._run(self.plain(), at, at := min(at + length, stop))
        return Recording(at, checkpoints=kept)

    def backward(self, recording: Recording, reverse: BoundKernel) -> None:
        for piece in reversed(recording.pieces):
            self._run(reverse, *piece)
        stop = recording.stop
        while recording.checkpoints:
            start, first = recording.checkpoints.pop()
            for array, saved in zip(self.state, first, strict=True):
                array[...] = saved
            self.backward(self.forward(start, stop, first), reverse)
            stop = start
