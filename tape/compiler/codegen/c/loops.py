"""A `Loop` as C.

The innermost loop is kept purely elementwise, so that the compiler always vectorises it. What it
reduces goes to a short buffer, which is folded by hand-written vector code. Where operands have
boxes, it covers only the interior, in which none needs a test; a scalar loop takes the edges,
and if there are many rows at the edges, those get a vector loop of their own.

Note [Accurate sums]
The rounding error of a running sum grows with its number of terms, so no long one is left plain.
A sum along the innermost axis runs in double precision, and if its terms are doubles themselves it
also keeps what each addition rounds off. A sum down long columns is formed block by block. A tiled
loop divides a sum along the first axis further, among its tasks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

from tape.compiler.codegen.c.routines import Numbers
from tape.compiler.codegen.expressions import c_type, expression, identity, in_box
from tape.compiler.ir.nodes import Box, itemsize
from tape.compiler.passes.kernels import ACCESSES, SCATTERS, STORES, Loop

_STRIP = 512
_SCRATCH_BYTES = 256 << 10  # as in `basics.h`
_SHORT = 4
_FEW_ROWS = 0.04
_PLAIN_ADDITIONS = 16
"""A running sum of doubles is compensated if it has more steps than this."""
_TALL, _WIDEST_BLOCK = 256, 1024
"""Columns are summed in blocks from this height on, if a block's sums fit the first cache."""

INLINE_FUNCTIONS = ("exp", "tanh")
"""The functions that `exponential.h` defines inline."""

Test = Callable[[Box], str]
"""The C for whether the present point is in a box."""


def loop_source(loop: Loop, tiled: bool, n: Numbers) -> list[str]:
    return _Nest(loop, tiled, n).source()


