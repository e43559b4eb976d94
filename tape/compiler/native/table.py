"""Steps as the table of 64-bit words that `runtime.c` runs.

A *stretch* is what one call of the runtime does:

    where its steps end, the number of its patches
    for each step: the kernel's address, the number of its words, those words
    for each patch: a word of the stretch, an array of the call, an offset in bytes

A kernel's words are addresses and numbers. Addresses in the arena are filled in once for each
arena, and those in a call's own inputs and outputs by the patches. A band is a step whose kernel is
`run_band`. Stretches end at each call that Python must run, and often enough to hear Ctrl-C.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tape.backends import HOST, Array
from tape.backends.native import blas
from tape.compiler.arena import Plan
from tape.compiler.bands import Band
from tape.compiler.kernels import Step
from tape.compiler.nodes import DATA, NUMBER, Node, as_word, itemsize

_STRETCH_WORK = 1 << 30

Link = Callable[[Any, bool], tuple[int, list[int]]]
"""The address of a kernel, tiled or not, and the numbers that follow its operands."""


class Table:
    def __init__(
        self, order: Sequence[Step | Band], plan: Plan, slots: Mapping[Node, int], link: Link
    ) -> None:
        self._plan, self._slots, self._link = plan, slots, link
        self._words: list[int] = []
        self._in_arena: list[int] = []
        self._patches: list[int] = []
        self._start: int | None = None
        self._bits: dict[Node, int] = {}
        self.constants: list[Array] = []
        self.parts: list[int | Step] = []
        """Where each stretch starts, in bytes, and between them the steps that Python runs."""
        work = 0
        for item in order:
            if type(item) is Step and type(item.kernel) is Node:
                self._close()
                self.parts.append(item)
                continue
            if work > _STRETCH_WORK:
                work = self._close()
            self._open()
            if isinstance(item, Band):
                self._band(item)
                work += sum(step.kernel.work for step in item.steps)
            else:
                address, numbers = link(item.kernel, False)
                self._words += address, len(item.operands) + len(numbers)
                self._operands(item)
                self._words += numbers
                work += item.kernel.work
        self._close()
        self.words, self.in_arena = np.array(self._words, np.int64), np.array(self._in_arena, int)
        del self._words, self._in_arena, self._bits, self._plan, self._slots, self._link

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
        words, offsets, bits = self._words, self._plan.offsets, self._bits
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

    def _band(self, band: Band) -> None:
        words, found = self._words, blas.find()
        words += self._link(Band, False)[0], 0
        start = len(words)
        words += (found.pool, found.pool_size) if found else (0, 0)
        words += band.threads, band.lanes, band.units, band.tile, len(band.steps)
        for step in band.steps:
            address, numbers = self._link(step.kernel, True)
            words += address, step.kernel.extent // band.units, len(step.operands) + len(numbers)
            self._operands(step)
            owners, zeros = [node.root or node for node, _ in step.operands], [0] * len(numbers)
            words += numbers + [self._plan.lane_bytes.get(x, 0) for x in owners] + zeros
            words += [x.nbytes // band.units if x in band.local else 0 for x in owners] + zeros
        words[start - 1] = len(words) - start
