"""`scipy.ndimage`, with its filters, resampling and measurements differentiable."""

from tape._extras import require as _require

_require("scipy.ndimage", "scipy")

from tape.scipy import _twins  # noqa: E402
from tape.scipy.ndimage import _linear, _regions, _resampling  # noqa: E402, F401 (they register)

__getattr__ = _twins.export("scipy.ndimage", globals())
