"""An op's tangent, derived from its kind and its reverse rules.

Tangents are `Dense`, and carry masks as gradients do: see Note [Masks].
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tape.backends import Array
from tape.backends.halves import finfo
from tape.core import recording
from tape.core.backward import backward
from tape.core.gradient_tape import GradientTape
from tape.core.modes.batched import all_examples
from tape.core.modes.pauses import no_recording
from tape.core.modes.placement import beside
from tape.core.op import Kind, Op, Part, Rule
from tape.core.pending import Pending
from tape.core.table import ops
from tape.core.tensor import Tensor, current, is_inexact, wrap
from tape.core.vspace import Dense, VSpace, as_dense, negate
from tape.errors import NoGradientError

_BOOL = np.dtype(bool)


@dataclass(slots=True)
class Call:
    """An op that has run, with the tangent of each input: None for zero."""

    space: VSpace
    op: Op
    given: Sequence[Dense | None]
    inputs: Sequence[Any]
    attrs: Mapping[str, Any]
    outputs: Sequence[Tensor]

    def moving(self) -> list[tuple[int, Dense, Rule]]:
        """The inputs that have a tangent and a rule."""
        rule_for = self.op.rule_for
        return [(i, t, rule) for i, t in enumerate(self.given) if t and (rule := rule_for(i))]

    def apply(self, rule: Rule, g: Any, position: int = 0) -> Any:
        if not rule.parts:
            return rule.function(g)
        values = rule.arguments(position, self.inputs, self.attrs, self.outputs, _as_operand)
        if rule is not self.op.joint:
            return rule.function(g, *values)
        needs = tuple([t is not None for t in self.given])
        return rule.function(g, *[needs if value is Part.NEEDS else value for value in values])

    def rerun(self, inputs: Sequence[Any]) -> Any:
        result = getattr(ops, self.op.name)(*inputs, **self.attrs)
        return _as_tensor(result)


def _as_operand(x: Any) -> Any:
    return tuple(x) if type(x) is list else _as_tensor(x) if type(x) is np.ndarray else x


def _as_tensor(x: Array) -> Tensor:
    return x if isinstance(x, Tensor) else wrap(x)


def push(
    space: VSpace,
    op: Op,
    given: Sequence[Dense | None],
    inputs: Sequence[Any],
    attrs: Mapping[str, Any],
    outputs: Sequence[Tensor],
) -> Sequence[Dense | None]:
    """The tangent of each output."""
    call = Call(space, op, given, inputs, attrs, outputs)
    if op.jvp is None and op.joint is None and (by_kind := _BY_KIND.get(op.kind)):
        out = outputs[0]._array
        parts = [space.project(t, out.shape, out.dtype) for t in by_kind(call)]
        return [reduce(space.add, parts) if parts else None]
    if op.jvp is None:
        results = transposed(call)
    else:
        results = call.apply(op.jvp, tuple([t and space.clean(t) for t in given]))
    return [
        None if t is None else space.project(Dense(_as_tensor(t)), out.shape, out.dtype)
        for t, out in zip(
            results if isinstance(results, tuple) else [results], outputs, strict=True
        )
    ]


def _elementwise(call: Call) -> list[Dense]:
    parts: list[Dense] = []
    for position, t, rule in call.moving():
        if rule.function is negate and parts:  # subtract, and save a pass
            parts.append(t.like(t.values))
            parts[-1].negated = True
        elif (result := call.apply(rule, t.values, position)) is not None:
            parts.append(t.scaled(result, unchanged=result is t.values))
    return parts


def _reduction(call: Call) -> list[Dense]:
    options = {"axis": call.attrs["axis"], "keepdims": call.attrs["keepdims"]}
    x, parts = call.inputs[0], []
    for t in _elementwise(call):
        full = call.space.project(t, x.shape, x.dtype)
        mask = None if full.mask is None else ops.max(full.mask, **options) if x.size else None
        parts.append(Dense(ops.sum(call.space.clean(full), dtype=None, **options), mask))
    return parts


def _linear(call: Call) -> list[Dense]:
    space, values, masks, masked = call.space, [], [], False
    out = call.outputs[0]
    for position, (x, t) in enumerate(zip(call.inputs, call.given, strict=True)):
        rule = call.op.rule_for(position)
        if rule is None or rule.missing:  # an index
            if t is not None and rule is not None:
                rule.function(t)
            values.append(x)
            masks.append(x)
        elif t is None:
            values.append(space.zeros(np.shape(x), out.dtype, out))
            masks.append(space.zeros(np.shape(x), _BOOL, out))
            masked = True
        else:
            values.append(t.values if call.op.view else space.clean(t))
            masks.append(t.mask)
            masked = masked or t.mask is not None
    first = call.given[0]
    tangent = Dense(call.rerun(values), dirty=bool(call.op.view and first and first.dirty))
    if masked and call.op.name in ("real", "imag"):
        tangent.mask = masks[0]
    elif masked:
        shapes = map(np.shape, call.inputs)
        masks = [
            space.ones(s, _BOOL, out) if m is None else m
            for m, s in zip(masks, shapes, strict=True)
        ]
        moved = call.rerun(masks)
        tangent.mask = moved if moved.dtype == bool else moved != 0
    return [tangent]


def _multilinear(call: Call) -> list[Dense]:
    parts = []
    for position, t, rule in call.moving():
        if rule.missing:
            rule.function(t)
        swapped = [*call.inputs[:position], call.space.clean(t), *call.inputs[position + 1 :]]
        parts.append(Dense(call.rerun(swapped)))
    return parts


_BY_KIND: dict[Kind, Callable[[Call], list[Dense]]] = {
    Kind.ELEMENTWISE: _elementwise,
    Kind.REDUCTION: _reduction,
    Kind.LINEAR: _linear,
    Kind.MULTILINEAR: _multilinear,
}


def transposed(call: Call) -> tuple[Tensor | None, ...]:
    """A reverse rule is linear in `g`, so its own gradient is the forward rule."""
    space, op = call.space, call.op
    probes = [_probe(call, out) for out in call.outputs]
    helper = GradientTape()
    with recording.opened(helper):
        for probe in probes:
            if is_inexact(probe.dtype):
                helper.watch(probe)
        g = tuple(probes) if len(probes) > 1 else probes[0]
        if op.joint is None:
            parts = {position: call.apply(rule, g, position) for position, _, rule in call.moving()}
        else:
            parts = dict(enumerate(call.apply(op.joint, g)))
        pending, pairs = Pending(space), []
        for position, part in parts.items():
            x, t = call.inputs[position], call.given[position]
            if t is not None and part is not None:
                pending.add(position, x.shape, x.dtype, part)
                gradient = _as_tensor(space.plain(as_dense(pending.totals[position])))
                pairs.append((gradient, space.clean(t)))
    seeds = [(gradient, Dense(t)) for gradient, t in pairs]
    found = backward(helper, seeds, [probe._id for probe in probes], consume=True)
    found = [t if t is None or t.dtype.kind != "c" else ops.conjugate(t) for t in found]
    if op.must_be_linear:
        _check_linear(
            op, pairs, [(u, t) for u, t in zip(probes, found, strict=True) if t is not None]
        )
    return tuple(found)


def _probe(call: Call, out: Tensor) -> Tensor:
    """Any `g` will do for a linear rule. Large irregular values show up one that is not."""
    if not call.op.must_be_linear:
        return _as_tensor(call.space.zeros(out.shape, out.dtype, out))
    size = 8 if out.dtype.itemsize <= 2 else 1024
    values = size * np.cos(np.arange(1.0, out.size + 1))
    return beside(out, values.astype(out.dtype).reshape(out.shape))


def _check_linear(op: Op, pulled: Sequence[Any], pushed: Sequence[Any]) -> None:
    """Check that <pullback(u), t> = <u, jvp(t)>."""
    with no_recording():
        terms = [a * b for a, b in pulled] + [-a * b for a, b in pushed]
        precision = max([float(finfo(term.dtype).eps) for term in terms], default=0) ** 0.4
        gap = abs(sum(term.real.sum() for term in terms))
        wrong = gap > precision * sum(abs(term).sum() for term in terms)
    if terms and all_examples(current(wrong)).any():
        raise NoGradientError(
            f"Forward mode transposes the pullback of {op.name}, which is not linear in dy, or "
            "takes dy off the tape. Use reverse mode, or write the pullback as dy times a factor."
        )
