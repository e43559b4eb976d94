"""Writes of tracked values into plain arrays, such as a buffer that a model made when it was built.

Note [Moves]
A plain array cannot carry a gradient, so at the first such write it *moves*: its values go into a
Tensor, and each variable, attribute and item that holds the array, or a view of it, is given that
Tensor or the same view of it. The search for those goes outwards from the running function, and
stops when the array's count of references shows that none is left.

A holder may be out of reach, as an iterator is. Writes through it are still led to the Tensor.
A read through it would give old values, so the array holds NaNs for as long as it has moved.

When the transform ends, the array gets the Tensor's values. Its holders get it back once nobody can
ask for a gradient of what they hold: when the tape is dropped, or the package is used without it.
"""

from __future__ import annotations

import ctypes
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from tape.backends import HOST, backend_of
from tape.core import recording
from tape.core.modes.symbols import Symbol
from tape.core.mutation.window import Window
from tape.core.table import ops
from tape.core.tensor import Tensor, current, wrap
from tape.ops.dispatch import tensors_in
from tape.state.records import DictSlot, ListSlot, Members, Slot
from tape.state.snapshot import Snapshot

_MOST_SLOTS = 20_000
"""How far the search goes. What a running function can write to is seldom far from it."""


@dataclass(slots=True)
class _Move:
    arrays: list[Any]
    """The array that owns the memory, and then those of its views that have been found."""
    tensors: list[Tensor]
    """What stands for each of them."""
    before: Any
    """The values that it had, which it keeps if the Tensor's are traced or batched."""
    holders: list[Slot] = field(default_factory=list)

    def tensor_for(self, x: Any) -> Any:
        """`x` itself, unless it shows this memory."""
        owner: Any = self.arrays[0]
        if type(x) is not np.ndarray or not (x is owner or x.base is owner):
            return x
        if (k := next((k for k, known in enumerate(self.arrays) if known is x), None)) is not None:
            return self.tensors[k]
        if not _has_same_elements(x, owner):
            return x
        self.arrays.append(x)
        self.tensors.append(self.view_like(x))
        return self.tensors[-1]

    def view_like(self, x: Any) -> Tensor:
        window, part = Window.between(x, self.arrays[0])
        view: Tensor = ops.strided(self.tensors[0], window=window)
        return view if part is None else getattr(view, part)

    def is_complete(self) -> bool:
        """Whether only our list, the views and `getrefcount`'s argument hold the arrays."""
        arrays = self.arrays
        views = [len(arrays) - 1, *[0] * (len(arrays) - 1)]
        return all(sys.getrefcount(arrays[k]) <= 2 + n for k, n in enumerate(views))


_MOVES: dict[int, _Move] = {}
"""By the id of the array that owns the memory."""

_is_recording = False


def is_movable(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "fc"


def has_moved(x: Any) -> bool:
    return type(x) is np.ndarray and id(x if x.base is None else x.base) in _MOVES


def destination(box: list[Any], value: Any) -> Any:
    """What to write `value` to, in the place of the array in `box`, which then holds that.

    The caller keeps no other reference to the array, so that the search can tell when it is done.
    """
    if not is_movable(box[0]) or not recording.is_active():
        return box[0]
    if has_moved(box[0]):
        move = _MOVES[id(box[0] if box[0].base is None else box[0].base)]
        box[0] = move.tensors[0] if box[0].base is None else move.view_like(box[0])
    elif any(map(needs_tensor, tensors_in(value))) and _can_move(box[0]):
        _move(box)
    return box[0]


def needs_tensor(x: Tensor) -> bool:
    """Whether `x` is more than its value: tracked, traced, batched, or on a device."""
    return not HOST.owns(current(x)) or recording.is_tracked(x)


def _can_move(x: Any) -> bool:
    owner = x if x.base is None else x.base
    if type(owner) is not np.ndarray or not (owner.flags.owndata and x.flags.writeable):
        return False
    if is_in_rolled_loop():  # The write fails, so the loop is unrolled.
        return False
    return owner.flags.writeable and _has_same_elements(x, owner)


def _has_same_elements(view: Any, owner: Any) -> bool:
    """Whether it shows them whole, or their real or imaginary parts, and not their bits."""
    return view.dtype in (owner.dtype, owner.real.dtype)


def is_in_rolled_loop() -> bool:
    return hasattr(recording.frame().trace, "python_operator")


def _move(box: list[Any]) -> None:
    arrays = [box[0] if box[0].base is None else box[0].base]
    before = arrays[0].copy("K")
    move = _Move(arrays, [wrap(before)], before)
    box[0] = move.tensor_for(box[0])
    frames = list(_running_frames())
    local = _replace_in(_variables_of(frames[0]), move)
    if move.is_complete() and all(map(_is_private, local)):
        return  # It was a temporary of the running function, and dies here.
    move.holders += local
    for frame in frames[1:]:
        if not move.is_complete():
            move.holders += _replace_in(_variables_of(frame), move)
    if not move.is_complete():
        _search(frames, move)
    _MOVES[id(arrays[0])] = move
    arrays[0][...] = np.nan


def _running_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith("tape."):
            yield frame
        frame = frame.f_back


class _Local(Slot):
    """A variable of a running function."""

    __slots__ = ()

    def __init__(self, frame: FrameType, name: str) -> None:
        super().__init__(frame, name, name, lambda: frame.f_locals[name])

    def write(self, value: Any) -> None:
        self.owner.f_locals[self.key] = value
        if sys.version_info < (3, 13):  # `f_locals` is only a copy
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.owner), ctypes.c_int(0))


