"""A function of flat arrays, closed under the pullback, the pushforward and batching.

Another library needs just these three to give every order and mode. Each is a pure function that
runs the first one again, so none keeps a tape between calls, and each is compiled if that is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from tape.backends import DType, Shape
from tape.compiler.function import Function
from tape.core import recording
from tape.core.containers import nest
from tape.core.modes.batched import NotBatchableError
from tape.core.tensor import Tensor, is_inexact, wrap
from tape.errors import TapeError
from tape.interop.dlpack import from_dlpack
from tape.ops.creation import stop_gradient
from tape.ops.values import complain_if
from tape.transforms.forward import jvp
from tape.transforms.reverse import as_target, vjp
from tape.transforms.values import released
from tape.transforms.vmap import vmap

Flags = tuple[bool, ...]


class Spec(NamedTuple):
    shape: Shape
    dtype: DType


class Family:
    """`function(rest, *arrays)`, where `rest` holds the user's other arguments."""

    def __init__(self, function: Callable[..., Any], is_compiled: bool) -> None:
        self.function, self.is_compiled = function, is_compiled
        self.run = Function(function) if is_compiled else function
        self._derived: dict[Any, Family] = {}

    @classmethod
    def of(cls, f: Callable[..., Any]) -> Family:
        def function(rest: Any, *arrays: Any) -> Any:
            like, is_array = rest
            given = iter(arrays)
            pairs = zip(nest.leaves(like), is_array, strict=True)
            args, kwargs = nest.rebuild(like, [next(given) if flag else x for x, flag in pairs])
            result = recording.traceable(f)(*args, **kwargs)
            return nest.map_leaves(lambda y: as_target(y, "to_torch or to_jax"), result)

        function.__name__ = getattr(f, "__name__", "function")
        return cls(function, isinstance(f, Function))

    def derived(self, make: Callable[..., Any], *settings: Any) -> Family:
        if (key := (make, *settings)) not in self._derived:
            function = partial(make, self.function, *settings)
            function.__name__ = self.function.__name__  # type: ignore[attr-defined]
            self._derived[key] = Family(function, self.is_compiled)
        return self._derived[key]


class Call:
    """One of a family, for one call by the user.

    Attributes:
        specs: Those of its results, once they are known.
        structure: The nest that the user's function returns, in a list, once it has run.
    """

    def __init__(self, family: Family, rest: Any, specs: Sequence[Spec] | None = None) -> None:
        self.family, self.rest, self.specs = family, rest, specs
        self.structure: list[Any] = []

    @classmethod
    def of(cls, family: Family, arguments: Any, kind: Any) -> tuple[Call, list[Any]]:
        """The call, and its operands: those of the arguments' leaves that are of some kind."""
        leaves = nest.leaves(arguments)
        is_array = tuple([isinstance(x, kind) for x in leaves])
        like = nest.map_leaves(lambda x: 0 if isinstance(x, kind) else x, arguments)
        return cls(family, (like, is_array)), list(compress(leaves, is_array))

    def __call__(self, *arrays: Any) -> list[Any]:
        """From arrays of any library to new ones that can be exported by DLPack."""
        result = self._run(list(map(_borrowed, arrays)))
        self.structure[:] = [nest.map_leaves(lambda _: 0, result)]
        leaves = [as_target(y, "to_torch or to_jax") for y in nest.leaves(result)]
        del result
        return [y if hasattr(y, "__dlpack__") else np.asarray(y) for y in released(leaves)]

    def _run(self, operands: Sequence[Tensor]) -> Any:
        return self.family.run(self.rest, *operands)

    def results_for(self, given: Sequence[Spec]) -> Sequence[Spec]:
        """If nothing else tells, this runs the function on made-up values."""
        if self.specs is None:
            with np.errstate(all="ignore"):
                self.specs = [Spec(y.shape, y.dtype) for y in self(*map(_made_up, given))]
        return self.specs

    def pullback(self, needs: Flags, seeded: Flags, given: Sequence[Spec]) -> Call:
        """Its operands are this one's, its results, and the seeds of those that are `seeded`."""
        family = self.family.derived(_pullback, needs, seeded)
        return Call(family, self.rest, list(compress(given, needs)))

    def pushforward(self, moving: Flags, results: Sequence[Spec]) -> Pushforward:
        """Its operands are this one's, its results, and the tangents of those that are `moving`.
        It gives a tangent for each result that is a float or complex."""
        return Pushforward(self, moving, results)

    def batched(self, mapped: Flags, size: int) -> Call:
        """Along the first axis of the operands that are `mapped`."""
        return _Batched(self, mapped, size)


