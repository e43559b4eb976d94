"""The rule of each optimiser."""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.backends import Array
from tape.errors import TapeError
from tape.ops.arrays import cast
from tape.optim._arithmetic import beside, squared_size
from tape.optim._base import Moments, Optimiser, checked_number


class SGD(Optimiser):
    """Gradient descent.

    Of an optimiser's settings only `learning_rate` can be changed later. Half-precision parameters
    have single-precision moments.

    Args:
        params: A nest of Variables. Those that are not trainable are left alone.
        learning_rate: A number or Tensor, which is copied, or a Variable, which is followed.
        momentum: The share of the last velocity that is added to the gradient.
        nesterov: Look one step ahead along the velocity.
        weight_decay: Adds this multiple of a parameter to its gradient.
    """

    __slots__ = ("_momentum", "_nesterov")

    def __init__(
        self,
        params: Any,
        learning_rate: Any,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
    ) -> None:
        self._momentum, self._nesterov = checked_number(momentum, "momentum", below=1), nesterov
        super().__init__(params, learning_rate, weight_decay, ["velocity"] if momentum else [])

    def _factors(self, steps: Array) -> list[Array]:
        return [self._learning_rate]

    def _moved(self, p: Array, g: Array, moments: Moments, *factors: Array) -> list[Array]:
        (rate,) = factors
        if self._weight_decay:
            g = g + self._weight_decay * p
        if not moments:
            return [p - rate * g]
        velocity = self._momentum * moments[0] + g
        direction = g + self._momentum * velocity if self._nesterov else velocity
        return [p - rate * direction, velocity]


class Adam(Optimiser):
    """Adam (Kingma and Ba, 2015). Its methods and other arguments are those of `SGD`.

    Args:
        betas: How slowly the running means of the gradient and of its square forget.
        eps: Added to the root of the second.
    """

    __slots__ = ("_betas", "_eps")

    _decays_directly = False

    def __init__(
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise TapeError(f"betas must be a pair of numbers, but is {betas!r}.")
        self._betas = [checked_number(beta, "Each of betas", below=1) for beta in betas]
        self._eps = checked_number(eps, "eps")
        super().__init__(params, learning_rate, weight_decay, ["mean", "variance"])

    def _factors(self, steps: Array) -> list[Array]:
        steps = cast(steps, np.float64)
        rate = beside(cast(self._learning_rate, np.float64), steps)
        first, second = (1 - beta**steps for beta in self._betas)
        # Both corrections for the zero start are moved onto scalars.
        root = np.sqrt(second)
        return [rate * root / first, self._eps * root, 1 - rate * self._weight_decay]

    def _moved(self, p: Array, g: Array, moments: Moments, *factors: Array) -> list[Array]:
        (mean, variance), (first, second), (rate, eps, shrink) = moments, self._betas, factors
        if self._weight_decay and self._decays_directly:
            p = shrink * p
        elif self._weight_decay:
            g = g + self._weight_decay * p
        new_mean = first * mean + (1 - first) * g
        new_variance = second * variance + (1 - second) * squared_size(g)
        return [p - rate * new_mean / (np.sqrt(new_variance) + eps), new_mean, new_variance]


class AdamW(Adam):
    """Adam, but each step shrinks a parameter by `learning_rate * weight_decay` of itself.

    See Loshchilov and Hutter (2019).
    """

    __slots__ = ()

    _decays_directly = True

    def __init__(  # only the default of `weight_decay` differs, and editors must be able to see it
        self,
        params: Any,
        learning_rate: Any = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, learning_rate, betas=betas, eps=eps, weight_decay=weight_decay)
