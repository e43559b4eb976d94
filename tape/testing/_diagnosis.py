"""What to tell the user of a fault: the worst element, both values, and the likely cause."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.testing._differences import Balance, Line, noise
from tape.testing._judge import Fault, Verdict
from tape.testing._problem import Vector

_MOST_SCANNED = 32


def report(fault: Fault, subject: str, titles: Sequence[str]) -> list[str]:
    """A headline about `subject`, which names a derivative, and the evidence for it."""
    problem = fault.line.problem
    inputs, outputs = problem.inputs, problem.outputs
    place = _worst_input(fault) if fault.verdict in (Verdict.WRONG, Verdict.KINK) else None
    leaf = inputs.leaf_at(int(np.flatnonzero(fault.line.direction)[0]) if place is None else place)
    subject = f"{subject} with respect to {titles[leaf]}"
    if fault.verdict is Verdict.EDGE:
        bad = ~np.isfinite(problem.y)
        where = "at" if bad.any() else "just beside"
        element = outputs.element_at(int(np.argmax(bad if bad.any() else fault.estimate.error)))
        return [
            f"{subject} cannot be checked: {element} is not finite {where} this point.",
            "Check at a point inside the function's domain.",
        ]
    if place is None:
        varies = not np.array_equal(problem.at(problem.x), problem.y)
        level = np.max(fault.estimate.noise)
        return [
            f"{subject} cannot be checked: the function is noisy, by about {level:.1g}.",
            "Two calls gave different results. Seed its random numbers inside the function."
            if varies
            else "Tighten any solver's tolerance, and avoid rounding and low precision in it.",
        ]
    unit = _only(fault.line.direction, [place])
    length, line = unit[place], Line(problem, unit)
    estimate = line.best()[-1]
    slack = estimate.slack() + np.finfo(float).tiny

    def gap(rows: Any) -> float:
        weights = _only(fault.signs, rows)
        found = abs(fault.claim.terms(weights, unit).sum() - weights @ estimate.slope)
        return _standing_out(float(found / abs(weights).max()), slack[rows].sum())

    row = _worst(np.arange(outputs.size), gap)
    claimed = fault.claim.terms(_only(np.ones(outputs.size), [row]), unit).sum() / length + 0
    element = f"d {outputs.element_at(row)} / d {inputs.element_at(place)} is {claimed:.9g}"
    if fault.verdict is Verdict.KINK:
        step, (ahead, behind) = 2.0**-30 * length, line.sides(-30)
        slopes = (problem.y - behind)[row] / step, (ahead - problem.y)[row] / step
        left, right = slopes if length > 0 else slopes[::-1]
        return [
            f"{subject} cannot be checked: the function has a kink or a jump at this point.",
            f"{element}. The slope is {left + 0:.6g} from below and {right + 0:.6g} from above.",
            "Check at a point a little way off.",
        ]
    measured, error = estimate.slope[row] / length + 0, estimate.error[row] / abs(length)
    return [
        f"{subject} is wrong.",
        f"Worst element: {element}, but finite differences give {measured:.9g} (+/- {error:.0e}).",
    ]


def _worst_input(fault: Fault) -> int:
    problem, direction = fault.line.problem, fault.line.direction
    balance = Balance(fault.line, fault.estimate, fault.signs)
    weights = balance.weights

    def gap(places: Any) -> float:
        part = _only(direction, places)
        if fault.verdict is Verdict.KINK:
            ahead, behind = Line(problem, part).sides(-24)
            return float(np.abs(weights) @ np.abs(ahead + behind - 2 * problem.y))
        found = abs(fault.claim.terms(weights, part).sum() - _measure(fault, weights, part))
        size = abs(part).max()
        return _standing_out(found / size, balance.allowed / size / 4)

    return _worst(np.flatnonzero(direction), gap)


def _standing_out(gap: float, allowed: float) -> float:
    """A score that puts any gap beyond what is allowed above every gap within it."""
    return gap if not gap <= allowed else -allowed / (gap + np.finfo(float).tiny)


def _worst(places: Any, score: Callable[[Any], float]) -> int:
    """Halving finds it in logarithmic time. NaN is worse than any number."""
    while len(places) > 1:
        parts = np.array_split(places, len(places) if len(places) <= _MOST_SCANNED else 2)
        places = parts[int(np.argmax([score(part) for part in parts]))]
    return int(places[0])


def _only(vector: Vector, places: Any) -> Vector:
    part = np.zeros_like(vector)
    part[places] = vector[places]
    return part


def _measure(fault: Fault, weights: Vector, direction: Vector) -> float:
    """`weights @ J @ direction`, at a step that suited the direction in which the fault showed."""
    steps = np.sort(fault.estimate.step[fault.estimate.slope != 0])
    power = int(np.log2(steps[len(steps) // 2])) if len(steps) else -16
    line = Line(fault.line.problem, direction)
    near, far = (np.subtract(*line.sides(p)) / 2.0 ** (p + 1) for p in (power, power + 1))
    return float(weights @ (near + (near - far) / 3))


def hint(fault: Fault) -> str | None:
    """A usual mistake that would explain the claim, tried on a few more random directions."""
    problem, rng = fault.line.problem, np.random.default_rng(1)
    inputs, outputs = problem.inputs, problem.outputs
    moves = np.ldexp(np.abs(np.sign(fault.line.direction)), np.frexp(fault.line.direction)[1])
    trials = [(noise(rng, outputs.size), noise(rng, inputs.size) * moves) for _ in range(4)]
    claimed = np.array([fault.claim.terms(w, v).sum() for w, v in trials])
    if not np.isfinite(claimed).all():
        return "It is not finite. Run it under tape.detect_anomalies() to see what makes it so."
    if not claimed.any():
        return "It is zero: the gradient is dropped, or is None."

    def factor(change: Callable[[Vector, Vector], tuple[Vector, Vector]]) -> float | None:
        changed = [change(w, v) for w, v in trials]
        measured = np.array([_measure(fault, w, v) if v.any() else 0 for w, v in changed])
        ratio = (claimed @ measured) / (measured @ measured)
        fits = np.abs(claimed - ratio * measured).max() <= 1e-5 * np.abs(claimed).max()
        return float(ratio) if fits else None

    if (ratio := factor(lambda w, v: (w, v))) is not None:
        if abs(ratio - 1) < 1e-5:  # the fault is in elements too small to count here
            return None
        flipped = abs(ratio + 1) < 1e-5
        if not flipped and outputs.size == np.count_nonzero(moves) == 1:  # any slip is a factor
            return f"It is {ratio:.6g} times the true derivative at this point."
        cause = "its sign is flipped" if flipped else "look for a constant factor"
        return f"It is {ratio:.6g} times the true derivative throughout: {cause}."

    def turned(a: Any) -> Any:
        return a.mT if a.ndim > 1 and a.shape[-1] == a.shape[-2] else a

    def swapped(w: Vector, v: Vector) -> tuple[Vector, Vector]:
        part = inputs.parts[inputs.leaf_at(int(np.flatnonzero(v)[0]))]
        if len(v[part]) != len(w):
            return w, v
        other = np.zeros_like(v)
        other[part] = w * (size := np.abs(v).max())
        return v[part] / size, other

    for function, text in (np.conj, _CONJUGATE), (turned, _TRANSPOSE):
        changes: list[Callable[[Vector, Vector], tuple[Vector, Vector]]] = [
            lambda w, v, f=function: (outputs.mapped(f, w), inputs.mapped(f, v)),  # type: ignore[misc]
            lambda w, v, f=function: (w, inputs.mapped(f, v)),  # type: ignore[misc]
            lambda w, v, f=function: (outputs.mapped(f, w), v),  # type: ignore[misc]
        ]
        if any(map(factor, changes + [swapped] * (function is turned))):
            return text
    return None


_CONJUGATE = (
    "A conjugate is missing or extra. The gradient is dL/dRe + i dL/dIm, so the pullback of a "
    "holomorphic function is dy * conj(f'(x))."
)
_TRANSPOSE = (
    "It matches with a transpose: a matrix in the rule, or the result, is the wrong way round."
)
