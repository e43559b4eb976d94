"""`scipy.integrate`, with `solve_ivp` and `odeint` differentiable.

Their values are SciPy's own. Their derivatives are in the initial state, `args` and whatever the
right-hand side closes over, and are about as accurate as the tolerances make the values.
"""

from tape._extras import require as _require
from tape._mirror import mirror as _mirror

__getattr__ = _mirror(_require("scipy.integrate", "scipy"), globals())

from tape.scipy._odes import odeint as odeint  # needs SciPy
from tape.scipy._odes import solve_ivp as solve_ivp
