"""An ODE's right-hand side with its tolerances, and what any method makes of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.core import recording
from tape.core.tensor import Tensor
from tape.ops.arrays import alias, as_tensor, cast
from tape.scipy._odes.masks import choose, combination, frozen


class Settings(NamedTuple):
    rtol: Any
    atol: Any
    first_step: Any = None
    max_step: Any = np.inf


class Reading(NamedTuple):
    """One call of the right-hand side. See `decisions.py` for the rest, which may be None."""

    slope: Any
    pieces: Any = None
    gaps: Any = None


class Step(NamedTuple):
    """An attempt to go from `t` to `t + h`."""

    t: Any
    h: Any
    start: Any
    end: Any
    reading: Reading
    """At the end."""
    stages: Any
    is_good: Any
    next_length: Any


class Curve(NamedTuple):
    """The solution within a step: `start`, plus each of `vectors` times a polynomial."""

    t: Any
    h: Any
    start: Any
    vectors: Sequence[Any]
    polynomials: Any
    """A row for each vector, with the factors of x, x**2, ... for the fraction x of the step."""
    scale: Any

    def at(self, t: Any) -> Any:
        x = (t - self.t) / self.h
        powers = [x * self.scale]
        for _ in self.polynomials.T[1:]:
            powers.append(powers[-1] * x)
        return self.start + combination(self.polynomials @ np.stack(powers), self.vectors)


class Callback(NamedTuple):
    """A user's function of time and state, with the way that it takes its arguments."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    time_first: bool = True
    takes_columns: bool = False

    def call(self, t: Any, y: Any) -> Any:
        y = y[:, None] if self.takes_columns else y
        given = (t, y) if self.time_first else (y, t)
        return recording.traceable(self.function)(*given, *self.args)


class System:
    """The equations as the first pass sees them."""

    order = 0
    """The highest order of derivative that is wanted of the steps."""

    def __init__(self, callback: Callback, like: Tensor, settings: Settings) -> None:
        self.callback, self.like, self.settings = callback, like, settings

    def slope(self, t: Any, y: Any) -> Any:
        """The right-hand side may write to its argument, and may reuse the array it returns."""
        state = alias(as_tensor(y, self.like))
        k = cast(alias(as_tensor(self.callback.call(t, state), state)), state.dtype)
        return k if k.shape == state.shape else np.broadcast_to(k.reshape(-1), state.shape)

    def read(self, t: Any, y: Any) -> Reading:
        return Reading(self.slope(t, y))

    def size(self, error: Any, *states: Any) -> Any:
        """The root mean square of an error, in units of the tolerance at these states."""
        return root_mean_square(frozen(error) / self.tolerance(*map(frozen, states)))

    def tangent_size(self, error: Any, *states: Any) -> Any:
        """The same for the derivatives, if any are wanted."""
        return 0.0

    def tolerance(self, y: Any, other: Any = None) -> Any:
        largest = np.abs(y) if other is None else np.maximum(np.abs(y), np.abs(other))
        return self.settings.atol + self.settings.rtol * largest

    def first_length(self, t: Any, y: Any, slope: Any, end: Any, error_order: int) -> Any:
        """Hairer, Norsett and Wanner, "Solving Ordinary Differential Equations I", II.4."""
        if self.settings.first_step is not None:
            return self.settings.first_step
        y, slope, span = frozen(y), frozen(slope), np.abs(end - t)
        size, speed = self.size(y, y), self.size(slope, y)
        trial = np.minimum(choose((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
        h = trial * np.sign(end - t)
        bend = self.size(frozen(self.slope(t + h, y + h * slope)) - slope, y) / trial
        change = np.fmax(speed, bend)
        length = (0.01 / change) ** (1 / (error_order + 1))
        length = choose(change <= 1e-15, np.maximum(1e-6, 1e-3 * trial), length)
        return np.minimum(np.minimum(100 * trial, length), np.minimum(span, self.settings.max_step))


def root_mean_square(x: Any) -> Any:
    squares = x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x
    return np.sqrt(np.sum(squares) / max(x.size, 1))
