"""The two places where NumPy and SciPy offer no hook, so that only the caller tells what is meant.

SciPy's sparse matrices have no protocol for foreign operands. Their operators give way only to one
that is no number and that converts to an array of a single object, so a Tensor tells them just
that. Should SciPy's internals change, the conversion of a tracked Tensor raises as any other does.
"""

import sys

import numpy as np

_ON_THE_WAY = ("scipy.sparse._", "numpy._core.numeric", "abc")
_OPERATORS = frozenset({"__matmul__", "__mul__", "__truediv__"})


def asked_by_sparse_operator() -> bool:
    """Whether the function that calls this was called for an operator of a sparse matrix."""
    frame = sys._getframe(1).f_back
    while frame and (module := frame.f_globals.get("__name__", "")).startswith(_ON_THE_WAY):
        if frame.f_code.co_name in _OPERATORS:
            return bool(module.startswith("scipy"))
        frame = frame.f_back
    return False


def asked_by_poly1d() -> bool:
    """Whether the nearest caller outside tape is `numpy.poly1d`, about to drop leading zeros."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tape."):
        frame = frame.f_back
    return frame.f_code is np.poly1d.__init__.__code__
