"""Notice a random draw that a trace would freeze.

A generator's methods cannot be hooked, so those that the function can reach are compared before and
after. Where that cannot decide, the function is traced twice and the two graphs are compared.
"""

from __future__ import annotations

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy.random

from tape.errors import TapeError
from tape.state.libraries import generator_state, global_generators
from tape.state.snapshot import Snapshot

_MAKERS = frozenset({"default_rng", "RandomState", "Generator", "Random"})
_DRAWS = frozenset(
    name
    for kind in (numpy.random.Generator, numpy.random.RandomState, random.Random)
    for name in dir(kind)
    if name[0] != "_"
)
_LIBRARY_DRAWS = frozenset({"rvs", "rand", "randn", "rand_like", "randn_like", "randperm"})


class Streams:
    """The global generators and those in a snapshot, with their states."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._noted = snapshot, 0
        self._states = {stream: generator_state(stream) for stream in global_generators()}
        self._threaded = threading.active_count() > 1
        self._in_doubt = False
        self.drawn: dict[Any, Any] = {}
        """Those that the graph itself draws from, and their first states."""

    def catch_up(self) -> None:
        """Take in the generators that the snapshot has reached since the last time."""
        for stream in self._snapshot.generators[self._noted :]:
            self._states.setdefault(stream, generator_state(stream))
            self._noted += 1

    def needs_second_trace(self) -> bool:
        """Whether it may have made an unseeded generator, or drawn where another thread did."""
        return self._in_doubt or not _MAKERS.isdisjoint(self._snapshot.names)

    def holds(self, stream: Any) -> bool:
        return stream in self._states

    def check(self) -> None:
        names = self._snapshot.names
        if self._snapshot.uses_entropy or "SystemRandom" in names:
            refuse_draw()
        for stream, state in self._states.items():
            if generator_state(stream) != state:
                is_alone = not self._threaded and threading.active_count() == 1
                is_named = id(stream) in self._snapshot.objects and not _DRAWS.isdisjoint(names)
                if is_alone or is_named or not _LIBRARY_DRAWS.isdisjoint(names):
                    refuse_draw()
                self._in_doubt = True

    @contextmanager
    def repeated(self) -> Iterator[None]:
        """Around an op, whose own draws every run makes anew."""
        self.check()
        yield
        self._states = {stream: generator_state(stream) for stream in self._states}

    def put_back(self) -> None:
        for stream, state in self.drawn.items():
            stream.state = state


def refuse_draw() -> NoReturn:
    raise TapeError(
        "A tape.function drew random numbers, which it would repeat in every call. Draw them "
        "outside, and pass them as an argument."
    )
