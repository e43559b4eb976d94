"""Times that move. See Note [Two passes].

A *delay* is a time less its own value: it is zero, and has the derivatives of that time. A
Runge-Kutta step over a delay changes no value, and its derivatives are exact up to its order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import RK45

from tape.scipy._odes.explicit import add_stages
from tape.scipy._odes.masks import combination, frozen
from tape.scipy._odes.system import System

HIGHEST_ORDER = RK45.order


def delayed(system: System, order: int, t: Any, y: Any, begin: Any, finish: Any) -> Any:
    """The state at `t + finish`, from `y` at `t + begin`. A `begin` of None is no delay."""
    h = finish if begin is None else finish - begin
    if order == 1:
        return y + h * system.slope(t, y)
    t = t if begin is None else t + begin
    slopes = [system.slope(t, y)]
    if order == 2:
        return y + h * system.slope(t + h / 2, y + h / 2 * slopes[0])
    add_stages(system, t, y, h, slopes, RK45.A[1:], RK45.C[1:])
    return y + h * combination(RK45.B, slopes)


def delay_of_zero(
    system: System, order: int, gap: Callable[[Any, Any], Any], rate: Any, t: Any, y: Any
) -> tuple[Any, Any]:
    """The delay that keeps `gap` at its value, and the state then. `rate` is the gap's slope.

    Each Newton step makes one more order of the derivatives exact.
    """
    delay, moment, state = 0.0, t, y
    for _ in range(min(order, HIGHEST_ORDER)):
        value = gap(moment, state)
        delay = delay - (value - frozen(value)) / rate
        moment, state = t + delay, delayed(system, order, t, y, None, delay)
    return delay, state


def differencing_step(t: Any, start: Any, end: Any, fraction: float) -> Any:
    """A small step ahead, which can be added to `t` exactly."""
    reach = np.abs(t - start) + 1e-4 * np.abs(t)
    reach = reach + 1e-4 * np.minimum(np.abs(end - start), 1e4 * reach + (reach == 0))
    return (t + np.sign(end - start) * fraction * reach) - t
