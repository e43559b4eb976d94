"""Notice a random draw that a trace would freeze.

A generator's methods cannot be hooked, so those that the function can reach are compared before and
after. One that it makes and seeds itself gives the same numbers in every call, and is no concern.
"""

from __future__ import annotations

import gc
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tape.errors import TapeError

_MOST_VISITS = 20_000


class Streams:
    """The generators that some objects can reach, and their states."""

    def __init__(self, *roots: Any) -> None:
        self._states = {stream: state_of(stream) for stream in _reachable(roots)}
        self.drawn: dict[Any, Any] = {}
        """Those that the graph itself draws from, and their first states."""

    def holds(self, stream: Any) -> bool:
        return stream in self._states

    def check(self) -> None:
        if any(state_of(stream) != state for stream, state in self._states.items()):
            raise TapeError(
                "A tape.function drew random numbers, which it would repeat in every call. Draw "
                "them outside, and pass them as an argument."
            )

    @contextmanager
    def drawing(self, stream: Any) -> Iterator[None]:
        """Around a draw that the graph will repeat."""
        self.check()
        self.drawn.setdefault(stream, stream.state)
        yield
        self._states[stream] = state_of(stream)

    def put_back(self) -> None:
        for stream, state in self.drawn.items():
            stream.state = state


def state_of(stream: Any) -> Any:
    if isinstance(stream, random.Random):
        return stream.getstate()
    return repr([_plain(stream.state), getattr(stream.seed_seq, "n_children_spawned", 0)])


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return [_plain(value) for value in state.values()]
    return state.tobytes() if hasattr(state, "tobytes") else state


def _reachable(roots: Any) -> Iterator[Any]:
    numpy_random = sys.modules.get("numpy.random")
    kinds = (random.Random, numpy_random.BitGenerator) if numpy_random else random.Random
    shared = [random.random.__self__, numpy_random and numpy_random.get_bit_generator()]  # type: ignore[attr-defined]
    work, seen = deque([*shared, *roots]), set[int]()
    while work and len(seen) < _MOST_VISITS:
        item = work.popleft()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if issubclass(type(item), kinds):
            if not isinstance(item, random.SystemRandom):
                yield item
        elif type(item) is FunctionType:
            work += item.__closure__, item.__defaults__, item.__kwdefaults__
            work += _named_by(item)
        elif not issubclass(type(item), ModuleType | CodeType) and gc.is_tracked(item):
            work += gc.get_referents(item)[:_MOST_VISITS]


def _named_by(f: FunctionType) -> list[Any]:
    """The globals that `f` names, and what it names in the modules among them."""
    if (f.__module__ or "").partition(".")[0] in ("tape", "numpy", "scipy"):
        return []
    names, codes = set[str](), [f.__code__]
    for code in codes:
        names.update(code.co_names)
        codes += [constant for constant in code.co_consts if type(constant) is CodeType]
    found = [f.__globals__[name] for name in names & f.__globals__.keys()]
    spaces = [vars(item) for item in found if type(item) is ModuleType]
    return found + [space[name] for space in spaces for name in names & space.keys()]
