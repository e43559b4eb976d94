"""Inverses, determinants and solutions for small matrices, as straight-line code."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tape.backends import DType
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.statements import Failure, Value
from tape.compiler.loops.lowering.arrays import (
    Strided,
    element,
    is_fixed,
    largest,
    new_array,
    points,
)
from tape.compiler.loops.lowering.primitives import lowers
from tape.compiler.passes.lowering.builder import Unsupported

_MOST_ROWS = 6

Rows = list[list[Value]]


def _rows(builder: Builder, x: Strided, dtype: DType) -> Rows:
    if len(x.shape) != 2 or dtype.kind != "f" or not is_fixed(x.shape):
        raise Unsupported
    height, width = largest(x.shape)
    if not (0 < height <= _MOST_ROWS and 0 < width <= _MOST_ROWS):
        raise Unsupported
    flat = [
        builder.cast(element(builder, x, index), dtype)
        for index in points(builder, x.shape, unroll=True)
    ]
    return [flat[i * width : (i + 1) * width] for i in range(height)]


def _matrix(builder: Builder, rows: Rows) -> Strided:
    shape = builder.integer(len(rows)), builder.integer(len(rows[0]))
    result = new_array(builder, rows[0][0].dtype, shape)
    for offset, value in enumerate([value for row in rows for value in row]):
        builder.store(result.buffer, offset, value)
    return result


def _less_multiple(
    builder: Builder, row: Sequence[Value], k: Value, other: Sequence[Value]
) -> list[Value]:
    do = builder.apply
    return [do("subtract", a, do("multiply", k, b)) for a, b in zip(row, other, strict=True)]


def _eliminate(builder: Builder, rows: Rows, failure: Failure) -> Value:
    """Gaussian elimination with partial pivoting, in place. It returns the permutation's sign."""
    do, dtype = builder.apply, rows[0][0].dtype
    sign = builder.constant(1, dtype)
    for j in range(len(rows)):
        for i in range(j + 1, len(rows)):
            swap = do("greater", do("fabs", rows[i][j]), do("fabs", rows[j][j]))
            pairs = list(zip(rows[i], rows[j], strict=True))
            rows[j] = [do("where", swap, a, b) for a, b in pairs]
            rows[i] = [do("where", swap, b, a) for a, b in pairs]
            sign = do("where", swap, do("negative", sign), sign)
        builder.check(do("not_equal", rows[j][j], builder.constant(0, dtype)), failure)
        for i in range(j + 1, len(rows)):
            rows[i] = _less_multiple(
                builder, rows[i], do("divide", rows[i][j], rows[j][j]), rows[j]
            )
    return sign


def _solved(builder: Builder, a: Rows, b: Rows) -> Strided:
    n, rows = len(a), [left + right for left, right in zip(a, b, strict=True)]
    _eliminate(builder, rows, Failure())
    x = [row[n:] for row in rows]
    for i in reversed(range(n)):
        for j in range(i + 1, n):
            x[i] = _less_multiple(builder, x[i], rows[i][j], x[j])
        x[i] = [builder.apply("divide", value, rows[i][i]) for value in x[i]]
    return _matrix(builder, x)


@lowers("solve")
def solve(builder: Builder, dtype: DType, a: Strided, b: Strided) -> Strided:
    return _solved(builder, _rows(builder, a, dtype), _rows(builder, b, dtype))


@lowers("inv")
def inv(builder: Builder, dtype: DType, a: Strided) -> Strided:
    rows = _rows(builder, a, dtype)
    axis = range(len(rows))
    return _solved(builder, rows, [[builder.constant(i == j, dtype) for j in axis] for i in axis])


def _factors_of_determinant(builder: Builder, dtype: DType, a: Strided) -> list[Value]:
    rows = _rows(builder, a, dtype)
    sign = _eliminate(builder, rows, Failure("it takes the determinant of a singular matrix"))
    return [sign, *[row[i] for i, row in enumerate(rows)]]


@lowers("det")
def det(builder: Builder, dtype: DType, a: Strided) -> Value:
    factors = _factors_of_determinant(builder, dtype, a)
    return reduce(lambda x, y: builder.apply("multiply", x, y), factors)


@lowers("slogdet")
def slogdet(builder: Builder, dtype: DType, a: Strided) -> list[Value]:
    do, factors = builder.apply, _factors_of_determinant(builder, dtype, a)
    signs, logs = [do("sign", x) for x in factors], [do("log", do("fabs", x)) for x in factors[1:]]
    return [
        reduce(lambda x, y: do("multiply", x, y), signs),
        reduce(lambda x, y: do("add", x, y), logs),
    ]


@lowers("cholesky")
def cholesky(builder: Builder, dtype: DType, a: Strided) -> Strided:
    do, rows, zero = builder.apply, _rows(builder, a, dtype), builder.constant(0, dtype)
    low = [[zero] * len(rows) for _ in rows]
    for i, row in enumerate(rows):
        for j, rest in enumerate(row[: i + 1]):
            for k in range(j):
                rest = do("subtract", rest, do("multiply", low[i][k], low[j][k]))
            if i == j:
                builder.check(do("greater", rest, zero), Failure())
            low[i][j] = do("sqrt", rest) if i == j else do("divide", rest, low[j][j])
    return _matrix(builder, low)
