"""What a symbol, a batch and a device's array have in common."""

from typing import Any

import numpy as np

from tape.backends.protocol import Array, DType, Shape

VALUE_BLIND = frozenset(
    {np.empty_like, np.may_share_memory, np.shares_memory, np.shape, np.ndim, np.size}
    | {np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj}
    | {np.tril_indices_from, np.triu_indices_from, np.diag_indices_from}
)
"""The functions of NumPy that look at no element."""


class Proxy:
    """A Tensor's data that is no NumPy array, but answers the core's questions of layout as one."""

    __slots__ = ("dtype", "ndim", "shape", "size")

    dtype: DType
    ndim: int
    shape: Shape
    size: int

    is_traced = False
    """Whether a compiled call comes to depend on whatever Python reads of it."""

    def on_device(self) -> Any:
        """The device that holds its elements; None for the host."""
        raise NotImplementedError

    def example(self) -> Array:
        """An array that is laid out as this one is. For a batch, that is one of its examples."""
        return self

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]
