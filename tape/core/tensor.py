"""`Tensor`: an array, plus the identity under which recorders know its value."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol, Self

from tape.backends import HOST, Array, DType, Shape, backend_named, backend_of, kind_of
from tape.backends.proxy import Proxy
from tape.core.table import hooks
from tape.errors import TapeError

next_id = itertools.count(1).__next__
"""Ids only grow: an op's inputs have smaller ones than its outputs, and they serve as a clock."""


class Tag:
    """What a Tensor knows of a recorder: enough to report its own death, not to keep it alive."""

    __slots__ = ("__weakref__", "dead", "recorder", "shared_with")

    def __init__(self, recorder: Any) -> None:
        """With no recorder, it only makes ops on the Tensor call `check_unrecorded`."""
        self.dead: list[int] = []
        # Other threads' recorders, by their `opened_at`. See Note [Other threads].
        self.shared_with: set[int] = set()
        self.recorder: Callable[[], Any] = (
            (lambda: None) if recorder is None else weakref.ref(recorder)
        )

    def retire(self) -> None:
        self.recorder = lambda: None


class Memory(Protocol):
    """The state of a Tensor's buffer once it has been viewed or written. See `mutation/`."""

    @property
    def exclusive(self) -> bool:
        """Whether writes change the buffer in place, so that it cannot be saved as it is."""

    def sync(self, x: Tensor) -> None:
        """Bring `x` up to date before it is read."""


class _TensorType(type):
    """Hides Tensor's methods from `collections.abc`, or a tracked float would count as `Iterable`.

    See Note [Type tests].
    """

    @property  # type: ignore[misc]
    def __dict__(cls) -> Mapping[str, Any]:  # type: ignore[override]
        if sys._getframe(1).f_globals.get("__name__") == "collections.abc":
            return {"__hash__": None}
        return vars(type)["__dict__"].__get__(cls)  # type: ignore[no-any-return]


class Tensor(metaclass=_TensorType):
    """An array that a tape can differentiate. Make one with `tape.tensor` or `Tape.watch`.

    It has ndarray's attributes, methods and operators, and NumPy's functions accept it.
    """

    __slots__ = ("__weakref__", "_array", "_id", "_spec", "_storage", "_tags", "_watched_as")
    __array_priority__ = 1000.0

    _array: Array  # the back end's array, or a NumPy scalar where NumPy would give one
    _id: int  # names the present value; a write brings a new one
    _tags: tuple[Tag, ...]  # the recorders that know `_id`
    _storage: Memory | None  # None until the first view or write
    _spec: Any  # its shape and dtype as `fast/` looks them up; None until it does
    _watched_as: dict[Tag, int]  # the id when each tape watched it; unset until then

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        raise TapeError("Tensor() cannot be called. Use tape.tensor(data).")

    def __del__(self) -> None:
        # A finalizer can run anywhere, even inside a backward pass, so it only leaves a note.
        try:
            for tag in self._tags:
                tag.dead.append(self._id)
        except AttributeError:  # an interrupt came while it was being made
            pass

    @property
    def shape(self) -> Shape:
        return self._array.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self._array.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return self._array.ndim  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        return self._array.size  # type: ignore[no-any-return]

    @property
    def device(self) -> str:
        """The name of the device that holds it. The host's is "cpu"."""
        return (device_of(self._array) or backend_of(self._array)).name

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` tests if the real class does not match. See Note [Type tests]."""
        return hooks.apparent_type(self)

    def __len__(self) -> int:
        return len(self._array)

    if TYPE_CHECKING:  # `checks/exits` installs the conversions, and tape.ops all the rest

        def numpy(self) -> Any: ...
        def __int__(self) -> int: ...
        def __index__(self) -> int: ...
        def __float__(self) -> float: ...
        def __complex__(self) -> complex: ...
        def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Tensor: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...
        def __iter__(self) -> Iterator[Tensor]: ...
        def __neg__(self) -> Tensor: ...
        def __add__(self, other: Any) -> Tensor: ...

        __pos__ = __abs__ = __invert__ = __neg__
        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __matmul__ = __rmatmul__ = __add__
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __add__
        __pow__ = __rpow__ = __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__


def wrap(data: Array) -> Tensor:
    """A new Tensor over `data`, to which nobody may write from now on."""
    x = object.__new__(Tensor)
    x._array, x._id, x._tags = data, next_id(), ()
    x._storage = x._spec = None
    return x


def restore(data: Array, device: str = HOST.name) -> Tensor:
    """What a pickle calls. Stored pickles name this function, so it must stay here."""
    return wrap(backend_named(device).from_host(data.copy("K")))


def current(x: Tensor) -> Array:
    """The data of `x`. A view catches up with writes to its base first, so always come by here."""
    if x._storage is not None:
        x._storage.sync(x)
    return x._array


def peek(x: Tensor) -> Array:
    """The value of `x` on the host, to be read at once and never written."""
    data = current(x)
    return backend_of(data).to_host(data)


def device_of(x: Any) -> Any:
    """The device of a Tensor or of its data; None for the host."""
    data = x._array if isinstance(x, Tensor) else x
    return data.on_device() if isinstance(data, Proxy) else None


def exchange_identity(x: Tensor, other: Tensor) -> None:
    """Give `x` the identity of the temporary `other`, whose death then reports the old one."""
    x._id, other._id, x._tags, other._tags = other._id, x._id, other._tags, x._tags


def is_inexact(dtype: DType) -> bool:
    """Whether values of this dtype can have a gradient."""
    return dtype.kind in "fc" or kind_of(dtype) == "f"
