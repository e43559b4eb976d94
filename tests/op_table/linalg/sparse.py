"""Each row builds matrices from its arrays, and makes what comes of them dense."""

import numpy as np
import scipy.sparse

from tape.scipy import sparse
from tape.scipy.sparse.linalg import spsolve
from tests.op_table.rows import Input, Row, args

PLACES = np.array([0, 1, 2, 2, 0, 1, 0]), np.array([0, 1, 2, 0, 2, 0, 2])  # (0, 2) comes twice
CONSTANT = np.array([[9, 0, 1], [0, 7, 0], [2, -1, 8]], np.float32)
KINDS = [f"{form}_{family}" for form in ("csr", "csc", "coo") for family in ("array", "matrix")]
FREE = np.array([2, 0])


def dense(result):
    if sparse.issparse(result):
        return result.toarray()
    return result.A if isinstance(result, np.matrix) else result


def with_boundary_row(a):
    a = a.tolil()
    a[0, :] = 0
    a[0, 1] = a[2, 2]
    return a


# `a` is built from values, `b` is a plain SciPy matrix of the same class, and `x` is dense.
USES = {
    "a @ x": lambda a, b, x: a @ x,
    "x @ a": lambda a, b, x: x[:, 0] @ a,
    "b @ x": lambda a, b, x: b @ x[:, 0],
    "x @ b": lambda a, b, x: x @ b,
    "dot": lambda a, b, x: a.tocsr().dot(b.tocsr().dot(x)),
    "a @ a.T": lambda a, b, x: a @ a.T,
    "b @ a": lambda a, b, x: b @ a,
    "sums": lambda a, b, x: sum([a, b - a.T]),
    "dense sums": lambda a, b, x: (x - b) + (a + x),
    "sum": lambda a, b, x: a.sum(0) + a.sum(),
    "scaled": lambda a, b, x: -2 * a.conj() * x[0, 0],
    "scaled b": lambda a, b, x: x[0, 0] * b + b * x[0, 1],
    "divided": lambda a, b, x: (a / 4 + b / (3 + x[0, 0])).astype(x.dtype),
    "multiply": lambda a, b, x: a.multiply(b),
    "a * x": lambda a, b, x: a * x,
    "b * a": lambda a, b, x: b * a,
    "free": lambda a, b, x: a.tocsr()[FREE][:, FREE],
    "slices": lambda a, b, x: a.tocsc()[1:, :2],
    "diagonal": lambda a, b, x: a.diagonal(-1),
    "writes": lambda a, b, x: with_boundary_row(a),
    "bmat": lambda a, b, x: sparse.bmat([[a, None], [b, sparse.tril(a)]]),
    "kron": lambda a, b, x: sparse.kron(b, a),
    "spsolve": lambda a, b, x: spsolve((a + 2 * b).tocsc(), x),
    "spsolve b": lambda a, b, x: spsolve(b.tocsr(), x[:, :1]),
    "diags": lambda a, b, x: sparse.diags([x[0, 1:], x[1], x[2, :1]], [-1, 0, 1], shape=(3, 3)),
    "diags_array": lambda a, b, x: sparse.diags_array(x[0], offsets=1, format="csc"),
    "spdiags": lambda a, b, x: sparse.spdiags(x[:2], [0, -1], 3, 3),
    "dia": lambda a, b, x: sparse.dia_array((x[0], 1), shape=(3, 3)),
    "csr": lambda a, b, x: sparse.csr_array((x[0], [2, 0, 1], [0, 2, 2, 3])),
    "csc": lambda a, b, x: sparse.csc_matrix((x[0], [2, 0, 1], [0, 2, 2, 3]), shape=(4, 3)),
    "from dense": lambda a, b, x: sparse.csr_array(x),
}


def use(name, kind, values):
    a = getattr(sparse, kind)((values[:7], PLACES), shape=(3, 3))
    return dense(USES[name](a, getattr(scipy.sparse, kind)(CONSTANT), values[7:].reshape(3, 3)))


def row(name):
    return Row(
        use,
        lambda pick: args(name, pick.choice(*KINDS), Input((16,))),
        complex=True,
        name=f"scipy.sparse-{name}",
        same_layout=False,
    )


# These reach the primitives. The other uses only gather and add, and have tests of their own.
ROWS = [row("a @ x"), row("spsolve")]
