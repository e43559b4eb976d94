"""SciPy's two solvers: the values of the first pass, with the derivatives of the second."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate
from scipy.optimize import OptimizeResult

from tape.core import recording
from tape.core.containers import nest
from tape.core.modes.pauses import no_recording
from tape.core.tensor import Tensor
from tape.errors import TapeError
from tape.ops.arrays import alias, as_tensor, cast
from tape.ops.dispatch import holds_tensor
from tape.scipy._odes.derivatives import Derivatives, Outline, with_values
from tape.scipy._odes.events import Event
from tape.scipy._odes.explicit import Explicit
from tape.scipy._odes.masks import (
    anywhere,
    choose,
    frozen,
    is_symbolic,
    real,
    refuse,
    shared_count,
    unrecorded,
)
from tape.scipy._odes.passes import ValuePass
from tape.scipy._odes.radau import Radau
from tape.scipy._odes.steps import Ends
from tape.scipy._odes.system import Callback, Settings, System

_EXPLICIT = ("RK23", "RK45", "DOP853")
_METHODS = (*_EXPLICIT, "Radau", "BDF", "LSODA")
_ODEINT_TOLERANCE = 1.49012e-8
_VISITS_A_LANDMARK = 8
_MESSAGES = (
    "The solver successfully reached the end of the integration interval.",
    "A termination event occurred.",
)


class _Problem(NamedTuple):
    """The ends of the span may be tracked."""

    system: System
    start: Any
    end: Any
    method: Any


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
    """As `scipy.integrate.solve_ivp`. The result's states and times all carry derivatives."""
    if not recording.is_active():
        given: Any = (t_span, y0, method, t_eval, dense_output, events, vectorized, args)
        return scipy.integrate.solve_ivp(fun, *_plain(given), **options)
    # `sol` calls `fun` again, perhaps after writes to these.
    args = [alias(x) if isinstance(x, Tensor) else x for x in (() if args is None else args)]
    settings = _settings(**{name: options[name] for name in Settings._fields if name in options})
    system = System(Callback(fun, args, takes_columns=vectorized), _initial(y0), settings)
    start, end = map(real, t_span)
    problem = _Problem(system, start, end, method)
    times = None if t_eval is None else real(t_eval)
    functions = () if events is None else [events] if callable(events) else events
    watched = [Event(function, args) for function in functions]
    if is_symbolic():
        result, outline = _by_steppers(problem, times, watched)
    else:
        result, outline = _by_scipy(problem, times, watched, dense_output, options)
    scipys_dense_output = result.sol
    if recording.frame().recorders:
        _attach(result, Derivatives(system, start, outline), end, times, watched)
    if dense_output and is_symbolic():
        result.sol = _SolvedAgain(problem, result.t[-1])
    elif dense_output and result.sol is scipys_dense_output:
        result.sol = _DenseOutput(scipys_dense_output, None, None)
    if is_symbolic() and times is None:
        result.t, result.y = Ends(result.t, 0), Ends(result.y, 1)
    if events is None:
        result.t_events = result.y_events = None
    return result


def odeint(
    func: Callable[..., Any], y0: Any, t: Any, args: Any = (), *more: Any, **options: Any
) -> Any:
    """As `scipy.integrate.odeint`. The solution carries derivatives, also in the times."""
    if not recording.is_active():
        return scipy.integrate.odeint(func, *_plain((y0, t, args)), *more, **options)
    given = inspect.signature(scipy.integrate.odeint).bind(func, y0, t, args, *more, **options)
    named, times = given.arguments, real(t).reshape(-1)
    rtol, atol = (_ODEINT_TOLERANCE if named.get(k) is None else named[k] for k in ("rtol", "atol"))
    settings = _settings(rtol, atol, abs(named.get("h0", 0)) or None, named.get("hmax") or np.inf)
    callback = Callback(func, args, time_first=bool(named.get("tfirst")))
    system = System(callback, _initial(y0 if np.ndim(y0) else [y0]), settings)
    if is_symbolic():
        if named.get("full_output"):
            refuse("it asks for the `full_output` of odeint")
        problem = _Problem(system, times[0], times[-1], "LSODA")
        result, outline = _by_steppers(problem, times, (), may_repeat=True)
        values = result.y.T
    else:
        visited = _Visited(callback)
        with no_recording():
            plain = {"y0": frozen(system.like), "t": frozen(times), "args": (), "tfirst": True}
            plain |= {"func": visited, "full_output": True}
            if named.get("Dfun"):
                plain["Dfun"] = _Visited(callback._replace(function=named["Dfun"]))
            values, info = scipy.integrate.odeint(**named | plain)
        success = "successful" in info["message"] or np.ptp(frozen(times)) == 0
        _require_success("odeint", success, info["message"])
        outline = visited.outline(frozen(times[0]), frozen(times[-1]), 2 in info["mused"])
    if recording.frame().recorders:
        derivatives = Derivatives(system, times[0], outline)
        (states,) = derivatives.states_at(frozen(times))
        values = derivatives.guarded(with_values(derivatives.moved(times, states), values))
    return (values, info) if named.get("full_output") else values


