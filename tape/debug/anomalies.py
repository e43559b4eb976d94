"""`detect_anomalies`: which op made a NaN or an infinity.

Values and tangents are checked as they are made. A backward pass makes many that a selection later
discards, so there each is only remembered, and is reported if it reaches a source.
"""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from tape.backends import Array
from tape.core import recording
from tape.core.backward import Walk
from tape.core.gradient_tape import GradientTape, expand
from tape.core.modes.forward import Accumulator
from tape.core.modes.inspection import Inspector, Site, all_numbers, call_stack
from tape.core.op import Kind, Op
from tape.core.table import ops
from tape.core.tensor import Tag, Tensor, is_inexact
from tape.core.vspace import as_dense
from tape.errors import TapeError, describe

_RULE_RUNNERS = frozenset({"tape.core.backward", "tape.core.modes.forward"})


class AnomalyError(TapeError, FloatingPointError):
    """An op made a NaN or an infinity under `detect_anomalies`."""


class Origin(NamedTuple):
    """Where an op was called, and what it was given."""

    site: Site
    inputs: Sequence[str]


ORIGINS: weakref.WeakKeyDictionary[Tag, dict[int, Origin]] = weakref.WeakKeyDictionary()
"""For each tape, by the id of a result, the ops that it recorded under `detect_anomalies`."""


@contextmanager
def detecting() -> Iterator[None]:
    detector = _Detector()
    # NumPy's warning would come first, and say less.
    with detector.installed(), np.errstate(all="call", call=lambda kind, flag: None):
        yield
    for survivor, message in detector.excused.values():
        if survivor() is not None:
            raise AnomalyError(message)


