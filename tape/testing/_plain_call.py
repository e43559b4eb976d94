"""The comparison of a function's value under a tape with its value on plain arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.backends import HOST
from tape.core.containers import nest
from tape.core.modes.inspection import on_host
from tape.testing._differences import noise
from tape.testing._problem import (
    EPSILON,
    Arguments,
    Function,
    Problem,
    Space,
    Vector,
    has_derivative,
)

_ADVICE = (
    "So the derivative is that of another function. Look for a test such as `type(x) is ...`, "
    "state that changes between calls, or an operand with arithmetic of its own."
)


def compare_with_plain_call(f: Function, arguments: Arguments, problem: Problem) -> list[str]:
    """The lines of a report if the two values differ by more than rounding, and otherwise none."""
    if set(problem.inputs.devices) != {HOST.name}:
        return []
    pairs = zip(arguments.varied, problem.inputs.on_host(problem.x), strict=True)
    values = [
        array.item() if type(arguments.leaves[i]) in (float, complex) else array
        for i, array in pairs
    ]
    try:
        with np.errstate(all="ignore"):
            result = f(*arguments.replaced(values))
    except Exception:  # it is written for Tensors alone, so there is no plain call
        return []
    plain: list[Any] = [on_host(y) for y in nest.leaves(result) if has_derivative(y)]
    outputs = problem.outputs
    if not plain:  # a branch that spells its constant as an int
        return []
    shapes, expected = ([y.shape for y in arrays] for arrays in (outputs.likes, plain))
    if shapes != expected:
        return [f"The result has shapes {shapes} under a tape, but {expected} without.", _ADVICE]
    if not _first_difference(problem, plain, np.zeros(outputs.size)):
        return []
    # A result may be all rounding. What a small change of the arguments does to it bounds that.
    nudge = EPSILON**0.5 * noise(np.random.default_rng(0), problem.inputs.size)
    with np.errstate(all="ignore"):
        change = np.nan_to_num(abs(problem.at(problem.x * (1 + nudge)) - problem.y))
        return _first_difference(problem, plain, 100 * (change + EPSILON))


def _first_difference(problem: Problem, plain: list[Any], slack: Vector) -> list[str]:
    outputs = problem.outputs
    pairs = zip(outputs.on_host(problem.y), plain, strict=True)
    for name, part, (ours, theirs) in zip(outputs.names, outputs.parts, pairs, strict=True):
        epsilon = np.max([*outputs.epsilon[part][:1], *Space([name], [theirs]).epsilon[:1], 0])
        size = np.max(abs(ours), initial=0, where=np.isfinite(ours))
        allowed = epsilon**0.5 * size + np.max(slack[part], initial=0)
        with np.errstate(all="ignore"):
            close = np.isclose(ours, theirs.astype(complex), 0, allowed, equal_nan=True)
        if not close.all():
            at = tuple(np.argwhere(~close)[0].tolist())
            where = f"{name}{list(at) or ''}"
            return [f"{where} is {ours[at]} under a tape, but {theirs[at]} without.", _ADVICE]
    return []
