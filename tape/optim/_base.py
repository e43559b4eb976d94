"""What optimisers share. All that changes is in Variables, so a compiled step follows it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tape._variable import Variable
from tape.backends import Array, DType, is_half
from tape.core import recording
from tape.core.checks.interrupts import run_to_completion
from tape.core.containers import nest
from tape.core.modes.pauses import no_recording
from tape.core.tensor import Tensor, current
from tape.errors import GradientLostError, TapeError, describe
from tape.ops.arrays import asarray, cast
from tape.ops.values import complain_if
from tape.optim._arithmetic import beside

Moments: TypeAlias = Sequence[Variable]
Update: TypeAlias = tuple[Variable, Array, Moments]
Assignment: TypeAlias = tuple[Variable, Array]


class Optimiser:
    """Takes steps on the trainable Variables in the nest `params`."""

    __slots__ = ("_learning_rate", "_moments", "_params", "_steps", "_weight_decay")

    def __init__(
        self, params: Any, learning_rate: Any, weight_decay: float, moments: Sequence[str]
    ) -> None:
        self._params = nest.map_leaves(lambda leaf: leaf, params)  # the caller's may be edited
        first = _check_params(self._params)
        self._weight_decay = checked_number(weight_decay, "weight_decay")
        self._steps = _zeros(first, np.dtype(np.int64), ())
        if isinstance(learning_rate, Variable):
            self._learning_rate: Variable = _checked_rate(learning_rate)
        else:
            self._learning_rate = _zeros(first, np.dtype(np.float64), ())
            self.learning_rate = learning_rate
        self._moments = [
            {name: _zeros(p, _working(p), p.shape, name == "variance") for name in moments}
            if p.trainable
            else None
            for p in nest.leaves(self._params)
        ]

    @property
    def learning_rate(self) -> Variable:
        """A Variable. Set it to a number or a Tensor, between steps or inside a compiled one."""
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        rate = self._learning_rate
        rate.assign(beside(cast(_checked_rate(asarray(value)), rate.dtype), rate))

    @property
    def steps(self) -> Variable:
        """How many steps have been taken."""
        return self._steps

    @property
    def state(self) -> dict[str, Any]:
        """The nest of Variables that a checkpoint must hold, beside the parameters."""
        moments = nest.rebuild(self._params, map(copy.copy, self._moments))
        return {"steps": self._steps, "learning_rate": self._learning_rate, "moments": moments}

    def step(self, gradients: Any) -> None:
        """Update each parameter, given a gradient for it in the same nest. None skips it.

        All the gradients are checked before anything changes. Ctrl-C leaves the step whole, or
        not begun.
        """
        given = nest.matching(self._params, gradients, "The gradients of a step")
        named = nest.named_leaves(self._params)
        updates = [
            (p, _checked_gradient(name, p, g), _checked_moments(name, moments))
            for (name, p), g, moments in zip(named, given, self._moments, strict=True)
            if g is not None and p.trainable
        ]
        self._apply(updates)

    @recording.confined
    def _apply(self, updates: list[Update]) -> None:
        with no_recording():
            step = _Step(self, updates)
            if recording.frame().trace is None:
                run_to_completion(step.resume)
            else:  # a trace changes no Variable, and is thrown away if it is interrupted
                step.resume()

    def _factors(self, steps: Array) -> list[Array]:
        """The scalars of the step that has this number, in double precision."""
        raise NotImplementedError

    def _moved(self, p: Array, g: Array, moments: Moments, *factors: Array) -> list[Array]:
        """The next values of the parameter `p` and of its moments. Nothing is assigned."""
        raise NotImplementedError


class _Step:
    """A step that can be resumed after an interrupt at any point.

    The new values for one parameter are computed and kept before any of them is assigned, so
    repeating either half does no harm. Only one parameter's values are held at a time.
    """

    def __init__(self, optimiser: Optimiser, updates: list[Update]) -> None:
        self.optimiser, self.updates = optimiser, updates
        steps = optimiser._steps + 1
        self.factors = optimiser._factors(steps)
        self.cast_factors: dict[Any, list[Array]] = {}
        self.progress: tuple[int, list[Assignment]] = 0, [(optimiser._steps, steps)]
        """How many updates have been computed, and the assignments that the last one asks for."""

    def resume(self) -> None:
        while (done := self._assign()) < len(self.updates):
            self.progress = done + 1, self._assignments(*self.updates[done])

    def _assign(self) -> int:
        done, assignments = self.progress
        for variable, value in assignments:
            variable.assign(value)
        self.progress = done, []
        return done

    def _assignments(self, p: Variable, g: Array, moments: Moments) -> list[Assignment]:
        dtype = _working(p)
        if (kind := (dtype, p.device)) not in self.cast_factors:
            real = np.finfo(dtype).dtype
            self.cast_factors[kind] = [beside(cast(f, real), p) for f in self.factors]
        factors = self.cast_factors[kind]
        new, *rest = self.optimiser._moved(cast(p, dtype), cast(g, dtype), moments, *factors)
        return [*zip(moments, rest, strict=True), (p, cast(new, p.dtype))]


def _working(p: Variable) -> DType:
    """Half precision is too coarse for running means."""
    return np.dtype(np.float32) if is_half(p.dtype) else p.dtype


def _zeros(like: Variable, dtype: DType, shape: tuple[int, ...], real: bool = False) -> Variable:
    zeros = np.zeros_like(like, np.finfo(dtype).dtype if real else dtype, shape=shape)
    return Variable(zeros, trainable=False)


def checked_number(value: Any, what: str, below: float = np.inf) -> float:
    if not isinstance(value, int | float | np.integer | np.floating) or not 0 <= value < below:
        limit = "" if below == np.inf else f" and below {below}"
        raise TapeError(f"{what} must be a plain number, at least 0{limit}, but is {value!r}.")
    return float(value)


def _checked_rate(rate: Array) -> Any:
    if rate.shape or rate.dtype.kind not in ("f" if isinstance(rate, Variable) else "iuf"):
        raise TapeError(f"A learning rate must be one float, but is {describe(rate)}.")
    wrong = np.logical_not((rate >= 0) & (rate < np.inf))
    complain_if(wrong, TapeError("A learning rate must be finite, and not negative."))
    return rate


def _check_params(params: Any) -> Variable:
    """The first trainable one."""
    names: dict[int, str] = {}
    for name, p in nest.named_leaves(params):
        if not isinstance(p, Variable):
            raise TapeError(
                f"An optimiser updates Variables, but the parameter {name!r} is a "
                f"{type(p).__name__}. Wrap it in tape.Variable, or leave it out of the nest."
            )
        if id(p) in names:
            raise TapeError(
                f"The parameters {names[id(p)]!r} and {name!r} are one Variable, which would take "
                "two steps at once. List it once: its gradient sums over all its uses."
            )
        names[id(p)] = name
    for p in nest.leaves(params):
        if p.trainable:
            return p  # type: ignore[no-any-return]
    raise TapeError("An optimiser needs at least one trainable Variable, and got none.")


def _checked_moments(name: str, moments: dict[str, Variable] | None) -> Moments:
    if moments is None:
        raise TapeError(
            f"The parameter {name!r} was not trainable when this optimiser was made, so it has no "
            "state for it. Make a new optimiser."
        )
    return list(moments.values())


def _checked_gradient(name: str, p: Variable, gradient: Any) -> Array:
    g = asarray(gradient)
    if g.shape != p.shape or (g.dtype.kind == "c" and p.dtype.kind != "c"):
        raise TapeError(
            f"The parameter {name!r} is {describe(p)}, but its gradient is {describe(g)}. Pass "
            "the gradients in the nest of the parameters, as t.gradient(loss, params) gives them."
        )
    if isinstance(g, Tensor):
        current(g)
        if recording.is_tracked(g):
            raise GradientLostError(
                f"The gradient of {name!r} is itself tracked, and a step cannot be differentiated. "
                "Take the step after the tape's block, or pass tape.stop_gradient(gradients)."
            )
    return beside(g, p)
