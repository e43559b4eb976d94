from collections.abc import Sequence

import numpy as np

from tape.backends import Array, Shape
from tape.gradients.registry import joint_rule, rule
from tape.ops.dispatch import call_constant
from tape.ops.linalg import sparse as ops
from tape.ops.linalg.sparse_factors import Factors
from tape.ops.manipulation.indexing import read


@rule(ops.sparse_matmul, wrt="values")
def sparse_matmul_values(g: Array, indices: Array, indptr: Array, x: Array, by_rows: bool) -> Array:
    """`g @ x.T`, at the stored places only."""
    rows, columns = call_constant(ops.coordinates, indices, indptr, by_rows)
    products = read(g, rows) * read(x, columns)
    return products if x.ndim == 1 else np.sum(products, 1)


@rule(ops.sparse_matmul, wrt="x")
def sparse_matmul_x(
    g: Array, values: Array, indices: Array, indptr: Array, shape: Shape, by_rows: bool
) -> Array:
    return ops.sparse_matmul(values, indices, indptr, g, shape=shape[::-1], by_rows=not by_rows)


@joint_rule(ops.sparse_solve)
def sparse_solve(
    g: Array,
    needs: Sequence[bool],
    values: Array,
    indices: Array,
    indptr: Array,
    out: Array,
    by_rows: bool,
    factors: Factors,
) -> tuple[Array, ...]:
    gb = ops.sparse_solve(values, indices, indptr, g, by_rows=not by_rows, factors=factors)
    ga = sparse_matmul_values(-gb, indices, indptr, out, by_rows) if needs[0] else None
    return ga, None, None, gb
