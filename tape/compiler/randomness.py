"""Notice a random draw that a trace would freeze.

A generator's methods cannot be hooked, so those that the function can reach are compared before and
after. If its code names a way to make one, it is traced twice, which shows whether that was seeded.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from tape.compiler.reach import functions_in, names_in, reachable
from tape.errors import TapeError

_MAKERS = frozenset({"default_rng", "RandomState", "Generator", "Random", "SystemRandom"})


class Streams:
    """The generators that some objects can reach, and their states."""

    def __init__(self, *roots: Any) -> None:
        found = list(reachable(*_shared_streams(), *roots))
        self._states = {x: state_of(x) for x in found if _is_stream(x)}
        self.may_make_one = any(not _MAKERS.isdisjoint(names_in(x)) for x in functions_in(roots[0]))
        self.drawn: dict[Any, Any] = {}
        """Those that the graph itself draws from, and their first states."""

    def holds(self, stream: Any) -> bool:
        return stream in self._states

    def check(self) -> None:
        if any(state_of(stream) != state for stream, state in self._states.items()):
            refuse_draw()

    @contextmanager
    def repeated(self) -> Iterator[None]:
        """Around an op, whose own draws every run makes anew."""
        self.check()
        yield
        self._states = {stream: state_of(stream) for stream in self._states}

    def put_back(self) -> None:
        for stream, state in self.drawn.items():
            stream.state = state


def refuse_draw() -> NoReturn:
    raise TapeError(
        "A tape.function drew random numbers, which it would repeat in every call. Draw them "
        "outside, and pass them as an argument."
    )


def state_of(stream: Any) -> Any:
    if isinstance(stream, random.Random):
        return stream.getstate()
    return _plain(stream.state), getattr(stream.seed_seq, "n_children_spawned", 0)


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return [_plain(value) for value in state.values()]
    return state.tobytes() if hasattr(state, "tobytes") else state


def _shared_streams() -> list[Any]:
    numpy_random = sys.modules.get("numpy.random")
    return [random.random.__self__, *([numpy_random.get_bit_generator()] if numpy_random else [])]  # type: ignore[attr-defined]


def _is_stream(item: Any) -> bool:
    numpy_random = sys.modules.get("numpy.random")
    kinds = (random.Random, numpy_random.BitGenerator) if numpy_random else random.Random
    return issubclass(type(item), kinds) and type(item) is not random.SystemRandom
