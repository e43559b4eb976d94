"""The minimisers of `scipy.optimize`, and linear programs."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.optimize

from tape.ops.arrays import asarray
from tape.ops.dispatch import Function
from tape.scipy._black_box import (
    Call,
    gives_tracked,
    is_tracked,
    plain,
    valued,
    with_fields,
    without_rule,
)
from tape.scipy._equations import refuse_unconverged, stand_ins, value_only
from tape.scipy._optimality import Constraint, bounds_of, constraints_of, minimum
from tape.transforms.reverse import grad

_WITH_CONSTRAINTS = ("cobyla", "cobyqa", "slsqp", "trust-constr")
_WITH_BOUNDS = (*_WITH_CONSTRAINTS, "nelder-mead", "powell", "l-bfgs-b", "tnc")


def _limits(method: Any, bounds: Any, constraints: Any) -> list[Constraint]:
    """Those that SciPy respects. It warns of any that its method cannot handle, and drops them."""
    name = method.lower() if isinstance(method, str) else "slsqp"
    return [
        *bounds_of(bounds if name in _WITH_BOUNDS else None),
        *constraints_of(constraints if name in _WITH_CONSTRAINTS else None),
    ]


def _finish(call: Call, result: Any, objective: Function, limits: list[Constraint]) -> Any:
    """Attach derivatives to an `OptimizeResult`."""
    success = None if result.get("success") is None else bool(result.success)
    if (x := minimum(call.name, objective, result.x, success, limits)) is None:
        return None
    formulas = {"x": x, "fun": asarray(objective(x.copy()))}
    slope = "grad" if "grad" in result else "jac"
    if np.shape(result.get(slope)) == x.shape:
        formulas[slope] = grad(lambda x: asarray(objective(x)).sum())(x)
    result = with_fields(call, result, x, formulas)
    if isinstance(inverse := result.get("hess_inv"), scipy.optimize.LbfgsInvHessProduct):
        dense, product = inverse.todense, inverse._matvec
        what = f"The field 'hess_inv' of the result of {call.name}"
        inverse.todense = lambda: without_rule(dense(), x, what)
        inverse._matvec = lambda v: without_rule(product(v), x, what)
    return result


def _minimize(call: Call, result: Any) -> Any:
    f = value_only(call.fun, call.jac)
    limits = _limits(call.method, call.bounds, call.constraints)
    return _finish(call, result, lambda x: f(x, *call.extra), limits)


def _minimize_scalar(call: Call, result: Any) -> Any:
    limits = [] if call.bounds is None else [Constraint(None, *call.bounds)]
    return _finish(call, result, lambda x: call.fun(x[0], *call.extra), limits)


def _global(call: Call, result: Any) -> Any:
    def objective(x: Any) -> Any:
        return call.func(x[:, None] if call.get("vectorized") else x, *call.extra)

    if np.any(call.get("integrality")) and gives_tracked(lambda: objective(result.x)):
        call.refuse("integrality", "Fix the integers that it finds, and call minimize on the rest.")
    limits = bounds_of(call.bounds) + constraints_of(call.get("constraints"))
    return _finish(call, result, objective, limits)


def _basinhopping(call: Call, result: Any) -> Any:
    local = call.minimizer_kwargs or {}
    f, args = value_only(call.func, local.get("jac")), local.get("args", ())
    limits = _limits(local.get("method"), local.get("bounds"), local.get("constraints"))
    args = args if isinstance(args, tuple) else (args,)
    return _finish(call, result, lambda x: f(x, *args), limits)


def _legacy(call: Call, result: Any) -> Any:
    """For the functions that return `x`, or a tuple that starts with it."""
    bounded = call.name in ("fmin_l_bfgs_b", "fmin_tnc")
    f = value_only(call.first, bounded and call.fprime is None and not call.approx_grad)
    is_scalar = call.name in ("brent", "fminbound", "golden")

    def objective(x: Any) -> Any:
        return f(x[0] if is_scalar else x, *call.extra)

    limits = bounds_of(call.get("bounds"))
    if call.name == "fminbound":
        limits = [Constraint(None, call.x1, call.x2)]
    found = result[0] if isinstance(result, tuple) else result
    if (x := minimum(call.name, objective, found, None, limits)) is None:
        return None
    if not isinstance(result, tuple):
        return valued(x, result)
    has_value = call.get("full_output") or call.name == "fmin_l_bfgs_b"
    value = {1: asarray(objective(x.copy()))} if has_value else {}
    return with_fields(call, result, x, {0: x, **value})


def _linprog(call: Call, result: Any) -> Any:
    if not is_tracked([call.c, call.A_ub, call.b_ub, call.A_eq, call.b_eq, call.bounds]):
        return None
    if np.any(call.integrality):
        call.refuse("integrality", "Fix the integers that it finds, and solve for the rest.")
    if not result.success:
        refuse_unconverged(call.name)

    def rows(a: Any) -> Function:
        return lambda x: (a if hasattr(a, "tocsr") else asarray(a)) @ x

    bounds = (0, None) if call.bounds is None or not len(call.bounds) else call.bounds
    limits = bounds_of([bounds] if np.ndim(plain(bounds)) == 1 else bounds)
    costs = np.ravel(asarray(call.c))
    slacks: dict[str, Constraint] = {}
    for field, a, b in (("slack", call.A_ub, call.b_ub), ("con", call.A_eq, call.b_eq)):
        if a is not None:
            b = np.ravel(asarray(b))
            slacks[field] = Constraint(rows(a), b if field == "con" else -np.inf, b)
    limits += slacks.values()
    if (x := minimum(call.name, lambda x: costs @ x, result.x, True, limits)) is None:
        return None
    formulas = {field: limit.upper - limit.values(x) for field, limit in slacks.items()}
    return with_fields(call, result, x, {"x": x, "fun": costs @ x, **formulas})


FUNCTIONS = stand_ins(
    {
        "minimize": _minimize,
        "minimize_scalar": _minimize_scalar,
        "differential_evolution direct dual_annealing shgo": _global,
        "basinhopping": _basinhopping,
        "brent fminbound golden fmin fmin_bfgs fmin_cg fmin_ncg fmin_powell": _legacy,
        "fmin_l_bfgs_b fmin_tnc": _legacy,
        "linprog": _linprog,
    }
)
