"""The buffers of a graph while it is lowered, and the three things that can be done with them:
read them, define one element by element, and write to a part of one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.backends import DType, Shape
from tape.compiler import layouts
from tape.compiler.charts import chart, dot
from tape.compiler.graph import Call, Graph
from tape.compiler.lowering.builder import Builder, Scope
from tape.compiler.lowering.contents import Contents, is_compact, lasting, store
from tape.compiler.lowering.frames import (
    POINT,
    TINY,
    Frame,
    better_order,
    frame_of,
    offsets_in,
    permuted,
    steps,
)
from tape.compiler.nodes import DATA, INPUT, NUMBER, Box, Node, Ref, code_of, itemsize, whole
from tape.core.symbols import Place

Recipe = Callable[..., Ref]
"""Takes a Scope, and then operands."""

LOWERINGS: dict[str, Callable[[State, Call], None]] = {}
"""By primitive. One that raises `Unsupported` must not have written to a buffer."""


def lowers(*names: str) -> Callable[[Callable[[State, Call], None]], Any]:
    def register(function: Callable[[State, Call], None]) -> Any:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


class State:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.builder = graph, Builder(on_gpu=graph.device is not None)
        self.scalars = self.builder.over(())
        self.layouts = list(graph.buffers)
        self.buffers: dict[int, Contents] = {}
        self.products: set[Shape] = set()  # the sizes that have kernels of their own
        self.inputs = [self.source(INPUT, number, k) for k, number in enumerate(graph.inputs)]
        for number, node in zip(graph.inputs, self.inputs, strict=True):
            self.hold(number, node)
        for number, array in graph.constants.items():
            self._hold_constant(number, array)

    def source(self, kind: str, number: int, attr: Any) -> Node:
        array = self.layouts[number]
        return Node(kind, kind, code_of(array.dtype), array.size, attr=attr)

    def _hold_constant(self, number: int, array: Any) -> None:
        self.hold(number, self.source(DATA, number, array.ravel("K")))

    def new(self, dtype: DType, shape: Shape, order: Shape | None = None) -> Place:
        """A buffer for a step between a call's operands and its result."""
        self.layouts.append(layouts.dense(dtype, shape, order))
        return self.whole(len(self.layouts) - 1)

    def constant(self, array: Any) -> Place:
        place = self.new(array.dtype, array.shape)
        self._hold_constant(place[0], np.ascontiguousarray(array))
        return place

    def whole(self, number: int) -> Place:
        return number, 0, self.layouts[number]

    def blank(self, number: int) -> Contents:
        frame = frame_of(self.layouts[number])
        self.buffers[number] = contents = Contents(self.builder.over(frame.domain), frame.dtype)
        return contents

    def hold(self, number: int, node: Node) -> None:
        contents = self.blank(number)
        contents.array = node, 0, contents.scope.strides, None

    def read(self, x: Any, frame: Frame, dtype: str | None = None) -> Ref:
        """A place or a number, at each point of a frame."""
        domain = frame.domain
        scope = self.builder.over(domain) if domain else self.scalars
        if type(x) is not tuple:
            return _number(scope, x, dtype)
        contents, size = self.buffers[x[0]], self.layouts[x[0]].dtype.itemsize
        if domain:
            value = contents.read(domain, x[1] // size, steps(x[2], frame, size))
        else:
            value = contents.element(x[1] // size)
        if x[2].dtype.itemsize != size:
            value = scope("imag" if x[1] % size else "real", value)
        return value if dtype is None or value[0].dtype == dtype else scope.cast(value, dtype)

    def elements(self, x: Any, frame: Frame, dtype: str) -> list[Ref]:
        """The same, as a list of scalars."""
        if type(x) is not tuple or not frame.domain:
            return [self.read(x, POINT, dtype)] * self.builder.over(frame.domain).size
        number, start, array = x
        offsets = offsets_in(frame.domain, steps(array, frame, 1))
        return [self.read((number, start + offset, array), POINT, dtype) for offset in offsets]

    def define(
        self, number: int, recipe: Recipe, operands: Sequence[Any], dtypes: Sequence[str]
    ) -> None:
        """Give a new buffer its elements, from operands that broadcast and are cast to `dtypes`."""
        frame, contents = frame_of(self.layouts[number]), self.blank(number)
        scope = contents.scope
        if not frame.domain or scope.size > TINY:
            refs = list(map(self.read, operands, itertools.repeat(frame), dtypes))
            if len(frame.domain) < 2 or (order := better_order(refs, frame.domain)) is None:
                contents.array = _kept(recipe(scope, *refs), scope)
                return
            scope = self.builder.over(permuted(frame.domain, order))
            value = recipe(scope, *[(*ref[:2], permuted(ref[2], order), None) for ref in refs])
            node, offset, strides, _ = _kept(value, scope)
            contents.array = node, offset, permuted(strides, np.argsort(order)), None
            return
        columns = map(self.elements, operands, itertools.repeat(frame), dtypes)
        for offset, row in enumerate(zip(*columns, strict=True)):
            contents.set_element(offset, recipe(self.scalars, *row))

    def write(self, place: Place, x: Any, add: bool = False) -> None:
        """`place[...] = x`, or `+=`."""
        contents, frame = self.buffers[place[0]], frame_of(place[2])
        scope, size = self.builder.over(frame.domain), itemsize(contents.dtype)
        offset, strides = place[1] // size, steps(place[2], frame, size)
        if scope.size <= TINY:
            offsets = [offset + k for k in offsets_in(frame.domain, strides)]
            values = self.elements(x, frame, contents.dtype)
            if add:
                values = list(map(self.scalars.accumulate, map(contents.element, offsets), values))
            for at, value in zip(offsets, values, strict=True):
                contents.set_element(at, value)
            return
        value = self.read(x, frame, contents.dtype)
        if contents.array is not None and (
            box := _most_of(contents, frame.domain, offset, strides)
        ):
            self._patch(contents, box, value, add)
            return
        if add:
            value = scope.accumulate(contents.read(frame.domain, offset, strides), value)
        contents.write(store(lasting(value, scope), frame.domain, offset, strides))

    def _patch(self, contents: Contents, box: Box, value: Ref, add: bool) -> None:
        """A write to most of a buffer is an elementwise op on all of it, and fuses as one."""
        scope = contents.scope
        if box == tuple([(0, n) for n in scope.domain]):
            if add:
                value = scope.accumulate(contents.read(scope.domain, 0, scope.strides), value)
            contents.replace(_kept(value, scope))
            return
        old, value = contents.read(scope.domain, 0, scope.strides), placed(value, box)
        new = scope.accumulate(old, value) if add else value
        contents.replace(_kept(scope("where", inside(scope, box), new, old), scope))


def _number(scope: Scope, x: Any, dtype: str | None) -> Ref:
    if isinstance(x, np.generic):
        own = scope.number(x.item(), code_of(x.dtype))
        return own if dtype is None else scope.cast(own, dtype)
    return scope.number(x, dtype or code_of(np.result_type(x)))


def _kept(value: Ref, scope: Scope) -> Ref:
    """What a buffer may hold for `value`. A copy that gathers scattered elements stays a copy."""
    if value[2] == scope.strides or is_compact(value, scope.domain):
        return lasting(value, scope)
    if scope.size > 2 * value[0].size:  # windows that overlap are cheaper made again than kept
        return whole(scope.copy(value), scope.domain)
    return scope.map("copy", value[0].dtype, (value,))


def _most_of(contents: Contents, domain: Shape, offset: int, strides: Shape) -> Box | None:
    """A place as a box, if it is one that leaves out no more than the edges of the buffer."""
    shape = contents.scope.domain
    if strides != contents.scope.strides or (contents.dtype[0] == "V" and domain != shape):
        return None
    if any(4 * part < 3 * n for part, n in zip(domain, shape, strict=True)):
        return None
    found = chart(shape, domain, offset, strides)
    return found and tuple([(a, a + n) for a, n in zip(found.origin, domain, strict=True)])


def placed(value: Ref, box: Box) -> Ref:
    """A value on the points of a box, as one on the domain around it."""
    node, offset, strides, _ = value
    if node.kind is NUMBER or not any(strides):
        return value
    return node, offset - dot([start for start, _ in box], strides), strides, box


def inside(scope: Scope, box: Box) -> Ref:
    return scope.map("inside", "b1", (), box)
