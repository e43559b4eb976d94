"""Closed-over values that become inputs of the graph.

Note [Lifting]
A trace cannot see what Python does with a plain array or number, so a guard must compare it, and a
new value means a new trace. That is too slow for a large array, and for a value that keeps
changing. Those are lifted: while the function is traced, the slot that holds one holds a traced
stand-in instead, and every call reads the slot and passes its value to the graph.

If the function turns out to need the plain value, or to compute much from it alone, it is traced
again without lifting. Nothing is lifted while another thread might look at the slot.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape.compiler.ir.graph import WRITES, Graph
from tape.compiler.trace.arguments import Arguments, Counter
from tape.core.mutation.storage import base_of
from tape.core.tensor import Tensor
from tape.state.records import MISSING, Record, Slot, are_equal_values

LARGE_BYTES = 1 << 16
"""A smaller array is compared in a few microseconds, and does more good as a constant."""

_MOST_REMEMBERED = 4096
_HOLE = object()
_CHEAP = frozenset(
    "copy astype add subtract multiply divide negative conjugate square where less less_equal "
    "greater greater_equal equal not_equal gather".split()
)
"""Ops that fuse into whatever reads their result, so that doing them in every call costs little."""


class Lifting:
    """What a function has learnt about the values that it closes over."""

    def __init__(self) -> None:
        # The owners are kept so that their ids are not used again.
        self._changing: dict[tuple[int, Any], Any] = {}
        self._refused: dict[tuple[int, Any], Any] = {}

    def note_changes(self, records: Iterable[Record]) -> None:
        if len(self._changing) > _MOST_REMEMBERED:
            self._changing.clear()
        for record in records:
            if (key := _key(record)) not in self._changing:
                self._changing[key] = record.owner

    def refuse(self, lifts: Iterable[Lift]) -> None:
        if len(self._refused) > _MOST_REMEMBERED:
            self._refused.clear()
        self._refused |= {(id(x.slot.owner), (x.slot.key, x.changes)): x.slot.owner for x in lifts}

    def lift(self, slot: Slot, stand_in: Callable[[Any, Any], Tensor]) -> Lift | None:
        """Put stand-ins into the slot, if its value is or has in a tuple something to lift."""
        if type(slot) is Slot:  # It cannot be written.
            return None
        was_rebound, values, changing = _key(slot) in self._changing, [], []

        def pattern_of(value: Any) -> Any:
            if _is_plain_tuple(value):
                return _Tuple(type(value), list(map(pattern_of, value)))
            changes = was_rebound or (id(value), None) in self._changing
            if not (_can_be_input(value) if changes else _is_large(value)):
                return value
            values.append(value)
            changing.append(changes)
            return _HOLE

        if not (was_rebound or isinstance(slot.value, tuple | np.ndarray) or self._changing):
            return None
        pattern = pattern_of(slot.value)
        if not values or (id(slot.owner), (slot.key, any(changing))) in self._refused:
            return None
        given = as_arguments(values)
        stand_ins = list(map(stand_in, given.leaves, given.arrays))
        substitute = _filled(pattern, iter(stand_ins))
        symbols = [x._array for x in stand_ins]
        slot.write(substitute)
        return Lift(slot, pattern, values, any(changing), substitute, stand_ins, symbols)


@dataclass(slots=True)
class Lift:
    """One slot, while it holds stand-ins."""

    slot: Slot
    pattern: Any
    values: list[Any]
    changes: bool
    """Whether it is lifted because it has changed, and not just for its size."""
    substitute: Any
    stand_ins: list[Tensor]
    symbols: list[Any]

    def take_back(self) -> bool:
        """Give the slot its value again. False if the function wrote to it or to a stand-in."""
        if self.slot.read() is not self.substitute:
            return False
        self.slot.write(self.slot.value)
        return all(x._array is data for x, data in zip(self.stand_ins, self.symbols, strict=True))


@dataclass(slots=True)
class _Tuple:
    kind: Any
    parts: list[Any]


def matches(pattern: Any, value: Any, found: list[Any]) -> bool:
    """Whether a slot's value fits a lift's pattern. What fills the holes is added to `found`."""
    if pattern is _HOLE:
        found.append(value)
        return _can_be_input(value)
    if type(pattern) is not _Tuple:
        return value is pattern or are_equal_values(value, pattern)
    return (
        type(value) is pattern.kind
        and len(value) == len(pattern.parts)
        and all(matches(part, item, found) for part, item in zip(pattern.parts, value, strict=True))
    )


def as_arguments(values: Sequence[Any]) -> Arguments:
    return Arguments(tuple([Counter(x) if type(x) is int else x for x in values]), {})


def _filled(pattern: Any, stand_ins: Any) -> Any:
    if type(pattern) is _Tuple:
        return tuple.__new__(pattern.kind, [_filled(part, stand_ins) for part in pattern.parts])
    return next(stand_ins) if pattern is _HOLE else pattern


def _key(record: Record) -> tuple[int, Any]:
    return id(record.owner), record.key if isinstance(record, Slot) else None


def _is_plain_tuple(value: Any) -> bool:
    kind = type(value)
    return kind is tuple or (hasattr(kind, "_make") and kind.__bases__ == (tuple,))


def _can_be_input(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray or kind is np.memmap:
        return bool(value.dtype.kind in "biufc" and value.dtype.isnative and value.dtype.isbuiltin)
    if kind is Tensor:
        return not value._tags and base_of(value) is value and type(value._array) is np.ndarray
    if kind is int:
        return abs(value) < 2**31  # type: ignore[no-any-return]
    return value is not MISSING and kind in (float, complex, np.float32, np.float64)


def _is_large(value: Any) -> bool:
    """A mask is left as a constant, because the shapes of results depend on it."""
    return (
        type(value) in (np.ndarray, np.memmap)
        and value.nbytes >= LARGE_BYTES
        and value.dtype.kind != "b"
        and 0 not in value.strides
        and _can_be_input(value)
    )


def misused(graph: Graph, lifts: Sequence[Lift]) -> tuple[list[Lift], set[int]]:
    """The lifts that were a mistake, and the buffers that are computed from lifts alone.

    A mistake is a lifted value that Python reads, or a constant one that takes real work to use.
    """
    origins = {x.place[0]: frozenset({k}) for k, lift in enumerate(lifts) for x in lift.symbols}
    varying, wrong = set(graph.inputs) - origins.keys(), set[int]()
    for call in graph.calls:
        numbers = [place[0] for place in call.places()]
        targets = numbers[:1] if call.name in WRITES else call.results
        if call.name == "draw" or not varying.isdisjoint(numbers):
            varying.update(targets)
            continue
        sources = frozenset[int]().union(*[origins.get(number, ()) for number in numbers])
        origins |= dict.fromkeys(targets, sources)
        if call.name == "guard" and call.operands[0][2].dtype != bool:
            wrong |= sources
        elif call.name not in _CHEAP and call.name not in WRITES:
            wrong.update(k for k in sources if not lifts[k].changes)
    fixed = {number for number, sources in origins.items() if sources and number not in varying}
    for place in graph.outputs:
        if place[0] in fixed:
            wrong.update(k for k in origins[place[0]] if not lifts[k].changes)
    if graph.device is not None:  # A constant is sent to the device once, and an input every time.
        wrong.update(k for k, lift in enumerate(lifts) if not lift.changes)
    return [lifts[k] for k in wrong], fixed
