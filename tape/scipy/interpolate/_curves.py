"""What all interpolants of one variable share: axes, extrapolation, integrals and roots."""

import copy
from typing import Any, Self

import numpy as np

from tape.backends import Array
from tape.errors import NoGradientError
from tape.ops.implicit import valid_to_order
from tape.ops.values import complain_if, with_value
from tape.scipy._stencils import widened
from tape.scipy._twins import Twin, doubles


def arranged(y: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Results that have one row for each point, with the points' own `shape` put at `axis`."""
    y, rank = y.reshape(shape + y.shape[1:]), len(shape)
    return np.moveaxis(y, range(rank), range(axis, axis + rank)) if axis and rank else y


class Curve(Twin):
    """A piecewise polynomial function of one variable."""

    c: Array
    axis: int
    extrapolate: Any

    def _ends(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def _evaluate(self, x: Array, nu: int) -> Array:
        """One row for each element of the vector `x`. The end pieces continue for ever."""
        raise NotImplementedError

    def _differentiated(self) -> Self:
        raise NotImplementedError

    def _integrated(self) -> Self:
        raise NotImplementedError

    def _with(self, **changes: Any) -> Self:
        result = copy.copy(self)
        vars(result).update(changes)
        return result

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Array:
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        x = doubles(x)
        points = x.reshape(-1)
        if extrapolate == "periodic":
            start, end = self._ends()
            points = start + (points - start) % (end - start)
        y = self._evaluate(points, nu)
        if not extrapolate:
            start, end = self._ends()
            inside = (points >= np.minimum(start, end)) & (points <= np.maximum(start, end))
            y = np.where(widened(inside, y.ndim), y, np.nan)
        return arranged(y, x.shape, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        if nu < 0:
            return self.antiderivative(-nu)
        return self._differentiated().derivative(nu - 1) if nu else self._with()

    def antiderivative(self, nu: int = 1) -> Self:
        if nu <= 0:
            return self.derivative(-nu)
        result = self._integrated().antiderivative(nu - 1)
        return result._with(extrapolate=False) if self.extrapolate == "periodic" else result

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        integral, limits = self._integrated()._with(axis=0), doubles([a, b])
        if extrapolate != "periodic":
            y = integral(limits, 0, extrapolate)
            return y[1] - y[0]
        start, end = self._ends()
        turns = np.floor((limits - start) / (end - start))
        y = integral(np.concatenate([limits - turns * (end - start), doubles([start, end])]), 0, 1)
        return y[1] - y[0] + (turns[1] - turns[0]) * (y[3] - y[2])

    def _crossings(self, roots: Array, level: Any) -> Array:
        """SciPy's `roots`, with derivatives. Two Newton steps make three orders exact."""
        miss = abs(self._evaluate(roots, 0) - level)
        complain_if(
            miss > 1e-6 * np.max(abs(self.c)) * (1 + abs(roots)) ** 3,
            NoGradientError("A root at a jump has no derivative rule. Pass discontinuity=False."),
        )
        x = roots
        for _ in range(2):
            x = x - (self._evaluate(x, 0) - level) / self._evaluate(x, 1)
        return with_value(x + valid_to_order(x, order=3), roots)
