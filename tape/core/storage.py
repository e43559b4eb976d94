"""Memory that several Tensors see, and the guard that lets a write happen in place.

Note [Copy on first write]
A buffer starts out *shared*: tapes and other Tensors may hold it as it is, at no cost, because
nobody writes to it. The first write moves the Tensor to a copy, which it holds *exclusively* and
writes in place from then on. Only what is saved from an exclusive buffer needs care, and `saved`
takes it. No plain array aliases a Tensor (but see Note [Lent memory]), so the move cannot be seen.

Note [Views]
A view is recorded like any other op, and has an id of its own. A write gives its base a new id,
which leaves the view *stale*. At its next use it is derived from the base again, by one recorded
op however long the chain of views that made it. `backward` keeps the cost of that at O(1).
"""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from tape.backends import Array, backend_of
from tape.core import recording
from tape.core.batched import Batched, detached, sample
from tape.core.journal import Journal
from tape.core.symbols import Scalar
from tape.core.table import ops
from tape.core.tensor import Tensor, exchange_identity, wrap
from tape.core.window import Window, axis_order

NO_KEY: Any = object()


class Storage:
    """The state of the memory of a base: a Tensor that is not a view."""

    __slots__ = ("born", "copied", "exclusive", "journal", "lent", "version")

    keeps_identity = False
    """Whether a write leaves the id as it is, which makes it an assignment to a Variable."""

    def __init__(self, born: int, exclusive: bool = False) -> None:
        self.born = born  # the id of the base's first value
        self.version = 0  # views that were derived at another version are stale
        self.lent = False  # another library sees this memory: see Note [Lent memory]
        self.renew(exclusive)

    def renew(self, exclusive: bool) -> None:
        """Start afresh with another buffer."""
        self.version += 1
        self.exclusive = exclusive or self.lent
        self.journal: weakref.ref[Journal] | None = None  # lives while a saved value needs it
        self.copied = 0  # elements that were copied out to be saved

    def sync(self, x: Tensor) -> None:
        """Bring `x` up to date before it is read."""

    def check_write(self, x: Tensor, value: Any) -> None:
        """Raise if `value` may not be written to `x`."""

    def end_loan(self, x: Tensor) -> None:
        """Move `x` out of the memory that another library sees."""
        _move(x)
        self.lent = False
        self.renew(exclusive=True)

    def prepare_write(self, x: Tensor, window: Window | None, key: Any) -> None:
        """Make it safe to overwrite these elements of `x` in place."""
        if self.exclusive:
            journal = self.journal() if self.journal else None
            if journal is None or journal.note(window, key):
                return
        _move(x)
        self.renew(exclusive=True)


