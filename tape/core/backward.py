"""The walk from targets back to sources."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat, starmap
from typing import Any

import numpy as np

from tape.backends import HOST_TYPES, SHORT_BUFFER, Array, sweeps
from tape.core import fusion, recording, storage
from tape.core.gradient_tape import (
    ELEMENT,
    LARGE_CALL,
    Call,
    Detail,
    Edge,
    Entry,
    GradientTape,
    expand,
)
from tape.core.op import Kind, Part
from tape.core.pending import Pending
from tape.core.saved import as_array, as_tensor
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, current, wrap
from tape.core.vspace import Dense, Indexed, VSpace, as_dense, identity, negate

_SCALING = Kind.ELEMENTWISE, Kind.REDUCTION
_ELEMENTWISE, _LINEAR, _WRITE = Kind.ELEMENTWISE, Kind.LINEAR, Kind.WRITE


@recording.confined
def backward(
    tape: GradientTape,
    seeds: Iterable[tuple[Tensor, Any]],
    sources: Sequence[int],
    consume: bool,
) -> list[Tensor | None]:
    """The gradient of each source, given that of each target (None for ones); None if unconnected.

    With `consume`, each entry and what it saved are freed as soon as its rules have run.
    """
    with _walked(tape, seeds, sources, consume, False) as walk:
        return [_leave(walk.space, walk.result(source)) for source in sources]


def backward_within(
    tape: GradientTape, seeds: Iterable[tuple[Tensor, Dense]], sources: Sequence[int]
) -> list[Dense | None]:
    """A part of another backward pass, which takes and gives gradients as that holds them."""
    with _walked(tape, seeds, sources, True, True) as walk:
        return list(map(walk.result, sources))


@contextmanager
def _walked(
    tape: GradientTape,
    seeds: Iterable[tuple[Tensor, Any]],
    sources: Sequence[int],
    consume: bool,
    goes_on: bool,
) -> Iterator[Walk]:
    frame = recording.without(tape if consume else None, quiet=True, device=tape.device)
    space = VSpace(recorded=frame.is_active)
    with tape.held_still(), recording.inside(frame), np.errstate(all="ignore"):
        np.setbufsize(SHORT_BUFFER)  # errstate restores it
        seeds = [(target, seed) for target, seed in seeds if tape.tracks(target)]
        if tape.exchanges:  # other processes wait for these rules: see Note [Exchanges]
            sources = [*sources, *[sent for sent, _ in tape.exchanges]]
            seeds += [(y, ops.keep(storage.constant(y), np.False_)) for _, y in tape.exchanges]
        walk = Walk(tape, space, [target._id for target, _ in seeds], set(sources), consume)
        if goes_on:
            walk.pending.inner = tape.usage
        for target, seed in seeds:
            walk.pending.add(target._id, target.shape, target.dtype, _enter(space, target, seed))
        if frame.inspector is None:
            walk.run()
        else:
            frame.inspector.backward(walk)
        yield walk


def _enter(space: VSpace, target: Tensor, seed: Any) -> Array | Dense:
    if seed is None:
        return space.ones(target.shape, target.dtype, target)
    if isinstance(seed, Dense):  # already in the rules' convention
        return seed if space.recorded else _lower(seed)
    return _conjugate(seed if space.recorded else storage.stable(seed))


def _leave(space: VSpace, g: Dense | None) -> Tensor | None:
    if g is None:
        return None
    values = space.plain(g)
    if values.dtype.kind == "c":
        values = _conjugate(values)
    elif isinstance(values, Tensor) and (values._data.flags.forc and values._storage is None):
        values = hooks.alias(values)  # which a write would part from the others
    elif not g.owned:
        values = ops.copy(values, order="C")
    g.owned = False  # a source may be asked for twice
    return values if isinstance(values, Tensor) else wrap(values)


def _conjugate(g: Array) -> Array:
    """See Note [Complex cotangents]."""
    return ops.conjugate(g) if g.dtype.kind == "c" else g


class Walk:
    """Visits ids from the newest to the oldest, so each has its whole gradient by its turn."""

    def __init__(
        self,
        tape: GradientTape,
        space: VSpace,
        targets: Sequence[int],
        sources: Collection[int],
        consume: bool,
    ) -> None:
        self.tape, self.space, self.sources = tape, space, sources
        self.pending = Pending(space, tape.producers, sources)
        self.results: dict[int, Dense] = {}
        self.needed: Collection[int]
        self.entries: Iterable[tuple[int, Entry]]
        producers = tape.producers
        if consume and tape.leaves.issubset(sources):
            # Every entry is downstream of a source, and the table is in order already.
            self.needed = tape.usage
            self.entries = starmap(producers.popitem, repeat((), len(producers)))
        else:
            self.needed = _between(producers, sources, targets)
            order = sorted(self.needed & producers.keys(), reverse=True)
            take = producers.pop if consume else producers.__getitem__
            self.entries = zip(order, map(take, order), strict=True)

    def run(self) -> None:
        """`step` for each entry, with the case of small plain arrays written out for speed."""
        totals, add, sources, needed = (
            self.pending.totals,
            self.pending.add,
            self.sources,
            self.needed,
        )
        array = np.ndarray
        for value_id, entry in self.entries:
            g = totals.pop(value_id, None)
            if g is None:
                continue
            plan, i, for_x, j, for_y = entry
            if type(g) not in HOST_TYPES or value_id in sources or (plan and plan.detail):
                small = plan and not plan.detail and value_id not in sources
                bare = small and self.space.bare(g, plan.op.view)
                if type(bare) not in HOST_TYPES:
                    self.step(value_id, expand(entry), g)
                    continue
                g = bare
            elif plan is None:
                if for_y is not None:
                    self.step(value_id, entry[1:], g)
                    continue
                for source, shape, dtype, rule, saved in for_x:
                    if source in needed:
                        add(source, shape, dtype, rule(g, *saved))
                continue
            if i in needed:
                rule, shape, dtype, sure, _ = plan.x
                part = g if rule is None else rule(g) if for_x is None else rule(g, for_x)
                if (kind := type(part)) is not sure and (
                    kind is not array or part.dtype is not dtype or part.shape != shape
                ):
                    add(i, shape, dtype, part)
                elif i not in totals:
                    totals[i] = part
                elif type(total := totals[i]) is kind:
                    totals[i] = total + part
                else:
                    add(i, shape, dtype, part)
            if j in needed:
                rule, shape, dtype, sure, _ = plan.y
                part = g if rule is None else rule(g) if for_y is None else rule(g, for_y)
                if (kind := type(part)) is not sure and (
                    kind is not array or part.dtype is not dtype or part.shape != shape
                ):
                    add(j, shape, dtype, part)
                elif j not in totals:
                    totals[j] = part
                elif type(total := totals[j]) is kind:
                    totals[j] = total + part
                else:
                    add(j, shape, dtype, part)

    def result(self, source: int) -> Dense | None:
        if source not in self.results and source in self.pending.totals:
            self.results[source] = as_dense(self.pending.totals.pop(source))
        g = self.results.get(source)
        return g and self.pending.rounded(source, g)

    def step(self, value_id: int, call: Call, arrived: Any) -> None:
        """Run the rules of one entry."""
        op, edges, attrs, detail = call
        for edge in edges:
            if edge[0] not in self.needed:
                edges = [edge for edge in edges if edge[0] in self.needed]
                break
        g = self._finished(value_id, arrived)
        if op.kind is _WRITE:  # before any look at the whole mask, since a write must cost O(1)
            if g is not None and not (attrs is ELEMENT and self._step_element(edges, g)):
                self._step_write(edges, g)
            return
        if g is not None and self.pending.halves and not op.view:
            g = self.pending.rounded(value_id, g)
        if g is not None and g.mask is not None:
            g = self.space.simplify(g)
        if detail is not None and detail.joint is not None:
            self._step_joint(value_id, edges, detail, g)
        elif (
            g is not None
            and op.name == "matmul"
            and detail is LARGE_CALL
            and not self.space.recorded
        ):
            for source, shape, dtype, rule, (other,) in edges:
                part = fusion.multiplied(rule, g, self.space.clean(g), as_array(other))
                self.pending.add(source, shape, dtype, part)
        elif g is not None:
            lifted = self.space.recorded or (detail is not None and detail.large)
            if len(edges) > 1:
                self.space.clean(g)  # once, and not for each input
                if lifted and edges[0][1] == g.values.shape != edges[-1][1]:
                    edges = edges[::-1]  # the last one may take over the memory of g
            for edge in edges:
                last = edge is edges[-1]
                if not (lifted and op.kind is _ELEMENTWISE and self._step_large(edge, g, last)):
                    self._step_edge(op.kind, edge, g, lifted, last)

    def _finished(self, value_id: int, arrived: Any) -> Dense | None:
        """The whole gradient of an id, or None if there is nothing to pass on."""
        if arrived is None:
            return None
        g = as_dense(arrived)
        if g.borrowed:
            return None  # it has been added to its base's gradient all along
        g.lent = False
        if value_id in self.sources:
            g.owned = False
            self.results[value_id] = g.like(g.values)
        return g

    def _step_large(self, edge: Edge, g: Dense, last: bool) -> bool:
        """An elementwise rule in at most one pass over memory, if it can be."""
        source, shape, dtype, rule, saved = edge
        # In a trace a negation is fused, and only a late one would cost a pass.
        if rule is identity or (rule is negate and not recording.frame().trace):
            self._pass_on(edge, g, last)
            return True
        values, totals = g.values, self.pending.totals
        if self.space.recorded or values.size < sweeps.FEWEST:
            return False
        saved, spare = (*map(as_array, saved),), g.owned and last
        if 0 in values.strides and values.size not in map(np.size, saved):
            return False  # there are fewer distinct results than elements
        if g.mask is None and values.shape != shape:
            if part := fusion.summed(rule, g, saved, shape):
                self.pending.add(source, shape, dtype, part)
                return True
        elif g.mask is None and source in totals:
            if total := fusion.added(as_dense(totals[source]), rule, g, saved, spare):
                totals[source] = total
                return True
        if part := fusion.scaled(rule, g, saved, spare):
            g.owned = g.owned and g.mask is None  # or the input's gradient shares the mask
            self.pending.add(source, shape, dtype, part)
        return part is not None

    def _pass_on(self, edge: Edge, g: Dense, last: bool) -> None:
        """The rules of a sum or a difference touch no element: the sign is left for later."""
        source, shape, dtype, rule, _ = edge
        part, totals = g.like(g.values), self.pending.totals
        part.negated, part.owned = g.negated != (rule is negate), g.owned and last
        fits = g.mask is None and g.values.shape == shape and g.values.dtype == dtype
        if fits and source not in totals:
            totals[source], g.owned = part, False
        else:
            self.pending.add(source, shape, dtype, part)
            was_summed = math.prod(shape) < g.values.size
            g.owned = g.owned and (was_summed or self.pending.owns(source))

    def _step_edge(self, kind: Kind, edge: Edge, g: Dense, lifted: bool, last: bool) -> None:
        source, shape, dtype, rule, saved = edge
        part: Any
        if kind in _SCALING:
            part, is_new = self._scale(rule, g, saved, lifted)
        elif kind is _LINEAR:
            part, is_new = self._move(rule, g, saved), False
        else:
            part, is_new = self._call(rule, self.space.clean(g), saved, lifted)
            if part is not None:
                part = part if isinstance(part, Dense | Indexed) else Dense(part, owned=is_new)
                part.negated = g.negated  # every rule is linear in g
        if last and g.owned and type(part) is Dense and not is_new:
            part.owned = _is_whole(part.values, g.values) and part.mask is g.mask
        self.pending.add(source, shape, dtype, part)
        if g.owned and not last and (not is_new or g.mask is not None):
            # If the input's gradient now holds g's own memory, nobody may add to that in place.
            g.owned = self.pending.owns(source)

    def _scale(self, rule: Any, g: Dense, saved: Any, lifted: bool) -> tuple[Dense | None, bool]:
        """An elementwise rule leaves the mask and the sign as they are, for later."""
        values = g.values
        if lifted and saved and not self.space.recorded and 0 in values.strides:
            values = values[tuple([slice(None if step else 1) for step in values.strides])]
        result, is_new = self._call(rule, values, saved, lifted and bool(saved))
        if result is None:
            return None, False
        part = g.scaled(result, unchanged=result is values)
        if values is not g.values:
            full = np.broadcast_shapes(part.values.shape, g.values.shape)
            part.values = self.space.spread(part.values, full)
            is_new = is_new and 0 not in part.values.strides
        part.owned = is_new and part.mask is None
        return part, is_new

    def _move(self, rule: Any, g: Dense, saved: Any) -> Dense | Indexed:
        """A rule that only moves and adds elements can move the mask as well."""
        part = self._call(rule, self.space.clean(g), saved, self.space.recorded)[0]
        if not isinstance(part, Indexed):
            part = Dense(part)
        part.negated = g.negated
        if g.mask is not None:
            moved = self._call(rule, g.mask, saved, self.space.recorded)[0]
            moved = moved.values if isinstance(moved, Indexed) else moved
            part.mask = moved if moved.dtype.kind == "b" else moved != 0
        return part  # type: ignore[no-any-return]

    def _call(self, rule: Any, g: Any, saved: tuple[Any, ...], lifted: bool) -> tuple[Any, bool]:
        """The result of a rule, and whether it is an array that nothing else holds.

        Rules get Tensors if they are being recorded, and also if the arrays are large, so that
        their arithmetic runs on the back end's tuned kernels.
        """
        if not saved and not lifted:
            return rule(g), False
        if not lifted:
            return rule(g, *map(as_array, saved)), False
        if self.space.recorded:
            return rule(g, *map(as_tensor, saved)), False
        given = _lift(g)
        part = rule(given, *map(as_tensor, saved))
        if type(part) is Tensor and part._storage is None and part is not given:
            return part._data, bool(part._data.shape) and part._data.flags.writeable
        return _lower(part), False

    def _step_write(self, edges: Sequence[Edge], g: Dense) -> None:
        """The value's gradient is read out first; the base's then goes on in the same memory."""
        load = as_tensor if self.space.recorded else as_array
        for source, shape, dtype, rule, saved in edges[::-1]:
            part = rule((self.space, g, len(edges) == 1), *map(load, saved))
            self.pending.add(source, shape, dtype, part)

    def _step_element(self, edges: Sequence[Edge], g: Dense) -> bool:
        """`_step_write` for one number in a vector, if the buffer is ready for it."""
        if len(edges) != 2 or g.mask is None or not g.owned or g.negated or self.space.recorded:
            return False
        (base, _, _, _, (_, _, key)), (value, shape, dtype, _, _) = edges
        if dtype.itemsize == 2 or edges[0][2].itemsize == 2:  # `Pending` must know of their sums
            return False
        if g.mask[key]:
            self.pending.add(value, shape, dtype, g.values[key])
            g.values[key], g.mask[key] = 0, False
        if self.pending.totals.setdefault(base, g) is not g:
            self.pending.add(base, g.values.shape, g.values.dtype, g)
        return True

    def _step_joint(
        self, value_id: int, edges: Sequence[Edge], detail: Detail, g: Dense | None
    ) -> None:
        all_g = {i: self._finished(i, self.pending.totals.pop(i, None)) for i in detail.outputs}
        all_g = {i: found and self.pending.rounded(i, found) for i, found in all_g.items()}
        all_g[value_id] = g
        if edges and any(all_g.values()):
            parts = self._joint_parts(detail, list(all_g.values()))
            for source, shape, dtype, pick, _ in edges:
                self.pending.add(source, shape, dtype, pick(parts))

    def _joint_parts(self, detail: Detail, all_g: Sequence[Dense | None]) -> Any:
        if detail.takes_dense and detail.joint:
            return detail.joint(all_g)
        given = tuple([g and self.space.plain(g) for g in all_g])
        needs = tuple([source in self.needed for source in detail.sources])
        late = {Part.NEEDS: needs, Part.USED: tuple([g and g.mask for g in all_g])}
        saved = tuple([late[value] if type(value) is Part else value for value in detail.saved])
        lifted = self.space.recorded or detail.large
        return self._call(detail.joint, given if detail.outputs else given[0], saved, lifted)[0]


def _is_whole(part: Array, values: Array) -> bool:
    """Whether `part` is `values`, or a rearrangement of all its elements in the same memory."""
    if part is values:
        return True
    same = type(part) is np.ndarray and part.size == values.size and part.dtype == values.dtype
    return same and part.flags.writeable and part.flags.forc and part.ndim > 0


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
    producers: Mapping[int, Entry], sources: Collection[int], targets: Sequence[int]
) -> set[int]:
    """The sources, and the ids that lie on a path from one of them to a target."""
    oldest = min(sources, default=0)
    inputs: dict[int, Sequence[int]] = {}
    work = list(targets)
    while work:
        value_id = work.pop()
        if value_id > oldest and value_id not in inputs and (entry := producers.get(value_id)):
            ids = (entry[1], entry[3]) if entry[0] else [edge[0] for edge in entry[2]]
            inputs[value_id] = ids
            work += ids
    needed = set(sources)
    for value_id in sorted(inputs):
        if not needed.isdisjoint(inputs[value_id]):
            needed.add(value_id)
    return needed
