"""A guard for values whose derivatives are right only up to some order."""

import numpy as np

from tape.backends import Array
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.errors import NoGradientError


@primitive(Kind.ELEMENTWISE)
def valid_to_order(x: Array, *, order: int) -> Array:
    """Zero, as are its first `order` derivatives. The next one raises."""
    if order < 0:
        raise NoGradientError(
            "A root or an implicit step was differentiated more often than one persistent tape "
            "allows for. Nest a tape, or tape.grad, for each further order."
        )
    return np.zeros_like(x)
