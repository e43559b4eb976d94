"""`GradientTape`: what was recorded, and when it may be forgotten."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from tape.backends import LARGE, DType, Shape
from tape.backends.locks import fork_safe_lock
from tape.core import recording
from tape.core.op import Kind, Op
from tape.core.saved import Saved, SavedTuple, save
from tape.core.tensor import Tag, Tensor

# An edge and an entry are made for every op, and a plain tuple is several times cheaper to make
# than anything with named fields.

Edge: TypeAlias = tuple[int, Shape, DType, Callable[..., Any], tuple[Any, ...]]
"""The way to one tracked input: its id, shape and dtype, the rule, and the rule's arguments."""

Call: TypeAlias = tuple[Op, Sequence[Edge], Mapping[str, Any], "Detail | None"]
"""The op, its edges and its attributes, and a Detail unless the rules can simply be run."""

Entry: TypeAlias = tuple[Any, Any, Any, Any, Any]
"""`(None, *call)`. The fast paths write `(plan, id of x, saved for x, id of y, saved for y)`."""

NO_ATTRS: Mapping[str, Any] = MappingProxyType({})


def expand(entry: Entry) -> Call:
    return entry[1:] if entry[0] is None else entry[0].expand(entry)


@dataclass(slots=True)
class Detail:
    """What backward must know of a call that is large, joint, or saved more than plain arrays."""

    large: bool
    joint: Callable[..., Any] | None = None
    """Returns the gradients of all inputs. Each edge's rule then only picks its own."""
    saved: tuple[Any, ...] = ()
    sources: Sequence[int | None] = ()
    """The id of each input, where it is tracked."""
    outputs: Sequence[int] = ()
    """The ids of the outputs, if there are several."""
    takes_dense: bool = False
    """Whether `joint` takes a list of the outputs' gradients as they are held, masks and all."""
    held: Callable[[], list[Any]] = list
    """Lists the values that `joint` keeps by itself."""


SMALL_CALL, LARGE_CALL = Detail(large=False), Detail(large=True)
_WRITE = Kind.WRITE  # an Enum's attributes are slow


