"""A program as one C function that runs inside Python, and may call back into it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tape.compiler.codegen import expressions
from tape.compiler.codegen.c.loops import INLINE_FUNCTIONS
from tape.compiler.codegen.c.sources import with_preamble
from tape.compiler.ir.nodes import code_of
from tape.compiler.loops.ir.statements import Block, Buffer, Callback, Failure, Value
from tape.compiler.loops.runtime.writer import Writer


class Source(Writer):
    """`run(table, callback)`, where the table has the address of each of `buffers`.

    If it `flushes`, its subnormal results become zero. See Note [Subnormals].
    """

    def __init__(self, body: Block, shared: Collection[Buffer], flushes: bool = False) -> None:
        self.failures: list[Failure] = []
        self.callbacks: list[Callback] = []
        super().__init__(body, shared)
        parameters = ", ".join(["context *c", *map(self._parameter, self.buffers)])
        arguments = ", ".join(["&c", *[f"table[{k}]" for k in range(len(self.buffers))]])
        lines = [
            f"static i8 work({parameters}) {{",
            "i8 until_poll = WORK_BETWEEN_POLLS;",
            *self._lines,
            "return 0;\n}\n\ni8 run(void **table, void *callback) {",
            f"context c = {{callback, {flushes:d}}};\nleave_python(&c);",
            f"const i8 failed = work({arguments});",
            "enter_python(&c);\nreturn failed;\n}",
        ]
        self.code = "\n".join(lines)
        self._lines, self._names = [], {}

    def file(self) -> str:
        return with_preamble(f"{expressions.headers('loops/runtime/runtime.h')}\n{self.code}")

    def _parameter(self, buffer: Buffer) -> str:
        if buffer.is_stack:
            return f"stack *restrict {self._names[buffer]}_stack"
        return f"{expressions.c_type(code_of(buffer.dtype))} *restrict {self._names[buffer]}"

    def _declare(self, buffer: Buffer) -> None:
        super()._declare(buffer)
        if buffer.is_stack:
            name = self._names[buffer]
            self._lines.append(f"{code_of(buffer.dtype)} *{name} = {name}_stack->items;")
            self._lines.append(f"i8 {name}_capacity = {name}_stack->capacity;")

    def _declarations(self, value: Value, operands: Sequence[str]) -> list[str]:
        if self._is_vector and value.op in INLINE_FUNCTIONS and value.dtype.kind == "f":
            code = code_of(value.dtype)
            return [f"const {code} {self._name(value)} = {value.op}_{code}({operands[0]});"]
        return super()._declarations(value, operands)

    def _code_of(self, failure: Failure) -> int:
        self.failures.append(failure)
        return len(self.failures)

    def _callback(self, callback: Callback) -> None:
        if callback.is_inner_loop:
            loop, *operands = [self._names[b] for b in (*callback.inputs, *callback.outputs)]
            self._lines.append(f"call_inner_loop({loop}, (void *[]){{{', '.join(operands)}}});")
            return
        self._lines.append(f"if (call_back(c, {len(self.callbacks)})) return RAISED;")
        self.callbacks.append(callback)

    def _reserve(self, stack: Buffer, size: str) -> None:
        name = self._names[stack]
        self._lines += [
            f"if (UNLIKELY({size} > {name}_capacity)) {{",
            f"if (grow(c, {name}_stack, {size}, sizeof *{name})) return RAISED;",
            f"{name} = {name}_stack->items, {name}_capacity = {name}_stack->capacity;\n}}",
        ]
