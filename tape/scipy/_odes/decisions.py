"""The discrete decisions that a right-hand side takes on its state and on tracked values.

Each decision gives a *piece*, which tells its outcomes apart, and a *gap*, a smooth function of its
operands that is zero where the outcome changes. A gap that is not known is NaN. Kinks count as
decisions only for higher derivatives, since a kink is a jump in the first derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from tape.compiler.loops.trace.decisions import noting_decisions
from tape.compiler.loops.trace.loop_trace import current_loop
from tape.core import recording
from tape.core.op import Op
from tape.core.tensor import Tensor
from tape.ops.arrays import alias, as_tensor, cast
from tape.scipy._odes.masks import frozen
from tape.scipy._odes.system import Reading

Decisions = list[tuple[Any, Any]]
Rule = Callable[..., Decisions]
"""Takes an op's result, and then its operands."""

_MOST_COMPARED = 100


def _signs(*gaps: Any) -> Decisions:
    return [(gap > 0, gap) for gap in gaps]


def _whole(piece: Any, x: Any) -> Decisions:
    return [(piece, x - np.rint(x))]


def _unknown(out: Any, *operands: Any) -> Decisions:
    return [(out, np.full(np.shape(out), np.nan))]


def _search(out: Any, knots: Any, x: Any = None, *_: Any) -> Decisions:
    if x is None or not len(knots):
        return _unknown(out)
    knots = as_tensor(knots)
    below, above = (x - knots[np.clip(out - k, 0, len(knots) - 1)] for k in (1, 0))
    return [(out, np.where(np.abs(frozen(below)) < np.abs(frozen(above)), below, above))]


def _rounding(out: Any, x: Any, decimals: Any = 0, *_: Any) -> Decisions:
    """`decimals` is not seen if it is given by name, and then this gap is not the right one."""
    return _whole(out, x * 10.0**decimals + 0.5) + _unknown(out)


def _ranking(out: Any, x: Any, *_: Any) -> Decisions:
    if x.size <= _MOST_COMPARED:
        return _signs(x.reshape(-1, 1) - x.reshape(-1))
    return _unknown(out if out.dtype.kind == "i" else np.isin(x, out))


def _table(rules: Mapping[str, Rule]) -> dict[str, Rule]:
    return {name: rule for names, rule in rules.items() for name in names.split()}


_JUMPS = _table({
    "less less_equal greater greater_equal": lambda out, x, y: [(out, x - y)],
    "sign signbit heaviside": lambda out, x, *_: [(out, x)],
    "arctan2": lambda out, y, x: _signs(y),
    "copysign": lambda out, x, y: _signs(y),
    "ceil floor trunc int astype cast": _whole,
    "rint": lambda out, x: _whole(out, x + 0.5),
    "fractional_part": lambda out, x: _whole(np.trunc(x), x),
    "floor_divide remainder": lambda out, x, y: _whole(np.floor(x / y), x / y),
    "fmod": lambda out, x, y: _whole(np.trunc(x / y), x / y),
    "round around": _rounding,
    "searchsorted": _search,
    "digitize": lambda out, x, bins=(), *_: _search(out, bins, x),
    "argmax argmin argsort argpartition": _ranking,
})  # fmt: skip
_KINKS = _table({
    "maximum minimum fmax fmin": lambda out, x, y: _signs(x - y),
    "absolute fabs": lambda out, x: _signs(x),
    "clip": lambda out, x, *bounds: _signs(*[x - bound for bound in bounds]),
    "max min": _ranking,
})  # fmt: skip
_LENGTHS = frozenset({"absolute", "fabs", "sqrt", "hypot"})
_AT_SINGLE_POINTS = frozenset({"equal", "not_equal", "isfinite", "isinf", "isnan"})


class _Rules:
    """Finds the rule for each op of one call, in their order."""

    def __init__(self, with_kinks: bool) -> None:
        self.with_kinks, self.has_length = with_kinks, False

    def find(self, name: str, dtype: Any, moving: Sequence[bool]) -> Rule | None:
        """`dtype` is the result's, and `moving` says which operands have derivatives."""
        self.has_length |= name in _LENGTHS
        if name == "divide":  # `v / abs(v)` is a sign
            return (lambda out, x, y: _signs(x, y)) if self.has_length and moving[1] else None
        if name in _AT_SINGLE_POINTS or (name in ("astype", "cast") and dtype.kind not in "iu"):
            return None
        rule = _JUMPS.get(name) or (_KINKS.get(name) if self.with_kinks else None)
        return rule or (_unknown if dtype.kind in "biu" else None)


class _Watcher(recording.Recorder):
    """Notes the decisions on what it has tagged, and on older values that other recorders track."""

    def __init__(self, recorders: Sequence[recording.Recorder], rules: _Rules, t: Any) -> None:
        super().__init__()
        self.recorders, self.rules, self.time_id = recorders, rules, getattr(t, "_id", None)
        self.calls: list[tuple[Rule, list[Any]]] = []

    def tracks(self, x: Tensor) -> bool:
        if self.tag in x._tags:
            return True
        is_older = x._id < self.opened_at and x._id != self.time_id
        return is_older and any(recorder.tracks(x) for recorder in self.recorders)

    def retain(self, value_id: int) -> bool:
        return True

    def record(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        self.decided(op.name, inputs, outputs)

    def decided(self, name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        moving = [isinstance(x, Tensor) and self.tracks(x) for x in inputs]
        for output in outputs if any(moving) else ():
            rule = self.rules.find(name, getattr(output, "dtype", np.dtype(int)), moving)
            if rule and not any(map(np.iscomplexobj, inputs)):
                values = [output, *inputs]
                copies = [alias(x) if isinstance(x, Tensor) else copy(x) for x in values]
                self.calls.append((rule, copies))


def read_with_decisions(
    slope: Callable[[Any, Any], Any],
    t: Any,
    y: Tensor,
    recorders: Sequence[recording.Recorder],
    with_kinks: bool,
) -> Reading:
    """Those that depend on nothing but the time are left out, for they happen at fixed times."""
    rules = _Rules(with_kinks)
    if region := current_loop():
        return Reading(*noting_decisions(region, lambda: slope(t, y), y, t, rules.find))
    watcher, y = _Watcher(recorders, rules, t), alias(y)
    with recording.opened(watcher):
        recording.add_tag(y, watcher.tag)
        result = slope(t, y)
    watcher.tag.retire()
    found = [pair for rule, values in watcher.calls for pair in rule(*values)]
    if not found:
        return Reading(result)
    pairs = [np.broadcast_arrays(frozen(piece), gap) for piece, gap in found]
    pieces, gaps = (
        np.concatenate([cast(x, float).ravel() for x in part]) for part in zip(*pairs, strict=True)
    )
    return Reading(result, frozen(pieces), gaps)
