"""The kernel of a Fourier transform: it moves lines to and from `stockham.h`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tape.compiler.codegen.c.routines import Matrices, Numbers, Routine
from tape.compiler.passes.kernels import Rows

LONGEST = 8192
"""Two copies of a line of this length fill a kernel's scratch memory."""
_ELEMENTS_AT_ONCE, _MOST_LINES = 2048, 8


@dataclass(frozen=True)
class Fourier(Routine):
    """Transforms the middle axis of `x`, which is padded with zeros to length `n`.

    Its `dtype` is that of the real parts. `x` and `result` have three axes, in C order.
    """

    kind: str
    """NumPy's name for it: fft, ifft, rfft or irfft."""
    n: int
    scale: float
    x: Matrices
    result: Matrices

    name = "Fourier transform"
    fewest_rows = _MOST_LINES

    @property
    def operands(self) -> Sequence[Matrices]:
        return self.x, Matrices((self.n,), (1,)), self.result  # the second is the roots of unity

    @property
    def extent(self) -> int:
        """The number of lines."""
        return self.x.shape[0] * self.x.shape[2]

    @property
    def work(self) -> int:
        return self.extent * self.n * 2 * math.ceil(math.log2(self.n))

    @property
    def rows(self) -> list[Rows | None]:
        if self.x.shape[2] > 1:  # lines cross the rows
            return [None] * 3
        given, kept = self.x.shape[1], self.result.shape[1]
        return [(given, 0, given - 1), None, (kept, 0, kept - 1)]

    def source(self, tiled: bool, n: Numbers) -> list[str]:
        # A complex element is taken as two real ones.
        given, kept = 2 - (self.kind == "rfft"), 2 - (self.kind == "irfft")
        at_once = max(1, min(_MOST_LINES, _ELEMENTS_AT_ONCE // self.n, self.extent))
        turned = "exchanged" if self.kind.startswith("i") else ""
        return [
            *([] if tiled else [f"lo = 0, hi = {n(self.extent)};"]),
            f"const i8 n = {n(self.n)}, inner = {n(self.x.shape[2])};",
            f"const i8 given = {n(self.x.shape[1])}, kept = {n(self.result.shape[1])};",
            f"for (i8 lines; lo < hi; lo += lines) {{ lines = MIN({at_once}, hi - lo);",
            "f8 *const room = (f8 *)scratch;",
            "const split x = {room, room + n * lines};",
            "const split other = {room + 2 * n * lines, room + 3 * n * lines};",
            *self._each_element("given", given, 0),
            f"x.re[at] = line[0], x.im[at] = {'line[1]' if given == 2 else 0};",
            "}",
            "for (i8 at = given * lines; at < n * lines; at++) x.re[at] = x.im[at] = 0;",
            *(_MIRROR if self.kind == "irfft" else []),
            f"const split y = {turned}(stockham(n, lines, w[1].at, {turned}(x), other));",
            *(_make_ends_real("y") if self.kind == "rfft" else []),
            *self._each_element("kept", kept, 2),
            f"line[0] = y.re[at] * {self.scale.hex()}",
            f", line[1] = y.im[at] * {self.scale.hex()};" if kept == 2 else ";",
            "}}",
        ]

    def _each_element(self, length: str, parts: int, slot: int) -> list[str]:
        """Opens loops in which `line` points to an operand's element, and `at` is its place."""
        start = f"(lo + q) / inner * {length} * inner + (lo + q) % inner"
        return [
            "for (i8 q = 0; q < lines; q++) {",
            f"{self.dtype} *line = ({self.dtype} *)w[{slot}].at + {parts} * ({start});",
            f"for (i8 at = q; at < {length} * lines; at += lines, line += {parts} * inner)",
        ]


def _make_ends_real(spectrum: str) -> list[str]:
    """A real signal has no imaginary part at frequency zero, or at Nyquist's."""
    return [
        "for (i8 q = 0; q < lines; q++)",
        f"{spectrum}.im[q] = {spectrum}.im[n % 2 ? q : n / 2 * lines + q] = 0;",
    ]


_MIRROR = [
    *_make_ends_real("x"),
    "for (i8 k = 1; 2 * k < n; k++) for (i8 q = 0; q < lines; q++) {",
    "x.re[(n - k) * lines + q] = x.re[k * lines + q];",
    "x.im[(n - k) * lines + q] = -x.im[k * lines + q];",
    "}",
]
"""Completes the spectrum of a real signal from its first half."""
