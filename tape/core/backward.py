"""The walk from targets back to sources."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from typing import Any

import numpy as np

from tape.backends import HOST_TYPES, Array, DType, Shape
from tape.core import recording, storage
from tape.core.gradient_tape import Detail, Edge, Entry, GradientTape
from tape.core.op import Kind, Op, Part
from tape.core.saved import as_array, as_tensor
from tape.core.table import ops
from tape.core.tensor import Tensor, current, wrap
from tape.core.vspace import Dense, Indexed, VSpace

_LENDERS = frozenset({"getitem", "reshape", "strided", "transpose"})
"""Views whose gradient is the same view of their input's gradient."""


def backward(
    tape: GradientTape,
    seeds: Iterable[tuple[Tensor, Any]],
    sources: Sequence[int],
    consume: bool,
) -> list[Tensor | None]:
    """The gradient of each source, given that of each target (None for ones); None if unconnected.

    With `consume`, each entry and what it saved are freed as soon as its rules have run.
    """
    frame = recording.without(tape) if consume else recording.frame()
    space = VSpace(recorded=bool(frame.recorders))
    with tape.held_still(), recording.inside(replace(frame, quiet=True)), np.errstate(all="ignore"):
        seeds = [(target, seed) for target, seed in seeds if tape.tag in target._tags]
        walk = _Walk(tape, space, [target._id for target, _ in seeds], set(sources), consume)
        for target, seed in seeds:
            walk.send(target._id, target.shape, target.dtype, _enter(space, target, seed))
        walk.run()
        return [_leave(space, walk.result(source)) for source in sources]


def _enter(space: VSpace, target: Tensor, seed: Any) -> Array | Dense:
    if seed is None:
        return space.ones(target.shape, target.dtype)
    if isinstance(seed, Dense):
        return seed
    if not isinstance(seed, Tensor):
        seed = wrap(seed) if space.recorded else seed
    elif not space.recorded:
        seed = storage.stable(seed)
    return _conjugate(seed)


def _leave(space: VSpace, g: Dense | None) -> Tensor | None:
    if g is None:
        return None
    values = space.clean(g)
    if values.dtype.kind == "c" or not g.owned:
        values = _conjugate(values) if values.dtype.kind == "c" else ops.copy(values, order="C")
    g.owned = False  # a source may be asked for twice
    return values if isinstance(values, Tensor) else wrap(values)


def _conjugate(g: Array) -> Array:
    """See Note [Complex cotangents]."""
    return ops.conjugate(g) if g.dtype.kind == "c" else g


