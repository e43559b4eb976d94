"""`scipy.optimize`, with roots, minima and fits differentiable.

The values are SciPy's own. The derivatives come from the equations that hold at the solution, so
they are the same for every method. Tracked values may be arguments or be closed over.
"""

import functools as _functools
from typing import Any as _Any

from tape._extras import require as _require
from tape.interop.mirror import mirror as _mirror
from tape.interop.stand_ins import StandIn as _StandIn
from tape.ops.arrays import asarray as _asarray
from tape.ops.dispatch import holds_tensor as _holds_tensor

__getattr__ = _mirror(_require("scipy.optimize", "scipy"), globals())

import scipy.optimize as _theirs

from tape.scipy import _black_box, _equations, _fits, _minima  # these need SciPy

globals().update(_equations.FUNCTIONS | _minima.FUNCTIONS | _fits.FUNCTIONS)


@_functools.wraps(_theirs.linear_sum_assignment, ("__name__", "__doc__"))
def linear_sum_assignment(cost_matrix: _Any, maximize: bool = False) -> _Any:
    return _theirs.linear_sum_assignment(_black_box.plain(cost_matrix), maximize)


class _LimitsType(_StandIn, type):
    """SciPy's classes for limits can hold Tensors, but cannot convert lists of them."""

    def __call__(cls, /, *args: _Any, **kwargs: _Any) -> _Any:
        def convert(value: _Any) -> _Any:
            return _asarray(value) if _holds_tensor(value) else value

        return cls.__base__(*map(convert, args), **{k: convert(v) for k, v in kwargs.items()})


Bounds = _LimitsType.install(_theirs.Bounds, __name__)
LinearConstraint = _LimitsType.install(_theirs.LinearConstraint, __name__)
