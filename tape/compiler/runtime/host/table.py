"""Steps as the table of 64-bit words that `runtime.c` runs.

A *call list* is what one call of the runtime does:

    where its steps end, the number of its patches
    for each step: the kernel's address, whether it flushes subnormals, the number of its words,
        and those words
    for each patch: a word of the call list, an array of the call, an offset in bytes

A kernel's words are addresses and numbers. Addresses in the arena are filled in once for each
arena, and those in a call's own inputs and outputs by the patches. A tiled loop is a step whose
kernel is `run_tiled_loop`. A call list ends before each step that Python must run, and after enough
work that Ctrl-C should be checked for.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tape.backends import HOST, Array
from tape.backends.native import pool
from tape.compiler.ir.nodes import DATA, NUMBER, Node, as_word, itemsize
from tape.compiler.passes.arena import MemoryPlan
from tape.compiler.passes.kernels import Step
from tape.compiler.passes.tiling import TiledLoop

_CALL_LIST_WORK = 1 << 30

Link = Callable[[Any, bool], tuple[int, list[int]]]
"""The address of a kernel, tiled or not, and the numbers that follow its operands."""


class Table:
    def __init__(
        self,
        order: Sequence[Step | TiledLoop],
        memory: MemoryPlan,
        slots: Mapping[Node, int],
        link: Link,
    ) -> None:
        self._memory, self._slots, self._link = memory, slots, link
        self._words: list[int] = []
        self._in_arena: list[int] = []
        self._patches: list[int] = []
        self._start: int | None = None
        self._bits: dict[Node, int] = {}
        self.constants: list[Array] = []
        self.parts: list[int | Step] = []
        """Where each call list starts, in bytes, and between them the steps that Python runs."""
        work = 0
        for item in order:
            if type(item) is Step and type(item.kernel) is Node:
                self._close()
                self.parts.append(item)
                continue
            if work > _CALL_LIST_WORK:
                work = self._close()
            self._open()
            if isinstance(item, TiledLoop):
                self._tiled_loop(item)
                work += sum(step.kernel.work for step in item.steps)
            else:
                address, numbers = link(item.kernel, False)
                self._words += address, item.flushes, len(item.operands) + len(numbers)
                self._operands(item)
                self._words += numbers
                work += item.kernel.work
        self._close()
        self.words, self.in_arena = np.array(self._words, np.int64), np.array(self._in_arena, int)
        del self._words, self._in_arena, self._bits, self._memory, self._slots, self._link

    def for_arena(self, arena: Array) -> Array:
        words = self.words.copy()
        words[self.in_arena] += HOST.address(arena)
        return words

    def _open(self) -> None:
        if self._start is None:
            self._start = len(self._words)
            self.parts.append(8 * self._start)
            self._words += 0, 0

    def _close(self) -> int:
        if (start := self._start) is not None:
            self._words[start : start + 2] = len(self._words) - start, len(self._patches) // 3
            self._words += self._patches
        self._start, self._patches = None, []
        return 0

    def _operands(self, step: Step) -> None:
        words, offsets, bits = self._words, self._memory.offsets, self._bits
        for node, offset in step.operands:
            if node.kind is NUMBER:
                words.append(bits.get(node) or bits.setdefault(node, as_word(node)))
                continue
            owner, shift = node.root or node, offset and offset * itemsize(node.dtype)
            if (start := offsets.get(owner)) is not None:
                self._in_arena.append(len(words))
                words.append(start + shift)
            elif owner.kind is DATA:
                if owner not in bits:
                    self.constants.append(owner.attr)
                    bits[owner] = HOST.address(owner.attr)
                words.append(bits[owner] + shift)
            else:
                self._patches += len(words) - (self._start or 0), self._slots[owner], shift
                words.append(0)

    def _tiled_loop(self, loop: TiledLoop) -> None:
        words = self._words
        words += self._link(TiledLoop, False)[0], False, 0
        start = len(words)
        words += pool.address(), loop.threads, loop.tasks, loop.units, loop.tile, len(loop.steps)
        for step in loop.steps:
            address, numbers = self._link(step.kernel, True)
            words += address, step.flushes, step.kernel.extent // loop.units
            words.append(len(step.operands) + len(numbers))
            self._operands(step)
            owners, zeros = [node.root or node for node, _ in step.operands], [0] * len(numbers)
            words += numbers + [self._memory.task_bytes.get(x, 0) for x in owners] + zeros
            words += [x.nbytes // loop.units if x in loop.local else 0 for x in owners] + zeros
        words[start - 1] = len(words) - start
