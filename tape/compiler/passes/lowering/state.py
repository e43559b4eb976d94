"""The buffers of a graph while it is lowered, and the three things that can be done with them:
read them, define one element by element, and write to a part of one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.backends import DType, Shape
from tape.compiler.ir.graph import Call, Graph
from tape.compiler.ir.index_maps import dot, index_map
from tape.compiler.ir.nodes import DATA, INPUT, NUMBER, Box, Node, Ref, code_of, itemsize, whole
from tape.compiler.passes.lowering.builder import Builder, Emitter
from tape.compiler.passes.lowering.contents import Contents, immutable, is_compact, store
from tape.compiler.passes.lowering.traversals import (
    POINT,
    TINY,
    Traversal,
    better_order,
    offsets_in,
    permuted,
    steps,
    traversal_of,
)
from tape.compiler.trace import layouts
from tape.core.modes.symbols import Place

Recipe = Callable[..., Ref]
"""Takes an Emitter, and then operands."""

LOWERINGS: dict[str, Callable[[State, Call], None]] = {}
"""The lowering of each primitive. One that raises `Unsupported` must not have written yet."""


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
        traversal = traversal_of(self.layouts[number])
        self.buffers[number] = contents = Contents(
            self.builder.over(traversal.domain), traversal.dtype
        )
        return contents

    def hold(self, number: int, node: Node) -> None:
        contents = self.blank(number)
        contents.array = node, 0, contents.emitter.strides, None

    def read(self, x: Any, traversal: Traversal, dtype: str | None = None) -> Ref:
        """A place or a number, at each point of a traversal."""
        domain = traversal.domain
        emitter = self.builder.over(domain) if domain else self.scalars
        if type(x) is not tuple:
            return _number(emitter, x, dtype)
        contents, size = self.buffers[x[0]], self.layouts[x[0]].dtype.itemsize
        if domain:
            value = contents.read(domain, x[1] // size, steps(x[2], traversal, size))
        else:
            value = contents.element(x[1] // size)
        if x[2].dtype.itemsize != size:
            value = emitter("imag" if x[1] % size else "real", value)
        return value if dtype is None or value[0].dtype == dtype else emitter.cast(value, dtype)

    def elements(self, x: Any, traversal: Traversal, dtype: str) -> list[Ref]:
        """As `read`, but as a list with one scalar for each point."""
        if type(x) is not tuple or not traversal.domain:
            return [self.read(x, POINT, dtype)] * self.builder.over(traversal.domain).size
        number, start, array = x
        offsets = offsets_in(traversal.domain, steps(array, traversal, 1))
        return [self.read((number, start + offset, array), POINT, dtype) for offset in offsets]

    def define(
        self, number: int, recipe: Recipe, operands: Sequence[Any], dtypes: Sequence[str]
    ) -> None:
        """Give a new buffer its elements, from operands that broadcast and are cast to `dtypes`."""
        traversal, contents = traversal_of(self.layouts[number]), self.blank(number)
        emitter = contents.emitter
        if not traversal.domain or emitter.size > TINY:
            refs = list(map(self.read, operands, itertools.repeat(traversal), dtypes))
            if len(traversal.domain) < 2 or (order := better_order(refs, traversal.domain)) is None:
                contents.array = _kept(recipe(emitter, *refs), emitter)
                return
            emitter = self.builder.over(permuted(traversal.domain, order))
            value = recipe(emitter, *[(*ref[:2], permuted(ref[2], order), None) for ref in refs])
            node, offset, strides, _ = _kept(value, emitter)
            contents.array = node, offset, permuted(strides, np.argsort(order)), None
            return
        columns = map(self.elements, operands, itertools.repeat(traversal), dtypes)
        for offset, row in enumerate(zip(*columns, strict=True)):
            contents.set_element(offset, recipe(self.scalars, *row))

    def write(self, place: Place, x: Any, add: bool = False) -> None:
        """`place[...] = x`, or `+=`."""
        contents, traversal = self.buffers[place[0]], traversal_of(place[2])
        emitter, size = self.builder.over(traversal.domain), itemsize(contents.dtype)
        offset, strides = place[1] // size, steps(place[2], traversal, size)
        if emitter.size <= TINY:
            offsets = [offset + k for k in offsets_in(traversal.domain, strides)]
            values = self.elements(x, traversal, contents.dtype)
            if add:
                values = list(map(self.scalars.accumulate, map(contents.element, offsets), values))
            for at, value in zip(offsets, values, strict=True):
                contents.set_element(at, value)
            return
        value = self.read(x, traversal, contents.dtype)
        if contents.array is not None and (
            box := _most_of(contents, traversal.domain, offset, strides)
        ):
            self._patch(contents, box, value, add)
            return
        if add:
            value = emitter.accumulate(contents.read(traversal.domain, offset, strides), value)
        contents.write(store(immutable(value, emitter), traversal.domain, offset, strides))

    def _patch(self, contents: Contents, box: Box, value: Ref, add: bool) -> None:
        """A write to most of a buffer is an elementwise op on all of it, and fuses as one."""
        emitter = contents.emitter
        if box == tuple([(0, n) for n in emitter.domain]):
            if add:
                value = emitter.accumulate(contents.read(emitter.domain, 0, emitter.strides), value)
            contents.replace(_kept(value, emitter))
            return
        old, value = contents.read(emitter.domain, 0, emitter.strides), placed(value, box)
        new = emitter.accumulate(old, value) if add else value
        contents.replace(_kept(emitter("where", inside(emitter, box), new, old), emitter))


def _number(emitter: Emitter, x: Any, dtype: str | None) -> Ref:
    if isinstance(x, np.generic):
        own = emitter.number(x.item(), code_of(x.dtype))
        return own if dtype is None else emitter.cast(own, dtype)
    return emitter.number(x, dtype or code_of(np.result_type(x)))


def _kept(value: Ref, emitter: Emitter) -> Ref:
    """`value` in a form that a buffer may keep.

    A compact view is kept as it is. One of scattered elements is kept as a copy.
    """
    if value[2] == emitter.strides or is_compact(value, emitter.domain):
        return immutable(value, emitter)
    if emitter.size > 2 * value[0].size:  # windows that overlap are cheaper made again than kept
        return whole(emitter.copy(value), emitter.domain)
    return emitter.map("copy", value[0].dtype, (value,))


def _most_of(contents: Contents, domain: Shape, offset: int, strides: Shape) -> Box | None:
    """A view as a box in its buffer, if it covers all of the buffer but the edges."""
    shape = contents.emitter.domain
    if strides != contents.emitter.strides or (contents.dtype[0] == "V" and domain != shape):
        return None
    if any(4 * part < 3 * n for part, n in zip(domain, shape, strict=True)):
        return None
    found = index_map(shape, domain, offset, strides)
    return found and tuple([(a, a + n) for a, n in zip(found.origin, domain, strict=True)])


def placed(value: Ref, box: Box) -> Ref:
    """A value on the points of a box, as one on the domain around it."""
    node, offset, strides, _ = value
    if node.kind is NUMBER or not any(strides):
        return value
    return node, offset - dot([start for start, _ in box], strides), strides, box


def inside(emitter: Emitter, box: Box) -> Ref:
    return emitter.map("inside", "b1", (), box)
