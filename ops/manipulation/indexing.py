"""Reading and writing by index."""

import operator
from typing import Any

import numpy as np

from tape.backends import Array, Shape, halves
from tape.core.fast import shortcuts
from tape.core.modes.batched import Batched
from tape.core.modes.symbols import Scalar
from tape.core.mutation import storage
from tape.core.mutation.storage import Storage, View
from tape.core.mutation.window import Slot, Window, fill
from tape.core.mutation.writes import write_primitive
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.tensor import Tensor
from tape.ops.arrays import asarray, from_native, is_scalar, operand
from tape.ops.dispatch import holds_tensor
from tape.ops.protocols.storing import writable


@primitive(Kind.LINEAR, view=True)
def getitem(x: Array, *, key: Any) -> Array:
    """`x[key]` for a key of ints, slices, None and Ellipsis."""
    return x[key]


@primitive(Kind.LINEAR)
def gather(x: Array, *indices: Array, key: Any) -> Array:
    """`x[key]` for a key with index arrays."""
    return x[fill(key, indices)]


@primitive(Kind.LINEAR, view=True)
def strided(x: Array, *, window: Window) -> Array:
    return window.of(x)


@write_primitive
def update(x: Array, value: Array, *indices: Array, window: Window | None, key: Any) -> None:
    if indices and np.may_share_memory(x, value):
        value = value.copy()  # NumPy misses this overlap for a mask, and reads what it has written
    (x if window is None else window.of(x))[fill(key, indices)] = value


@write_primitive
def update_add(x: Array, value: Array, *indices: Array, window: Window | None, key: Any) -> None:
    """Adds once for each time that an index occurs."""
    target = x if window is None else window.of(x)
    if indices:
        key = fill(key, indices)
        if target.ndim == 1 and np.ndim(value) and indices[0].ndim > 1:
            value = np.broadcast_to(value, target[key].shape)  # NumPy would misread it
        halves.add_at(target, key, value)
    else:
        target[key] += value


@primitive(Kind.CONSTANT)
def written_last(*indices: Array, shape: Shape, key: Any) -> Array:
    """For each element of `x[key]`, whether it is the one that stays after `x[key] = ...`."""
    key = fill(key, indices)
    turns = np.empty(shape, np.intp)
    selected = turns[key]
    order = np.arange(selected.size).reshape(selected.shape)
    turns[key] = order
    return turns[key] == order


ALIASES_ROW = "it writes to a row that it chose by a value, or to the array of such a row"

_PLAIN = frozenset({int, type(None), type(...)})


def _is_basic(key: Any) -> bool:
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            if not _PLAIN.issuperset((type(item.start), type(item.stop), type(item.step))):
                return False
        elif type(item) not in _PLAIN:
            return False
    return True


def split_key(key: Any) -> tuple[Any, list[Array]]:
    """A key that can never change, with a slot for each index array, and those arrays."""
    if _is_basic(key):
        return key, []
    items, indices = [], []
    for item in key if isinstance(key, tuple) else (key,):
        if _is_basic((item,)):
            items.append(item)
        elif isinstance(item, slice):
            bounds = item.start, item.stop, item.step
            items.append(slice(*[n if n is None else operator.index(n) for n in bounds]))
        elif _is_integer(item):
            items.append(operator.index(item))
        else:
            items.append(Slot.ARRAY)
            indices.append(_index_array(item))
    return tuple(items), indices


def _is_integer(item: Any) -> bool:
    if hasattr(item, "dtype"):
        varies = isinstance(item, Tensor) and (type(item._array) is Batched or _is_followed(item))
        return is_scalar(item) and item.dtype.kind in "iu" and not varies
    return hasattr(item, "__index__") and not isinstance(item, bool)


def _is_followed(item: Any) -> bool:
    """Whether it is one integer, which a trace takes as an index array."""
    data = item._array if isinstance(item, Tensor) else None
    return isinstance(data, Scalar) and data.dtype.kind in "iu" and data.backend.follows_indices


class _Row(Storage):
    """`x[i]` for a traced `i` is a copy where NumPy gives a view. This notices if that matters."""

    __slots__ = ("seen", "source")

    def __init__(self, row: Tensor, x: Tensor) -> None:
        super().__init__(row._id)
        self.source = storage.of(storage.base_of(x))
        self.seen = self.source.version

    def sync(self, x: Tensor) -> None:
        if self.source.version != self.seen:
            self.check_write(x, None)

    def check_write(self, x: Tensor, value: Any) -> None:
        x._array.backend.give_up(ALIASES_ROW)


def _index_array(item: Any) -> Array:
    if _is_followed(item):
        return item[...]
    array = asarray(item) if holds_tensor(item) else from_native(item)
    array = np.asarray(item) if array is None else array
    if array.dtype.kind in "biu":
        return array
    if array.size or hasattr(item, "dtype"):
        raise IndexError(
            "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or "
            "boolean arrays are valid indices"
        )
    return array.astype(np.intp)


_getitem, _update = shortcuts.index(getitem), shortcuts.assign(update)


def read(x: Array, key: Any) -> Array:
    """`x[key]`, also for a plain `x` and a key that holds Tensors."""
    if type(key) is not int and not _is_basic(key):
        items = key if isinstance(key, tuple) else (key,)
        key, indices = split_key(key)
        if indices:
            result = gather(x, *indices, key=key)
            if isinstance(x, Tensor) and sum(map(_is_followed, items)) == len(indices):
                result._storage = None if is_scalar(result) else _Row(result, x)
            return result
    return _getitem(x, key) if isinstance(x, Tensor) else x[key]


def write(x: Array, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    if isinstance(value, Tensor):
        view = value._storage
        if isinstance(view, View) and view.key is key and view.base is x and view.is_stale():
            return  # the last step of `x[key] += y`, which has already written through this view
        if type(key) is int and type(x) is Tensor:
            _update(x, key, value)
            return
        writable(x, value)
    elif isinstance(value, list | tuple):
        value = asarray(value) if holds_tensor(value) else np.asarray(value, x.dtype)
        writable(x, value)
    key, indices = (key, []) if type(key) is int else split_key(key)
    if indices or not isinstance(x, Tensor):
        update(x, value, *indices, key=key)
    else:
        _update(x, key, value)


def add_at(x: Array, key: Any, value: Any) -> None:
    """`np.add.at(x, key, value)`."""
    key, indices = split_key(key)
    value = operand(value)
    update_add(writable(x, value), value, *indices, key=key)
