"""The files of an export: the header, the entry point that calls the parts, and the data."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tape.backends import DType
from tape.compiler.codegen.expressions import c_type, headers
from tape.compiler.export.procedures import Procedure, Unit, comment, indented, string
from tape.compiler.ir.nodes import code_of
from tape.compiler.loops.ir.statements import Buffer
from tape.compiler.loops.runtime.elements import literal
from tape.compiler.passes.arena import place

DATA_FILE = "data.bin"

_ALIGNMENT = 64
_LARGEST_IN_TEXT = 64


class Parameter(NamedTuple):
    name: str
    buffer: Buffer
    about: str
    is_written: bool
    by_value: bool

    def declaration(self) -> str:
        before = f"{public_type(self.buffer.dtype)} {'*' * (not self.by_value)}"
        return f"{'const ' * (not self.is_written and not self.by_value)}{before}{self.name}"


def public_type(dtype: DType) -> str:
    """A type as the header spells it."""
    if dtype.kind in "biu":
        return "uint8_t" if dtype.kind == "b" else f"{dtype.name}_t"
    real = "float" if np.finfo(dtype).bits == 32 else "double"
    return real if dtype.kind == "f" else f"{real} _Complex"


@dataclass
class Interface:
    """
    Args:
        name: Begins the name of each file, function and macro.
        variables: The buffers that hold Variables, with their values.
    """

    name: str
    signature: str
    unit: Unit
    parameters: Sequence[Parameter]
    parts: Sequence[Procedure]
    variables: dict[Buffer, np.ndarray]

    def __post_init__(self) -> None:
        self._names = {p.buffer: "&" * p.by_value + p.name for p in self.parameters}
        self._tables: list[str] = []
        self._pointers: list[str] = []
        self.data = bytearray()
        self.data_offsets: dict[Buffer, int] = {}
        used = {b: None for part in self.parts for b in part.parameters if b not in self._names}
        for buffer in used:
            if (values := self.variables.get(buffer, buffer.constant)) is not None:
                self._add_constant(buffer, values)
        uses = [
            {b: b.size * b.dtype.itemsize for b in part.parameters if b not in self._names}
            for part in self.parts
        ]
        offsets, size = place(uses)
        self.work_size = size + _ALIGNMENT
        for k, (buffer, offset) in enumerate(offsets.items()):
            self._add_pointer(buffer, f"t{k}", "", f"memory + room * {offset}")

    def _add_constant(self, buffer: Buffer, values: np.ndarray) -> None:
        name = f"c{len(self._names)}"
        is_small = 0 < buffer.size <= _LARGEST_IN_TEXT and buffer.dtype.kind != "c"
        if is_small and buffer not in self.variables:
            self._names[buffer], items = name, ", ".join(map(literal, values))
            self._tables.append(f"static const {_type(buffer)} {name}[] = {{{items}}};")
            return
        self.data += bytes(-len(self.data) % _ALIGNMENT)
        start = self.data_offsets[buffer] = len(self.data)
        self.data += values.tobytes()
        self._add_pointer(buffer, name, "const ", f"(const char *)data + {start}")

    def _add_pointer(self, buffer: Buffer, name: str, const: str, address: str) -> None:
        self._names[buffer], pointer = name, f"{const}{_type(buffer)} *"
        self._pointers.append(f"{pointer}const {name} = ({pointer})({address});")

    def files(self) -> dict[str, bytes]:
        """In the order in which a compiler reads them."""
        texts = {
            f"{self.name}.h": self._header(),
            f"{self.name}_support.h": self._support(),
            f"{self.name}.c": self._source(),
        }
        return {name: text.encode() for name, text in texts.items()} | {DATA_FILE: bytes(self.data)}

    def _prototype(self) -> str:
        own = [parameter.declaration() for parameter in self.parameters]
        listed = ", ".join([*own, "const void *data", "void *work", "size_t work_size"])
        return f"int {self.name}_call({listed})"

    def _header(self) -> str:
        name, macro = self.name, self.name.upper()
        width = max([len(p.name) for p in self.parameters], default=0)
        listed = "".join(f"\n     {p.name:{width}}  {p.about}" for p in self.parameters)
        enough = (
            "That is enough for every input."
            if self.unit.is_bounded
            else f"The length of a loop depends on the input, so the call may return "
            f"{macro}_WORK_TOO_SMALL. Then call it again with twice as much."
        )
        return headers("export/c/header.template").format(
            name=name,
            macro=macro,
            about=comment(_filled(f"Exported by tape: {self.signature}")),
            parameters=comment(f"Arrays lie by rows, and results must overlap nothing.\n{listed}"),
            enough=comment(_filled(f"The least size of the work buffer, in bytes. {enough}")),
            work_size=self.work_size,
            data_size=len(self.data),
            prototype=indented(f"{self._prototype()};"),
        )

    def _support(self) -> str:
        parts = [headers("export/c/support.h", "codegen/arithmetic.h")]
        for file, code in self.unit.routines:
            text = headers(
                *["codegen/c/elimination.h"] * (file == "matrices.h"), f"export/c/{file}"
            )
            around = f"#define T {code}\n#define NAME(f) f##_{code}\n{text}#undef T\n#undef NAME\n"
            parts.append(around if code else text)
        return "\n".join(parts)

    def _source(self) -> str:
        name, macro = self.name, self.name.upper()
        room = "1" if self.unit.is_bounded else f"work_size / {macro}_WORK_SIZE"
        calls = [part.call(map(self._names.__getitem__, part.parameters)) for part in self.parts]
        entry = [
            f"{self._prototype()} {{",
            f"if (!work || work_size < {macro}_WORK_SIZE) return NO_ROOM;",
            "if (!data) return BAD_DATA;" if self.data else "(void)data;",
            f"const i8 room = {room};",
            f"char *const memory = (char *)work + -(uintptr_t)work % {_ALIGNMENT};",
            *self._tables,
            *self._pointers,
            *[f"TRY({call});" for call in calls],
            "return 0;\n}",
        ]
        return headers("export/c/source.template").format(
            name=name,
            macro=macro,
            definitions="\n\n".join([*self.unit.definitions, indented("\n".join(entry))]),
            messages="".join(f"        {string(text)},\n" for text in self.unit.messages),
        )


def _type(buffer: Buffer) -> str:
    return c_type(code_of(buffer.dtype))


def _filled(text: str) -> str:
    return textwrap.fill(text, 94, subsequent_indent="   ")
