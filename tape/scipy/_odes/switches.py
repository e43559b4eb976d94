"""Jumps of the right-hand side whose times depend on the state or on tracked values.

Steps alone would miss the movement of such a time. So the decisions of the right-hand side are
compared at the two ends of each step. If they differ, and the slope jumps in between, the step is
halved until it is tiny. That step then goes to the moving time with the slope before the jump, and
comes back with the slope after it. For first derivatives this is the saltation matrix.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.core import recording
from tape.core.tensor import Tensor
from tape.errors import NoGradientError
from tape.ops.arrays import as_tensor
from tape.scipy._odes.decisions import read_with_decisions
from tape.scipy._odes.masks import anywhere, choose, frozen, is_traced, masked, unrecorded
from tape.scipy._odes.probe import tangent
from tape.scipy._odes.system import Callback, Reading, Settings, Step, System, root_mean_square
from tape.scipy._odes.times import delay_of_zero, delayed, differencing_step

__traceable__ = True

_NARROWEST = 1e-13
"""The length of a step across a switch, as a part of the time."""
_MOST_KINKS = 8
"""How many are looked past in the search for a jump within one step."""


class WatchedSystem(System):
    """The equations as the second pass sees them, with their decisions and their tangent."""

    def __init__(
        self, callback: Callback, like: Tensor, settings: Settings, order: int, with_kinks: bool
    ) -> None:
        super().__init__(callback, like, settings)
        self.order, self.with_kinks = order, with_kinks
        self.recorders = () if is_traced() else recording.frame().recorders
        """Those that know which values are tracked, even while they are paused."""

    def read(self, t: Any, y: Any) -> Reading:
        y = as_tensor(y, self.like)
        return read_with_decisions(self.slope, t, y, self.recorders, self.with_kinks)

    def glance(self, t: Any, y: Any) -> Reading:
        """A reading without derivatives."""
        with unrecorded():
            reading = self.read(t, frozen(y))
        return Reading(frozen(reading.slope), reading.pieces, frozen(reading.gaps))

    def tangent_size(self, error: Any, *states: Any) -> Any:
        """Where the tangent is not finite, no step could make it accurate."""
        ratios = tangent(error) / self.tolerance(tangent(states[0]), tangent(states[1]))
        return root_mean_square(np.where(np.isfinite(ratios), ratios, 0))


def _fitted(x: Any, like: Any) -> Any:
    """Eagerly, the number of decisions depends on the branches that were taken."""
    if x is None:
        return np.zeros(len(like))
    return x if len(x) == len(like) else np.concatenate([x, np.zeros(len(like))])[: len(like)]


def _differ(a: Any, b: Any) -> Any:
    if a is None or b is None or len(a) != len(b):
        return np.bool_(a is not b)
    return np.sum(a != b) > 0


class Switches:
    def __init__(self, system: WatchedSystem, start: Any, end: Any) -> None:
        self.system, self.start, self.end = system, start, end
        self.slack = np.float64(1)
        """Grows as steps are halved, because the state may be too coarse for a tiny one to move."""
        self.has_changed = np.False_
        self.has_decided = False

    def are_possible(self, step: Step) -> bool:
        if is_traced():
            return step.reading.pieces is not None
        had_decided, self.has_decided = self.has_decided, step.reading.pieces is not None
        return had_decided or self.has_decided

    def judge(self, step: Step, live: Any) -> tuple[Any, Any]:
        """Whether a step must be halved, and whether it is the one that crosses a switch."""
        before = self.system.glance(step.t, step.start)
        changes = live & _differ(before.pieces, step.reading.pieces)
        width = np.abs(differencing_step(step.t, self.start, self.end, 1.0)) + np.abs(step.t)
        crosses = changes & (np.abs(step.h) <= _NARROWEST * self.slack * width)
        halves = changes & ~crosses & step.is_good
        if self.system.order == 1 and anywhere(unsure := halves & (self.slack == 1)):
            halves = masked(unsure, self._has_jump(step, before, unsure), halves)
        slack = choose(halves, 1.15 * self.slack, np.maximum(0.95 * self.slack, 1.0))
        self.slack = choose(crosses, 1.0, slack)
        self.has_changed = self.has_changed | changes
        return halves, crosses

    def _negligible(self, y: Any, a: Any, b: Any) -> Any:
        """A change between two slopes that is too small to be a jump."""
        size = self.system.tolerance(y) / self.system.settings.rtol
        return 1e-5 * (np.abs(a) + np.abs(b)) + 1e-9 * size / np.abs(self.end - self.start)

    def _has_jump(self, step: Step, before: Reading, live: Any) -> Any:
        """Bisect a step's chord. At a kink, the change in slope shrinks with the interval."""
        y, chord = frozen(step.start), frozen(step.end - step.start)
        last_slope, last_pieces = frozen(step.reading.slope), step.reading.pieces
        negligible = self._negligible(y, before.slope, last_slope)
        low, low_slope, low_pieces = np.float64(0), before.slope, before.pieces
        high, high_slope, high_pieces = np.float64(1), last_slope, last_pieces
        goes_on, found, kinks = live, np.False_, np.int64(0)
        while anywhere(goes_on):
            x = (low + high) / 2
            slope, pieces, _ = self.system.glance(step.t + x * step.h, y + x * chord)
            is_past = _differ(low_pieces, pieces)
            low, high = choose(is_past, low, x), choose(is_past, x, high)
            low_slope, high_slope = (
                choose(is_past, low_slope, slope),
                choose(is_past, slope, high_slope),
            )
            high_pieces = choose(is_past, pieces, high_pieces)
            is_kink = (np.sum(np.abs(high_slope - low_slope) > negligible) == 0) & (
                high - low < 2**-10
            )
            found = found | (goes_on & ~is_kink & (high - low < 2**-30))
            low, high = choose(is_kink, high, low), choose(is_kink, 1.0, high)
            low_slope, high_slope = (
                choose(is_kink, high_slope, low_slope),
                choose(is_kink, last_slope, high_slope),
            )
            low_pieces, high_pieces = (
                choose(is_kink, high_pieces, low_pieces),
                choose(is_kink, last_pieces, high_pieces),
            )
            kinks = kinks + is_kink
            goes_on = goes_on & ~found & (kinks < _MOST_KINKS) & _differ(low_pieces, last_pieces)
        return found

    def cross(self, step: Step, live: Any) -> tuple[Any, Any]:
        """The end of a tiny step across a switch, and whether the slope there points back."""
        system, t, y = self.system, step.t, step.start
        before = system.read(t, y)
        if before.pieces is None:  # a branch on the time alone has brought new decisions
            return step.end, np.False_
        at, gaps = frozen(y), frozen(before.gaps)
        slope_before, slope_after = frozen(before.slope), frozen(step.reading.slope)
        h = differencing_step(t, self.start, self.end, 1e-6)

        def gaps_along(slope: Any, s: Any) -> Any:
            return _fitted(system.glance(t + s, at + s * slope).gaps, gaps)

        rates = (3 * gaps - 4 * gaps_along(slope_before, -h) + gaps_along(slope_before, -2 * h)) / (
            2 * h
        )
        # A decision also flips if an earlier one makes its operands jump, but its gap is not zero.
        flipped = before.pieces != _fitted(step.reading.pieces, gaps)
        causes = flipped & (np.abs(gaps) < np.abs(rates * h))
        first = causes & (np.cumsum(causes) == 1)

        def of_first(x: Any) -> Any:
            return np.sum(np.where(first, _fitted(x, gaps), 0))

        has_cause = np.sum(first) > 0
        rate = choose(has_cause, of_first(rates), np.inf)
        shifts = tangent(before.gaps) / rates
        apart = np.abs(shifts - of_first(shifts)) > 1e-4 * np.abs(of_first(shifts))
        negligible = self._negligible(at, slope_before, slope_after)
        matters = live & (
            (np.sum(np.abs(slope_after - slope_before) > negligible) > 0) | (system.order > 1)
        )
        if anywhere(matters & (np.sum(causes & apart) > 0)):
            raise no_derivative(t, "in two ways at once, whose times move apart", "Move them apart")
        if anywhere(matters & ~has_cause & (np.sum(flipped & np.isnan(rates)) > 0)):
            raise no_derivative(t, "by a decision that cannot be followed", "Use comparisons")
        turns_back = (
            matters & has_cause & (of_first(gaps_along(slope_after, h) - gaps) * rate * h < 0)
        )

        def gap(moment: Any, state: Any) -> Any:
            return of_first(system.read(moment, state).gaps)

        delay, state = delay_of_zero(system, system.order, gap, rate, t, y)
        state = frozen(step.end) + (state - frozen(state))
        return delayed(system, system.order, t + step.h, state, delay, 0.0), turns_back


def no_derivative(t: Any, how: str, fix: str) -> NoGradientError:
    when = "" if isinstance(t, Tensor) else f" near t = {t:.6g}"
    return NoGradientError(
        f"The right-hand side of this ODE switches{when} {how}, so the solution's derivative is "
        f"not known. {fix}, or smooth the switch, as with a steep tanh."
    )
