"""What a buffer holds at one point of the graph, in terms of nodes."""

from __future__ import annotations

from typing import Any

from tape.backends import Shape
from tape.compiler.ir.index_maps import dot, index_map, unravel
from tape.compiler.ir.nodes import BLANK, DATA, NUMBER, WRITE, Node, Ref, strides_of
from tape.compiler.passes.lowering.builder import Builder, Emitter

_NONE: dict[Any, Any] = {}
"""Shared, and never written: most buffers have no single elements."""


class Contents:
    """An array, with single elements on top of it that may never need to be stored.

    The array need not be in memory as the buffer is: it may be a part or a broadcast of a node.
    """

    __slots__ = ("array", "builder", "dtype", "elements", "emitter", "open", "own", "unsaved")

    def __init__(self, emitter: Emitter, dtype: str, array: Ref | None = None) -> None:
        self.builder: Builder = emitter.builder
        self.emitter, self.dtype, self.array = emitter, dtype, array
        self.elements: dict[int, Ref] = _NONE
        self.unsaved: dict[int, None] = _NONE
        self.own = False  # whether nothing but this buffer holds the array's node
        self.open = False  # whether the graph is yet to write to the buffer

    def replace(self, array: Ref) -> None:
        self.array, self.own, self.elements, self.unsaved = array, False, _NONE, _NONE

    def element(self, offset: int) -> Ref:
        if (found := self.elements.get(offset)) is not None:
            return found
        node, start, strides, _ = found = self.array or self.dense()
        if not strides and node.kind is not DATA:
            return found
        if strides != self.emitter.strides:
            offset = dot(unravel(offset, self.emitter.domain), strides)
        if node.kind is DATA and node.dtype[0] != "V":
            return self.builder.over(()).number(node.attr.item(start + offset), node.dtype)
        return node, start + offset, (), None

    def set_element(self, offset: int, value: Ref) -> None:
        if self.elements is _NONE:
            self.elements = {}
        if self.unsaved is _NONE:
            self.unsaved = {}
        self.elements[offset] = immutable(value, self.builder.over(()))
        self.unsaved[offset] = None

    def read(self, domain: Shape, offset: int, strides: Shape) -> Ref:
        if not any(strides):
            return *self.element(offset)[:2], strides, None
        self._save()
        if self.array is not None and self.array[2] != self.emitter.strides:
            if found := index_map(self.emitter.domain, domain, offset, strides):
                return self.array[0], *found.through(*self.array[1:3]), None
        node, start, _, _ = self.dense()
        return node, start + offset, strides, None

    def dense(self) -> Ref:
        """The whole contents as one node, which is laid out in memory as the buffer is."""
        self._save()
        if self.array is None:
            self.array, self.own = (self._base(), 0, self.emitter.strides, None), True
        elif self.array[2] != self.emitter.strides or self.array[0].kind is NUMBER:
            self.array = self.emitter.copy(self.array), 0, self.emitter.strides, None
        return self.array

    def write(self, node: Node) -> None:
        """Make `node`, which changes some elements in place, the next version."""
        self._save()
        self._advance(node)
        self.elements = _NONE

    def close(self) -> None:
        """Note that the graph will not write to this buffer again."""
        self.open = False
        if self.own and self.array is not None and not self.unsaved:
            self.array[0].mutable = False

    def _advance(self, node: Node) -> None:
        node.overwrite(self._base())
        node.dtype, node.size, node.mutable = self.dtype, self.emitter.size, self.open
        self.array, self.own = (self.builder.add(node), 0, self.emitter.strides, None), True

    def _base(self) -> Node:
        if self.array is None:
            return Node(BLANK, "blank", self.dtype, self.emitter.size)
        return self.array[0] if self.own else self.emitter.copy(self.array)

    def _save(self) -> None:
        if not self.unsaved:
            return
        offsets, self.unsaved = sorted(self.unsaved), _NONE
        if not self.emitter.domain:
            self.array, self.own = self.elements[0], False
            return
        if len(offsets) == self.emitter.size:
            self.array = None
        for offset in offsets:
            self._advance(store(self.elements[offset], (), offset, ()))


def store(value: Ref, domain: Shape, offset: int, strides: Shape) -> Node:
    node = Node(WRITE, "store", value[0].dtype, 0, (value,), domain)
    node.place = offset, strides
    return node


def immutable(value: Ref, emitter: Emitter) -> Ref:
    """`value`, or a copy if a later write will overwrite it. See Note [Writes in place]."""
    return emitter.map("copy", value[0].dtype, (value,)) if value[0].mutable else value


def is_compact(ref: Ref, domain: Shape) -> bool:
    """Whether it reads a run of memory in order, perhaps repeating parts of it."""
    moving = tuple([n for n, stride in zip(domain, ref[2], strict=True) if stride])
    return tuple([stride for stride in ref[2] if stride]) == strides_of(moving)