class _Nest:
    def __init__(self, loop: Loop, tiled: bool, n: Numbers) -> None:
        self.loop, self.tiled, self.n = loop, tiled, n
        self.inner = len(loop.domain) - 1
        self.lines = list(enumerate(loop.code))
        self.reductions: list[Any] = [
            (k, *line[1:]) for k, line in self.lines if line[0] == "reduce"
        ]
        self.buffered = [r for r in self.reductions if not loop.strides[r[2]][-1]]
        self.blocked = {r[0]: r for r in self.reductions if self._sums_long_columns(*r)}
        self.scratch_used = 0
        self.boxes = [box for box in loop.boxes if box]
        self.boxes += [line[2] for line in loop.code if line[0] == "inside"]

    def source(self) -> list[str]:
        if not self.loop.domain:
            return self._body(self.lines, _no_box_expected)
        accesses = [line for line in self.loop.code if line[0] in ACCESSES and line[0] != "number"]
        head = [f"{c_type(t)} *const p{slot} = w[{slot}].at;" for _, t, slot, *_ in accesses]
        clears = [line for r in self.reductions if self._adds_up(r[2]) for line in self._clear(*r)]
        return head + clears + self._level(0)

    # Indices and addresses.

    def _bounds(self, axis: int) -> tuple[str, str]:
        return ("lo", "hi") if self.tiled and not axis else ("0", self.n(self.loop.domain[axis]))

    def _for(self, axis: int, bounds: tuple[str, str] | None = None) -> str:
        start, stop = bounds or self._bounds(axis)
        return f"for (i8 i{axis}_ = {start}; i{axis}_ < {stop}; i{axis}_++) {{"

    def _element(self, slot: int, dtype: str, shift: str = "", within: Box = ()) -> str:
        if not self.loop.domain:
            return f"(({c_type(dtype)} *)w[{slot}].at)[{shift or 0}]"
        indices = [f"i{axis}_" for axis in range(len(self.loop.domain))]
        for axis, (start, stop) in enumerate(within):
            if stop - start < self.loop.domain[axis]:
                indices[axis] = f"MIN(MAX(i{axis}_, {self.n(start)}), {self.n(stop - 1)})"
        terms = [
            index if stride == 1 else f"{index} * {self.n(stride)}"
            for index, stride in zip(indices, self.loop.strides[slot], strict=True)
            if stride
        ]
        return f"p{slot}[{' + '.join([*terms, shift] if shift else terms) or 0}]"

    # Reductions.

    def _last_kept(self, slot: int) -> int:
        return max([k for k, stride in enumerate(self.loop.strides[slot]) if stride], default=-1)

    def _adds_up(self, slot: int) -> bool:
        """Whether each result is reached more than once, and so must be cleared first."""
        strides = self.loop.strides[slot]
        return 0 in strides[: self._last_kept(slot) + 1] or (self.tiled and not strides[0])

    def _sums_long_columns(self, k: int, dtype: str, slot: int, value: int, op: str) -> bool:
        if op != "add" or dtype[0] not in "fc" or self.inner < 1:
            return False
        (height, width), (down, across) = self.loop.domain[-2:], self.loop.strides[slot][-2:]
        return height >= _TALL and width <= _WIDEST_BLOCK and down == 0 and across != 0

    def _is_compensated(self, dtype: str, slot: int, op: str) -> bool:
        *rows, width = self.loop.domain[self._last_kept(slot) + 1 :]
        additions = math.prod(rows) * math.ceil(width / _STRIP)
        return op == "add" and dtype in ("f8", "c16") and additions > _PLAIN_ADDITIONS

    def _clear(self, k: int, dtype: str, slot: int, value: int, op: str) -> list[str]:
        kept = [axis for axis, stride in enumerate(self.loop.strides[slot]) if stride]
        clear = f"{self._element(slot, dtype)} = {identity(op, dtype)};"
        return [
            "{" if 0 in kept else "if (first) {",
            *map(self._for, kept),
            clear,
            *"}" * (len(kept) + 1),
        ]

    def _totals(self, axis: int) -> tuple[list[str], list[str]]:
        """The start and the end of the totals that run over this axis and all inside it."""
        starts, ends = [], []
        for k, dtype, slot, _, op in self.buffered:
            if self._last_kept(slot) == axis - 1:
                long = axis < self.inner or self.tiled or self.loop.domain[-1] > _STRIP
                wide = (
                    {"f4": "f8", "c8": "c16"}.get(dtype, dtype) if long and op == "add" else dtype
                )
                starts.append(f"{wide} t{k} = {identity(op, dtype)};")
                if self._is_compensated(dtype, slot, op):
                    starts.append(f"{dtype} lost{k} = 0;")
                    ends.append(f"if (lost{k} == lost{k}) t{k} += lost{k};")  # NaN after infinity
                out = self._element(slot, dtype)
                total = expression(op, dtype, [out, f"t{k}"]) if self._adds_up(slot) else f"t{k}"
                ends.append(f"{out} = {total};")
        return starts, ends

    def _buffer(self, dtype: str, name: str, length: int) -> str:
        """The declaration of an array in the scratch memory, or in its own if that is full."""
        start = self.scratch_used
        self.scratch_used += -(-length * itemsize(dtype) // 64) * 64
        if self.scratch_used > _SCRATCH_BYTES:
            return f"static _Thread_local {dtype} {name}[{length}];"
        return f"{dtype} *const {name} = __builtin_assume_aligned(scratch + {start}, 64);"

    def _buffer_type(self, dtype: str) -> str:
        """A bool is kept as wide as the loop's numbers, whose vectors it would otherwise split."""
        if dtype != "b1":
            return dtype
        return "i8" if any(line[1] in ("f8", "i8") for line in self.loop.code) else "i4"

    def _fold(self, k: int, dtype: str, slot: int, op: str, count: str) -> str:
        join = f"t{k} = {expression(op, dtype, [f't{k}', 'part'])};"
        if self._is_compensated(dtype, slot, op):  # Knuth's TwoSum finds the rounding error exactly
            join = (
                f"const {dtype} sum = t{k} + part, added = sum - t{k};"
                f" lost{k} += (t{k} - (sum - added)) + (part - added); t{k} = sum;"
            )
        if dtype[0] == "f":
            return f"{{ {dtype} part = fold_{op}_{dtype}(r{k}, {count}); {join} }}"
        if dtype[0] == "c" and op == "add":
            return f"{{ c16 part = sum_{dtype}(r{k}, {count}); {join} }}"
        update = expression(op, dtype, ["part", f"r{k}[j]"])
        fold = f"for (i8 j = 0; j < {count}; j++) part = {update};"
        wide = self._buffer_type(dtype) if dtype == "b1" else f"__typeof__(t{k})"
        return f"{{ {wide} part = t{k}; {fold} t{k} = part; }}"

    # Loops.

    def _level(self, axis: int) -> list[str]:
        starts, ends = self._totals(axis)
        plain = not (self.reductions or self.boxes)
        if axis == self.inner:
            inside = self._row()
        elif axis == self.inner - 1 and self.loop.domain[-1] <= _SHORT and plain:
            inside = self._unrolled(axis)
        elif axis == self.inner - 1 and self.blocked:
            inside = self._in_blocks(axis)
        else:
            inside = [self._for(axis), *self._level(axis + 1), "}"]
        return starts + inside + ends

    def _in_blocks(self, axis: int) -> list[str]:
        """The loop over rows, cut into about as many blocks as each block has rows."""
        (start, stop), (height, width) = self._bounds(axis), self.loop.domain[-2:]
        rows, room = 1 << (height.bit_length() + 1) // 2, 1 << (width - 1).bit_length()
        sums, clears, adds = [], [], []
        for k, dtype, slot, _, _ in self.blocked.values():
            sums.append(self._buffer(dtype, f"s{k}", room))
            clears.append(f"s{k}[i{self.inner}_] = 0;")
            adds.append(f"{self._element(slot, dtype)} += s{k}[i{self.inner}_];")
        across = ["#pragma omp simd", self._for(self.inner)]
        return [
            f"for (i8 block = {start}; block < {stop}; block += {rows}) {{",
            *[*sums, *across, *clears, "}"],
            *[
                self._for(axis, ("block", f"MIN(block + {rows}, {stop})")),
                *self._level(axis + 1),
                "}",
            ],
            *[*across, *adds, "}"],
            "}",
        ]

    def _is_invariant(self, line: tuple[Any, ...], axes: int) -> bool:
        """Whether it loads what is the same along this many innermost axes."""
        if line[0] not in ("number", "load") or self.loop.boxes[line[2]]:
            return False
        return not any(self.loop.strides[line[2]][-axes:])

    def _split(self, axes: int) -> tuple[list[str], list[tuple[int, Any]]]:
        """The loads that go before the innermost loops, and the rest."""
        invariant = [(k, line) for k, line in self.lines if self._is_invariant(line, axes)]
        return self._body(invariant, _no_box_expected), [
            pair for pair in self.lines if pair not in invariant
        ]

    def _pragma(self, axes: int) -> list[str]:
        """Points are independent, unless an index that changes between them is scattered to."""
        if self.loop.code[-1][0] not in SCATTERS:
            return ["#pragma omp simd"]
        index = self.loop.code[self.loop.code[-1][4]]
        return ["#pragma omp simd"] if self._is_invariant(index, axes) else []

    def _unrolled(self, axis: int) -> list[str]:
        before, lines = self._split(2)
        body = self._body(lines, _no_box_expected)
        copies = [
            [f"{{ const i8 i{axis + 1}_ = {i};", *body, "}"] for i in range(self.loop.domain[-1])
        ]
        return [*before, *self._pragma(2), self._for(axis), *[s for c in copies for s in c], "}"]

    def _row(self) -> list[str]:
        before, lines = self._split(1)
        start, stop = self._bounds(self.inner)
        if not self.buffered:
            return before + self._run(lines, start, stop)
        before += [
            self._buffer(self._buffer_type(t), f"r{k}", _STRIP) for k, t, *_ in self.buffered
        ]
        folds = [self._fold(k, t, slot, op, "stop - start") for k, t, slot, _, op in self.buffered]
        strips = f"for (i8 start = {start}; start < {stop}; start += {_STRIP}) {{"
        end = f"const i8 stop = MIN(start + {_STRIP}, {stop});"
        if stop.isdigit() and int(stop) <= _STRIP:
            strips, end = "{", f"const i8 start = 0, stop = {stop};"
        return [*before, strips, end, *self._run(lines, "start", "stop"), *folds, "}"]

    def _run(self, lines: list[tuple[int, Any]], start: str, stop: str) -> list[str]:
        if not self.boxes:
            return [
                *self._pragma(1),
                self._for(self.inner, (start, stop)),
                *self._body(lines, _no_box_expected),
                "}",
            ]
        interior = _interior(self.boxes, self.loop.domain)
        (low, high), i, (*rows, _) = interior[-1], f"i{self.inner}_", self.loop.domain

        def known(box: Box, axes: slice = slice(None)) -> str:
            pairs = zip(box[axes], interior[axes], strict=True)
            return str(int(all(a <= first and last <= b for (a, b), (first, last) in pairs)))

        def by_row(box: Box) -> str:
            return self._test(box[:-1]) if known(box, slice(-1, None)) == "1" else "0"

        def run(test: Test, clamps: bool) -> list[str]:
            loop = self._for(self.inner, ("from", "to"))
            return [*self._pragma(1), loop, *self._body(lines, test, clamps), "}"]

        in_row, middle = self._test(interior[:-1]), run(known, False)
        if math.prod([b - a for a, b in interior[:-1]]) < (1 - _FEW_ROWS) * math.prod(rows):
            in_row, middle = "1", [f"if {in_row} {{", *middle, "} else {", *run(by_row, True), "}"]
        head = f"const i8 from = MAX({start}, {self.n(low)}), to = MIN({stop}, {self.n(high)});"
        if in_row == "1" and high - low == self.loop.domain[-1]:
            return [head, *middle]
        return [
            head,
            f"const i8 jump = from < to && {in_row} ? from : -1;",
            self._for(self.inner, (start, stop)),
            *[f"if ({i} == jump) {{", *middle, f"{i} = to - 1;", "continue;", "}"],
            *self._body(lines, self._test),
            "}",
        ]

    def _test(self, box: Box) -> str:
        return in_box(box, self.loop.domain, self.n)

    # Instructions.

    def _body(
        self, lines: Iterable[tuple[int, Any]], test: Test, clamps: bool = False
    ) -> list[str]:
        """With `clamps`, a row outside an operand's box reads the nearest inside, to no effect."""
        return [self._instruction(k, test, clamps, *line) for k, line in lines]

    def _instruction(
        self, k: int, test: Test, clamps: bool, op: str, dtype: str, *args: Any
    ) -> str:
        if op == "guard":
            return f"if (!v{args[1]}) return w[{args[0]}].i8;"
        if op in STORES:
            return self._store(k, op, dtype, *args)
        if op == "number":
            value = f"w[{args[0]}].{dtype if dtype[0] == 'f' else 'i8'}"
        elif op == "inside":
            value = test(args[0])
        elif op in ("load", "take"):
            box, shift = self.loop.boxes[args[0]], "".join(f"v{index}" for index in args[1:])
            value = self._element(args[0], dtype, shift)
            if box and clamps and test(box) != "0" and all(a < b for a, b in box):
                value = self._element(args[0], dtype, shift, box[:-1])
            elif box:
                value = f"{test(box)} ? {value} : ({dtype}){{0}}"
        elif op in INLINE_FUNCTIONS and self.loop.domain:
            value = f"{op}_{dtype}(v{args[0]})"
        else:
            value = expression(op, self.loop.code[args[-1]][1], [f"v{arg}" for arg in args])
        return f"const {dtype} v{k} = {value};"

    def _store(self, k: int, op: str, dtype: str, slot: int, value: int, how: Any = None) -> str:
        out = self._element(slot, dtype, f"v{how}" if op in SCATTERS else "")
        if op in ("store", "scatter"):
            return f"{out} = v{value};"
        if op == "reduce" and not self.loop.strides[slot][-1]:
            return f"r{k}[i{self.inner}_ - start] = v{value};"
        if k in self.blocked:
            return f"s{k}[i{self.inner}_] += v{value};"
        update = expression("add" if op in SCATTERS else how, dtype, ["old", f"v{value}"])
        return f"{{ const {dtype} old = {out}; {out} = {update}; }}"


def _no_box_expected(box: Box) -> str:
    raise AssertionError("an operand with a box, outside the loop that tests for it")


def _interior(boxes: list[Box], domain: tuple[int, ...]) -> Box:
    """The largest box that no edge of any of these crosses."""
    cuts = [sorted({0, n, *[end for box in boxes for end in box[k]]}) for k, n in enumerate(domain)]
    return tuple([max(pairwise(ends), key=lambda run: run[1] - run[0]) for ends in cuts])
