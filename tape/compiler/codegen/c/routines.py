"""Kernels on stacks of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tape.backends import Shape
from tape.backends.native import blas
from tape.backends.native.product_sizes import FEWEST_ROWS
from tape.compiler.ir.nodes import span
from tape.compiler.passes.kernels import Rows

Numbers = Callable[[int], str]
"""Writes a size or a stride into a kernel's source."""

# CBLAS's enumerations.
_ROW_MAJOR, _NOT_UNIT, _LEFT = 101, 131, 141
_PLAIN, _TRANSPOSED = 111, 112
_UPPER, _LOWER = 121, 122

_LETTERS = {"f4": "s", "f8": "d"}


class Matrices(NamedTuple):
    shape: Shape
    strides: Shape

    @property
    def suits_blas(self) -> bool:
        (rows, columns), (down, across) = self.shape[-2:], self.strides[-2:]
        return (across == 1 and down >= columns) or (down == 1 and across >= rows)

    @property
    def is_transposed(self) -> bool:
        return self.strides[-1] != 1 or self.strides[-2] < self.shape[-1]

    def for_blas(self, n: Numbers) -> tuple[int, str]:
        """CBLAS's flag for it, and its leading dimension."""
        flag = _TRANSPOSED if self.is_transposed else _PLAIN
        return flag, n(self.strides[-1 if self.is_transposed else -2])


@dataclass(frozen=True)
class Routine:
    """A hand-written kernel on stacks of matrices. It writes to the last of its operands."""

    dtype: str

    name: ClassVar[str]
    checks: ClassVar[bool] = False

    @property
    def operands(self) -> Sequence[Matrices]:
        raise NotImplementedError

    @property
    def written(self) -> frozenset[int]:
        return frozenset([len(self.operands) - 1])

    @property
    def work(self) -> int:
        return math.prod(self.operands[-1].shape) * self.operands[0].shape[-1]

    @property
    def extent(self) -> int:
        return 0

    @property
    def folds(self) -> dict[int, str]:
        return {}

    @property
    def may_flush(self) -> bool:
        return False

    def source(self, tiled: bool, n: Numbers) -> list[str]:
        batch = self.operands[-1].shape[:-2]
        ranges = [
            ("lo", "hi") if tiled and not k else ("0", n(size)) for k, size in enumerate(batch)
        ]
        lines = [f"for (i8 i{k}_ = {a}; i{k}_ < {b}; i{k}_++)" for k, (a, b) in enumerate(ranges)]
        lines.append("{")
        for slot, operand in enumerate(self.operands):
            shift = "".join(f" + i{k}_ * {n(s)}" for k, s in enumerate(operand.strides[:-2]))
            lines.append(f"{self.dtype} *p{slot} = ({self.dtype} *)w[{slot}].at{shift};")
        return [*lines, *self.for_one_matrix(tiled and not batch, n), "}"]

    def for_one_matrix(self, tiled: bool, n: Numbers) -> list[str]:
        """The code for one matrix of each stack."""
        raise NotImplementedError

    def library(self, name: str, parameters: str) -> str:
        """A routine of the BLAS, with `I` for its integers. `Program` links it by its name."""
        found = blas.find()
        assert found is not None
        name = name.replace("?", _LETTERS[self.dtype])
        types = parameters.replace("I", found.integer).replace("T", self.dtype)
        return f"((void (*)({types}))blas_{name})"


@dataclass(frozen=True)
class Multiplication(Routine):
    left: Matrices
    right: Matrices
    result: Matrices

    @property
    def operands(self) -> Sequence[Matrices]:
        return self.left, self.right, self.result

    @property
    def sizes(self) -> Shape:
        return *self.left.shape[-2:], self.result.shape[-1]


