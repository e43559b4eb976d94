from typing import Any

import numpy as np

from tape.backends import Array
from tape.gradients.registry import rule
from tape.ops.signal import cosines as ops

_HALVED = {(False, 1): [0, -1], (False, 3): [0], (True, 3): [-1]}
"""By sine and type, the inputs that count half unless the transform is made orthogonal."""


def _weights(g: Array, sine: bool, type: int, axis: int) -> Array:
    weights = np.ones(g.shape[axis], np.float32)
    weights[_HALVED.get((sine, type), [])] = 0.5
    return weights.reshape(-1, *(1,) * (g.ndim - axis - 1))


@rule(ops.dct)
def dct(g: Array, sine: bool, type: int, axis: int, norm: Any, orthogonal: bool) -> Array:
    other = ops.TRANSPOSED[type]
    g = g if orthogonal else g / _weights(g, sine, other, axis)
    g = ops.dct(g, sine=sine, type=other, axis=axis, norm=norm, orthogonal=orthogonal)
    return g if orthogonal else g * _weights(g, sine, type, axis)
