"""`scipy.integrate`, with quadrature, the rules for samples and the ODE solvers differentiable.

The values are SciPy's own. The derivatives of `solve_ivp` and `odeint` are in the initial state,
`args` and whatever the right-hand side closes over, and are about as accurate as the values.
"""

from tape._extras import require as _require
from tape.interop.mirror import mirror as _mirror

__getattr__ = _mirror(_require("scipy.integrate", "scipy"), globals())

from tape.scipy import _quadrature, _samples  # noqa: F401 (these need SciPy)
from tape.scipy._odes import odeint as odeint
from tape.scipy._odes import solve_ivp as solve_ivp

globals().update(_quadrature.FUNCTIONS)
