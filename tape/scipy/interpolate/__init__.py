"""`scipy.interpolate`, differentiable in values, query points and knots."""

from tape._extras import require as _require

_require("scipy.interpolate", "scipy")

from tape.scipy import _twins  # noqa: E402
from tape.scipy.interpolate import (  # noqa: E402, F401 (they register their functions and classes)
    _classic,
    _grids,
    _piecewise,
    _polynomials,
    _radial,
    _scattered,
    _splines,
)

__getattr__ = _twins.export("scipy.interpolate", globals())
