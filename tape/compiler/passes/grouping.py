"""Gather the stored nodes into groups that can each run as one loop, or as one run of scalar code.

A node joins the latest group with its domain if that is not far back, and if all that it needs is
ready by then.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from tape.compiler.ir.nodes import (
    GUARD,
    MAP,
    NUMBER,
    REDUCE,
    RESULT,
    WRITE,
    Flow,
    Node,
    Ref,
    strides_of,
)

_LOOK_BACK = 8
_FUSIBLE = MAP, REDUCE, WRITE, GUARD


@dataclass(slots=True)
class Group:
    nodes: list[Node] = field(default_factory=list)
    reads: list[Sequence[Ref]] = field(default_factory=list)
    """For each node, what it reads that is not inlined."""
    sizes: list[int] = field(default_factory=list)
    """For each node, its ops, with those inlined in it."""


def group(flow: Flow, inlined: Container[Node]) -> list[Group]:
    groups: list[Group] = []
    latest: dict[tuple[int, ...], int] = {}
    made_in: dict[Node | None, int] = {}
    read_in: dict[Node | None, int] = {}
    for node in flow.nodes:
        if node in inlined:
            continue
        if node.kind is RESULT:
            made_in[node] = made_in[node.after]
            continue
        reads, apart, size = _walk(node, inlined) if node.domain else (node.args, (), 1)
        earliest = 0
        for operand, _, _, _ in reads:
            if (index := made_in.get(operand, 0)) > earliest:
                earliest = index
        for operand in apart:
            earliest = max(earliest, made_in.get(operand, -1) + 1)
        if node.after is not None:
            earliest = max(earliest, made_in[node.after])
        if node.base is not None:
            touched = max(made_in.get(node.base, -1), read_in.get(node.base, -1))
            earliest = max(earliest, touched + bool(node.domain))
        fuses = node.kind in _FUSIBLE and not (node.domain and node.op.startswith("scatter"))
        index = latest.get(node.domain, -1) if fuses else -1
        if index < earliest or index < len(groups) - _LOOK_BACK:
            index = len(groups)
            groups.append(Group())
            if fuses:
                latest[node.domain] = index
        joined = groups[index]
        joined.nodes.append(node)
        joined.reads.append(reads)
        joined.sizes.append(size)
        made_in[node] = index
        for operand, _, _, _ in reads:
            if read_in.get(operand, -1) < index:
                read_in[operand] = index
    return groups


def _walk(node: Node, inlined: Container[Node]) -> tuple[Sequence[Ref], Sequence[Node], int]:
    """What a loop reads, the part of that which must be complete before it starts, and its ops."""
    reads, apart, dense = [], [], strides_of(node.domain)
    work, seen = [node], {node}
    for inner in work:
        for position, (operand, offset, strides, box) in enumerate(inner.args):
            if operand in inlined:
                if operand not in seen:
                    seen.add(operand)
                    work.append(operand)
            elif operand.kind is not NUMBER:
                reads.append(inner.args[position])
                same = operand.kind is MAP and operand.domain == node.domain and strides == dense
                if not same or offset or box or (inner.op == "take" and not position):
                    apart.append(operand)
    return reads, apart, len(work)
