"""A `Loop` as CUDA kernels.

The points of a loop are independent, so each thread takes some. A reduction is folded by a tree in
shared memory. If it has too few results to fill the card, several blocks share each, and a second
kernel folds their parts. Only a scatter uses atomics, so all else gives the same bits in every run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tape.compiler.codegen.expressions import c_type, expression, identity, in_box
from tape.compiler.ir.nodes import itemsize
from tape.compiler.passes.kernels import ACCESSES, STORES, Loop

_THREADS = 256
_BLOCKS = 2048
"""Enough to fill any card. A larger loop gives each thread several points."""
_RUN = 4
"""The points that a thread should fold by itself before it waits for the others."""
_SHORT_INDEX = 1 << 30
_WRAPPING = frozenset({"add", "subtract", "multiply", "negative"})


class Launch(NamedTuple):
    body: str
    blocks: int
    threads: int
    scratch: int = 0
    """The bytes that it needs at the operand after the loop's own."""


class _Total(NamedTuple):
    """A "reduce" instruction, after its position."""

    k: int
    dtype: str
    slot: int
    value: int
    op: str


def launches(loop: Loop) -> list[Launch]:
    """The kernel launches that run a loop, in order. Each takes the loop's operands."""
    if 0 in loop.domain:
        return []
    nest = _Nest(loop)
    effects = [k for k, line in enumerate(loop.code) if line[0] in (*STORES, "guard")]
    by_axes: dict[tuple[int, ...], list[_Total]] = {}
    for k in [k for k in effects if loop.code[k][0] == "reduce"]:
        total = _Total(k, *loop.code[k][1:])
        kept = tuple([axis for axis, stride in enumerate(loop.strides[total.slot]) if stride])
        by_axes.setdefault(kept, []).append(total)
        effects.remove(k)
    if not by_axes:
        return [nest.map(effects)]
    # A store may overwrite what the loop reads, so it goes with the last reduction.
    *earlier, last = by_axes.items()
    found = [launch for pair in earlier for launch in nest.reduce(*pair, [])]
    return found + nest.reduce(*last, effects)


