"""ndarray's attributes that describe or change how an array holds its memory."""

import math
import sys
from typing import Any

import numpy as np

from tape.backends import Array, DeviceArray
from tape.core.mutation import storage
from tape.core.mutation.storage import Storage, View
from tape.core.operation import NO_KEY
from tape.core.tensor import Tensor, current, exchange_identity
from tape.errors import TapeError, describe
from tape.ops.arrays import copy, is_scalar
from tape.ops.manipulation.shape import as_shape, order_of
from tape.ops.manipulation.windows import may_overlap
from tape.ops.protocols.methods import extend_tensor


class _ReadOnlyStorage(Storage):
    """Storage that is never held exclusively, so that every write goes through `check_write`."""

    __slots__ = ()

    def check_write(self, x: Tensor, value: Any) -> None:
        raise ValueError("assignment destination is read-only")


def _is_locked(x: Tensor) -> bool:
    return type(storage.base_of(x)._storage) is _ReadOnlyStorage


def _set_writeable(x: Tensor, writeable: bool) -> None:
    data, home = current(x), storage.of(x)
    if writeable == x.flags.writeable:
        return
    if is_scalar(x) or (writeable and may_overlap(data.shape, data.strides)):
        raise ValueError("cannot set WRITEABLE flag to True of this array")
    if isinstance(home, View):
        if _is_locked(x):
            raise ValueError("cannot set WRITEABLE flag to True of this array")
        x._array = data.view()
        (x._array if type(data) is DeviceArray else x._array.flags).writeable = writeable
        x._storage = View(home.base, home.storage, NO_KEY)
    elif type(home) in (Storage, _ReadOnlyStorage):
        home.__class__ = Storage if writeable else _ReadOnlyStorage
        home.renew(exclusive=False)
    else:
        raise TapeError(f"A {type(x).__name__} cannot be made read-only. Lock a copy of it.")


class Flags:
    """`ndarray.flags`. Writeability and ownership are the Tensor's, and not its buffer's."""

    __slots__ = ("_x",)

    def __init__(self, x: Tensor) -> None:
        self._x = x

    @property
    def writeable(self) -> bool:
        x = self._x
        if isinstance(x._storage, View) and not x._array.flags.writeable:
            return False
        return not (is_scalar(x) or _is_locked(x))

    @writeable.setter
    def writeable(self, value: Any) -> None:
        _set_writeable(self._x, bool(value))

    @property
    def owndata(self) -> bool:
        return not isinstance(self._x._storage, View)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._x._array.flags, name)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, _OURS[key]) if key in _OURS else self._x._array.flags[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if _OURS.get(key) != "writeable":
            raise KeyError("Unknown flag")
        self.writeable = value

    def __repr__(self) -> str:
        keys = "C_CONTIGUOUS F_CONTIGUOUS OWNDATA WRITEABLE ALIGNED WRITEBACKIFCOPY".split()
        return "".join(f"  {key} : {self[key]}\n" for key in keys)


_OURS = {"W": "writeable", "WRITEABLE": "writeable", "O": "owndata", "OWNDATA": "owndata"}


def _check_may_change_shape(x: Tensor, instead: str) -> None:
    """Views are derived from their base by its shape, and a source's gradient has its shape."""
    # A storage that no view holds is referred to by `x`, and by this call.
    viewed = isinstance(x._storage, Storage) and sys.getrefcount(x._storage) > 2
    if viewed or type(x) is not Tensor or hasattr(x, "_watched_as") or _is_locked(x):
        raise TapeError(
            f"This Tensor ({describe(x)}) cannot change its shape in place, since it is a source "
            f"of gradients, is read-only, or has views. Write `x = {instead}`."
        )


def _become(x: Tensor, other: Tensor) -> None:
    """Make `x` the temporary `other`."""
    x._array, x._storage, x._spec = other._array, other._storage, None
    exchange_identity(x, other)


def _set_shape(x: Tensor, shape: Any) -> None:
    if is_scalar(x):
        raise AttributeError("the shape of a scalar is not writable")
    _check_may_change_shape(x, "x.reshape(shape)")
    view = x.reshape(shape)
    if x.size and not np.may_share_memory(view, x):
        raise AttributeError(
            "Incompatible shape for in-place modification. Use `.reshape()` to make a copy with "
            "the desired shape."
        )
    _become(x, view if isinstance(x._storage, View) else copy(view, order="K"))


Tensor.shape = vars(Tensor)["shape"].setter(_set_shape)  # type: ignore[method-assign]


@extend_tensor
class _Members:
    @property
    def flags(self: Any) -> Flags:
        return Flags(self)

    @property
    def base(self: Any) -> Tensor | None:
        """The Tensor that this one is a view of, if it is one."""
        return self._storage.base if isinstance(self._storage, View) else None

    def setflags(self: Any, write: Any = None, align: Any = None, uic: Any = None) -> None:
        """Only `write` has an effect. Locking a Tensor also locks the views taken of it before."""
        if uic:
            raise ValueError("cannot set WRITEBACKIFCOPY flag to True")
        if write is not None:
            self.flags.writeable = write

    def resize(self: Any, *new_shape: Any, refcheck: bool = True) -> None:
        if new_shape in ((), (None,)):
            return
        shape = as_shape(new_shape[0] if len(new_shape) == 1 else new_shape)
        order, size = order_of(self), math.prod(shape)
        if not self.flags.forc or (self.base is not None and size != self.size):
            raise ValueError("cannot resize this array: it does not own its data")
        _check_may_change_shape(self, "np.resize(x, shape)")
        flat: Array = self.ravel(order)
        if size != self.size:
            flat = np.pad(flat[:size], (0, max(size - self.size, 0)))
        view = flat.reshape(shape, order=order)
        _become(self, view if self.base is not None else copy(view, order="K"))
