"""`Tensor`: an array, plus the identity under which recorders know its value."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Complex, Integral, Real
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from tape.backends import HOST, Array, DType, Shape, backend_named, backend_of, kind_of
from tape.core import recording
from tape.core.callers import asked_by_sparse_operator
from tape.core.recording import next_id as next_id
from tape.core.symbols import Scalar, Symbol
from tape.core.table import ops
from tape.errors import GradientLostError, TapeError, describe

if TYPE_CHECKING:
    from tape.core.plans import Spec
    from tape.core.storage import Storage, View

_SCALARS = np.generic, Scalar
_KEEP_VALUE = "To keep just the value, use x.numpy()."


class Tensor:
    """An array that a tape can differentiate. Make one with `tape.tensor` or `Tape.watch`.

    It has ndarray's attributes, methods and operators, and NumPy's functions accept it.
    """

    __slots__ = ("__weakref__", "_data", "_id", "_spec", "_storage", "_tags", "_watched_as")
    __array_priority__ = 1000.0

    _data: Array  # the back end's array, or a NumPy scalar where NumPy would give one
    _id: int  # names the present value; a write brings a new one
    _tags: tuple[recording.Tag, ...]  # the recorders that know `_id`
    _storage: Storage | View | None  # None until the first view or write
    _spec: Spec | None  # its shape and dtype as shortcuts look them up; None until one does
    _watched_as: dict[recording.Tag, int]  # the id when each tape watched it; unset until then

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
        return self._data.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self._data.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return self._data.ndim  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        return self._data.size  # type: ignore[no-any-return]

    @property
    def device(self) -> str:
        """The name of the device that holds it. The host's is "cpu"."""
        return (recording.device_of(self._data) or backend_of(self._data)).name

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this too, and so finds that a scalar is one of the `numbers`."""
        data = self._data
        if isinstance(data, _SCALARS) and not asked_by_sparse_operator():
            return _NUMBERS.get(data.dtype.kind, Tensor)
        return type(self)

    def __len__(self) -> int:
        return len(self._data)

    # Ways out that lose nothing, or that say so by name.

    def numpy(self) -> Any:
        """A copy of the value as a NumPy array. No gradient flows through it."""
        value = peek(self)
        recording.note_exit(self)
        return np.array(value)

    def __bool__(self) -> bool:
        return bool(peek(ops.not_equal(self, 0) if _is_symbolic_float(self) else self))

    def __int__(self) -> int:
        fits = _is_symbolic_float(self) and abs(self) < np.float64(2**63)
        return int(peek(ops.astype(self, dtype=np.dtype(np.int64)) if fits else self))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"a Tensor of {self.dtype} cannot be interpreted as an integer")
        return peek(self).__index__()  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return repr(self) if hasattr(self._data, "batch") else str(glance(self))

    def __format__(self, spec: str) -> str:
        return repr(self) if hasattr(self._data, "batch") else format(glance(self), spec)

    def __repr__(self) -> str:
        head = f"{type(self).__name__}("
        if hasattr(self._data, "batch"):
            return f"{head}{describe(self)}, batched over {self._data.batch!r})"
        values = np.array2string(np.asarray(glance(self)), separator=", ", prefix=head)
        tracked = ", tracked" if recording.is_tracked(self) else ""
        return f"{head}{values}, dtype={self.dtype}, device={self.device!r}{tracked})"

    # Ways out that would lose a gradient in silence.

    def __float__(self) -> float:
        return float(leave(self, *_AS_NUMBER))

    def __complex__(self) -> complex:
        return complex(leave(self, *_AS_NUMBER))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if asked_by_sparse_operator():
            return np.empty((), object)
        value = leave(
            self,
            "converted to a plain NumPy array or stored into one",
            "np.array, np.asarray and np.zeros carry gradients after `import tape.numpy as np`.",
        )
        if copy is False:
            raise ValueError("A Tensor shares its memory with no plain array. Pass copy=None.")
        return np.array(value, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        value = leave(self, "pickled", "Pickle it after the tape's block.")
        return restore, (value,) if self.device == HOST.name else (value, self.device)

    def __hash__(self) -> int:
        # A cache keyed on a tracked value would hand back results that belong to another graph.
        if not isinstance(self._data, _SCALARS) or recording.is_tracked(self):
            raise TypeError("unhashable: only a Tensor that is an untracked scalar has a hash")
        return hash(peek(self))

    if TYPE_CHECKING:  # tape.ops installs the rest of ndarray's interface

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


_NUMBERS: dict[str, type] = {
    kind: abstract.register(type("Tensor", (Tensor,), {"__slots__": ()}))
    for kind, abstract in {"i": Integral, "u": Integral, "f": Real, "c": Complex}.items()
}

_AS_NUMBER = (
    "converted to a Python number or stored into a plain NumPy array",
    "Call NumPy's functions in place of `math`'s, and create arrays that you write into with "
    "tape.numpy (`import tape.numpy as np`) or np.zeros_like(x).",
)


def wrap(data: Array) -> Tensor:
    """A new Tensor over `data`, to which nobody may write from now on."""
    x = object.__new__(Tensor)
    x._data, x._id, x._tags = data, next_id(), ()
    x._storage = x._spec = None
    return x


def restore(data: Array, device: str = HOST.name) -> Tensor:
    """What a pickle calls. Stored pickles name this function, so it must stay here."""
    return wrap(backend_named(device).from_host(data.copy("K")))


def current(x: Tensor) -> Array:
    """The data of `x`. A view catches up with writes to its base first, so always come by here."""
    if x._storage is not None:
        x._storage.sync(x)
    return x._data


def peek(x: Tensor) -> Array:
    """The value of `x` on the host, to be read at once and never written."""
    data = current(x)
    return backend_of(data).to_host(data)


def glance(x: Tensor) -> Array:
    """As `peek`, for a value that is only shown, so that a trace does not depend on it."""
    data = current(x)
    return (
        data.backend.glance(data) if hasattr(getattr(data, "backend", None), "glance") else peek(x)
    )


def _is_symbolic_float(x: Tensor) -> bool:
    """A trace that reads one should depend on the answer alone, and not on every digit."""
    return isinstance(x._data, Symbol) and x._data.dtype.kind == "f"


def leave(x: Tensor, how: str, fix: str) -> Array:
    """The value of `x` on its way to somewhere that no gradient can follow."""
    value = peek(x)
    check_exit(x, how, fix)
    return value


def check_exit(x: Tensor, how: str, fix: str) -> None:
    """Raise if `x` is tracked, and so may not go where no gradient can follow."""
    current(x)
    if x._tags and not recording.note_exit(x):
        recording.check_unrecorded(x)
        if recording.is_tracked(x):
            refuse_exit(x, how, fix)


def refuse_exit(x: Tensor, how: str, fix: str) -> NoReturn:
    raise GradientLostError(
        f"A tracked Tensor ({describe(x)}) was {how}, which cannot carry its gradient. "
        f"{fix} {_KEEP_VALUE}"
    )


def exchange_identity(x: Tensor, other: Tensor) -> None:
    """Give `x` the identity of the temporary `other`, whose death then reports the old one."""
    x._id, other._id, x._tags, other._tags = other._id, x._id, other._tags, x._tags


def is_inexact(dtype: DType) -> bool:
    """Whether values of this dtype can have a gradient."""
    return dtype.kind in "fc" or kind_of(dtype) == "f"
