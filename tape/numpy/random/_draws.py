"""Draws whose arguments hold Tensors.

A draw from a location-scale family is NumPy's standard draw, shifted and scaled. It takes the same
numbers from the stream, and its derivative holds those numbers fixed.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.core import recording
from tape.core.checks.examples import drawing_from, levels_drawing_from, marker, per_example
from tape.core.modes.batched import Level
from tape.core.tensor import Tensor
from tape.errors import TapeError
from tape.interop.mirror import promote
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function, call_for_errors, call_unsupported, holds_tensor
from tape.ops.manipulation.shape import as_shape
from tape.ops.protocols.storing import into


@dataclass(slots=True)
class Source:
    """One of NumPy's streams."""

    kind: type
    methods: Any
    """Has NumPy's own functions for drawing from it."""

    def draw(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if recording.frame().batching:
            with drawing_from(self.methods):
                return self._draw(name, args, kwargs)
        return self._draw(name, args, kwargs)

    def _draw(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if holds_tensor(args) or (kwargs and holds_tensor(kwargs)) or self.levels():
            return _WITH_TENSORS.get(name, _constant)(self, name, *args, **kwargs)
        if recording.is_active():
            return promote(self.plain(name, *args, **kwargs), args, kwargs)
        return getattr(self.methods, name)(*args, **kwargs)

    def plain(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        # NumPy's methods call each other through the instance, and expect plain arrays.
        with recording.inside(recording.Frame(quiet=True)):
            return getattr(self.methods, name)(*args, **kwargs)

    def levels(self) -> list[Level]:
        """The levels of `vmap` whose examples each get their own draw."""
        return levels_drawing_from(self.methods)

    def standard(self, name: str, shape: Shape) -> Array:
        """A draw with the default parameters, for all examples at once."""
        levels = self.levels()
        values = self.plain(name, size=(*[level.size for level in levels], *shape))
        return per_example(levels, values) if levels else values

    def check(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        """Raise or warn as NumPy does about these parameters, and leave the stream alone."""
        call_for_errors(getattr(_spare(self.kind), name), *args, **kwargs)


@functools.cache
def _spare(kind: type) -> Any:
    return kind(np.random.PCG64(0))


def _constant(source: Source, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A draw that has no derivative, and so refuses tracked parameters."""
    out = kwargs.get("out")
    levels = source.levels()
    if levels and out is not None:
        return into(out, source.draw(name, args, {**kwargs, "out": None, "size": out.shape}))
    if isinstance(out, Tensor):
        return into(out, source.draw(name, args, {**kwargs, "out": np.empty_like(out._array)}))
    if (trace := recording.frame().trace) and holds_tensor((args, kwargs)):
        trace.give_up(f"it calls numpy.random's {name} on traced values")
    draw: Any = functools.partial(source.plain, name)
    if levels:  # a batched argument makes the call run once for each example
        draw, args = functools.partial(_for_one_example, draw), (marker(levels), *args)
    draw.__module__, draw.__name__ = "numpy.random", name
    return call_unsupported(draw, args, kwargs)


def _for_one_example(draw: Function, _: Array, /, *args: Any, **kwargs: Any) -> Any:
    result = draw(*args, **kwargs)
    return np.asarray(result)[()] if type(result) in (bool, int, float) else result


def _parameters(source: Source, name: str, size: Any, *values: Any) -> tuple[Any, ...]:
    """The shape of a draw, and then its parameters in double precision."""
    source.check(name, *values)
    arrays = [cast(asarray(value), np.float64) for value in values]
    common = np.broadcast_shapes(*(array.shape for array in arrays))
    shape = common if size is None else as_shape(size)
    if np.broadcast_shapes(shape, common) != shape:
        raise ValueError(f"Output size {shape} is not compatible with parameters of shape {common}")
    return shape, *arrays


def _shifted(source: Source, name: str, /, loc: Any = 0, scale: Any = 1, size: Any = None) -> Array:
    shape, loc, scale = _parameters(source, name, size, loc, scale)
    return loc + scale * source.standard(name, shape)


def _uniform(source: Source, name: str, /, low: Any = 0, high: Any = 1, size: Any = None) -> Array:
    shape, low, high = _parameters(source, name, size, low, high)
    return low + (high - low) * source.standard(name, shape)


def _exponential(source: Source, name: str, /, scale: Any = 1, size: Any = None) -> Array:
    shape, scale = _parameters(source, name, size, scale)
    return scale * source.standard(name, shape)


def _lognormal(source: Source, _: str, /, mean: Any = 0, sigma: Any = 1, size: Any = None) -> Array:
    return np.exp(_shifted(source, "normal", mean, sigma, size))


def _multivariate_normal(
    source: Source, name: str, /, mean: Any, cov: Any, size: Any = None, *args: Any, **kwargs: Any
) -> Array:
    source.check(name, mean, cov, None, *args, **kwargs)
    mean, cov = cast(asarray(mean), np.float64), cast(asarray(cov), np.float64)
    method = kwargs.get("method", "svd")
    if method == "cholesky":
        root = np.linalg.cholesky(cov).T
    elif method == "eigh":
        variances, axes = np.linalg.eigh(cov)
        root = (axes * np.sqrt(abs(variances))).T
    else:
        left, variances, right = np.linalg.svd(cov)
        axes = left.T if source.kind is np.random.Generator else right
        root = np.sqrt(variances)[:, None] * axes
    shape: Shape = () if size is None else as_shape(size)
    return mean + source.standard("standard_normal", shape + mean.shape) @ root


def _rearranged(parameter: str) -> Function:
    """For methods that pick elements from their first argument. NumPy picks their positions."""

    def draw(source: Source, name: str, /, *args: Any, **kwargs: Any) -> Any:
        first, *rest = args or (kwargs.pop(parameter),)
        if not holds_tensor(first) or not (x := asarray(first)).ndim:
            return _constant(source, name, first, *rest, **kwargs)
        out = kwargs.pop("out", None)
        positions = _constant(source, name, _positions(x), *rest, **kwargs)
        return into(out, np.take(x, positions), "safe")

    return draw


def _shuffle(source: Source, name: str, /, x: Any, *args: Any, **kwargs: Any) -> None:
    if source.levels():
        if not isinstance(x, Tensor):
            raise TapeError(
                f"Under vmap each example gets its own shuffle, which a {type(x).__name__} cannot "
                "hold. Use `x = rng.permutation(x)`."
            )
        x[...] = source.draw("permutation", (x, *args), kwargs)
    elif isinstance(x, Tensor):
        source.plain(name, positions := _positions(x), *args, **kwargs)
        x[...] = np.take(x, positions)
    else:
        source.plain(name, x, *args, **kwargs)


def _positions(x: Array) -> Array:
    positions = np.empty_like(x._array if isinstance(x, Tensor) else x, np.intp)
    positions[...] = np.arange(x.size).reshape(x.shape)
    return positions


_WITH_TENSORS: dict[str, Function] = {
    **dict.fromkeys(("gumbel", "laplace", "logistic", "normal"), _shifted),
    "uniform": _uniform,
    "exponential": _exponential,
    "lognormal": _lognormal,
    "multivariate_normal": _multivariate_normal,
    "choice": _rearranged("a"),
    "permutation": _rearranged("x"),
    "permuted": _rearranged("x"),
    "shuffle": _shuffle,
}
