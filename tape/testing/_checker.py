"""Derivatives against finite differences, along random directions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tape._forward import jvp
from tape._transforms import vjp
from tape.core import nest
from tape.core.recording import no_recording
from tape.core.tensor import Tensor
from tape.errors import TapeError, describe

Function = Callable[..., Any]

_STEPS = (1e-4, 1e-5, 1e-3, 1e-6)
"""Relative to each element. A right derivative need only match at one: others may cross a kink."""
_TOLERANCE = 1e-6
_MODES = ("reverse", "forward")


def check_gradients(f: Function, *args: Any, order: int = 1, modes: Sequence[str] = _MODES) -> None:
    """Raise AssertionError unless the derivatives of `f` at `args` match finite differences.

    Every float or complex value in the nests `args` is varied, in double precision.

    Args:
        f: Returns an array or a nest of arrays.
        order: Check derivatives up to this order.
        modes: The modes to check. Higher orders are checked in every combination of them.
    """
    if not modes or not set(modes) <= set(_MODES) or order < 1:
        raise TapeError(f"check_gradients needs order >= 1 and modes from {_MODES}.")
    leaves = nest.leaves(args)
    places = [k for k, arg in enumerate(args) for _ in nest.leaves(arg)]
    varied = [i for i, leaf in enumerate(leaves) if _is_inexact(leaf)]
    if not varied:
        raise TapeError("check_gradients has nothing to vary. Pass a float or complex argument.")

    def flat(*values: Any) -> list[Any]:
        given = dict(zip(varied, values, strict=True))
        result = f(*nest.rebuild(args, [given.get(i, leaf) for i, leaf in enumerate(leaves)]))
        return [y for y in nest.leaves(result) if _is_inexact(y)]

    with no_recording():
        points = [_double(leaves[i]) for i in varied]
        names = [f"argument {places[i]} (leaf {i}: {describe(leaves[i])})" for i in varied]
        groups = {name: [k] for k, name in enumerate(names)}
        _check(flat, points, groups, order, modes, (), np.random.default_rng(0))


def _check(
    f: Function,
    points: list[Any],
    groups: dict[str, list[int]],
    order: int,
    modes: Sequence[str],
    path: tuple[str, ...],
    rng: np.random.Generator,
) -> None:
    """Check `f`, which is the derivative by the modes in `path`, for each named group of points."""
    values, pullback = vjp(f, *points)
    weights = [_noise(rng, y) for y in values]
    directions = [_noise(rng, x) * np.where(x == 0, 1, abs(x)) for x in points]
    gradients = pullback(weights) if "reverse" in modes else ()
    for name, group in groups.items():
        tangents = [v if k in group else None for k, v in enumerate(directions)]
        line = _Line(f, points, tangents, weights, _terms(values, weights))
        for mode in modes:
            if mode == "forward":
                claimed = _terms(jvp(f, points, tangents)[1], weights)
            else:
                claimed = _terms([gradients[k] for k in group], [directions[k] for k in group])
            if (measured := line.mismatch(claimed)) is not None:
                raise AssertionError(
                    f"The derivative of order {len(path) + 1} ({' over '.join((mode, *path))}) "
                    f"with respect to {name} is wrong: along a random direction it is "
                    f"{claimed.sum():.9g}, where finite differences give {measured:.9g}."
                )
    for mode in modes if order > 1 else ():
        n, seeds = len(points), weights if mode == "reverse" else directions
        more = groups | {f"the seeds of pass {len(path) + 1}": list(range(n, n + len(seeds)))}
        _check(_derivative(mode, f, n), points + seeds, more, order - 1, modes, (mode, *path), rng)


def _derivative(mode: str, f: Function, count: int) -> Function:
    """A function of the first `count` arguments, and of the seeds that follow them."""
    if mode == "forward":
        return lambda *values: jvp(f, values[:count], values[count:])[1]
    return lambda *values: list(vjp(f, *values[:count])[1](list(values[count:])))


@dataclass
class _Line:
    """The weighted outputs of `f` along one direction."""

    f: Function
    points: list[Any]
    tangents: list[Any]
    weights: list[Any]
    terms: Any
    """Their terms at the points themselves."""
    slopes: dict[float, float] = field(default_factory=dict)

    def mismatch(self, claimed: Any) -> float | None:
        """The measured slope that is closest to the sum of `claimed`, or None if one matches."""
        size = abs(self.terms).sum() + 1e-3 * self.terms.size
        for step in _STEPS:
            if step not in self.slopes:
                far, near = (self._at(h) - self._at(-h) for h in (step, step / 2))
                self.slopes[step] = (8 * near - far).sum() / (6 * step)  # the error is O(step ** 4)
            allowed = _TOLERANCE * abs(claimed).sum() + 64 * np.finfo(float).eps * size / step
            if abs(self.slopes[step] - claimed.sum()) <= allowed < np.inf:
                return None
        return min(self.slopes.values(), key=lambda slope: abs(slope - claimed.sum()))

    def _at(self, step: float) -> Any:
        moved = [np.array(x) for x in self.points]  # memory order decides what is a view
        for x, tangent in zip(moved, self.tangents, strict=True):
            if tangent is not None:
                x += step * tangent
        # Under vjp the arguments are Tensors, as they are for the derivative that is checked.
        return _terms(vjp(self.f, *moved)[0], self.weights)


def _terms(arrays: Sequence[Any], weights: Sequence[Any]) -> Any:
    """The terms of a real inner product."""
    products = [np.real(a * np.conj(w)).ravel() for a, w in zip(arrays, weights, strict=True)]
    return np.concatenate([np.zeros(0), *products])


def _is_inexact(value: Any) -> bool:
    return isinstance(value, float | complex) or getattr(value, "dtype", np.dtype(int)).kind in "fc"


def _double(value: Any) -> Any:
    array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
    return array.astype(np.promote_types(array.dtype, np.float64))


def _noise(rng: np.random.Generator, like: Any) -> Any:
    noise = rng.standard_normal(like.shape)
    if like.dtype.kind == "c":
        noise = noise + 1j * rng.standard_normal(like.shape)
    return np.asarray(noise)