class _Nest:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.size = loop, math.prod(loop.domain)
        reaches = [
            sum(abs(stride) * n for stride, n in zip(each, loop.domain, strict=False))
            for each in loop.strides
        ]
        self.bits = 4 if max([self.size, *reaches]) < _SHORT_INDEX else 8

    def map(self, effects: list[int]) -> Launch:
        lines = self._needed(effects)
        if not self.loop.domain:
            return Launch("\n".join([*self._pointers(lines), *self._body(lines)]), 1, 1)
        threads = min(_THREADS, _power_of_two(self.size))
        blocks, count = min(_BLOCKS, -(-self.size // threads)), f"u{self.bits}"
        first = f"{count} n = ({count})blockIdx.x * {threads} + threadIdx.x"
        code = [
            *self._pointers(lines),
            f"for ({first}; n < {self.size}; n += {blocks * threads}) {{",
            *self._indices("n", range(len(self.loop.domain))),
            *self._body(lines),
            "}",
        ]
        return Launch("\n".join(code), blocks, threads)

    def reduce(self, kept: Sequence[int], totals: list[_Total], effects: list[int]) -> list[Launch]:
        domain = self.loop.domain
        folded = [axis for axis in range(len(domain)) if axis not in kept]
        results = math.prod([domain[axis] for axis in kept])
        lines = self._needed([*effects, *[total.value for total in totals]])
        head = self._pointers([*lines, *[total.k for total in totals]])
        at_result = self._indices("k", kept)
        at_point = [*self._indices("r", folded), *self._body(lines)]

        def result(total: _Total) -> str:
            return self._element(total.slot)

        tiling = _Tiling.of(results, self.size // results, across=len(domain) - 1 in kept)
        if tiling.parts == 1:
            return [tiling.launch(self.bits, totals, head, at_result, at_point, result)]
        scratch = 0
        for total in sorted(totals, key=lambda total: -itemsize(total.dtype)):  # to keep alignment
            start = f"operand<u1>(table, w[{len(self.loop.strides)}]) + {scratch}"
            head.append(f"{total.dtype} *const parts{total.k} = ({total.dtype} *)({start});")
            scratch += tiling.parts * results * itemsize(total.dtype)

        def part(total: _Total, which: str = "part") -> str:
            return f"parts{total.k}[{which} * {results} + k]"

        again = [total._replace(value=total.k) for total in totals]
        loads = [f"const {total.dtype} v{total.k} = {part(total, 'r')};" for total in totals]
        second = _Tiling.of(results, tiling.parts, across=True)._replace(parts=1)
        first = tiling.launch(self.bits, totals, head, at_result, at_point, part)
        last = second.launch(self.bits, again, head, at_result, loads, result)
        return [first._replace(scratch=scratch), last]

    def _needed(self, roots: Iterable[int]) -> list[int]:
        needed = set(roots)
        for k, (op, _, *args) in reversed(list(enumerate(self.loop.code))):
            if k in needed and op != "inside":
                needed.update(args[op in ACCESSES :])
        return sorted(needed)

    def _pointers(self, lines: Iterable[int]) -> list[str]:
        found = []
        for k in lines:
            op, dtype, *args = self.loop.code[k]
            if op == "number":
                found.append(f"const {dtype} v{k} = {_number(dtype, f'w[{args[0]}]')};")
            elif op in ACCESSES and op != "guard":
                slot, held = args[0], c_type(dtype)
                found.append(f"{held} *const p{slot} = operand<{held}>(table, w[{slot}]);")
        return found

    def _indices(self, flat: str, axes: Sequence[int]) -> list[str]:
        """The indices along some axes, from a count through those."""
        sizes = [self.loop.domain[axis] for axis in axes]
        return [
            f"const i{self.bits} i{axis}_ = {flat} / {math.prod(sizes[k + 1 :])}"
            + (f" % {sizes[k]};" if k else ";")
            for k, axis in enumerate(axes)
        ]

    def _element(self, slot: int, *shifts: int) -> str:
        strides = self.loop.strides[slot] if self.loop.domain else ()
        terms = [f"i{axis}_ * {stride}" for axis, stride in enumerate(strides) if stride]
        return f"p{slot}[{' + '.join([*terms, *[f'v{shift}' for shift in shifts]]) or 0}]"

    def _body(self, lines: Iterable[int]) -> list[str]:
        code = self.loop.code
        return [self._instruction(k, *code[k]) for k in lines if code[k][0] != "number"]

    def _instruction(self, k: int, op: str, dtype: str, *args: Any) -> str:
        if op == "guard":
            return f"if (!v{args[1]}) fail(table, w[{args[0]}]);"
        if op in STORES:
            out = self._element(args[0], *args[2:])
            return f"add_to(&{out}, v{args[1]});" if op == "scatter_add" else f"{out} = v{args[1]};"
        if op == "inside":
            value = in_box(args[0], self.loop.domain)
        elif op in ("load", "take"):
            value = self._element(*args)
            if box := self.loop.domain and self.loop.boxes[args[0]]:
                value = f"{in_box(box, self.loop.domain)} ? {value} : {dtype}()"
        else:
            value = _expression(op, self.loop.code[args[-1]][1], [f"v{arg}" for arg in args])
        return f"const {dtype} v{k} = {value};"


class _Tiling(NamedTuple):
    """How `results` folds of `length` points each are shared among threads."""

    results: int
    length: int
    rows: int
    """The results that one block works on."""
    lanes: int
    """The threads of a block that share a result."""
    parts: int
    """The blocks that share a result."""
    across: bool
    """Whether it is neighbouring results, and not the points of one, that are next in memory."""

    @classmethod
    def of(cls, results: int, length: int, across: bool) -> _Tiling:
        warp = min(_power_of_two(results), _THREADS // 8) if across else 1
        lanes = min(_THREADS // warp, _power_of_two(-(-length // _RUN)))
        rows = min(_THREADS // lanes, _power_of_two(results))
        parts = min(_BLOCKS // 2 // -(-results // rows), length // (4 * _RUN * lanes))
        return cls(results, length, rows, lanes, max(parts, 1), across)

    def launch(
        self,
        bits: int,
        totals: list[_Total],
        head: list[str],
        at_result: list[str],
        at_point: list[str],
        destination: Callable[[_Total], str],
    ) -> Launch:
        results, length, rows, lanes, parts, across = self
        row, lane = (f"% {rows}", f"/ {rows}") if across else (f"/ {lanes}", f"% {lanes}")
        code = [
            *head,
            f"const u4 part = blockIdx.x % {parts}, lane = threadIdx.x {lane};",
            f"const u{bits} k = (u{bits})(blockIdx.x / {parts}) * {rows} + threadIdx.x {row};",
            *at_result,
            *[f"{t.dtype} t{t.k} = {identity(t.op, t.dtype)};" for t in totals],
            f"if (k < {results})",
            f"for (u{bits} r = part * {lanes} + lane; r < {length}; r += {parts * lanes}) {{",
            *at_point,
            *[_folded(total, f"v{total.value}") for total in totals],
            "}",
            *(self._tree(totals) if lanes > 1 else ()),
            f"if (k < {results} && !lane) {{",
            *[f"{destination(total)} = t{total.k};" for total in totals],
            "}",
        ]
        return Launch("\n".join(code), -(-results // rows) * parts, rows * lanes)

    def _tree(self, totals: list[_Total]) -> list[str]:
        """One buffer serves each total in turn, since a loop may have dozens."""
        apart = self.rows if self.across else 1
        code = [f"__shared__ c16 shared[{self.rows * self.lanes}];"]
        for total in totals:
            own = f"(({total.dtype} *)shared)[threadIdx.x"
            code += [
                f"for (u4 half = {self.lanes // 2}; half; half /= 2) {{",
                f"if (lane >= half && lane < 2 * half) {own}] = t{total.k};",
                "__syncthreads();",
                f"if (lane < half) {{ const {total.dtype} other = {own} + half * {apart}];",
                _folded(total, "other") + " }",
                "}",
                "__syncthreads();",
            ]
        return code


def _folded(total: _Total, value: str) -> str:
    return f"t{total.k} = {_expression(total.op, total.dtype, [f't{total.k}', value])};"


def _expression(op: str, dtype: str, operands: list[str]) -> str:
    if dtype[0] in "iu" and op in _WRAPPING:  # NVRTC has no -fwrapv
        operands = [f"(u{max(itemsize(dtype), 4)}){x}" for x in operands]
    return expression(op, dtype, operands)


def _number(dtype: str, word: str) -> str:
    convert = {"f4": "__int_as_float", "f8": "__longlong_as_double"}.get(dtype, "")
    return f"{convert}({word})"


def _power_of_two(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()
