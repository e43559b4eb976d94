"""Normalisation. Each saves one array: the input less its mean."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tape._variable import Variable
from tape.backends import Array, DType, Shape
from tape.core.modes.pauses import no_recording
from tape.errors import TapeError, describe
from tape.nn._arguments import check_fraction, setting, widened, with_shape
from tape.ops.arrays import cast
from tape.ops.math.reductions import axes_of
from tape.ops.networks import product_of_three


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, *, axis: Any = -1, eps: Any = 1e-5
) -> Array:
    """Give `x` mean 0 and variance 1 along `axis`, then multiply by `weight` and add `bias`.

    Args:
        weight: Like `bias`, in the shape that `x` has along `axis`.
        axis: One axis or a tuple of them.
        eps: Added to the variance.
    """
    x, dtype = widened(x, "layer_norm")
    axes = axes_of(x, axis)
    _, centred, variance = _moments(x, axes)
    scale = 1 / np.sqrt(variance + setting(eps, x))
    if weight is None:
        y = centred * scale
    else:
        y = product_of_three(centred, scale, _along(weight, x, axes, "The weight of layer_norm"))
    return _shifted(y, bias, axes, dtype, "layer_norm")


def batch_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    running_mean: Any = None,
    running_var: Any = None,
    *,
    training: bool = True,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
    axis: int = 1,
) -> Array:
    """Give each channel mean 0 and variance 1, then multiply by `weight` and add `bias`.

    Args:
        weight: Like `bias` and the running statistics, a vector with an element for each channel.
        training: Use the statistics of `x`, and move the running ones towards them. Those must
            then be Variables, with `trainable=False`. If false, use the running ones.
        momentum: The weight of this batch in the running statistics.
        eps: Added to the variance.
        axis: That of the channels.
    """
    x, dtype = widened(x, "batch_norm")
    channel = (normalize_axis_index(axis, x.ndim),)
    given = [r for r in (running_mean, running_var) if r is not None]
    if len(given) == 1 or not (given or training):
        raise TapeError(
            "batch_norm needs both running_mean and running_var, or, while training, neither."
        )
    running = [_along(r, x, channel, "A running statistic of batch_norm") for r in given]
    if weight is not None:
        weight = _along(weight, x, channel, "The weight of batch_norm")
    if training:
        count = x.size // max(x.shape[axis], 1)
        if count < 2:
            raise TapeError(
                f"batch_norm needs at least two values in each channel, but got {describe(x)}. "
                "Use a larger batch, or pass training=False."
            )
        mean, centred, variance = _moments(x, tuple(i for i in range(x.ndim) if i not in channel))
    else:
        centred, variance = x - running[0], running[1]
    scale = 1 / np.sqrt(variance + setting(eps, x))
    y = centred * (scale if weight is None else scale * weight)
    y = _shifted(y, bias, channel, dtype, "batch_norm")
    if training and given:
        _follow(given, [mean, variance * (count / (count - 1))], momentum)
    return y


def _moments(x: Array, axes: Shape) -> tuple[Array, Array, Array]:
    mean = np.mean(x, axes, keepdims=True)
    centred = x - mean
    return mean, centred, np.mean(np.square(centred), axes, keepdims=True)


def _along(value: Any, x: Array, axes: Shape, what: str) -> Array:
    """A parameter for these axes of `x`, in its dtype and in a shape that broadcasts against it."""
    parameter = cast(with_shape(value, tuple(x.shape[i] for i in axes), what), x.dtype)
    shape = tuple(n if i in axes else 1 for i, n in enumerate(x.shape))[min(axes, default=0) :]
    return parameter if parameter.shape == shape else parameter.reshape(shape)


def _shifted(y: Array, bias: Any, axes: Shape, dtype: DType, caller: str) -> Array:
    return cast(y if bias is None else y + _along(bias, y, axes, f"The bias of {caller}"), dtype)


def _follow(running: list[Any], batch: list[Array], momentum: Any) -> None:
    check_fraction(momentum, "The momentum of batch_norm")
    if not all(isinstance(r, Variable) and r.dtype.kind not in "biu" for r in running):
        raise TapeError(
            "batch_norm updates running_mean and running_var while training, so they must be "
            "Variables of floats: tape.Variable(np.zeros(channels), trainable=False)."
        )
    with no_recording():
        for old, new in zip(running, batch, strict=True):
            old.assign(cast(old + momentum * (new.reshape(-1) - old), old.dtype))
