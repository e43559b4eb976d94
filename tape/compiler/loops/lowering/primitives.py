"""Primitives on arrays, as nests of scalar code. An op that has none here becomes a `Callback`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.backends import DType, Shape
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.statements import BOOL, DOUBLE, INDEX, Failure, Value
from tape.compiler.loops.lowering.arrays import (
    UNROLLED_SIZE,
    CannotRoll,
    Operand,
    Strided,
    assign,
    broadcast,
    copied,
    element,
    is_fixed,
    largest,
    new_array,
    points,
    position,
    require_equal,
    shape_of,
    view,
)
from tape.compiler.passes.lowering.builder import Unsupported
from tape.core.mutation.window import Slot

Lowering = Callable[..., Any]
"""Takes a builder, the result's dtype, the operands, and the op's attributes as keywords."""

LOWERINGS: dict[str, Lowering] = {}

_LARGEST_PRODUCT = 24**3
"""Products of matrices that take more multiplications than this are left to BLAS."""

Index = Sequence[Value]


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def elementwise(
    builder: Builder,
    op: str,
    dtype: DType,
    operands: Sequence[Operand],
    dtypes: Sequence[DType],
    order: Shape | None,
) -> Operand:
    """`op` of operands that are first cast to `dtypes`."""

    def at(index: Index) -> Value:
        pairs = zip(operands, dtypes, strict=True)
        args = [builder.cast(element(builder, x, index), wanted) for x, wanted in pairs]
        return builder.apply(op, *args, dtype=dtype)

    if not (shape := broadcast(builder, [shape_of(x) for x in operands])):
        return at(())
    result = new_array(builder, dtype, shape, order)
    for index in points(builder, shape, order):
        builder.store(result.buffer, result.at(builder, index), at(index))
    return result


def _fold(
    builder: Builder,
    combine: str,
    start: Value,
    shape: Sequence[Value],
    axes: Shape,
    order: Sequence[int],
    term: Callable[[Index], Value],
) -> Strided:
    """Combine the terms along some axes, which the result keeps with a length of 1."""
    outer = [builder.integer(1) if axis in axes else n for axis, n in enumerate(shape)]
    inner = [n if axis in axes else builder.integer(1) for axis, n in enumerate(shape)]
    result = new_array(builder, start.dtype, outer)
    unroll = is_fixed(shape) and math.prod(largest(shape)) <= 4 * UNROLLED_SIZE
    if order and order[-1] not in axes and not unroll:  # a whole row takes a step at a time
        assign(builder, result, start)
        for index in points(builder, shape, order):
            builder.store(result.buffer, result.at(builder, index), term(index), combine)
        return result
    for kept in points(builder, outer, order, unroll=unroll):
        total = builder.variable(start)
        for along in points(builder, inner, order, unroll=unroll):
            index = [i if axis in axes else kept[axis] for axis, i in enumerate(along)]
            builder.store(total, 0, term(index), combine)
        builder.store(result.buffer, result.at(builder, kept), builder.load(total))
    return result


def _total(
    builder: Builder,
    dtype: DType,
    shape: Sequence[Value],
    axes: Shape,
    order: Sequence[int],
    term: Callable[[Index], Value],
) -> Strided:
    """A sum. A long one in single precision is taken in double, to be as accurate as NumPy's."""
    count = math.prod([shape[axis].high for axis in axes])
    wide = np.promote_types(dtype, DOUBLE) if dtype.kind in "fc" and count > 64 else dtype
    is_empty = any(shape[axis].low < 1 for axis in axes)
    zero = builder.constant(0 if is_empty or dtype.kind != "f" else -0.0, wide)
    total = _fold(builder, "add", zero, shape, axes, order, lambda i: builder.cast(term(i), wide))
    return total if wide == dtype else _as_array(builder, _cast(builder, total, dtype))


def _cast(builder: Builder, x: Operand, dtype: DType) -> Operand:
    return elementwise(builder, "same", dtype, [x], [dtype], None)


def _as_array(builder: Builder, x: Operand) -> Strided:
    return x if isinstance(x, Strided) else copied(builder, x)


def _without(x: Strided, axes: Sequence[int]) -> Strided:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape, strides = (tuple([items[axis] for axis in kept]) for items in (x.shape, x.strides))
    return x._replace(shape=shape, strides=strides)  # type: ignore[arg-type]


@lowers("sum")
def sum_(
    builder: Builder, result: DType, x: Operand, *, axis: Shape, keepdims: Any, dtype: Any
) -> Operand:
    x = _as_array(builder, x)
    total = _total(
        builder,
        result,
        x.shape,
        axis,
        x.order(),
        lambda index: builder.cast(element(builder, x, index), result),
    )
    return total if keepdims else _without(total, axis)


