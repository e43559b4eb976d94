"""`scipy.fft`, with its Fourier, cosine and sine transforms differentiable."""

from tape._extras import require as _require
from tape.interop.mirror import mirror as _mirror

__getattr__ = _mirror(_require("scipy.fft", "scipy"), globals())

from tape.scipy import _fourier  # noqa: F401 (needs SciPy, and registers its functions)