# The first pass.


def _by_scipy(
    problem: _Problem, times: Any, events: Sequence[Event], dense_output: bool, options: Any
) -> tuple[Any, Outline]:
    system, span = problem.system, (frozen(problem.start), frozen(problem.end))
    callback = system.callback
    visited, functions = _Visited(callback._replace(takes_columns=False)), []
    for event in events:
        functions.append(function := _Visited(event.callback))
        vars(function).update(terminal=event.limit, direction=event.direction)
    if callable(options.get("jac")):
        options = options | {"jac": _Visited(Callback(options["jac"], callback.args))}
    with no_recording():
        given = frozen(system.like), problem.method, frozen(times), dense_output, functions or None
        result = scipy.integrate.solve_ivp(visited, span, *given, callback.takes_columns, **options)
    _require_success("solve_ivp", result.success, result.message)
    if not events:
        result.t_events, result.y_events = [], []
    name = getattr(problem.method, "__name__", problem.method)
    is_stiff = name not in _EXPLICIT and (name != "LSODA" or result.njev > 0)
    return result, visited.outline(*span, is_stiff)


class _Visited:
    """A user's function as SciPy calls it. It notes the times of the calls."""

    def __init__(self, callback: Callback) -> None:
        self.callback = callback._replace(args=_plain(callback.args))
        self.times: list[float] = []

    def __call__(self, t: float, y: Any) -> Any:
        self.times.append(t)
        return _plain(self.callback.call(t, y))

    def outline(self, start: float, end: float, is_stiff: bool) -> Outline:
        direction = np.sign(end - start)
        visits = np.unique(direction * np.array(self.times))
        return Outline(direction, is_stiff, visits[1::_VISITS_A_LANDMARK], len(visits))


def _by_steppers(
    problem: _Problem, times: Any, events: Sequence[Event], may_repeat: bool = False
) -> tuple[Any, Outline]:
    """Without `times`, the result has only the first and the last of the solver's steps."""
    system, start, end = problem.system, frozen(problem.start), frozen(problem.end)
    name, y0 = _name_of(problem.method), frozen(system.like)
    outputs = real(np.zeros(0)) if times is None else frozen(times)
    _check_times(outputs, start, end, may_repeat)
    is_stiff = name in ("Radau", "BDF") and y0.dtype.kind != "c"
    if name in ("Radau", "LSODA") and y0.dtype.kind == "c":
        raise ValueError(f"`y0` is complex, but {name} works only on real numbers.")
    while True:
        tableau = getattr(scipy.integrate, name if name in _EXPLICIT else "RK45")
        with unrecorded(), np.errstate(all="ignore"):
            method = Radau(system) if is_stiff else Explicit(system, tableau)
            solver = ValuePass(method, y0, start, end, outputs)
            may_be_stiff = name == "LSODA" and not is_stiff
            recording.traceable(solver.run)(events, may_be_stiff)
        if not (may_be_stiff and anywhere(solver.is_stiff)):
            break
        is_stiff = True
    result = OptimizeResult(sol=None, t_events=[], y_events=[], status=0, success=True)
    for event, found in zip(events, solver.occurrences, strict=True):
        count = shared_count(found.count, "times that an event occurs")
        result.t_events.append(frozen(found.times[:count]))
        result.y_events.append(frozen(found.states[:count]) if count else real(np.zeros(0)))
        result.status |= 0 < count == event.limit
    if times is None:
        t, states = np.stack([start, solver.t]), np.stack([y0, solver.y])
    else:
        count = shared_count(solver.filled, "times before the end") if result.status else len(times)
        t, states = outputs[:count], solver.states[:count]
    result.update(
        t=frozen(t), y=frozen(states).T, message=_MESSAGES[result.status], **method.counts
    )
    landmarks = frozen(solver.landmarks[:-1])
    return result, Outline(solver.direction, is_stiff, landmarks, 6 * solver.steps)


def _name_of(method: Any) -> str:
    for name in _METHODS:
        if method is getattr(scipy.integrate, name) or method == name:
            return name
    if isinstance(method, type):
        refuse(f"it solves an ODE by a method of its own, {method.__name__}")
    raise ValueError(f"`method` must be one of {_METHODS} or an OdeSolver class.")