class _Walk:
    """Visits ids from the newest to the oldest, so each has its whole gradient by its turn."""

    def __init__(
        self,
        tape: GradientTape,
        space: VSpace,
        targets: Sequence[int],
        sources: Collection[int],
        consume: bool,
    ) -> None:
        self.producers, self.space = tape.producers, space
        self.sources, self.consume = sources, consume
        self.needed: Collection[int] = tape.usage
        if not tape.leaves.issubset(sources):
            self.needed = _between(tape.producers, sources, targets)
        self.pending: dict[int, Any] = {}  # arrays as they are, or Dense
        self.queue: list[int] = []  # a heap of negated ids
        self.results: dict[int, Dense] = {}

    def run(self) -> None:
        pending, queue, sources, needed = self.pending, self.queue, self.sources, self.needed
        producer = self.producers.pop if self.consume else self.producers.get
        while queue:
            value_id = -heappop(queue)
            entry = producer(value_id, None)
            if entry is None:
                continue
            g = pending.pop(value_id, None)
            if entry[3] is not None or type(g) not in HOST_TYPES or value_id in sources:
                self.step(value_id, entry, g)
                continue
            # `step` and `send` for small plain arrays, where their calls would be most of the cost.
            for source, shape, dtype, rule, saved in entry[1]:
                if source in needed:
                    part = rule(g, *saved) if saved else rule(g)
                    if type(part) in HOST_TYPES and part.dtype is dtype and part.shape == shape:
                        total = pending.get(source)
                        if total is None:
                            pending[source] = part
                            heappush(queue, -source)
                            continue
                        if type(total) in HOST_TYPES:
                            pending[source] = total + part
                            continue
                    self.send(source, shape, dtype, part)

    def result(self, source: int) -> Dense | None:
        if source not in self.results and source in self.pending:
            self.results[source] = _dense(self.pending.pop(source))
        return self.results.get(source)

    def step(self, value_id: int, entry: Entry, arrived: Any) -> None:
        """Run the rules of one entry."""
        op, edges, _, detail = entry
        edges = [edge for edge in edges if edge[0] in self.needed]
        g = self._settle(value_id, arrived)
        if detail is not None and detail.joint is not None:
            self._step_joint(value_id, op, edges, detail, g)
        elif g is not None:
            lifted = self.space.recorded or (detail is not None and detail.large)
            for edge in edges:
                self._step_edge(op.kind, edge, g, lifted, last=edge is edges[-1])

    def _settle(self, value_id: int, arrived: Any) -> Dense | None:
        """The finished gradient of an id, or None if there is nothing to pass on."""
        if arrived is None:
            return None
        g = _dense(arrived)
        if g.lender:
            return None  # it has been added to its base's gradient all along
        g.lent = False
        if value_id in self.sources:
            g.owned = False
            self.results[value_id] = Dense(g.values, g.mask, g.dirty)
        return g if g.mask is None else self.space.simplify(g)

    def _step_edge(self, kind: Kind, edge: Edge, g: Dense, lifted: bool, last: bool) -> None:
        source, shape, dtype, rule, saved = edge
        scales = kind is Kind.ELEMENTWISE or kind is Kind.REDUCTION
        values = g.values if scales else self.space.clean(g)
        part, is_new = self._call(rule, values, saved, lifted)
        if part is None:
            return
        mask = g.mask
        if mask is not None and not scales:
            mask = self._move_mask(rule, mask, saved, lifted) if kind is Kind.LINEAR else None
        if isinstance(part, Indexed):
            part.mask = mask
        elif isinstance(part, Dense):
            part.mask = part.mask if mask is None else part.mask & mask
        elif part is values:
            part = Dense(part, mask, g.dirty, owned=g.owned and last)
        else:
            part = Dense(part, mask, scales and mask is not None, owned=is_new and mask is None)
        self.send(source, shape, dtype, part)
        if not last and (not is_new or mask is not None):
            # If the input's gradient now holds g's own memory, nobody may add to that in place.
            total = self.pending.get(source)
            g.owned = g.owned and isinstance(total, Dense) and total.owned

    def _move_mask(self, rule: Any, mask: Array, saved: tuple[Any, ...], lifted: bool) -> Array:
        moved = self._call(rule, mask, saved, lifted)[0]
        moved = moved.values if isinstance(moved, Indexed) else moved
        return moved if moved.dtype.kind == "b" else moved != 0

    def _call(self, rule: Any, g: Any, saved: tuple[Any, ...], lifted: bool) -> tuple[Any, bool]:
        """The result of a rule, and whether it is an array that nothing else holds.

        Rules get Tensors if they are being recorded, and also if the arrays are large, so that
        their arithmetic runs on the back end's tuned kernels.
        """
        if not lifted:
            return rule(g, *map(as_array, saved)), False
        if self.space.recorded:
            return rule(g, *map(as_tensor, saved)), False
        given = _lift(g)
        part = rule(given, *map(as_tensor, saved))
        is_new = type(part) is Tensor and part is not given and part._storage is None
        return _lower(part), is_new and bool(part.shape) and part._data.flags.writeable

    def _step_joint(
        self, value_id: int, op: Op, edges: Sequence[Edge], detail: Detail, g: Dense | None
    ) -> None:
        space, given = self.space, g and self.space.clean(g)
        if detail.outputs:
            others = {i: self._settle(i, self.pending.pop(i, None)) for i in detail.outputs}
            others[value_id] = g
            if not any(others.values()):
                return
            given = tuple(other and space.clean(other) for other in others.values())
        elif g is None:
            return
        if not edges:
            return
        needs = tuple([source in self.needed for source in detail.sources])
        saved = tuple([needs if value is Part.NEEDS else value for value in detail.saved])
        assert detail.joint is not None
        if op.kind is Kind.WRITE:
            parts = detail.joint((space, g), *map(as_tensor if space.recorded else as_array, saved))
        else:
            parts = self._call(detail.joint, given, saved, space.recorded or detail.large)[0]
        for source, shape, dtype, pick, _ in reversed(edges):
            self.send(source, shape, dtype, pick(parts))

    def send(self, source: int, shape: Shape, dtype: DType, part: Any) -> None:
        """Add a rule's result to the gradient of `source`."""
        if part is None:
            return
        if type(part) is Indexed:
            order = part.window and part.window.order
            total = self._buffer(source, shape, dtype, order)
            if order is None or self.space.own(total, order) is total:
                self.space.add_indexed(total, part)
                return
            apart = self.space.own(self.space.nothing(shape, dtype, masked=True), order)
            self.space.add_indexed(apart, part)
            part = apart
        g = _dense(part)
        if g.mask is not None and source not in self.producers:
            g = Dense(self.space.clean(g), owned=g.owned)  # a mask has nothing left to protect
        g = self.space.project(g, shape, dtype)
        total = self.pending.get(source)
        if total is not None:
            g = self.space.add(_dense(total), g)
        else:
            heappush(self.queue, -source)
        plain = g.mask is None and not g.lender and (not g.owned or g.values.size < 64)
        self.pending[source] = g.values if plain and not g.lent else g

    def _buffer(self, source: int, shape: Shape, dtype: DType, order: Shape | None) -> Dense:
        """The gradient of `source`, in memory that can be added to in place.

        A view borrows that memory from its input, so reading one element through any number of
        views costs O(1), and not the size of each view.
        """
        views = []
        while not self._owns(source) and (entry := self._lending_view(source)):
            views.append((source, shape, dtype, order, entry))
            source, shape, dtype = entry[1][0][:3]
            order = entry[2]["window"].order if "window" in entry[2] else None
        total = self._own(source, shape, dtype, order)
        for source, shape, dtype, order, (op, _, attrs, _) in reversed(views):  # noqa: PLR1704
            loan = self.space.lend(total, getattr(ops, op.name), attrs)
            if loan is None:
                total = self._own(source, shape, dtype, order)
                continue
            if source in self.pending:
                self.space.add(loan, _dense(self.pending[source]))
            else:
                heappush(self.queue, -source)
            total = self.pending[source] = loan
        return total

    def _owns(self, source: int) -> bool:
        total = self.pending.get(source)
        return isinstance(total, Dense) and total.owned

    def _lending_view(self, source: int) -> Entry | None:
        entry = self.producers.get(source)
        if entry is None or entry[0].name not in _LENDERS or source in self.sources:
            return None
        return entry

    def _own(self, source: int, shape: Shape, dtype: DType, order: Shape | None) -> Dense:
        total: Any = self.pending.get(source)
        if total is None:
            heappush(self.queue, -source)
            total = self.space.nothing(shape, dtype, masked=source in self.producers)
        total = _dense(total)
        if not (total.lent or total.lender):  # memory that is shared out must stay where it is
            total = self.space.own(total, order)
        self.pending[source] = total
        return total  # type: ignore[no-any-return]


