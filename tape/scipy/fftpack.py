"""`scipy.fftpack`, with its transforms and pseudo-differential operators differentiable."""

from tape._extras import require as _require
from tape.interop.mirror import mirror as _mirror

__getattr__ = _mirror(_require("scipy.fftpack", "scipy"), globals())

from tape.scipy import _fftpack  # noqa: F401 (needs SciPy, and registers its functions)