def _variables_of(frame: FrameType) -> list[Slot]:
    found = frame.f_locals.items()
    return [_Local(frame, name) for name, x in list(found) if type(x) in (np.ndarray, tuple)]


def _is_private(slot: Slot) -> bool:
    code = slot.owner.f_code
    is_shared = slot.key in code.co_freevars or slot.key in code.co_cellvars
    return bool(code.co_flags & inspect.CO_OPTIMIZED) and not is_shared


def _replace_in(slots: list[Slot], move: _Move) -> list[Slot]:
    """Those of the slots that held the array."""
    return [slot for slot in slots if _exchange(slot, move.tensor_for)]


def _exchange(slot: Slot, replacement: Callable[[Any], Any]) -> bool:
    old = slot.read()
    if (new := _replaced(old, replacement)) is old:
        return False
    slot.write(new)
    slot.value = None  # It would count as a holder.
    return True


def _replaced(x: Any, replacement: Callable[[Any], Any]) -> Any:
    if not (type(x) is tuple or (isinstance(x, tuple) and hasattr(x, "_make"))):
        return replacement(x)
    items = [_replaced(item, replacement) for item in x]
    return (
        x if all(a is b for a, b in zip(x, items, strict=True)) else tuple.__new__(type(x), items)
    )


class _SearchEnded(Exception):  # noqa: N818 (it is no error)
    pass


def _search(frames: list[FrameType], move: _Move) -> None:
    count = 0

    def visit(slot: Slot) -> Any:
        nonlocal count
        count += 1
        if type(slot) is not Slot and _exchange(slot, move.tensor_for):  # A Slot cannot be written.
            move.holders.append(slot)
            if move.is_complete():
                raise _SearchEnded
        if count > _MOST_SLOTS:
            raise _SearchEnded
        return slot.read()

    snapshot = Snapshot(lazy=True, array=None, variables=False, replace=visit)
    with suppress(_SearchEnded):
        snapshot.add_all_attributes()
        snapshot.add([x for f in frames for x in (*f.f_locals.values(), f.f_globals)])
    for record in snapshot.contents:  # A long list has no slots.
        if type(record) is Members and record.base is list:
            move.holders += _replace_in(_items_of(record.owner), move)


def _items_of(items: list[Any]) -> list[Slot]:
    return [ListSlot(items, k, "") for k, x in enumerate(items) if type(x) is np.ndarray]


def resume(transform: Any) -> None:
    """A transform begins, and no other is under way. It may be a tape that is entered again."""
    global _is_recording
    tag = getattr(transform, "tag", None)
    if any(tag in move.tensors[0]._tags for move in _MOVES.values()):
        for move in _MOVES.values():
            move.arrays[0][...] = np.nan
    else:
        settle()
    _is_recording = True


def end(transform: Any, is_last: bool) -> None:
    """A transform has ended. If it `is_last`, no other is under way."""
    global _is_recording
    _is_recording = not is_last
    if not _MOVES:
        return
    if not isinstance(transform, recording.Recorder):  # Its Tensors have no values from now on.
        data = {key: move.tensors[0]._array for key, move in _MOVES.items()}
        _settle([key for key in data if getattr(data[key], "backend", None) is transform])
    if is_last:
        running = set(_running_frames())
        for move in _MOVES.values():
            _copy_back(move)
            # A frame that has ended would keep its callers alive, and the transform with them.
            move.holders = [s for s in move.holders if type(s) is not _Local or s.owner in running]
        weakref.finalize(transform, settle)


def settle() -> None:
    """Give the arrays back to their holders, unless a transform is under way."""
    if not _is_recording:
        _settle(list(_MOVES))


def _copy_back(move: _Move) -> None:
    data = move.tensors[0]._array
    is_known = not (hasattr(data, "batch") or isinstance(data, Symbol))
    move.arrays[0][...] = backend_of(data).to_host(data) if is_known else move.before


def _settle(keys: list[int]) -> None:
    moves = [_MOVES.pop(key) for key in keys]
    # Code may have swapped two buffers, so any of the holders may have any of the Tensors.
    arrays = {id(t): x for move in moves for t, x in zip(move.tensors, move.arrays, strict=True)}
    for move in moves:
        _copy_back(move)
        for slot in [*move.holders, *_neighbours(move.holders)]:
            _exchange(slot, lambda x: arrays.get(id(x), x))


def _neighbours(holders: list[Slot]) -> Iterator[Slot]:
    """The other attributes of the same objects, and items of the same dicts, that hold Tensors."""
    for owner in {
        id(slot.owner): slot.owner for slot in holders if type(slot) is DictSlot
    }.values():
        yield from [DictSlot(owner, key, "") for key, x in dict.items(owner) if type(x) is Tensor]
