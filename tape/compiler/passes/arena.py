"""Give each value a place in one block of memory, and reuse the places of dead ones."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tape.compiler.ir.nodes import DATA, INPUT, NUMBER, Node
from tape.compiler.passes.kernels import Step
from tape.compiler.passes.tiling import TiledLoop

_LINE = 64
_SMALL = 4096
_ELSEWHERE = INPUT, DATA, NUMBER


@dataclass(slots=True)
class MemoryPlan:
    size: int
    offsets: dict[Node, int]
    task_bytes: dict[Node, int]
    """For a value of which each task or thread has a copy, the bytes between those copies."""
    unshared: int
    """What the size would be with no reuse."""


def plan_memory(order: Sequence[Step | TiledLoop], outputs: Iterable[Node]) -> MemoryPlan:
    returned = {node.root or node for node in outputs}
    uses: list[dict[Any, int]] = []
    scratch: dict[int, tuple[dict[Any, int], int]] = {}
    task_bytes: dict[Node, int] = {}
    for item in order:
        if type(item) is Step:
            uses.append(_owners([item], returned))
            continue
        assert type(item) is TiledLoop
        tiles = [
            {x: x.nbytes // item.units * item.tile for x in _owners([step], ()) if x in item.local}
            for step in item.steps
        ]
        scratch[id(item)] = _, size = place(tiles)
        uses.append(_owners(item.steps, returned | item.local) | {id(item): size * item.threads})
        task_bytes |= {parts: parts.nbytes // item.tasks for parts in item.partial}
    offsets, size = place(uses)
    for key, (within, width) in scratch.items():
        start = offsets.pop(key)
        offsets |= {node: start + offset for node, offset in within.items()}
        task_bytes |= dict.fromkeys(within, width)
    unshared = sum(node.nbytes for node in offsets)
    return MemoryPlan(size, offsets, task_bytes, unshared)


def _owners(steps: Iterable[Step], skipped: Container[Node]) -> dict[Any, int]:
    owners = [node.root or node for step in steps for node, _ in step.operands]
    return {x: x.nbytes for x in owners if x.kind not in _ELSEWHERE and x not in skipped}


def place(uses: Sequence[dict[Any, int]]) -> tuple[dict[Any, int], int]:
    """An offset for each thing, given the sizes of those that each step uses; and the total."""
    last = {thing: time for time, things in enumerate(uses) for thing in things}
    offsets: dict[Any, int] = {}
    heap = _Heap()
    for time, things in enumerate(uses):
        for thing, size in things.items():
            if thing not in offsets:
                offsets[thing] = heap.take(size)
        for thing, size in things.items():
            if last[thing] == time:
                heap.give_back(offsets[thing], size)
    return offsets, heap.size


class _Heap:
    """Small blocks are kept by size, so that the one freed last, and still in cache, goes first."""

    def __init__(self) -> None:
        self.size = 0
        self._small: defaultdict[int, list[int]] = defaultdict(list)
        self._gaps: list[tuple[int, int]] = []  # starts and stops, in order

    def take(self, size: int) -> int:
        if size >= _SMALL:
            return self._carve(_padded(size))
        size = _small_size(size)
        free = self._small[size]
        if not free:
            count = max(1024 // size, 1)
            start = self._carve(-(-count * size // _LINE) * _LINE)
            free += range(start + (count - 1) * size, start - 1, -size)
        return free.pop()

    def give_back(self, start: int, size: int) -> None:
        if size < _SMALL:
            self._small[_small_size(size)].append(start)
            return
        gaps, stop = self._gaps, start + _padded(size)
        k = bisect.bisect(gaps, (start, stop))
        if k < len(gaps) and gaps[k][0] == stop:
            stop = gaps.pop(k)[1]
        if k and gaps[k - 1][1] == start:
            start = gaps.pop(k := k - 1)[0]
        gaps.insert(k, (start, stop))

    def _carve(self, size: int) -> int:
        """From the tightest gap that fits, or else from the end."""
        gaps = self._gaps
        fitting = [
            (stop - start, k) for k, (start, stop) in enumerate(gaps) if stop - start >= size
        ]
        if fitting:
            start, stop = gaps.pop(k := min(fitting)[1])
            if stop > start + size:
                gaps.insert(k, (start + size, stop))
            return start
        start = gaps.pop()[0] if gaps and gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start


def _small_size(size: int) -> int:
    return 1 << max(size - 1, 7).bit_length() if size < _LINE else -(-size // _LINE) * _LINE


def _padded(size: int) -> int:
    """Arrays that are a whole number of pages apart compete for the same few sets of the cache."""
    return -(-size // _LINE) * _LINE + 5 * _LINE
