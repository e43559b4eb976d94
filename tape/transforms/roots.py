"""`find_root`, and the implicit rule that it shares with SciPy's solvers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.core import recording
from tape.core.containers import nest
from tape.core.modes.batched import unbatched
from tape.core.modes.pauses import no_recording
from tape.core.mutation import storage
from tape.core.tensor import Tensor, current, wrap
from tape.errors import TapeError
from tape.ops.arrays import as_tensor, cast, is_scalar
from tape.ops.creation import stop_gradient
from tape.ops.dispatch import Function
from tape.ops.implicit import valid_to_order
from tape.ops.math.elementwise import complex_
from tape.transforms.linearisation import linearise
from tape.transforms.reverse import private
from tape.transforms.values import to_plain, wants_plain

_MOST_STEPS, _MOST_HALVINGS = 100, 30
_PERSISTENT_ORDER = 6


def find_root(f: Function, x0: Any, *params: Any, solver: Function | None = None) -> Any:
    """The `x` near `x0` at which `f(x, *params) = 0`, differentiable in all that `f` uses.

    Args:
        f: Returns as many numbers as `x` has. Either may be a nest.
        x0: The first guess. The root does not depend on it, so it has no gradient.
        solver: `solver(g, x0)` returns a root of `g`. It is given plain arrays and is not
            differentiated, so it may be any black box. The default is Newton's method.
    """
    plain = wants_plain(x0, params)
    like = stop_gradient(private(x0, "find_root"))

    def residual(vector: Tensor) -> Any:
        values = flatten(f(unflatten(vector, like), *params))
        if values.size != vector.size:
            raise TapeError(
                f"find_root needs as many equations as unknowns, but f gives {values.size} real "
                f"numbers for {vector.size}."
            )
        return values

    with no_recording():
        if solver is None:
            root = newton(residual, flatten(like))
        else:
            found = solver(lambda x: to_plain(f(_like(x, like), *params)), to_plain(like))
            root = cast(flatten(_like(found, like)), flatten(like).dtype)
    if recording.frame().recorders:
        root = attach_derivatives(residual, root, verify=solver is not None)
    x = unflatten(root, like)
    return to_plain(x) if plain else x


def _like(values: Any, like: Any) -> Any:
    """What a black box gave for `x`, as Tensors in the shapes of `like`."""
    pairs = zip(nest.leaves(like), nest.matching(like, values, "A solver's x"), strict=True)
    return nest.rebuild(like, [as_tensor(value, x).reshape(x.shape) for x, value in pairs])


def flatten(values: Any) -> Any:
    """All the numbers of a nest as one real vector."""
    parts = []
    for x in map(as_tensor, nest.leaves(values)):
        parts += [x.real.ravel(), x.imag.ravel()] if x.dtype.kind == "c" else [x.ravel()]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def unflatten(vector: Tensor, like: Any) -> Any:
    """The inverse of `flatten`, for a nest of Tensors `like`."""
    leaves, at = [], 0
    for x in nest.leaves(like):
        part, at = vector[at : at + x.size], at + x.size
        if x.dtype.kind == "c":
            part, at = complex_(part, vector[at : at + x.size]), at + x.size
        part = part.astype(x.dtype).reshape(x.shape)
        leaves.append(part[()] if is_scalar(x) else part)
    return nest.rebuild(like, leaves)


def _anywhere(condition: Any) -> bool:
    """Whether a condition holds, or under vmap whether it does for any example."""
    return bool(np.any(wrap(unbatched(current(condition)))))


def _size(vector: Any) -> Any:
    return np.max(np.abs(vector), initial=0)


def _small(vector: Any, scale: Any) -> Any:
    """Whether each element is, so that unknowns of any size count alike."""
    return np.all(np.abs(vector) <= scale)


def newton(residual: Function, x: Any) -> Any:
    """Newton's method, with each step halved until it lowers the residual."""
    values, eps, last_step = residual(x), np.finfo(x.dtype).eps, np.inf
    floor, done, matrix = eps**0.5 * np.abs(x), np.all(values == 0), None
    for _ in range(_MOST_STEPS):
        if not _anywhere(~done):
            return x
        matrix = linearise(residual, x, "find_root", matrix)
        step = np.where(done, 0, matrix.solve(values))
        # After a step this small, the error is at rounding level. If rounding errors in the
        # residual are larger than that, the steps stop shrinking instead.
        noise = eps**0.4 * matrix.magnitudes(np.abs(x) + floor)
        stalled = _small(values, noise) & (_size(step) >= 0.49 * last_step)
        done, last_step = done | stalled | _small(step, eps**0.6 * np.abs(x)), _size(step)
        for _ in range(_MOST_HALVINGS):
            with np.errstate(all="ignore"):
                trial = residual(x - step)
                before, after = (
                    np.sum(np.maximum(np.abs(f) - noise, 0) ** 2) for f in (values, trial)
                )
            worse = ~(done | (after < before) | (after == 0))
            if not _anywhere(worse):
                break
            step = np.where(worse, 0.5 * step, step)
        else:
            break
        x, values, done = x - step, trial, done | np.all(trial == 0)
    raise TapeError(
        f"find_root: Newton's method did not converge, and left f at {_size(values):.3g}. Start "
        "from a nearer x0, or pass a solver of your own."
    )


def _verify(residual: Function, root: Any, matrix: Any) -> None:
    """Raise unless a Newton step from `root` is short, and `residual` is nearly linear over it."""
    step = matrix.solve(residual(root))
    with np.errstate(all="ignore"):
        again = matrix.solve(residual(root - step))
    noise = np.finfo(root.dtype).eps ** 0.5 * (np.abs(root) + _size(root))
    short = _small(step, 1e-3 * (1 + np.abs(root)))
    if _anywhere(~(short & _small(again, 1e-2 * _size(step) + noise))):
        raise TapeError(
            "find_root: the solver's result is not a root of f, so it has no implicit derivative. "
            "Check that the solver converged, or tighten its tolerance."
        )


def attach_derivatives(residual: Function, root: Tensor, verify: bool = False) -> Tensor:
    """The constant vector `root`, with the derivatives that make `residual` stay zero."""
    with no_recording():
        matrix = linearise(residual, root, "find_root")
        if verify:
            _verify(residual, root, matrix)
    return follow_root(residual, root, matrix.solve)


def open_order() -> int:
    """The highest order of derivative that the open recorders can ask for."""
    recorders = recording.frame().recorders
    return sum(_PERSISTENT_ORDER if getattr(r, "sees_own_backward", 0) else 1 for r in recorders)


def follow_root(residual: Function, root: Any, solve: Function, order: int | None = None) -> Tensor:
    """The implicit rule. `solve` applies the inverse of J, the Jacobian of `residual` at `root`.

    The step `x - solve(residual(x))`, with J constant, leaves the root where it is and makes one
    more order of its derivatives exact. So a step for each open recorder serves every mode, and
    whatever `residual` closes over, with no rule of its own.
    """
    x, order = as_tensor(root), open_order() if order is None else order
    for _ in range(order):
        values = as_tensor(residual(x))
        x = x - solve(values - storage.constant(values))
    return x + valid_to_order(x, order=order)  # type: ignore[no-any-return]
