"""Arrays that are one array in Python, and two in compiled code.

`u = v` in a rolled loop copies `v` into the buffer of `u`. That is the same as Python's rebinding
unless one of the two is then written in place and the other is read. So such pairs are noted, a
write makes the partners *stale*, and a use of a stale array means that the loop must be unrolled.
Pairs outlive a loop as links between Tensors, which the next loop takes in as pairs again.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np

from tape.compiler.loops.ir.statements import Buffer
from tape.core import recording
from tape.core.mutation import storage
from tape.core.tensor import Tensor
from tape.state.records import Elements

WRITES_ALIAS = "it writes in place to an array that another name may refer to as well"

Pair = frozenset[Buffer]
"""A buffer by itself is the rows of a list, in which one array may stand several times."""
Copies = Collection[tuple[Buffer, Buffer]]
"""Buffers that are rebound at once, each as `(target, source)`."""


class Aliases:
    """Within one rolled loop."""

    def __init__(self) -> None:
        self.pairs: set[Pair] = set()
        self.stale: set[Buffer] = set()
        self.writes: list[Buffer] = []
        """The buffers that the user's code has written to, in order."""
        self.copies: list[tuple[Buffer, Buffer]] = []
        """Every rebinding so far."""

    def note_write(self, buffer: Buffer) -> None:
        self.writes.append(buffer)
        self.stale |= partners_of(buffer, self.pairs) - {buffer}
        if frozenset({buffer}) in self.pairs:
            self.stale.add(buffer)

    def note_copies(self, *alternatives: Copies) -> None:
        self.pairs |= {pair for copies in alternatives for pair in self.after_copies(copies)}
        self.copies += [copy for copies in alternatives for copy in copies]

    def after_copies(self, copies: Copies) -> set[Pair]:
        """The new pairs that hold after them."""
        targets = {target for target, _ in copies}
        found = set()
        for target, source in copies:
            same = partners_of(source, self.pairs)
            others = (same - targets) | {other for other, its in copies if its in same}
            found |= {frozenset({target, other}) for other in others - {target}}
        return found

    def close_loop(self, carried: Copies, first_copy: int) -> set[Pair]:
        """Add the pairs that later iterations bring, and return those that a body may begin with.

        The body was traced with the pairs of its first iteration. A pair that `carried` hands to
        the next one also holds between whatever the body copies from its two buffers.
        """
        inside = self.copies[first_copy:]
        self.copies += carried
        at_head = lasting(self.pairs)
        inherited: set[Pair] = set()
        while new := lasting(self.after_copies(carried)) - at_head:
            at_head |= new
            for a, b in new:
                sides = _copied_from(a, inside), _copied_from(b, inside)
                inherited |= {frozenset({x, y}) for x, y in product(*sides) if x is not y}
            self.pairs |= inherited
        return at_head | inherited


def partners_of(buffer: Buffer, pairs: Iterable[Pair]) -> set[Buffer]:
    """The buffers that may be the same array, itself included."""
    return {buffer}.union(*[pair for pair in pairs if buffer in pair])


def lasts(buffer: Buffer) -> bool:
    """Whether it was not made in a block that has ended."""
    return buffer.block is None or buffer.block.is_open


def lasting(pairs: Iterable[Pair]) -> set[Pair]:
    return {pair for pair in pairs if all(map(lasts, pair))}


def _copied_from(buffer: Buffer, copies: Copies) -> set[Buffer]:
    """The buffer, its copies, theirs, and so on."""
    found = {buffer}
    while new := {target for target, source in copies if source in found} - found:
        found |= new
    return found


class Plain:
    """A NumPy array as a partner. Its reads and writes are unseen, so it cannot be made stale."""

    def __init__(self, array: Any) -> None:
        self._elements: Elements | None = Elements(array, "")
        while isinstance(array.base, np.ndarray):
            array = array.base
        self._memory = weakref.ref(array)

    def is_unchanged(self) -> bool:
        return self._elements is None or self._elements.holds()

    def release(self) -> bool:
        """Let go of the array. True if nothing else holds it, so that it cannot be read again."""
        if not self.is_unchanged():
            return False
        self._elements = None
        if self._memory() is not None:
            gc.collect()
        return self._memory() is None


class _Shared(storage.Storage):
    """After a loop: the memory of a Tensor that may be the same array as some others."""

    __slots__ = ()

    def check_write(self, x: Tensor, value: Any) -> None:
        trace: Any = recording.frame().trace
        for other in _living(trace.rolling.partners.pop(self, ())) if trace else ():
            make_stale(other)


class _Stale(storage.Storage):
    __slots__ = ()

    def sync(self, x: Tensor) -> None:
        trace: Any = recording.frame().trace
        trace.give_up(WRITES_ALIAS)

    def check_write(self, x: Tensor, value: Any) -> None:
        self.sync(x)


def _become(x: Tensor, kind: type[storage.Storage]) -> Any:
    home, trace = storage.of(x), recording.frame().trace
    assert trace is not None
    if type(home) is _Stale:
        return home
    if type(home) not in (storage.Storage, _Shared) or home.born < trace.since:  # type: ignore[union-attr]
        if kind is _Stale:
            trace.give_up(WRITES_ALIAS)
        return None  # a trace gives up at any write to it
    home.__class__ = kind  # its views hold this object
    return home


def make_stale(x: Tensor | Plain) -> None:
    """It counts as written too, so that a trace which should write it back to the caller gives
    up."""
    if isinstance(x, Plain):
        if not x.release():
            recording.frame().trace.give_up(WRITES_ALIAS)  # type: ignore[union-attr]
        return
    x._array = x._array.copy("K") if not hasattr(x._array, "batch") else x._array
    _become(x, _Stale)


def linked_to(x: Tensor, links: Mapping[Any, list[Any]]) -> list[Tensor | Plain]:
    """What an earlier loop may have left as the same array as `x`."""
    return _living(links.get(x._storage, ()))


def _living(partners: Iterable[Any]) -> list[Tensor | Plain]:
    found = (x if type(x) is Plain else x() for x in partners)
    return [x for x in found if x is not None]


def link(x: Tensor | Plain, other: Tensor | Plain) -> None:
    """Note that a write to `x`, outside the loop, may be one to the other as well."""
    rolling = recording.frame().trace.rolling  # type: ignore[union-attr]
    if isinstance(x, Plain):
        rolling.plain.add(x)
    elif (home := _become(storage.base_of(x), _Shared)) is not None:
        partner = other if isinstance(other, Plain) else weakref.ref(storage.base_of(other))
        rolling.partners.setdefault(home, []).append(partner)
