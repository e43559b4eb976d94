"""Values kept for backward: safe from later writes, and able to become Tensors again."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tape.backends import HOST, LARGE, Array, DeviceArray, backend_of
from tape.core import recording
from tape.core.batched import Batched, everything, unbatched
from tape.core.journal import Journal
from tape.core.storage import Storage, base_of
from tape.core.symbols import SYMBOLS, Symbol
from tape.core.tensor import Tensor, wrap
from tape.errors import TapeError, describe

_ALWAYS_COPY = 64
_ARRAYS = frozenset({np.ndarray, Batched, DeviceArray, *SYMBOLS})
_SNAPSHOTS: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()


class Several(tuple[Any, ...]):
    """Saved values that a rule takes as one tuple."""

    __slots__ = ()


class Journaled:
    """A value in a buffer that may since have been written in place."""

    __slots__ = ("data", "journal", "time")

    def __init__(self, data: Array, journal: Journal) -> None:
        self.data, self.journal, self.time = data, journal, len(journal.notes)


class Traced:
    """A value with its identity, for recorders that may be shown the backward pass.

    It holds no Tensor for the tape that saved it, or `exp` would keep its own output alive for
    ever. It does hold one for the recorders outside, which must remember it as long as we do.
    """

    __slots__ = ("id", "pin", "tags", "value")

    def __init__(self, value: Any, x: Tensor, owner: recording.Recorder | None) -> None:
        recorders = recording.frame().recorders
        outside = [r for r in recorders if owner is None or r.opened_at < owner.opened_at]
        self.value, self.id = value, x._id
        self.tags = [r.tag for r in recorders if r.tag in x._tags or r.tracks(x)]
        self.pin = wrap(None)
        self.pin._id = x._id
        self.pin._tags = tuple([r.tag for r in outside if r.tracks(x) and r.retain(x._id)])

    def revive(self) -> Tensor:
        x = wrap(as_array(self.value, private=True))
        x._id = self.id
        for recorder in recording.frame().recorders:
            if recorder.tag in self.tags:
                if not recorder.retain(self.id):
                    raise TapeError(
                        f"A higher derivative needs a value ({describe(x)}) that the inner of two "
                        "recorders has forgotten. Open the one that differentiates the gradient "
                        "first, outside the tape that computes it."
                    )
                x._tags += (recorder.tag,)
        return x


def save(x: Any, owner: recording.Recorder, traced: bool) -> Any:
    """What a tape keeps of an op's input or output."""
    if not isinstance(x, Tensor):
        return snapshot(x) if type(x) is np.ndarray else x
    value = x._data if x._storage is None or not x._storage.exclusive else _guard(x)
    return Traced(value, x, owner) if traced and x._tags else value


def _guard(x: Tensor) -> Array | Journaled:
    """Copy small parts of an exclusive buffer until they add up to its size; journal the rest."""
    base, data = base_of(x), x._data
    home = base._storage
    assert isinstance(home, Storage)
    small = data.size <= _ALWAYS_COPY or max(4 * data.size, home.copied) <= base._data.size
    if small or home.lent or type(data) in (Batched, Symbol):
        home.copied += data.size
        return backend_of(data).copy(data)
    journal = home.journal() if home.journal else None
    if journal is None:
        journal = Journal(base._data)
        home.journal = weakref.ref(journal)
    return Journaled(data, journal)


def snapshot(array: Array) -> Array:
    """A copy of a plain array, which its owner may change. One serves while they stay equal."""
    if array.size < 256:
        return array.copy()
    if 0 in array.strides:
        compact = array[tuple(slice(None if step else 1) for step in array.strides)]
        return np.broadcast_to(compact.copy(), array.shape)
    key = HOST.address(array), array.shape, array.strides, array.dtype
    copy = _SNAPSHOTS.get(key)
    if copy is None or not same_bits(array, copy):
        copy = _SNAPSHOTS[key] = HOST.copy(array)
    return copy


def same_bits(a: Array, b: Array) -> bool:
    """Whether two arrays of one shape and dtype are identical, NaNs and signs of zero too."""
    if a.size < LARGE or a.itemsize > 8:
        return bool(a.tobytes() == b.tobytes())
    return bool((a.view(f"u{a.itemsize}") == b.view(f"u{a.itemsize}")).all())


_WEIGHTS = np.sqrt(np.arange(2.0, 514))


def checksum(values: Iterable[Any], total: int = 0) -> int:
    """A number that changes when these host values do, to notice that without a copy."""
    for x in values:
        data = unbatched(x._data if isinstance(x, Tensor) else x)
        data = None if type(data) is DeviceArray else everything(data)  # which would wait
        if isinstance(data, tuple):
            total = checksum(data, total)
        elif isinstance(data, np.ndarray | np.generic | float | int | complex):
            flat = np.ravel(data)
            flat = flat.astype(complex) if flat.dtype.char in "gG" else flat  # padding is arbitrary
            if flat.size > 4096 and flat.dtype.kind in "fc":  # ten times as fast as a CRC of it all
                whole = flat.size - flat.size % 512
                sums = np.einsum("ij,j", flat[:whole].reshape(-1, 512), _WEIGHTS)
                flat = np.append(sums, flat[whole:]) if np.isfinite(sums).all() else flat
            total = zlib.crc32(flat.tobytes(), total)
    return total


def as_array(value: Any, private: bool = False) -> Any:
    """A saved value as a rule takes it when nothing is recording."""
    kind = type(value)
    if kind is Traced:
        return as_array(value.value, private)
    if kind is Journaled:
        if private or value.time != len(value.journal.notes):
            return value.journal.recall(value.data, value.time)
        return value.data
    if kind is Several:
        return Several([as_array(item, private) for item in value])
    return value


def as_tensor(value: Any) -> Any:
    """A saved value as a rule takes it when its ops are to go through `TapeOperation`."""
    kind = type(value)
    if kind is Traced:
        return value.revive()
    if kind is Several:
        return Several([as_tensor(item) for item in value])
    value = as_array(value, private=recording.is_active())
    return wrap(value) if type(value) in _ARRAYS else value


def arrays_in(value: Any) -> Iterator[Array]:
    """The memory that a saved value holds."""
    if type(value) in _ARRAYS or isinstance(value, np.generic):
        yield unbatched(value)
    elif type(value) is Traced:
        yield from arrays_in(value.value)
    elif type(value) is Journaled:
        yield value.journal.buffer
    elif isinstance(value, tuple):
        for item in value:
            yield from arrays_in(item)
