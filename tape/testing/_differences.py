"""Finite differences that choose their own step, and know their own error.

Note [Steps]
Each element moves in proportion to its size, by a number of few bits times a power of two, so that
the moved point is exact. One central difference settles most checks. Where it does not, steps a
factor of four apart are tried, and neighbours are combined by Richardson's extrapolation. What
neighbouring results disagree by, times the step, measures the noise in the function; that only
grows with the step, so no plateau among steps that are far too long can pass for the answer. Each
element of the result takes the step at which its error is least.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape.testing._problem import EPSILON, Problem, Space, Vector

TOLERANCE = 1e-6
"""The relative error that a derivative in double precision may have."""

_FIRST, _FINEST, _COARSEST, _FARTHEST = -16, -42, -6, 120  # steps, as powers of two
_SMALL = 2.0**-4
"""Points nearer to zero than this may need steps that are larger than they are."""
_BAND, _MOST_BANDS = 2.0**-10, 5


def noise(rng: np.random.Generator, size: int) -> Vector:
    """Random numbers of eight bits and either sign, none of them small."""
    draws = rng.integers(-128, 128, size) + 0.5
    return np.trunc(draws + np.copysign(128, draws)) / 256  # type: ignore[no-any-return]


def scales(space: Space, x: Vector) -> Vector:
    """A power of two near each element's size. Zeros take that of their array, or else 1."""
    sizes = np.abs(x)
    for like, part in zip(space.likes, space.parts, strict=True):
        if like.dtype.kind == "c":
            sizes[part] = np.repeat(np.abs(x[part].view(complex)), 2)
        if not sizes[part].all():
            sizes[part][sizes[part] == 0] = min(np.fmax.reduce(sizes[part]), 1) or 1
    return np.where(np.isfinite(sizes), np.ldexp(0.5, np.frexp(sizes)[1]), 0)


def residues(gradient: Vector, sizes: Vector) -> Vector:
    """A bound on each element of a gradient that is only rounding beside the others; else 0.

    Such an element can vary smoothly, and its own derivative is then rounding of another size.
    """
    effects = np.nan_to_num(abs(gradient) * sizes, posinf=0)
    rounding = 8 * EPSILON * effects.max(initial=0)
    only_rounding = (sizes > 0) & (effects < rounding)
    bounds: Vector = np.divide(rounding, sizes, np.zeros_like(sizes), where=only_rounding)
    return bounds


def bands(direction: Vector) -> Iterator[Vector]:
    """A direction, and then its far smaller elements by themselves, lest the others drown them."""
    for _ in range(_MOST_BANDS):
        sizes = np.abs(direction)
        if not (largest := sizes.max(initial=0)):
            return
        yield direction
        direction = np.where(sizes < _BAND * largest, direction, 0)


@dataclass
class Estimate:
    """The derivative along a line, for each element of the result."""

    slope: Vector
    error: Vector
    step: Any
    """The one that each element took."""
    tolerance: Any
    noise: Any = 0.0
    """How much its value wobbles from one point to the next."""
    kink: Any = False
    """Whether the slopes on its two sides differ."""

    def slack(self) -> Vector:
        """How far from `slope` a right rule may be. Its own rounding comes from all elements."""
        sizes = np.abs(self.slope)
        slack: Vector = self.tolerance * sizes + self.error + TOLERANCE**2 * sizes.max(initial=0)
        return slack

    def is_resolved(self) -> Any:
        return self.error <= 10 * self.tolerance * np.abs(self.slope)


