"""Spellings that NumPy deprecated, and removed in 2.4. This loads only where they still exist."""

import warnings
from typing import Any

import numpy as np

from tape.ops.dispatch import FUNCTIONS, Function, implements
from tape.ops.protocols.nondifferentiable import no_derivative

no_derivative(vars(np)["in1d"])


def _accept(function: Function, old: str, new: str) -> None:
    ours = FUNCTIONS[function]

    @implements(function)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        if (value := kwargs.pop(old, None)) is None:
            return ours(*args, **kwargs)
        warnings.warn(f"`{old}=` is deprecated. Pass `{new}=`.", DeprecationWarning, stacklevel=4)
        return ours(*args, **kwargs, **{new: value})


_accept(np.reshape, "newshape", "shape")
for _function in np.percentile, np.quantile, np.nanpercentile, np.nanquantile:
    _accept(_function, "interpolation", "method")

_corrcoef = FUNCTIONS[np.corrcoef]


@implements(np.corrcoef)
def corrcoef(
    x: Any, y: Any = None, rowvar: Any = True, bias: Any = None, ddof: Any = None, **options: Any
) -> Any:
    if bias is not None or ddof is not None:
        warnings.warn("bias and ddof have no effect.", DeprecationWarning, stacklevel=4)
    return _corrcoef(x, y, rowvar, **options)
