"""The check, before each call, that the Python state which a trace read is as it was."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tape.compiler.ir.graph import Untraceable
from tape.compiler.trace.arguments import Arguments
from tape.compiler.trace.lifting import Lift, as_arguments, matches
from tape.core.containers import nest
from tape.core.mutation import storage
from tape.core.tensor import Tensor
from tape.state.records import MISSING, Absent, DictSlot, Elements, Length, Record, Version
from tape.state.snapshot import Snapshot


class Guards:
    """A snapshot, flattened so that most of it is checked by one loop that runs in C."""

    def __init__(self, snapshot: Snapshot, lifts: Sequence[Lift]) -> None:
        lifted = {id(lift.slot) for lift in lifts}
        self._lifts = [(lift.slot, lift.pattern) for lift in lifts]
        given = as_arguments([value for lift in lifts for value in lift.values])
        self._signature = given.signature
        self._flat: list[Record] = []
        self._others: list[Record] = []
        self._fetchers: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        for record in snapshot.contents:
            if type(record) is Absent:
                if record.names:
                    self._add(record, partial(record.keys.isdisjoint, record.names), True)
            elif type(record) is Length:  # These lists are short, so equal lengths are one object.
                self._add(record, partial(list.__len__, record.owner), len(record.members))
            else:
                self._others.append(record)
        for slot in snapshot.slots:
            if id(slot) not in lifted:
                may_raise = slot.value is MISSING and type(slot) is not DictSlot
                self._add(slot, slot.read if may_raise else slot.fetch, slot.value)
        self._arrays = [r.owner for r in self._others if isinstance(r, Elements | Version)]
        self._objects = snapshot.objects if snapshot.tests_identity else None

    def _add(self, record: Record, fetch: Callable[[], Any], value: Any) -> None:
        self._flat.append(record)
        self._fetchers.append(fetch)
        self._values.append(value)

    def hold(self, arguments: Arguments) -> bool:
        """Whether the trace is still right. If so, `arguments` is given the lifted values."""
        try:
            same = all(map(operator.is_, map(operator.call, self._fetchers), self._values))
        except (AttributeError, LookupError, ValueError):  # A slot has been emptied.
            same = False
        if not same and not all(record.holds() for record in self._flat):
            return False
        for record in self._others:
            if not record.holds():
                return False
        if self._lifts:
            return self._read_lifts(arguments)
        arguments.lifted = None
        return True

    def _read_lifts(self, arguments: Arguments) -> bool:
        found: list[Any] = []
        for slot, pattern in self._lifts:
            if not matches(pattern, slot.read(), found):
                return False
        arguments.lifted = lifted = as_arguments(found)
        return lifted.signature == self._signature

    def changed(self) -> list[Record]:
        lifted = [slot for slot, _ in self._lifts]
        return [record for record in [*self._flat, *self._others, *lifted] if not record.holds()]

    def check_aliases(self, arguments: Arguments, written: Sequence[int]) -> None:
        """The trace took each argument to be reachable in no other way. Refuse if that matters."""
        if not written and self._objects is None:
            return
        lifted = arguments.lifted.leaves if arguments.lifted else []
        for k in written:
            if any(overlaps(arguments.leaves[k], x) for x in [*self._arrays, *lifted]):
                raise Untraceable("it writes to an argument that it can also reach in another way")
        if self._objects is not None:
            arrays = [x for x in [*arguments.leaves, *lifted] if isinstance(x, np.ndarray | Tensor)]
            ids = [id(x) for x in [*arrays, *mutable_nests([arguments.args, arguments.kwargs])]]
            if len(set(ids)) < len(ids) or not self._objects.keys().isdisjoint(ids):
                raise Untraceable(
                    "it compares objects with `is`, and can reach an argument in two ways"
                )


def mutable_nests(values: Any) -> list[Any]:
    """The lists, dicts and dataclasses within a nest, of which a trace is given copies."""
    found, work = [], list(values)
    for x in work:
        if (children := nest.children(x)) is not None and x is not None:
            found += [] if isinstance(x, tuple) else [x]
            work += children.values()
    return found


def overlaps(a: Any, b: Any) -> bool:
    """Whether a write to one of two arrays or Tensors may change the other."""
    if issubclass(type(a), Tensor) and issubclass(type(b), Tensor):
        return storage.base_of(a) is storage.base_of(b) and np.may_share_memory(a, b)
    are_plain = issubclass(type(a), np.ndarray) and issubclass(type(b), np.ndarray)
    return are_plain and np.may_share_memory(a, b)
