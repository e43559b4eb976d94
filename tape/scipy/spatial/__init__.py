"""`scipy.spatial`, with distances, neighbour searches and hulls differentiable."""

from tape._extras import require as _require

_theirs = _require("scipy.spatial", "scipy")

from tape.scipy import _borrowing, _twins  # noqa: E402
from tape.scipy.spatial import _metrics, _searches  # noqa: E402, F401 (they register)

__getattr__ = _twins.export("scipy.spatial", globals())
globals().update(_borrowing.borrow(_theirs, "geometric_slerp"))
