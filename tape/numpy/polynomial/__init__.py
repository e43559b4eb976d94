"""`numpy.polynomial`, with series that are differentiable in their coefficients and arguments."""

import numpy.polynomial as _polynomial

from tape.interop.mirror import mirror as _mirror
from tape.numpy.polynomial import _classes as _classes

__getattr__ = _mirror(_polynomial, globals())
