"""Reverse mode as functions of functions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tape.core import recording
from tape.core.backward import backward
from tape.core.containers import nest
from tape.core.containers.adapters import tensors_held
from tape.core.tensor import Tensor, current, is_inexact
from tape.errors import NotWatchedError, TapeError, describe
from tape.ops.arrays import alias
from tape.ops.dispatch import Function
from tape.transforms.derived import derive_again
from tape.transforms.pickling import transform
from tape.transforms.tape import Tape
from tape.transforms.values import (
    as_source,
    deliver,
    gradient_like,
    map_arrays,
    numbers_placed,
    to_plain,
    wants_plain,
    zeros_like,
)

Argnums = int | Sequence[int]


class Recording:
    """One call of a function, recorded on private copies of the arguments to differentiate."""

    def __init__(self, caller: str, f: Function, primals: Sequence[Any], has_aux: bool) -> None:
        tape = Tape(watch_variables=False)
        self.tape = tape._recorder
        self.primals = tuple(private(primal, caller) for primal in primals)
        self.sources: list[Tensor] = nest.leaves(self.primals)
        self.aux: Any
        self.ids = [x._id for x in self.sources]
        with tape:
            for x in self.sources:
                self.tape.watch(x)
            # f may rebind the items of a list or dict that it is given.
            result = recording.traceable(f)(
                *derive_again(nest.rebuild(self.primals, self.sources), self.sources)
            )
            result, self.aux = split_aux(result, caller) if has_aux else (result, None)
            self.result = as_results(result, caller)
        self.targets: list[Tensor] = nest.leaves(self.result)

    def pull(self, seeds: Sequence[tuple[Tensor, Any]], consume: bool, plain: bool) -> Any:
        """The gradient of each argument."""
        found = backward(self.tape, seeds, self.ids, consume)
        gradients = (
            deliver(zeros_like(x) if g is None else g, x, plain)
            for x, g in zip(self.sources, found, strict=True)
        )
        return nest.rebuild_derivative(self.primals, gradients)


def private(primal: Any, caller: str) -> Any:
    """A nest of new Tensors with the values of an argument that is to be differentiated."""

    def copy(value: Any) -> Tensor:
        x = as_source(value, caller)
        if not is_inexact(x.dtype):
            raise NotWatchedError(
                f"{caller} cannot differentiate with respect to an argument that is {describe(x)}. "
                "Convert it with x.astype(float), or leave it out of argnums."
            )
        return x

    return map_arrays(copy, primal, caller)


def split_aux(result: Any, caller: str) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TapeError(
            f"{caller}: with has_aux=True the function must return a pair (value, aux), "
            f"but it returned {describe(result)}."
        )
    return result[0], result[1]


def as_results(result: Any, caller: str) -> Any:
    """What a function returned, as new Tensors that no later write can change."""
    return map_arrays(lambda y: alias(as_target(y, caller)), result, caller)


def as_target(y: Any, caller: str) -> Tensor:
    if isinstance(y, Tensor):
        current(y)
        return y
    return as_source(y, f"The result of a function under {caller}")


def select(
    caller: str, f: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, list[Any]]:
    """`f` as a function of the arguments in `argnums` alone, and those arguments."""
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(hasattr(n, "__index__") and -len(args) <= n < len(args) for n in numbers):
        raise TapeError(
            f"{caller}: argnums={argnums!r} does not fit a call with {len(args)} positional "
            "arguments. Pass by position each argument to differentiate."
        )
    positions = [n % len(args) for n in numbers]
    if len(set(positions)) < len(positions):
        raise TapeError(f"{caller}: argnums={argnums!r} names an argument twice. Name it once.")

    def partial(*chosen: Any) -> Any:
        given = dict(zip(positions, chosen, strict=True))
        return recording.traceable(f)(*(given.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    return partial, numbers_placed([args[i] for i in positions], (args, kwargs))


@transform
def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """As `grad`, but it returns `(value, gradient)`, or `((value, aux), gradient)`."""

    @functools.wraps(f)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        plain = wants_plain(args, kwargs)
        call = Recording("grad", *select("grad", f, argnums, args, kwargs), has_aux)
        y = call.result
        y = y if isinstance(y, Tensor) else tensors_held(y).get(None, y)
        if not isinstance(y, Tensor) or y.shape or y.dtype.kind == "c":
            raise TapeError(
                f"grad needs a function that returns a real scalar, but got {describe(y)}. Reduce "
                "the result with np.sum, pass has_aux=True for a pair, or use tape.vjp."
            )
        gradients = call.pull([(y, None)], consume=True, plain=plain)
        value = (call.result, call.aux) if has_aux else call.result
        gradient = gradients if isinstance(argnums, Sequence) else gradients[0]
        return to_plain(value) if plain else value, gradient

    return wrapper


@transform
def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns the gradient of `f`.

    It works on private copies, so `f` may write to the arguments that are differentiated. Given
    plain arrays, with nothing recording outside it, it returns plain arrays, as all transforms do.

    Args:
        f: Returns a real scalar, or `(scalar, aux)` with `has_aux`.
        argnums: The argument to differentiate. With a tuple of them, the gradient is a tuple.
        has_aux: Return `(gradient, aux)`.
    """
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return wrapper


def vjp(f: Function, *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(y, pullback)`, or `(y, pullback, aux)`, where `y = f(*args)`.

    `pullback(dy)` returns the gradient of each argument, in a tuple. It can be called again.
    """
    plain = wants_plain(args)
    call = Recording("vjp", f, numbers_placed(args, args), has_aux)
    y = to_plain(call.result) if plain else nest.map_leaves(alias, call.result)

    def pullback(dy: Any) -> Any:
        given = zip(call.targets, nest.matching(call.result, dy, "A pullback's dy"), strict=True)
        seeds = [(t, gradient_like(t, g, "A pullback's dy")) for t, g in given if g is not None]
        return call.pull(seeds, consume=False, plain=plain and wants_plain(dy))

    if has_aux:
        return y, pullback, to_plain(call.aux) if plain else call.aux
    return y, pullback
