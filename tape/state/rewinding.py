"""Running a function again, for the backward pass, with the state that it first had."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tape.errors import TapeError
from tape.state.records import Elements, Members, Record, Slot
from tape.state.snapshot import Snapshot

_MOST_ELEMENTS = 256


class Rewinder:
    """The slots, containers and small arrays that some roots can reach.

    Large arrays and Tensors are left to the caller, who compares what is computed from them.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._state = Snapshot(roots, array=_if_small, variables=False)
        self._state.freeze()
        self._records: list[Record] = []

    def settle(self) -> None:
        """Call it after the first run. What that changed, such as a count of calls, is left out."""
        state = self._state
        kept: list[Record] = [r for r in state.contents if isinstance(r, Members | Elements)]
        kept += [s for s in state.slots if type(s) is not Slot and s.key not in state.assigned]
        self._records = [record for record in kept if record.holds()]

    def changed(self) -> list[Record]:
        if not self._state.is_complete:
            raise TapeError(
                "A function under recompute or iterate can reach too many objects to tell whether "
                "one has changed since it ran. Let it close over just the values that it needs."
            )
        return [record for record in self._records if not record.holds()]

    @contextmanager
    def rewound(self, changed: list[Record]) -> Iterator[None]:
        """Put these records back for a while, and then return to the present state."""
        present = [part for record in changed for part in record.present()]
        try:
            self._state.restore(changed)
            yield
        finally:
            for record in present:
                record.restore()


def _if_small(array: Any, name: str) -> Record | None:
    return Elements(array, name) if array.size <= _MOST_ELEMENTS else None
