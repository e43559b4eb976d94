"""The calls of `vmap` that are under way, so that each of their examples can draw for itself.

Jacobians batch their seeds with the same machinery, but all seeds belong to one run of a function
and must see the same draws. So only `vmap` enters its levels here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

import numpy as np

from tape.backends import Array
from tape.core import recording
from tape.core.modes.batched import Level
from tape.core.tensor import Tensor, wrap


class Watcher(Protocol):
    """Notices draws that were made without regard to the examples."""

    def check(self, stream: Any = None) -> None: ...
    def accept(self, stream: Any) -> None: ...


class _Mapping(NamedTuple):
    level: Level
    watcher: Watcher
    seeded: list[Any]
    """The bit generators that were seeded inside it."""


_OPEN: ContextVar[tuple[_Mapping, ...]] = ContextVar("vmaps", default=())


@contextmanager
def mapping(level: Level, watcher: Watcher) -> Iterator[None]:
    """The caller must be `recording.confined`, which is what takes the level out again."""
    _OPEN.set((*_OPEN.get(), _Mapping(level, watcher, [])))
    yield
    watcher.check()


def stream_of(generator: Any) -> Any:
    """The bit generator behind a Generator, a RandomState or the module `numpy.random`."""
    if generator is np.random:
        return np.random.get_bit_generator()
    return getattr(generator, "bit_generator", getattr(generator, "_bit_generator", generator))


def note_seeded(generator: Any) -> None:
    """A generator that the mapped function seeds gives every example the same numbers."""
    for call in _OPEN.get():
        call.seeded.append(stream := stream_of(generator))
        call.watcher.accept(stream)


def levels_drawing_from(generator: Any) -> list[Level]:
    """The levels whose examples would get different numbers if they ran in turn."""
    if not recording.frame().batching:
        return []
    stream = stream_of(generator)
    return [call.level for call in _OPEN.get() if not any(stream is s for s in call.seeded)]


@contextmanager
def drawing_from(generator: Any) -> Iterator[None]:
    """Around a draw that takes the examples into account."""
    calls, stream = _OPEN.get(), stream_of(generator)
    for call in calls:
        if not any(stream is s for s in call.seeded):
            call.watcher.check(stream)
    try:
        yield
    finally:
        for call in calls:
            call.watcher.accept(stream)


def per_example(levels: list[Level], array: Array) -> Tensor:
    """The Tensor for an array that has a leading axis for each level."""
    x = wrap(array)
    for level in levels:
        x = level.pack(x)
    return x


def marker(levels: list[Level]) -> Tensor:
    """A true scalar that is batched at each level, as any op on it then is."""
    return per_example(levels, np.ones([level.size for level in levels], bool))
