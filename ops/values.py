"""Steps of a composite that look at values: checks, warnings, and NumPy's own results.

Note [Surrogates]
Some functions are easy to differentiate and hard to reproduce: `np.quantile` has its own rounding,
dtypes, errors and treatment of infinities, and they change between releases. For those NumPy
computes the result, and a formula that equals it near the arguments supplies the derivatives.
"""

import warnings
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.dispatch import call_constant


@primitive(Kind.ELEMENTWISE)
def with_value(x: Array, value: Array) -> Array:
    """The constant `value`, with the derivatives of `x`. See Note [Surrogates]."""
    shape = np.broadcast_shapes(np.shape(x), value.shape)
    return (value if value.shape == shape else np.broadcast_to(value, shape)).copy("K")


def complain_if(condition: Any, error: Exception) -> None:
    """Raise `error`, or issue it if it is a warning, if any of `condition` is true."""

    def check(found: Array) -> None:
        if np.any(found):
            if not isinstance(error, Warning):
                raise error
            warnings.warn(error, stacklevel=2)

    check.deferred_error = error  # type: ignore[attr-defined]  # a device raises it later
    call_constant(check, condition)
