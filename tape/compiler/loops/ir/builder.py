"""Making statements. Equal values are made once, and what can be worked out now is folded."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tape.backends import DType, Shape
from tape.compiler.ir.lines import current_line
from tape.compiler.loops.ir import integers
from tape.compiler.loops.ir.statements import (
    BOOL,
    INDEX,
    Block,
    Buffer,
    Check,
    Failure,
    If,
    Loop,
    Statement,
    Store,
    Value,
)
from tape.core.operation import PRIMITIVES

COMPARISONS = frozenset("equal not_equal less less_equal greater greater_equal".split())
_COMMUTATIVE = frozenset({"add", "multiply", "equal", "not_equal"})

Integer = Value | int


class Builder:
    longest_unrolled = 16
    """A longer axis gets a loop, and a shorter one is written out."""

    def __init__(self) -> None:
        self.blocks = [Block()]
        """The blocks that are being filled, outermost first."""
        self._known: dict[Any, Value] = {}

    def emit(self, statement: Statement) -> None:
        self.blocks[-1].statements.append(statement)

    def buffer(self, dtype: DType, shape: Shape = ()) -> Buffer:
        """Memory that the present block fills."""
        return Buffer(dtype, math.prod(shape), shape, self.blocks[-1])

    # Values.

    def constant(self, number: Any, dtype: DType) -> Value:
        with np.errstate(all="ignore"):
            scalar = np.array(number, dtype)[()]
        if (value := self._known.get(key := (dtype, scalar.tobytes()))) is None:
            value = self._known[key] = Value("constant", dtype, attr=scalar)
            if dtype == INDEX:
                value.low = value.high = int(scalar)
        return value

    def integer(self, n: Integer) -> Value:
        if isinstance(n, Value):
            return n
        return self._known.get(n) or self._known.setdefault(n, self.constant(n, INDEX))

    def affine(self, *parts: tuple[Integer, int], plus: int = 0) -> Value:
        """A sum of multiples of integers."""
        terms, constant = integers.combination([(self.integer(n), k) for n, k in parts], plus)
        if not terms:
            return self.integer(_wrapped(constant))
        args = tuple(sorted(terms, key=lambda term: term.serial))
        attr = tuple([_wrapped(terms[term]) for term in args]), _wrapped(constant)
        if attr == ((1,), 0):
            return args[0]
        if (value := self._known.get((args, attr))) is None:
            value = self._known[args, attr] = Value("affine", INDEX, args, attr)
            _bound(value, *integers.bounds(terms, constant))
        return value

    def apply(self, op: str, *args: Value, dtype: DType | None = None, attr: Any = None) -> Value:
        """An op on operands that have been cast for it. By default the last gives the dtype."""
        if dtype is None:
            dtype = BOOL if op in COMPARISONS else args[-1].dtype
        if (simpler := self._folded(op, dtype, args)) is not None:
            return simpler
        if op in _COMMUTATIVE and args[0].serial > args[1].serial:
            args = args[::-1]
        key = op, dtype, args, attr
        if (value := self.find(key)) is None:
            value = self._known[key] = self.place(Value(op, dtype, args, attr))
            if dtype == INDEX:
                _bound(value, *integers.bounds_of_op(op, args, attr))
        return value

    def find(self, key: Any) -> Value | None:
        """An equal value that was made before, and can be seen from here."""
        value = self._known.get(key)
        return value if value and value.block and value.block.is_open else None

    @contextmanager
    def without_reuse(self) -> Iterator[None]:
        """A stretch of code that computes for itself even what has been computed before it."""
        earlier = self._known
        self._known = {key: value for key, value in earlier.items() if value.block is None}
        try:
            yield
        finally:
            self._known = earlier | self._known

    def place(self, value: Value) -> Value:
        value.block = self.blocks[-1]
        self.emit(value)
        return value

    def on_integers(self, op: str, *args: Integer) -> Value:
        return self.apply(op, *map(self.integer, args))

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.apply("cast", x, dtype=dtype)

    def _folded(self, op: str, dtype: DType, args: Sequence[Value]) -> Value | None:
        """Only what holds for every value, NaN, the infinities and both zeros included."""
        x, y = args[0], args[-1]
        if op == "same":
            return x
        if op == "probe" and x.op in ("constant", "stop"):
            return self.constant(0, dtype)
        if op == "stop" and (dtype.kind not in "fc" or x.op in ("constant", "stop")):
            return x
        if all(arg.op == "constant" for arg in args) and op != "is_kept":
            return self._evaluated(op, dtype, args)
        if op == "where":
            if x.op == "constant" or args[1] is y:
                return args[1] if x.op != "constant" or x.attr else y
        elif x.dtype == INDEX == y.dtype and (found := self._folded_integers(op, x, y)):
            return found
        elif op == "multiply" and dtype.kind == "f":
            return y if _equals(x, 1) else x if _equals(y, 1) else None
        elif op == "add" and dtype.kind == "f":
            return y if _is_negative_zero(x) else x if _is_negative_zero(y) else None
        elif op == "power" and dtype.kind == "f" and _equals(y, 2):
            return self.apply("square", x)
        elif op in ("bitwise_and", "bitwise_or") and dtype == BOOL:
            for fixed, other in ((x, y), (y, x)):
                if fixed.op == "constant":
                    return other if bool(fixed.attr) == (op == "bitwise_and") else fixed
        return None

    def _evaluated(self, op: str, dtype: DType, args: Sequence[Value]) -> Value:
        numbers = [arg.attr for arg in args]
        with np.errstate(all="ignore"):
            if op in ("cast", "within"):
                result = numbers[0] if dtype.kind in "bc" else numbers[0].real
            else:
                result = PRIMITIVES[op].op.reference(*numbers)
            return self.constant(np.asarray(result).astype(dtype), dtype)

    def _folded_integers(self, op: str, x: Value, y: Value) -> Value | None:
        if op in ("add", "subtract"):
            return self.affine((x, 1), (y, 1 if op == "add" else -1))
        if op == "negative":
            return self.affine((x, -1))
        if op == "multiply" and "constant" in (x.op, y.op):
            return self.affine((y, int(x.attr)) if x.op == "constant" else (x, int(y.attr)))
        if op in COMPARISONS and (outcome := integers.compared(op, x, y)) is not None:
            return self.constant(outcome, BOOL)
        if op in ("minimum", "maximum"):
            for small, large in ((x, y), (y, x)):
                if integers.compared("less_equal", small, large):
                    return small if op == "minimum" else large
        return x if op == "floor_divide" and _equals(y, 1) else None

    # Memory.

    def load(self, buffer: Buffer, offset: Integer = 0) -> Value:
        offset = self.integer(offset)
        if buffer.constant is not None and offset.op == "constant" and offset.low < buffer.size:
            return self.constant(buffer.constant[offset.attr], buffer.dtype)
        return self.place(Value("load", buffer.dtype, (offset,), buffer))

    def store(
        self, buffer: Buffer, offset: Integer, value: Value, combine: str | None = None
    ) -> None:
        self.emit(Store(buffer, self.integer(offset), value, combine))

    def variable(self, value: Value) -> Buffer:
        buffer = self.buffer(value.dtype)
        self.store(buffer, 0, value)
        return buffer

    def fill(self, buffer: Buffer, number: Any) -> None:
        for offset in self.each(buffer.size):
            self.store(buffer, offset, self.constant(number, buffer.dtype))

    def copy(self, target: Buffer, source: Buffer) -> None:
        for offset in self.each(target.size):
            self.store(target, offset, self.load(source, offset))

    # Control.

    def check(self, condition: Value, failure: Failure) -> None:
        if not _equals(condition, True):
            self.emit(Check(condition, failure._replace(line=failure.line or current_line())))

    def new_block(self, is_loop_body: bool = False) -> Block:
        return Block(is_loop_body=is_loop_body, depth=len(self.blocks))

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Add to a block. Its values can be seen only meanwhile."""
        self.blocks.append(block)
        block.is_open = True
        try:
            yield block
        finally:
            while block in self.blocks:  # an exception can leave inner ones open
                self.blocks.pop().is_open = False

    @contextmanager
    def at_depth(self, depth: int) -> Iterator[None]:
        """Add to an outer block, just before the statement that is being built inside it."""
        blocks, self.blocks = self.blocks, self.blocks[: depth + 1]
        try:
            yield
        finally:
            self.blocks = blocks

    def new_loop(
        self, start: Integer, stop: Integer, step: int = 1, running: Buffer | None = None
    ) -> Loop:
        """A loop with an empty body, which is yet to be emitted."""
        start, stop = self.integer(start), self.integer(stop)
        last = self.affine((stop, 1), plus=-1 if step > 0 else 1)
        low, high = (start, last) if step > 0 else (last, start)
        body = self.new_block(is_loop_body=True)
        index = Value("index", INDEX, (), (low, high), body, low.low, max(low.low, high.high))
        return Loop(index, start, stop, step, body, running)

    @contextmanager
    def loop(
        self,
        start: Integer,
        stop: Integer,
        step: int = 1,
        running: Buffer | None = None,
        parallel: bool = False,
    ) -> Iterator[Value]:
        loop = self.new_loop(start, stop, step, running)
        loop.parallel = parallel
        with self.inside(loop.body):
            yield loop.index
        self.emit(loop)

    def each(self, count: Integer) -> Iterator[Value]:
        """The indices of a parallel loop: one counter, or all the numbers if they are few."""
        count = self.integer(count)
        if count.op == "constant" and count.attr <= self.longest_unrolled:
            yield from map(self.integer, range(count.attr))
        else:
            with self.loop(0, count, parallel=True) as index:
                yield index

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.inside(self.new_block()) as then:
            yield
        self.emit(If(condition, then, self.new_block()))

    def trip_count(self, start: Value, stop: Value, step: int) -> Value:
        """`len(range(start, stop, step))`."""
        sign = 1 if step > 0 else -1
        reach = self.affine((stop, sign), (start, -sign), plus=abs(step) - 1)
        return self.on_integers("maximum", self.on_integers("floor_divide", reach, abs(step)), 0)


def _bound(value: Value, low: float, high: float) -> None:
    if low >= -(2**63) and high < 2**63:  # otherwise it may have wrapped around
        value.low, value.high = low, high


def _wrapped(n: int) -> int:
    return (n + 2**63) % 2**64 - 2**63


def _equals(x: Value, number: float) -> bool:
    return x.op == "constant" and bool(x.attr == number)


def _is_negative_zero(x: Value) -> bool:
    return _equals(x, 0) and bool(np.signbit(x.attr))
