"""What is the same in every call of an op on operands of the same shapes and dtypes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from operator import itemgetter
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from tape.backends import Array, DType, Kernel, Shape
from tape.core.gradient_tape import LARGE_CALL, NO_ATTRS, Call, Edge, Entry
from tape.core.op import Op, Part, Rule
from tape.core.tensor import Tensor
from tape.core.vspace import identity

ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide"})
ELEMENT: Mapping[str, Any] = MappingProxyType({"window": None})
"""The attributes of a write to one element of a vector. Its key is with the edges."""


class Spec:
    """A type, shape and dtype. Equal ones are one object, so they are quick to look up by."""

    __slots__ = ("dtype", "shape", "size", "type")

    def __init__(self, kind: type, shape: Shape, dtype: DType) -> None:
        self.type, self.shape, self.dtype, self.size = kind, shape, dtype, math.prod(shape)


_spec = lru_cache(maxsize=4096)(Spec)


def array_spec(array: Array) -> Spec:
    return _spec(type(array), array.shape, array.dtype)  # type: ignore[arg-type]


def tensor_spec(x: Tensor) -> Spec:
    x._spec = spec = array_spec(x._array)
    return spec


class Route(NamedTuple):
    """The way from an op's output back to one operand."""

    rule: Callable[..., Any] | None
    """Takes `g`, and then what `pick` gave unless that is None. None passes `g` on as it is."""
    shape: Shape
    dtype: DType
    sure: type | None
    """A gradient of this type is sure to have that shape and dtype."""
    original: Rule

    def edge(self, source: int, saved: Any) -> Edge:
        count = len(self.original.parts)
        saved = saved if count > 1 else (saved,) * count
        return source, self.shape, self.dtype, self.original.function, saved


class Plan:
    """Shared by compact entries, which then need to hold only ids and saved values.

    What recording reads of each operand is spread over attributes, to be one step away.
    """

    __slots__ = (
        *("constant", "detail", "kernel", "op", "prune_threshold", "size", "spec"),
        *("pick_x", "pick_y", "x", "x_saves", "y", "y_saves"),
    )

    x: Route
    y: Route
    pick_x: Callable[[Any], Any]
    pick_y: Callable[[Any], Any]

    def __init__(self, op: Op, operands: Sequence[Any], kernel: Kernel, large: bool) -> None:
        self.op, self.kernel = op, kernel
        self.detail = LARGE_CALL if large else None
        self.prune_threshold = 0 if large else 64  # how many dead ids may wait to be pruned
        self.size = max([spec.size for spec in operands if isinstance(spec, Spec)], default=1)
        self.spec: Spec | None = None  # of the result, once there has been one
        self.constant: Callable[[Any], Array] | None = None
        self.x_saves = self.y_saves = 0  # a bit for each operand that the rule names
        for name, spec, rule in zip("xy", operands, op.rules, strict=False):
            if isinstance(spec, Spec) and rule is not None:
                function, pick, saves = _adapt(rule)
                uniform = op.name in ARITHMETIC and {*operands} <= {spec, int, float}
                is_sure = spec.type is not np.ndarray or (uniform and spec.dtype.isnative)
                sure = spec.type if is_sure else None
                setattr(self, name, Route(function, spec.shape, spec.dtype, sure, rule))
                setattr(self, f"pick_{name}", pick)
                setattr(self, f"{name}_saves", saves)

    def expand(self, entry: Entry) -> Call:
        """One of its entries, as `GradientTape.record` would have made it."""
        _, i, for_x, j, for_y = entry
        edges = [self.x.edge(i, for_x)] if i else []
        if j:
            edges.append(self.y.edge(j, for_y))
        return self.op, edges, {"key": for_x} if self.op.view else NO_ATTRS, self.detail

    def learn(self, result: Array) -> Spec:
        spec = array_spec(result)
        if spec.dtype.kind in "fcb":  # the dtype of `bools ** n` depends on n
            self.spec = spec
        return spec


@cache
def _adapt(rule: Rule) -> tuple[Callable[..., Any] | None, Callable[[Any], Any], int]:
    """A rule as one of at most one saved value, how to pick that from `(x, y, out, None)`, and a
    bit for each operand in it."""
    at = [which if part is Part.INPUT else 2 for part, which in rule.parts]
    function, saves = rule.function, sum(1 << k for k in at if k < 2)
    if len(at) > 1:
        return lambda g, saved: function(g, *saved), itemgetter(*at), saves
    return None if function is identity else function, itemgetter(at[0] if at else 3), saves


@cache
def constants(dtype: DType) -> Callable[[Any], Array]:
    """Python numbers as 0-d arrays, which a ufunc takes in a little over half the time."""
    return lru_cache(maxsize=256)(partial(np.array, dtype=dtype))
