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
    return np.asarray(result) if isinstance(result, np.matrix) else result


def with_boundary_row(a):
    a = a.tolil()
    a[0, :] = 0
    a[0, 1] = a[2, 2]
    return a


OF_TRACKED = {
    "products": lambda a, b, x: (a @ x, x.T @ a, a.dot(x), a @ a.T, a @ b, b @ a),
    "sums": lambda a, b, x: (a + b, b - a, a.T - a, sum([a, a]), a + x.T[0], a.sum(), a.sum(0)),
    "scaling": lambda a, b, x: (a * x.sum(), 2 * a, -a.conj(), a.multiply(b), a * b, b * a),
    "places": lambda a, b, x: (a.tocsr()[FREE][:, FREE], a.tocsc()[1:, :2], a.diagonal(-1)),
    "writes": lambda a, b, x: (with_boundary_row(a), a.tocsr()[0, 2]),
    "blocks": lambda a, b, x: (sparse.bmat([[a, None], [b, a]]), sparse.kron(b, a), sparse.tril(a)),
    "spsolve": lambda a, b, x: spsolve((a + 2 * b).tocsc(), x),
}
OF_CONSTANT = {
    "products": lambda b, x: (b @ x, x.T @ b, b.tocsr().dot(x)),
    "scaling": lambda b, x: (
        b * x.sum() @ x,
        x.sum() * b,
        (b / (30 + x.sum())).astype(x.dtype),
        x.T[:1] - b,
    ),
    "spsolve": lambda b, x: spsolve(b.tocsr(), x),
}


def each_dense(results):
    return [dense(r) for r in results] if isinstance(results, tuple) else results


def tracked_row(name, use):
    def f(kind, values, x):
        a = getattr(sparse, kind)((values, PLACES), shape=(3, 3))
        return each_dense(use(a, getattr(scipy.sparse, kind)(CONSTANT), x))

    def draw(pick):
        return args(pick.choice(*KINDS), Input((7,)), Input((3, pick.choice(3, 1))))

    return Row(f, draw, complex=True, name=f"scipy.sparse-{name}", same_layout=False)


def constant_row(name, use):
    def f(kind, x):
        return each_dense(use(getattr(scipy.sparse, kind)(CONSTANT), x))

    def draw(pick):
        kind = pick.choice(*KINDS, "dia_array", "dia_matrix")
        return args(
            kind, Input((3, pick.choice(3, 1)) if name == "scaling" else pick.choice((3,), (3, 2)))
        )

    return Row(f, draw, complex=True, name=f"scipy.sparse-constant-{name}", same_layout=False)


def constructed(x):
    indices, indptr = [2, 0, 1], [0, 2, 2, 3]
    return each_dense(
        (
            sparse.diags([x[1:], x, x[0]], [-1, 0, 1], shape=(3, 3), dtype=x.dtype),
            sparse.diags_array(x, offsets=1, format="csc", dtype=x.dtype),
            sparse.spdiags([x, 2 * x], [0, -1], 3, 3),
            sparse.dia_array((x, 1), shape=(3, 3)),
            sparse.csr_array((x, indices, indptr)),
            sparse.csc_matrix((x, indices, indptr), shape=(4, 3)),
            sparse.csr_array(np.outer(x, x)),
        )
    )


ROWS = [
    *(tracked_row(name, use) for name, use in OF_TRACKED.items()),
    *(constant_row(name, use) for name, use in OF_CONSTANT.items()),
    Row(constructed, lambda pick: args(Input((3,))), name="scipy.sparse-made", same_layout=False),
]
