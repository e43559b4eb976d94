"""Memory that several Tensors see, and the guard that lets a write happen in place.

Note [Copy on first write]
A buffer starts out *shared*: tapes and other Tensors may hold it as it is, at no cost, because
nobody writes to it. The first write moves the Tensor to a copy, which it holds *exclusively* and
writes in place from then on. Only what is saved from an exclusive buffer needs care, and `guard`
takes it. No plain array aliases a Tensor (but see Note [Exported memory]), so nobody sees the move.

Note [Views]
A view is recorded like any other op, and has an id of its own. A write gives its base a new id,
which leaves the view *stale*. At its next use it is derived from the base again, by one recorded
op however long the chain of views that made it. `backward` keeps the cost of that at O(1).
"""

from __future__ import annotations

import threading
import weakref
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from tape.backends import Array, backend_of
from tape.core import recording
from tape.core.modes.batched import Batched, detached, sample
from tape.core.modes.symbols import Scalar, Symbol
from tape.core.mutation.journal import Journal, Journaled
from tape.core.mutation.window import Window, axis_order
from tape.core.operation import NO_KEY
from tape.core.table import hooks, ops
from tape.core.tensor import Tag, Tensor, exchange_identity, wrap

_ALWAYS_COPY = 64
_AS_IT_IS = nullcontext()


class Storage:
    """The state of the memory of a base: a Tensor that is not a view."""

    __slots__ = ("born", "copied", "exclusive", "is_exported", "journal", "version")

    keeps_identity = False
    """Whether a write leaves the id as it is, which makes it an assignment to a Variable."""

    is_pinned = False
    """Whether the memory never moves, so that its views need no watching. Rolled loops use this."""

    def __init__(self, born: int, exclusive: bool = False) -> None:
        self.born = born  # the id of the base's first value
        self.version = 0  # views that were derived at another version are stale
        self.is_exported = False  # another library sees this memory: see Note [Exported memory]
        self.renew(exclusive)

    def renew(self, exclusive: bool) -> None:
        """Start afresh with another buffer."""
        self.version += 1
        self.exclusive = exclusive or self.is_exported
        self.journal: weakref.ref[Journal] | None = None  # lives while a saved value needs it
        self.copied = 0  # elements that were copied out to be saved

    def sync(self, x: Tensor) -> None:
        """Bring `x` up to date before it is read."""

    def check_write(self, x: Tensor, value: Any) -> None:
        """Raise if `value` may not be written to `x`."""

    def end_export(self, x: Tensor) -> None:
        """Move `x` out of the memory that another library sees."""
        _move(x)
        self.is_exported = False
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
        self._origin = sample(base._array)
        self._place: tuple[Window, str | None] | None = None

    @property
    def exclusive(self) -> bool:
        return self.storage.exclusive

    def is_stale(self) -> bool:
        return self.version != self.storage.version

    def place(self, x: Tensor) -> tuple[Window, str | None]:
        """Where `x` lies in its base. Found on demand: most views never need to know."""
        if self._place is None:
            self._place = Window.between(sample(x._array), self._origin)
        return self._place

    def sync(self, x: Tensor) -> None:
        base, storage = self.base, self.storage
        storage.sync(base)
        if self.version == storage.version and self.known is base._tags:
            return
        if self.version == storage.version or storage.keeps_identity:
            if self.place(x)[1] is None and type(x._array) is not Batched:
                self._follow(x)
                return
        with following(base):  # a glance at it while paused must not cut it off
            if self.key is not NO_KEY:
                fresh = ops.getitem(base, key=self.key)
            else:
                window, part = self.place(x)
                fresh = ops.strided(base, window=window)
                if part is not None:
                    fresh = getattr(ops, part)(fresh)
        if type(fresh._array) is Batched:
            self.place(x)
        x._array, x._spec, self.version = fresh._array, None, storage.version
        self._origin, self.known = sample(base._array), base._tags
        exchange_identity(x, fresh)

    def _follow(self, x: Tensor) -> None:
        """Show `x` to the recorders that have begun to watch its base.

        It keeps its id, as its base has, so threads with tapes of their own can share it.
        """
        base, version, (window, _) = self.base, self.storage.version, self.place(x)
        if self.version != version:
            x._array, self.version = window.of(base._array), version
        op, attrs = (
            (ops.strided.op, {"window": window})
            if self.key is NO_KEY
            else (ops.getitem.op, {"key": self.key})
        )
        with following(base):
            recorders = recording.frame().recorders
            new = [r for r in recorders if r.tag in base._tags and r.tag not in self.known]
            new = [r for r in new if not r.tracks(x) and r.state_at(x._id) != "paused"]
            for recorder in new:
                recording.add_tag(x, recorder.tag)
            for recorder in new:
                recorder.record(op, (base,), attrs, (x,))
        if not x._tags and self.storage.keeps_identity:
            recording.add_tag(x, Tag(None))  # see Note [Other threads]


