"""`custom_gradient`: a user's own rule for a function.

The first derivative calls the pullback that the body returned. That pullback closes over values
which were computed unrecorded, so for a higher derivative the body runs once more, recorded, and
the new pullback is used. `rerun.py` decides which derivatives the values of that run have.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import BuiltinFunctionType, ModuleType
from typing import Any

import numpy as np

from tape.core import recording
from tape.core.checks.decisions import searches_expected
from tape.core.checks.unrecorded import check_unrecorded
from tape.core.containers import nest
from tape.core.modes.batched import Batched, Level, all_examples, detached
from tape.core.modes.symbols import Symbol
from tape.core.mutation import storage
from tape.core.mutation.snapshots import same_bits
from tape.core.op import Kind, Op
from tape.core.operation import offer
from tape.core.tensor import Tensor, current, wrap
from tape.errors import NoGradientError, TapeError, describe
from tape.ops.arrays import alias, as_tensor
from tape.ops.dispatch import Function
from tape.state.pullbacks import GuardedPullback, closed_over
from tape.transforms.pickling import transform
from tape.transforms.rerun import Rerun
from tape.transforms.values import as_source, gradient_like, wants_plain


@transform
def custom_gradient(f: Function) -> Function:
    """Differentiate a function by a rule of your own.

    `f(*args)` returns `(y, pullback)`, and the decorated function returns `y`. `pullback(dy)`
    returns a tuple with a gradient, or None, for each positional argument. The body is not
    recorded, so it may call any code; it must not write to its arguments or use other tracked
    values.
    """
    signature = inspect.signature(f)

    @functools.wraps(f)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        given = len(bound.args)
        bound.apply_defaults()
        keywords = nest.map_leaves(
            lambda x: x if isinstance(x, Tensor) else _private(x), bound.kwargs
        )
        return _Call(f, keywords, given).forward(bound.args)

    return wrapper


_WHO = "A custom_gradient function"
_LEFT_THE_TAPE = (
    "it uses values that left the tape as plain arrays or numbers. Compute them inside the "
    "pullback, from dy and the arguments, with NumPy calls."
)
_CONTRADICTS_THE_RULE = (
    "it uses intermediate values of a body whose own ops do not give the rule's derivative. "
    "Compute them inside the pullback, from dy, the arguments and the result."
)


class _ReadOnly(storage.Storage):
    __slots__ = ("who",)

    who: str

    def check_write(self, x: Tensor, value: Any) -> None:
        _refuse_write(x, self.who)


def _refuse_write(x: Any, who: str) -> None:
    raise TapeError(
        f"{who} wrote to one of its arguments ({describe(x)}), which its gradient cannot account "
        "for. Write to a copy: x = x.copy()."
    )


def read_only(x: Tensor, who: str = _WHO) -> Tensor:
    """Make writes to the new Tensor `x` raise, and name `who` tried."""
    storage.of(x)
    x._storage = guard = _ReadOnly(x._id)
    guard.who = who
    return x


class _Call:
    """One call of a custom_gradient function, and its rule. It holds no tracked Tensor."""

    def __init__(self, f: Function, kwargs: dict[str, Any], given: int) -> None:
        self.f, self.kwargs, self.given = f, kwargs, given
        self.name = getattr(f, "__name__", "function")
        self.args: Any
        self.y: Any
        self.pullback: Function

    def forward(self, args: Any) -> Any:
        frame, originals = recording.frame(), nest.leaves(args)
        inputs = [leaf for leaf in originals if isinstance(leaf, Tensor)]
        for x in inputs:
            current(x)
            check_unrecorded(x)
        if level := _innermost_level(inputs):
            results = self._run_batched(level, args)
        else:
            self.args = nest.map_leaves(_private, args)
            with recording.inside(recording.unrecorded(frame.sealed + frame.recorders)):
                y, self.pullback = self._run(self.args)
                if not frame.recorders and wants_plain(self.args, y):
                    return y
                self.y = nest.map_leaves(self._as_result, y)
            results = [y._array for y in nest.leaves(self.y)]
            if level := _innermost_level(nest.leaves(self.y)):  # it closes over a batched value
                results = self._run_batched(level, args)
        for before, after in zip(originals, nest.leaves(self.args), strict=True):
            if type(before) is np.ndarray and not same_bits(before, after):
                _refuse_write(before, _WHO)
        outputs = list(map(wrap, results))
        op = Op(self.name, Kind.GENERAL, self._again, (), "inputs")
        op.joint = op.read_rule(lambda g, inputs: self.backward(g, inputs))
        op.must_be_linear = True
        if frame.trace is not None:
            frame.trace.custom_rule(op, inputs, outputs)
        offer(op, inputs, {}, outputs)
        return nest.rebuild(self.y, outputs)

    def _again(self, *inputs: Any) -> list[Any]:
        """The same call on other Tensors, so that the checker can try this rule by itself."""
        given = iter(inputs)
        args = nest.map_leaves(lambda x: next(given) if isinstance(x, Tensor) else x, self.args)
        return nest.leaves(_Call(self.f, self.kwargs, self.given).forward(args))

    def _run_batched(self, level: Level, args: Any) -> list[Batched]:
        """For the recorders outside a vmap, this is a custom_gradient function of whole batches."""
        leaves = nest.leaves(args)
        mapped = [level.holds(x) for x in leaves]
        like = nest.map_leaves(lambda _: 0, args)
        first_run: list[Any] = []

        def of_batches(*physical: Any) -> tuple[list[Tensor], Function]:
            pairs = zip(physical, mapped, strict=True)
            examples = nest.rebuild(like, [read_only(level.pack(x)) if m else x for x, m in pairs])
            with level.entered():
                y, pullback = self._run(examples)
                y = nest.map_leaves(self._as_result, y) if not first_run else y
                batches = [level.unpack(as_tensor(leaf)) for leaf in nest.leaves(y)]
            if not first_run:
                first_run[:] = examples, y, pullback

            def pull_batches(dy: Any) -> list[Any]:
                with level.entered():
                    found = self._checked(pullback(nest.rebuild(y, map(level.pack, dy))), examples)
                    gradients = iter([g if g is None else level.unpack(g) for g in found])
                every = [next(gradients) if isinstance(x, Tensor) else None for x in physical]
                return [
                    g if m or g is None else g.sum(0) for g, m in zip(every, mapped, strict=True)
                ]

            unguarded = pullback.pullback if isinstance(pullback, GuardedPullback) else pullback
            vars(pull_batches)["of_examples"] = unguarded, nest.leaves([examples, self.kwargs])
            return batches, pull_batches

        of_batches.__name__ = self.name
        physical = [x._array.batch if m else x for x, m in zip(leaves, mapped, strict=True)]
        with recording.inside(level.outside()):
            batches = _Call(of_batches, {}, len(physical)).forward(physical)
        self.args, self.y, self.pullback = first_run
        return [Batched(batch, level) for batch in batches]

    def _run(self, args: Any, guarded: bool = True) -> tuple[Any, Function]:
        result = recording.traceable(self.f)(
            *nest.map_leaves(lambda leaf: leaf, args), **self.kwargs
        )
        if not (isinstance(result, tuple) and len(result) == 2 and callable(result[1])):
            raise TapeError(
                f"The custom_gradient function {self.name} must return a pair (y, pullback), "
                f"but returned {describe(result)}."
            )
        frame = recording.frame()
        if guarded and (frame.sealed or frame.recorders):
            return result[0], GuardedPullback(result[1], self.name)
        return result

    def _as_result(self, y: Any) -> Tensor:
        if not isinstance(y, Tensor):
            return as_source(y, f"The result of {self.name}")
        data = storage.stable(y)
        check_unrecorded(y)
        return wrap(data)

    def backward(self, g: Any, inputs: Sequence[Any]) -> list[Any]:
        ys = nest.leaves(self.y)
        given = g if isinstance(g, tuple) else (g,)
        dy = nest.rebuild(self.y, map(_as_user_gradient, given, ys))
        frame = recording.frame()
        exits: list[int] = []
        higher = any(isinstance(x, Tensor) and recording.is_tracked(x) for x in inputs)
        with recording.inside(replace(frame, exits=exits)):
            if higher:
                gradients, flaw = self._recorded_gradients(dy, inputs, exits)
            else:
                gradients, flaw = list(self._checked(self.pullback(dy), self.args)), None
        if flaw := _LEFT_THE_TAPE if exits else flaw:
            gradients = _undifferentiable(self.name, flaw, gradients, [*inputs, *nest.leaves(dy)])
        if recording.is_active():
            return [g if g is None else np.conjugate(g) for g in gradients]
        return [g if g is None else np.conjugate(current(g)) for g in gradients]

    def _recorded_gradients(
        self, dy: Any, inputs: Sequence[Any], exits: list[int]
    ) -> tuple[list[Any], str | None]:
        """The gradients from a new pullback, and why they cannot be differentiated, if so."""
        tensors = iter(inputs)

        def revived(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            x = next(tensors)
            return read_only(alias(x)) if isinstance(x, Tensor) else leaf

        args = nest.map_leaves(revived, self.args)
        rerun = Rerun(nest.leaves(args))
        with recording.opened(rerun):
            with searches_expected():
                y, pullback = self._run(args, guarded=False)  # it is called at once
            self._check_same_result(y)
            rerun.end_body()
            results = nest.leaves(y)
            lost = bool(exits) or rerun.has_searched or not all(map(_is_tracked_tensor, results))
            if any(map(rerun.made_in_body, results)):
                ruled = _Call(self.f, self.kwargs, self.given).forward(args)
                rerun.give_rule(results, nest.leaves(ruled))
            opaque = lost and _holds_plain_numbers(pullback, nest.leaves([args, self.kwargs]))
            exits.clear()
            gradients = list(self._checked(pullback(dy), self.args))
        if opaque:
            return gradients, _LEFT_THE_TAPE
        return gradients, _CONTRADICTS_THE_RULE if rerun.misleads(gradients) else None

    def _check_same_result(self, y: Any) -> None:
        for first, second in zip(nest.leaves(self.y), nest.leaves(y), strict=True):
            before, now = (all_examples(current(as_tensor(x))) for x in (first, second))
            if not np.allclose(before, now, rtol=1e-6, atol=0, equal_nan=True):
                raise TapeError(
                    f"A higher derivative ran the custom_gradient function {self.name} again, and "
                    "its result changed. Pass random numbers and other state as arguments."
                )

    def _checked(self, gradients: Any, args: Any) -> Iterator[Tensor | None]:
        """What the pullback returned for each Tensor among the arguments."""
        count = len(args)
        if not isinstance(gradients, tuple | list) or not self.given <= len(gradients) <= count:
            got = len(gradients) if isinstance(gradients, tuple | list) else describe(gradients)
            raise TapeError(
                f"The pullback of {self.name} must return a tuple with a gradient or None for each "
                f"of its {count} positional arguments, such as `(dx,)` for one, but returned {got}."
            )
        for position, arg in enumerate(args):
            what = f"The gradient that the pullback of {self.name} gave for argument {position}"
            if position >= len(gradients) and not _is_plain(arg):
                raise TapeError(f"{what} is missing. Return None if it has none.")
            gradient = gradients[position] if position < len(gradients) else None
            if _is_plain(arg):
                continue
            for x, g in zip(nest.leaves(arg), nest.matching(arg, gradient, what), strict=True):
                if isinstance(x, Tensor):
                    if g is not None and x.dtype.kind != "c" and np.iscomplexobj(g):
                        g = np.real(g)
                    yield g if g is None else gradient_like(x, g, what)


def _innermost_level(values: Sequence[Tensor]) -> Level | None:
    levels = [x._array.backend for x in values if type(x._array) is Batched]
    return max(levels, key=lambda level: level.depth, default=None)


def _is_plain(arg: Any) -> bool:
    return not any(isinstance(leaf, Tensor) for leaf in nest.leaves(arg))


def _private(leaf: Any) -> Any:
    """An argument as the body gets it: untracked, and safe from the caller's later writes."""
    if isinstance(leaf, Tensor):
        data = storage.stable(leaf)
        return read_only(wrap(detached(data) if isinstance(data, Symbol) else data))
    return leaf.copy("K") if type(leaf) is np.ndarray and recording.frame().recorders else leaf


