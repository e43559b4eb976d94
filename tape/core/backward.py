"""The walk from targets back to sources."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import repeat, starmap
from typing import Any

import numpy as np

from tape.backends import SHORT_BUFFER, Array
from tape.core import recording
from tape.core.gradient_tape import Call, Detail, Edge, Entry, GradientTape, expand
from tape.core.op import Kind, Op, Part
from tape.core.pending import Pending
from tape.core.saved import as_array, as_tensor
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, current, wrap
from tape.core.vspace import Dense, Indexed, VSpace, as_dense

SCALING = Kind.ELEMENTWISE, Kind.REDUCTION
_LINEAR, _WRITE = Kind.LINEAR, Kind.WRITE  # an Enum's attributes are slow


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

    def results(walk: Walk) -> list[Tensor | None]:
        return [_leave(walk.space, walk.result(source)) for source in sources]

    gradients = _walk(tape, seeds, sources, results, consume=consume, keeps_masks=False)
    if tape.tag.shared_with:
        hooks.mark_shared(tape.tags, gradients)
    return gradients


def backward_within(
    tape: GradientTape, seeds: Iterable[tuple[Tensor, Dense]], sources: Sequence[int]
) -> list[Dense | None]:
    """A part of another backward pass. Gradients come and go as `Dense`, with their masks."""

    def results(walk: Walk) -> list[Dense | None]:
        return [walk.result(source) for source in sources]

    return _walk(tape, seeds, sources, results, consume=True, keeps_masks=True)


def _walk(
    tape: GradientTape,
    seeds: Iterable[tuple[Tensor, Any]],
    sources: Sequence[int],
    results: Callable[[Walk], list[Any]],
    *,
    consume: bool,
    keeps_masks: bool,
) -> list[Any]:
    frame = recording.without(tape if consume else None, quiet=True, device=tape.device)
    frame.runs_rules = True
    space = VSpace(recorded=frame.is_active)
    with tape.pruning_deferred(), recording.inside(frame), np.errstate(all="ignore"):
        np.setbufsize(SHORT_BUFFER)  # errstate restores it
        seeds = [(target, seed) for target, seed in seeds if tape.tracks(target)]
        if tape.exchanges:  # other processes wait for these rules: see Note [Exchanges]
            sources = [*sources, *[sent for sent, _ in tape.exchanges]]
            seeds += [(y, ops.keep(hooks.constant(y), np.False_)) for _, y in tape.exchanges]
        walk = hooks.walk(tape, space, [target._id for target, _ in seeds], set(sources), consume)
        if keeps_masks:  # of the sources' gradients too
            walk.pending.masked = tape.usage
        for target, seed in seeds:
            walk.pending.add(target._id, target.shape, target.dtype, _enter(space, target, seed))
        if frame.inspector is None:
            walk.run()
        else:
            frame.inspector.backward(walk)
        return results(walk)


def _enter(space: VSpace, target: Tensor, seed: Any) -> Array | Dense:
    if seed is None:
        return space.ones(target.shape, target.dtype, target)
    if isinstance(seed, Dense):  # already in the rules' convention
        return seed if space.recorded else raw(seed)
    return _conjugate(seed if space.recorded else hooks.stable(seed))


def _leave(space: VSpace, g: Dense | None) -> Tensor | None:
    if g is None:
        return None
    values = space.plain(g)
    if values.dtype.kind == "c":
        values = _conjugate(values)
    elif isinstance(values, Tensor) and (values._array.flags.forc and values._storage is None):
        values = hooks.alias(values)  # shares memory with other gradients until it is written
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
        self.pending = self.new_pending()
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

    def new_pending(self) -> Pending:
        return Pending(self.space, self.tape.producers)

    def run(self) -> None:
        for value_id, entry in self.entries:
            if (g := self.pending.totals.pop(value_id, None)) is not None:
                self.step(value_id, expand(entry), g)

    def result(self, source: int) -> Dense | None:
        """The gradient of a source, once the walk is over."""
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
            if g is not None:
                self.step_write(edges, attrs, g)
            return
        if g is not None and self.pending.halves and not op.view:
            g = self.pending.rounded(value_id, g)
        if g is not None and g.mask is not None:
            g = self.space.simplify(g)
        if detail is not None and detail.joint is not None:
            self._step_joint(value_id, edges, detail, g)
        elif g is not None:
            self.step_edges(op, edges, detail, g)

    def step_edges(self, op: Op, edges: Sequence[Edge], detail: Detail | None, g: Dense) -> None:
        """Give each input its part of `g`."""
        if len(edges) > 1:
            self.space.clean(g)  # once, and not for each input
        for source, shape, dtype, rule, saved in edges:
            self.pending.add(source, shape, dtype, self.pull_back(op.kind, rule, g, saved))

    def pull_back(self, kind: Kind, rule: Any, g: Dense, saved: Any) -> Dense | Indexed | None:
        """Run one rule on the values of `g`, and carry its mask and its sign over to the result."""
        if kind in SCALING:  # discarded elements do not mix with others, so zeroing them can wait
            result = self.call(rule, g.values, saved)
            return None if result is None else g.scaled(result, unchanged=result is g.values)
        if (result := self.call(rule, self.space.clean(g), saved)) is None:
            return None
        part = result if isinstance(result, Dense | Indexed) else Dense(result)
        part.negated = g.negated  # every rule is linear in g
        if kind is _LINEAR and g.mask is not None:  # it only moves elements, so it can move a mask
            moved = self.call(rule, g.mask, saved)
            moved = moved.values if isinstance(moved, Indexed) else moved
            part.mask = moved if moved.dtype.kind == "b" else moved != 0
        return part

    def call(self, rule: Any, g: Any, saved: tuple[Any, ...]) -> Any:
        """A rule gets raw arrays, or Tensors if this pass is itself being recorded."""
        if not saved:
            return rule(g)
        return rule(g, *map(as_tensor if self.space.recorded else as_array, saved))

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

    def step_write(self, edges: Sequence[Edge], attrs: Mapping[str, Any], g: Dense) -> None:
        """The value's gradient is read out first; the base's then goes on in the same memory."""
        for source, shape, dtype, rule, saved in edges[::-1]:
            part = self.call(rule, (self.space, g, len(edges) == 1), saved)
            self.pending.add(source, shape, dtype, part)

    def _step_joint(
        self, value_id: int, edges: Sequence[Edge], detail: Detail, g: Dense | None
    ) -> None:
        """One rule takes the gradients of all outputs, and returns those of all inputs."""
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
        return self.call_joint(detail, given if detail.outputs else given[0], saved)

    def call_joint(self, detail: Detail, g: Any, saved: tuple[Any, ...]) -> Any:
        return self.call(detail.joint, g, saved)


def raw(part: Any) -> Any:
    """A gradient with raw arrays in place of Tensors."""
    if isinstance(part, Tensor):
        return current(part)
    if isinstance(part, tuple | list):
        return tuple(map(raw, part))
    if isinstance(part, Dense | Indexed):
        part.values, part.mask = raw(part.values), raw(part.mask)
    if isinstance(part, Indexed):
        part.indices = raw(part.indices)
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


hooks.walk = Walk
