"""In which order to loop over an array's axes, and how its operands are then read."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tape.backends import Shape
from tape.compiler.ir.index_maps import dot
from tape.compiler.ir.nodes import Ref, code_of
from tape.core.modes.symbols import Form, Layout, Place, layout

TINY = 4
"""Arrays up to this size are taken apart into scalars, which can stay in registers."""

_CROSSES_CACHE = 4096


class Traversal(NamedTuple):
    """A way to loop over an array: by its axes in memory order, without those of length 1."""

    shape: Shape
    axes: Shape
    domain: Shape
    dtype: str


@lru_cache(maxsize=4096)
def traversal_of(array: Layout) -> Traversal:
    long = [axis for axis, n in enumerate(array.shape) if n != 1]
    axes = _slowest_first(long, array.strides)
    return Traversal(array.shape, axes, tuple([array.shape[k] for k in axes]), code_of(array.dtype))


@lru_cache(maxsize=4096)
def steps(array: Layout, traversal: Traversal, size: int) -> Shape:
    """The strides of `array`, broadcast to the traversal, in elements of this size."""
    extra = len(traversal.shape) - len(array.shape)
    axes = [axis - extra for axis in traversal.axes]
    return tuple([array.strides[k] // size if k >= 0 and array.shape[k] > 1 else 0 for k in axes])


@lru_cache(maxsize=4096)
def offsets_in(domain: Shape, strides: Shape) -> Shape:
    return tuple([dot(index, strides) for index in itertools.product(*map(range, domain))])


def restrided(place: Place, shape: Sequence[int], strides: Sequence[int]) -> Place:
    return *place[:2], layout(place[2].dtype, tuple(shape), tuple(strides), True, Form.ARRAY)


POINT = Traversal((), (), (), "")


def _slowest_first(axes: Iterable[int], strides: Shape) -> Shape:
    """An axis along which nothing moves counts as the slowest."""
    return tuple(sorted(axes, key=lambda axis: -abs(strides[axis] or 1 << 62)))


def permuted(values: Shape, order: Iterable[int]) -> Shape:
    return tuple([values[k] for k in order])


def better_order(refs: Sequence[Ref], domain: Shape) -> Shape | None:
    """An order of the axes in which fewer operands are read across their rows, if there is one.

    Only what is returned has to be laid out as NumPy would have it.
    """
    crossed = [ref[2] for ref in refs if abs(ref[2][-1]) > 1 and ref[0].size >= _CROSSES_CACHE]
    best, fewest = None, len(crossed)
    for strides in crossed:
        order = _slowest_first(range(len(domain)), strides)
        steps = [abs(ref[2][order[-1]]) for ref in refs if ref[0].size >= _CROSSES_CACHE]
        if domain[order[-1]] > TINY and (count := sum(s > 1 for s in steps)) < fewest:
            best, fewest = order, count
    return best
