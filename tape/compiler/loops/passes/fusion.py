"""Loop fusion: compute the elements of a temporary array where they are read, and store none."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tape.backends import Shape
from tape.compiler.loops.ir import integers
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.copier import Copier
from tape.compiler.loops.ir.statements import (
    Block,
    Buffer,
    Loop,
    Statement,
    Store,
    Value,
    blocks_of,
    frequencies,
    reads,
    walk,
    writes,
    written_in,
)
from tape.compiler.loops.passes.costs import cost_of

_ROUND_TRIP = 3.0
"""What it costs to store an element and to load it again, in the units of `cost_of`."""


@dataclass(slots=True)
class _Producer:
    """A nest of parallel loops that does nothing but fill one temporary array."""

    loops: list[Loop]
    values: list[Value]
    store: Store

    @classmethod
    def of(cls, statement: Statement) -> _Producer | None:
        loops: list[Loop] = []
        values: list[Value] = []
        while type(statement) is Loop and statement.parallel and statement.body.statements:
            loops.append(statement)
            *before, statement = statement.body.statements
            if not all(type(value) is Value for value in before):
                return None
            values += before  # type: ignore[arg-type]
        if not loops or type(statement) is not Store or statement.combine:
            return None
        terms, constant = integers.affine_form(statement.offset)
        fills = not constant and terms.keys() == {loop.index for loop in loops}
        return cls(loops, values, statement) if fills and statement.buffer.block else None

    def indices_at(self, builder: Builder, offset: Value) -> dict[Value, Value] | None:
        """The counters with which it writes the element at `offset`, if those are affine."""
        steps = integers.affine_form(self.store.offset)[0]
        counters = sorted(steps, key=lambda counter: -steps[counter])
        found = _split(builder, offset, tuple([steps[counter] for counter in counters]))
        return dict(zip(counters, found, strict=True)) if found else None


def _split(builder: Builder, offset: Value, strides: Shape) -> list[Value] | None:
    """An offset into a dense array as one index for each axis."""
    if strides == (1,):
        return [offset]
    terms, constant = integers.affine_form(offset)
    if min(strides) != 1 or not all(math.isfinite(term.low) for term in terms):
        return None
    first = constant + sum(factor * int(term.low) for term, factor in terms.items())
    indices = []
    for axis, stride in enumerate(strides):
        own = {term: k // stride for term, k in terms.items() if k % stride == 0}
        terms = {term: k for term, k in terms.items() if term not in own}
        start, first = divmod(first, stride)
        shift = start - sum(factor * int(term.low) for term, factor in own.items())
        index = builder.affine(*own.items(), plus=shift)
        if axis and not 0 <= index.low <= index.high < strides[axis - 1] / stride:
            return None  # it runs on into the next row
        indices.append(index)
    return indices


class _Inliner(Copier):
    """Copies a producer's values for some indices. Values from outside it stay as they are."""

    def __init__(self, producer: _Producer, indices: Mapping[Value, Value], block: Block) -> None:
        super().__init__(Builder())
        self.copies.update(indices)
        self.builder.blocks = [Block()]
        for value in producer.values:
            self.statement(value)
        self.result = self[producer.store.value]
        self.statements = self.builder.blocks[0].statements
        for statement in self.statements:
            statement.block = block  # type: ignore[union-attr]

    def __getitem__(self, value: Value) -> Value:
        return super().__getitem__(value) if value.block is None else self.copies.get(value, value)


def fuse(body: Block) -> None:
    """Changes `body` in place, and leaves copies and repeated values for `simplified` to remove."""
    everything = list(walk(body.statements))
    writers = Counter(buffer for statement in everything for buffer in writes(statement))
    kept = {b for s in everything if type(s) is not Value for b in reads(s)}
    for block in [body, *[block for statement in everything for block in blocks_of(statement)]]:
        readers: defaultdict[Buffer, list[Statement]] = defaultdict(list)
        for statement in block.statements:
            for buffer in {b for inner in walk([statement]) for b in reads(inner)}:
                readers[buffer].append(statement)
        for statement in list(block.statements):
            producer = _Producer.of(statement)
            if producer and writers[buffer := producer.store.buffer] == 1 and buffer not in kept:
                _inline(producer, block, readers[buffer])


def _inline(producer: _Producer, block: Block, readers: Sequence[Statement]) -> None:
    buffer, position = producer.store.buffer, block.statements.index(producer.loops[0])
    sources = {source for value in producer.values for source in reads(value)}
    if not readers or block.statements.index(readers[0]) < position:
        return
    between = block.statements[position : block.statements.index(readers[-1])]
    loads = [(s, n) for s, n in frequencies(Block([*readers])) if buffer in reads(s)]
    work = sum(map(cost_of, producer.values))
    size = max(n for _, n in frequencies(Block([producer.loops[0]])))
    if sources & written_in(between) or sum(n for _, n in loads) * work > size * (
        work + _ROUND_TRIP
    ):
        return
    inlined: dict[Value, _Inliner] = {}
    for load, _ in loads:
        assert type(load) is Value and load.block is not None
        if (indices := producer.indices_at(Builder(), load.args[0])) is None:
            return
        inlined[load] = _Inliner(producer, indices, load.block)
    new = [statement for copy in inlined.values() for statement in copy.statements]
    if not _reads_before_writing(readers[-1], new):
        return
    for load, copy in inlined.items():
        statements = load.block.statements  # type: ignore[union-attr]
        at = statements.index(load)
        statements[at:at] = copy.statements
        load.op, load.args, load.attr = "same", (copy.result,), None
    block.statements.remove(producer.loops[0])


def _reads_before_writing(reader: Statement, new: Sequence[Statement]) -> bool:
    """Whether loads that move into `reader` still find the elements that it has yet to change."""
    changed = written_in([reader])
    clashes = [s for s in new if type(s) is Value and s.op == "load" and s.attr in changed]
    if not clashes:
        return True
    inner = [statement for statement in walk([reader]) if type(statement) is not Value]
    *loops, store = inner
    if type(store) is not Store or not all(type(x) is Loop and x.parallel for x in loops):
        return False
    counters = {loop.index for loop in loops if type(loop) is Loop}
    once_each = counters <= integers.affine_form(store.offset)[0].keys()
    return once_each and all(integers.distance(x.args[0], store.offset) == 0 for x in clashes)
