"""Events: finding them in the first pass, and giving their times derivatives afterwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.errors import NoGradientError, TapeError
from tape.ops.arrays import alias, as_tensor
from tape.scipy._odes.masks import anywhere, choose, frozen, masked, real, unrecorded
from tape.scipy._odes.system import Callback, Curve, Step, System
from tape.scipy._odes.times import delay_of_zero, differencing_step

__traceable__ = True

_MOST_OCCURRENCES = 1000
_HALVINGS = 56


class Event:
    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self.callback = Callback(function, args)
        self.direction = getattr(function, "direction", 0)
        terminal = getattr(function, "terminal", None) or 0
        if terminal < 0 or int(terminal) != terminal:
            raise ValueError("An event's `terminal` must be a boolean or a positive integer.")
        self.limit = int(terminal)
        """At which occurrence it ends the solution, or 0 if it never does."""

    def value(self, t: Any, y: Any) -> Any:
        return as_tensor(self.callback.call(t, alias(as_tensor(y))), y).reshape(())[()]

    def follow(self, system: System, order: int, t: Any, y: Any, span: Any) -> tuple[Any, Any]:
        """The time and the state of one occurrence, with the derivatives of its movement."""
        h, at = differencing_step(t, span[0], span[1], 1e-5), frozen(y)
        with unrecorded():
            slope = frozen(system.slope(t, at))
            near, far = (
                frozen(real(self.value(t + s, at + s * slope)) - self.value(t - s, at - s * slope))
                for s in (h, 2 * h)
            )
        is_clean = np.abs(far - 2 * near) < 0.1 * np.abs(near)
        if anywhere(~is_clean & (t != span[0])):
            raise NoGradientError(
                "The time of an event has no derivative, because the event's function jumps there "
                "or only touches zero. Give a function that passes smoothly through zero, such as "
                "`y[0] - level` in the place of `y[0] > level`."
            )
        rate = choose(is_clean, (8 * near - far) / (12 * h), np.inf)
        delay, state = delay_of_zero(system, order, self.value, rate, t, y)
        return t + delay, state


class Occurrences:
    """The times and the states at which the first pass has met one event."""

    def __init__(self, event: Event, y: Any) -> None:
        self.event, self.count = event, np.int64(0)
        rows = (event.limit or _MOST_OCCURRENCES) + 1  # the last is for masked writes
        self.times = as_tensor(np.zeros(rows), y)
        self.states = as_tensor(np.zeros((rows, len(y)), y.dtype), y)

    def locate(self, step: Step, curve: Curve, stop: Any, live: Any) -> tuple[Any, Any]:
        """Whether it occurs in a step, and when."""
        event, low, high = self.event, step.t, stop
        before, after = event.value(low, step.start), event.value(high, step.end)
        rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
        occurs = live & ((rises & (event.direction >= 0)) | (falls & (event.direction <= 0)))
        if anywhere(occurs):
            for _ in range(_HALVINGS):
                middle = low + (high - low) / 2
                is_early = np.sign(before) * event.value(middle, curve.at(middle)) > 0
                low, high = choose(is_early, middle, low), choose(is_early, high, middle)
        return occurs, frozen(choose(before == 0, step.t, high))

    def add(self, curve: Curve, t: Any, occurs: Any) -> None:
        if anywhere(occurs):
            if anywhere(occurs & (self.count == len(self.times) - 1)):
                raise TapeError(
                    f"Under vmap, an event may occur at most {_MOST_OCCURRENCES:,} times. Set its "
                    "`terminal` to a larger count, or solve the examples in a loop."
                )
            k = self.count
            self.times[k] = masked(occurs, t, self.times[k])
            self.states[k] = masked(occurs, curve.at(t), self.states[k])
            self.count = k + occurs


def note_events(
    found: Sequence[Occurrences], step: Step, curve: Curve, stop: Any, live: Any
) -> tuple[Any, Any]:
    """Add the events in a step. Returns whether one ends the solution, and the step's end."""
    direction, ends, roots = np.sign(step.h), np.False_, []
    for each in iter(found):
        roots.append(each.locate(step, curve, stop, live))
    for each, (occurs, t) in zip(iter(found), roots, strict=True):
        is_last = occurs & (each.count + 1 == each.event.limit) & (direction * (t - stop) <= 0)
        ends, stop = ends | is_last, choose(is_last, t, stop)
    for each, (occurs, t) in zip(iter(found), roots, strict=True):
        each.add(curve, t, occurs & (direction * (t - stop) <= 0))
    return ends, stop
