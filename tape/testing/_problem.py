"""A function of nests of arrays, seen as one from a real vector to a real vector."""

from __future__ import annotations

import inspect
import itertools
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tape.backends import HOST, Array
from tape.core.containers import nest
from tape.core.modes.inspection import on_host
from tape.core.tensor import Tensor, is_inexact, wrap
from tape.errors import TapeError
from tape.ops.creation import tensor
from tape.transforms.derived import derive_again
from tape.transforms.values import as_source

Function: TypeAlias = Callable[..., Any]
Vector: TypeAlias = np.typing.NDArray[np.float64]

EPSILON = float(np.finfo(float).eps)


class Space:
    """Named arrays as one real vector. A complex element takes two places."""

    def __init__(self, names: Sequence[str], values: Sequence[Any]) -> None:
        self.names = list(names)
        self.devices = [x.device if isinstance(x, Tensor) else HOST.name for x in values]
        arrays = list(map(on_host, values))
        self.likes = [a.astype(complex if a.dtype.kind == "c" else float) for a in arrays]
        sizes = [a.size * a.itemsize // 8 for a in self.likes]
        self.starts = [0, *itertools.accumulate(sizes)]
        self.parts = list(itertools.starmap(slice, itertools.pairwise(self.starts)))
        self.size = self.starts[-1]
        self.epsilon = np.repeat([_epsilon(a.dtype) for a in arrays], sizes)

    def pack(self, values: Sequence[Any]) -> Vector:
        """None stands for zeros."""
        vector = np.zeros(self.size)
        for like, part, value in zip(self.likes, self.parts, values, strict=True):
            if value is not None:
                array = on_host(value) if isinstance(value, Tensor) else value
                vector[part].view(like.dtype)[:] = array.reshape(like.size)
        return vector

    def on_host(self, vector: Vector) -> list[Array]:
        arrays = [np.empty_like(like) for like in self.likes]  # memory order decides what is a view
        for array, part in zip(arrays, self.parts, strict=True):
            array[...] = vector[part].view(array.dtype).reshape(array.shape)
        return arrays

    def unpack(self, vector: Vector) -> list[Tensor]:
        pairs = zip(self.on_host(vector), self.devices, strict=True)
        return [wrap(a) if device == HOST.name else tensor(a, device=device) for a, device in pairs]

    def mapped(self, function: Function, vector: Vector) -> Vector:
        return self.pack([np.asarray(function(a)) for a in self.on_host(vector)])

    def leaf_at(self, place: int) -> int:
        return bisect(self.starts, place) - 1

    def element_at(self, place: int) -> str:
        """`x[1, 2].imag`."""
        leaf = self.leaf_at(place)
        like = self.likes[leaf]
        position, part = divmod(place - self.starts[leaf], like.itemsize // 8)
        index = [int(i) for i in np.unravel_index(position, like.shape)]
        half = (".real", ".imag")[part] if like.dtype.kind == "c" else ""
        return f"{self.names[leaf]}{index or ''}{half}"


def _epsilon(dtype: Any) -> float:
    return max(float(np.finfo(dtype).eps), EPSILON) if dtype.kind in "fc" else 2.0**-7  # bfloat16


class Claim(NamedTuple):
    """A derivative to be checked."""

    label: str
    terms: Callable[[Vector, Vector], Vector]
    """For weights `w` and a direction `v`, numbers whose sum is claimed to be `w @ J @ v`."""


def products(values: Vector, weights: Vector) -> Vector:
    """Where the weight is zero the value does not count, even if it is NaN."""
    return np.multiply(values, weights, out=np.zeros(len(weights)), where=weights != 0)


@dataclass(frozen=True)
class Problem:
    """A function at a point, and what is claimed of its derivative there."""

    inputs: Space
    outputs: Space
    x: Vector
    y: Vector
    run: Callable[[Vector], list[Any]]
    claims_at: Callable[[Vector], Sequence[Claim]]
    residue: Vector | float = 0.0
    """How much of each element of `y` may be the rounding of terms that have cancelled."""

    def at(self, x: Vector) -> Vector:
        """The function's value, or NaNs if `x` is outside its domain."""
        try:
            with np.errstate(all="ignore"):
                return self.outputs.pack(self.run(x))
        except Exception:  # it worked at the point itself, so the step is to blame
            return np.full(self.outputs.size, np.nan)

    def moved_to(self, x: Vector) -> Problem:
        return replace(self, x=x, y=self.at(x))


class Arguments:
    """The float and complex leaves of a call's arguments, which are the ones to vary."""

    def __init__(self, caller: str, f: Function, args: Sequence[Any], fixed: Any = ()) -> None:
        self.caller, self.args = caller, tuple(args)
        self.leaves = nest.leaves(self.args)
        parameters = _parameter_names(f, len(args))
        named = [
            (k, f"{parameters[k]}.{path}" if path else parameters[k])
            for k, arg in enumerate(args)
            for path, _ in nest.named_leaves(arg)
        ]
        self.varied = [
            i for i, x in enumerate(self.leaves) if has_derivative(x) and named[i][0] not in fixed
        ]
        if not self.varied:
            raise TapeError(f"{caller} has nothing to vary. Pass a float or complex argument.")
        self.names = [named[i][1] for i in self.varied]
        self.titles = [f"argument {k} ({name})" for k, name in map(named.__getitem__, self.varied)]

    def space(self, values: Sequence[Any]) -> Space:
        """That of the varied arrays, which must hold something that can move."""
        space = Space(self.names, values)
        if space.size and not any(np.isfinite(x).any() for x in space.likes):
            raise TapeError(
                f"{self.caller} has nothing to vary, since every number in the arguments is NaN or "
                "infinite. Check at a finite point."
            )
        return space

    def values(self) -> list[Any]:
        """As Tensors. Plain ones go to the others' device, as they would in an op."""
        given = [self.leaves[i] for i in self.varied]
        sources = [as_source(x, "The checker") for x in given]
        device = next((x.device for x in sources if x.device != HOST.name), HOST.name)
        return [
            source if isinstance(x, Tensor) or source.device != HOST.name else source.to(device)
            for x, source in zip(given, sources, strict=True)
        ]

    def replaced(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """The arguments with other values, which are scalars where the originals were."""
        given = {
            i: x[()] if np.isscalar(self.leaves[i]) and hasattr(x, "shape") else x
            for i, x in zip(self.varied, values, strict=True)
        }
        leaves = [given.get(i, leaf) for i, leaf in enumerate(self.leaves)]
        return tuple(derive_again(nest.rebuild(self.args, leaves), given.values(), moved=True))


def _parameter_names(f: Function, count: int) -> list[str]:
    code = getattr(inspect.unwrap(f), "__code__", None)
    known = code.co_varnames[inspect.ismethod(f) : code.co_argcount] if code else ()
    return [known[k] if k < len(known) else f"args[{k}]" for k in range(count)]


def has_derivative(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(value, float | complex) or (isinstance(dtype, np.dtype) and is_inexact(dtype))


def numbered(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}{k}" for k in range(count)]