def following(x: Tensor) -> AbstractContextManager[None]:
    """A block that this thread's recorders of `x` all see, even if they are paused or closed."""
    now = recording.frame()
    if now.sole_tape and x._tags is now.sole_tape.tags:
        return _AS_IT_IS
    tags = x._tags
    while hasattr(x._array, "batch"):
        x = x._array.batch
        tags += x._tags
    known, here = now.recorders + now.sealed, threading.get_ident()
    missed = {r for t in tags if (r := t.recorder()) and r.thread == here and r not in known}
    if not missed:
        return _AS_IT_IS
    recorders = sorted([*now.recorders, *missed], key=lambda recorder: recorder.opened_at)
    return recording.inside(replace(now, recorders=tuple(recorders)))


def of(x: Tensor) -> Storage | View:
    """The storage of `x`, made if this is its first view or write."""
    if x._storage is None:
        data = x._array
        if not (data.flags.writeable and is_dense(data)) and data.shape:
            _move(x)  # windows count on a base without gaps
        x._storage = Storage(x._id)
    return x._storage  # type: ignore[return-value]


def _move(x: Tensor) -> None:
    """Give `x` a dense copy of its buffer. Under vmap that is an op, which no pause may hide."""
    if type(x._array) is Batched:
        with following(x):
            x._array = x._array.backend.copy(x._array)
    else:
        x._array = backend_of(x._array).copy(x._array)


def is_dense(array: Array) -> bool:
    """Whether its elements are aligned, and fill their memory without gaps."""
    flags = array.flags
    if flags.forc or not flags.aligned:
        return bool(flags.aligned)
    array = sample(array)
    return bool(array.transpose(axis_order(array)).flags.c_contiguous)


def link(x: Tensor, parent: Tensor, key: Any) -> None:
    """Make `x` a view of the base of `parent`, if it shares their memory."""
    data, held = x._array, parent._array
    batched = type(data) is Batched
    if batched:
        if data.is_scalar or held.is_scalar:
            return
        data, held = data.example(), sample(held)
    elif isinstance(held, Scalar):  # as in NumPy, a scalar shares memory with nothing
        return
    elif isinstance(parent._storage, Storage) and parent._storage.is_pinned:
        x._storage = parent._storage if np.may_share_memory(data, held) else None
        return
    if (
        data.base is held
        or data is held
        or ((data.base is not None or isinstance(data, Symbol)) and np.may_share_memory(data, held))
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


def guard(x: Tensor) -> Array | Journaled:
    """Copy small parts of an exclusive buffer until they add up to its size; journal the rest."""
    base, data = base_of(x), x._array
    home = base._storage
    assert isinstance(home, Storage)
    small = data.size <= _ALWAYS_COPY or max(4 * data.size, home.copied) <= base._array.size
    if small or home.is_exported or type(data) in (Batched, Symbol):
        home.copied += data.size
        return backend_of(data).copy(data)
    journal = home.journal() if home.journal else None
    if journal is None:
        journal = Journal(base._array)
        home.journal = weakref.ref(journal)
    return Journaled(data, journal)


def stable(x: Tensor) -> Array:
    """The present value of `x`, in memory that no write will change."""
    storage = x._storage
    if storage is None:
        return x._array
    storage.sync(x)
    return backend_of(x._array).copy(x._array) if storage.exclusive else x._array


def constant(x: Tensor) -> Tensor:
    """The present value of `x` as a Tensor that no recorder tracks."""
    return wrap(detached(stable(x)))


def claim(x: Tensor) -> Tensor:
    """Declare that nothing else holds the new Tensor's memory, so its first write needs no copy."""
    if x._array.shape and x._array.flags.forc:
        x._storage = Storage(x._id, exclusive=True)
    return x


hooks.prepare_view, hooks.link_view, hooks.guard = of, link, guard
hooks.stable, hooks.constant, hooks.claim = stable, constant, claim
