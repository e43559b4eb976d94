"""Run neighbouring large kernels tile by tile, on all threads.

Note [Tiled loops]
Every large kernel can run a range of its first axis. Suppose that each kernel of a sequence reads
only its own range of rows from the results of the others. Then one thread can take a few rows, a
*tile*, through all of the kernels while those rows are in its cache. Such a sequence is a *tiled
loop*. A value that is not used outside it needs room for one tile only, and never reaches main
memory. This fuses what a single kernel cannot: a reduction with the code that uses it, or a matrix
product with both its neighbours.

The kernels' first axes may differ in length, so a tiled loop divides each into the same number of
`units`. A *task* is a run of units that one thread executes. A reduction across rows is summed for
each task apart, and those sums are combined afterwards in a fixed order. Long sums get many tasks
even on one thread, which makes them more accurate.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tape.compiler.ir.nodes import BLANK, NUMBER, REDUCE, Node, itemsize
from tape.compiler.passes.kernels import Step, step_for

_LARGE_WORK = 60_000
"""The work from which a kernel is worth a tiled loop of its own."""
_THREAD_WORK = 60_000
"""The least work that is worth handing to a thread."""
_TASK_WORK, _TASKS_FOR_A_THREAD = 1_000_000, 4
"""With several tasks each, a thread that is ahead can take over from one that is behind."""
_SUM_TASK_WORK, _SUM_TASK_TERMS, _SUM_TASKS_BYTES = 16_000, 32, 1 << 20
"""The least work and terms that repay a task's own sums, and the most memory for all of those."""
_TILE_BYTES = 1 << 15
_MOST_PASSED = 8


@dataclass(slots=True)
class TiledLoop:
    units: int
    steps: list[Step] = field(default_factory=list)
    threads: int = 1
    tasks: int = 1
    tile: int = 1
    """How many units to run at a time."""
    local: set[Node] = field(default_factory=set)
    """The values that are used only inside the loop."""
    partial: set[Node] = field(default_factory=set)
    """The buffers that hold one partial sum for each task."""


def memory_operands(step: Step) -> Iterator[tuple[int, Node]]:
    """The position of each operand in memory, and the node that owns that memory."""
    for k, (node, _) in enumerate(step.operands):
        if node.kind is not NUMBER:
            yield k, node.root or node


def _written(step: Step) -> set[Node]:
    return {owner for k, owner in memory_operands(step) if k in step.kernel.written}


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
        self.across_rows: set[Node] = set()  # used other than by rows

    def add(self, step: Step) -> None:
        self.written |= _written(step)
        for k, owner in memory_operands(step):
            self.used.add(owner)
            if not step.kernel.extent or not _by_rows(step, k):
                self.across_rows.add(owner)

    def conflicts(self, step: Step) -> list[tuple[int, Node]]:
        """The operands through which `step` depends on these steps, or they on it."""
        writes = _written(step)
        return [
            (k, x)
            for k, x in memory_operands(step)
            if x in self.written or (x in writes and x in self.used)
        ]


def make_tiled_loops(
    steps: list[Step], outputs: Iterable[Node], threads: int
) -> list[Step | TiledLoop]:
    if not any(_is_large(step) for step in steps):
        return list(steps)
    uses = Counter(owner for step in steps for _, owner in memory_operands(step))
    uses.update(node.root or node for node in outputs)
    order: list[Step | TiledLoop] = []
    work = steps[::-1]
    while work:
        if not _is_large(work[-1]):
            order.append(work.pop())
            continue
        loop, later = _grow(work, order, threads)
        order.append(loop)
        work += reversed(later)
        order += _finish(loop, uses, threads)
    return order


def _is_large(step: Step) -> bool:
    return (
        type(step.kernel) is not Node and step.kernel.extent > 1 and step.kernel.work >= _LARGE_WORK
    )


def _is_barrier(step: Step) -> bool:
    """Whether the step may fail or runs in Python, so that no step may be moved across it."""
    return type(step.kernel) is Node or step.kernel.checks


