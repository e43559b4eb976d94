"""`scipy.integrate`, with `solve_ivp` and `odeint` differentiable.

Their values are SciPy's own. Their derivatives are in the initial state, `args` and whatever the
right-hand side closes over, and are about as accurate as the tolerances make the values.
"""

import inspect as _inspect
from collections.abc import Callable as _Callable
from typing import Any as _Any

import numpy as _np

from tape._extras import require as _require
from tape._mirror import mirror as _mirror
from tape._values import to_plain as _to_plain
from tape.core import recording as _recording
from tape.core.tensor import Tensor as _Tensor
from tape.core.tensor import leave as _leave
from tape.errors import NoGradientError as _NoGradientError
from tape.errors import TapeError as _TapeError
from tape.ops import arrays as _arrays
from tape.ops.dispatch import tensors_in as _tensors_in
from tape.scipy._trajectory import Settings as _Settings
from tape.scipy._trajectory import Trajectory as _Trajectory

_scipy = _require("scipy.integrate", "scipy")
__getattr__ = _mirror(_scipy, globals())

_EXPLICIT = ("RK23", "RK45", "DOP853")
_ODEINT_TOLERANCE = 1.49012e-8


def solve_ivp(
    fun: _Callable[..., _Any],
    t_span: _Any,
    y0: _Any,
    method: _Any = "RK45",
    t_eval: _Any = None,
    dense_output: bool = False,
    events: _Any = None,
    vectorized: bool = False,
    args: _Any = None,
    **options: _Any,
) -> _Any:
    """As `scipy.integrate.solve_ivp`. The result's `y` and `sol` carry gradients; times do not."""
    if not _recording.is_active():
        given: _Any = (t_span, y0, method, t_eval, dense_output, events, vectorized, args)
        return _scipy.solve_ivp(fun, *_plain(given), **options)
    if events is not None:
        raise _NoGradientError(
            "solve_ivp cannot differentiate a solution with events. Find their times under "
            "tape.no_recording(), and then solve between those times."
        )
    start, stop = _times(t_span)
    t_eval = None if t_eval is None else _times(t_eval)
    state = _initial(y0)
    if dense_output and args is not None:  # `sol` will call `fun` again, perhaps after writes
        args = [_arrays.alias(x) if isinstance(x, _Tensor) else x for x in args]

    def slope(t: float, y: _Any) -> _Any:
        return fun(t, y[:, None] if vectorized else y, *(() if args is None else args))

    watched = _Visited(fun, time_at=0)
    with _recording.no_recording():
        given = state.numpy(), method, t_eval, dense_output, None, vectorized, _plain(args)
        result = _scipy.solve_ivp(watched, (start, stop), *given, **options)
    _require_success("solve_ivp", result.success, result.message)
    name = getattr(method, "__name__", method)
    stiff = name not in _EXPLICIT and (name != "LSODA" or result.njev > 0)
    rtol, atol = options.get("rtol", 1e-3), options.get("atol", 1e-6)
    trajectory = _Trajectory(
        slope, state, _Settings((start, stop), stiff, rtol, atol, watched.times)
    )
    result.y = trajectory.attach(_np.asarray(result.t), _np.transpose(result.y)).T
    if dense_output:
        result.sol = _DenseOutput(result.sol, trajectory)
    return result


class _DenseOutput:
    """SciPy's `OdeSolution`, whose values carry gradients."""

    def __init__(self, solution: _Any, trajectory: _Trajectory) -> None:
        self._solution, self._trajectory = solution, trajectory
        self.ts, self.t_min, self.t_max = solution.ts, solution.t_min, solution.t_max

    def __call__(self, t: _Any) -> _Any:
        times = _np.atleast_1d(_times(t))
        states = self._trajectory.attach(times, self._solution(times).T)
        return states.T if _np.ndim(t) else states[0]


def odeint(
    func: _Callable[..., _Any], y0: _Any, t: _Any, args: _Any = (), *more: _Any, **options: _Any
) -> _Any:
    """As `scipy.integrate.odeint`. The solution carries gradients, but not in the times."""
    if not _recording.is_active():
        return _scipy.odeint(func, *_plain((y0, t, args)), *more, **options)
    given = _inspect.signature(_scipy.odeint).bind(func, y0, t, args, *more, **options).arguments
    times, state = _times(t), _initial(y0)
    state = state if state.ndim else state.reshape(1)

    def slope(time: float, y: _Any) -> _Any:
        return func(time, y, *args) if given.get("tfirst") else func(y, time, *args)

    watched = _Visited(func, time_at=0 if given.get("tfirst") else 1)
    with _recording.no_recording():
        plain = {
            "func": watched,
            "y0": state.numpy(),
            "t": times,
            "args": _plain(args),
            "full_output": True,
        }
        values, info = _scipy.odeint(**given | plain)
    _require_success(
        "odeint", "successful" in info["message"] or _np.ptp(times) == 0, info["message"]
    )
    rtol, atol = (_ODEINT_TOLERANCE if given.get(k) is None else given[k] for k in ("rtol", "atol"))
    settings = _Settings((times[0], times[-1]), 2 in info["mused"], rtol, atol, watched.times)
    values = _Trajectory(slope, state, settings).attach(times, values)
    return (values, info) if given.get("full_output") else values


class _Visited:
    """A right-hand side that notes the times at which it is called."""

    def __init__(self, function: _Callable[..., _Any], time_at: int) -> None:
        self.function, self.time_at = function, time_at
        self.times: list[float] = []

    def __call__(self, *args: _Any) -> _Any:
        self.times.append(args[self.time_at])
        return self.function(*args)


def _times(times: _Any) -> _Any:
    array = _arrays.asarray(times)
    if isinstance(array, _Tensor):
        fix = (
            "An ODE solver's times are constants: to vary a duration, scale time by it in the ODE."
        )
        array = _leave(array, "given as times", fix)
    return _np.array(array, float)


def _plain(values: _Any) -> _Any:
    return _to_plain(values) if any(True for _ in _tensors_in(values)) else values


def _initial(y0: _Any) -> _Any:
    if _recording.frame().batching:
        raise _TapeError("SciPy's solvers cannot run under vmap. Stack the systems into one.")
    state = _arrays.alias(_arrays.as_tensor(y0))
    return _arrays.cast(state, complex if state.dtype.kind == "c" else float)


def _require_success(caller: str, success: bool, message: str) -> None:
    if not success:
        raise _TapeError(f"{caller} failed, so its result has no gradient: {message}")
