"""An ODE solution's derivatives: those of a Runge-Kutta method, on steps that SciPy chose."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import RK45, Radau

from tape._roots import attach_derivatives
from tape.core import recording, storage
from tape.core.backward import backward
from tape.core.gradient_tape import GradientTape
from tape.core.placement import beside
from tape.core.tensor import Tensor, peek
from tape.errors import NoGradientError, TapeError
from tape.ops.arrays import alias, as_tensor, cast

Slope = Callable[[float, Any], Any]

# The three-stage Radau IIA method, which is collocation at these nodes.
_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_POWERS = np.vander(_NODES, increasing=True)
_COLLOCATION = (_POWERS * _NODES[:, None] / [1, 2, 3]) @ np.linalg.inv(_POWERS)

_VISITS_A_STEP = 12


class Settings(NamedTuple):
    """What is known of the solve that gave the values."""

    span: tuple[float, float]
    stiff: bool
    rtol: Any
    atol: Any
    visits: Sequence[float]
    """The times at which it evaluated the slope."""


class Trajectory:
    """A solution on Tensors, of the fifth order: Dormand-Prince, or Radau IIA if it is stiff."""

    def __init__(self, slope: Slope, y0: Tensor, settings: Settings) -> None:
        self.slope, self.stiff = slope, settings.stiff and y0.dtype.kind != "c"
        self.recorders, self.states = recording.frame().recorders, [y0]
        with recording.no_recording():
            self.times, self.interpolants = self._choose_steps(y0.numpy(), settings)
        for k, stop in enumerate(self.times[1:]):
            self.states.append(self._step(k, stop))

    def _plain(self, t: float, y: Any) -> Any:
        return np.array(self.slope(t, y), y.dtype).reshape(-1) + np.zeros(len(y))

    def _choose_steps(self, y0: Any, settings: Settings) -> tuple[Any, list[Any]]:
        """SciPy's steps for the state, a small disturbance of it, and the parameters' forcing.

        Steps that suit the state alone can be far too long for its derivatives: at an equilibrium,
        any step is exact. So is the integral of the forcing, for a term whose parameter is zero.
        """
        n, rtol = len(y0), max(float(np.min(settings.rtol)), 1e-10)
        atol = np.broadcast_to(settings.atol, n)
        floor = np.maximum(atol / rtol, 1e-100)
        disturbance, weights = ((abs(y0) + floor) ** k * _irregular(y0) for k in (1, -1))

        def augmented(t: float, z: Any) -> Any:
            y, v = z[:n], z[n:-1]
            small = 1e-5 / max(np.max(abs(v) / (abs(y) + floor)), 1e-200)
            with np.errstate(all="ignore"):
                above, below = self._plain(t, y + small * v), self._plain(t, y - small * v)
                change = (above - below) / (2 * small)
            slope, forcing = self._forcing(t, y, weights)
            extra = np.append(change, forcing)
            return np.concatenate([slope, np.where(np.isfinite(extra), extra, 0)])

        (start, stop), method = settings.span, Radau if self.stiff else RK45
        z0, tolerances = np.r_[y0, disturbance, 0], np.r_[atol, atol, rtol]
        solver = method(augmented, start, z0, stop, rtol=rtol, atol=tolerances)
        visits = np.unique(solver.direction * np.append(settings.visits, stop))
        times, interpolants = [start], []
        while solver.t != stop:
            # Whatever made the first solver slow down, such as a short pulse, must not be missed.
            ahead = np.searchsorted(visits, solver.direction * solver.t, "right") + _VISITS_A_STEP
            solver.max_step = visits[min(ahead, len(visits) - 1)] - solver.direction * solver.t
            before = solver.y[:n]
            solver.step()
            if solver.status == "failed" or len(times) > 100 * len(visits) + 20_000:
                raise TapeError(
                    "The derivatives of this ODE's solution could not be integrated, though the "
                    'solution could. If it is stiff, pass method="Radau".'
                )
            self._check_continuous(solver.t, before, solver.y[:n], abs(before) + floor)
            times.append(solver.t)
            interpolants.append(solver.dense_output() if self.stiff else None)
        return np.array(times), interpolants

    def _check_continuous(self, t: float, a: Any, b: Any, scale: Any) -> None:
        """Bisect between two states, to see if the change in slope is all in one place."""
        at_a, at_b = self._plain(t, a), self._plain(t, b)
        whole = np.max(abs(at_b - at_a) / scale)
        negligible = 1e-6 * np.max((abs(at_a) + abs(at_b)) / scale)
        if not whole > negligible or np.allclose(a, b, 1e-11, 0):
            return
        for _ in range(40):
            middle = (a + b) / 2
            slope = self._plain(t, middle)
            left, right = (np.max(abs(slope - end) / scale) for end in (at_a, at_b))
            if not max(left, right) > whole / 7:
                return
            if left > right:
                b, at_b = middle, slope
            else:
                a, at_a = middle, slope
        raise NoGradientError(
            f"The right-hand side of this ODE jumps as y changes, near t = {t:.6g}. The derivative "
            "would need that of the switching time. Smooth the jump, as with a steep tanh."
        )

    def _forcing(self, t: float, y: Any, weights: Any) -> tuple[Any, Any]:
        """The slope, and a weighted sum of its derivatives in every tracked value that it reads."""
        tape = _Follower(self.recorders)
        with recording.opened(tape):
            slope = self._slope(t, beside(self.states[0], y.copy()))
        found = backward(tape, [(slope, beside(slope, weights))], list(tape.scales), consume=True)
        pairs = zip(found, tape.scales.values(), strict=True)
        return slope.numpy(), sum(np.sum(g.numpy() * w).real for g, w in pairs if g is not None)

    def _slope(self, t: float, y: Tensor) -> Any:
        k = cast(alias(as_tensor(self.slope(t, alias(y)), y)), y.dtype)
        return k if k.shape == y.shape else np.broadcast_to(k.reshape(-1), y.shape)

    def _step(self, k: int, stop: float) -> Any:
        """From the k-th state to a time that is no later than the next."""
        start, y = self.times[k], self.states[k]
        h = stop - start
        if not self.stiff:
            slopes = [self._slope(start, y)]
            for s in range(1, RK45.n_stages):
                stage = y + (h * RK45.A[s, :s]) @ np.stack(slopes)
                slopes.append(self._slope(start + RK45.C[s] * h, stage))
            return y + (h * RK45.B) @ np.stack(slopes)
        times = start + h * _NODES

        def residual(flat: Tensor) -> Any:
            stages = flat.reshape(3, -1)
            slopes = np.stack([self._slope(t, z) for t, z in zip(times, stages, strict=True)])
            return (stages - y - (h * _COLLOCATION) @ slopes).ravel()

        # SciPy has solved for the stages already.
        interpolant = self.interpolants[min(k, len(self.interpolants) - 1)]
        stages = beside(y, interpolant(times)[: len(y)].T.flatten())
        return attach_derivatives(residual, stages)[-len(y) :]

    def attach(self, times: Any, values: Any) -> Tensor:
        """`values`, a solver's states at `times` in rows, with their derivatives."""
        if not len(times):
            return beside(self.states[0], values)
        direction = np.sign(self.times[-1] - self.times[0])
        before = np.searchsorted(direction * self.times, direction * times, "right") - 1
        ours = np.stack([
            self.states[k] if self.times[k] == t else self._step(k, t)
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
        self.scales[variable._id] = (1 + abs(peek(variable))) * _irregular(variable)

    def tracks(self, x: Tensor) -> bool:
        if x._id not in self.usage and any(r.tracks(x) for r in self.recorders):
            self.sight(x)
        return x._id in self.usage
