"""A tape as rows, in order, with one round standing for all the rounds of a loop."""

from __future__ import annotations

import gc
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tape.core.gradient_tape import GradientTape
from tape.core.tensor import Tensor
from tape.debug.summary import first_saved, headline, size_of

_FEWEST_ROUNDS, _FEWEST_ROWS = 3, 12
_MOST_PERIODS = 64
_MOST_ROWS = 300


@dataclass
class Node:
    """A source, or one call of an op."""

    name: str
    is_source: bool
    outputs: Sequence[int]
    inputs: Sequence[int] = ()
    shape: str = ""
    uses: int = 0
    saved: Sequence[str] = ()
    """The shapes of the arrays that it was the first to save."""
    nbytes: int = 0


@dataclass
class Row:
    nodes: list[Node]
    """The same step of each round."""
    reads: set[int] = field(default_factory=set)
    """The rows whose values it reads. Its own or a later one means that of the round before."""
    is_gap: bool = False
    """It stands for unlike nodes, for which there was no room."""


class Fold(NamedTuple):
    start: int
    stop: int
    rounds: int


class Listing(NamedTuple):
    title: str
    rows: list[Row]
    folds: list[Fold]
    """Each before those inside it."""


def listing(tape: GradientTape, names: Mapping[int, str]) -> Listing:
    nodes = _nodes(tape, names)
    calls = [node for node in nodes if not node.is_source]
    rows: list[Row] = []
    folds: list[Fold] = []
    _flatten(_folded([Row([node]) for node in nodes]), rows, folds)
    if len(rows) > _MOST_ROWS:
        rows, folds = _without_middle(rows, folds)
    place = {i: k for k, row in enumerate(rows) for node in row.nodes for i in node.outputs}
    for row in rows:
        row.reads = {place[i] for node in row.nodes for i in node.inputs if i in place}
    return Listing(headline(tape, len(calls), sum(node.nbytes for node in calls)), rows, folds)


def _nodes(tape: GradientTape, names: Mapping[int, str]) -> list[Node]:
    """A source with few readers comes just before the first, so that a stack of layers repeats."""
    calls = tape.calls_by_id()
    readers = Counter(edge[0] for _, edges, _, _ in calls.values() for edge in edges)
    unread = {i for i in tape.leaves if 0 < readers[i] < _FEWEST_ROUNDS}

    def source(value_id: int) -> Node:
        return Node(names.get(value_id, "source"), True, [value_id])

    nodes = [source(i) for i in sorted(tape.leaves - unread)]
    shapes = {}
    for (value_id, call), arrays in zip(calls.items(), first_saved(calls.values()), strict=True):
        op, edges, _, detail = call
        for i, shape, dtype, _, _ in edges:
            shapes[i] = f"{dtype} {shape}"
            if i in unread:
                unread.remove(i)
                nodes.append(source(i))
        outputs = (detail and detail.outputs) or [value_id]
        node = Node(op.name, False, outputs, [edge[0] for edge in edges])
        node.saved, node.nbytes = [str(a.shape) for a in arrays], sum(map(size_of, arrays))
        nodes.append(node)
    # The tape knows a value's shape only from its readers. One with none is in a living Tensor.
    for x in gc.get_objects():
        if issubclass(type(x), Tensor) and tape.tag in getattr(x, "_tags", ()):
            if x._array is not None:
                shapes.setdefault(x._id, f"{x.dtype} {x.shape}")
    for node in nodes:
        node.shape = ", ".join(shapes[i] for i in node.outputs if i in shapes)
        node.uses = sum(tape.usage.get(i, 0) for i in node.outputs)
    return nodes


class _Loop(NamedTuple):
    rounds: int
    body: list[Row | _Loop]


def _folded(items: list[Row | _Loop], longest: int = 2) -> list[Row | _Loop]:
    """`items` with each run of repeats as a loop. Short periods go first, so that loops nest."""
    places: defaultdict[Hashable, list[int]] = defaultdict(list)
    kinds = list(map(_kind, items))
    for k, kind in enumerate(kinds):
        places[kind].append(k)
    codes = np.array([places[kind][0] for kind in kinds])
    result: list[Row | _Loop] = []
    at = 0
    while at < len(items):
        same, item, stop = places[kinds[at]], items[at], at + 1
        first = bisect(same, at)
        for period in [k - at for k in same[first : first + _MOST_PERIODS] if k - at <= longest]:
            rounds = _rounds(codes[at:], period)
            if (
                rounds >= _FEWEST_ROUNDS
                and rounds * _height(items[at : at + period]) >= _FEWEST_ROWS
            ):
                stop = at + period * rounds
                item = _Loop(
                    rounds, [_merged(items[at + k : stop : period]) for k in range(period)]
                )
                break
        result.append(item)
        at = stop
    if len(result) < len(items):
        return _folded(result)
    return _folded(result, 4 * longest) if longest * _FEWEST_ROUNDS < len(items) else result


def _kind(item: Row | _Loop) -> Hashable:
    if isinstance(item, _Loop):
        return item.rounds, *map(_kind, item.body)
    return None if item.nodes[0].is_source else item.nodes[0].name


def _height(items: Sequence[Row | _Loop]) -> int:
    return sum(_height(item.body) + 1 if isinstance(item, _Loop) else 1 for item in items)


def _merged(alike: Sequence[Any]) -> Row | _Loop:
    if isinstance(alike[0], Row):
        return Row([node for row in alike for node in row.nodes])
    steps = zip(*[loop.body for loop in alike], strict=True)
    return _Loop(alike[0].rounds, list(map(_merged, steps)))


def _flatten(items: Sequence[Row | _Loop], rows: list[Row], folds: list[Fold]) -> None:
    for item in items:
        if isinstance(item, Row):
            rows.append(item)
            continue
        index, start = len(folds), len(rows)
        _flatten(item.body, rows, folds)
        folds.insert(index, Fold(start, len(rows), item.rounds))


def _rounds(codes: np.typing.NDArray[np.intp], period: int) -> int:
    """How many times in a row `codes` begins with its first `period` items."""
    rounds = step = 1
    while step:
        start, stop = rounds * period, (rounds + step) * period
        same = stop <= len(codes) and codes[start:stop].tobytes() == codes[: stop - start].tobytes()
        rounds, step = (rounds + step, step * 2) if same else (rounds, step // 2)
    return rounds


def _without_middle(rows: list[Row], folds: list[Fold]) -> tuple[list[Row], list[Fold]]:
    head, tail = _MOST_ROWS // 2, len(rows) - _MOST_ROWS // 2
    gap = Row([node for row in rows[head:tail] for node in row.nodes], is_gap=True)

    def moved(k: int) -> int:
        return k if k < head else max(k - tail + head + 1, head)

    kept = [f for f in folds if f.start < head or f.stop > tail]
    folds = [Fold(moved(f.start), moved(f.stop - 1) + 1, f.rounds) for f in kept]
    return [*rows[:head], gap, *rows[tail:]], folds