def _extreme(combine: str) -> Lowering:
    def extreme(
        builder: Builder, dtype: DType, x: Operand, *, axis: Shape, keepdims: Any
    ) -> Operand:
        """The value has no derivative. It takes that of the mean of the elements that equal it."""
        if dtype.kind == "c":
            raise Unsupported
        x = _as_array(builder, x)
        for k in axis:
            builder.check(builder.on_integers("greater", x.shape[k], 0), Failure())
        ends = {"f": (-np.inf, np.inf), "b": (0, 1)}.get(dtype.kind)
        worst = (ends or (np.iinfo(dtype).min, np.iinfo(dtype).max))[combine == "minimum"]

        def fold(how: str, start: Value, term: Callable[[Index], Value]) -> Strided:
            return _fold(builder, how, start, x.shape, axis, x.order(), term)

        def value(index: Index) -> Value:
            return builder.apply("stop", element(builder, x, index))

        def is_chosen(index: Index) -> Value:
            same = builder.apply("equal", value(index), element(builder, best, index))
            is_nan = builder.apply("isnan", value(index), dtype=BOOL)
            return builder.apply("bitwise_or", same, is_nan)

        def chosen(index: Index) -> Value:
            return builder.apply("keep", element(builder, x, index), is_chosen(index), dtype=dtype)

        best = fold(combine, builder.constant(worst, dtype), value)
        if dtype.kind == "f":
            zero = builder.constant(0, dtype)
            ties = fold("add", zero, lambda index: builder.cast(is_chosen(index), dtype))
            both = [dtype, dtype]
            mean = elementwise(
                builder, "divide", dtype, [fold("add", zero, chosen), ties], both, None
            )
            best = _as_array(
                builder, elementwise(builder, "with_value", dtype, [mean, best], both, None)
            )
        return best if keepdims else _without(best, axis)

    return extreme


LOWERINGS.update(max=_extreme("maximum"), min=_extreme("minimum"))


@lowers("product")
def product(builder: Builder, dtype: DType, x: Operand, *, axis: Shape, keepdims: Any) -> Operand:
    x = _as_array(builder, x)
    outer = [builder.integer(1) if k in axis else n for k, n in enumerate(x.shape)]
    assign(builder, result := new_array(builder, dtype, outer), builder.constant(1, dtype))
    for index in points(builder, x.shape, parallel=False):
        factors = element(builder, result, index), builder.cast(element(builder, x, index), dtype)
        builder.store(result.buffer, result.at(builder, index), builder.apply("multiply", *factors))
    return result if keepdims else _without(result, axis)


@lowers("cumsum")
def cumsum(builder: Builder, dtype: DType, x: Strided, *, axis: int) -> Operand:
    result = new_array(builder, dtype, x.shape)
    for index in points(builder, [*x.shape[:axis], builder.integer(1), *x.shape[axis + 1 :]]):
        total = builder.variable(builder.constant(0, dtype))
        for (k,) in points(builder, [x.shape[axis]], parallel=False):
            index[axis] = k
            term = builder.cast(element(builder, x, index), dtype)
            builder.store(total, 0, after := builder.apply("add", builder.load(total), term))
            builder.store(result.buffer, result.at(builder, index), after)
    return result


@lowers("matmul")
def matmul(builder: Builder, dtype: DType, x: Strided, y: Strided) -> Operand:
    if len(x.shape) > 2 or len(y.shape) > 2 or dtype.kind == "b":
        raise Unsupported
    left = view(builder, x, [None] * (2 - len(x.shape)))
    right = view(builder, y, [..., *[None] * (2 - len(y.shape))])
    inner = require_equal(builder, left.shape[1], right.shape[0])
    shape = left.shape[0], inner, right.shape[1]
    most = largest(shape)
    if is_fixed(shape) and min(most) > 1 and math.prod(most) > _LARGEST_PRODUCT:
        raise Unsupported

    def term(index: Index) -> Value:
        a, b = element(builder, left, index[:2]), element(builder, right, index[1:])
        return builder.apply("multiply", builder.cast(a, dtype), builder.cast(b, dtype))

    if most[2] > 1:  # the innermost loop follows memory
        order = [0, *[axis + 1 for axis in right.order()]]
    else:
        order = [2, *(left.order() if most[0] > 1 else (0, 1))]
    total = _total(builder, dtype, shape, (1,), order, term)
    return _without(total, [1, *[0] * (len(x.shape) == 1), *[2] * (len(y.shape) == 1)])


@lowers("stack")
def stack(builder: Builder, dtype: DType, *arrays: Operand, axis: int) -> Operand:
    shape = shape_of(arrays[0])
    for x in arrays:
        shape = tuple(
            [require_equal(builder, *pair) for pair in zip(shape, shape_of(x), strict=True)]
        )
    result = new_array(builder, dtype, [*shape[:axis], builder.integer(len(arrays)), *shape[axis:]])
    for k, x in enumerate(arrays):
        assign(builder, view(builder, result, [*[slice(None)] * axis, builder.integer(k)]), x)
    return result