class _Detector(Inspector):
    def __init__(self) -> None:
        # Some composites make such values on purpose and then select around them. Theirs are
        # reported only if they get out.
        self.excused: dict[int, tuple[weakref.ref[Tensor], str]] = {}

    def ran(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        if not outputs or not any(is_inexact(y.dtype) for y in outputs):
            return
        site, frames = call_stack()
        recorders = recording.frame().recorders
        computes = not op.view and op.kind is not Kind.WRITE  # the others must stay O(1)
        with recording.inside(replace(recording.unrecorded(), inspector=None)):
            values = [all_numbers(x) for x in inputs] if computes else []
            names = [*op.inputs, *[f"input {k}" for k in range(len(op.inputs), len(values))]]
            origin = Origin(site, list(map("{}: {}".format, names, map(_outline, values))))
            for recorder in recorders:
                if isinstance(recorder, GradientTape) and recorder.tracks(outputs[0]):
                    notes = ORIGINS.setdefault(recorder.tag, {})
                    notes.update({y._id: origin for y in outputs})
            if _in_a_rule():
                return
            message = self._inherited(inputs, outputs)
            if computes and not message:
                message = _in_values(op, origin, values, outputs)
                for recorder in recorders:
                    if isinstance(recorder, Accumulator) and not message:
                        message = _in_tangents(op, origin, recorder, inputs, outputs)
        if message and not any(map(_expects_anomalies, frames)):
            self.excused.clear()
            raise AnomalyError(message)
        if message:
            self.excused = {i: note for i, note in self.excused.items() if note[0]() is not None}
            self.excused.update({y._id: (weakref.ref(y), message) for y in outputs})

    def _inherited(self, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> str | None:
        for x in inputs:
            if isinstance(x, Tensor) and x._id in self.excused:
                if not all(np.isfinite(all_numbers(y)).all() for y in outputs):
                    return self.excused[x._id][1]
        return None

    def backward(self, walk: Walk) -> None:
        origins, totals = ORIGINS.get(walk.tape.tag, {}), walk.pending.totals
        causes: dict[int, str | None] = {i: None for i, g in totals.items() if _is_odd(_seen(g))}
        for value_id, entry in walk.entries:
            if value_id not in totals:
                continue
            call = op, edges, _, detail = expand(entry)
            results = [i for i in (detail and detail.outputs) or [value_id] if i in totals]
            given = {i: _seen(totals[i]) for i in results}
            inherited = [causes.get(i) for i, g in given.items() if _is_odd(g)]
            incoming = [_outline(g) for g in given.values()]
            walk.step(value_id, call, totals.pop(value_id))
            for source, *_ in edges:
                if (
                    source in totals
                    and source not in causes
                    and _is_odd(g := _seen(totals[source]))
                ):
                    causes[source] = (
                        inherited[0]
                        if inherited
                        else _in_backward(op, origins.get(value_id), incoming, g)
                    )
        for source in walk.sources:
            g = walk.result(source)
            if g is not None and causes.get(source) and _is_odd(_seen(g)):
                raise AnomalyError(causes[source])


def _in_a_rule() -> bool:
    """Whether this op is a part of a derivative, whose results are judged as a whole."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") not in _RULE_RUNNERS:
        frame = frame.f_back
    return frame is not None


def _expects_anomalies(frame: FrameType) -> bool:
    """Whether this is a function of a library that has silenced NumPy's warnings."""
    return "errstate" in frame.f_code.co_names and "ignore" in np.geterr().values()


def _seen(g: Any) -> Array:
    """A gradient or a tangent, with zeros for what a selection discarded."""
    g = as_dense(g)
    with recording.inside(replace(recording.unrecorded(), inspector=None)):
        values = all_numbers(g.values if g.mask is None else ops.keep(g.values, g.mask))
    return -values if g.negated else values


def _is_odd(values: Array) -> bool:
    return not np.isfinite(values).all()


def _in_values(
    op: Op, origin: Origin, values: list[Array], outputs: Sequence[Tensor]
) -> str | None:
    for y in outputs:
        if is_inexact(y.dtype) and (made := _made(op, values, all_numbers(y))):
            return _report(
                f"{op.name} made {made}.", origin, [f"result: {_outline(all_numbers(y))}"]
            )
    return None


def _in_tangents(
    op: Op, origin: Origin, recorder: Accumulator, inputs: Sequence[Any], outputs: Sequence[Tensor]
) -> str | None:
    def tangents(values: Sequence[Any]) -> list[Array]:
        found = [recorder.tangents.get(x._id) for x in values if isinstance(x, Tensor)]
        return [_seen(t) for t in found if t is not None]

    for t in filter(_is_odd, tangents(outputs)):
        data = [all_numbers(x) for x in inputs]
        if made := _made(op, [*tangents(inputs), *data], t):
            headline = f"In forward mode, the derivative of {op.name} made {made}."
            return _report(headline, origin, [f"its tangent: {_outline(t)}"])
    return None


def _in_backward(op: Op, origin: Origin | None, incoming: list[str], g: Array) -> str:
    kind = "a NaN" if np.isnan(g).any() else "an infinity"
    rule = "pullback" if op.must_be_linear else "derivative"
    headline = f"In the backward pass, the {rule} of {op.name} made {kind}{_at(~np.isfinite(g))}."
    details = [f"gradient that it was given: {text}" for text in incoming]
    return _report(headline, origin, [*details, f"gradient that it gave: {_outline(g)}"])


def _made(op: Op, values: list[Array], result: Array) -> str | None:
    """What `result` holds that no input handed to it, and where."""
    if not _is_odd(result):
        return None
    values = [x for x in values if is_inexact(x.dtype)]
    for kind, new, old in (
        ("a NaN", np.isnan(result), [np.isnan(x) for x in values]),
        ("an infinity", np.isinf(result), [~np.isfinite(x) for x in values]),
    ):
        for mask in old:
            new = new & ~(mask if _lines_up(op, mask, result) else mask.any())
        if new.any():
            return kind + _at(new)
    return None


def _lines_up(op: Op, x: Array, result: Array) -> bool:
    pairs = zip(x.shape[::-1], result.shape[::-1], strict=False)
    fits = x.ndim <= result.ndim and all(a in (1, b) for a, b in pairs)
    return fits and op.kind is Kind.ELEMENTWISE


def _at(mask: Array) -> str:
    return f" at {np.argwhere(mask)[0].tolist()}" if mask.ndim else ""


def _report(headline: str, origin: Origin | None, details: list[str]) -> str:
    if origin is None:
        lines = ["To see the line that called it, record under detect_anomalies() as well."]
    else:
        lines = [str(origin.site), *origin.inputs]
    return "\n  ".join([headline, *lines, *details])


def _outline(values: Array) -> str:
    """`float64, shape (3,), from -1 to 2, 1 NaN`."""
    parts = [describe(values)]
    if values.dtype.kind not in "biu" and not is_inexact(values.dtype):
        return parts[0]
    finite = np.isfinite(values)
    usual = values if finite.all() else values[finite]
    if usual.size:
        label, usual = ("modulus ", abs(usual)) if usual.dtype.kind == "c" else ("", usual)
        low, high = float(usual.min()), float(usual.max())
        parts.append(
            label + (f"equal to {low:.6g}" if low == high else f"from {low:.6g} to {high:.6g}")
        )
    if usual.size < values.size:
        nans = np.count_nonzero(np.isnan(values))
        counts = {"NaN": nans, "infinite": values.size - usual.size - nans}
        parts += [f"{count} {kind}" for kind, count in counts.items() if count]
    return ", ".join(parts)
