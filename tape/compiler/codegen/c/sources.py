"""The C for a program's kernels, in a few files that can be compiled at once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tape.backends.native.abi import HEADS
from tape.backends.native.toolchain import has_vector_form, text_of, typed
from tape.compiler.codegen.c.loops import INLINE_FUNCTIONS, loop_source
from tape.compiler.codegen.c.routines import Product
from tape.compiler.codegen.expressions import LIBM, headers
from tape.compiler.ir.nodes import itemsize
from tape.compiler.passes.kernels import Loop

Use = tuple[Any, bool]
"""A kernel, and whether it is run in tiles."""

_MOST_SHAPES = 6
"""A kernel that is used with more sizes than this takes them as operands."""
_LINES_FOR_A_FILE = 150
_BINARY = ("pow", "atan2", "hypot", "fmod")


@dataclass(slots=True)
class Entry:
    """How to call a kernel."""

    file: int
    name: str
    numbers: list[int]
    """Words that follow its operands."""


def write(uses: Iterable[Use], most_files: int) -> tuple[list[tuple[str, bool]], dict[Use, Entry]]:
    """The source files for some kernels, and how to call each kernel.

    Each file comes with whether the compiler may use fused multiply-adds in it.
    """
    families: defaultdict[str, list[tuple[Use, list[int]]]] = defaultdict(list)
    for use in uses:
        text, numbers = _generic(use)
        families[text].append((use, numbers))
    bodies: dict[str, list[tuple[Use, list[int]]]] = {}
    for text, members in families.items():
        if len(members) > _MOST_SHAPES or not members[0][1]:
            bodies[text] = members
            continue
        for use, _ in members:
            bodies.setdefault(_body(use, str), []).append((use, []))
    sources: list[tuple[str, bool]] = []
    entries: dict[Use, Entry] = {}
    for fuses in (False, True):
        own = [
            text
            for text, members in bodies.items()
            if isinstance(members[0][0][0], Product) == fuses
        ]
        for share in _divide(own, most_files):
            for k, text in enumerate(share):
                entries |= {use: Entry(len(sources), f"k{k}", n) for use, n in bodies[text]}
            sources.append((_file(share), fuses))
    return sources, entries


def _body(use: Use, n: Any) -> str:
    kernel, tiled = use
    return "\n".join(
        loop_source(kernel, tiled, n) if type(kernel) is Loop else kernel.source(tiled, n)
    )


def _generic(use: Use) -> tuple[str, list[int]]:
    """A kernel's text with variables in place of its sizes and strides, and their values."""
    kernel, numbers = use[0], list[int]()

    def variable(value: int) -> str:
        numbers.append(value)
        return f"n{len(numbers) - 1}"

    text = _body(use, variable)
    first = len(kernel.strides if type(kernel) is Loop else kernel.operands)
    head = [f"const i8 n{k} = w[{first + k}].i8;\n" for k in range(len(numbers))]
    return "".join(head) + text, numbers


def _divide(texts: list[str], most: int) -> list[list[str]]:
    def cost(text: str) -> int:
        return text.count("\n") + 100 * text.count("product_") + 30 * text.count("omp simd")

    count = min(most, len(texts), 1 + sum(map(cost, texts)) // _LINES_FOR_A_FILE)
    shares: list[list[str]] = [[] for _ in range(count)]
    loads = [0] * count
    for text in sorted(texts, key=cost, reverse=True):
        k = loads.index(min(loads))
        shares[k].append(text)
        loads[k] += cost(text)
    return shares


def _file(bodies: list[str]) -> str:
    code = "\n".join(f"KERNEL(k{k}) {{\n{body}\nreturn 0;\n}}\n" for k, body in enumerate(bodies))
    return text_of("wide_vectors.h") + with_preamble(code)


def with_preamble(code: str) -> str:
    """Some C, after the types and helpers that it uses."""
    words = set(re.findall(r"[A-Za-z_]\w+", code))
    parts = [
        text_of("basics.h"),
        headers("codegen/numbers.h", "codegen/c/elements.h", "codegen/arithmetic.h"),
    ]
    parts += [
        f"typedef struct {{ u1 bytes[{itemsize(w)}]; }} {w};"
        for w in sorted(words)
        if re.fullmatch(r"V\d+_\w+", w)
    ]
    parts += [f"void *{word};" for word in sorted(words) if word.startswith("blas_")]
    inlined = {f"{name}_{dtype}" for name in INLINE_FUNCTIONS for dtype in ("f4", "f8")}
    parts += [headers("codegen/c/exponential.h")] * bool(inlined & words)
    parts += [headers("codegen/c/subnormals.h")] * ("set_flushing" in words)
    parts += [headers("codegen/c/elimination.h")] * ("eliminate" in words)
    parts += [headers("codegen/c/stockham.h")] * ("stockham" in words)
    parts += libm_declarations(words)
    parts += [typed("product.h", dtype) for dtype in ("f4", "f8") if f"product_{dtype}" in words]
    return "\n".join([*parts, code])


def libm_declarations(words: Container[str]) -> list[str]:
    """For the C library's functions among some words. These tell of their vector forms."""
    return [
        _declaration(function, dtype, suffix)
        for dtype, suffix in (("f4", "f"), ("f8", ""))
        for function in LIBM.values()
        if function + suffix in words
    ]


def _declaration(function: str, dtype: str, suffix: str) -> str:
    arity = 1 + (function in _BINARY)
    exact = function == "log10"  # its vector form misses whole results, as for 1000
    vector = ', simd("notinbranch")' * (
        not exact and has_vector_form(function + suffix, dtype, arity)
    )
    signature = f"{dtype} {function}{suffix}({', '.join([dtype] * arity)})"
    return f"__attribute__((const, nothrow{vector})) {signature};"


@cache
def runtime() -> tuple[str, bool]:
    """The file that walks a table."""
    own = headers(
        "codegen/numbers.h",
        "codegen/c/elements.h",
        "codegen/c/subnormals.h",
        "runtime/host/runtime.c",
    )
    return "\n".join([HEADS, text_of("basics.h", "threads.h", "scratch.h"), own]), False
