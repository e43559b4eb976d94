"""Discrete results of tracked values, such as comparisons, which no derivative passes through.

Note [Bisection]
A bisection learns about its parameters only through comparisons, so its result has the derivative
of its first bracket, usually zero. That is true of the code, but it is never what was meant.

Ordinary branches must not be taken for one, so a warning needs two pieces of evidence. The first is
cheap: at one place in the program, the gap between the two sides of a comparison shrinks
geometrically for many steps, and changes its sign. A damped oscillation or Newton's method can do
that too, but then the derivative of the gap shrinks along with it. So the second is that the
derivative has not kept up: the search is closing in on a point that moves without it.
"""

from __future__ import annotations

import dis
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np

from tape.core import recording
from tape.core.backward import backward
from tape.core.gradient_tape import GradientTape
from tape.core.modes.batched import all_examples, unbatched
from tape.core.table import hooks
from tape.core.tensor import Tensor, current
from tape.errors import TapeError

ORDERINGS = frozenset({"less", "less_equal", "greater", "greater_equal", "sign", "signbit"})

_NUMBERS = frozenset({float, int, np.float64, np.float32})
_FIRST_SAMPLE = 4  # the step of a run at which the gap is kept, to be compared with a later one
_HALVING_STEPS = 10  # enough steps, if each gap is at most about half of the last one of its sign
_SECTION_STEPS = 14  # enough steps to compare two trial points, as a golden section does
_OTHER_STEPS = 21
_MOST_CHECKS = 3  # each costs three backward passes
_MOST_RESTARTS, _REST = 32, 2000
_DEEPEST_CALL = 16
_EXPECTED: ContextVar[bool] = ContextVar("tape.searches_expected", default=False)


@contextmanager
def searches_expected() -> Iterator[None]:
    """A block in which a bisection is noted on its recorder, but is no cause for a warning."""
    token = _EXPECTED.set(True)
    try:
        yield
    finally:
        _EXPECTED.reset(token)


class Run:
    """The latest comparisons at one place in the program, for as long as their gaps shrink."""

    __slots__ = ("checks", "due", "flips", "gaps", "rest", "restarts", "samples", "size")

    def __init__(self) -> None:
        self.gaps: list[float] = []
        self.flips = self.checks = self.restarts = 0
        self.rest = 0  # how many comparisons are still to be skipped
        self.samples: list[Tensor] = []  # two early gaps, with their derivatives
        self.size = 0.0  # of the gaps at that time
        self.due = 0.0  # the size of the gaps below which the derivatives are compared

    def restart(self, gap: float) -> None:
        """A place where runs keep failing is an ordinary branch, and is looked at only seldom."""
        self.restarts += 1
        if self.restarts % _MOST_RESTARTS == 0:
            self.rest = _REST
        self.gaps, self.flips, self.samples = [] if self.rest else [gap], 0, []


