"""The root finders of `scipy.optimize`. SciPy solves, and the implicit rule differentiates."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
import scipy.optimize

from tape.core.modes.pauses import no_recording
from tape.core.tensor import Tensor, wrap
from tape.errors import TapeError
from tape.ops.arrays import as_tensor, asarray
from tape.ops.dispatch import Function
from tape.scipy._black_box import Call, differentiated, gives_tracked, plain, valued, with_fields
from tape.transforms.linearisation import DenseJacobian, linearise, refuse_singular
from tape.transforms.roots import flatten, follow_root, unflatten

_MOST_STEPS = 12

_REACH = {True: 3e-2, None: 1e-3, False: 1e-6}
"""How far from the true solution a solver may stop, by whether it reports success.

A solver that reports failure has often only run into rounding errors, right at the solution.
"""


class NotConvergedError(TapeError):
    """A solver's result is no solution, so it has no implicit derivative."""


def refuse_unconverged(caller: str) -> NoReturn:
    raise NotConvergedError(
        f"{caller} did not converge to a point where the problem is smooth and solved, so its "
        "result has no derivative. Start from a better guess, allow more iterations, or tighten "
        "the tolerance."
    )


def polish(caller: str, residual: Function, start: Any) -> tuple[Tensor, Any]:
    """The root that Newton's method finds from a solver's result, and the Jacobian there.

    Derivatives are taken at this root, so they are more accurate than the solver's tolerance.
    """
    x, last, matrix = np.array(start, float), np.inf, None
    with no_recording(), np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            matrix = linearise(residual, root := wrap(x), caller, matrix)
            step = plain(matrix.solve(as_tensor(residual(root))))
            length, scale = np.max(np.abs(step), initial=0), np.abs(x)
            scale += 1e-4 * np.max(scale, initial=0)
            if np.all(np.abs(step) <= 1e-10 * scale) or not length < 0.9 * last:
                break
            x, last = x - step, length
    if not np.all(np.abs(step) <= 1e-4 * (1 + scale)):
        refuse_unconverged(caller)
    if isinstance(matrix, DenseJacobian) and _is_singular(plain(matrix.matrix)):
        refuse_singular(caller, root)
    return root, matrix


def _is_singular(matrix: Any) -> bool:
    """Whether it is so up to rounding, whatever the units of the equations and the unknowns."""
    for axis in (1, 0):
        matrix = matrix / np.max(np.abs(matrix), axis, keepdims=True)
    return bool(np.linalg.cond(matrix) > 1e14)


def check_near(caller: str, found: Any, root: Any, success: bool | None) -> None:
    """Raise unless what the solver `found` is the true `root`, but for its tolerance."""
    found, root = plain(found), plain(root)
    if not np.all(np.abs(found - root) <= _REACH[success] * (1 + np.abs(root))):
        refuse_unconverged(caller)


def solution(caller: str, equations: Function, found: Any, success: bool | None) -> Any:
    """The real or complex root of `equations` at what a solver `found`, with its derivatives."""
    like = wrap(np.array(found, np.result_type(found, float))[()])

    def residual(vector: Tensor) -> Any:
        values = as_tensor(asarray(equations(unflatten(vector.copy(), like))))
        return flatten(values.astype(like.dtype))

    start = flatten(like).numpy()
    root, matrix = polish(caller, residual, start)
    check_near(caller, start, root, success)
    return unflatten(follow_root(residual, root, matrix.solve), like)


def value_only(function: Function, has_slopes: Any) -> Function:
    """SciPy lets a function return its derivatives too, if the option for them is just True."""
    if callable(has_slopes) or isinstance(has_slopes, str) or not np.isscalar(has_slopes):
        return function
    return (lambda *args: function(*args)[0]) if has_slopes else function


def _root(call: Call, found: Any, success: bool | None, equations: Function | None = None) -> Any:
    def default(x: Any) -> Any:
        return call.first(x, *call.extra)

    equations = equations or default
    if not gives_tracked(lambda: equations(np.copy(found)[()])):
        return None
    return solution(call.name, equations, found, success)


def _scalar_solver(call: Call, result: Any) -> Any:
    """For the solvers that return a root, and with `full_output` a report after it."""
    if not call.full_output:
        x = _root(call, result, True if call.disp and not np.ndim(result) else None)
        return None if x is None else valued(x, result)
    found, report = result[:2]
    if (x := _root(call, found, bool(np.all(getattr(report, "converged", report))))) is None:
        return None
    result = with_fields(call, result, x, {0: x})
    if not np.ndim(found):
        report.root = result[0]
        return result[0], report
    return result


def _root_scalar(call: Call, result: Any) -> Any:
    f = value_only(call.f, call.fprime is True or call.fprime2 is True)
    if (x := _root(call, result.root, bool(result.converged), lambda x: f(x, *call.extra))) is None:
        return None
    result.root = valued(x, result.root)
    return result


def _fsolve(call: Call, result: Any) -> Any:
    if not call.full_output:
        x = _root(call, result, None)
        return None if x is None else valued(x, result)
    found, info, status, message = result
    if (x := _root(call, found, status == 1)) is None:
        return None
    info = with_fields(call, info, x, {"fvec": np.zeros_like(found)})
    return valued(x, found), info, status, message


def _root_of_system(call: Call, result: Any) -> Any:
    f = value_only(call.fun, call.jac)
    if str(call.method).lower() == "lm" and result.fun.size > result.x.size:
        if gives_tracked(lambda: f(result.x.copy(), *call.extra)):
            call.refuse("method='lm' and more equations than unknowns", "Use least_squares.")
    x = _root(call, result.x, bool(result.success), lambda x: f(x, *call.extra))
    if x is None:
        return None
    return with_fields(call, result, x, {"x": x, "fun": np.zeros_like(result.fun)})


def _fixed_point(call: Call, result: Any) -> Any:
    x = _root(call, result, True, lambda x: asarray(call.func(x, *call.args)) - x)
    return None if x is None else valued(x, result)


def _quasi_newton(call: Call, result: Any) -> Any:
    x = _root(call, result, True if call.iter is None else None)
    return None if x is None else valued(x, result)


_RULES = {
    "bisect brenth brentq newton ridder toms748": _scalar_solver,
    "root_scalar": _root_scalar,
    "fsolve": _fsolve,
    "root": _root_of_system,
    "fixed_point": _fixed_point,
    "anderson broyden1 broyden2 diagbroyden excitingmixing linearmixing": _quasi_newton,
    "newton_krylov": _quasi_newton,
}


def stand_ins(rules: dict[str, Any]) -> dict[str, Function]:
    """Our functions by name, from the rule for each group of names."""
    return {
        name: differentiated(getattr(scipy.optimize, name), rule)
        for names, rule in rules.items()
        for name in names.split()
    }


FUNCTIONS = stand_ins(_RULES)
