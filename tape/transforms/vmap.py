"""`vmap`: a function of one example, run on many at once."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape.core import recording
from tape.core.checks.examples import mapping
from tape.core.containers import nest
from tape.core.modes.batched import Level
from tape.core.tensor import Tensor
from tape.errors import TapeError, describe
from tape.ops.arrays import alias
from tape.ops.dispatch import Function
from tape.state.draws import PlainDraws
from tape.transforms.blocks import surfacing_our_errors
from tape.transforms.derived import derive_again, without_derived
from tape.transforms.pickling import transform
from tape.transforms.reverse import as_target
from tape.transforms.values import as_source, released, wants_plain


@transform
def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """Map `f` over an axis of its arguments, with one call of `f` for all examples.

    Args:
        f: A function of one example. Keyword arguments are the same for all examples.
        in_axes: The axis to map, or None for an argument that all examples share. One for all
            arguments, or a tuple with an entry for each, which may mirror the argument's nest.
        out_axes: Where the mapped axis goes in each result, given in the same way.
    """

    @recording.confined
    def run(args: Any, kwargs: Any) -> tuple[Any, list[Tensor]]:
        """The structure of the result, and its leaves."""
        leaves, axes = nest.leaves(args), list(_axes(args, in_axes, "in_axes"))
        batches = {
            i: _batch_first(x, axis)
            for i, (x, axis) in enumerate(zip(leaves, axes, strict=True))
            if axis is not None
        }
        sizes = {len(batch) for batch in batches.values()}
        if len(sizes) != 1:
            raise TapeError(
                "vmap needs at least one mapped argument, and one length for all the mapped axes, "
                f"but their lengths are {[len(batch) for batch in batches.values()]}."
            )
        level = Level(sizes.pop())
        examples = [level.pack(batches[i]) if i in batches else x for i, x in enumerate(leaves)]
        shared = [x for i, x in enumerate(leaves) if i not in batches]
        watcher = PlainDraws(f, [*shared, *kwargs.values()])
        with (
            recording.announced(level),
            level.entered(),
            mapping(level, watcher),
            surfacing_our_errors(),
        ):
            mapped = [examples[i] for i in batches]
            given = derive_again(nest.rebuild(args, examples), mapped)
            with watcher.watching_new_generators():
                result = recording.traceable(f)(*given, **kwargs)
            pairs = zip(nest.leaves(result), _axes(result, out_axes, "out_axes"), strict=True)
            return nest.map_leaves(id, result), [_unbatch(level, y, axis) for y, axis in pairs]

    @functools.wraps(f)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        plain = wants_plain(args, kwargs)
        structure, results = run(args, kwargs)
        return nest.rebuild(without_derived(structure), released(results) if plain else results)

    return wrapper


def _axes(values: Any, axes: Any, what: str) -> Iterator[int | None]:
    """The axis for each leaf of `values`. One axis stands for all the leaves below it."""
    if axes is None or hasattr(axes, "__index__"):
        yield from [axes] * len(nest.leaves(values))
        return
    for part, axis in nest.paired_children(values, axes, what):
        yield from _axes(part, axis, what)


def _batch_first(value: Any, axis: int) -> Any:
    x: Any = as_source(value, "vmap")
    if not -x.ndim <= axis < x.ndim:
        raise TapeError(
            f"vmap cannot map axis {axis} of an argument that is {describe(x)}. "
            "Give None in in_axes for an argument that all examples share."
        )
    return np.moveaxis(x, axis, 0) if axis else x


def _unbatch(level: Level, value: Any, axis: int | None) -> Tensor:
    y = as_target(value, "vmap")
    if axis is None:
        if level.holds(y):
            raise TapeError(
                f"out_axes is None for a result ({describe(y)}) that differs between examples. "
                "Give it an axis."
            )
        return y
    batch: Any = level.unpack(y)
    if axis:
        batch = np.moveaxis(batch, 0, normalize_axis_index(axis, batch.ndim))
    return alias(batch)
