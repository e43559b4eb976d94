"""A bounded pool of dead buffers.

The C allocator hands large blocks back to the system, so each new large array pays a page fault
for every page, which costs more than most arithmetic on it. The pool keeps them for reuse.
"""

import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tape.backends.protocol import Array, DType, Shape

LARGE = 8192
"""From this many elements, an op's time goes to memory and not to Python."""

_SMALLEST_BYTES = 1 << 16
_HUGE_PAGE = 1 << 21
_MOST_IDLE_BYTES = 1 << 28


class _Block(np.ndarray[Any, Any]):
    """Pooled bytes.

    NumPy follows `.base` only through arrays of one type. With a type of its own here, all views
    of a lent array keep that array alive, so its death means that the block is free.
    """

    @classmethod
    def aligned(cls, size: int) -> "_Block":
        """A block that starts at a cache line, or at a huge page if it is large enough for one."""
        unit = _HUGE_PAGE if size >= _HUGE_PAGE else 64
        raw = cls(size + unit, np.uint8)
        return cls(size, np.uint8, raw, -raw.ctypes.data % unit)


class Pool:
    """Lends blocks as arrays and takes each back when its array dies.

    A block can come back in any thread, or in the middle of `lend`. Each step on the lists is
    atomic, so no lock is needed; the byte counts only steer eviction.
    """

    def __init__(self, most_idle_bytes: int) -> None:
        self.most_idle_bytes = most_idle_bytes
        self.held_bytes = self.idle_bytes = self.peak_bytes = 0
        self._idle: defaultdict[int, list[_Block]] = defaultdict(list)
        self._freed: set[int] = set()  # sizes of which a block was given back to the system
        self._regretted_bytes = 0  # and was then needed again
        self._next_search = 0  # the number of loans at which to look for lost ones
        self._lent: dict[int, tuple[weakref.ref[Any], _Block, int]] = {}

    @property
    def lent_bytes(self) -> int:
        return self.held_bytes - self.idle_bytes

    def lend(self, shape: Shape, dtype: DType, size: int, strides: Shape | None = None) -> Array:
        """An array in a block of `size` bytes."""
        try:
            block = self._idle[size].pop()
            self.idle_bytes -= size
        except IndexError:
            self._recover_lost_blocks()
            self.held_bytes += size
            self._regretted_bytes += size * (size in self._freed)
            self._make_room()
            block = _Block.aligned(size)
        array = np.ndarray(shape, dtype, block, 0, strides)
        loan = weakref.ref(array, self._take_back)
        self._lent[id(loan)] = loan, block, size
        return array

    def _take_back(self, loan: weakref.ref[Any]) -> None:
        if (lent := self._lent.pop(id(loan), None)) is None:
            return  # another thread has just recovered it
        _, block, size = lent
        if (idle_bytes := self.idle_bytes + size) > self.most_idle_bytes:
            self.held_bytes -= size
        else:
            self.idle_bytes = idle_bytes
            self._idle[size].append(block)

    def _recover_lost_blocks(self) -> None:
        """Take back the blocks whose arrays died while Ctrl-C kept `_take_back` from running."""
        if len(self._lent) >= self._next_search:
            for loan, _, _ in list(self._lent.values()):
                if loan() is None:
                    self._take_back(loan)
            self._next_search = len(self._lent) * 5 // 4

    def _make_room(self) -> None:
        """Free idle blocks, so that the pool holds a quarter more than was ever in use.

        A loop whose phases need different sizes would then free and fault the same blocks for
        ever. It gets the room that it has shown a need for, up to twice that peak.
        """
        peak = self.peak_bytes = max(self.peak_bytes, self.lent_bytes)
        room = min(peak * 5 // 4 + self._regretted_bytes, 2 * peak)
        allowed = min(room - self.lent_bytes, self.most_idle_bytes * 3 // 4)
        for size, blocks in list(self._idle.items()):
            while self.idle_bytes > allowed:
                try:
                    blocks.pop()
                except IndexError:
                    break
                self.idle_bytes -= size
                self.held_bytes -= size
                self._freed.add(size)


_POOL = Pool(_MOST_IDLE_BYTES)


@lru_cache(maxsize=4096)
def allocator(shape: Shape, dtype: DType, strides: Shape | None = None) -> Callable[[], Array]:
    """A function that makes new arrays in C order, or with `strides` that leave no gaps."""
    nbytes = math.prod(shape) * dtype.itemsize
    if not _SMALLEST_BYTES <= nbytes <= _MOST_IDLE_BYTES or dtype.hasobject:
        return lambda: np.ndarray(shape, dtype, None, 0, strides)
    grain = 1 << nbytes.bit_length() - 4  # eight sizes to an octave
    return partial(_POOL.lend, shape, dtype, -(-nbytes // grain) * grain, strides)


def empty(shape: Shape, dtype: DType) -> Array:
    return allocator(shape, dtype)()


def is_lent(array: Array) -> bool:
    return type(array.base) is _Block


def in_c_order(shape: Shape, strides: Shape) -> bool:
    """Whether the axes that an array really steps along run from slowest to fastest."""
    steps = [abs(step) for step, n in zip(strides, shape, strict=True) if step and n > 1]
    return steps == sorted(steps, reverse=True)


def strides_in(order: Iterable[int], shape: Shape, dtype: DType) -> Shape:
    """The strides of an array without gaps, whose axes go from fastest to slowest in `order`."""
    strides, step = [0] * len(shape), dtype.itemsize
    for axis in order:
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)
