"""Forward mode: a recorder that carries a tangent beside each value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from tape.core import recording
from tape.core.modes import tangents
from tape.core.modes.batched import Level, sample
from tape.core.mutation import storage
from tape.core.mutation.places import erase
from tape.core.mutation.window import axis_order
from tape.core.op import Kind, Op
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, wrap
from tape.core.vspace import Dense, VSpace


class Accumulator(recording.Recorder):
    """Tangents by id. One is dropped when the last Tensor with its id dies.

    Only the recorders outside this one see its arithmetic, so it never differentiates itself, and
    accumulators nest in their order of entry.

    A tangent is `owned` while writes to its value may be repeated on it in place, and `borrowed` if
    it is a view of such a one. Like the view that it belongs to, it is then stale after a write.
    """

    def __init__(self, level: Level | None = None) -> None:
        super().__init__()
        self.level = level
        self.masks = True  # whether to mark what does not move; see Note [Masks]
        self.tangents: dict[int, Dense] = {}
        self.usage: dict[int, int] = {}

    def watch(self, x: Tensor, tangent: Dense) -> None:
        if not self.tracks(x):
            recording.add_tag(x, self.tag)
            self.usage[x._id] = 1
            self.leaves.add(x._id)
        self.tangents[x._id] = tangent

    def retain(self, value_id: int) -> bool:
        if value_id not in self.usage:
            return False
        self.usage[value_id] += 1
        if (t := self.tangents.get(value_id)) and (t.owned or t.borrowed):
            with self.own_arithmetic():
                self.tangents[value_id] = _frozen(t)
        return True

    def prune(self) -> None:
        dead, usage = self.tag.dead, self.usage
        while dead:
            value_id = dead.pop()
            if usage.get(value_id, 0) > 1:
                usage[value_id] -= 1
            else:
                usage.pop(value_id, None)
                self.tangents.pop(value_id, None)

    @contextmanager
    def own_arithmetic(self) -> Iterator[None]:
        with (
            recording.inside(recording.frame().before(self.opened_at)),
            nullcontext() if self.level is None else self.level.entered(),
            np.errstate(all="ignore"),
        ):
            yield

    def record(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        if self.tag.dead:
            self.prune()
        for output in outputs:
            self.usage[output._id] = 1
        given = [self.tangents.get(x._id) if isinstance(x, Tensor) else None for x in inputs]
        if not any(given):
            return
        if self.level is None:  # `own_arithmetic`, written out for speed
            with recording.inside(recording.frame().before(self.opened_at)):
                self._quietly(op, given, inputs, attrs, outputs)
        else:
            with self.own_arithmetic():
                self.push(op, given, inputs, attrs, outputs)

    def push(
        self,
        op: Op,
        given: Sequence[Dense | None],
        inputs: Sequence[Any],
        attrs: Mapping[str, Any],
        outputs: Sequence[Tensor],
    ) -> None:
        space, bare = VSpace(recorded=True), outputs
        if op.kind is Kind.WRITE:
            self.tangents[outputs[0]._id] = self._write(space, op, given, inputs, attrs)
            return
        if not recording.frame().recorders:  # untagged operands take shortcuts
            inputs, bare = _untagged(inputs), _untagged(outputs)
        results = tangents.push(space, op, given, inputs, attrs, bare)
        changing = [t for t in given if t and (t.owned or t.borrowed)]
        if op.kind is Kind.LINEAR and not changing and recording.frame().trace:
            # A part of a constant direction may not move at all, and then needs no compiled code.
            results = [t and space.simplify(t) for t in results]
        for output, t in zip(outputs, results, strict=True):
            if t is not None:
                t.owned = False
                t.borrowed = bool(changing) and isinstance(output._storage, storage.View)
                self.tangents[output._id] = _frozen(t) if changing and not t.borrowed else t

    _quietly = np.errstate(all="ignore")(push)

    def _write(
        self,
        space: VSpace,
        op: Op,
        given: Sequence[Dense | None],
        inputs: Sequence[Any],
        attrs: Mapping[str, Any],
    ) -> Dense:
        (x, _, *indices), (base, value, *_) = inputs, given
        order = axis_order(sample(x._array))
        if base is None:
            base = space.empty_buffer(x.shape, x.dtype, self.masks, x)
        elif base.owned:
            del self.tangents[x._id]  # its memory is about to be the new id's
        base = space.own(base, order)
        adds = op is ops.update_add.op
        if value is None:
            return base if adds else erase(space, base, attrs["window"], attrs["key"], indices)
        values = space.clean(value)
        if not adds and base.mask is None and value.mask is not None:
            base = erase(space, base, attrs["window"], attrs["key"], indices)
            base = space.own(base, order)
        write = ops.update_add if adds else ops.update
        write(base.values, values if x.dtype.kind == "c" else values.real, *indices, **attrs)
        if base.mask is not None:
            write(base.mask, True if value.mask is None else value.mask, *indices, **attrs)
        return base


def _frozen(t: Dense) -> Dense:
    """The same tangent, safe from writes to the one that it was computed from."""
    values, mask = (hooks.alias(a) if isinstance(a, Tensor) else a for a in (t.values, t.mask))
    return Dense(values, mask, t.dirty)


def _untagged(values: Sequence[Any]) -> list[Any]:
    return [_twin(x) if isinstance(x, Tensor) and x._tags else x for x in values]


def _twin(x: Tensor) -> Tensor:
    twin = wrap(x._array)
    twin._spec = x._spec
    return twin
