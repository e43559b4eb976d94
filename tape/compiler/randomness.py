"""Notice a random draw that a trace would freeze.

A generator's methods cannot be hooked, so those that the function can reach are compared before and
after. If its code names a way to make one, it is traced twice, which shows whether that was seeded.
"""

from __future__ import annotations

import gc
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

from tape.errors import TapeError

_MOST_VISITS = 20_000
_MAKERS = frozenset({"default_rng", "RandomState", "Generator", "Random", "SystemRandom"})
_MAKER = object()


class Streams:
    """The generators that some objects can reach, and their states."""

    def __init__(self, *roots: Any) -> None:
        found = list(_reachable(roots))
        self._states = {x: state_of(x) for x in found if x is not _MAKER}
        self.may_make_one = _MAKER in found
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
        if item is _MAKER or type(item) is random.SystemRandom:
            yield _MAKER
        elif issubclass(type(item), kinds):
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
    found += [_MAKER] * bool(names & _MAKERS)
    spaces = [vars(item) for item in found if type(item) is ModuleType]
    return found + [space[name] for space in spaces for name in names & space.keys()]
