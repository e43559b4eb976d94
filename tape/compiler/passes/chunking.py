"""Cut long groups into pieces, so that an unrolled loop becomes many calls of a few kernels.

No loop is looked for. Each cut goes where the fewest values cross, and ties are broken by a hash of
the nearby ops. Both depend only on the neighbourhood, so code that repeats is cut at the same
places in every repeat, and the pieces come out equal.
"""

from __future__ import annotations

import zlib
from functools import cache
from typing import Any

import numpy as np

from tape.compiler.passes.grouping import Group

_SCALAR_OPS, _LOOP_OPS = (96, 320), (32, 96)
"""The fewest and the most ops in a piece."""
_NEAR = 48
_MIX = np.cumprod(np.full(24, 0x9E3779B97F4A7C15, np.uint64))


def chunk(groups: list[Group]) -> list[Group]:
    pieces = []
    for group in groups:
        fewest, most = _LOOP_OPS if group.nodes[0].domain else _SCALAR_OPS
        if sum(group.sizes) <= most:
            pieces.append(group)
            continue
        before, scores = np.cumsum([0, *group.sizes]), _scores(group)
        start, end = 0, len(group.nodes)
        while start < end:
            first, last = before.searchsorted(before[start] + np.array([fewest, most]))
            stop = end if last >= end else int(first + scores[first : last + 1].argmin())
            run = slice(start, start := stop)
            pieces.append(Group(group.nodes[run], group.reads[run], group.sizes[run]))
    return pieces


def _scores(group: Group) -> Any:
    """For each node, how bad it is to cut before it."""
    count = len(group.nodes)
    position = dict(zip(group.nodes, range(count), strict=True))
    reach, tokens = list(range(count)), []
    for k, (node, reads) in enumerate(zip(group.nodes, group.reads, strict=True)):
        token = _name_hash(node.op)
        for operand, _, _, _ in reads:
            if (distance := k - position.get(operand, -_NEAR)) < _NEAR:
                reach[k - distance] = k
                token = (token * 31 + distance) & 0xFFFFFFFF
        tokens.append(token)
    crossing = np.arange(count) - np.cumsum(np.bincount(np.add(reach, 1), minlength=count))[:count]
    hashes = np.convolve(np.array(tokens, np.uint64), _MIX)[len(_MIX) // 2 :][:count]
    return crossing.astype(np.uint64) << np.uint64(32) | hashes >> np.uint64(32)


@cache
def _name_hash(op: str) -> int:
    return zlib.crc32(op.encode())  # unlike `hash`, it is the same in every process
