"""SciPy's explicit Runge-Kutta methods, with its tableaux and its choice of steps."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from scipy.integrate import DOP853

from tape.scipy._odes.masks import choose, combination, frozen, masked
from tape.scipy._odes.system import Curve, Step, System, root_mean_square


def add_stages(system: System, t: Any, y: Any, h: Any, slopes: list[Any], a: Any, c: Any) -> Any:
    """Append the slope for each row of a tableau, and return the state of the last."""
    for row, node in zip(a, c, strict=True):
        state = y + h * combination(row[: len(slopes)], slopes)
        slopes.append(system.slope(t + node * h, state))
    return state


class Explicit:
    lands_on_outputs = False

    def __init__(self, system: System, tableau: Any) -> None:
        """`tableau` is SciPy's class for the method."""
        self.system, self.tableau = system, tableau
        self.error_order = tableau.error_estimator_order
        self.was_rejected = np.False_
        self.counts = {"nfev": np.int64(2), "njev": 0, "nlu": 0}

    def attempt(self, t: Any, y: Any, slope: Any, h: Any, length: Any, live: Any) -> Step:
        system, tableau, slopes = self.system, self.tableau, [slope]
        last_stage = add_stages(system, t, y, h, slopes, tableau.A[1:], tableau.C[1:])
        end = y + h * combination(tableau.B, slopes)
        reading = system.read(t + h, end)
        slopes.append(reading.slope)
        error = self._error(y, end, h, slopes)
        is_good = error < 1
        most = choose(self.was_rejected, 1.0, 10.0)
        factor = np.minimum(np.fmax(0.9 * error ** (-1 / (self.error_order + 1)), 0.2), most)
        self.was_rejected = masked(live, ~is_good, self.was_rejected)
        self.counts["nfev"] = self.counts["nfev"] + tableau.n_stages * live
        return Step(t, h, y, end, reading, (slopes, last_stage), is_good, np.abs(h) * factor)

    def _error(self, y: Any, end: Any, h: Any, slopes: list[Any]) -> Any:
        system = self.system
        if self.tableau is not DOP853:
            error = h * combination(self.tableau.E, slopes)
            return np.maximum(system.size(error, y, end), system.tangent_size(error, y, end))
        fifth, third = (system.size(combination(e, slopes), y, end) for e in (DOP853.E5, DOP853.E3))
        return np.abs(h) * fifth**2 / (np.sqrt(fifth**2 + 0.01 * third**2) + 1e-300)

    def accept(self, step: Step, accepted: Any, needs_curve: bool) -> Curve | None:
        if not needs_curve:
            return None
        t, h, y, slopes = step.t, step.h, step.start, list(step.stages[0])
        if self.tableau is not DOP853:
            return Curve(t, h, y, slopes, self.tableau.P, h)
        add_stages(self.system, t, y, h, slopes, DOP853.A_EXTRA, DOP853.C_EXTRA)
        self.counts["nfev"] = self.counts["nfev"] + len(DOP853.C_EXTRA) * accepted
        return Curve(t, h, y, slopes, _EIGHTH_ORDER_POLYNOMIALS, h)


def is_at_stability_limit(step: Step) -> Any:
    """For RK45, whose last two slopes are at one time and so show the largest eigenvalue."""
    slopes, last_stage = step.stages
    rise = np.abs(step.h) * root_mean_square(frozen(slopes[-1] - slopes[-2]))
    return rise > 2.5 * root_mean_square(frozen(step.end - last_stage))


def _eighth_order_polynomials() -> Any:
    """DOP853's interpolant is a sum over x, x (1 - x), x**2 (1 - x), ... This multiplies it out."""
    count = DOP853.D.shape[1]
    whole = np.pad(DOP853.B, (0, count - DOP853.n_stages))
    first, last = np.eye(count)[[0, DOP853.n_stages]]
    weights = np.vstack([whole, first - whole, 2 * whole - first - last, DOP853.D])
    x, terms = Polynomial([0, 1]), range(len(weights))
    basis = [(x ** (k // 2 + 1) * (1 - x) ** ((k + 1) // 2)).coef[1:] for k in terms]
    return weights.T @ [np.pad(row, (0, len(weights) - len(row))) for row in basis]


_EIGHTH_ORDER_POLYNOMIALS = _eighth_order_polynomials()