def note_decision(name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    """An op that has no derivative has run on inputs that may be tracked."""
    if recorders := recording.frame().recorders:
        recorders[-1].decided(name, inputs, outputs)
        if name in ORDERINGS:
            x, y = inputs if len(inputs) == 2 else (inputs[0], 0)
            note_comparison(recorders[-1], x, y)


def note_comparison(recorder: recording.Recorder, x: Any, y: Any) -> None:
    """Look for a bisection in a comparison of `x` and `y`, on the user's line that is running."""
    caller, depth, runs = sys._getframe(2), 3, recorder.runs
    while (run := runs.get(place := id(caller.f_code) + caller.f_lasti)) is None:
        if not caller.f_globals.get("__name__", "").startswith("tape."):
            runs[place] = Run()
        elif caller.f_back is None or depth == _DEEPEST_CALL:
            return
        else:
            caller, depth = caller.f_back, depth + 1
    if run.rest:
        run.rest -= 1
        return
    gap, gaps = _last_element(x) - _last_element(y), run.gaps
    if len(gaps) > 1 and not abs(gap) < 0.7 * max(map(abs, gaps[-4:])):
        run.restart(gap)
        return
    if gap == 0:
        run.flips += 2  # after an exact hit, a bisection stays on one side
    elif gaps and gap * gaps[-1] < 0:
        run.flips += 1
    gaps.append(gap)
    if len(gaps) >= _FIRST_SAMPLE and run.flips and _is_bisection(run, x, y, caller):
        _report(recorder, depth)


def _last_element(x: Any) -> float:
    """An element that is compared with the other operand's last, however the two broadcast."""
    data = x._array if isinstance(x, Tensor) else x
    if type(data) in _NUMBERS:
        return float(data)
    data = unbatched(data)
    if isinstance(data, np.ndarray | np.generic) and data.size and data.dtype.kind in "fiu":
        return float(data.item(-1))
    return np.nan


def _is_bisection(run: Run, x: Any, y: Any, caller: FrameType) -> bool:
    """See Note [Bisection]."""
    gaps = run.gaps
    if run.checks == _MOST_CHECKS:
        run.restart(gaps[-1])
        return False
    size = max(map(abs, gaps[-3:]))
    if len(run.samples) < 2:
        run.samples.append(_difference(x, y))
        run.size, run.due = size, size / 12
        return False
    earlier_size = run.size
    if len(gaps) < _HALVING_STEPS or run.flips < 2 or not 0 < size < run.due:
        return False
    both_move = all(isinstance(z, Tensor) and z._tags for z in (x, y))
    steps = _SECTION_STEPS if both_move else _OTHER_STEPS
    if not (_halves(gaps) or (len(gaps) >= steps and size < earlier_size / 300)):
        return False
    run.checks, run.due = run.checks + 1, size / 30
    if _searches_a_table(caller):
        return False
    before, now = max(map(_slope, run.samples)), _slope(_difference(x, y))
    # A gap that is quadratic in the error, as at a minimum, has a slope that shrinks as its root.
    if not (before > 0 and now / before > min(3 * (size / earlier_size) ** 0.75, 0.4)):
        return False
    run.checks = _MOST_CHECKS
    return True


def _halves(gaps: Sequence[float]) -> bool:
    """Whether the latest gaps on each side of zero shrink as those of a bisection do."""
    latest = gaps[-_HALVING_STEPS:]
    sides = [gap for gap in latest if gap > 0], [-gap for gap in latest if gap < 0]
    return all(side[k] < 0.65 * side[k - 1] for side in sides for k in range(1, len(side)))


def _difference(x: Any, y: Any) -> Tensor:
    with np.errstate(all="ignore"):
        return np.ravel(x - y)[-1]  # type: ignore[no-any-return]


def _slope(gap: Tensor) -> float:
    """The size of a gap's derivative, for the innermost recorder that tracks it."""
    recorder = next((r for r in recording.frame().recorders[::-1] if r.tracks(gap)), None)
    found: list[Any] = []
    if tangent := getattr(recorder, "tangents", {}).get(gap._id):
        found = [tangent.values]
    elif isinstance(recorder, GradientTape) and not recorder.exchanges:  # other ranks would wait
        with recording.inside(replace(recording.unrecorded(), inspector=None)):
            try:
                found = backward(recorder, [(gap, None)], list(recorder.leaves), consume=False)
            except TapeError:
                return 0.0
    arrays = [
        all_examples(current(g) if isinstance(g, Tensor) else g) for g in found if g is not None
    ]
    return max([float(np.max(np.abs(array), initial=0)) for array in arrays], default=0.0)


def _searches_a_table(caller: FrameType) -> bool:
    """Whether it halves whole numbers, or has the standard library do so. An index has no slope."""
    code = caller.f_code
    calls_numpy = not ORDERINGS.isdisjoint(code.co_names)
    steps = list(dis.get_instructions(code))
    running = [step for step in steps if step.offset <= caller.f_lasti][-1]
    if "CALL" in running.opname and not calls_numpy:
        return True
    return any(step.opname == "BINARY_OP" and step.argrepr in ("//", ">>") for step in steps)


def _report(recorder: recording.Recorder, stacklevel: int) -> None:
    recorder.has_searched = True
    if not _EXPECTED.get():
        warnings.warn(
            "This comparison of tracked values looks like a bisection or a similar search. No "
            "derivative passes through comparisons, so the slope of its result is 0, or that of "
            "the first bracket. Use tape.find_root(f, x0, *params, solver=...), with the slope as "
            "f for a minimum. If the result needs no derivative, search under tape.no_recording().",
            RuntimeWarning,
            stacklevel + 1,
        )


hooks.note_decision = note_decision
