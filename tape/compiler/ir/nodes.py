"""The form that the optimising passes work on: values that never change, and loops over them.

Each node is a dense array in C order. Views, transposes and broadcasts are no nodes: they are the
offset and strides with which a node reads an operand, for each point of its own `domain`.

Note [Writes in place]
A WRITE node is the next version of its `base`, and takes over that one's memory. Lowering gives it
a base that nothing reads afterwards, and every later pass keeps it so.
"""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from tape.backends import DType, Shape

INPUT = "input"  # `attr` is its position
DATA = "data"  # `attr` is a constant array
NUMBER = "number"  # `attr` is a constant NumPy scalar
BLANK = "blank"  # memory that is yet to be written
MAP = "map"  # `op` of its operands, at each point of the domain
REDUCE = "reduce"  # folds its operand with `op`, along the axes where `place` has a stride of 0
WRITE = "write"  # "store", "scatter" or "scatter_add" at `place`
GUARD = "guard"  # fails the check numbered `attr` unless its operand is true
ROUTINE = "routine"  # `attr` is a kernel that is written by hand
HOST = "host"  # `attr` is a call that the back end runs
RESULT = "result"  # of the HOST node that it comes `after`

Box: TypeAlias = tuple[tuple[int, int], ...]
"""A start and a stop for each axis of a domain."""

Ref: TypeAlias = tuple["Node", int, Shape, Box | None]
"""A node, an offset and strides in elements, and the box outside which it must not be read."""


class Node:
    __slots__ = (
        *("after", "args", "attr", "base", "domain", "dtype", "kind", "mutable", "op", "place"),
        *("root", "size", "is_derivative"),
    )

    def __init__(
        self,
        kind: str,
        op: str,
        dtype: str,
        size: int,
        args: tuple[Ref, ...] = (),
        domain: Shape = (),
        attr: Any = None,
    ) -> None:
        self.kind, self.op, self.dtype, self.size = kind, op, dtype, size
        self.args, self.domain, self.attr = args, domain, attr
        self.place: tuple[int, Shape] | None = None  # where results go, unless that is in order
        self.base: Node | None = None
        self.root: Node | None = None  # the first version, which owns the memory
        self.after: Node | None = None  # what must have run, though nothing of it is read
        self.mutable = False  # whether a WRITE will take over its memory
        self.is_derivative = False  # whether it belongs to a backward pass

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype} {self.domain or self.size}>"

    def overwrite(self, base: Node) -> None:
        self.base, self.root = base, base.root or base

    @property
    def nbytes(self) -> int:
        return self.size * itemsize(self.dtype)


@dataclass(slots=True)
class Flow:
    """Nodes in an order in which they can run."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]


@lru_cache
def code_of(dtype: DType) -> str:
    """A dtype as nodes name it: "f8" or "b1", or "V2_float16" for one that C cannot compute in."""
    known = dtype.isnative and dtype.char in "?bhilqBHILQfdFD"
    name = dtype.name if dtype.isnative else f"swapped_{dtype.name}"
    return f"{dtype.kind}{dtype.itemsize}" if known else f"V{dtype.itemsize}_{name}"


@lru_cache
def itemsize(code: str) -> int:
    return np.dtype(code.partition("_")[0]).itemsize


@lru_cache(maxsize=4096)
def strides_of(domain: Shape) -> Shape:
    return tuple([math.prod(domain[k + 1 :]) for k in range(len(domain))])


def whole(node: Node, domain: Shape) -> Ref:
    return node, 0, strides_of(domain), None


def span(domain: Shape, strides: Shape) -> tuple[int, int]:
    """The lowest and the highest offset that these strides reach."""
    reaches = [stride * (n - 1) for stride, n in zip(strides, domain, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)


def as_word(number: Node) -> int:
    """A NUMBER as the 64 bits that a kernel is given."""
    if number.dtype[0] == "f":
        return int(struct.unpack("q", number.attr.tobytes().ljust(8, b"\0"))[0])
    return (int(number.attr) + 2**63) % 2**64 - 2**63
