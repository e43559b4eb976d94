"""Activations. Each saves its input, or less."""

from typing import Any

from tape.backends import Array
from tape.errors import TapeError
from tape.nn._arguments import real, widened
from tape.ops import networks
from tape.ops.arrays import cast
from tape.ops.math.elementwise import keep


def relu(x: Any) -> Array:
    """`max(x, 0)`, with a slope of 0 at 0."""
    x = real(x, "relu")
    return cast(keep(x, ~(x <= 0)), x.dtype)  # written so that NaN stays


def gelu(x: Any, approximate: bool | str = False) -> Array:
    """`x` times the normal distribution function of `x`.

    Args:
        approximate: True or "tanh" for the formula with tanh, which GPT-2 was trained with.
    """
    if approximate not in (False, True, "none", "tanh"):
        raise TapeError(f"gelu: approximate must be True or False, not {approximate!r}.")
    x, dtype = widened(x, "gelu")
    return cast((networks.gelu_tanh if approximate in (True, "tanh") else networks.gelu)(x), dtype)


def silu(x: Any) -> Array:
    """`x / (1 + exp(-x))`."""
    x, dtype = widened(x, "silu")
    return cast(networks.silu(x), dtype)
