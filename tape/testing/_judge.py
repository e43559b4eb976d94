"""Whether claims hold, and if not, whether the rule or the function is to blame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from tape.testing._differences import Balance, Estimate, Line, bands, noise, scales
from tape.testing._problem import Claim, Problem, Vector

_MOST_GROUPS = 8
_NEARBY = 2.0**-10


class Verdict(Enum):
    WRONG = auto()
    KINK = auto()
    """Or a jump. The claims hold nearby."""
    NOISY = auto()
    EDGE = auto()
    """The function is not finite at the point, or on one side of it."""


@dataclass(frozen=True)
class Fault:
    verdict: Verdict
    line: Line
    estimate: Estimate
    claim: Claim
    signs: Vector


def find_fault(problem: Problem, rng: np.random.Generator) -> Fault | None:
    """The first claim that cannot be confirmed."""
    fault = _first_doubt(problem, rng)
    if fault is None or fault.verdict in (Verdict.WRONG, Verdict.EDGE):
        return fault
    move = _NEARBY * noise(rng, len(problem.x)) * scales(problem.inputs, problem.x)
    nearby = problem.moved_to(problem.x + move)
    if not np.isfinite(nearby.y).all():
        return fault
    again = _first_doubt(nearby, rng)
    if again is None:
        return replace(fault, verdict=Verdict.KINK)
    return again if again.verdict is Verdict.WRONG else fault


def directions(problem: Problem, rng: np.random.Generator) -> Iterator[Vector]:
    """Each array is varied by itself, or with its neighbours if there are many."""
    starts = problem.inputs.starts
    everything = noise(rng, len(problem.x)) * scales(problem.inputs, problem.x)
    bounds = [*starts[: -1 : -(-(len(starts) - 1) // _MOST_GROUPS)], starts[-1]]

    def alone(start: int, stop: int) -> Vector:
        direction = np.zeros_like(everything)
        direction[start:stop] = everything[start:stop]
        return direction

    return map(alone, bounds, bounds[1:])


def _first_doubt(problem: Problem, rng: np.random.Generator) -> Fault | None:
    claims, groups = problem.claims_at(problem.x), directions(problem, rng)
    signs = noise(rng, len(problem.y))
    for group in groups if signs.size else ():
        for direction in bands(group):
            if fault := _along(Line(problem, direction), claims, signs):
                return fault
    return None


def _along(line: Line, claims: Sequence[Claim], signs: Vector) -> Fault | None:
    def unconfirmed(estimate: Estimate) -> list[Claim]:
        balance = Balance(line, estimate, signs)
        return [c for c in claims if not balance.accept(c.terms(balance.weights, line.direction))]

    for estimate in line.trials():
        if not (claims := unconfirmed(estimate)):
            return None
    estimates, first = line.best(), claims[0]
    usable = [
        e for e in estimates if np.isfinite(e.error).all() and np.isfinite(line.problem.y).all()
    ]
    if not usable:
        return Fault(Verdict.EDGE, line, estimates[0], first, signs)
    clear = [estimate for estimate in usable if not line.is_rough(estimate)]
    for estimate in clear:
        if not (claims := unconfirmed(estimate)):
            return None
    if clear:
        coarse = line.coarse()
        if np.isfinite(coarse.error).all() and not unconfirmed(coarse):
            if not np.allclose(coarse.slope, clear[0].slope, 0, 10 * coarse.slack()):
                rough = line.is_rough(coarse)
                return Fault(Verdict.NOISY, line, coarse, first, signs) if rough else None
        verdict = Verdict.KINK if clear[-1].kink.any() else Verdict.WRONG
        return Fault(verdict, line, clear[-1], claims[0], signs)
    if claims := unconfirmed(usable[0]):  # it is off by even more than the noise
        return Fault(Verdict.WRONG, line, usable[0], claims[0], signs)
    return Fault(Verdict.NOISY, line, usable[0], first, signs)
