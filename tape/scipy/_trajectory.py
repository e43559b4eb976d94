"""An ODE solution's derivatives: those of a Runge-Kutta method, on steps that SciPy chose."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape._extras import require
from tape._roots import attach_derivatives
from tape.core import recording, storage
from tape.core.backward import backward
from tape.core.gradient_tape import GradientTape
from tape.core.tensor import Tensor, wrap
from tape.errors import TapeError
from tape.ops.arrays import alias, as_tensor, cast

Slope = Callable[[float, Any], Any]

# The three-stage Radau IIA method, which is collocation at these nodes.
_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_POWERS = np.vander(_NODES, increasing=True)
_COLLOCATION = (_POWERS * _NODES[:, None] / [1, 2, 3]) @ np.linalg.inv(_POWERS)


class Trajectory:
    """A solution on Tensors, of the fifth order: Dormand-Prince, or Radau IIA if `stiff`."""

    def __init__(
        self, slope: Slope, span: tuple[float, float], y0: Tensor, stiff: bool, **options: Any
    ) -> None:
        self.slope, self.stiff = slope, stiff and y0.dtype.kind != "c"
        self.integrate = require("scipy.integrate", "scipy")
        self.recorders = recording.frame().recorders
        with recording.no_recording():
            self.guide = self._guide(span, y0.numpy(), **options)
        self.times, self.states = self.guide.t, [y0]
        for start, stop in zip(self.times[:-1], self.times[1:], strict=True):
            self.states.append(self._step(start, stop, self.states[-1]))

    def _guide(self, span: Any, y0: Any, rtol: Any, atol: Any, max_step: float) -> Any:
        """SciPy's solution for the state, a small disturbance of it, and the parameters' forcing.

        Steps that suit the state alone can be far too long for its derivatives: at an equilibrium,
        any step is exact. So is the integral of the forcing, for a term whose parameter is zero.
        """
        n, rtol = len(y0), max(float(np.min(rtol)), 1e-10)
        atol = np.broadcast_to(atol, n)
        floor = np.maximum(atol / rtol, 1e-100)

        def plain(t: float, y: Any) -> Any:
            return np.array(self.slope(t, y), y0.dtype).reshape(-1) + np.zeros(n)

        def both(t: float, z: Any) -> Any:
            y, v = z[:n], z[n:-1]
            small = 1e-5 / max(np.max(abs(v) / (abs(y) + floor)), 1e-200)
            with np.errstate(all="ignore"):
                change = (plain(t, y + small * v) - plain(t, y - small * v)) / (2 * small)
            slope, forcing = self._forcing(t, y, weights)
            extra = np.append(change, forcing)
            return np.concatenate([slope, np.where(np.isfinite(extra), extra, 0)])

        disturbance, weights = ((abs(y0) + floor) ** k * _irregular(y0) for k in (1, -1))
        options = {"rtol": rtol, "max_step": max_step, "dense_output": self.stiff}
        solve, method = self.integrate.solve_ivp, "Radau" if self.stiff else "RK45"
        budget = _Budget(both, 20 * solve(plain, span, y0, method, atol=atol, **options).nfev + 1e5)
        try:
            guide = solve(
                budget,
                span,
                np.r_[y0, disturbance, 0],
                method,
                atol=np.r_[atol, atol, rtol],
                **options,
            )
        except _Budget.SpentError:
            guide = None
        if guide is None or not guide.success:
            raise TapeError(
                "The derivatives of this ODE's solution could not be integrated, though the "
                "solution could. Smooth any jump that its right-hand side has in y, or try "
                'method="Radau" if it is stiff.'
            )
        return guide

    def _forcing(self, t: float, y: Any, weights: Any) -> tuple[Any, Any]:
        """The slope, and a weighted sum of its derivatives in every tracked value that it reads."""
        tape = _Follower(self.recorders)
        with recording.opened(tape):
            slope = self._slope(t, wrap(y.copy()))
        found = backward(tape, [(slope, wrap(weights))], list(tape.scales), consume=True)
        pairs = zip(found, tape.scales.values(), strict=True)
        return slope.numpy(), sum(np.sum(g.numpy() * w).real for g, w in pairs if g is not None)

    def _slope(self, t: float, y: Tensor) -> Any:
        k = cast(alias(as_tensor(self.slope(t, alias(y)))), y.dtype)
        return k if k.shape == y.shape else np.broadcast_to(k.reshape(-1), y.shape)

    def _step(self, start: float, stop: float, y: Tensor) -> Any:
        h = stop - start
        if not self.stiff:
            tableau, slopes = self.integrate.RK45, [self._slope(start, y)]
            for s in range(1, tableau.n_stages):
                stage = y + (h * tableau.A[s, :s]) @ np.stack(slopes)
                slopes.append(self._slope(start + tableau.C[s] * h, stage))
            return y + (h * tableau.B) @ np.stack(slopes)
        times = start + h * _NODES

        def residual(flat: Tensor) -> Any:
            stages = flat.reshape(3, -1)
            slopes = np.stack([self._slope(t, z) for t, z in zip(times, stages, strict=True)])
            return (stages - y - (h * _COLLOCATION) @ slopes).ravel()

        stages = wrap(self.guide.sol(times)[: len(y)].T.flatten())  # SciPy has solved for them
        return attach_derivatives(residual, stages)[-len(y) :]

    def attach(self, times: Any, values: Any) -> Tensor:
        """`values`, a solver's states at `times` in rows, with their derivatives."""
        if not len(times):
            return wrap(values)
        direction = np.sign(self.times[-1] - self.times[0])
        before = np.searchsorted(direction * self.times, direction * times, "right") - 1
        ours = np.stack([
            self.states[k] if self.times[k] == t else self._step(self.times[k], t, self.states[k])
            for k, t in zip(np.maximum(before, 0), times, strict=True)
        ])  # fmt: skip
        return ours - storage.constant(ours) + values  # type: ignore[arg-type,no-any-return]


def _irregular(like: Any) -> Any:
    return np.cos(np.arange(1, like.size + 1)).reshape(like.shape)


class _Follower(GradientTape):
    """A tape that watches, as it meets them, the values that some paused recorders would track."""

    def __init__(self, recorders: Sequence[recording.Recorder]) -> None:
        super().__init__()
        self.takes_shortcuts, self.recorders = False, recorders
        self.scales: dict[int, Any] = {}

    def wants(self, variable: Tensor) -> bool:
        return any(r.wants(variable) for r in self.recorders)

    def sight(self, variable: Tensor) -> None:
        self.watch(variable)
        self.scales[variable._id] = (1 + abs(variable._data)) * _irregular(variable)

    def tracks(self, x: Tensor) -> bool:
        if x._id not in self.usage and any(r.tracks(x) for r in self.recorders):
            self.sight(x)
        return x._id in self.usage


class _Budget:
    """A function that may be called only so often."""

    class SpentError(Exception):
        pass

    def __init__(self, function: Slope, calls: float) -> None:
        self.function, self.calls = function, calls

    def __call__(self, t: float, y: Any) -> Any:
        self.calls -= 1
        if self.calls < 0:
            raise self.SpentError
        return self.function(t, y)
