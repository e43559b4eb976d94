"""The guard on a custom rule's pullback, whose state may change between its making and its call."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FunctionType
from typing import Any, NoReturn

from tape.errors import TapeError
from tape.state.records import MISSING, Digest, Members, Record, Slot
from tape.state.running import other_threads_are_busy
from tape.state.snapshot import Snapshot


class _Mark:
    """Whether pullbacks write to some state, such as a log of gradients, which is meant to change.

    All the guards that record that state share one mark.
    """

    __slots__ = ("__weakref__", "is_output")

    def __init__(self) -> None:
        self.is_output = False


_MARKS: weakref.WeakValueDictionary[int, _Mark] = weakref.WeakValueDictionary()


class GuardedPullback:
    """A pullback that raises if state which it reads has changed since it was made."""

    def __init__(self, pullback: Callable[..., Any], owner: str) -> None:
        self.pullback, self.owner = pullback, owner
        self._state = state = Snapshot([pullback], array=Digest)
        self._marks = {id(r.owner): _MARKS.setdefault(id(r.owner), _Mark()) for r in state.contents}

    def __call__(self, dy: Any) -> Any:
        state = self._state
        if not state.is_complete:
            raise TapeError(
                f"The pullback of {self.owner} can reach too many objects to tell whether one has "
                "changed since the function ran. Let it close over just the values that it needs."
            )
        changed = [record for record in state.changed() if self._is_input(record)]
        grown = [r for r in changed if isinstance(r, Members) and r.has_only_grown()]
        if not grown or other_threads_are_busy():
            return self._run(dy, changed)
        with ExitStack() as stack:
            for record in grown:
                stack.enter_context(self._without_additions(record))
            try:
                return self._run(dy, [record for record in changed if not record.holds()])
            except LookupError:  # It wants something that was added later.
                self._refuse(grown[0])

    @contextmanager
    def _without_additions(self, record: Members) -> Iterator[None]:
        """Show the pullback a list or a dict as it was, so that even `items[-1]` is right."""
        owner, size = record.owner, len(record.members)
        if record.base is list:
            later = list.__getitem__(owner, slice(size, None))
            try:
                list.__delitem__(owner, slice(size, None))
                yield
            finally:
                list.__setitem__(owner, slice(size, size), later)
            return
        added = dict(itertools.islice(record.base.items(owner), size, None))
        try:
            for key in added:
                record.base.__delitem__(owner, key)
            yield
            if not added.keys().isdisjoint(owner):  # It wrote to an item that it could not see.
                self._refuse(record)
        finally:
            for key, value in added.items():
                record.base.__setitem__(owner, key, value)

    def _run(self, dy: Any, changed: list[Record]) -> Any:
        state = self._state
        # A container may be a stack that the pullback pops, which only its run can show.
        stacks = [Members(r.owner, r.name, r.base) for r in changed if isinstance(r, Members)]
        for record in changed:
            if all(record.owner is not stack.owner for stack in stacks):
                self._refuse(record)
        unchanged = [r for r in state.contents if r not in changed and self._is_input(r)]
        items = [s for s in state.slots if id(s.owner) in self._marks and s.holds()]
        gradients = self.pullback(dy)
        for record in [*unchanged, *stacks, *items]:
            if not ((isinstance(record, Slot) and record.key in state.assigned) or record.holds()):
                self._marks[id(record.owner)].is_output = True
        for record in filter(self._is_input, changed):
            self._refuse(record)
        return gradients

    def _is_input(self, record: Record) -> bool:
        if isinstance(record, Slot):
            if record.key in self._state.assigned:
                return False
            if record.value is MISSING:  # It was meant to be bound later.
                return False
        mark = self._marks.get(id(record.owner))
        return mark is None or not mark.is_output

    def _refuse(self, record: Record) -> NoReturn:
        raise TapeError(
            f"The pullback of {self.owner} uses `{record.name}`, which has changed since the "
            "function ran. Pass it as an argument, which is copied, or close over a copy."
        )


def closed_over(function: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions that it uses, by name."""
    found, code = {}, function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has not been assigned yet.
            found[name] = cell.cell_contents
    return found
