"""The loops over steps. See Note [Two passes]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.errors import TapeError
from tape.ops.arrays import as_tensor
from tape.scipy._odes.events import Event, Occurrences, note_events
from tape.scipy._odes.explicit import Explicit, is_at_stability_limit
from tape.scipy._odes.masks import anywhere, choose, frozen, masked, real
from tape.scipy._odes.radau import Radau
from tape.scipy._odes.switches import Switches, no_derivative
from tape.scipy._odes.system import Curve, Step

__traceable__ = True

_MOST_LANDMARKS = 256
_STEPS_A_LANDMARK = 2


class Pass:
    """What both passes do. `times` are in the order of the steps, and `states` gets their rows."""

    def __init__(self, method: Explicit | Radau, y: Any, start: Any, end: Any, times: Any) -> None:
        self.method, self.system = method, method.system
        self.t, self.y, self.end, self.direction = start, y, end, np.sign(end - start)
        self.slope, self.length = np.zeros_like(frozen(y)), np.float64(0)
        self.running, self.attempts = start != end, np.int64(0)
        # One more time, which is never reached, and a row for masked writes.
        self.times = np.concatenate([times, (np.inf * self.direction).reshape(1)])
        self.states = np.broadcast_to(y, (len(self.times), len(y))).copy()
        self.filled = np.sum(times == start)

    def attempt(self, limit: Any) -> tuple[Step, Any]:
        """A step that goes no further than `limit`, and the time at its end."""
        system, t = self.system, self.t
        if self.attempts == 0:
            self.slope = system.slope(t, self.y)
            first = system.first_length(t, self.y, self.slope, self.end, self.method.error_order)
            self.length = real(first)
        self.attempts = self.attempts + 1
        length = np.maximum(np.minimum(self.length, system.settings.max_step), self.shortest())
        stop = t + self.direction * length
        stop = choose(self.direction * (stop - limit) > 0, limit, stop)
        h = masked(self.running, stop - t, np.copysign(1e-9 * np.abs(t) + 1e-30, -self.direction))
        return self.method.attempt(t, self.y, self.slope, h, self.length, self.running), stop

    def shortest(self) -> Any:
        return 2e-15 * np.abs(self.t) + 1e-300

    def is_stuck(self, step: Step, accepted: Any) -> Any:
        return self.running & ~accepted & ~(step.next_length > self.shortest())

    def fill(self, curve: Curve, stop: Any, live: Any) -> None:
        """Interpolate the states at the times up to `stop`."""
        k = self.filled
        while anywhere(due := live & (self.direction * (self.times[k] - stop) <= 0)):
            t = masked(due, self.times[k], stop)
            self.states[k] = masked(due, curve.at(t), self.states[k])
            k = k + due
        self.filled = k

    def move(self, accepted: Any, t: Any, y: Any, slope: Any) -> None:
        self.t = masked(accepted, t, self.t)
        self.y = masked(accepted, y, self.y)
        self.slope = masked(accepted, slope, self.slope)
        self.running = self.running & (self.t != self.end)


class ValuePass(Pass):
    """SciPy's `solve_ivp`, for values that are batched or traced."""

    def run(self, events: Sequence[Event], stops_if_stiff: bool) -> None:
        self.occurrences = [Occurrences(event, self.y) for event in iter(events)]
        self.landmarks = as_tensor(np.full(_MOST_LANDMARKS + 1, np.inf), self.y)
        self.is_stiff, stiff_steps, steps = np.False_, np.int64(0), np.int64(0)
        needs_curve = bool(events) or len(self.times) > 1
        while anywhere(self.running):
            step, stop = self.attempt(self.end)
            accepted, self.length = self.running & step.is_good, step.next_length
            if anywhere(self.is_stuck(step, accepted)):
                raise TapeError(
                    "An ODE solver failed for an example under vmap: its steps became too short. "
                    "The solution may blow up, or the right-hand side may not be finite."
                )
            if anywhere(accepted):
                curve: Any = self.method.accept(step, accepted, needs_curve)
                y = step.end
                if events:
                    ends, stop = note_events(self.occurrences, step, curve, stop, accepted)
                    if anywhere(ends):
                        y, self.end = masked(ends, curve.at(stop), y), masked(ends, stop, self.end)
                if len(self.times) > 1:
                    self.fill(curve, stop, accepted)
                self.move(accepted, stop, y, step.reading.slope)
                k = np.minimum(steps // _STEPS_A_LANDMARK, _MOST_LANDMARKS)
                self.landmarks[k] = masked(accepted, self.direction * stop, self.landmarks[k])
                steps = steps + accepted
                if stops_if_stiff:
                    change = choose(is_at_stability_limit(step), 1, -1) * accepted
                    stiff_steps = np.maximum(stiff_steps + change, 0)
                    # The cost of an implicit step grows with the square of the size, at least.
                    is_far = np.abs((self.end - stop) / step.h) > 200 + len(y) ** 2 / 10
                    self.is_stiff = self.is_stiff | (accepted & (stiff_steps >= 15) & is_far)
                    self.running = self.running & ~self.is_stiff
        self.steps = steps


class DerivativePass(Pass):
    def run(self, landmarks: Any, most_attempts: Any) -> None:
        """`landmarks` are times of the first pass's steps, ascending, times the direction.

        No step passes more than one of them. So whatever made the first pass slow down, such as a
        short pulse, is not missed.
        """
        self.switches = switches = Switches(self.system, self.t, self.end)  # type: ignore[arg-type]
        landmarks, ahead = np.concatenate([landmarks, np.full(2, np.inf)]), np.int64(0)
        while anywhere(self.running):
            limit = np.minimum(landmarks[ahead + 1], self.direction * self.end)
            if self.method.lands_on_outputs:
                limit = np.minimum(limit, self.direction * self.times[self.filled])
            step, stop = self.attempt(self.direction * limit)
            accepted, length = self.running & step.is_good, step.next_length
            was_cut = accepted & (stop == self.direction * limit)
            length = choose(was_cut, np.maximum(length, self.length), length)
            y, slope = step.end, step.reading.slope
            if switches.are_possible(step):
                halves, crosses = switches.judge(step, self.running)
                accepted = (accepted & ~halves) | crosses
                length = choose(
                    halves, np.abs(step.h) / 2, choose(crosses, 4 * np.abs(step.h), length)
                )
                if anywhere(crosses):
                    across, turns_back = switches.cross(step, crosses)
                    accepted = accepted & ~turns_back
                    self._stop_on_switch(turns_back)
                    y = masked(crosses, across, y)
                    slope = masked(crosses, self.system.slope(stop, y), slope)
            if anywhere(self.is_stuck(step, accepted) | (self.attempts > most_attempts)):
                raise TapeError(
                    "The derivatives of this ODE's solution could not be integrated, though the "
                    'solution could. If it is stiff, pass method="Radau".'
                )
            self.length = length
            if anywhere(accepted):
                self.fill(self.method.accept(step, accepted, True), stop, accepted)  # type: ignore[arg-type]
                self.move(accepted, stop, y, slope)
                ahead = ahead + (landmarks[ahead] <= self.direction * self.t)
                ahead = ahead + (landmarks[ahead] <= self.direction * self.t)

    def _stop_on_switch(self, turns_back: Any) -> None:
        """The slopes on both sides point at a switch. That is fine if an event ends there."""
        if anywhere(turns_back):
            margin = np.minimum(100 * np.max(self.system.settings.rtol) + 1e-6, 0.01)
            is_near = np.abs(self.end - self.t) <= margin * np.abs(self.end - self.switches.start)
            if anywhere(turns_back & ~(is_near & (self.times[self.filled] == self.end))):
                raise no_derivative(self.t, "back and forth without end", "End there with an event")
            self.running = self.running & ~turns_back

    def results(self) -> Any:
        return np.where((self.times[:-1] == self.end)[:, None], self.y, self.states[:-1])
