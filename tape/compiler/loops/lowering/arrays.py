"""Arrays inside a rolled loop: a buffer, an offset that may vary, and lengths that may vary too."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tape.backends import DType, Shape
from tape.compiler.loops.ir import integers
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.statements import BOOL, Buffer, Failure, Value

UNROLLED_SIZE = 16
"""An op on at most this many elements is written out, so that they can stay in registers."""
_UNROLLED_AXIS = 4


class CannotRoll(BaseException):
    """This loop must be unrolled. It is no Exception, so that the user's code cannot catch it."""


class Strided(NamedTuple):
    """A view of a buffer. The offset and the strides count elements."""

    buffer: Buffer
    offset: Value
    shape: tuple[Value, ...]
    strides: Shape

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def at(self, builder: Builder, index: Sequence[Value]) -> Value:
        """The offset of an element. As in broadcasting, extra leading indices are ignored."""
        own = zip(index[len(index) - len(self.shape) :], self.shape, self.strides, strict=True)
        return builder.affine((self.offset, 1), *[(i, s) for i, n, s in own if not is_one(n)])

    def order(self) -> list[int]:
        """Its axes, from the slowest in memory to the fastest."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))


Operand = Strided | Value


def is_one(length: Value) -> bool:
    return length.low == length.high == 1


def is_fixed(shape: Sequence[Value]) -> bool:
    return all(length.op == "constant" for length in shape)


def largest(shape: Sequence[Value]) -> Shape:
    if not all(math.isfinite(length.high) for length in shape):
        raise CannotRoll("it makes an array whose size has no bound")
    return tuple([max(int(length.high), 0) for length in shape])


def shape_of(x: Operand) -> tuple[Value, ...]:
    return () if isinstance(x, Value) else x.shape


def element(builder: Builder, x: Operand, index: Sequence[Value] = ()) -> Value:
    return x if isinstance(x, Value) else builder.load(x.buffer, x.at(builder, index))


def new_array(
    builder: Builder, dtype: DType, shape: Sequence[Value], order: Sequence[int] | None = None
) -> Strided:
    """Room for its largest shape, with the axes in this order."""
    most, order = largest(shape), order or range(len(shape))
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(most[axis], 1)
    buffer = builder.buffer(dtype, tuple([most[axis] for axis in order]))
    return Strided(buffer, builder.integer(0), tuple(shape), tuple(strides))


def points(
    builder: Builder,
    shape: Sequence[Value],
    order: Sequence[int] | None = None,
    parallel: bool = True,
    unroll: bool | None = None,
) -> Iterator[list[Value]]:
    """The indices of a shape. What is emitted for each runs once for every element."""
    if unroll is None:
        unroll = is_fixed(shape) and math.prod(largest(shape)) <= UNROLLED_SIZE
        unroll = unroll and max(largest(shape), default=0) <= builder.longest_unrolled
    index = [builder.integer(0)] * len(shape)

    def nest(axes: Sequence[int]) -> Iterator[list[Value]]:
        if not axes:
            yield list(index)
            return
        n = shape[axes[0]]
        if n.op == "constant" and (unroll or n.attr <= (1 if axes[1:] else _UNROLLED_AXIS)):
            for k in range(n.attr):
                index[axes[0]] = builder.integer(k)
                yield from nest(axes[1:])
            return
        with builder.loop(0, n, parallel=parallel) as index[axes[0]]:
            yield from nest(axes[1:])

    return nest(range(len(shape)) if order is None else order)


def assign(builder: Builder, target: Strided, x: Operand, combine: str | None = None) -> None:
    """`target[...] = x`, for an `x` in other memory."""
    for index in points(builder, target.shape, target.order()):
        value = builder.cast(element(builder, x, index), target.dtype)
        builder.store(target.buffer, target.at(builder, index), value, combine)


def copied(builder: Builder, x: Operand, order: Sequence[int] | None = None) -> Strided:
    if order is None and isinstance(x, Strided) and 0 not in x.strides:
        order = x.order()
    assign(builder, copy := new_array(builder, x.dtype, shape_of(x), order), x)
    return copy


def require_equal(builder: Builder, a: Value, b: Value) -> Value:
    """Of two lengths that must be the same, the one that is better known."""
    same = builder.on_integers("equal", a, b)
    if is_fixed([a, b]) and not same.attr:
        raise ValueError(f"operands of lengths {a.attr} and {b.attr} cannot be used together")
    builder.check(same, Failure("it combines slices whose lengths come to differ"))
    return min(a, b, key=lambda length: (length.op != "constant", length.high))


def broadcast(builder: Builder, shapes: Sequence[Sequence[Value]]) -> tuple[Value, ...]:
    result = [builder.integer(1)] * max(map(len, shapes))
    for shape in shapes:
        for axis, n in enumerate(shape, len(result) - len(shape)):
            if not is_one(n):
                result[axis] = (
                    n if is_one(result[axis]) else require_equal(builder, result[axis], n)
                )
    return tuple(result)


def view(builder: Builder, x: Strided, key: Sequence[Any]) -> Strided:
    """`x[key]`. Each item is an integer Value, a slice of such, None or Ellipsis."""
    used = sum(item is not None and item is not ... for item in key)
    if used > len(x.shape):
        raise IndexError(f"too many indices for an array with {len(x.shape)} dimensions")
    axes = list(zip(x.shape, x.strides, strict=True))[::-1]
    kept: list[tuple[Value, int]] = []
    parts = [(x.offset, 1)]
    for item in key:
        if item is None:
            kept.append((builder.integer(1), 0))
        elif item is ...:
            kept += [axes.pop() for _ in range(len(x.shape) - used)]
        elif type(item) is slice:
            n, stride = axes.pop()
            start, length, step = _run(builder, item, n)
            parts.append((start, stride))
            kept.append((length, stride * step))
        else:
            n, stride = axes.pop()
            parts.append((position(builder, item, n), stride))
    kept += axes[::-1]
    shape, strides = zip(*kept, strict=True) if kept else ((), ())
    return Strided(x.buffer, builder.affine(*parts), shape, strides)


def position(builder: Builder, i: Value, n: Value) -> Value:
    """An index, counted from the end if it is negative, and checked unless it must be in range."""
    do = builder.on_integers
    inside = builder.apply(
        "bitwise_and", do("less", i, n), do("greater_equal", i, builder.affine((n, -1))), dtype=BOOL
    )
    if is_fixed([i, n]) and not inside.attr:
        raise IndexError(f"index {i.attr} is out of bounds for an axis with size {n.attr}")
    builder.check(inside, Failure())
    i = _from_end(builder, i, n)
    return i if i.low >= 0 and i.high < n.high else builder.apply("within", i, attr=(0, n.high - 1))


def _from_end(builder: Builder, i: Value, n: Value) -> Value:
    is_negative = builder.on_integers("less", i, 0)
    return builder.apply("where", is_negative, builder.affine((i, 1), (n, 1)), i)


def _run(builder: Builder, item: slice, n: Value) -> tuple[Value, Value, int]:
    """Where a slice of an axis starts, its length, and its step."""
    do = builder.on_integers
    if item.step is not None and item.step.op != "constant":
        raise CannotRoll("the step of a slice varies")
    if (step := 1 if item.step is None else int(item.step.attr)) == 0:
        raise ValueError("slice step cannot be zero")
    if item.start and item.stop and item.start.op != "constant" and step > 0:
        if (width := integers.distance(item.stop, item.start)) is not None and width > 0:
            fits = builder.apply(
                "bitwise_and", do("greater_equal", item.start, 0), do("less_equal", item.stop, n)
            )
            if fits.op != "constant":  # a window that moves keeps its size, except at the ends
                builder.check(fits, Failure("a slice of fixed width runs off the end of its array"))
                start = builder.apply("within", item.start, attr=(0, n.high - width))
                return start, builder.integer(len(range(0, width, step))), step
    ends = [builder.affine((end, 1), plus=-(step < 0)) for end in (0, n)]

    def clipped(given: Value | None, default: Value) -> Value:
        if given is None:
            return default
        return do("minimum", do("maximum", _from_end(builder, given, n), ends[0]), ends[1])

    start, stop = clipped(item.start, ends[step < 0]), clipped(item.stop, ends[step > 0])
    return start, builder.trip_count(start, stop, step), step