class GradientTape(recording.Recorder):
    """A graph of ids. It holds none of the program's Tensors, so it learns when one is dropped.

    The usage count of an id is the number of living Tensors with that id plus the number of edges
    that read it. At zero no gradient can reach the id any more, and its producer is forgotten.
    """

    def __init__(self, sees_own_backward: bool = False) -> None:
        super().__init__()
        self.sees_own_backward = sees_own_backward
        self.takes_shortcuts = not sees_own_backward  # shortcuts save no identities
        self._lock = fork_safe_lock()  # Reentrant, in case an interrupt leaves it held.
        self._readers = 0
        self.clear()

    def clear(self) -> None:
        """Forget everything. No existing Tensor is tracked afterwards."""
        self.tag.retire()
        self.tag = Tag(self)
        self.tags, self.dead = (self.tag,), self.tag.dead
        self.usage: dict[int, int] = {}
        self.producers: dict[int, Entry] = {}
        self.leaves, self.missed = set(), set()
        self.pruned: defaultdict[str, int] = defaultdict(int)  # how many of each op were forgotten
        self.device, self.guessed_device = None, False
        self.bypassed: set[int] = set()  # ids that `recompute` has hidden: see `modes/segment.py`
        self.exchanges: list[tuple[int, Tensor]] = []  # see Note [Exchanges]

    def watch(self, x: Tensor) -> None:
        if self.tag not in x._tags:
            recording.add_tag(x, self.tag)
            if not self.retain(x._id):
                self.usage[x._id] = 1
                self.leaves.add(x._id)

    def tracks(self, x: Tensor) -> bool:
        return x._id in self.usage

    def retain(self, value_id: int) -> bool:
        if value_id not in self.usage:
            return False
        self.usage[value_id] += 1
        return True

    def record(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        if self.dead:
            self.prune()
        tag, usage, rules = self.tag, self.usage, op.rules
        keeper = _Keeper(self)
        edges: list[Edge] = []
        largest = outputs[0]._array.size
        for position, x in enumerate(inputs):
            if isinstance(x, Tensor):
                data = x._array
                if data.size > largest:
                    largest = data.size
                if x._id not in usage:
                    continue
                if op.joint is not None:
                    edges.append((x._id, data.shape, data.dtype, itemgetter(position), ()))
                elif rule := rules[position if position < len(rules) else -1]:
                    saved = rule.arguments(position, inputs, attrs, outputs, keeper.keep)
                    edges.append((x._id, data.shape, data.dtype, rule.function, saved))
            elif type(x) is np.ndarray and x.size > largest:
                largest = x.size
        special = keeper.wrapped or op.kind is _WRITE
        detail = LARGE_CALL if largest >= LARGE else SMALL_CALL if special else None
        if op.joint is not None:
            detail = Detail(
                largest >= LARGE,
                op.joint.function,
                op.joint.arguments(0, inputs, attrs, outputs, keeper.keep),
                [x._id if isinstance(x, Tensor) and x._id in usage else None for x in inputs],
                [output._id for output in outputs] if len(outputs) > 1 else (),
            )
        for edge in edges:
            usage[edge[0]] += 1
        entry = None, op, edges, attrs, detail
        for output in outputs:
            usage[output._id] = int(tag in output._tags)
            self.producers[output._id] = entry

    def prune(self) -> None:
        """Take in the deaths that Tensors have reported, unless a backward pass is under way."""
        with self._lock:
            if not self._readers:
                self._readers += 1  # a finalizer that runs meanwhile may record
                try:
                    self.delete_trace(self.dead)
                finally:
                    self._readers -= 1

    def delete_trace(self, work: list[int]) -> None:
        """Drop one count of each id in `work`, and forget whatever that leaves unreachable."""
        usage, producers = self.usage, self.producers
        while work:
            value_id = work.pop()
            count = usage.get(value_id)
            if count is None:
                continue
            usage[value_id] = count - 1
            if count > 1:
                continue
            if value_id not in producers:
                del usage[value_id]
                self.leaves.discard(value_id)
                continue
            op, edges, _, detail = expand(producers[value_id])
            outputs = (detail and detail.outputs) or (value_id,)
            if not any(map(usage.get, outputs)):
                for output in outputs:
                    del usage[output], producers[output]
                self.pruned[op.name] += 1
                work.extend([edge[0] for edge in edges])

    @contextmanager
    def pruning_deferred(self) -> Iterator[None]:
        """Prune, and then put off all pruning until the block ends."""
        self.prune()
        with self._lock:
            self._readers += 1
        try:
            yield
        finally:
            with self._lock:
                self._readers -= 1

    def calls(self) -> list[Call]:
        """The ops that can still matter, in order."""
        return list(self.calls_by_id().values())

    def calls_by_id(self) -> dict[int, Call]:
        """The same, each under the id of one of its outputs."""
        self.prune()
        entries = {id(entry): (i, entry) for i, entry in list(self.producers.items())}
        return {i: expand(entry) for i, entry in entries.values()}


def saved_values(call: Call) -> tuple[Any, ...]:
    """Every argument that the rules of a call will get."""
    _, edges, _, detail = call
    return (*[value for edge in edges for value in edge[4]], *(detail.saved if detail else ()))


class _Keeper:
    """Saves each value of one call just once, however many rules name it."""

    __slots__ = ("kept", "tape", "wrapped")

    def __init__(self, tape: GradientTape) -> None:
        self.tape = tape
        self.kept: dict[int, Any] = {}
        self.wrapped = False  # whether anything was saved as more than a plain array

    def keep(self, x: Any) -> Any:
        if type(x) is list:
            self.wrapped = True
            return SavedTuple(map(self.keep, x))
        if id(x) not in self.kept:
            with_id = recording.frame().sole_tape is not self.tape
            value = self.kept[id(x)] = save(x, self.tape, with_id)
            self.wrapped |= issubclass(type(value), Saved)
        return self.kept[id(x)]
