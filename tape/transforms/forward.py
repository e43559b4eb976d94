"""Forward mode: `ForwardAccumulator`, `jvp` and `hvp`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tape.core import recording
from tape.core.checks import sharing
from tape.core.containers import nest
from tape.core.modes.batched import Level
from tape.core.modes.forward import Accumulator
from tape.core.modes.placement import beside
from tape.core.mutation import storage
from tape.core.mutation.writes import rebase_on
from tape.core.tensor import Tensor, current, is_inexact
from tape.core.vspace import Dense, VSpace
from tape.errors import NotWatchedError, TapeError, describe
from tape.ops.arrays import alias, asarray, cast
from tape.ops.dispatch import Function
from tape.transforms.blocks import Block, check_recorded
from tape.transforms.derived import derive_again, without_derived
from tape.transforms.reverse import as_results, as_target, grad, private
from tape.transforms.values import (
    deliver,
    gradient_like,
    numbers_placed,
    released,
    to_plain,
    wants_plain,
    zeros_like,
)


class ForwardAccumulator(Block):
    """Computes the derivative of everything in its `with` block along one direction, as it runs.

    Args:
        primals: A Tensor or a nest of them.
        tangents: The direction, in the same nest and shapes.
        batched: Each tangent has a first axis more, with several directions along it.
    """

    _recorder: Accumulator

    def __init__(self, primals: Any, tangents: Any, batched: bool = False) -> None:
        self._primals = nest.leaves(primals)
        for x in self._primals:
            if not isinstance(x, Tensor) or not is_inexact(x.dtype):
                raise NotWatchedError(
                    f"A ForwardAccumulator's primals must be float or complex Tensors, but one is "
                    f"{describe(x)}. Make it with tape.tensor(x, dtype=float), or use tape.jvp."
                )
        if len({id(x) for x in self._primals}) < len(self._primals):
            raise TapeError("A primal is given twice. Give it once, with the sum of its tangents.")
        given = [
            t if t is None else asarray(t) for t in nest.matching(primals, tangents, "tangents")
        ]
        self._recorder = Accumulator(_level_for(given) if batched else None)
        self._tangents = [
            t if t is None or isinstance(t, Tensor) else beside(x, t.copy("K"))
            for x, t in zip(self._primals, given, strict=True)
        ]
        for x, t in zip(self._primals, self._tangents, strict=True):
            if t is not None:
                gradient_like(x, self._logical(t), "A tangent")

    def _logical(self, tangent: Tensor) -> Tensor:
        level = self._recorder.level
        return tangent if level is None else level.pack(tangent)

    def __enter__(self) -> Self:
        recorder = self._recorder
        if recorder.is_open:
            raise TapeError("This ForwardAccumulator is already open. To nest, make another.")
        recording.begin(recorder)
        pairs = list(zip(self._primals, self._tangents, strict=True))
        self._primals, self._tangents = [], []  # a tangent should die with its Tensor
        try:
            for x, t in sorted(pairs, key=lambda pair: isinstance(pair[0]._storage, storage.View)):
                if t is not None:
                    self._watch(x, t)
        except BaseException as error:
            recording.end(recorder, error)
            raise
        return self

    def _watch(self, x: Tensor, t: Tensor) -> None:
        recorder = self._recorder
        current(x)
        with recorder.own_arithmetic():
            t = cast(self._logical(alias(t)), x.dtype)
            # An element that does not move contributes nothing, even where the slope is infinite.
            # That holds for the derivative with respect to the tangent only if there is none.
            masked = recorder.masks and not recording.is_tracked(t)
            tangent = Dense(t, t != 0 if masked else None)
            space = VSpace(recorded=True)
            space.simplify(tangent)
            if recorder.tracks(x) and (other := recorder.tangents.get(x._id)):
                tangent = space.add(tangent, other.like(other.values))
        recorder.watch(x, tangent)
        if isinstance(x._storage, storage.View):
            rebase_on(x, recorder)

    @recording.confined
    def jvp(self, y: Any) -> Any:
        """The derivative of `y`, or of each value in a nest, as Tensors."""
        return nest.rebuild_derivative(y, map(self._tangent_of, nest.leaves(y)))

    def _tangent_of(self, value: Any) -> Tensor:
        recorder, level = self._recorder, self._recorder.level
        y = as_target(value, "ForwardAccumulator.jvp")
        if y is value:
            check_recorded(recorder, y, "A value", "ForwardAccumulator")
        sharing.check_missed(recorder, recorder.leaves)
        recorder.prune()
        tangent = recorder.tangents.get(y._id)
        with recorder.own_arithmetic():
            t = zeros_like(y) if tangent is None else VSpace(recorded=True).clean(tangent)
            return alias(t if level is None else level.unpack(t))


def _level_for(tangents: Sequence[Any]) -> Level:
    sizes = {t.shape[:1] for t in tangents if t is not None}
    if len(sizes) != 1 or sizes == {()}:
        raise TapeError(
            "With batched=True, all tangents need a first axis of one length, but their shapes "
            f"are {[np.shape(t) for t in tangents]}."
        )
    return Level(sizes.pop()[0])


def push_forward(
    f: Function, primals: Any, tangents: Any, batched: bool = False, masks: bool = True
) -> tuple[Any, Any]:
    """`f(*primals)` and its derivative, as Tensors. `f` gets private copies."""
    primals = private(tuple(primals), "jvp")
    accumulator = ForwardAccumulator(primals, tuple(tangents), batched)
    accumulator._recorder.masks = masks
    with accumulator:
        y = as_results(recording.traceable(f)(*derive_again(primals, nest.leaves(primals))), "jvp")
    return y, accumulator.jvp(y)


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`(y, dy)`, where `y = f(*primals)` and `dy` is its derivative along `tangents`.

    `primals` and `tangents` are tuples, with an entry for each argument of `f`.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TapeError(
            "jvp takes its primals and tangents as tuples, with an entry for each argument of f: "
            "jvp(f, (x,), (dx,))."
        )
    plain = wants_plain(primals, tangents)
    y, dy = push_forward(f, numbers_placed(primals, primals), tangents)
    pairs = zip(nest.leaves(dy), nest.leaves(y), strict=True)
    slopes = [deliver(*pair, plain=False) for pair in pairs]
    del dy, pairs
    dy = without_derived(nest.rebuild_derivative(y, released(slopes) if plain else slopes))
    return to_plain(y) if plain else y, dy


def hvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, ...]:
    """The Hessian of the scalar `f` at `primals`, times `tangents`. All three are tuples."""
    count = len(primals) if isinstance(primals, tuple | list) else 0
    product: tuple[Any, ...] = jvp(grad(f, tuple(range(count))), primals, tangents)[1]
    return product