@lowers("concatenate")
def concatenate(
    builder: Builder, dtype: DType, *arrays: Strided, axis: int, bounds: Any
) -> Operand:
    shape = list(arrays[0].shape)
    for x in arrays:
        shape = [
            n if k == axis else require_equal(builder, n, x.shape[k]) for k, n in enumerate(shape)
        ]
    shape[axis] = builder.affine(*[(x.shape[axis], 1) for x in arrays])
    result, start = new_array(builder, dtype, shape), builder.integer(0)
    for x in arrays:
        offset = builder.affine((start, result.strides[axis]))
        assign(builder, result._replace(offset=offset, shape=x.shape), x)
        start = builder.affine((start, 1), (x.shape[axis], 1))
    return result


@lowers("roll")
def roll(builder: Builder, dtype: DType, x: Strided, *, shifts: Shape, axis: Shape) -> Operand:
    if not is_fixed(x.shape):
        raise Unsupported
    for shift, k in zip(shifts, axis, strict=True):
        cut = builder.integer(-shift % max(x.shape[k].attr, 1))
        parts = [view(builder, x, [*[slice(None)] * k, s]) for s in (slice(cut, None), slice(cut))]
        x = concatenate(builder, dtype, *parts, axis=k, bounds=None)
    return copied(builder, x)


class _Selection:
    """`x[key]` for a key whose arrays hold integers and stand next to each other."""

    def __init__(self, builder: Builder, x: Strided, key: Any, indices: Sequence[Operand]) -> None:
        if any(index.dtype.kind == "b" for index in indices):
            raise CannotRoll("it selects by a mask, whose count varies (np.where does not)")
        fancy = [k for k, item in enumerate(key) if item is Slot.ARRAY or isinstance(item, Value)]
        if fancy != list(range(fancy[0], fancy[-1] + 1)):
            raise Unsupported
        given = iter(indices)
        self.indices = [next(given) if key[k] is Slot.ARRAY else key[k] for k in fancy]
        self.whole = view(builder, x, [slice(None) if k in fancy else i for k, i in enumerate(key)])
        before, after = key[: fancy[0]], key[fancy[-1] + 1 :]
        from_end = any(item is ... for item in before)
        self.first = len(self.whole.shape) - len(after) - len(fancy) if from_end else len(before)
        self.common = broadcast(builder, [shape_of(index) for index in self.indices])
        rest = self.whole.shape[self.first + len(fancy) :]
        self.shape = (*self.whole.shape[: self.first], *self.common, *rest)

    def at(self, builder: Builder, index: Index) -> Value:
        first, last = self.first, self.first + len(self.common)
        chosen = [
            position(builder, builder.cast(element(builder, i, index[first:last]), INDEX), n)
            for i, n in zip(self.indices, self.whole.shape[first:], strict=False)
        ]
        return self.whole.at(builder, [*index[:first], *chosen, *index[last:]])


@lowers("gather")
def gather(builder: Builder, dtype: DType, x: Strided, *indices: Operand, key: Any) -> Operand:
    selection = _Selection(builder, x, key, indices)
    result = new_array(builder, dtype, selection.shape)
    for index in points(builder, selection.shape):
        value = builder.load(x.buffer, selection.at(builder, index))
        builder.store(result.buffer, result.at(builder, index), value)
    return result


def write(
    builder: Builder, x: Strided, value: Operand, indices: Sequence[Operand], key: Any, adds: bool
) -> None:
    """`x[key] = value`, or `np.add.at(x, key, value)`."""
    value, *indices = [
        copied(builder, y) if isinstance(y, Strided) and y.buffer is x.buffer else y
        for y in (value, *indices)
    ]
    combine = "add" if adds else None
    if not indices:
        target = view(builder, x, key)
        assign(builder, target, _fitted(builder, value, target.shape), combine)
    elif len(key) == 1 and indices[0].dtype.kind == "b" and not adds and not shape_of(value):
        mask = indices[0]
        for a, b in zip(x.shape, shape_of(mask), strict=False):
            require_equal(builder, a, b)
        for index in points(builder, x.shape, x.order()):
            chosen = element(builder, mask, index[: len(shape_of(mask))])
            sides = builder.cast(element(builder, value), x.dtype), element(builder, x, index)
            builder.store(x.buffer, x.at(builder, index), builder.apply("where", chosen, *sides))
    else:
        selection = _Selection(builder, x, key, indices)
        value = _fitted(builder, value, selection.shape)
        for index in points(builder, selection.shape, parallel=False):
            item = builder.cast(element(builder, value, index), x.dtype)
            builder.store(x.buffer, selection.at(builder, index), item, combine)


def _fitted(builder: Builder, value: Operand, shape: Sequence[Value]) -> Operand:
    """A value that is to be stored in an array of this shape, to which it must broadcast."""
    if isinstance(value, Value):
        return value
    extra = range(max(len(value.shape) - len(shape), 0))
    for n, wanted in zip(
        value.shape[::-1], [*shape[::-1], *[builder.integer(1) for _ in extra]], strict=False
    ):
        if not n.low == n.high == 1:
            require_equal(builder, n, wanted)
    if extra and not shape:
        raise ValueError("setting an array element with a sequence.")
    return _without(value, extra)