class Product(Multiplication):
    """A product that `product.h` computes. Unlike a call of BLAS, it can join a tiled loop."""

    name = "small matrix product"

    @property
    def may_flush(self) -> bool:
        return self.dtype == "f4"

    @property
    def extent(self) -> int:
        return self.result.shape[0]

    @property
    def fewest_rows(self) -> int:
        return 1 if len(self.result.shape) > 2 else FEWEST_ROWS

    @property
    def rows(self) -> list[Rows | None]:
        rows: list[Rows | None] = [
            (x.strides[0], *span(x.shape[1:], x.strides[1:])) for x in self.operands
        ]
        return rows if len(self.result.shape) > 2 else [rows[0], None, rows[2]]

    def for_one_matrix(self, tiled: bool, n: Numbers) -> list[str]:
        (m, k, _), a, c = self.sizes, self.left.strides[-2], self.result.strides[-2]
        if not tiled:
            return [self._call(f"{m}, {k}, 0")]
        return [f"p0 += lo * {a}, p2 += lo * {c};", self._call(f"hi - lo, {k}, 0")]

    def _call(self, part: str) -> str:
        (m, k, n), (a, b, c) = self.sizes, [x.strides[-2:] for x in self.operands]
        given = f"p0, {a[0]}, {a[1]}, p1, {b[0]}, {b[1]}, p2, {c[0]}"
        return f"product_{self.dtype}({m}, {k}, {n}, {part}, {given}, scratch);"


class LongProduct(Product):
    """A product with few results and many terms, such as the gradient of a layer's weights.

    A tiled loop divides its terms, and not its rows.
    """

    name = "long matrix product"

    @property
    def extent(self) -> int:
        return self.sizes[1]

    @property
    def folds(self) -> dict[int, str]:
        return {2: "add"}

    @property
    def rows(self) -> list[Rows | None]:
        (m, _, n), a, b = self.sizes, self.left.strides, self.right.strides
        return [(a[1], *span((m,), a[:1])), (b[0], *span((n,), b[1:])), None]

    def for_one_matrix(self, tiled: bool, n: Numbers) -> list[str]:
        if not tiled:
            return super().for_one_matrix(tiled, n)
        start = f"p0 += lo * {self.left.strides[1]}, p1 += lo * {self.right.strides[0]};"
        return [start, self._call(f"{self.sizes[0]}, hi - lo, !first")]


class BlasProduct(Multiplication):
    name = "BLAS gemm"

    def for_one_matrix(self, tiled: bool, n: Numbers) -> list[str]:
        gemm = self.library("cblas_?gemm", "int, int, int, I, I, I, T, T *, I, T *, I, T, T *, I")
        (a, lda), (b, ldb) = self.left.for_blas(n), self.right.for_blas(n)
        m, k, columns = self.sizes
        sizes, ldc = f"{n(m)}, {n(columns)}, {n(k)}", n(self.result.strides[-2])
        return [f"{gemm}({_ROW_MAJOR}, {a}, {b}, {sizes}, 1, p0, {lda}, p1, {ldb}, 0, p2, {ldc});"]


@dataclass(frozen=True)
class Cholesky(Routine):
    """In place. The lower triangle in C order is the upper one to LAPACK."""

    matrices: Matrices
    check: int

    name = "LAPACK potrf"
    checks = True

    @property
    def operands(self) -> Sequence[Matrices]:
        return (self.matrices,)

    def for_one_matrix(self, tiled: bool, n: Numbers) -> list[str]:
        found = blas.find()
        assert found is not None
        potrf = self.library("?potrf_", "const char *, I *, T *, I *, I *, u8")
        return [
            f"{found.integer} size = {n(self.matrices.shape[-1])}, info = 0;",
            f'{potrf}("U", &size, p0, &size, &info, 1);',
            f"if (info) return {n(self.check + 1)};",
            "for (i8 i = 0; i < size; i++)",
            "for (i8 j = i + 1; j < size; j++) p0[i * size + j] = 0;",
        ]


