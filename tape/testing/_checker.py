"""Derivatives against finite differences, along random directions."""

from collections.abc import Callable, Sequence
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
        names = [f"argument {places[i]} ({describe(leaves[i])})" for i in varied]
        _check(flat, points, names, order, modes, (), np.random.default_rng(0))


def _check(
    f: Function,
    points: list[Any],
    names: list[str],
    order: int,
    modes: Sequence[str],
    path: tuple[str, ...],
    rng: np.random.Generator,
) -> None:
    weights = [_noise(rng, y) for y in _values(f, points)]
    directions = [_noise(rng, x) * np.where(x == 0, 1, abs(x)) for x in points]
    for mode in modes:
        for k, claimed in enumerate(_slopes(mode, f, points, weights, directions)):
            measured = _mismatch(f, points, k, directions[k], weights, claimed)
            if measured is not None:
                raise AssertionError(
                    f"The derivative of order {len(path) + 1} ({' over '.join((mode, *path))}) "
                    f"with respect to {names[k]} is wrong: along a random direction it is "
                    f"{claimed.sum():.9g}, where finite differences give {measured:.9g}."
                )
        if order > 1:
            derivative = _derivative(mode, f, len(points))
            extra = weights if mode == "reverse" else directions
            more = names + [f"a seed of the {mode} pass"] * len(extra)
            _check(derivative, points + extra, more, order - 1, modes, (mode, *path), rng)


def _slopes(
    mode: str, f: Function, points: list[Any], weights: list[Any], directions: list[Any]
) -> list[Any]:
    """For each argument, terms that sum to the slope of the weighted outputs in its direction."""
    if mode == "forward":
        alone = (
            [v if i == k else None for i, v in enumerate(directions)] for k in range(len(points))
        )
        return [_terms(jvp(f, points, tangents)[1], weights) for tangents in alone]
    gradients = vjp(f, *points)[1](weights)
    return [_terms([g], [v]) for g, v in zip(gradients, directions, strict=True)]


def _derivative(mode: str, f: Function, count: int) -> Function:
    if mode == "forward":
        return lambda *values: jvp(f, values[:count], values[count:])[1]
    return lambda *values: list(vjp(f, *values[:count])[1](list(values[count:])))


def _mismatch(
    f: Function, points: list[Any], k: int, direction: Any, weights: list[Any], claimed: Any
) -> float | None:
    """The measured slope that is closest to the claimed one, or None if one matches it."""

    def terms_at(step: float) -> Any:
        moved = [x.copy("K") for x in points]  # memory order decides what is a view
        moved[k] += step * direction
        return _terms(_values(f, moved), weights)

    slopes = []
    for step in _STEPS:
        far, near = terms_at(step) - terms_at(-step), terms_at(step / 2) - terms_at(-step / 2)
        slope = float((8 * near - far).sum() / (6 * step))  # Richardson: the error is O(step ** 4)
        rounding = 64 * np.finfo(float).eps * (abs(terms_at(0)).sum() + 1e-3 * far.size) / step
        if abs(slope - claimed.sum()) <= _TOLERANCE * abs(claimed).sum() + rounding < np.inf:
            return None
        slopes.append(slope)
    return min(slopes, key=lambda slope: abs(slope - claimed.sum()))


def _terms(arrays: Sequence[Any], weights: Sequence[Any]) -> Any:
    """The terms of a real inner product."""
    products = [np.real(a * np.conj(w)).ravel() for a, w in zip(arrays, weights, strict=True)]
    return np.concatenate([np.zeros(0), *products])


def _values(f: Function, points: list[Any]) -> list[Any]:
    # Under vjp the arguments are Tensors, as they are for the derivative that is being checked.
    return [np.asarray(y) for y in vjp(f, *points)[0]]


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
