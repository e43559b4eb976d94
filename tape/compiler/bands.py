"""Run neighbouring large kernels tile by tile, on all threads.

Note [Bands]
Every large kernel can run a range of its first axis. If each kernel of a sequence needs, of what
the others make, only the rows in its own range, then one thread can take a few rows through all of
them while those are in its cache. That sequence is a *band*. A value that does not leave it needs
room for one tile and never reaches main memory, which fuses what one loop cannot: a reduction with
what uses it, or a matrix product with both its neighbours.

A band divides the first axes into `units`, and those among its *lanes*. What is reduced across rows
is summed for each lane apart, and those sums are combined afterwards, in a fixed order.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tape.compiler.kernels import Step, step_for
from tape.compiler.nodes import BLANK, NUMBER, REDUCE, Node, itemsize

_LARGE_WORK = 60_000
"""From here on a kernel is worth a band of its own."""
_THREAD_WORK = 60_000
"""The least that is worth handing to a thread."""
_LANE_WORK, _LANES_FOR_A_THREAD = 1_000_000, 4
"""With several lanes each, a thread that is ahead can take over from one that is behind."""
_TILE_BYTES = 1 << 15
_MOST_PASSED = 8


@dataclass(slots=True)
class Band:
    units: int
    steps: list[Step] = field(default_factory=list)
    threads: int = 1
    lanes: int = 1
    tile: int = 1
    """How many units to run at a time."""
    local: set[Node] = field(default_factory=set)
    """What never leaves the band."""
    partial: set[Node] = field(default_factory=set)
    """What has a part for each lane."""


def touches(step: Step) -> Iterator[tuple[int, Node]]:
    """The position of each operand in memory, and the node that owns that memory."""
    for k, (node, _) in enumerate(step.operands):
        if node.kind is not NUMBER:
            yield k, node.root or node


def _written(step: Step) -> set[Node]:
    return {owner for k, owner in touches(step) if k in step.kernel.written}


def _by_rows(step: Step, position: int) -> bool:
    """Whether each range of the step keeps to the same fraction of this operand."""
    node, offset = step.operands[position]
    if (rows := step.kernel.rows[position]) is None:
        return False
    stride, low, high = rows
    return bool(
        stride * step.kernel.extent == node.size and 0 <= offset + low <= offset + high < stride
    )


class _Footprint:
    """The memory that some steps use."""

    def __init__(self) -> None:
        self.used: set[Node] = set()
        self.written: set[Node] = set()
        self.crosswise: set[Node] = set()  # used other than by rows

    def add(self, step: Step) -> None:
        self.written |= _written(step)
        for k, owner in touches(step):
            self.used.add(owner)
            if not step.kernel.extent or not _by_rows(step, k):
                self.crosswise.add(owner)

    def conflicts(self, step: Step) -> list[tuple[int, Node]]:
        """The operands of a step that fix its order against these."""
        writes = _written(step)
        return [
            (k, x)
            for k, x in touches(step)
            if x in self.written or (x in writes and x in self.used)
        ]


def make_bands(steps: list[Step], outputs: Iterable[Node], threads: int) -> list[Step | Band]:
    if not any(_is_large(step) for step in steps):
        return list(steps)
    uses = Counter(owner for step in steps for _, owner in touches(step))
    uses.update(node.root or node for node in outputs)
    order: list[Step | Band] = []
    work = steps[::-1]
    while work:
        if not _is_large(work[-1]):
            order.append(work.pop())
            continue
        band, later = _grow(work, order, threads)
        order.append(band)
        work += reversed(later)
        order += _finish(band, uses, threads)
    return order


def _is_large(step: Step) -> bool:
    return (
        type(step.kernel) is not Node and step.kernel.extent > 1 and step.kernel.work >= _LARGE_WORK
    )


def _is_barrier(step: Step) -> bool:
    """Nothing moves across a check."""
    return type(step.kernel) is Node or step.kernel.checks


def _grow(work: list[Step], before: list[Step | Band], threads: int) -> tuple[Band, list[Step]]:
    """Take steps for one band. Small ones that cannot join go before it, or are left for later."""
    band, later = Band(work[-1].kernel.extent), list[Step]()
    inside, waiting = _Footprint(), _Footprint()
    passed = 0  # since the last that joined; moving too many would keep their operands alive
    while work and passed < _MOST_PASSED and not _is_barrier(step := work[-1]):
        conflicts, large = inside.conflicts(step), _is_large(step)
        units = math.gcd(band.units, step.kernel.extent) if step.kernel.extent else 0
        fits = units >= min(band.units, 4 * threads) and not waiting.conflicts(step)
        if fits and all(x not in inside.crosswise and _by_rows(step, k) for k, x in conflicts):
            if not band.steps or conflicts or (large and _shares_rows(step, inside)):
                band.units = units
                band.steps.append(work.pop())
                inside.add(step)
                passed = len(later)
                continue
        passed += 1
        if large or conflicts or waiting.conflicts(step):
            later.append(work.pop())
            waiting.add(step)
        else:
            before.append(work.pop())
    return band, later


def _shares_rows(step: Step, band: _Footprint) -> bool:
    return any(x in band.used and _by_rows(step, k) for k, x in touches(step))


def _finish(band: Band, uses: Counter[Node], threads: int) -> list[Step]:
    """Settle the band's lanes, tiles and memory. Returns the steps that combine the lanes' sums."""
    work = sum(step.kernel.work for step in band.steps)
    band.threads = max(min(threads, band.units, work // _THREAD_WORK), 1)
    footprint, widest, fewest = _Footprint(), 1, 1
    for step in band.steps:
        footprint.add(step)
        scale = step.kernel.extent // band.units
        fewest = max(fewest, -(-step.kernel.fewest_rows // scale))
        for k, owner in touches(step):
            if _by_rows(step, k):
                widest = max(widest, owner.nbytes // band.units)
    if band.threads > 1:
        most = min(band.units // fewest, work // _LANE_WORK) // band.threads
        band.lanes = band.threads * max(min(most, _LANES_FOR_A_THREAD), 1)
    lane = -(-band.units // band.lanes)
    tiles = max(lane // max(_TILE_BYTES // widest, fewest), 1) if len(band.steps) > 1 else 1
    band.tile = -(-lane // tiles)
    here = Counter(owner for step in band.steps for _, owner in touches(step))
    band.local = {x for x in footprint.written - footprint.crosswise if here[x] == uses[x]}
    if band.lanes == 1:
        return []
    return [_combined(band, step, k) for step in band.steps for k in step.kernel.folds]


def _combined(band: Band, step: Step, position: int) -> Step:
    total = step.operands[position][0]
    line = 64 // itemsize(total.dtype)
    room = -(-total.size // line) * line + line  # no two lanes write to one cache line
    parts = Node(BLANK, "blank", total.dtype, room * band.lanes)
    band.partial.add(parts)
    step.operands[position] = parts, 0
    rank = 1 + (total.size > 1)
    domain, strides = (band.lanes, total.size)[:rank], (room, 1)[:rank]
    op = step.kernel.folds[position]
    node = Node(REDUCE, op, total.dtype, total.size, ((parts, 0, strides, None),), domain)
    node.place, node.root = (0, (0, 1)[:rank]), total
    return step_for(node)