@dataclass(frozen=True)
class Substitution(Routine):
    """`x = inv(triangle) @ x`, in place."""

    triangle: Matrices
    x: Matrices
    lower: bool
    check: int

    name = "BLAS trsm"
    checks = True

    @property
    def operands(self) -> Sequence[Matrices]:
        return self.triangle, self.x

    def for_one_matrix(self, tiled: bool, n: Numbers) -> list[str]:
        trsm = self.library("cblas_?trsm", "int, int, int, int, int, I, I, T, T *, I, T *, I")
        (flag, lda), (rows, columns) = self.triangle.for_blas(n), map(n, self.x.shape[-2:])
        half = _LOWER if self.lower != self.triangle.is_transposed else _UPPER
        options = f"{_ROW_MAJOR}, {_LEFT}, {half}, {flag}, {_NOT_UNIT}"
        return [
            f"for (i8 i = 0; i < {rows}; i++)",
            f"if (p0[i * ({lda} + 1)] == 0) return {n(self.check + 1)};",
            f"{trsm}({options}, {rows}, {columns}, 1, p0, {lda}, p1, {columns});",
        ]


def _eliminated(a: Matrices, columns: str, b: str, n: Numbers) -> list[str]:
    size, (down, across) = n(a.shape[-1]), map(n, a.strides[-2:])
    return [
        f"const i8 size = {size};",
        "f8 upper[size * size];",
        "for (i8 i = 0; i < size; i++)",
        f"for (i8 j = 0; j < size; j++) upper[i * size + j] = p0[i * {down} + j * {across}];",
        f"f8 sign = eliminate(size, {columns}, upper, {b});",
    ]


@dataclass(frozen=True)
class Elimination(Routine):
    """`x = inv(a) @ x`, in place."""

    a: Matrices
    x: Matrices
    check: int

    name = "small solve"
    checks = True

    @property
    def operands(self) -> Sequence[Matrices]:
        return self.a, self.x

    def for_one_matrix(self, tiled: bool, n: Numbers) -> list[str]:
        columns = n(self.x.shape[-1])
        return [
            *_eliminated(self.a, columns, "p1", n),
            f"if (sign == 0) return {n(self.check + 1)};",
            f"substitute(size, {columns}, upper, p1);",
        ]


@dataclass(frozen=True)
class Determinant(Routine):
    """Writes the sign of a determinant and the logarithm of its size, side by side."""

    a: Matrices
    result: Matrices

    name = "small determinant"

    @property
    def operands(self) -> Sequence[Matrices]:
        return self.a, self.result

    def for_one_matrix(self, tiled: bool, n: Numbers) -> list[str]:
        return [
            *_eliminated(self.a, "0", "0", n),
            "f8 total = sign ? 0 : -INFINITY;",
            "for (i8 i = 0; sign && i < size; i++) {",
            "const f8 pivot = upper[i * (size + 1)];",
            "sign = pivot < 0 ? -sign : sign, total += log(fabs(pivot));",
            "}",
            "p1[0] = sign, p1[1] = total;",
        ]


@dataclass(frozen=True)
class Scan(Routine):
    """Running sums down the columns, in place."""

    x: Matrices

    name = "running sum"
    fewest_rows = 1

    @property
    def operands(self) -> Sequence[Matrices]:
        return (self.x,)

    @property
    def work(self) -> int:
        return math.prod(self.x.shape) * (8 if self.x.shape[-1] == 1 else 2)

    @property
    def extent(self) -> int:
        return self.x.shape[0]

    @property
    def rows(self) -> list[Rows | None]:
        return [(self.x.strides[0], 0, self.x.strides[0] - 1)]

    def for_one_matrix(self, tiled: bool, n: Numbers) -> list[str]:
        rows, columns = self.x.shape[-2:]
        down = f"for (i8 i = 1; i < {n(rows)}; i++) {{"
        if columns == 1:
            return [f"{self.dtype} total = p0[0];", down, "p0[i] = total += p0[i];", "}"]
        across = f"for (i8 j = 0; j < {n(columns)}; j++) row[j] += above[j];"
        pointers = f"{self.dtype} *row = p0 + i * {n(columns)}, *above = row - {n(columns)};"
        return [down, pointers, "#pragma omp simd", across, "}"]
