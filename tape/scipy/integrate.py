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
from tape.errors import NoGradientError as _NoGradientError
from tape.errors import TapeError as _TapeError
from tape.ops import arrays as _arrays
from tape.ops.dispatch import tensors_in as _tensors_in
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
        given = (t_span, y0, method, t_eval, dense_output, events, vectorized, args)
        return _scipy.solve_ivp(fun, *_plain(given), **options)
    if events is not None:
        raise _NoGradientError(
            "solve_ivp cannot differentiate a solution with events. Find their times under "
            "tape.no_recording(), and then solve between those times."
        )
    span, t_eval = tuple(map(float, t_span)), None if t_eval is None else _np.asarray(t_eval)
    state = _initial(y0)
    if dense_output and args is not None:  # `sol` will call `fun` again, perhaps after writes
        args = [_arrays.alias(x) if isinstance(x, _Tensor) else x for x in args]

    def slope(t: float, y: _Any) -> _Any:
        return fun(t, y[:, None] if vectorized else y, *(() if args is None else args))

    with _recording.no_recording():
        given = (
            span,
            state.numpy(),
            method,
            t_eval,
            dense_output,
            events,
            vectorized,
            _plain(args),
        )
        result = _scipy.solve_ivp(fun, *given, **options)
    _require_success("solve_ivp", result.success, result.message)
    name = getattr(method, "__name__", method)
    stiff = name not in _EXPLICIT and (name != "LSODA" or result.njev > 0)
    tolerances = {"rtol": 1e-3, "atol": 1e-6, "max_step": _np.inf}
    tolerances |= {key: options[key] for key in tolerances.keys() & options}
    trajectory = _Trajectory(slope, (span[0], span[1]), state, stiff, **tolerances)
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
        times = _np.atleast_1d(_np.asarray(t, float))
        states = self._trajectory.attach(times, self._solution(times).T)
        return states.T if _np.ndim(t) else states[0]


def odeint(
    func: _Callable[..., _Any], y0: _Any, t: _Any, args: _Any = (), *more: _Any, **options: _Any
) -> _Any:
    """As `scipy.integrate.odeint`. The solution carries gradients, but not in the times."""
    if not _recording.is_active():
        return _scipy.odeint(func, *_plain((y0, t, args)), *more, **options)
    given = _inspect.signature(_scipy.odeint).bind(func, y0, t, args, *more, **options).arguments
    times, state = _np.asarray(t, float), _initial(y0)
    state = state if state.ndim else state.reshape(1)

    def slope(time: float, y: _Any) -> _Any:
        return func(time, y, *args) if given.get("tfirst") else func(y, time, *args)

    with _recording.no_recording():
        plain = {"y0": state.numpy(), "t": times, "args": _plain(args), "full_output": True}
        values, info = _scipy.odeint(**given | plain)
    _require_success(
        "odeint", "successful" in info["message"] or _np.ptp(times) == 0, info["message"]
    )
    rtol, atol = (_ODEINT_TOLERANCE if given.get(k) is None else given[k] for k in ("rtol", "atol"))
    stiff, longest = 2 in info["mused"], given.get("hmax") or _np.inf
    span = times[0], times[-1]
    trajectory = _Trajectory(slope, span, state, stiff, rtol=rtol, atol=atol, max_step=longest)
    values = trajectory.attach(times, values)
    return (values, info) if given.get("full_output") else values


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
