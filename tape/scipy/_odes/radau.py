"""The three-stage Radau IIA method for stiff equations, with SciPy's choice of steps.

It follows Hairer and Wanner, "Solving Ordinary Differential Equations II", IV.8. Derivatives pass
through the Newton iterations, whose matrices are constants, and which go on until the derivatives
have converged too.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.ops.arrays import as_tensor
from tape.scipy._odes.masks import anywhere, choose, frozen, masked, unrecorded
from tape.scipy._odes.system import Curve, Step, System

__traceable__ = True

_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_ERROR_WEIGHTS = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3
_MOST_ITERATIONS = 6

# The increments from a step's start to its stages give a cubic, and that gives their slopes.
_POWERS = np.arange(1, 4)
_TO_CUBIC = np.linalg.inv(_NODES[:, None] ** _POWERS)
_TO_SLOPES = (_POWERS * _NODES[:, None] ** (_POWERS - 1)) @ _TO_CUBIC


def _decoupled() -> tuple[float, complex, Any]:
    """In the eigenvectors of `_TO_SLOPES`, Newton's equations are a real and a complex system."""
    values, vectors = np.linalg.eig(_TO_SLOPES)
    _, real, upper = np.argsort(values.imag)
    vectors = vectors / vectors[-1]
    basis = np.column_stack([vectors[:, real].real, vectors[:, upper].real, vectors[:, upper].imag])
    return values[real].real, values[upper].conjugate(), basis


_REAL_SHIFT, _COMPLEX_SHIFT, _FROM_MODES = _decoupled()
_TO_MODES = np.linalg.inv(_FROM_MODES)


