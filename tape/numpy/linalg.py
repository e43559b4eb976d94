"""`numpy.linalg`, as `tape.numpy` has it."""

import numpy as _np

from tape.interop.mirror import mirror as _mirror

__getattr__ = _mirror(_np.linalg, globals())
