"""`taylor_test`: how fast a function's linearisation converges to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tape._extras import require
from tape.core.modes.pauses import no_recording
from tape.errors import TapeError
from tape.testing._by_hand import plain_problem
from tape.testing._checker import recorded_problem
from tape.testing._differences import noise, scales
from tape.testing._problem import Function, Vector

_POWERS = np.arange(-3, -37, -1)
_FITTED = 5


@dataclass(frozen=True, repr=False)
class TaylorResult:
    """What `taylor_test` measured, along one random direction `v`."""

    steps: Vector
    """Each `h`, from long to short. `v` has the size of the arguments."""
    changes: Vector
    """`abs(f(x + h v) - f(x))`, which falls as `h`."""
    remainders: Vector
    """The same less what the gradient predicts, which falls as `h ** 2` if that is right."""
    rate: float
    """The remainders' order at the shortest steps above rounding. It is 2 or more for a right
    gradient, 1 for a wrong one, and infinite if rounding is all that remains."""

    def __repr__(self) -> str:
        return f"TaylorResult(rate={self.rate:.2f})"

    def plot(self, ax: Any = None) -> Any:
        """Draw both curves on Matplotlib's axes, new ones by default, and return those."""
        if ax is None:
            ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
        for values, label in (
            (self.changes, "without the gradient"),
            (self.remainders, f"with the gradient: rate {self.rate:.2f}"),
        ):
            ax.plot(self.steps, np.where(values > 0, values, np.nan), ".-", label=label)
        if len(shown := np.flatnonzero(self.remainders > 0)):
            ideal = self.remainders[shown[0]] * (self.steps / self.steps[shown[0]]) ** 2
            within = ideal >= self.remainders[shown].min()
            ax.plot(self.steps[within], ideal[within], "k--", linewidth=1, label="rate 2")
            ax.set_yscale("log")
        ax.set(xscale="log", xlabel="relative step", ylabel="error of the prediction")
        ax.legend()
        return ax


def taylor_test(f: Function, *args: Any, df: Function | None = None, seed: int = 0) -> TaylorResult:
    """Measure the rate at which `f(x + h v) - f(x) - h * gradient @ v` vanishes.

    It does not raise for a wrong gradient: look at the result's `rate`, or `plot` it.

    Args:
        f: Several results are summed with random weights.
        df: A hand-written gradient, as for `check_gradient_function`. By default it is tape's.
        seed: For the random direction and weights.
    """
    rng, steps = np.random.default_rng(seed), np.ldexp(1.0, _POWERS)
    with no_recording():
        if df is None:
            problem = recorded_problem("taylor_test", f, args)
        else:
            problem, _ = plain_problem("taylor_test", f, df, args)
        x, y = problem.x, problem.y
        w, v = noise(rng, len(y)), noise(rng, len(x)) * scales(problem.inputs, x)
        terms = problem.claims_at(x)[0].terms(w, v)
        changes = np.array([w @ (problem.at(x + h * v) - y) for h in steps])
    if not np.isfinite(changes).any() or not np.isfinite(terms).all():
        raise TapeError("taylor_test needs a point near which f and its gradient are finite.")
    remainders = np.abs(changes - steps * terms.sum())
    rounding = np.abs(w * y) @ problem.outputs.epsilon + np.abs(terms).sum() * np.finfo(float).eps
    return TaylorResult(steps, np.abs(changes), remainders, _rate(remainders, rounding))


def _rate(remainders: Vector, rounding: float) -> float:
    """The median order of the last few halvings before noise takes over."""
    last = remainders[-_FITTED:]
    with np.errstate(all="ignore"):
        orders = np.log2(remainders[:-1] / remainders[1:])
    smooth = np.ptp(orders[-_FITTED:]) < 0.2 and orders[-1] > 0.5
    floor = 30 * max(rounding, 0 if smooth else np.fmax.reduce(last))
    usable = orders[np.isfinite(orders) & (remainders[1:] > floor)][-_FITTED:]
    if len(usable):
        return float(np.median(usable))
    return np.inf if np.fmax.reduce(remainders) <= 1e3 * rounding else 0.0
