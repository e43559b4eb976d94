"""What the engine asks of a device."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""Anything with NumPy's interface: a back end's own array, a NumPy scalar or a Tensor."""

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
Kernel: TypeAlias = Callable[..., Any]


class Slot(Enum):
    """Stands in a key for an index array, since those travel as an op's inputs."""

    ARRAY = "array"


def fill(key: Any, indices: Sequence[Array]) -> Any:
    """The key as NumPy takes it, with each index array back in its slot."""
    if not indices:
        return key
    arrays = iter(indices)
    return tuple([next(arrays) if item is Slot.ARRAY else item for item in key])


class Traits(NamedTuple):
    """What a device knows of a primitive."""

    reference: Kernel
    view: bool
    pointwise: bool
    lowered: Kernel | None = None
    """The op in terms of simpler ones. It may return NotImplemented."""


OPS: dict[str, Traits] = {}
"""By name. The core fills it as primitives are defined."""


class Plugin(Protocol):
    """What `register_backend` takes. Its arrays need only a `shape` and a NumPy `dtype`.

    docs/extending.md gives the rules for kernels, and the members that a plug-in may add.
    """

    name: str

    def kernel(self, name: str, reference: Kernel) -> Kernel | None:
        """The code that does here what `reference` does in NumPy, or None to use the host."""

    def from_host(self, array: Array) -> Any:
        """A copy of a NumPy array on this device."""

    def to_host(self, array: Any) -> Array:
        """An array of this device as a NumPy array. They may share memory."""


class Backend(Protocol):
    """All that the engine asks of one device. `Device` makes one of a `Plugin`."""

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
