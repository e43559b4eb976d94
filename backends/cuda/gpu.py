"""One card, as a plug-in whose arrays are CuPy's.

Note [Deferred errors]
CuPy wraps an index that is out of bounds, where NumPy raises. To raise at once would be to wait for
the card at each gather. So a kernel sets a flag on the card instead, and the error is raised when a
value next leaves it. Nothing that was computed from a bad index can be seen before that.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tape.backends.cuda import (
    corrections,
    elementwise,
    indexing,
    linalg,
    opaque,
    reductions,
    sources,
)
from tape.backends.device import layout
from tape.backends.halves import FLOAT32, is_half
from tape.backends.locks import fork_safe_lock
from tape.backends.protocol import Array, DType, Kernel, Shape
from tape.errors import TapeError

_NO_EMPTY_OPERANDS = linalg.KERNELS | opaque.KERNELS | reductions.KERNELS
KERNELS = elementwise.KERNELS | indexing.KERNELS | _NO_EMPTY_OPERANDS
"""Each takes the Gpu, and then what the op takes."""


class OutOfMemoryError(TapeError, MemoryError):
    """The card is full."""


class Gpu:
    takes_host_indices = True

    def __init__(self, index: int, load: Callable[[str], Any]) -> None:
        self.index, self.load, self.cp = index, load, load("cupy")
        self.name, self.dlpack_device = f"cuda:{index}", (2, index)
        self.own, self.corrected = sources.build(self.cp), corrections.build(self.cp)
        self._flags: dict[tuple[type, str], tuple[Array, Exception]] = {}
        self._armed: set[tuple[type, str]] = set()
        self._checking = fork_safe_lock()

    def kernel(self, name: str, reference: Kernel) -> Kernel | None:
        if name in KERNELS:
            return partial(self._run, KERNELS[name], name in _NO_EMPTY_OPERANDS)
        if theirs := elementwise.counterpart(self, name, reference):
            return partial(self._run, theirs, False)
        return None

    def _run(self, kernel: Kernel, needs_elements: bool, /, *operands: Any, **attrs: Any) -> Any:
        if needs_elements and not all(getattr(x, "size", 1) for x in operands):
            return NotImplemented  # CUDA's libraries refuse many such calls
        try:
            with self.cp.cuda.Device(self.index):
                result = kernel(self, *operands, **attrs)
                if kernel is indexing.view or result is NotImplemented:
                    return result
                return tuple(map(_whole, result)) if isinstance(result, tuple) else _whole(result)
        except self.cp.cuda.memory.OutOfMemoryError as error:
            raise self._full(error) from error

    @contextmanager
    def current(self) -> Iterator[None]:
        """For code that calls CuPy itself."""
        try:
            with self.cp.cuda.Device(self.index):
                yield
        except self.cp.cuda.memory.OutOfMemoryError as error:
            raise self._full(error) from error

    def _full(self, error: Exception) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{self.name!r} is out of memory ({error}). Use a smaller batch or dtype, or save "
            "less for backward with tape.recompute or tape.iterate."
        )

    def from_host(self, array: Array) -> Array:
        if array.dtype.char in "gG" or not array.dtype.isnative:
            raise TapeError(
                f"{self.name!r} cannot hold {array.dtype}. Convert it with astype, to float64 say."
            )
        # CuPy fills a 0-d array by a memset if the value is zero, which would drop its sign.
        return self._run(lambda gpu: gpu.cp.array(np.atleast_1d(array)).reshape(array.shape), False)

    def to_host(self, array: Array) -> Array:
        if not self.owns(array):
            return array  # an index that never left the host
        self.settle()
        return self._run(lambda gpu: array.get(), False)

    def owns(self, value: Any) -> bool:
        return isinstance(value, self.cp.ndarray) and value.device.id == self.index

    def array(self, x: Any, dtype: DType) -> Array:
        """An operand or a number as an array of this dtype."""
        if isinstance(x, self.cp.ndarray):
            return x.astype(dtype, copy=False)
        return self.full((), np.array(x, dtype))

    def widened(self, x: Any, dtype: DType) -> Array:
        """The same, but in float32 if the dtype is a half."""
        return self.array(x, FLOAT32 if is_half(dtype) else dtype)

    def full(self, shape: Shape, value: Array) -> Array:
        return self.cp.full(shape, value.item(), value.dtype)

    # See Note [Deferred errors].

    def defer(self, error: Exception, kernel: Kernel, *operands: Any) -> None:
        """Run a kernel that may set a flag, for which `error` is raised or warned of later."""
        with self._checking:
            kernel(*operands, self.flag(error))
            self.expect(error)

    def flag(self, error: Exception) -> Array:
        key = type(error), str(error)
        with self._checking:
            if key not in self._flags:
                self._flags[key] = self.cp.zeros(1, np.int32), error
            return self._flags[key][0]

    def expect(self, error: Exception) -> None:
        """Note that a kernel has been launched which may set this one's flag."""
        with self._checking:
            self._armed.add((type(error), str(error)))

    def settle(self) -> None:
        with self._checking, self.cp.cuda.Device(self.index):
            while self._armed:
                flag, error = self._flags[self._armed.pop()]
                if flag.get()[0]:
                    flag.fill(0)
                    if isinstance(error, Warning):
                        warnings.warn(error, stacklevel=2)
                        continue
                    raised: Any = copy.copy(error)
                    raised.was_deferred = True
                    raised.add_note(
                        f"An earlier op on {self.name!r} caused this, and what was computed or "
                        "written since may be wrong. Run on 'cpu' to find the line."
                    )
                    raise raised

    def synchronize(self) -> None:
        """Wait until the card has done all that it was given, for a library that must see it."""
        self.settle()
        with self.cp.cuda.Device(self.index):
            self.cp.cuda.get_current_stream().synchronize()

    # DLPack. CuPy orders its current stream with the other library's.

    def from_dlpack(self, producer: Any) -> tuple[Array, Shape | None, bool]:
        """An array in C order, which of the producer's axes it has, and whether it is shared."""
        with self.cp.cuda.Device(self.index):
            array = self.cp.from_dlpack(producer)
        order = None if array.flags.c_contiguous else layout.order_of(array)
        array = array if order is None else array.transpose(order)
        return self._run(lambda gpu: array, False), order, bool(array.flags.c_contiguous)

    def to_dlpack(self, array: Array, **options: Any) -> Any:
        with self.cp.cuda.Device(self.index):
            return array.__dlpack__(**options)


def _whole(array: Array) -> Array:
    """Views are found by address, so a buffer must really lie in C order."""
    return array if array.flags.c_contiguous else array.copy("C")
