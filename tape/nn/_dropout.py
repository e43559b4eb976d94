"""Dropout, whose mask a compiled step draws anew."""

from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.core.checks.examples import drawing_from, levels_drawing_from, marker
from tape.errors import TapeError, describe
from tape.nn._arguments import check_fraction, is_zero, setting
from tape.ops.arrays import asarray, cast, operand
from tape.ops.creation import stop_gradient
from tape.ops.math.elementwise import keep
from tape.ops.networks import draw


def dropout(x: Any, rate: Any, rng: np.random.Generator | None, *, training: bool = True) -> Array:
    """Set each element to zero with probability `rate`, and scale the rest to keep the mean.

    Args:
        rng: A NumPy generator. Each call draws a new mask from it, in a compiled step too.
        training: If false, `x` is returned as it is, and nothing is drawn.
    """
    x, rate = asarray(x), operand(rate)
    check_fraction(rate, "A dropout rate")
    if not training or is_zero(rate):
        return x
    if not isinstance(rng, np.random.Generator):
        raise TapeError(
            f"dropout needs a generator, but got {describe(rng)}. Make one with "
            "np.random.default_rng(seed), outside the training step, and pass it each time."
        )
    x = cast(x, np.float64) if x.dtype.kind in "biu" else x
    like = x
    if levels := levels_drawing_from(rng):  # each example gets its own mask, even of a shared `x`
        like = np.where(marker(levels), stop_gradient(x), False)
    with drawing_from(rng):
        kept = draw(like, rng=rng, function=_uniform) >= rate
    return keep(x, kept) * setting(1 / (1 - rate + (rate == 1)), x)


def _uniform(rng: np.random.Generator, shape: Shape) -> Array:
    return np.random.Generator.random(rng, shape, np.float32)  # tape.numpy's would give a Tensor
