"""The ops from which implicit derivatives are built."""

from __future__ import annotations

from collections.abc import Callable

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
            "allows for. Nest a tape, or tape.grad, for each further order. Or else an ODE was "
            "differentiated twice through a kink in its right-hand side, whose time moves with "
            "tracked values. Smooth the kink, as with np.logaddexp in the place of np.maximum."
        )
    return np.zeros_like(x)


class LinearMap:
    """A constant square matrix, such as an inverse, that is known only by its action on arrays."""

    def __init__(
        self, apply: Callable[[Array], Array], apply_transpose: Callable[[Array], Array]
    ) -> None:
        self.apply, self.apply_transpose = apply, apply_transpose

    def transposed(self) -> LinearMap:
        return LinearMap(self.apply_transpose, self.apply)


@primitive(Kind.MULTILINEAR)
def apply_map(x: Array, *, linear_map: LinearMap) -> Array:
    """The map sees `x` scaled to size 1, so a solver's tolerances are relative to it."""
    size = np.max(np.abs(x), initial=0)
    if size == 0 or not np.isfinite(size):
        return np.full_like(x, 0 if size == 0 else np.nan, order="C")
    return np.asarray(linear_map.apply(x / size) * size, x.dtype, order="C").reshape(x.shape)
