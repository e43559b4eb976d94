"""The backward walk, with its commonest steps tuned: small arrays, large ones, single elements."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tape.backends import HOST_TYPES, LARGE, Array, fused_loops
from tape.core import recording
from tape.core.backward import SCALING, Walk, raw
from tape.core.fast import ENABLED, fusion
from tape.core.fast.plans import ELEMENT
from tape.core.fast.sums import FastPending
from tape.core.gradient_tape import LARGE_CALL, Detail, Edge, expand
from tape.core.op import Kind, Op
from tape.core.saved import as_array, as_tensor
from tape.core.table import hooks
from tape.core.tensor import Tensor, wrap
from tape.core.vspace import Dense, Indexed, as_dense, identity, negate

_ELEMENTWISE, _LINEAR = Kind.ELEMENTWISE, Kind.LINEAR


class FastWalk(Walk):
    pending: FastPending

    def new_pending(self) -> FastPending:
        return FastPending(self.space, self.tape.producers, self.sources)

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
                bare = small and self._bare(g, plan.op.view)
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

    def _bare(self, g: Any, any_size: bool) -> Array | None:
        """`g` as a raw array, if nothing else needs to be known of it."""
        if self.space.recorded or not isinstance(g, Dense):
            return None
        if g.borrowed or g.negated or not (any_size or g.values.size < LARGE):
            return None
        whole = g.mask is None or np.count_nonzero(g.mask) == g.mask.size
        return g.values if whole else None

    def step_edges(self, op: Op, edges: Sequence[Edge], detail: Detail | None, g: Dense) -> None:
        if op.name == "matmul" and detail is LARGE_CALL and not self.space.recorded:
            for source, shape, dtype, rule, (other,) in edges:
                part = fusion.multiplied(rule, g, self.space.clean(g), as_array(other))
                self.pending.add(source, shape, dtype, part)
            return
        large = detail is not None and detail.large and not self.space.recorded
        on_tensors = large or self.space.recorded
        if len(edges) > 1:
            self.space.clean(g)
            if on_tensors and edges[0][1] == g.values.shape != edges[-1][1]:
                edges = edges[::-1]  # the last one may take over the memory of g
        for edge in edges:
            last = edge is edges[-1]
            if not (on_tensors and op.kind is _ELEMENTWISE and self._step_large(edge, g, last)):
                self._step_edge(op.kind, edge, g, large and op.kind is not _LINEAR, last)

    def _step_large(self, edge: Edge, g: Dense, last: bool) -> bool:
        """An elementwise rule in at most one pass over memory, if it can be."""
        source, shape, dtype, rule, saved = edge
        # In a trace a negation is fused, and only a late one would cost a pass.
        if rule is identity or (rule is negate and not recording.frame().trace):
            self._pass_on(edge, g, last)
            return True
        values, totals = g.values, self.pending.totals
        if self.space.recorded or values.size < fused_loops.MIN_SIZE:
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

    def _step_edge(self, kind: Kind, edge: Edge, g: Dense, large: bool, last: bool) -> None:
        """Run one rule, and note whether later parts may be added to its result in place."""
        source, shape, dtype, rule, saved = edge
        part: Any
        if large and kind not in SCALING:
            part, is_new = _call_on_tensors(rule, self.space.clean(g), saved)
            if part is not None:
                part = part if isinstance(part, Dense | Indexed) else Dense(part, owned=is_new)
                part.negated = g.negated
        elif large and saved:
            part, is_new = self._scale_large(rule, g, saved)
        else:
            part, is_new = self.pull_back(kind, rule, g, saved), False
        if last and g.owned and type(part) is Dense and not is_new:
            part.owned = _is_whole(part.values, g.values) and part.mask is g.mask
        self.pending.add(source, shape, dtype, part)
        if g.owned and not last and (not is_new or g.mask is not None):
            # If the input's gradient now holds g's own memory, nobody may add to that in place.
            g.owned = self.pending.owns(source)

    def _scale_large(self, rule: Any, g: Dense, saved: Any) -> tuple[Dense | None, bool]:
        """An elementwise rule, run only once along the axes on which `g` is broadcast."""
        values = g.values
        if 0 in values.strides:
            values = values[tuple([slice(None if step else 1) for step in values.strides])]
        result, is_new = _call_on_tensors(rule, values, saved)
        if result is None:
            return None, False
        part = g.scaled(result, unchanged=result is values)
        if values is not g.values:
            full = np.broadcast_shapes(part.values.shape, g.values.shape)
            part.values = self.space.spread(part.values, full)
            is_new = is_new and 0 not in part.values.strides
        part.owned = is_new and part.mask is None
        return part, is_new

    def call_joint(self, detail: Detail, g: Any, saved: tuple[Any, ...]) -> Any:
        if detail.large and not self.space.recorded:
            return _call_on_tensors(detail.joint, g, saved)[0]
        return self.call(detail.joint, g, saved)

    def step_write(self, edges: Sequence[Edge], attrs: Mapping[str, Any], g: Dense) -> None:
        if not (attrs is ELEMENT and self._step_element(edges, g)):
            super().step_write(edges, attrs, g)

    def _step_element(self, edges: Sequence[Edge], g: Dense) -> bool:
        """`step_write` for one number in a vector, if the buffer is ready for it."""
        if len(edges) != 2 or g.mask is None or not g.owned or g.negated or self.space.recorded:
            return False
        (base, _, _, _, (_, _, key)), (value, shape, dtype, _, _) = edges
        if dtype.itemsize <= 2 or edges[0][2].itemsize <= 2:  # `Pending` must know of their sums
            return False
        if g.mask[key]:
            self.pending.add(value, shape, dtype, g.values[key])
            g.values[key], g.mask[key] = 0, False
        if self.pending.totals.setdefault(base, g) is not g:
            self.pending.add(base, g.values.shape, g.values.dtype, g)
        return True


def _call_on_tensors(rule: Any, g: Any, saved: tuple[Any, ...]) -> tuple[Any, bool]:
    """The raw result of a rule, and whether it is an array that nothing else holds.

    The rule gets Tensors, so that its arithmetic runs on the back end's tuned kernels.
    """
    given = _lift(g)
    part = rule(given, *map(as_tensor, saved))
    if type(part) is Tensor and part._storage is None and part is not given:
        return part._array, bool(part._array.shape) and part._array.flags.writeable
    return raw(part), False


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


if ENABLED:
    hooks.walk = FastWalk