class Radau:
    error_order = 3
    lands_on_outputs = True
    """Its cubic is much less accurate than the ends of its steps, above all for stiff parts."""

    def __init__(self, system: System) -> None:
        self.system, y = system, system.like
        rtol, square = np.min(system.settings.rtol), (len(y), len(y))
        self.newton_tolerance = np.maximum(10 * 2.0**-52 / rtol, np.minimum(0.03, np.sqrt(rtol)))
        self.jacobian, self.real_inverse, *self.complex_inverse = (
            as_tensor(np.zeros(square), y) for _ in range(4)
        )
        self.inverted_for = np.float64(0)
        self.needs_jacobian = self.needs_inverses = self.is_new_step = np.True_
        self.jacobian_is_current = self.was_rejected = np.False_
        # Of the last step that was accepted:
        self.last_increments = as_tensor(np.zeros((3, len(y))), y)
        self.last_h = self.last_plan = self.last_error = np.float64(0)
        self.plan = np.float64(0)
        """The length that was first proposed for the present step."""
        self.counts = {"nfev": np.int64(2), "njev": np.int64(0), "nlu": np.int64(0)}

    def attempt(self, t: Any, y: Any, slope: Any, h: Any, length: Any, live: Any) -> Step:
        self.plan = choose(self.is_new_step, length, self.plan)
        self._update_matrices(t, frozen(y), frozen(slope), h, live)
        increments, converged, iterations, rate = self._solve_stages(t, y, h, live)
        end = y + increments[2]
        error = self._error(t, y, end, slope, (_ERROR_WEIGHTS @ increments) / h, live & converged)
        is_good = converged & (error <= 1)

        safety = 0.9 * (2 * _MOST_ITERATIONS + 1) / (2 * _MOST_ITERATIONS + iterations)
        factor = safety * self._growth(h, error)
        is_slow = (iterations > 2) & (rate > 1e-3)
        keeps_length = is_good & ~is_slow & (factor < 1.2)
        factor = choose(is_good, np.minimum(factor, 10.0), np.fmax(factor, 0.2))
        factor = choose(converged, factor, choose(self.jacobian_is_current, 0.5, 1.0))
        next_length = np.abs(h) * choose(keeps_length, 1.0, factor)

        self.needs_jacobian = choose(is_good, is_slow, ~converged & ~self.jacobian_is_current)
        self.needs_inverses = ~keeps_length
        self.jacobian_is_current = self.jacobian_is_current & ~is_good
        self.was_rejected = ~is_good & (converged | self.was_rejected)
        self.last_plan = choose(is_good, self.plan, self.last_plan)
        self.last_error = choose(is_good, error, self.last_error)
        self.is_new_step = is_good
        self.counts["nfev"] = self.counts["nfev"] + (3 * iterations + is_good) * live
        return Step(t, h, y, end, self.system.read(t + h, end), increments, is_good, next_length)

    def accept(self, step: Step, accepted: Any, needs_curve: bool) -> Curve | None:
        increments = step.stages
        self.last_increments = masked(accepted, increments, self.last_increments)
        self.last_h = masked(accepted, step.h, self.last_h)
        vectors = increments[0], increments[1], increments[2]
        return Curve(step.t, step.h, step.start, vectors, _TO_CUBIC.T, 1.0)

    def _growth(self, h: Any, error: Any) -> Any:
        """Gustafsson's controller, which also heeds the trend of the errors."""
        is_known = (self.last_plan > 0) & (error > 0) & (self.plan <= self.system.settings.max_step)
        trend = np.abs(h) / self.last_plan * np.sqrt(np.sqrt(self.last_error / error))
        return choose(is_known, np.minimum(trend, 1.0), 1.0) / np.sqrt(np.sqrt(error))

    def _update_matrices(self, t: Any, y: Any, slope: Any, h: Any, live: Any) -> None:
        if anywhere(due := live & self.needs_jacobian):
            self._update_jacobian(t, y, slope, due)
        due = live & (self.needs_inverses | self.needs_jacobian)
        if self.system.order:  # the second pass cuts steps short
            due = due | (live & (np.abs(h - self.inverted_for) > 0.2 * np.abs(h)))
        if anywhere(due):
            identity = np.eye(len(y))
            real = np.linalg.inv(_REAL_SHIFT / h * identity - self.jacobian)
            complex_ = np.linalg.inv(_COMPLEX_SHIFT / h * identity - self.jacobian)
            self.real_inverse[...] = masked(due, real, self.real_inverse)
            self.complex_inverse[0][...] = masked(due, complex_.real, self.complex_inverse[0])
            self.complex_inverse[1][...] = masked(due, complex_.imag, self.complex_inverse[1])
            self.inverted_for = masked(due, h, self.inverted_for)
            self.counts["nlu"] = self.counts["nlu"] + 2 * due

    def _update_jacobian(self, t: Any, y: Any, slope: Any, due: Any) -> None:
        """By differences. Its errors can only slow Newton's method down."""
        sizes = np.maximum(self.system.tolerance(y) / self.system.settings.rtol, 1e-100)
        shifted = y + 2.0**-26 * np.where(slope < 0, -sizes, sizes)
        with unrecorded():
            for j in range(len(y)):
                moved = np.where(np.arange(len(y)) == j, shifted, y)
                column = (frozen(self.system.slope(t, moved)) - slope) / (shifted[j] - y[j])
                self.jacobian[:, j] = masked(due, column, self.jacobian[:, j])
        self.jacobian_is_current = self.jacobian_is_current | due
        self.counts["njev"] = self.counts["njev"] + due

    def _guess(self, h: Any) -> Any:
        """The last step's cubic, continued."""
        is_near = np.abs(h) <= 11 * np.abs(self.last_h)
        x = 1 + choose(is_near, h / self.last_h, 0.0) * _NODES
        return (np.stack([x - 1, x * x - 1, x * x * x - 1], 1) @ _TO_CUBIC) @ self.last_increments

    def _correction(self, t: Any, y: Any, h: Any, increments: Any) -> Any:
        """Newton's step for the increments, in the basis of the modes."""
        slopes = np.stack(
            [self.system.slope(t + _NODES[k] * h, y + increments[k]) for k in (0, 1, 2)]
        )
        first, second, third = _TO_MODES @ slopes - (_TO_MODES @ _TO_SLOPES / h) @ increments
        a, b = self.complex_inverse
        return np.stack([self.real_inverse @ first, a @ second - b @ third, b @ second + a @ third])

    def _solve_stages(self, t: Any, y: Any, h: Any, live: Any) -> tuple[Any, Any, Any, Any]:
        """The increments, whether they converged, after how many iterations, and at what rate."""
        system, goal = self.system, self.newton_tolerance
        increments, converged, iterations = self._guess(h), np.False_, np.int64(0)
        size = rate = np.float64(0)
        goes_on = live
        while anywhere(goes_on):
            correction = self._correction(t, y, h, increments)
            increments = masked(goes_on, increments + _FROM_MODES @ correction, increments)
            last, size = size, system.size(correction, y)
            size = np.maximum(size, 10 * goal * system.tangent_size(correction, y, y + increments))
            has_rate, iterations = iterations > 0, iterations + goes_on
            rate = masked(goes_on, choose(has_rate, size / last, np.float64(0)), rate)
            remainder = size * rate / (1 - rate)
            hopeless = ~(rate < 1) | (remainder * rate ** (_MOST_ITERATIONS - iterations) > goal)
            is_done = (size == 0) | (has_rate & ~hopeless & (remainder < goal))
            if system.order:  # in a very short step, the rate is that of rounding errors
                is_done = is_done | (has_rate & (size < 0.01 * goal))
            converged = converged | (goes_on & is_done)
            goes_on = goes_on & ~is_done & ~hopeless & np.isfinite(size)
            goes_on = goes_on & (iterations < _MOST_ITERATIONS)
        for _ in range(system.order - 1):  # each order lags one iteration behind the one below
            increments = increments + _FROM_MODES @ self._correction(t, y, h, increments)
        return increments, converged, iterations, rate

    def _error(self, t: Any, y: Any, end: Any, slope: Any, defect: Any, live: Any) -> Any:
        system = self.system
        error = self.real_inverse @ (slope + defect)
        size = np.maximum(system.size(error, y, end), system.tangent_size(error, y, end))
        if anywhere(doubted := live & self.was_rejected & (size > 1)):
            # For very stiff parts the estimate is too large, until it is filtered once more.
            error = self.real_inverse @ (system.slope(t, y + error) + defect)
            again = np.maximum(system.size(error, y, end), system.tangent_size(error, y, end))
            size = masked(doubted, again, size)
            self.counts["nfev"] = self.counts["nfev"] + doubted
        return size
