"""A minimum as the root of its Karush-Kuhn-Tucker conditions.

Near a solution, the bounds and constraints that are active hold as equations and the others do not
matter. The unknowns are then `x` and a Lagrange multiplier for each active one. Solvers do not say
which those are, and interior methods stop short of them, so the active set is guessed from the
distances and the guess is then proved by solving the conditions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from tape.core.modes.pauses import no_recording
from tape.core.tensor import wrap
from tape.errors import NoGradientError, TapeError
from tape.ops.arrays import as_tensor, asarray
from tape.ops.dispatch import Function
from tape.scipy._black_box import gives_tracked, plain
from tape.scipy._equations import check_near, polish, refuse_unconverged
from tape.transforms.jacobians import jacobian
from tape.transforms.reverse import grad
from tape.transforms.roots import follow_root

_DISTANCES = (1e-9, 1e-6, 1e-4, 1e-2)
"""How near a limit must be to count as active, in the order in which they are tried."""


class Constraint(NamedTuple):
    """`lower <= function(x) <= upper`. With no function, these are bounds on `x` itself."""

    function: Function | None
    lower: Any
    upper: Any

    def values(self, x: Any) -> Any:
        return np.ravel(asarray(x if self.function is None else self.function(x)))


def bounds_of(bounds: Any) -> list[Constraint]:
    """From a `Bounds`, or from pairs in which None is no limit."""
    if bounds is None or (not hasattr(bounds, "lb") and not len(bounds)):
        return []
    if hasattr(bounds, "lb"):
        return [Constraint(None, bounds.lb, bounds.ub)]
    lower = [np.squeeze(-np.inf if low is None else low) for low, _ in bounds]
    return [Constraint(None, lower, [np.squeeze(np.inf if up is None else up) for _, up in bounds])]


def constraints_of(constraints: Any) -> list[Constraint]:
    """From any of the forms that `minimize` takes."""
    if constraints is None:
        return []
    if isinstance(constraints, dict):
        function, args = constraints["fun"], constraints.get("args", ())
        upper = 0 if constraints["type"].lower() == "eq" else np.inf
        return [Constraint(lambda x: function(x, *args), 0, upper)]
    if isinstance(constraints, scipy.optimize.LinearConstraint):
        return [Constraint(lambda x: constraints.A @ x, constraints.lb, constraints.ub)]
    if hasattr(constraints, "lb"):
        return [Constraint(getattr(constraints, "fun", None), constraints.lb, constraints.ub)]
    return [each for constraint in constraints for each in constraints_of(constraint)]


class _Gaps:
    """All the finite limits as one vector function, which is non-negative where they hold."""

    def __init__(self, constraints: Sequence[Constraint], x: Any) -> None:
        self.parts: list[tuple[Constraint, Any, Any, Any]] = []
        equalities, scales = [np.zeros(0, bool)], [np.zeros(0)]
        for constraint in constraints:
            with no_recording():
                shape = constraint.values(x.copy()).shape
            both = np.concatenate([np.broadcast_to(asarray(v), shape) for v in constraint[1:]])
            lower, upper = np.split(limits := plain(both).astype(float), 2)
            equal = np.tile(lower == upper, 2)
            signs = np.repeat([1.0, -1.0], len(lower))
            (kept,) = np.nonzero(np.isfinite(limits) & ~(equal & (signs < 0)))
            self.parts.append((constraint, kept % len(lower), signs[kept], both[kept]))
            equalities.append(equal[kept])
            scales.append(1 + np.abs(limits[kept]))
        self.equalities, self.scales = np.concatenate(equalities), np.concatenate(scales)

    def __call__(self, x: Any) -> Any:
        gaps = [signs * (c.values(x)[at] - limits) for c, at, signs, limits in self.parts]
        return np.concatenate([np.zeros(0), *gaps])

    def active_sets(self, x: Any, slope: Any) -> Iterator[tuple[Any, Any]]:
        """Guesses at the active limits, each with estimates of their multipliers."""
        distances, tried = plain(self(x.copy())) / self.scales, set()
        for distance in _DISTANCES:
            (near,) = np.nonzero(self.equalities | (distances <= distance))
            if near.tobytes() not in tried:
                tried.add(near.tobytes())
                chosen, multipliers = self._pressed(x, slope, near)
                yield near[chosen], multipliers[chosen]

    def _pressed(self, x: Any, slope: Any, near: Any) -> tuple[Any, Any]:
        """An independent set of those `near` limits that hold `x` back, and the multipliers."""
        equal = self.equalities[near]
        if not len(near):
            return equal, np.zeros(0)
        if len(self.parts) == 1 and self.parts[0][0].function is None:
            _, at, signs, _ = self.parts[0]
            multipliers = signs[near] * slope[at[near]]
            return equal | (multipliers > 0), multipliers
        normals = plain(jacobian(lambda x: self(x)[near], mode="reverse")(x))
        # Non-negative least squares uses independent columns, even at a degenerate vertex.
        weights, _ = scipy.optimize.nnls(np.concatenate([normals, -normals[equal]]).T, slope)
        multipliers = weights[: len(near)]
        multipliers[equal] -= weights[len(near) :]
        forces = np.abs(multipliers) * np.linalg.norm(normals, axis=1)
        chosen = forces > 1e-12 * np.linalg.norm(slope)
        for k in np.flatnonzero(equal & ~chosen):
            chosen[k] = True
            chosen[k] = np.linalg.matrix_rank(normals[chosen]) == chosen.sum()
        return chosen, multipliers


def minimum(
    caller: str,
    objective: Function,
    found: Any,
    success: bool | None,
    constraints: Sequence[Constraint] = (),
) -> Any:
    """The minimum at what a solver `found`, as a vector with its derivatives.

    It is None if the problem holds no tracked value.
    """
    start = np.array(found, float).ravel()

    def everything() -> Any:
        return objective(start.copy()), [(c.values(start.copy()), *c[1:]) for c in constraints]

    if not gives_tracked(everything):
        return None
    n, gaps = len(start), _Gaps(constraints, start)

    def scalar(x: Any) -> Any:
        return as_tensor(asarray(objective(x.copy()))).reshape(())

    def conditions(active: Any) -> Function:
        if not len(active):
            return grad(scalar)
        return grad(lambda z: scalar(z[:n]) - z[n:] @ gaps(z[:n])[active])

    failure: TapeError | None = None
    with no_recording():
        for active, multipliers in gaps.active_sets(start, plain(grad(scalar)(start))):
            try:
                root, matrix = polish(caller, conditions(active), np.r_[start, multipliers])
                x, multipliers = np.split(root.numpy(), [n])
                check_near(caller, start, x, success)
                pulls = multipliers[~gaps.equalities[active]]
                if np.any(plain(gaps(wrap(x))) < -1e-9 * gaps.scales) or np.any(pulls < -1e-9):
                    refuse_unconverged(caller)
                break
            except NoGradientError:
                raise
            except TapeError as error:
                failure = error
        else:
            assert failure is not None
            raise failure
    return follow_root(conditions(active), root, matrix.solve)[:n]