def _check_times(times: Any, start: Any, end: Any, may_repeat: bool) -> None:
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    if not len(times):
        return
    direction = choose(end < start, -1.0, 1.0)
    gaps = direction * np.diff(times)
    is_sorted = np.all(gaps >= 0 if may_repeat else gaps > 0)
    is_inside = (direction * (times[0] - start) >= 0) & (direction * (end - times[-1]) >= 0)
    if anywhere(~(is_sorted & is_inside)):
        raise ValueError("The output times must be sorted, and lie within the span.")


# The second pass.


def _attach(
    result: Any, derivatives: Derivatives, end: Any, times: Any, events: Sequence[Event]
) -> None:
    """Give the states and the times of a result their derivatives."""
    t, knots = real(result.t), () if result.sol is None else [real(result.sol.ts)]
    states, *others = derivatives.states_at(t, *result.t_events, *knots)
    if times is not None:
        t = times[: len(t)]
        states = derivatives.moved(t, states)
    last = None
    for k, event in enumerate(events):
        if len(result.t_events[k]):
            when, found = derivatives.at_event(event, result.t_events[k], others[k], frozen(end))
            result.t_events[k] = derivatives.guarded(when)
            result.y_events[k] = derivatives.guarded(with_values(found, result.y_events[k]))
            if len(when) == event.limit:
                last = when[-1:], found[-1:]
    start = derivatives.start
    if times is None and (last or derivatives.moves(start, end)):
        last = last or (end.reshape(1), derivatives.moved(end.reshape(1), states[-1:]))
        t = np.concatenate([start.reshape(1), t[1:-1], last[0]])
        states = np.concatenate([derivatives.system.like[None], states[1:-1], last[1]])
    if len(t):
        result.t, result.y = t, derivatives.guarded(with_values(states, result.y.T)).T
    if result.sol is not None:
        result.sol = _DenseOutput(result.sol, derivatives, others[-1])


class _DenseOutput:
    """SciPy's `OdeSolution`, whose values carry derivatives."""

    def __init__(self, solution: Any, derivatives: Derivatives | None, states: Any) -> None:
        """`states` are those of the second pass, at the solution's steps."""
        self._solution, self._derivatives, self._states = solution, derivatives, states
        self.ts, self.t_min, self.t_max = solution.ts, solution.t_min, solution.t_max

    def __call__(self, t: Any) -> Any:
        times, derivatives = real(t).reshape(-1), self._derivatives
        if is_symbolic():
            refuse("it calls the dense output of a solution that was found outside it")
        values = self._solution(fixed := frozen(times)).T
        if derivatives is not None and recording.frame().recorders:
            direction = derivatives.outline.direction
            before = np.searchsorted(direction * self.ts, direction * fixed, "right") - 1
            states = [
                derivatives.continued(self.ts[k], self._states[k], time)
                for k, time in zip(np.maximum(before, 0), fixed, strict=True)
            ]
            moved = derivatives.moved(times, np.stack(states))
            values = derivatives.guarded(with_values(moved, values))
        return values.T if np.ndim(t) else values[0]


class _SolvedAgain:
    """The dense output where the steps are not kept. Each call solves the ODE for its times."""

    def __init__(self, problem: _Problem, last: Any) -> None:
        self._problem, self._last = problem, frozen(last)

    def __call__(self, t: Any) -> Any:
        problem, times = self._problem, real(t).reshape(-1)
        start, end = frozen(problem.start), frozen(problem.end)
        direction = np.sign(end - start)
        if anywhere(np.any((direction * (times - start) < 0) | (direction * (times - end) > 0))):
            refuse("it calls a dense output outside the span of its solution")
        order = np.argsort(direction * frozen(times))
        result, outline = _by_steppers(problem, times[order], (), may_repeat=True)
        if recording.frame().recorders:
            derivatives = Derivatives(problem.system, problem.start, outline)
            _attach(result, derivatives, problem.end, times[order], ())
        values = result.y[:, np.argsort(order)]
        return values if np.ndim(t) else values[:, 0]


def _settings(
    rtol: Any = 1e-3, atol: Any = 1e-6, first_step: Any = None, max_step: Any = np.inf
) -> Settings:
    rtol, atol, max_step = (
        frozen(x) if holds_tensor([x]) else np.float64(x) for x in (rtol, atol, max_step)
    )
    if anywhere(np.any(atol < 0) | (max_step <= 0)):
        raise ValueError("`atol` must not be negative, and `max_step` must be positive.")
    return Settings(np.maximum(rtol, 100 * 2.0**-52), atol, frozen(first_step), max_step)


def _plain(values: Any) -> Any:
    return nest.map_leaves(frozen, values) if holds_tensor([values]) else values


def _initial(y0: Any) -> Any:
    state = alias(as_tensor(y0))
    if state.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    return cast(state, complex if state.dtype.kind == "c" else float)


def _require_success(caller: str, success: bool, message: str) -> None:
    if not success:
        raise TapeError(f"{caller} failed, so its result has no gradient: {message}")
