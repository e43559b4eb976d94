"""Steps that optimisers and clipping share."""

from tape.backends import Array
from tape.core.tensor import Tensor


def squared_size(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def beside(x: Array, other: Array) -> Array:
    """`x`, on the device of `other` if both are Tensors."""
    return x.to(other.device) if isinstance(x, Tensor) and isinstance(other, Tensor) else x
