"""An elementwise rule on large arrays as one sweep, which also adds to the input's gradient.

Each function returns None if there is no such sweep. `spare` says that the memory of `g` is no
longer needed, and may take the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tape.backends import Array, Shape, sweeps
from tape.core.vspace import Dense, Masked

Rule = Callable[..., Any]


def scaled(rule: Rule, g: Dense, saved: Sequence[Any], spare: bool) -> Dense | None:
    """What `rule` makes of `g`."""
    values = g.values
    if (sweep := sweeps.find(_with_mask(rule), values, *saved)) is None:
        return None
    if len(sweep.layouts) > 1:
        both = sweep(values, *saved)
        result = both and Masked(both[0], both[1], dirty=False)
    else:
        result = sweep(values, *saved, out=_if_fit(sweep, values) if spare else None)
    if result is None:
        return None
    part = g.scaled(result)
    part.owned = g.mask is None
    return part


def summed(rule: Rule, g: Dense, saved: Sequence[Any], shape: Shape) -> Dense | None:
    """What `rule` makes of `g`, which has no mask, summed to the `shape` of an input."""
    sweep = sweeps.find(rule, g.values, *saved, onto=shape)
    if sweep is None or (values := sweep(g.values, *saved)) is None:
        return None
    part = g.like(values if shape else values[()])
    part.owned = bool(shape)
    return part


def added(total: Dense, rule: Rule, g: Dense, saved: Sequence[Any], spare: bool) -> Dense | None:
    """`total` plus what `rule` makes of `g`, which has no mask."""
    operands = total.values, g.values, *saved
    sweep = sweeps.find(_onto(rule, total.negated != g.negated), *operands)
    if sweep is None or total.dirty or _if_fit(sweep, total.values) is None:
        return None
    out = total.values if total.owned else _if_fit(sweep, g.values) if spare else None
    if (values := sweep(*operands, out=out)) is None:
        return None
    if not total.owned:
        total = total.like(values)
        total.owned = True
    if total.mask is not None and total.borrowed:
        total.mask[...] = True
    else:
        total.mask = None
    return total


def _if_fit(sweep: sweeps.Sweep, array: Array) -> Array | None:
    return array if array.shape == sweep.shape and array.dtype == sweep.dtype else None


@cache
def _with_mask(rule: Rule) -> Rule:
    def both(*operands: Any) -> Any:
        part = rule(*operands)
        return (part.values, part.mask) if isinstance(part, Dense) and not part.dirty else part

    return both


@cache
def _onto(rule: Rule, subtract: bool) -> Rule:
    return lambda total, *operands: total - rule(*operands) if subtract else total + rule(*operands)
