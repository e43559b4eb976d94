"""Running sums, rolls, checksums, and scatters of rows."""

import importlib
import math
import zlib
from functools import partial

import numpy as np

from tape.backends.halves import in_float32
from tape.backends.host.fused_loops import MIN_SIZE, assign, has_run
from tape.backends.host.memory import LARGE, empty, in_c_order
from tape.backends.protocol import Array, Kernel, Shape

_SUMMED_IN = {np.dtype(given): np.dtype(total) for given, total in ["ff", "dd", ("?", np.int64)]}


def _run(name: str, words: list[int], *arrays: Array) -> int:
    """The status of a driver in `native/lines.c`."""
    drivers = importlib.import_module("tape.backends.native.drivers")  # heavy, so not before
    driver = drivers.find(name)
    return -1 if driver is None else int(driver(drivers.pack(words), arrays))


def cumsum(x: Array, *, axis: int) -> Array:
    if x.size >= LARGE and x.dtype in _SUMMED_IN and in_c_order(x.shape, x.strides):
        lines = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
        out = empty(x.shape, _SUMMED_IN[x.dtype])
        words = [x.itemsize, x.size // MIN_SIZE, *lines.shape, *lines.strides]
        if has_run(_run("scan", words, lines, out), partial(np.cumsum, axis=axis), (x,)):
            return out
    return in_float32(np.cumsum, x, axis)


def add_rows_at(x: Array, index: Array, value: Array) -> bool:
    """`np.add.at(x, index, value)` if a driver can do it. `x` and `index` are in C order."""
    if x.dtype not in ("f4", "f8") or getattr(value, "dtype", None) != x.dtype:
        return False
    handling = np.geterr()  # a write cannot be run again to report an error
    if not handling["over"] == handling["invalid"] == "ignore" or np.may_share_memory(x, value):
        return False
    values = np.broadcast_to(value, index.shape + x.shape[1:]).reshape(index.size, -1)
    places = index.reshape(-1).astype(np.intp, copy=False)
    return _run("scatter", [x.itemsize], x.reshape(len(x), -1), places, values) >= 0


def digest(flat: Array, start: int = 0) -> int:
    """A checksum of every bit of a contiguous vector, which goes on from the checksum `start`."""
    if flat.dtype.kind not in "biufc":
        return zlib.crc32(flat.tobytes(), start)
    if flat.size < LARGE:
        return zlib.crc32(flat.data, start)
    raw, mixed = flat.view(np.uint8), np.empty(4, np.uint64)
    whole = raw.size - raw.size % 8
    words = np.require(raw[:whole].view(np.uint64), requirements="A")
    if _run("mix", [], words, mixed) < 0:  # It is several times as fast as a CRC.
        return zlib.crc32(raw.data, start)
    return zlib.crc32(mixed.tobytes() + raw[whole:].tobytes(), start)


def roll(x: Array, *, shifts: Shape, axis: Shape) -> Array:
    if len(axis) > 1 or not x.size or not x.flags.c_contiguous:
        return np.roll(x, shifts, axis)
    before, n = (slice(None),) * axis[0], x.shape[axis[0]]
    shift, out = shifts[0] % n, np.empty_like(x) if x.size < LARGE else empty(x.shape, x.dtype)
    assign(out[(*before, slice(shift))], x[(*before, slice(n - shift, n))])
    assign(out[(*before, slice(shift, n))], x[(*before, slice(n - shift))])
    return out


KERNELS: dict[str, Kernel] = {"cumsum": cumsum, "roll": roll}
