"""The form in which a rolled loop is optimised and differentiated: nested blocks of scalar code.

A `Value` is a number that is computed once each time its block runs. Whatever changes lives in a
`Buffer`, and a variable is a buffer of one element, so loops and branches have no results of their
own. An op on arrays is a nest of `parallel` loops. There are no jumps: `break` clears a variable
that its loop tests.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tape.backends import Array, DType, Shape
from tape.compiler.ir.lines import Line

BOOL, INDEX, DOUBLE = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)

UNBOUNDED = 2**62
"""The trip count of a `while` loop."""

_serials = itertools.count()


@dataclass(eq=False, slots=True)
class Buffer:
    dtype: DType
    size: int
    shape: Shape = ()
    """The most elements that each axis can have, slowest axis first."""
    block: Block | None = None
    """The block that fills it afresh each time. None if it lasts for the whole loop."""
    constant: Array | None = None
    is_stack: bool = False
    """Whether it grows by `Reserve`."""
    same_as: Buffer | None = None
    """What it began as a copy of, and can be replaced by if nothing else writes to it."""


@dataclass(eq=False, slots=True)
class Block:
    statements: list[Statement] = field(default_factory=list)
    is_loop_body: bool = False
    is_open: bool = True
    depth: int = 0


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """`op` is the name of an elementwise primitive, or one of these.

    constant    `attr` is a NumPy scalar
    affine      a sum of multiples of integers; `attr` is the factors and the constant term
    index       the counter of a loop; `attr` is its least and greatest value, as Values
    load        the element `args[0]` of the buffer `attr`
    cast        `args[0]` in another dtype
    same        `args[0]` itself
    within      `args[0]`, which a check has shown to lie between the two numbers in `attr`
    stop        `args[0]`, with no derivative
    probe       a tangent of `args[0]`, until `trace/probes.py` has put that in its place
    is_kept     whether a derivative is anything but `DISCARDED`

    Constants and affine values belong to no block, and are written out wherever they are used.
    """

    op: str
    dtype: DType
    args: tuple[Value, ...] = ()
    attr: Any = None
    block: Block | None = None
    low: float = -np.inf
    high: float = np.inf
    serial: int = field(default_factory=_serials.__next__)


@dataclass(eq=False, slots=True)
class Store:
    buffer: Buffer
    offset: Value
    value: Value
    combine: str | None = None
    """If it is "add", "maximum" or "minimum", the element is combined with the value."""


@dataclass(eq=False, slots=True)
class Loop:
    """`for index in range(start, stop, step)`, for as long as the variable `running` is true."""

    index: Value
    start: Value
    stop: Value
    step: int
    body: Block
    running: Buffer | None = None
    parallel: bool = False
    """Whether iterations may run in any order, because they share only what they combine."""


@dataclass(eq=False, slots=True)
class If:
    condition: Value
    then: Block
    otherwise: Block


class Failure(NamedTuple):
    """Why compiled code cannot go on. With no reason, Python would raise an error here."""

    reason: str = ""
    line: Line | None = None
    is_untraced: bool = False
    """Whether it stands for the side of a branch that could not be traced."""


@dataclass(eq=False, slots=True)
class Check:
    condition: Value
    failure: Failure


class CustomRule(NamedTuple):
    """The pullback of a `custom_gradient` function, which reads `saved` and `seeds`, and fills
    `gradients`. Its call is a Callback that needs no Python. That has three groups of inputs: the
    results, which it copies to its outputs, an argument for each gradient, and what is saved."""

    pullback: Block
    saved: Sequence[Buffer]
    seeds: Sequence[Buffer]
    gradients: Sequence[Buffer]


@dataclass(eq=False, slots=True)
class Callback:
    """An op with no native code. `function` maps flat arrays, or Tensors, to a list of such."""

    name: str
    function: Callable[..., Sequence[Any]]
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    line: Line | None = None
    rule: CustomRule | None = None
    has_derivative: bool = True
    is_inner_loop: bool = False
    """If so it runs with no Python, on one element. Its first input holds `Loop.addresses`."""


@dataclass(eq=False, slots=True)
class Reserve:
    """Make a stack hold at least this many elements."""

    buffer: Buffer
    size: Value


@dataclass(eq=False, slots=True)
class Undo:
    """In a reverse pass that is being built: the place at which a statement could be undone."""

    statement: Store | Callback


Statement: TypeAlias = Value | Store | Loop | If | Check | Callback | Reserve | Undo


@dataclass(eq=False, slots=True)
class Program:
    """Iterations `span[0]` to `span[1]` of one outermost loop, which can be run in pieces."""

    body: Block
    span: Buffer
    running: Buffer | None
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    """These are all among the inputs, which give their first contents."""


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if type(statement) is Loop:
        return (statement.body,)
    return (statement.then, statement.otherwise) if type(statement) is If else ()


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement at any depth, in the order of the text."""
    for statement in statements:
        yield statement
        for block in blocks_of(statement):
            yield from walk(block.statements)


def operands(statement: Statement) -> tuple[Value, ...]:
    match statement:
        case Value():
            return statement.args
        case Store():
            return statement.offset, statement.value
        case Loop():
            return statement.start, statement.stop
        case If() | Check():
            return (statement.condition,)
        case Reserve():
            return (statement.size,)
    return ()


def placed(values: Sequence[Value]) -> Iterator[Value]:
    """The values that belong to a block: those given, and the terms of the affine ones."""
    for value in values:
        if value.op == "affine":
            yield from value.args
        elif value.op != "constant":
            yield value


def reads(statement: Statement) -> Sequence[Buffer]:
    """The buffers that a statement itself reads, apart from any statements inside it."""
    if type(statement) is Value:
        return (statement.attr,) if statement.op == "load" else ()
    if type(statement) is Loop:
        return (statement.running,) if statement.running else ()
    return statement.inputs if type(statement) is Callback else ()


def writes(statement: Statement) -> Sequence[Buffer]:
    if type(statement) is Store:
        return (statement.buffer,)
    return statement.outputs if type(statement) is Callback else ()


def written_in(statements: Sequence[Statement]) -> set[Buffer]:
    return {buffer for statement in walk(statements) for buffer in writes(statement)}


def trips(loop: Loop) -> float:
    """A guess at how often a loop goes round."""
    first, last = loop.index.low, loop.index.high
    if not last - first < UNBOUNDED / 2:
        return 8.0 if loop.running else 100.0
    count = max((last - first) / abs(loop.step) + 1, 1)
    varies = loop.start.op != "constant" or loop.stop.op != "constant"
    return count / 2 if varies or loop.running else count


def frequencies(block: Block, times: float = 1.0) -> Iterator[tuple[Statement, float]]:
    """Every statement, with a guess at how often it runs."""
    for statement in block.statements:
        yield statement, times
        for inner in blocks_of(statement):
            yield from frequencies(
                inner, times * (trips(statement) if type(statement) is Loop else 0.5)
            )
