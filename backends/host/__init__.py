"""The NumPy back end."""

import numpy as np

from tape.backends.host import (
    copies,
    elementwise,
    indexing,
    linalg,
    lines,
    memory,
    products,
    reductions,
)
from tape.backends.protocol import Array, DType, Kernel, Shape

HOST_TYPES = frozenset({np.ndarray, *np.sctypeDict.values()})

_TUNED: dict[str, Kernel] = {
    **copies.KERNELS,
    **elementwise.KERNELS,
    **linalg.KERNELS,
    **lines.KERNELS,
    **products.KERNELS,
    **reductions.KERNELS,
}


class NumPyBackend:
    """Runs each op's reference code, unless a tuned kernel of the same name stands in for it."""

    name = "cpu"

    def owns(self, array: Array) -> bool:
        return type(array) in HOST_TYPES or isinstance(array, np.generic)

    def kernel(self, name: str, reference: Kernel) -> Kernel:
        if name in _TUNED:
            return _TUNED[name]
        if name in indexing.IMPROVERS:
            return indexing.IMPROVERS[name](reference)
        is_ufunc = isinstance(reference, np.ufunc) and not reference.signature
        if is_ufunc and reference.nout == 1 and reference.nin <= 2:  # type: ignore[attr-defined]
            return elementwise.pooled(reference)  # type: ignore[arg-type]
        return reference

    def from_host(self, array: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return memory.empty(shape, dtype)

    def copy(self, array: Array, order: str = "K") -> Array:
        return copies.copy(array, order=order)

    def is_whole(self, array: Array) -> bool:
        """Whether `array` is the owner of its memory, and not a view."""
        return array.base is None or memory.is_lent(array)

    def address(self, array: Array) -> int:
        address: int = array.__array_interface__["data"][0]
        return address

    def strided(
        self, flat: Array, offset: int, shape: Shape, strides: Shape, writeable: bool
    ) -> Array:
        size = flat.itemsize
        steps = [stride * size for stride in strides]
        view = np.ndarray(shape, flat.dtype, np.ascontiguousarray(flat), offset * size, steps)
        if not writeable:
            view.flags.writeable = False
        return view


HOST = NumPyBackend()
