"""Whether a check that passed could have failed."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from tape.testing._differences import Line, noise
from tape.testing._judge import directions
from tape.testing._problem import Problem, Vector

_LARGE = 1e5
"""A smaller result that hardly changes is taken to be flat, as `tanh` is far from zero."""


def warn_if_powerless(problem: Problem, titles: Sequence[str]) -> None:
    """Warn the checker's caller of each argument for which a wrong rule would have passed."""
    reasons = {
        leaf: "all of it is NaN"
        for leaf, part in enumerate(problem.inputs.parts)
        if problem.x[part].size and np.isnan(problem.x[part]).all()
    }
    if np.abs(problem.y).max(initial=0) > _LARGE:
        with np.errstate(all="ignore"):
            for direction in directions(problem, np.random.default_rng(0)):
                if _is_drowned(problem, direction):
                    reasons[problem.inputs.leaf_at(int(np.flatnonzero(direction)[0]))] = (
                        "the result is so much larger than its change that rounding hides the "
                        "slope. Leave large constant terms out of the function"
                    )
    for leaf, reason in reasons.items():
        warnings.warn(
            f"The check has no power for {titles[leaf]}, so a wrong derivative may pass: {reason}.",
            RuntimeWarning,
            stacklevel=3,
        )


def _is_drowned(problem: Problem, direction: Vector) -> bool:
    """Whether rounding swamps an element of the result that moves, or is claimed to."""
    if not direction.any():
        return False
    changes, swamped = Line(problem, direction).long_step()
    swamped &= np.abs(problem.y) > _LARGE
    if not swamped.any():
        return False
    weights = noise(np.random.default_rng(0), len(swamped)) * swamped
    claim = problem.claims_at(problem.x)[0]
    return bool(changes[swamped].any() or claim.terms(weights, direction).any())
