"""Makes nodes. Equal nodes are made once, and each only on the axes along which it varies."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np

from tape.backends import Shape
from tape.compiler.codegen import expressions
from tape.compiler.ir.nodes import GUARD, MAP, NUMBER, Node, Ref, strides_of


class Unsupported(Exception):  # noqa: N818 (it is no error)
    """There is no native code for this call, so the back end is to run it."""


class Builder:
    def __init__(self, on_gpu: bool) -> None:
        self.halves = ("V2_float16", "V2_bfloat16") if on_gpu else ()
        """The dtypes that kernels can convert to and from "f4", in which they then compute."""
        self.nodes: list[Node] = []
        self.known: defaultdict[Any, dict[tuple[Ref, ...], Node]] = defaultdict(dict)
        """The nodes made so far: first by op, dtype, domain and attributes, and then by operands.
        """
        self.last_check: Node | None = None
        self._numbers: dict[Any, Node] = {}
        self._emitters: dict[Shape, Emitter] = {}

    def add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def add_unique(self, node: Node) -> Node:
        """`node`, or an equal one that was added before."""
        alike = self.known[node.op, node.dtype, node.domain, node.attr, node.place]
        if (found := alike.setdefault(node.args, node)) is node:
            self.nodes.append(node)
        return found

    def add_in_order(self, node: Node) -> Node:
        """Add a node that may fail, or that must not run unless the checks so far have passed."""
        node.after, self.last_check = self.last_check, node
        return self.add(node)

    def guard(self, condition: Ref, check: int) -> None:
        if not _is(condition, 1):
            self.add_in_order(Node(GUARD, "guard", "b1", 0, (condition,), (), check))

    def number(self, value: Any, dtype: str) -> Node:
        key = value, dtype, value == 0 and math.copysign(1, value.real)
        if (node := self._numbers.get(key)) is None:
            try:
                with np.errstate(all="ignore"):
                    scalar = np.array(value, dtype)[()]
            except (OverflowError, ValueError, TypeError):
                raise Unsupported from None
            node = self._numbers[key] = Node(NUMBER, "number", dtype, 1, attr=scalar)
        return node

    def over(self, domain: Shape) -> Emitter:
        if domain not in self._emitters:
            self._emitters[domain] = Emitter(self, domain)
        return self._emitters[domain]

    def finish(self) -> list[Node]:
        """Return the nodes, and break the reference cycle between the builder and its emitters."""
        self._emitters.clear()
        return self.nodes


class Emitter:
    """Adds nodes that compute at every point of one domain: `emitter("add", x, y)`."""

    def __init__(self, builder: Builder, domain: Shape) -> None:
        self.builder, self.domain = builder, domain
        self.size, self.strides = math.prod(domain), strides_of(domain)
        self.zero_strides = (0,) * len(domain)

    def __call__(self, op: str, *args: Ref) -> Ref:
        dtype = args[-1][0].dtype
        if not expressions.exists(op, dtype):
            raise Unsupported
        if args[0][0].kind is NUMBER or args[-1][0].kind is NUMBER:
            if (simpler := self._simplified(op, args)) is not None:
                return simpler
        return self.map(op, expressions.result_dtype(op, dtype), args)

    def map(self, op: str, dtype: str, args: tuple[Ref, ...], attr: Any = None) -> Ref:
        if self.domain and args and all(0 in ref[2] and not ref[3] for ref in args):
            varies = [any(ref[2][k] for ref in args) for k in range(len(self.domain))]
            if not all(varies):
                return self._on_fewer_axes(op, dtype, args, varies)
        node = self.builder.add_unique(Node(MAP, op, dtype, self.size, args, self.domain, attr))
        return node, 0, self.strides, None

    def _on_fewer_axes(self, op: str, dtype: str, args: tuple[Ref, ...], varies: list[bool]) -> Ref:
        def picked(values: Shape) -> Shape:
            return tuple([value for value, kept in zip(values, varies, strict=True) if kept])

        narrow = tuple([(node, at, picked(strides), None) for node, at, strides, _ in args])
        node, _, strides, _ = self.builder.over(picked(self.domain)).map(op, dtype, narrow)
        remaining = iter(strides)
        return node, 0, tuple([next(remaining) if kept else 0 for kept in varies]), None

    def copy(self, x: Ref) -> Node:
        """`x` in memory that is its own."""
        return self.builder.add(Node(MAP, "copy", x[0].dtype, self.size, (x,), self.domain))

    def number(self, value: Any, dtype: str) -> Ref:
        if dtype[0] == "V":
            if dtype not in self.builder.halves:
                raise Unsupported
            with np.errstate(all="ignore"):
                rounded = float(np.array(float(value)).astype(dtype.partition("_")[2]))
            return self.map("cast", dtype, (self.number(rounded, "f4"),))
        if dtype[0] != "c":
            return self.builder.number(value, dtype), 0, self.zero_strides, None
        z, part = complex(value), expressions.PART_OF[dtype]
        return self("complex", self.number(z.real, part), self.number(z.imag, part))

    def like(self, value: float, x: Ref) -> Ref:
        return self.number(value, x[0].dtype)

    def cast(self, x: Ref, dtype: str) -> Ref:
        source = x[0].dtype
        if source == dtype:
            return x
        if source in self.builder.halves:
            given = x[0].args[0] if x[0].op == "cast" else x
            if given[0].kind is NUMBER:  # which has been rounded
                return self.cast(self.number(given[0].attr.item(), "f4"), dtype)
            return self.cast(self.map("cast", "f4", (x,)), dtype)
        if dtype in self.builder.halves:
            if (x := self.cast(x, "f4"))[0].kind is NUMBER:
                return self.number(x[0].attr.item(), dtype)
            return self.map("cast", dtype, (x,))
        # C leaves it open what a float that is out of range becomes.
        if "V" in (source[0], dtype[0]) or (source[0] in "fc" and dtype[0] == "u"):
            raise Unsupported
        if dtype == "b1":
            return self("not_equal", x, self.like(0, x))
        if source[0] == "c" and dtype[0] != "c":
            return self.cast(self("real", x), dtype)
        if x[0].kind is NUMBER and dtype[0] in "fc":
            return self.number(x[0].attr.item(), dtype)
        return self.map("cast", dtype, (x,))

    def accumulate(self, total: Ref, x: Ref) -> Ref:
        """`total + x`, where a constant zero is dropped, as it is when gradients are summed."""
        return x if _is(total, 0) else total if _is(x, 0) else self("add", total, x)

    def _simplified(self, op: str, args: tuple[Ref, ...]) -> Ref | None:
        """A simpler form of the op, by identities that hold for NaN and the infinities too."""
        x, y = args[0], args[-1]
        if op == "where" and x[0].kind is NUMBER:
            return args[1] if x[0].attr else y
        if op == "multiply":
            return y if _is(x, 1) else x if _is(y, 1) else None
        if op == "negative" and x[0].dtype[0] == "f":
            return self.like(-x[0].attr.item(), x)
        if op == "divide" and y[0].kind is NUMBER:
            fraction, exponent = math.frexp(y[0].attr)
            if abs(fraction) == 0.5 and abs(exponent) < 100:
                return self("multiply", x, self.like(1 / y[0].attr.item(), x))
        return None


def _is(x: Ref, value: int) -> bool:
    return x[0].kind is NUMBER and bool(x[0].attr == value)
