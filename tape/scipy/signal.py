"""`scipy.signal`, with its convolutions and linear filters differentiable."""

from tape._extras import require as _require
from tape._mirror import mirror as _mirror

__getattr__ = _mirror(_require("scipy.signal", "scipy"), globals())

from tape.scipy import _filters  # noqa: F401 (needs SciPy, and registers its functions)
