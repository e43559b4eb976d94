"""Decide which elementwise nodes are stored, and which are computed wherever they are read.

A node that is read once is inlined. So is a large one that costs less to compute again than to
store and load. Afterwards each read of an inlined node is point for point: where it was read
through a view, the reader has a copy of it on its own domain.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from tape.backends import Shape
from tape.compiler.codegen.expressions import COSTLY
from tape.compiler.ir.index_maps import IndexMap, index_map, intersection
from tape.compiler.ir.nodes import MAP, NUMBER, WRITE, Box, Flow, Node, Ref, span, strides_of

_MOST_OPS, _MOST_ARRAYS = 48, 8
_CHEAP_OPS, _MOST_REPEATED_OPS = 12, 48
_SPILLS_CACHE = 4096
"""The size from which storing a node costs more than a few ops for each element."""


@dataclass(slots=True)
class _Tree:
    """An inlined node with all that is inlined in it."""

    ops: int
    leaves: set[Node]
    costly: bool
    boxed: bool


def inline(flow: Flow) -> set[Node]:
    """The nodes that are inlined. The operands of nodes are rewritten in place."""
    return _Inliner(flow).run()


class _Inliner:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.trees: dict[Node, _Tree] = {}
        self.copies: dict[Any, Node] = {}
        self.pinned = set(flow.outputs)
        self.demand: defaultdict[Node, int] = defaultdict(int)  # elements that are read of it
        self.last_use: dict[Node, int] = {}
        self.overwritten: set[Node] = set()
        for time, node in enumerate(flow.nodes):
            self._count_uses(time, node)

    def _count_uses(self, time: int, node: Node) -> None:
        if node.base is not None:
            self.pinned.add(node.base)
        if not node.domain:
            for operand, _, _, _ in node.args:
                if operand.domain:
                    self.pinned.add(operand)
                    self.last_use[operand] = time
            return
        for operand, _, strides, box in set(node.args):
            self.demand[operand] += math.prod([b - a for a, b in box] if box else node.domain)
            self.last_use[operand] = time
            if 0 in strides:
                self.pinned.add(operand)
        if node.op == "take":
            self.pinned.add(node.args[0][0])

    def run(self) -> set[Node]:
        for node in self.flow.nodes:
            if node.domain:
                node.args = tuple([self._operand(node, ref) for ref in node.args])
                if node.kind is MAP and node not in self.pinned:
                    if self._pays(node, tree := self._tree(node)):
                        self.trees[node] = tree
            if node.base is not None:
                self.overwritten.add(node.base)
        return set(self.trees)

    def _tree(self, node: Node) -> _Tree:
        tree = _Tree(int(node.op != "inside"), set(), node.op in COSTLY, node.op == "inside")
        for operand, _, _, box in set(node.args):
            tree.boxed |= box is not None
            if (inner := self.trees.get(operand)) is not None:
                tree.ops += inner.ops
                tree.leaves |= inner.leaves
                tree.costly |= inner.costly
                tree.boxed |= inner.boxed
            elif operand.kind is not NUMBER:
                tree.leaves.add(operand)
        return tree

    def _pays(self, node: Node, tree: _Tree) -> bool:
        arrays = [leaf for leaf in tree.leaves if leaf.size > 1]
        if tree.ops > _MOST_OPS or len(arrays) > _MOST_ARRAYS:
            return False
        repeats = self.demand[node] / node.size
        if repeats <= 1 or node.op == "inside":
            return True
        if tree.costly or node.size < _SPILLS_CACHE:
            return False
        if tree.ops > _CHEAP_OPS or tree.ops * repeats > _MOST_REPEATED_OPS:
            return False
        until, room = self.last_use[node], 1.25 * node.nbytes
        prolonged = [leaf for leaf in arrays if leaf.args and self.last_use.get(leaf, 0) < until]
        return _bytes_read(prolonged, node) <= room and _bytes_read(arrays, node) <= 2 * room

    def _operand(self, reader: Node, ref: Ref) -> Ref:
        node, offset, strides, box = ref
        if (tree := self.trees.get(node)) is None:
            return ref
        found = ref
        if offset or box or node.domain != reader.domain or strides != strides_of(reader.domain):
            mapping = index_map(node.domain, reader.domain, offset, strides, box)
            if mapping is None or (tree.boxed and not mapping.keeps_boxes):
                del self.trees[node]
                return ref
            found = (
                self._moved(node, mapping, reader.domain, box),
                0,
                strides_of(reader.domain),
                None,
            )
        if not self.overwritten.isdisjoint(tree.leaves) or (
            reader.base in tree.leaves and self._collides(found[0], reader)
        ):
            del self.trees[node]  # it stays where it is, before the write
            return ref
        return found

    def _moved(self, node: Node, mapping: IndexMap, domain: Shape, box: Box | None) -> Node:
        """A copy of an inlined node on a reader's domain, which reads nothing outside `box`."""
        if (known := self.copies.get(key := (node, mapping, domain, box))) is not None:
            if self.overwritten.isdisjoint(self.trees[known].leaves):
                return known
        args: list[Ref] = []
        for operand, offset, strides, own in node.args:
            if operand in self.trees:
                args.append(
                    (self._moved(operand, mapping, domain, box), 0, strides_of(domain), None)
                )
            elif any(strides):
                within = intersection(box, own and mapping.box(own, domain))
                args.append((operand, *mapping.through(offset, strides), within))
            else:
                args.append((operand, offset, (0,) * len(domain), None))
        attr = mapping.box(node.attr, domain) if node.op == "inside" else node.attr
        copy = Node(MAP, node.op, node.dtype, math.prod(domain), tuple(args), domain, attr)
        self.copies[key], self.trees[copy] = copy, self._tree(copy)
        return copy

    def _collides(self, node: Node, write: Node) -> bool:
        """Whether `node` reads an element that the write changes at another point of its loop."""
        assert write.kind is WRITE and write.place is not None
        low, high = (write.place[0] + end for end in span(write.domain, write.place[1]))
        for operand, offset, strides, _ in node.args:
            if operand in self.trees and self._collides(operand, write):
                return True
            if operand is write.base:
                if write.op != "store" or node.op == "take":
                    return True
                first, last = (offset + end for end in span(write.domain, strides))
                if (offset, strides) != write.place and first <= high and last >= low:
                    return True
        return False


def _bytes_read(leaves: list[Node], node: Node) -> int:
    return sum(leaf.nbytes * min(leaf.size, node.size) // leaf.size for leaf in leaves)
