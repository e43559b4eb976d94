"""What a trace leaves: a flat list of kernel calls on numbered buffers."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tape.backends import Array
from tape.compiler.ir.lines import Line, running_lines
from tape.core.modes.symbols import Layout, Place

WRITES = frozenset({"update", "update_add"})


class Call(NamedTuple):
    """A primitive, a "guard" on a value, or "forget": see `Tracer.forget`. Views are places."""

    name: str
    operands: tuple[Any, ...]
    """Each is a Place, or a number. A write changes its first."""
    attrs: Mapping[str, Any]
    results: tuple[int, ...]
    """New buffers."""
    check: int | None = None
    """If it may fail for other inputs, its position in `Graph.path`."""

    def places(self) -> Iterator[Place]:
        return (x for x in self.operands if type(x) is tuple)


@dataclass(slots=True)
class Graph:
    buffers: list[Layout] = field(default_factory=list)
    """Each is dense, with its axes in any order."""
    inputs: list[int] = field(default_factory=list)
    constants: dict[int, Array] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    outputs: list[Place] = field(default_factory=list)
    path: list[bytes | None] = field(default_factory=list)
    """What each check found while tracing: a guard's value, or None for any other call."""
    device: Any = None
    """The one beside the host that it uses, if any."""
    homes: dict[int, Any] = field(default_factory=dict)
    """The back end of each buffer that stands for a Tensor, and not for a plain array."""
    captured: dict[int, Array] = field(default_factory=dict)
    """The constants that are on the device."""
    derivatives: set[int] = field(default_factory=set)
    """The buffers that the rules of a backward pass made."""
    origins: dict[int, list[Line]] | None = None
    """If they are wanted: by the id of each call, the user's lines that led to it."""

    def add(self, call: Call) -> None:
        self.calls.append(call)
        if self.origins is not None:
            self.origins[id(call)] = running_lines()

    def is_on_device(self, number: int) -> bool:
        return number in self.homes and self.homes[number] is self.device

    def fingerprint(self) -> int:
        """Equal for two traces that compute the same, from the same constants.

        Whether equal constants share a buffer is chance, so buffers do not go by their numbers.
        """
        held = self.constants | {n: x.backend.glance(x) for n, x in self.captured.items()}
        names: dict[int, Any] = {n: [zlib.crc32(array.tobytes())] for n, array in held.items()}
        made = [*self.inputs, *[number for call in self.calls for number in call.results]]
        names |= {number: k for k, number in enumerate(made)}

        def plain(x: Any) -> Any:
            return (names[x[0]], x[1], x[2].shape, x[2].strides) if type(x) is tuple else x

        total = zlib.crc32(repr(list(map(plain, self.outputs))).encode())
        for name, operands, attrs, _, _ in self.calls:
            settings = [value for value in attrs.values() if not callable(value)]
            total = zlib.crc32(repr((name, list(map(plain, operands)), settings)).encode(), total)
        return total


class Diverged(Exception):  # noqa: N818 (it is no error)
    """These inputs take another path than the traced ones did. Nothing has been changed."""

    def __init__(self, check: int) -> None:
        self.check = check


class Untraceable(BaseException):
    """The function must run eagerly. This is no Exception, so that it cannot catch it itself."""


class Unroll(Untraceable):
    """A rolled loop has met a case that it has no code for. Unrolled, it may still compile."""

    def __init__(self, site: Any, reason: str) -> None:
        super().__init__(f"the loop at {site} cannot be rolled, because {reason}")
        self.key, self.reason = site.key, reason