def _dense(g: Any) -> Dense:
    return g if isinstance(g, Dense) else Dense(g)


def _lift(g: Any) -> Any:
    if isinstance(g, tuple):
        return tuple(map(_lift, g))
    return None if g is None else wrap(g)


def _lower(part: Any) -> Any:
    """A rule's result with raw arrays in place of Tensors."""
    if isinstance(part, Tensor):
        return current(part)
    if isinstance(part, tuple | list):
        return tuple(map(_lower, part))
    if isinstance(part, Dense | Indexed):
        part.values, part.mask = _lower(part.values), _lower(part.mask)
    if isinstance(part, Indexed):
        part.indices = _lower(part.indices)
    return part


def _between(
    producers: dict[int, Entry], sources: Collection[int], targets: Sequence[int]
) -> set[int]:
    """The sources, and the ids that lie on a path from one of them to a target."""
    oldest = min(sources, default=0)
    seen, work = set(targets), list(targets)
    while work:
        if entry := producers.get(work.pop()):
            for edge in entry[1]:
                if edge[0] > oldest and edge[0] not in seen:
                    seen.add(edge[0])
                    work.append(edge[0])
    needed = set(sources)
    for value_id in sorted(seen):
        if entry := producers.get(value_id):
            for edge in entry[1]:
                if edge[0] in needed:
                    needed.add(value_id)
    return needed
