"""`scipy.sparse.linalg`, with `spsolve` differentiable in both of its arguments."""

import scipy.sparse.linalg as _theirs

from tape._mirror import mirror as _mirror
from tape.scipy.sparse._functions import spsolve as spsolve

__getattr__ = _mirror(_theirs, globals())