def _grow(
    work: list[Step], before: list[Step | TiledLoop], threads: int
) -> tuple[TiledLoop, list[Step]]:
    """Take steps from the end of `work` for one tiled loop.

    A small step that cannot join it is moved to `before` if that is safe. The other steps that were
    passed over are returned, to run after the loop.
    """
    loop, later = TiledLoop(work[-1].kernel.extent), list[Step]()
    inside, waiting = _Footprint(), _Footprint()
    passed = 0  # since the last that joined; moving too many would keep their operands alive
    while work and passed < _MOST_PASSED and not _is_barrier(step := work[-1]):
        conflicts, large = inside.conflicts(step), _is_large(step)
        units = math.gcd(loop.units, step.kernel.extent) if step.kernel.extent else 0
        fits = units >= min(loop.units, 4 * threads) and not waiting.conflicts(step)
        if fits and all(x not in inside.across_rows and _by_rows(step, k) for k, x in conflicts):
            if not loop.steps or conflicts or (large and _shares_rows(step, inside)):
                loop.units = units
                loop.steps.append(work.pop())
                inside.add(step)
                passed = len(later)
                continue
        passed += 1
        if large or conflicts or waiting.conflicts(step):
            later.append(work.pop())
            waiting.add(step)
        else:
            before.append(work.pop())
    return loop, later


def _shares_rows(step: Step, loop: _Footprint) -> bool:
    return any(x in loop.used and _by_rows(step, k) for k, x in memory_operands(step))


def _finish(loop: TiledLoop, uses: Counter[Node], threads: int) -> list[Step]:
    """Choose the loop's threads, tasks and tile size, and find the values that stay inside it.

    Returns the steps that combine the tasks' partial sums.
    """
    work = sum(step.kernel.work for step in loop.steps)
    loop.threads = max(min(threads, loop.units, work // _THREAD_WORK), 1)
    footprint, widest, fewest = _Footprint(), 1, 1
    for step in loop.steps:
        footprint.add(step)
        scale = step.kernel.extent // loop.units
        fewest = max(fewest, -(-step.kernel.fewest_rows // scale))
        for k, owner in memory_operands(step):
            if _by_rows(step, k):
                widest = max(widest, owner.nbytes // loop.units)
    if loop.threads > 1:
        most = min(loop.units // fewest, work // _TASK_WORK) // loop.threads
        loop.tasks = loop.threads * max(min(most, _TASKS_FOR_A_THREAD), 1)
    wanted = min(_tasks_for_accuracy(loop), loop.units // fewest, work // _SUM_TASK_WORK)
    loop.tasks = max(loop.tasks, wanted - wanted % loop.threads)
    task = -(-loop.units // loop.tasks)
    tiles = max(task // max(_TILE_BYTES // widest, fewest), 1) if len(loop.steps) > 1 else 1
    loop.tile = -(-task // tiles)
    here = Counter(owner for step in loop.steps for _, owner in memory_operands(step))
    loop.local = {x for x in footprint.written - footprint.across_rows if here[x] == uses[x]}
    if loop.tasks == 1:
        return []
    return [_combined(loop, step, k) for step in loop.steps for k in step.kernel.folds]


def _tasks_for_accuracy(loop: TiledLoop) -> int:
    """How many tasks keep the rounding errors of the tiled loop's float sums small.

    The error of a running sum grows with its number of terms. It is least if n terms are summed in
    about sqrt(n) tasks, since the sum of the tasks then has as few terms as the sum in each. A
    matrix product, or a sum to one number, adds only one term to its result for a whole tile.
    """
    terms = nbytes = 0
    for step in loop.steps:
        for position, op in step.kernel.folds.items():
            total = step.operands[position][0]
            if op == "add" and total.dtype[0] in "fc":
                count = step.kernel.extent // step.kernel.fewest_rows
                if total.size == 1:  # a step that is alone in its tiled loop is not cut into tiles
                    tiles = step.kernel.work // _SUM_TASK_WORK if len(loop.steps) > 1 else 1
                    count = min(count, tiles)
                terms, nbytes = max(terms, count), nbytes + total.nbytes + 128
    if not terms:
        return 1
    return min(math.isqrt(terms), terms // _SUM_TASK_TERMS, _SUM_TASKS_BYTES // nbytes)


def _combined(loop: TiledLoop, step: Step, position: int) -> Step:
    total = step.operands[position][0]
    line = 64 // itemsize(total.dtype)
    room = -(-total.size // line) * line + line  # no two tasks write to one cache line
    parts = Node(BLANK, "blank", total.dtype, room * loop.tasks)
    loop.partial.add(parts)
    step.operands[position] = parts, 0
    rank = 1 + (total.size > 1)
    domain, strides = (loop.tasks, total.size)[:rank], (room, 1)[:rank]
    op = step.kernel.folds[position]
    node = Node(REDUCE, op, total.dtype, total.size, ((parts, 0, strides, None),), domain)
    node.place, node.root = (0, (0, 1)[:rank]), total
    return step_for(node)