class View:
    """What ties a view to its base."""

    __slots__ = ("_origin", "_place", "base", "key", "known", "storage", "version")

    def __init__(self, base: Tensor, storage: Storage, key: Any) -> None:
        self.base, self.storage, self.version = base, storage, storage.version
        self.key = key  # if the view is simply `base[key]`; else NO_KEY
        self.known = base._tags  # each of these recorders saw it made, or was paused
        self._origin = sample(base._data)
        self._place: tuple[Window, str | None] | None = None

    @property
    def exclusive(self) -> bool:
        return self.storage.exclusive

    def is_stale(self) -> bool:
        return self.version != self.storage.version

    def place(self, x: Tensor) -> tuple[Window, str | None]:
        """Where `x` lies in its base. Found on demand: most views never need to know."""
        if self._place is None:
            self._place = Window.between(sample(x._data), self._origin)
        return self._place

    def sync(self, x: Tensor) -> None:
        base, storage = self.base, self.storage
        storage.sync(base)
        if self.version == storage.version and self.known is base._tags:
            return
        if self.version == storage.version or storage.keeps_identity:
            if self.place(x)[1] is None and type(x._data) is not Batched:
                self._follow(x)
                return
        with recording.following(base):  # a glance at it while paused must not cut it off
            if self.key is not NO_KEY:
                fresh = ops.getitem(base, key=self.key)
            else:
                window, part = self.place(x)
                fresh = ops.strided(base, window=window)
                if part is not None:
                    fresh = getattr(ops, part)(fresh)
        if type(fresh._data) is Batched:
            self.place(x)
        x._data, x._spec, self.version = fresh._data, None, storage.version
        self._origin, self.known = sample(base._data), base._tags
        exchange_identity(x, fresh)

    def _follow(self, x: Tensor) -> None:
        """Show `x` to the recorders that have begun to watch its base.

        It keeps its id, as its base has, so threads with tapes of their own can share it.
        """
        base, version, (window, _) = self.base, self.storage.version, self.place(x)
        if self.version != version:
            x._data, self.version = window.of(base._data), version
        op, attrs = (
            (ops.strided.op, {"window": window})
            if self.key is NO_KEY
            else (ops.getitem.op, {"key": self.key})
        )
        with recording.following(base):
            recorders = recording.frame().recorders
            new = [r for r in recorders if r.tag in base._tags and r.tag not in self.known]
            new = [r for r in new if not r.tracks(x) and r.state_at(x._id) != "paused"]
            for recorder in new:
                recording.add_tag(x, recorder.tag)
            for recorder in new:
                recorder.record(op, (base,), attrs, (x,))


def of(x: Tensor) -> Storage | View:
    """The storage of `x`, made if this is its first view or write."""
    if x._storage is None:
        data = x._data
        if not (data.flags.writeable and is_dense(data)) and data.shape:
            _move(x)  # windows count on a base without gaps
        x._storage = Storage(x._id)
    return x._storage


def _move(x: Tensor) -> None:
    """Give `x` a dense copy of its buffer. Under vmap that is an op, which no pause may hide."""
    if type(x._data) is Batched:
        with recording.following(x):
            x._data = x._data.backend.copy(x._data)
    else:
        x._data = backend_of(x._data).copy(x._data)


def is_dense(array: Array) -> bool:
    """Whether its elements are aligned, and fill their memory without gaps."""
    flags = array.flags
    if flags.forc or not flags.aligned:
        return bool(flags.aligned)
    array = sample(array)
    return bool(array.transpose(axis_order(array)).flags.c_contiguous)


def link(x: Tensor, parent: Tensor, key: Any) -> None:
    """Make `x` a view of the base of `parent`, if it shares their memory."""
    data, held = x._data, parent._data
    batched = type(data) is Batched
    if batched:
        if data.is_scalar or held.is_scalar:
            return
        data, held = data.sample, sample(held)
    elif isinstance(held, Scalar):  # as in NumPy, a scalar shares memory with nothing
        return
    if (
        data.base is held
        or data is held
        or (data.base is not None and np.may_share_memory(data, held))
    ):
        above = of(parent)
        if isinstance(above, View):
            x._storage = view = View(above.base, above.storage, NO_KEY)
        else:
            x._storage = view = View(parent, above, key)
        if batched:
            view.place(x)  # now, for the physical memory may move


def base_of(x: Tensor) -> Tensor:
    return x._storage.base if isinstance(x._storage, View) else x


def stable(x: Tensor) -> Array:
    """The present value of `x`, in memory that no write will change."""
    storage = x._storage
    if storage is None:
        return x._data
    storage.sync(x)
    return backend_of(x._data).copy(x._data) if storage.exclusive else x._data


def constant(x: Tensor) -> Tensor:
    """The present value of `x` as a Tensor that no recorder tracks."""
    return wrap(detached(stable(x)))


def claim(x: Tensor) -> Tensor:
    """Declare that nothing else holds the new Tensor's memory, so its first write needs no copy."""
    if x._data.shape and x._data.flags.forc:
        x._storage = Storage(x._id, exclusive=True)
    return x