class Line:
    """A problem's function along one direction."""

    def __init__(self, problem: Problem, direction: Vector) -> None:
        self.problem, self.direction = problem, direction
        self.reach = float(np.abs(direction).max())
        self._rounding = 8 * problem.outputs.epsilon
        self._tolerance = np.maximum(TOLERANCE, 4 * self._rounding)
        self._values: dict[int, tuple[Vector, Vector]] = {}

    def sides(self, power: int) -> tuple[Vector, Vector]:
        if power not in self._values:
            x, move = self.problem.x, self.direction * 2.0**power
            self._values[power] = self.problem.at(x + move), self.problem.at(x - move)
        return self._values[power]

    def trials(self) -> Iterator[Estimate]:
        """Cheap estimates, each of which is yielded only if a wrong rule could not hide in it."""
        ahead, behind = self.sides(_FIRST)
        step = 2.0**_FIRST
        error = self._rounding * np.maximum(abs(ahead), abs(behind)) / step
        first = Estimate((ahead - behind) / (2 * step), error, step, self._tolerance)
        if self._is_sharp(first):
            yield first
        for powers in range(_FIRST, _FIRST + 7, 2), range(_FIRST - 6, _COARSEST + 1, 2):
            if self._is_sharp(estimate := self._extrapolate(powers)[0]):
                yield estimate

    def _is_sharp(self, estimate: Estimate) -> bool:
        if not np.isfinite(estimate.error).all():
            return False
        resolved, still = estimate.is_resolved(), estimate.slope == 0
        if self.reach < _SMALL:
            return bool((resolved | (still & (self.problem.y == 0))).all() and not still.all())
        sizes, error = np.abs(estimate.slope), estimate.error
        negligible = error <= TOLERANCE * sizes[resolved].max(initial=0)
        only_rounding = (sizes <= 4 * error) & (error <= 1e-9)
        return bool((resolved | still | negligible | only_rounding).all())

    def best(self) -> list[Estimate]:
        """From all steps. There are two if the function is flat for the shortest steps only: that
        may be the truth, or may be rounding, and nothing in its values tells which."""
        return self._extrapolate(range(_FINEST, self._longest() + 1, 2))

    def long_step(self) -> tuple[Vector, Any]:
        """How far each element moves over a long step, and whether its rounding is large beside
        the farthest move: in double precision, if it is about a billion times that slope."""
        y = self.problem.y
        ahead, behind = self.sides(self._longest() - 2)
        changes = np.fmax(abs(ahead - y), abs(behind - y))
        return changes, self._rounding * abs(y) > 30 * self._tolerance * np.fmax.reduce(changes)

    def _longest(self) -> int:
        return max(_COARSEST, min(int(np.log2(_SMALL) - np.log2(self.reach)), _FARTHEST))

    def coarse(self) -> Estimate:
        """From long steps only. Rounding can hide one term of a sum from all the short ones."""
        return self._extrapolate(range(_FIRST, _COARSEST + 1, 2))[0]

    def _extrapolate(self, powers: Sequence[int]) -> list[Estimate]:
        """See Note [Steps]. The first axis of each array is the step, from short to long."""
        ahead, behind = map(np.array, zip(*map(self.sides, powers), strict=True))
        steps, y = np.ldexp(1.0, np.array(powers))[:, None], self.problem.y
        central, bend = (ahead - behind) / (2 * steps), ((ahead - y) + (behind - y)) / steps
        slopes = central[:-1] + (central[:-1] - central[1:]) / 15
        steps, count = steps[:-2], len(powers) - 2
        wobble = np.fmax.accumulate(np.abs(np.diff(slopes, axis=0)) * steps)
        wobble[0] = wobble[1]  # one difference could be small by chance
        rounding = self._rounding * np.maximum(abs(ahead), abs(behind))[:count]
        errors = (4 * wobble + rounding) / steps
        errors[~np.isfinite(errors + slopes[:-1] + slopes[1:])] = np.inf
        # A smooth function's bend shrinks with the step, and that of noise grows.
        steady = np.abs(np.diff(bend, axis=0))[:count] < 0.25 * np.abs(bend[:count])
        kinks = np.logical_or.accumulate(steady & (np.abs(bend[:count]) > 10 * errors))

        def least(errors: Any) -> Estimate:
            at = errors.argmin(0), np.arange(len(y))
            slope = np.where(np.isfinite(errors[at]), slopes[at], 0)
            error, step = errors[at], steps[at[0], 0]
            # Where terms cancel, a rule leaves rounding too, which longer steps do not shrink.
            error *= np.where(abs(slope) <= 4 * error, np.maximum(step / 2.0**_COARSEST, 1), 1)
            # Nor can a rule be surer of the slope than of the point at which it is taken.
            error += 64 * EPSILON * np.nan_to_num(abs(bend[at]) / step, posinf=0)
            return Estimate(slope, error, step, self._tolerance, wobble[at], kinks[at])

        still = np.logical_and.accumulate((ahead == y) & (behind == y))
        flat = still[:count] & ~still[count - 1]
        moving = least(np.where(flat, np.inf, errors))
        may_be_flat = still[powers.index(_FIRST)] | moving.kink | ~self._is_clear(moving)
        if not (flat & may_be_flat).any():
            return [moving]
        return [moving, least(np.where(flat & ~may_be_flat, np.inf, errors))]

    @staticmethod
    def _is_clear(estimate: Estimate) -> Any:
        return estimate.error <= 0.01 * np.abs(estimate.slope)

    def is_rough(self, estimate: Estimate) -> bool:
        """Whether noise or jumps, too large to be rounding, leave the slope in doubt."""
        x, y = self.problem.x, self.problem.y
        if np.abs(y).max() <= 30 * estimate.noise.max() <= TOLERANCE:
            return False  # it is zero, but for rounding
        size = max(1, np.abs(x[self.direction != 0]).max(), np.abs(y).max(initial=0))
        beyond_rounding = estimate.noise > 2500 * self._rounding * size
        doubt = estimate.error[beyond_rounding].max(initial=0)
        return bool(doubt > 0.01 * np.abs(estimate.slope).max(initial=0))


class Balance:
    """Weights under which each element of a result counts alike, and a verdict on their sum."""

    def __init__(self, line: Line, estimate: Estimate, signs: Vector) -> None:
        slack = estimate.slack() + line.problem.residue
        slack[slack == 0] = slack.max(initial=0) or TOLERANCE**2 * line.reach
        least = slack.min(initial=np.inf)
        self.weights = signs * (least / slack)
        self.measured = float(self.weights @ estimate.slope)
        self.allowed = 2 * least * float(np.sqrt(signs @ signs))

    def accept(self, terms: Vector) -> bool:
        allowed = self.allowed + 64 * EPSILON * np.abs(terms).sum()
        return bool(abs(terms.sum() - self.measured) <= allowed < np.inf)
