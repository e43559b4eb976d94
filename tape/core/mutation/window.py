"""Where in an array a view lies, and where a key points."""

from __future__ import annotations

from typing import NamedTuple

from tape.backends import Array, Shape, backend_of
from tape.backends.protocol import Slot as Slot
from tape.backends.protocol import fill as fill


def axis_order(array: Array) -> Shape:
    """The axes of `array`, from slowest to fastest."""
    if array.flags.c_contiguous:
        return tuple(range(array.ndim))
    strides = array.strides
    return tuple(sorted(range(array.ndim), key=lambda axis: -strides[axis]))


class Window(NamedTuple):
    """A strided view of a base, in elements of the base flattened along `order`.

    That makes it a function of the base's values alone, which holds for a gradient of the base as
    well. It gives a view of any array that is laid out in `order`, and a copy of any other.
    """

    order: Shape
    offset: int
    shape: Shape
    strides: Shape
    writeable: bool

    @classmethod
    def between(cls, view: Array, base: Array) -> tuple[Window, str | None]:
        """The window of `view`, and "real" or "imag" if it shows only that part of the elements."""
        backend, size = backend_of(base), base.itemsize
        offset, inner = divmod(backend.address(view) - backend.address(base), size)
        strides = tuple([stride // size for stride in view.strides])
        part = None if view.itemsize == size else "imag" if inner else "real"
        offset = offset if view.size else 0
        return cls(axis_order(base), offset, view.shape, strides, view.flags.writeable), part

    def of(self, base: Array) -> Array:
        flat = base.transpose(self.order).reshape(-1)
        return backend_of(base).strided(flat, self.offset, self.shape, self.strides, self.writeable)

    def fits(self, base: Array) -> bool:
        """Whether `of(base)` is a view."""
        return bool(base.transpose(self.order).flags.c_contiguous)
