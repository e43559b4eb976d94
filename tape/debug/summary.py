"""`Tape.summary`: what a tape holds, and what it has let go."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tape.backends import Array
from tape.backends.proxy import Proxy
from tape.core.gradient_tape import Call, GradientTape, saved_values
from tape.core.modes.batched import unbatched
from tape.core.mutation.journal import Journaled
from tape.core.saved import SavedTensor
from tape.debug.anomalies import ORIGINS

_MOST_LINES = 10


class Summary(str):
    """Text that a prompt or a notebook shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summarise(tape: GradientTape) -> Summary:
    calls, origins = tape.calls_by_id(), ORIGINS.get(tape.tag, {})
    counts, sizes, by_line = Counter[str](), Counter[str](), Counter[str]()
    largest: dict[str, Array] = {}
    for (value_id, (op, *_)), arrays in zip(
        calls.items(), first_saved(calls.values()), strict=True
    ):
        counts[op.name] += 1
        for array in arrays:
            sizes[op.name] += size_of(array)
            largest[op.name] = max(largest.get(op.name, array), array, key=size_of)
            if value_id in origins:
                by_line[str(origins[value_id].site)] += size_of(array)
    pruned = Counter(tape.pruned)
    lines = [f"{headline(tape, len(calls), sizes.total())}."]
    if names := sorted(counts | pruned, key=lambda n: (-sizes[n], -counts[n], -pruned[n], n)):
        rows = [
            (
                printable(name),
                f"{counts[name]:,}",
                in_units(sizes[name]),
                f"{pruned[name]:,}",
                f"{largest[name].dtype} {largest[name].shape}" if name in largest else "",
            )
            for name in names
        ]
        lines += _table([("op", "count", "saved", "pruned", "largest saved"), *rows])
    if by_line:
        lines.append("Saved, by line:")
        lines += [f"{in_units(n):>10}  {site}" for site, n in by_line.most_common(_MOST_LINES)]
    return Summary("\n".join(lines))


def headline(tape: GradientTape, ops: int, nbytes: int) -> str:
    return (
        f"{counted(ops, 'op')} on {counted(len(tape.leaves), 'source')}, "
        f"{in_units(nbytes)} saved, {counted(sum(tape.pruned.values()), 'op')} pruned"
    )


def first_saved(calls: Iterable[Call]) -> list[list[Array]]:
    """For each call, the arrays that it saved and that no earlier one had."""
    seen: dict[int, Array] = {}
    found = []
    for call in calls:
        values = (*saved_values(call), *(call[3].held() if call[3] else ()))
        found.append(new := {id(a): a for a in _arrays_in(values) if id(a) not in seen})
        seen |= new
    return [list(new.values()) for new in found]


def size_of(array: Array) -> int:
    return int(math.prod(array.shape) * array.itemsize)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def in_units(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{nbytes} B"


def printable(name: object) -> str:
    """A user's name on one line, with escapes for what a terminal or XML would not take as text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(name))


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last]).rstrip()
        for name, *numbers, last in rows
    ]


def _arrays_in(value: Any) -> Iterator[Array]:
    """The memory that a saved value holds."""
    if isinstance(value, np.ndarray | np.generic | Proxy):
        yield unbatched(value)
    elif type(value) is SavedTensor:
        yield from _arrays_in(value.value)
    elif type(value) is Journaled:
        yield value.journal.buffer
    elif isinstance(value, tuple):
        for item in value:
            yield from _arrays_in(item)