def _as_user_gradient(g: Any, y: Tensor) -> Any:
    """A fresh Tensor, which the pullback may write to. See Note [Complex cotangents]."""
    if g is None:
        return np.zeros_like(y)
    return np.conjugate(g if isinstance(g, Tensor) else wrap(g))


def _holds_plain_numbers(pullback: Function, arguments: list[Any]) -> bool:
    """Whether a pullback may be keeping floats that its body computed outside the tape."""
    if not inspect.isfunction(pullback):
        return True
    if hasattr(pullback, "of_examples"):  # under vmap, the user's own pullback is what counts
        return _holds_plain_numbers(*pullback.of_examples)
    held = list(closed_over(pullback).values())
    leaves = nest.leaves([held, pullback.__defaults__, pullback.__kwdefaults__])
    harmless = int, str, type, ModuleType, BuiltinFunctionType, np.ufunc
    return not all(
        isinstance(x, harmless) or _is_tracked_tensor(x) or any(x is given for given in arguments)
        for x in leaves
    )


def _is_tracked_tensor(x: Any) -> bool:
    return isinstance(x, Tensor) and recording.is_tracked(x)


def _undifferentiable(name: str, flaw: str, gradients: list[Any], inputs: list[Any]) -> list[Any]:
    """The same gradients, as the results of an op that raises if it is ever differentiated."""

    def refuse(g: Any) -> None:
        raise NoGradientError(
            f"The pullback of {name} cannot be differentiated, as higher derivatives and forward "
            f"mode need, because {flaw}"
        )

    op = Op(f"{name}_pullback", Kind.GENERAL, refuse, (), "inputs")
    op.joint = op.read_rule(refuse)
    return [g if g is None else _as_result_of(op, g, inputs) for g in gradients]


def _as_result_of(op: Op, value: Tensor, inputs: list[Any]) -> Tensor:
    """A copy of `value` that recorders, both inside and outside any vmap, see `op` make."""
    if level := _innermost_level([x for x in (value, *inputs) if isinstance(x, Tensor)]):
        physical = [x._array.batch if level.holds(x) else x for x in inputs]
        with recording.inside(level.outside()):
            result = level.pack(_as_result_of(op, level.unpack(value), physical))
    else:
        result = wrap(storage.stable(value))
    offer(op, inputs, {}, [result])
    return result
