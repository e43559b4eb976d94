"""The quadrature of `scipy.integrate`: SciPy's values, with the derivatives of a recorded rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.integrate

from tape.core.tensor import Tensor, current
from tape.errors import TapeError
from tape.ops.arrays import asarray
from tape.ops.dispatch import Function
from tape.scipy._black_box import Call, differentiated, is_tracked, plain, valued
from tape.scipy._cubature import Integrand, gauss, integrate, stretch, weighted_sum

_MOST_POINTS = 300_000


def _agrees(found: tuple[Any, Any], value: Any, error: Any = 0, rtol: float = 1e-5) -> bool:
    total, size = found
    return bool(np.all(np.abs(plain(total) - value) <= rtol * np.max(size) + 10 * abs(error)))


def _finish(call: Call, found: tuple[Any, Any] | None, result: Any) -> Any:
    if found is None:
        return None
    value, error = result[:2]
    if not _agrees(found, value, min(abs(error), 1e-3 * np.max(found[1]) + 1e-9)):
        raise TapeError(
            f"{call.name} did not converge, or its integrand is too singular to differentiate. "
            "Raise its limit, split the range, or change the variable to remove the singularity."
        )
    return valued(found[0], value), *result[1:]


def _weighted(call: Call, f: Function) -> Function:
    """The integrand, times the weight that `quad` was asked for."""
    weight, wvar, a, b = call.weight, call.wvar, call.a, call.b
    if weight is None:
        return f
    if weight in ("cos", "sin"):
        return lambda t: f(t) * getattr(np, weight)(wvar * t)
    if weight == "cauchy":  # The pole is taken out, and its principal value is spread evenly.
        pole, spread = f(wvar), np.log(abs((b - wvar) / (a - wvar))) / (b - a)
        return lambda t: (f(t) - pole) / (t - wvar) + pole * spread

    def algebraic(t: Any) -> Any:
        value = f(t) * (t - a) ** wvar[0] * (b - t) ** wvar[1]
        value = value * np.log(t - a) if weight in ("alg-log", "alg-loga") else value
        return value * np.log(b - t) if weight in ("alg-log", "alg-logb") else value

    return algebraic


def _quad(call: Call, result: Any) -> Any:
    if not callable(call.first):
        if is_tracked([call.a, call.b, call.extra, call.get("wvar")]):
            call.refuse("a LowLevelCallable", "Pass a Python function.")
        return None

    def f(t: Any) -> Any:
        return call.first(t, *call.extra)

    a, b = (np.squeeze(limit) for limit in (call.a, call.b))
    points = [] if call.points is None else list(call.points)
    if call.name == "quad_vec":
        return _finish(call, integrate(call.name, f, a, b, points, call.visited), result)
    visited = call.visited
    if call.weight in ("cos", "sin") and np.isinf(plain([a, b])).any():
        integrand = Integrand(call.name, f)
        integrand.observe(np.array(visited))
        if integrand.observer.sources or is_tracked([a, b, call.wvar]):
            call.refuse(f"weight={call.weight!r} on an infinite range", "Truncate the range.")
        return None
    if call.weight == "cauchy":
        points.append(call.wvar)
        visited = [t for t in visited if t != plain(call.wvar)]
    return _finish(call, integrate(call.name, _weighted(call, f), a, b, points, visited), result)


def _on_cube(f: Function, ranges: Sequence[Function], v: Any) -> Any:
    """The integrand, after the change of variables that makes its region the unit cube."""
    variables: tuple[Any, ...] = ()
    volume = 1.0
    for k in reversed(range(len(ranges))):
        low, high = ranges[k](*variables)
        if _is_infinite(low) or _is_infinite(high):
            t, slope = _unbounded(v[k], low, high)
        else:
            t, slope = low + (high - low) * v[k], high - low
        variables, volume = (t, *variables), volume * slope
    return f(*variables) * volume


def _is_infinite(limit: Any) -> bool:
    """A limit that differs between the points of a batch is taken to be finite."""
    is_batch = isinstance(limit, Tensor) and hasattr(current(limit), "batch")
    return not is_batch and bool(np.isinf(limit))


def _unbounded(v: Any, low: Any, high: Any) -> tuple[Any, Any]:
    t, slope = stretch(v, 1 - v, *(x if _is_infinite(x) else 0 for x in (low, high)))
    return t + sum(x for x in (low, high) if not _is_infinite(x)), slope


def _product_rule(caller: str, f: Function, ranges: Sequence[Function], result: Any) -> Any:
    """The sum of a Gauss rule in each variable, or None unless the integrand is smooth enough."""
    integrand, before = Integrand(caller, functools.partial(_on_cube, f, ranges)), None
    for n in (6, 12, 24, 48, 96, 192):
        if n ** len(ranges) > (_MOST_POINTS if integrand.is_vectorised else 3000):
            break
        nodes, weights = (np.stack(np.meshgrid(*[x] * len(ranges)), -1) for x in gauss(n))
        nodes, weights = nodes.reshape(-1, len(ranges)), weights.prod(-1).ravel()
        if before is None:
            integrand.observe(nodes)
            if integrand.observer.switches or integrand.observer.has_other_breaks:
                break
        terms = integrand.probe(nodes)[..., 0] * weights
        sums, sizes = terms.sum(1), np.abs(terms).sum(1)
        if before is not None and np.all(np.abs(sums - before) <= 1e-7 * sizes + 1e-14 * sizes[0]):
            if _agrees((sums[0], sizes[0]), result[0], result[1], rtol=1e-8):
                return weighted_sum(integrand(nodes), weights)
        before = sums
    return None


def _multiple(call: Call, result: Any, ranges: Sequence[Function], opts: Sequence[Any]) -> Any:
    """`ranges[k]` gives the limits of variable `k` from the later variables, as in `nquad`."""

    def f(*variables: Any) -> Any:
        return call.func(*variables, *_extra(call))

    def nested(k: int, *outer: Any) -> Any:
        if k < 0:
            return f(*outer)
        options = opts[k](*outer, *_extra(call)) if callable(opts[k]) else opts[k]
        inner = functools.partial(nested, k - 1)
        return FUNCTIONS["quad"](inner, *ranges[k](*outer), args=outer, **options)[0]

    if not _uses_tracked(call, f, ranges, opts):
        return None
    if not any(callable(options) or "weight" in options for options in opts):
        if (found := _product_rule(call.name, f, ranges, result)) is not None:
            return _finish(call, found, result)
    return valued(nested(len(ranges) - 1), result[0]), *result[1:]


def _uses_tracked(call: Call, f: Function, ranges: Sequence[Function], opts: Any) -> bool:
    integrand = Integrand(call.name, functools.partial(_on_cube, f, ranges))
    integrand.observe(np.random.default_rng(0).uniform(0.002, 0.998, (400, len(ranges))))
    return bool(integrand.observer.sources) or is_tracked(opts) or any(map(callable, opts))


def _extra(call: Call) -> tuple[Any, ...]:
    return () if call.args is None else tuple(call.args)


def _between(low: Any, high: Any) -> Function:
    return lambda *outer: [x(*outer[::-1]) if callable(x) else x for x in (low, high)]


def _iterated(call: Call, result: Any) -> Any:
    """For `dblquad` and `tplquad`."""
    ranges = [_between(call.gfun, call.hfun), _between(call.a, call.b)]
    if call.name == "tplquad":
        ranges.insert(0, _between(call.qfun, call.rfun))
    return _multiple(call, result, ranges, [{"epsabs": call.epsabs, "epsrel": call.epsrel}] * 3)


def _nquad(call: Call, result: Any) -> Any:
    def limits(given: Any) -> Function:
        return lambda *outer: given(*outer, *_extra(call)) if callable(given) else given

    opts = call.opts or {}
    opts = [opts] * len(call.ranges) if isinstance(opts, dict) else opts
    return _multiple(call, result, list(map(limits, call.ranges)), opts)


def _fixed_quad(call: Call, result: Any) -> Any:
    nodes, weights = gauss(call.n)
    values = asarray(call.func(call.a + (call.b - call.a) * nodes, *call.args))
    total = (call.b - call.a) * np.sum(weights * values, -1)
    return (valued(total, result[0]), None) if is_tracked(total) else None


FUNCTIONS = {
    name: differentiated(getattr(scipy.integrate, name), rule)
    for name, rule in {
        "quad": _quad,
        "quad_vec": _quad,
        "dblquad": _iterated,
        "tplquad": _iterated,
        "nquad": _nquad,
        "fixed_quad": _fixed_quad,
    }.items()
}
