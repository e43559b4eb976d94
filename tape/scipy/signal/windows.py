"""`scipy.signal.windows`, differentiable in the parameters of the windows' shapes."""

from tape._extras import require as _require
from tape.interop.mirror import mirror as _mirror
from tape.scipy._borrowing import borrow as _borrow

_theirs = _require("scipy.signal.windows", "scipy")
__getattr__ = _mirror(_theirs, globals())

_NAMES = """
chebwin exponential gaussian general_cosine general_gaussian general_hamming get_window kaiser
kaiser_bessel_derived taylor tukey
"""
globals().update(_borrow(_theirs, _NAMES))
