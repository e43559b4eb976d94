"""Blocks of scalar code as the static functions of one C file."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tape.compiler.codegen.expressions import c_type
from tape.compiler.ir.lines import Line
from tape.compiler.ir.nodes import code_of
from tape.compiler.loops.ir.statements import Block, Buffer, Callback, Failure, blocks_of, walk
from tape.compiler.loops.runtime.kernels import optimised
from tape.compiler.loops.runtime.writer import Writer

RESERVED_CODES = (
    "no error",
    "the work buffer is too small",
    "it was asked to stop",
    "the data is missing, or is not that of this function",
)
"""The messages of the error codes that support.h names."""


class Refusal(Exception):  # noqa: N818 (users see a TapeError)
    """Why a function cannot be exported."""

    def __init__(self, reason: str, line: Line | None = None) -> None:
        self.reason, self.line = reason, line


class CallOfC(NamedTuple):
    """An expression that gives an error code, with `{0}`, `{1}` and so on for some buffers."""

    template: str
    buffers: Sequence[Buffer]

    def __call__(self, names: Mapping[Buffer, str]) -> str:
        """In the place of a callback's function, it writes the call."""
        return self.template.format(*[names[buffer] for buffer in self.buffers])

    def statement(self, written: Iterable[Buffer]) -> Callback:
        function: Any = self
        return Callback("C", function, self.buffers, list(written))


class Procedure(NamedTuple):
    name: str
    parameters: Sequence[Buffer]
    written: Collection[Buffer]
    takes_room: bool
    """Whether it must know by how many times the work buffer is larger than it has to be."""

    def call(self, arguments: Iterable[str]) -> str:
        return f"{self.name}({', '.join(['room'] * self.takes_room + [*arguments])})"

    def statement(self, actual: Callable[[Buffer], Buffer] = lambda buffer: buffer) -> Callback:
        """A call, on the buffers that stand for its parameters."""
        template = self.call([f"{{{k}}}" for k in range(len(self.parameters))])
        written = [actual(buffer) for buffer in self.parameters if buffer in self.written]
        return CallOfC(template, list(map(actual, self.parameters))).statement(written)


class Unit:
    """The C file that is being written.

    Args:
        expand: Gives a call of C that does what a call back into Python would.
    """

    def __init__(self, expand: Callable[[Unit, Callback], Callback]) -> None:
        self.definitions: list[str] = []
        self.routines: dict[tuple[str, str], None] = {}
        """The files in c/ that it needs, each with a type if it is written for one."""
        self.messages = list(RESERVED_CODES)
        self.labels: dict[Buffer, str] = {}
        """Words from the user's code, which make the names of some buffers easier to read."""
        self.is_bounded = True
        """Whether the work buffer is known to suffice for every input."""
        self._expand, self._expanded = expand, dict[Callback, Callback]()
        self._names: dict[str, str] = {}

    def define(self, stem: str, about: str, text: str) -> str:
        """Add a definition in which `@` stands for its name, unless there is one like it."""
        if text not in self._names:
            name = self._names[text] = f"{stem}_{len(self._names) + 1}"
            self.definitions.append(f"{comment(about)}\n{indented(text.replace('@', name))}")
        return self._names[text]

    def code_of(self, failure: Failure) -> int:
        if failure.is_untraced:
            raise Refusal(failure.reason, failure.line)
        message = failure.reason or "Python would raise an error here"
        message = f"{failure.line}: {message}" if failure.line else message
        if message not in self.messages:
            self.messages.append(message)
        return self.messages.index(message)

    def procedure(
        self,
        stem: str,
        about: str,
        body: Block,
        results: Collection[Buffer],
        capacities: Mapping[Buffer, int] | None = None,
    ) -> Procedure:
        """A function that leaves the same in `results` as `body` does. A stack needs a capacity."""
        body = optimised(body, results)
        for block in [body, *[b for s in walk(body.statements) for b in blocks_of(s)]]:
            block.statements = [
                self._in_c(s) if type(s) is Callback else s for s in block.statements
            ]
        writer = _ProcedureWriter(self, body, results, capacities or {})
        name = self.define(stem, about, writer.text)
        return Procedure(name, writer.buffers, writer.written, writer.takes_room)

    def _in_c(self, callback: Callback) -> Callback:
        if type(callback.function) is CallOfC:
            return callback
        if callback not in self._expanded:
            self._expanded[callback] = self._expand(self, callback)
        return self._expanded[callback]


class _ProcedureWriter(Writer):
    def __init__(
        self, unit: Unit, body: Block, shared: Collection[Buffer], capacities: Mapping[Buffer, int]
    ) -> None:
        self._unit, self._capacities = unit, capacities
        super().__init__(body, shared, unit.labels)
        code = "\n".join(self._lines)
        self.takes_room = bool(re.search(r"\broom\b", code))
        parameters = ["i8 room"] * self.takes_room + list(map(self._parameter, self.buffers))
        polls = "i8 until_poll = WORK_BETWEEN_POLLS;\n" * ("POLL(" in code)
        self.text = (
            f"static int @({', '.join(parameters) or 'void'}) {{\n{polls}{code}\nreturn 0;\n}}"
        )

    def _parameter(self, buffer: Buffer) -> str:
        const = "const " * (buffer not in self.written)
        return f"{const}{c_type(code_of(buffer.dtype))} *restrict {self._names[buffer]}"

    def _code_of(self, failure: Failure) -> int:
        return self._unit.code_of(failure)

    def _callback(self, callback: Callback) -> None:
        self._lines.append(f"TRY({callback.function(self._names)});")

    def _reserve(self, stack: Buffer, size: str) -> None:
        self._lines.append(
            f"if (UNLIKELY({size} > room * {self._capacities[stack]})) return NO_ROOM;"
        )


def identifier(text: str) -> str:
    """What is left of some text when only the characters of C's names may stay."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:48]


def comment(text: str) -> str:
    """Nothing in the text can end the comment, or make a trigraph."""
    return "/* {} */".format(re.sub(r"[^\w\n .,:;()\[\]{}'`=<>+-]", "_", text, flags=re.ASCII))


def string(text: str) -> str:
    """A literal for any text."""
    plain = [byte for byte in range(32, 127) if chr(byte) not in '"\\?@']
    encoded = text.encode(errors="replace")
    return '"{}"'.format("".join(chr(b) if b in plain else f"\\{b:03o}" for b in encoded))


def indented(text: str, width: int = 100) -> str:
    """Lines of C, indented by their braces, with long lists broken after a comma."""
    lines, depth = [], 0
    for line in text.splitlines():
        depth -= line.startswith("}")
        line = "    " * depth * bool(line) + line
        while len(line) > width and '"' not in line and (cut := line.rfind(", ", 0, width)) > 0:
            lines.append(line[: cut + 1])
            line = "    " * (depth + 2) + line[cut + 2 :]
        lines.append(line)
        depth += line.endswith("{")
    return "\n".join(lines)
