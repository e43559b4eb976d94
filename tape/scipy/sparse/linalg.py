"""`scipy.sparse.linalg`, with its solvers differentiable in the matrix and the right-hand side."""

import scipy.sparse.linalg as _theirs

from tape.interop.mirror import mirror as _mirror
from tape.scipy.sparse import _direct, _eigenproblems, _iterative, _operators

__getattr__ = _mirror(_theirs, globals())

globals().update(_direct.FUNCTIONS | _iterative.FUNCTIONS | _eigenproblems.FUNCTIONS)
LinearOperator, SuperLU = _operators.LinearOperator, _direct.SuperLU
aslinearoperator = _operators.aslinearoperator