class Pushforward(Call):
    def __init__(self, primal: Call, moving: Flags, results: Sequence[Spec]) -> None:
        self.primal, self.moving = primal, moving
        self.has_tangent = tuple([is_inexact(y.dtype) for y in results])
        family = primal.family.derived(_pushforward, moving, self.has_tangent)
        super().__init__(family, primal.rest, list(compress(results, self.has_tangent)))


class _Batched(Call):
    def __init__(self, single: Call, mapped: Flags, size: int) -> None:
        super().__init__(single.family.derived(_batch, mapped), single.rest)
        self.single, self.mapped, self.size, self.structure = single, mapped, size, single.structure

    def results_for(self, given: Sequence[Spec]) -> Sequence[Spec]:
        pairs = zip(given, self.mapped, strict=True)
        one = [Spec(x.shape[is_mapped:], x.dtype) for x, is_mapped in pairs]
        return [Spec((self.size, *y.shape), y.dtype) for y in self.single.results_for(one)]


def _borrowed(array: Any) -> Tensor:
    """It shares the array's memory, until something writes to it."""
    x = wrap(from_dlpack(array)._array)
    return x if x.ndim else x[()]


def _made_up(spec: Spec) -> Any:
    """Few functions fail on integer zeros, or on small positive floats with a heavy diagonal."""
    if not is_inexact(spec.dtype):
        return wrap(np.zeros(spec.shape, spec.dtype))
    x = np.random.default_rng(0).uniform(0.1, 0.3, spec.shape)
    if len(spec.shape) > 1 and (n := spec.shape[-1]) == spec.shape[-2]:
        x = (x + x.mT) / (2 * n) + np.eye(n) / 2
    return wrap(np.asarray(x, spec.dtype))


def _restricted(f: Any, rest: Any, xs: Sequence[Any], flags: Flags) -> Callable[..., list[Any]]:
    """`f` as a function of the operands that `flags` marks, with a list of results."""

    def function(*chosen: Any) -> list[Any]:
        given = iter(chosen)
        operands = [next(given) if flag else x for x, flag in zip(xs, flags, strict=True)]
        return nest.leaves(f(rest, *operands))

    return function


def _pullback(f: Any, needs: Flags, seeded: Flags, rest: Any, *operands: Any) -> Any:
    xs, ys, dys = _split(operands, len(needs), len(seeded))
    again, pull = vjp(_restricted(f, rest, xs, needs), *compress(xs, needs))
    _require_same(ys, again)
    given = iter(dys)
    return pull([next(given) if flag else None for flag in seeded])


def _pushforward(f: Any, moving: Flags, wanted: Flags, rest: Any, *operands: Any) -> Any:
    xs, ys, dxs = _split(operands, len(moving), len(wanted))
    again, dys = jvp(_restricted(f, rest, xs, moving), list(compress(xs, moving)), dxs)
    _require_same(ys, again)
    return list(compress(dys, wanted))


def _batch(f: Any, mapped: Flags, rest: Any, *operands: Any) -> Any:
    try:
        return vmap(partial(f, rest), tuple([0 if flag else None for flag in mapped]))(*operands)
    except NotBatchableError:  # the examples take different branches
        pairs = list(zip(operands, mapped, strict=True))
        size = len(operands[mapped.index(True)])
        each = [f(rest, *[x[k] if flag else x for x, flag in pairs]) for k in range(size)]
        return nest.rebuild(each[0], map(np.stack, zip(*map(nest.leaves, each), strict=True)))


def _split(operands: Sequence[Any], first: int, second: int) -> tuple[Sequence[Any], ...]:
    return operands[:first], operands[first : first + second], operands[first + second :]


def _require_same(first: Sequence[Any], again: Sequence[Any]) -> None:
    """The two runs may round differently, since only one of them is fused with a derivative."""
    error = TapeError(
        "A function under to_torch or to_jax gave another result when it was run again for its "
        "derivative. Pass random numbers, and any state that changes, as arguments."
    )
    for before, now in zip(first, again, strict=True):
        if is_inexact(before.dtype) and before.size:
            a, b = stop_gradient(before), stop_gradient(now)
            tolerance = {2: 1e-1, 4: 1e-3}.get(a.real.itemsize, 1e-6)
            scale = np.max(np.where(np.isfinite(a), abs(a), 0))
            complain_if(abs(a - b) > tolerance * (scale + 1e-3), error)
