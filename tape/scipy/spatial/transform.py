"""`scipy.spatial.transform`, with `Rotation`, `Slerp` and `RigidTransform` differentiable."""

from tape._extras import require as _require

_theirs = _require("scipy.spatial.transform", "scipy")

from tape.scipy import _twins  # noqa: E402
from tape.scipy.spatial import _rotations  # noqa: E402, F401 (registers its classes)

if hasattr(_theirs, "RigidTransform"):  # from SciPy 1.16
    from tape.scipy.spatial import _rigid  # noqa: F401

__getattr__ = _twins.export("scipy.spatial.transform", globals())
