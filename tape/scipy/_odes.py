"""The solvers of `scipy.integrate`: SciPy's values, with a `Trajectory`'s derivatives."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

from tape._values import to_plain
from tape.core import recording
from tape.core.tensor import Tensor, leave
from tape.errors import NoGradientError, TapeError
from tape.ops.arrays import alias, as_tensor, asarray, cast
from tape.ops.dispatch import holds_tensor
from tape.scipy._trajectory import Settings, Trajectory

_EXPLICIT = ("RK23", "RK45", "DOP853")
_ODEINT_TOLERANCE = 1.49012e-8


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    """As `scipy.integrate.solve_ivp`. The result's `y` and `sol` carry gradients; times do not."""
    if not recording.is_active():
        given: Any = (t_span, y0, method, t_eval, dense_output, events, vectorized, args)
        return scipy.integrate.solve_ivp(fun, *_plain(given), **options)
    if events is not None:
        raise NoGradientError(
            "solve_ivp cannot differentiate a solution with events. Find their times under "
            "tape.no_recording(), and then solve between those times."
        )
    start, stop = _times(t_span)
    t_eval = None if t_eval is None else _times(t_eval)
    state = _initial(y0)
    if dense_output and args is not None:  # `sol` will call `fun` again, perhaps after writes
        args = [alias(x) if isinstance(x, Tensor) else x for x in args]

    def slope(t: float, y: Any) -> Any:
        return fun(t, y[:, None] if vectorized else y, *(() if args is None else args))

    visited = _Visited(fun, time_at=0)
    with recording.no_recording():
        given = state.numpy(), method, t_eval, dense_output, None, vectorized, _plain(args)
        result = scipy.integrate.solve_ivp(visited, (start, stop), *given, **options)
    _require_success("solve_ivp", result.success, result.message)
    name = getattr(method, "__name__", method)
    stiff = name not in _EXPLICIT and (name != "LSODA" or result.njev > 0)
    rtol, atol = options.get("rtol", 1e-3), options.get("atol", 1e-6)
    trajectory = Trajectory(slope, state, Settings((start, stop), stiff, rtol, atol, visited.times))
    result.y = trajectory.attach(np.asarray(result.t), np.transpose(result.y)).T
    if dense_output:
        result.sol = _DenseOutput(result.sol, trajectory)
    return result


class _DenseOutput:
    """SciPy's `OdeSolution`, whose values carry gradients."""

    def __init__(self, solution: Any, trajectory: Trajectory) -> None:
        self._solution, self._trajectory = solution, trajectory
        self.ts, self.t_min, self.t_max = solution.ts, solution.t_min, solution.t_max

    def __call__(self, t: Any) -> Any:
        times = np.atleast_1d(_times(t))
        states = self._trajectory.attach(times, self._solution(times).T)
        return states.T if np.ndim(t) else states[0]


def odeint(
    func: Callable[..., Any], y0: Any, t: Any, args: Any = (), *more: Any, **options: Any
) -> Any:
    """As `scipy.integrate.odeint`. The solution carries gradients, but not in the times."""
    if not recording.is_active():
        return scipy.integrate.odeint(func, *_plain((y0, t, args)), *more, **options)
    signature = inspect.signature(scipy.integrate.odeint)
    given = signature.bind(func, y0, t, args, *more, **options).arguments
    times, state = _times(t), _initial(y0)
    state = state if state.ndim else state.reshape(1)

    def slope(time: float, y: Any) -> Any:
        return func(time, y, *args) if given.get("tfirst") else func(y, time, *args)

    visited = _Visited(func, time_at=0 if given.get("tfirst") else 1)
    with recording.no_recording():
        plain = {
            "func": visited,
            "y0": state.numpy(),
            "t": times,
            "args": _plain(args),
            "full_output": True,
        }
        values, info = scipy.integrate.odeint(**given | plain)
    success = "successful" in info["message"] or np.ptp(times) == 0
    _require_success("odeint", success, info["message"])
    rtol, atol = (_ODEINT_TOLERANCE if given.get(k) is None else given[k] for k in ("rtol", "atol"))
    settings = Settings((times[0], times[-1]), 2 in info["mused"], rtol, atol, visited.times)
    values = Trajectory(slope, state, settings).attach(times, values)
    return (values, info) if given.get("full_output") else values


class _Visited:
    """A right-hand side that notes the times at which it is called."""

    def __init__(self, function: Callable[..., Any], time_at: int) -> None:
        self.function, self.time_at = function, time_at
        self.times: list[float] = []

    def __call__(self, *args: Any) -> Any:
        self.times.append(args[self.time_at])
        return self.function(*args)


def _times(times: Any) -> Any:
    array = asarray(times)
    if isinstance(array, Tensor):
        fix = (
            "An ODE solver's times are constants: to vary a duration, scale time by it in the ODE."
        )
        array = leave(array, "given as times", fix)
    return np.array(array, float)


def _plain(values: Any) -> Any:
    return to_plain(values) if holds_tensor(values) else values


def _initial(y0: Any) -> Any:
    if recording.frame().batching:
        raise TapeError("SciPy's solvers cannot run under vmap. Stack the systems into one.")
    state = alias(as_tensor(y0))
    return cast(state, complex if state.dtype.kind == "c" else float)


def _require_success(caller: str, success: bool, message: str) -> None:
    if not success:
        raise TapeError(f"{caller} failed, so its result has no gradient: {message}")
