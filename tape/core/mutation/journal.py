"""The way back from a buffer that is written in place to the values that a tape saved from it."""

from typing import Any

from tape.backends import Array, backend_of
from tape.core.mutation.window import Window
from tape.core.saved import Saved

_OVERHEAD = 16
"""What one note costs beside its elements, counted in elements."""


class Journal:
    """The elements that each write overwrote.

    `x[i] = dot(k[:i], x[:i])` saves O(n) elements for each one that it writes. Copying them would
    take quadratic memory; noting the overwritten one takes linear.
    """

    __slots__ = ("__weakref__", "_past", "_past_time", "buffer", "notes", "size")

    def __init__(self, buffer: Array) -> None:
        self.buffer = buffer
        self.notes: list[tuple[Window | None, Any, Array]] = []
        self.size = 0
        self._past: Array | None = None  # a private copy, as the buffer was at `_past_time`
        self._past_time = 0

    def note(self, window: Window | None, key: Any) -> bool:
        """Note what a write is about to overwrite, unless copying the whole buffer is as cheap."""
        old = _through(window, self.buffer)[key]
        if 4 * old.size > self.buffer.size or self.size > self.buffer.size:
            return False
        if isinstance(key, tuple):
            key = tuple([item.copy() if hasattr(item, "copy") else item for item in key])
        self.notes.append((window, key, old.copy()))
        self.size += old.size + _OVERHEAD
        return True

    def recall(self, view: Array, time: int) -> Array:
        """A copy of what `view` showed when there were `time` notes.

        Backward asks for ever earlier times, so each note is undone once.
        """
        backend = backend_of(view)
        if time == len(self.notes):
            return backend.copy(view)
        past, past_time, self._past = self._past, self._past_time, None
        if past is None or past_time < time:
            past, past_time = backend.copy(self.buffer), len(self.notes)
        for window, key, old in reversed(self.notes[time:past_time]):
            _through(window, past)[key] = old
        window, part = Window.between(view, self.buffer)
        value = backend.copy(getattr(window.of(past), part) if part else window.of(past))
        self._past, self._past_time = past, time
        return value


class Journaled(Saved):
    """A value in a buffer that may since have been written in place."""

    __slots__ = ("data", "journal", "time")

    def __init__(self, data: Array, journal: Journal) -> None:
        self.data, self.journal, self.time = data, journal, len(journal.notes)

    def array(self, private: bool) -> Array:
        if private or self.time != len(self.journal.notes):
            return self.journal.recall(self.data, self.time)
        return self.data


def _through(window: Window | None, base: Array) -> Array:
    return base if window is None else window.of(base)
