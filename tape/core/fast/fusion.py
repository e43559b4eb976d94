"""Rules on large raw arrays, run on the host's tuned kernels without being given Tensors.

An elementwise rule becomes one fused loop, which also adds to the input's gradient. Those functions
return None if there is no such loop. `spare` says that the memory of `g` is no longer needed, and
may take the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tape.backends import HOST, Array, Shape, fused_loops
from tape.core.table import ops
from tape.core.vspace import Dense, Masked

Rule = Callable[..., Any]


def scaled(rule: Rule, g: Dense, saved: Sequence[Any], spare: bool) -> Dense | None:
    """What `rule` makes of `g`."""
    operands = g.values, *saved
    if (fused := fused_loops.find(_with_mask(rule), *operands)) is None:
        return None
    result = fused(operands, g.values if spare and fused.fits(g.values) else None)
    if result is None:
        return None
    part = g.scaled(Masked(result[0], result[1], dirty=False) if fused.new_mask else result)
    part.owned = g.mask is None
    return part


def summed(rule: Rule, g: Dense, saved: Sequence[Any], shape: Shape) -> Dense | None:
    """What `rule` makes of `g`, which has no mask, summed to the `shape` of an input."""
    operands = g.values, *saved
    fused = fused_loops.find(rule, *operands, onto=shape)
    if fused is None or (values := fused(operands)) is None:
        return None
    part = g.like(values if shape else values[()])
    part.owned = bool(shape)
    return part


def added(total: Dense, rule: Rule, g: Dense, saved: Sequence[Any], spare: bool) -> Dense | None:
    """`total` plus what `rule` makes of `g`, which has no mask."""
    operands = total.values, g.values, *saved
    fused = fused_loops.find(_onto(rule, total.negated != g.negated), *operands)
    if fused is None or total.dirty or not fused.fits(total.values):
        return None
    out = total.values if total.owned else g.values if spare and fused.fits(g.values) else None
    if (values := fused(operands, out)) is None:
        return None
    if not total.owned:
        total = total.like(values)
        total.owned = True
    if total.mask is not None and total.borrowed:
        total.mask[...] = True
    else:
        total.mask = None
    return total


class _Factor(np.ndarray[Any, Any]):
    def __matmul__(self, other: Any) -> Any:
        return ops.matmul.host_kernel(self.view(np.ndarray), other.view(np.ndarray))

    def __mul__(self, other: Any) -> Any:
        return ops.multiply.host_kernel(self.view(np.ndarray), other.view(np.ndarray))


def multiplied(rule: Rule, g: Dense, values: Array, other: Array) -> Dense:
    """What a rule of `matmul` makes of the `values` of `g`."""
    result = rule(np.asarray(values).view(_Factor), other.view(_Factor))
    part = Dense(result, owned=HOST.is_whole(result))
    part.negated = g.negated
    return part


@cache
def _with_mask(rule: Rule) -> Rule:
    def both(*operands: Any) -> Any:
        part = rule(*operands)
        return (part.values, part.mask) if isinstance(part, Dense) and not part.dirty else part

    return both


@cache
def _onto(rule: Rule, subtract: bool) -> Rule:
    return lambda total, *operands: total - rule(*operands) if subtract else total + rule(*operands)
