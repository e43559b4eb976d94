"""The curvature of smooth functions of a length that is zero, such as `norm(x)**2` at the origin.

Note [Cusps]
A length r, from `abs`, `hypot`, `norm` or `std`, has no derivative where it is zero, and its rule
gives 0. That is right for the slope of a smooth function f(r), but the chain rule then gives it a
curvature of 0 too. Its square s is smooth, though, and near zero f(r) = f(0) + f''(0) s / 2.

So when second derivatives can be asked for, and a length has a zero, two tangents follow it through
the program. `unit` starts as 1 at the zeros. `square` starts as s there, whose value is zero but
which the recorders track. Each op then gets half its second derivative along the two added to its
result. That changes no value and no slope, and supplies the missing curvature. The tangents are
dropped as soon as `unit` vanishes, as it does in a square.

The series' next term shows in a fourth derivative, so that raises, unless f is just the square.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tape.core import recording
from tape.core.modes import tangents
from tape.core.modes.batched import Batched, unbatched
from tape.core.modes.forward import Accumulator
from tape.core.mutation import storage
from tape.core.op import Kind, Op
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, current, exchange_identity, is_inexact, wrap
from tape.core.vspace import Dense, VSpace
from tape.errors import NoGradientError

_BUSY: ContextVar[bool] = ContextVar("tape.cusps", default=False)
"""Whether the op that is running is part of this module's own arithmetic."""


def may_need_curvature(frame: recording.Frame) -> bool:
    recorders = frame.recorders
    return len(recorders) > 1 or any(getattr(r, "sees_own_backward", False) for r in recorders)


def note_length(length: Tensor, parts: Sequence[Any] = (), square: Any = None) -> None:
    """Follow the zeros of a length, given its `square` or the `parts` whose squares sum to that."""
    frame = recording.frame()
    if frame.trace is not None and frame.trace.avoids_cusp(length):
        return
    if _BUSY.get() or not may_need_curvature(frame):
        return
    owner = next((r for r in frame.recorders[::-1] if r.tracks(length)), None)
    if owner is None:
        if type(data := length._array) is Batched and square is not None:
            with recording.inside(data.backend.outside()):
                note_length(data.batch, square=data.backend.unpack(square))
        return
    zeros: Any = np.equal(length, 0)
    if not _anywhere(zeros):
        return
    if square is None:
        square = sum(np.real(x * np.conjugate(x)) for x in [ops.keep(x, zeros) for x in parts])
    cusps = owner.cusps = owner.cusps or Cusps()
    cusps.unit.tangents[length._id] = Dense(zeros.astype(length.dtype))
    cusps.square.tangents[length._id] = Dense(ops.keep(square, zeros).astype(length.dtype))


def _anywhere(condition: Tensor) -> bool:
    return bool(np.any(wrap(unbatched(current(condition)))))


class Cusps:
    """The two tangents of Note [Cusps], for the values of one recorder."""

    def __init__(self) -> None:
        self.unit, self.square = Accumulator(), Accumulator()  # neither is ever opened

    def follow(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        """Take the tangents through an op that has been recorded, and correct its results."""
        if _BUSY.get() or not any(_tangents_of(self.unit, inputs)):
            return
        if op.kind not in (Kind.LINEAR, Kind.WRITE) and not _is_square(op, inputs):
            self._refuse_fourth_order(inputs)
        token = _BUSY.set(True)
        try:
            with np.errstate(all="ignore"):
                if op.kind in (Kind.LINEAR, Kind.WRITE):
                    for each in (self.unit, self.square):
                        each.push(op, _tangents_of(each, inputs), inputs, attrs, outputs)
                elif all(is_inexact(y.dtype) for y in outputs):
                    self._follow_curved(op, inputs, attrs, outputs)
        except NoGradientError:
            pass  # the op raises by itself if a derivative of this order is asked of it
        finally:
            _BUSY.reset(token)

    def _refuse_fourth_order(self, inputs: Sequence[Any]) -> None:
        recorders = recording.frame().recorders
        for x, unit in zip(inputs, _tangents_of(self.unit, inputs), strict=True):
            if unit and sum(r.tracks(x) for r in recorders) > 3 and _anywhere(unit.values != 0):
                raise NoGradientError(
                    "A fourth derivative was asked of a function of abs, hypot, norm or std where "
                    "that is 0. Write the function in terms of the sum of squares."
                )

    def _follow_curved(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        space, recorders = VSpace(recorded=True), recording.frame().recorders
        units, squares = _tangents_of(self.unit, inputs), _tangents_of(self.square, inputs)
        # Only a third derivative needs to know what the factors of `square` depend on.
        copy = hooks.alias if len(recorders) > 2 else storage.constant
        xs, ys = ([copy(x) if isinstance(x, Tensor) else x for x in v] for v in (inputs, outputs))
        new_units = [_finite(t) for t in tangents.push(space, op, units, xs, attrs, ys)]
        along_unit = Accumulator()
        with recording.opened(along_unit):
            for x, t in zip([*xs, *ys], [*units, *new_units], strict=True):
                if t is not None:
                    along_unit.watch(x, t.like(t.values))
            new_squares = [_finite(t) for t in tangents.push(space, op, squares, xs, attrs, ys)]
        for y, unit, square in zip(outputs, new_units, new_squares, strict=True):
            if unit is None or square is None:
                continue
            if curvature := _finite(along_unit.tangents.get(square.values._id)):
                corrected = y + 0.5 * curvature.values
                if type(y._array) is Batched:  # recorders outside the vmap follow its data
                    y._array = corrected._array
                exchange_identity(y, corrected)
            if _anywhere(unit.values != 0):
                self.unit.tangents[y._id], self.square.tangents[y._id] = unit, square


def _is_square(op: Op, inputs: Sequence[Any]) -> bool:
    if op.name == "power":
        return type(inputs[1]) in (int, float) and inputs[1] == 2
    return op.name == "square" or (op.name == "multiply" and inputs[0] is inputs[1])


def _tangents_of(accumulator: Accumulator, values: Sequence[Any]) -> list[Dense | None]:
    return [accumulator.tangents.get(x._id) if isinstance(x, Tensor) else None for x in values]


def _finite(t: Dense | None) -> Dense | None:
    """Where a function of a length has an infinite slope, it is left to the ordinary rules."""
    if t is None:
        return None
    values = VSpace(recorded=True).plain(t)
    values = values if isinstance(values, Tensor) else wrap(values)
    return Dense(ops.keep(values, np.isfinite(values)))


hooks.after.update(dict.fromkeys(["absolute", "fabs", "hypot"], note_length))
