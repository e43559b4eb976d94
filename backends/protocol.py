"""What the engine asks of a device."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""Anything with NumPy's interface: a back end's own array, a NumPy scalar or a Tensor."""

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
Kernel: TypeAlias = Callable[..., Any]


class Backend(Protocol):
    """One device: its kernels, its memory, and copies to and from the host."""

    name: str

    def owns(self, array: Array) -> bool:
        """Whether `array` lives on this device."""

    def kernel(self, name: str, reference: Kernel) -> Kernel:
        """The code that runs the op `name` here. It must agree with `reference`, in NumPy."""

    def from_host(self, array: Array) -> Array:
        """A NumPy array as an array of this device. They may share memory."""

    def to_host(self, array: Array) -> Array:
        """An array of this device as a NumPy array. They may share memory."""

    def empty(self, shape: Shape, dtype: DType) -> Array:
        """A new array in C order, with any contents."""

    def copy(self, array: Array, order: str = "K") -> Array:
        """A new array with the same contents."""

    def address(self, array: Array) -> int:
        """Where the first element of `array` is, in bytes."""

    def strided(
        self, flat: Array, offset: int, shape: Shape, strides: Shape, writeable: bool
    ) -> Array:
        """A view of the vector `flat`. The offset and strides count elements."""
