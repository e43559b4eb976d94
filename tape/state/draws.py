"""Notice a draw under `vmap` from a generator that cannot give each example its own numbers.

A plain generator's methods cannot be hooked, so the states of those that the function can reach are
compared before and after it runs. One that it makes without a seed is noticed as it is made.
"""

import random
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from tape.core import recording
from tape.core.checks.examples import stream_of
from tape.errors import TapeError
from tape.state.bytecode import seeds_legacy_generator
from tape.state.libraries import generator_state, global_generators, is_library_scope
from tape.state.snapshot import Snapshot

_GLOBAL_DRAWS = frozenset(
    "random rvs rand randn rand_like randn_like randint randperm sample resample".split()
)
_MAKERS = frozenset("default_rng RandomState Generator Random SystemRandom".split())
_ENTROPY = random.SystemRandom.getrandbits.__code__, random.SystemRandom.random.__code__
_SEEDING = random.Random.seed.__code__


class PlainDraws:
    """The generators that `f` can reach, with the arguments that all examples share."""

    def __init__(self, f: Any, shared: Sequence[Any]) -> None:
        is_traced = recording.frame().trace is not None  # a trace has its own watch
        snapshot = Snapshot([] if is_traced else [f, *shared], array=None, variables=False)
        generators = snapshot.generators
        # Another thread may be drawing from a global generator that this code never names.
        if generators or not _GLOBAL_DRAWS.isdisjoint(snapshot.names):
            generators += global_generators() if threading.active_count() == 1 else []
        self._states = {x: generator_state(x) for x in generators}
        self._accepted: set[Any] = set()
        self._may_make_one = not _MAKERS.isdisjoint(snapshot.names)

    @contextmanager
    def watching_new_generators(self) -> Iterator[None]:
        """Around the call. A generator with no seed asks the system for one, in Python code."""
        if not self._may_make_one or sys.getprofile() is not None:
            yield
            return
        makers: set[FrameType] = set()
        unaccounted = False

        def on_event(frame: FrameType, event: str, argument: Any) -> None:
            nonlocal unaccounted
            if event == "call" and _takes_entropy(frame) and (maker := _maker(frame)):
                # `RandomState(seed)` takes entropy too, which it then overwrites.
                if not seeds_legacy_generator(maker.f_code):
                    makers.add(maker)
            elif event == "return" and frame in makers:
                makers.remove(frame)
                unaccounted |= not self._adopt([*frame.f_locals.values(), argument])

        try:
            sys.setprofile(on_event)
            yield
        finally:
            if sys.getprofile() is on_event:
                sys.setprofile(None)
        if unaccounted:
            _refuse()

    def _adopt(self, values: Sequence[Any]) -> bool:
        """Watch the new generators among these from their first states. False if there are none."""
        streams = [stream_of(x) for x in values if type(x) is np.random.Generator]
        streams = [x for x in streams if x not in self._states and x.seed_seq is not None]
        for x in streams:
            self._states[x] = generator_state(x if x in self._accepted else type(x)(x.seed_seq))
        return bool(streams)

    def check(self, stream: Any = None) -> None:
        """Raise if `stream`, or by default any of them, has moved on unaccounted for."""
        for x, state in self._states.items():
            if (stream is None or stream_of(x) is stream) and generator_state(x) != state:
                _refuse()

    def accept(self, stream: Any) -> None:
        """Take the present state of `stream` as accounted for."""
        self._states |= {x: generator_state(x) for x in self._states if stream_of(x) is stream}
        self._accepted.add(stream)


def _takes_entropy(frame: FrameType) -> bool:
    code = frame.f_code
    return any(code is c for c in _ENTROPY) or (code is _SEEDING and frame.f_locals["a"] is None)


def _maker(frame: FrameType) -> FrameType | None:
    """The user's frame that made a generator itself, and not through a library such as ours."""
    while frame.f_back and frame.f_globals.get("__name__") in ("random", "secrets"):
        frame = frame.f_back
    return None if is_library_scope(frame.f_globals) else frame


def _refuse() -> NoReturn:
    raise TapeError(
        "A function under vmap drew from a plain generator, so all examples would share one draw. "
        "Draw from tape.numpy.random, which gives each its own, or draw outside and pass the "
        "numbers as an argument."
    )
