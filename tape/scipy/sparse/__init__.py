"""`scipy.sparse`, whose matrices may also be built from tracked values."""

from tape._extras import require as _require
from tape.interop.mirror import mirror as _mirror

__getattr__ = _mirror(_require("scipy.sparse", "scipy"), globals())

from tape.scipy.sparse import _functions

globals().update(_functions.FUNCTIONS)
