import pickle

import numpy as np
import pytest
import scipy.sparse

import tape
from tape.scipy import sparse
from tests.checks import assert_close
from tests.scipy.table import check_row

DENSE = np.array([[2.0, 0, 1, 0], [0, -3, 0, 0], [4, 0, 5, -1], [1, 2, 3, 4]])
ROD = np.array([[1.0, -1], [-1, 1]])


def dense(x):
    if isinstance(x, tuple):
        return tuple(map(dense, x))
    return x.toarray() if sparse.issparse(x) else getattr(x, "A", x)


def assigned(kind):
    def row(s, p):
        a = same = getattr(s, kind)((4, 4))
        a.setdiag(1.0)
        for e in range(3):
            a[np.ix_([e, e + 1], [e, e + 1])] += p[0] ** e * ROD
        a[0, :] = 0
        a[0, -1] = p[1]
        a[3, 0] -= p[0] * a[0, 3]
        a[[1, 2], [3, 0]] = p
        a[1:3, 1] = p[:, None] ** 2
        a[3, 1:3] = s.csr_array(np.array([[0, 2.0]])) * p[0]
        a.setdiag(p, -2)
        a = same.tocsr()
        a.eliminate_zeros()
        return a

    return row


def converted(s, p):
    a = (2 * s.diags([-1.0, 2, -1], [-1, 0, 1], shape=(4, 4)) + s.eye(4)).T.tolil()
    a[0, 0] += p[0]
    return a


def new_data(s, p):
    a = s.csr_matrix((np.ones(3), [2, 0, 1], [0, 2, 3]))
    a.data = p[0] * np.arange(3.0) + p[1]
    return a


def resized(s, p):
    a = tracked(s, p)
    a.resize(5, 3)
    return a


def keyed(s, p):
    a = s.dok_array((3, 3))
    a[2, 1], a[0, 2] = p
    return len(a) * ((0, 2) in a) * sum(i * value for (i, _), value in a.items())


def tracked(s, p, kind="csr_matrix"):
    rows, columns = np.nonzero(DENSE)
    values = DENSE[rows, columns] * p[0] + p[1] * rows / 9
    return getattr(s, kind)(s.coo_array((values, (rows, columns))))


def method(use, kind="csr_matrix"):
    return lambda s, p: use(tracked(s, p, kind))


ROWS = {
    **{kind: assigned(kind) for kind in ("lil_matrix", "dok_matrix", "lil_array", "csc_array")},
    **{row.__name__: row for row in (converted, new_data, resized, keyed)},
    "formats": lambda s, p: tracked(s, p, "lil_array").todok().todia().tobsr().tocoo(),
    "bsr": lambda s, p: s.bsr_array((np.stack([p[0] * ROD, ROD + p]), [1, 0], [0, 1, 2])),
    "kronsum": lambda s, p: s.kronsum(tracked(s, p), s.csr_array(ROD)),
    "find": lambda s, p: s.find(tracked(s, p))[2],
    "constant times": lambda s, p: s.identity(2).multiply(p),
    "rows": method(lambda a: (a.getrow(2), a.getcol(0), *a, a.getH(), a.reshape(2, 8))),
    "reductions": method(lambda a: (a.mean(), a.mean(0), a.max(), a.min(), a.max(1), a.min(0))),
    "elements": method(lambda a: (abs(a).sqrt(), a.power(3), a.expm1(), a.real), "coo_array"),
    "powers": method(lambda a: (a**2, a**0)),
    "extremes": method(lambda a: (a.maximum(a.T), a.minimum(0), a.maximum(0.5))),
}


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("name", ROWS)
def test_row(name):
    check_row(lambda library, p: dense(ROWS[name](library.sparse, p)))


def test_assembly_compiles():
    f = tape.grad(lambda p: np.sum(assigned("lil_matrix")(sparse, p).toarray() ** 2))
    compiled = tape.function(f)
    for p in np.array([[0.0, 1], [2, 3]]):
        assert_close(compiled(p), f(p))


def test_a_matrix_that_stayed_constant_is_scipys():
    with tape.Tape():
        a = sparse.lil_array((2, 2))
        a[0, 1] = 3
    assert a.rows[0] == [1]
    assert isinstance(a.tocsr(), scipy.sparse.csr_array)
    assert pickle.loads(pickle.dumps(a))[0, 1] == 3


def test_a_bad_assignment_changes_nothing():
    def total(p):
        a = sparse.lil_array(DENSE * p)
        with pytest.raises(IndexError):
            a[4, 0] = p
        with pytest.raises(ValueError, match="broadcast"):
            a[0, :] = p * np.ones(3)
        return a.sum()

    assert_close(tape.grad(total)(2.0), DENSE.sum())
