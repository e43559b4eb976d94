"""Checks and conversions that the functions of `tape.nn` share. None reads a Tensor's value."""

from typing import Any

import numpy as np

from tape.backends import Array, DType, Shape, is_half
from tape.errors import TapeError, describe
from tape.ops.arrays import asarray, cast, operand
from tape.ops.values import complain_if


def real(value: Any, caller: str) -> Array:
    x = asarray(value)
    if x.dtype.kind == "c":
        raise TapeError(f"{caller} takes real numbers, but got {describe(x)}. Pass x.real.")
    return x


def widened(value: Any, caller: str) -> tuple[Array, DType]:
    """Real floats of at least single precision to compute with, and the dtype of the result."""
    x = real(value, caller)
    if x.dtype.kind in "biu":
        x = cast(x, np.float64)
    return (cast(x, np.float32) if is_half(x.dtype) else x), x.dtype


def setting(value: Any, like: Array) -> Any:
    """A number such as `eps`, which may come as an array, in a form that does not widen `like`."""
    value = operand(value)
    return cast(value, like.dtype) if hasattr(value, "dtype") else value


def check_fraction(value: Any, what: str) -> None:
    value = operand(value)
    inside = (value >= 0) & (value <= 1)
    if inside is not True:
        complain_if(np.logical_not(inside), TapeError(f"{what} must be from 0 to 1."))


def is_zero(value: Any) -> bool:
    """Whether an option is known to be off without a look at any array."""
    return type(value) in (int, float) and value == 0


def with_shape(value: Any, shape: Shape, what: str) -> Array:
    x = asarray(value)
    if x.shape != shape:
        raise TapeError(f"{what} must have the shape {shape}, but has {x.shape}.")
    return x


def check_positions(positions: Array, count: int, what: str, advice: str = "") -> None:
    """Unlike NumPy's indexing this refuses negative ones, which in data are markers or mistakes."""
    if positions.dtype.kind not in "iu":
        raise TapeError(f"{what} must be integers, but are {describe(positions)}.")
    complain_if(
        (positions < 0) | (positions >= count),
        IndexError(f"{what} must be from 0 to {count - 1}, and some are not. {advice}".strip()),
    )
