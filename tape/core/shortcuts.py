"""`TapeOperation` and `GradientTape.record` in one step, for the commonest calls.

On a small array the general path costs several times the arithmetic. These functions cover small
host arrays under at most one tape, write exactly the entry that `record` would, and hand anything
else to the general path. They repeat themselves because a helper's call would cost a tenth of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from types import MappingProxyType
from typing import Any

import numpy as np

from tape.backends import HOST_TYPES, LARGE, Shape
from tape.core import storage
from tape.core.op import Kind, Part
from tape.core.operation import TapeOperation
from tape.core.recording import frame
from tape.core.storage import stable
from tape.core.tensor import Tensor, next_id

_NUMBERS = (HOST_TYPES - {np.ndarray, np.object_}) | {float, int, bool}
"""Not `complex`: `1j * np.float64(2)` is Python's product, and gives no NumPy scalar."""
_NO_ATTRS: Any = MappingProxyType({})
_PRUNE_EVERY = 32
_new = object.__new__


def _plan(operation: TapeOperation) -> list[Any]:
    """For each input, its rule and a function that picks its arguments from `(*inputs, out)`."""
    plan: list[Any] = []
    for rule in operation.op.rules:
        assert rule is not None
        assert all(part in (Part.INPUT, Part.OUT) for part, _ in rule.parts)
        at = [-1 if part is Part.OUT else which for part, which in rule.parts]
        one_or_none = slice(at[0], at[0] + 1 or None) if at else slice(0)
        plan += rule.function, itemgetter(*at) if len(at) > 1 else itemgetter(one_or_none)
    return plan


def unary(operation: TapeOperation, kernel: Callable[[Any], Any]) -> Callable[[Any], Any]:
    op, plan = operation.op, []
    constant = op.kind is Kind.CONSTANT

    def call(x: Any) -> Any:
        if not isinstance(x, Tensor) or x._data.size >= LARGE:
            return operation(x)
        a = x._data if x._storage is None else stable(x)
        tape = None
        if x._tags and not constant:
            tape = frame().solo
            if tape is None:
                return operation(x)
        out = _new(Tensor)
        out._tags, out._storage = (), None
        out._data = c = kernel(a)
        out._id = k = next_id()
        if tape is not None and (i := x._id) in (usage := tape.usage):
            if not plan:
                plan[:] = _plan(operation)  # rules are attached after their ops are defined
            usage[i] += 1
            usage[k] = 1
            edge = i, a.shape, a.dtype, plan[0], plan[1]((a, c))
            tape.producers[k] = op, (edge,), _NO_ATTRS, None
            out._tags = tape.tags
            if len(tape.tag.dead) > _PRUNE_EVERY:
                tape.prune()
        return out

    return call


@lru_cache(maxsize=1024)
def _small_broadcast(a: Shape, b: Shape) -> bool:
    pairs = zip(a[::-1] + (1,) * len(b), b[::-1] + (1,) * len(a), strict=True)
    return math.prod(map(max, pairs)) < LARGE


def _small_product(a: Shape, b: Shape) -> bool:
    return len(a) <= 2 >= len(b) and math.prod(a) < LARGE > math.prod(b)


def binary(
    operation: TapeOperation,
    kernel: Callable[[Any, Any], Any],
    otherwise: Callable[[Any, Any], Any],
) -> Callable[[Any, Any], Any]:
    op, plan = operation.op, []
    constant = op.kind is Kind.CONSTANT
    is_small = _small_product if op.kind is Kind.MULTILINEAR else _small_broadcast

    def call(x: Any, y: Any) -> Any:
        i = j = 0
        if type(x) in _NUMBERS:
            if not isinstance(y, Tensor):
                return otherwise(x, y)
            a, size = x, 1
        elif isinstance(x, Tensor) and (size := x._data.size) < LARGE:
            a = x._data if x._storage is None else stable(x)
            if x._tags:
                i = x._id
        elif type(x) is np.ndarray and (size := x.size) < 256 and x.dtype.kind != "O":
            if not isinstance(y, Tensor):
                return otherwise(x, y)
            a = x.copy("K")
        else:
            return otherwise(x, y)

        if type(y) in _NUMBERS:
            b = y
        elif isinstance(y, Tensor):
            b = y._data
            if size * b.size >= LARGE and not is_small(np.shape(a), b.shape):
                return otherwise(x, y)
            if y._storage is not None:
                b = stable(y)
            if y._tags:
                j = y._id
        elif type(y) is np.ndarray and y.size < 256 and y.dtype.kind != "O":
            if size * y.size >= LARGE and not is_small(a.shape, y.shape):
                return otherwise(x, y)
            b = y.copy("K")
        else:
            return otherwise(x, y)

        out = _new(Tensor)
        out._tags, out._storage = (), None
        if constant or not (i or j):
            out._data, out._id = kernel(a, b), next_id()
            return out
        tape = frame().solo
        if tape is None:
            return otherwise(x, y)
        out._data = c = kernel(a, b)
        out._id = k = next_id()
        if not plan:
            plan[:] = _plan(operation)
        usage = tape.usage
        edges: Any
        if i in usage:
            usage[i] += 1
            values = a, b, c
            edge = i, a.shape, a.dtype, plan[0], plan[1](values)
            if j in usage:
                usage[j] += 1
                edges = edge, (j, b.shape, b.dtype, plan[2], plan[3](values))
            else:
                edges = (edge,)
        elif j in usage:
            usage[j] += 1
            edges = ((j, b.shape, b.dtype, plan[2], plan[3]((a, b, c))),)
        else:
            return out
        usage[k] = 1
        tape.producers[k] = op, edges, _NO_ATTRS, None
        out._tags = tape.tags
        if len(tape.tag.dead) > _PRUNE_EVERY:
            tape.prune()
        return out

    return call


def index(operation: TapeOperation) -> Callable[[Tensor, Any], Any]:
    """`x[key]` for a basic key. The size of `x` does not matter: no element is touched."""
    op = operation.op

    def call(x: Tensor, key: Any) -> Any:
        if x._storage is not None:
            x._storage.sync(x)
        tape = None
        if x._tags and (tape := frame().solo) is None:
            return operation(x, key=key)
        a = x._data
        out = _new(Tensor)
        out._tags, out._storage = (), None
        out._data = c = a[key]
        out._id = k = next_id()
        if type(c) is np.ndarray:
            if x._storage is None:
                storage.of(x)
                out._data = x._data[key]
            storage.link(out, x, key)
        if tape is not None and (i := x._id) in (usage := tape.usage):
            usage[i] += 1
            usage[k] = 1
            edge = i, a.shape, a.dtype, op.rules[0].function, (key,)  # type: ignore[union-attr]
            tape.producers[k] = op, (edge,), {"key": key}, None
            out._tags = tape.tags
            if len(tape.tag.dead) > _PRUNE_EVERY:
                tape.prune()
        return out

    return call
