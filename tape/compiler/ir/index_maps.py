"""Affine maps from the loop indices of a reader to those of the node that it reads.

A node can be computed where it is read, without being stored, if its indices are an affine function
of the reader's. That holds for slices, transposes, broadcasts and reshapes that split axes, but not
for reshapes that join them.
"""

from __future__ import annotations

from functools import lru_cache
from operator import mul
from typing import NamedTuple

from tape.backends import Shape
from tape.compiler.ir.nodes import Box, span, strides_of


class IndexMap(NamedTuple):
    origin: Shape
    """The index that the reader's first point stands for."""
    steps: tuple[Shape, ...]
    """How that index changes along each of the reader's axes."""

    def through(self, offset: int, strides: Shape) -> tuple[int, Shape]:
        """Turn an offset and strides on the node's domain into those on the reader's."""
        return offset + dot(self.origin, strides), tuple([dot(s, strides) for s in self.steps])

    @property
    def keeps_boxes(self) -> bool:
        """Whether the points that stand for a box always form a box."""
        return all(sum(map(abs, column)) <= 1 for column in zip(*self.steps, strict=True))

    def box(self, box: Box, domain: Shape) -> Box:
        """The points of the reader's domain that stand for those in `box`."""
        bounds = [(0, n) for n in domain]
        for axis, ((start, stop), first) in enumerate(zip(box, self.origin, strict=True)):
            moving = [(k, step[axis]) for k, step in enumerate(self.steps) if step[axis]]
            for k, step in moving:
                run = (
                    (start - first, stop - first)
                    if step > 0
                    else (first - stop + 1, first - start + 1)
                )
                bounds[k] = _common(bounds[k], run)
            if not moving and not start <= first < stop:
                bounds[0] = 0, 0
        return tuple(bounds)


@lru_cache(maxsize=4096)
def index_map(
    shape: Shape, domain: Shape, offset: int, strides: Shape, box: Box | None = None
) -> IndexMap | None:
    """The map for a reader on `domain` of a dense array of `shape`, if there is an affine one."""
    corner = [start for start, _ in box] if box else [0] * len(domain)
    extents = tuple([stop - start for start, stop in box]) if box else domain
    if min(extents, default=1) <= 0:
        return None
    offset += dot(corner, strides)
    first = unravel(offset, shape)
    steps = [
        tuple(
            [b - a for a, b in zip(first, unravel(offset + stride * (n > 1), shape), strict=True)]
        )
        for stride, n in zip(strides, extents, strict=True)
    ]
    origin = []
    for axis, n in enumerate(shape):
        along = tuple([step[axis] for step in steps])
        low, high = span(extents, along)
        if first[axis] + low < 0 or first[axis] + high >= n:
            return None
        origin.append(first[axis] - dot(corner, along))
    return IndexMap(tuple(origin), tuple(steps))


def unravel(offset: int, shape: Shape) -> list[int]:
    return [offset // stride % n for stride, n in zip(strides_of(shape), shape, strict=True)]


def dot(a: Shape | list[int], b: Shape | list[int]) -> int:
    return sum(map(mul, a, b))


def intersection(a: Box | None, b: Box | None) -> Box | None:
    return tuple(map(_common, a, b)) if a and b else a or b


def _common(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    start, stop = max(a[0], b[0]), min(a[1], b[1])
    return (start, stop) if start < stop else (0, 0)
