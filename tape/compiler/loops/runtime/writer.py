"""Statements as the body of a C function. Small buffers become its variables."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType

from tape.compiler.codegen import expressions
from tape.compiler.ir.nodes import code_of
from tape.compiler.loops.ir.statements import (
    Block,
    Buffer,
    Callback,
    Check,
    Failure,
    If,
    Loop,
    Reserve,
    Statement,
    Store,
    Value,
    frequencies,
    reads,
    walk,
    writes,
)
from tape.compiler.loops.passes.vectors import Dependences
from tape.compiler.loops.runtime import elements

_MOST_VARIABLES = 64
_LONGEST_WITHOUT_POLL = 2**24
_REDUCTIONS = {"add": "+", "maximum": "max", "minimum": "min"}


class Writer(ABC):
    """The C is plain C99, given the macros `UNLIKELY`, `SIMD` and `POLL`. A subclass writes what
    depends on where it runs, and a function around it with a pointer to each of `buffers`.

    Args:
        shared: The temporary buffers whose contents must outlast a call.
        labels: Words that end the names of some buffers, for people who read the C.
    """

    def __init__(
        self,
        body: Block,
        shared: Collection[Buffer],
        labels: Mapping[Buffer, str] = MappingProxyType({}),
    ) -> None:
        self._lines: list[str] = []
        self._is_vector = False
        """Whether the statement being written is in a vectorised loop."""
        self._names: dict[Value | Buffer | Store, str] = {}
        statements = list(walk(body.statements))
        used = {b: None for s in statements for b in (*reads(s), *writes(s))}
        for k, buffer in enumerate(used):
            self._names[buffer] = f"a{k}_{labels[buffer]}" if buffer in labels else f"a{k}"
        self._variables = {b for b in used if 0 < b.size <= _MOST_VARIABLES}
        self._variables -= {
            b for s in statements if _needs_memory(s) for b in (*reads(s), *writes(s))
        }
        self.buffers = [b for b in used if b not in self._variables or not b.block or b in shared]
        self.written = {buffer for statement in statements for buffer in writes(statement)}
        for buffer in used:
            self._declare(buffer)
        self._block(body)
        for buffer in self.buffers:
            if buffer in self._variables and buffer in self.written:
                name = self._names[buffer]
                self._lines += [f"{name}[{k}] = {name}_{k};" for k in range(buffer.size)]

    @abstractmethod
    def _code_of(self, failure: Failure) -> int:
        """What the function returns if a check fails."""

    @abstractmethod
    def _callback(self, callback: Callback) -> None: ...

    @abstractmethod
    def _reserve(self, stack: Buffer, size: str) -> None: ...

    def _declare(self, buffer: Buffer) -> None:
        if buffer in self._variables:
            name, code = self._names[buffer], code_of(buffer.dtype)
            first = f"{name}[{{}}]" if buffer in self.buffers else "0"
            self._lines += [f"{code} {name}_{k} = {first.format(k)};" for k in range(buffer.size)]

    def _text(self, value: Value) -> str:
        if value.op == "constant":
            return elements.literal(value.attr)
        if value.op != "affine":
            return self._names[value]
        if math.isfinite(value.high - value.low):
            return f"({self._sum(value)})"
        return f"((i8)({self._sum(value, '(u8)')}))"  # it may wrap around

    def _sum(self, affine: Value, cast: str = "") -> str:
        factors, constant = affine.attr
        terms = [(k, cast + self._text(x)) for k, x in zip(factors, affine.args, strict=True)]
        text = ""
        for factor, term in terms + [(constant, "")] * bool(constant):
            number = f"{abs(factor)}{'ull' * (abs(factor) >> 63)}"
            product = term if number == "1" else f"{number} * {term}"
            text += f" {'-' if factor < 0 else '+'} {product if term else number}"
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def _element(self, buffer: Buffer, offset: Value) -> str:
        if buffer in self._variables:
            return f"{self._names[buffer]}_{offset.attr}"
        index = self._sum(offset) if offset.op == "affine" else self._text(offset)
        return f"{self._names[buffer]}[{index}]"

    def _name(self, item: Value | Store) -> str:
        return self._names.setdefault(item, f"v{len(self._names)}")

    def _block(self, block: Block) -> None:
        lines = self._lines
        for statement in block.statements:
            match statement:
                case Value(op="load"):
                    element = self._element(statement.attr, statement.args[0])
                    lines.append(
                        f"const {code_of(statement.dtype)} {self._name(statement)} = {element};"
                    )
                case Value():
                    operands = list(map(self._text, statement.args))
                    lines += self._declarations(statement, operands)
                case Store():
                    self._store(statement)
                case Loop():
                    self._loop(statement)
                case If():
                    lines.append(f"if ({self._text(statement.condition)}) {{")
                    self._block(statement.then)
                    if statement.otherwise.statements:
                        lines.append("} else {")
                        self._block(statement.otherwise)
                    lines.append("}")
                case Check():
                    test, code = self._text(statement.condition), self._code_of(statement.failure)
                    lines.append(f"if (UNLIKELY(!{test})) return {code};")
                case Callback():
                    self._callback(statement)
                case Reserve():
                    self._reserve(statement.buffer, self._text(statement.size))

    def _declarations(self, value: Value, operands: Sequence[str]) -> list[str]:
        return elements.declarations(value, self._name(value), operands)

    def _store(self, store: Store) -> None:
        value = self._text(store.value)
        if (total := self._names.get(store)) is None:
            self._combine(store, value)
        elif store.combine == "add":
            self._lines.append(f"{total} += {value};")
        else:  # a vector maximum skips NaNs, so those are summed apart
            beats = ">" if store.combine == "maximum" else "<"
            self._lines.append(f"{total} = {value} {beats} {total} ? {value} : {total};")
            self._lines.append(f"{total}_nan += {value} != {value} ? {value} : 0;")

    def _combine(self, store: Store, value: str) -> None:
        target = self._element(store.buffer, store.offset)
        if store.combine:
            value = elements.expression(store.combine, code_of(store.buffer.dtype), [target, value])
        self._lines.append(f"{target} = {value};")

    def _loop(self, loop: Loop) -> None:
        lines, found = self._lines, Dependences(loop)
        is_vector = found.can_vectorise and not found.overlapping
        reductions, clauses = found.reductions if is_vector else [], []
        for store in reductions:
            assert store.combine is not None
            total, code = self._name(store), code_of(store.buffer.dtype)
            clauses.append(f"reduction({_REDUCTIONS[store.combine]}: {total})")
            if store.combine == "add":
                lines.append(f"{code} {total} = -0.0;")
            else:
                first = expressions.identity(store.combine, code)
                lines.append(f"{code} {total} = {first}, {total}_nan = 0;")
                clauses.append(f"reduction(+: {total}_nan)")
        if is_vector:
            lines.append(f"SIMD({' '.join(clauses)})")
        index = self._name(loop.index)
        test = f"{index} {'<' if loop.step > 0 else '>'} {self._text(loop.stop)}"
        lines.append(
            f"for (i8 {index} = {self._text(loop.start)}; {test}; {index} += {loop.step}) {{"
        )
        if loop.running:
            name = self._names[loop.running]
            lines.append(f"if (!{name}_0) break;")
        is_innermost = not any(type(s) is Loop for s in walk(loop.body.statements))
        is_short = loop.index.high - loop.index.low < _LONGEST_WITHOUT_POLL
        if not is_vector and not (is_innermost and is_short):
            work = int(min(sum(times for _, times in frequencies(loop.body)), 2**30)) + 1
            lines.append(f"POLL({work})")
        outside, self._is_vector = self._is_vector, self._is_vector or is_vector
        self._block(loop.body)
        self._is_vector = outside
        lines.append("}")
        for store in reductions:
            total = self._names[store]
            self._combine(
                store, total if store.combine == "add" else f"({total}_nan ? {total}_nan : {total})"
            )


def _needs_memory(statement: Statement) -> bool:
    """Whether its buffers must have addresses, and so cannot be variables."""
    if type(statement) is Store:
        return not _is_element(statement.offset, statement.buffer)
    if type(statement) is Value:
        return statement.op == "load" and not _is_element(statement.args[0], statement.attr)
    return type(statement) is Callback


def _is_element(offset: Value, buffer: Buffer) -> bool:
    return offset.op == "constant" and bool(0 <= offset.attr < buffer.size)
