"""The derivatives of a solution, from the second pass. See Note [Two passes]."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import RK45

from tape.compiler.loops.trace.loop_trace import current_loop
from tape.core import recording
from tape.core.mutation import storage
from tape.core.tensor import Tensor
from tape.ops.arrays import as_tensor
from tape.ops.implicit import valid_to_order
from tape.scipy._odes.events import Event
from tape.scipy._odes.explicit import Explicit
from tape.scipy._odes.masks import anywhere, frozen, real
from tape.scipy._odes.passes import DerivativePass
from tape.scipy._odes.probe import probing
from tape.scipy._odes.radau import Radau
from tape.scipy._odes.switches import WatchedSystem
from tape.scipy._odes.system import Settings, System
from tape.scipy._odes.times import HIGHEST_ORDER, delayed
from tape.transforms.roots import open_order

__traceable__ = True


class Outline(NamedTuple):
    """What the first pass has learnt."""

    direction: Any
    is_stiff: bool
    landmarks: Any
    """See `DerivativePass.run`."""
    visits: Any
    """At about how many times it called the right-hand side."""


class Derivatives:
    def __init__(self, system: System, start: Any, outline: Outline) -> None:
        self.system, self.start, self.outline = system, start, outline
        frame = recording.frame()
        self.depth = max(len(frame.sealed if current_loop() else frame.recorders), 1)
        """The order of derivative, if no persistent tape differentiates its own gradient."""
        self.order = max(open_order(), self.depth)
        self.exact_order = self.order
        """The order up to which all that has been computed is right."""

    def moves(self, *times: Any) -> bool:
        return any(isinstance(t, Tensor) and recording.is_tracked(t) for t in times)

    def states_at(self, *groups: Any) -> list[Any]:
        """The states at some groups of constant times, each of which is in the order of steps."""
        t, y, direction = frozen(self.start), self.system.like, self.outline.direction
        if self.moves(self.start):
            y = delayed(self.system, self._order_of_delays(), t, y, self.start - t, 0.0)
        times = groups[0] if len(groups) == 1 else np.concatenate(groups)
        if not len(times):
            return [y[None][:0]] * len(groups)
        if len(groups) == 1:
            return [self._solve(t, y, times, self.system.settings, self.outline.landmarks)]
        order = np.argsort(direction * times)
        states = self._solve(t, y, times[order], self.system.settings, self.outline.landmarks)
        return np.split(states[np.argsort(order)], np.cumsum(list(map(len, groups[:-1]))))

    def continued(self, t: Any, y: Any, end: Any) -> Any:
        """The state at `end`, from that at a time nearby."""
        settings = self.system.settings._replace(first_step=np.abs(end - t))
        return y if t == end else self._solve(t, y, np.array([end]), settings, np.zeros(0))[0]

    def _solve(self, t: Any, y: Any, times: Any, settings: Settings, landmarks: Any) -> Any:
        callback, is_stiff = self.system.callback, self.outline.is_stiff and y.dtype.kind != "c"
        with probing(callback, y), np.errstate(all="ignore"):
            system = WatchedSystem(callback, y, settings, self.depth, self.order > 1)
            method = Radau(system) if is_stiff else Explicit(system, RK45)
            solver = DerivativePass(method, y, t, times[-1], times)
            most_attempts = 100 * self.outline.visits + 20_000 + len(times)
            recording.traceable(solver.run)(landmarks, most_attempts)
        if self.order > min(self.depth, HIGHEST_ORDER) and anywhere(solver.switches.has_changed):
            self.exact_order = min(self.depth, HIGHEST_ORDER)
        return solver.results()

    def _order_of_delays(self) -> int:
        self.exact_order = min(self.exact_order, HIGHEST_ORDER)
        return self.order

    def moved(self, times: Any, states: Any) -> Any:
        """The states at times that may be tracked, from those at their values."""
        if not self.moves(times):
            return states
        return recording.traceable(self._moved)(times, states, self._order_of_delays())

    def _moved(self, times: Any, states: Any, order: int) -> Any:
        fixed, moved = frozen(times), np.zeros_like(states)
        delays = times - fixed
        for k in range(len(times)):
            moved[k] = delayed(self.system, order, fixed[k], states[k], None, delays[k])
        return moved

    def at_event(self, event: Event, times: Any, states: Any, end: Any) -> tuple[Any, Any]:
        """The times and the states of an event's occurrences, which move."""
        span, order = (frozen(self.start), end), self._order_of_delays()
        when, moved = recording.traceable(self._at_event)(event, real(times), states, span, order)
        return when, moved

    def _at_event(self, event: Event, times: Any, states: Any, span: Any, order: int) -> Any:
        when, moved = np.zeros_like(as_tensor(times, states)), np.zeros_like(states)
        for k in range(len(times)):
            when[k], moved[k] = event.follow(self.system, order, times[k], states[k], span)
        return when, moved

    def guarded(self, x: Any) -> Any:
        """`x`, of which a derivative of too high an order raises."""
        return x + valid_to_order(x, order=self.exact_order) if self.exact_order < self.order else x


def with_values(x: Tensor, values: Any) -> Any:
    """`values`, with the derivatives of `x`."""
    return x - storage.constant(x) + values
