"""Remembered pieces of state. Each can say whether it has changed, and put itself back."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tape.backends.host.lines import digest
from tape.core.mutation.storage import base_of
from tape.core.tensor import Tensor
from tape.state.libraries import exact, foreign_parts, is_value

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "nothing"})()
"""The value of a name that is not bound."""

_ABSENCE = (AttributeError, LookupError, ValueError)


class Record:
    """`owner` is the object that holds the state, and `name` is how code would spell it."""

    __slots__ = ("name", "owner")

    owner: Any
    name: str

    def holds(self) -> bool:
        raise NotImplementedError

    def restore(self) -> None:
        """Undo a change, where that can be done."""

    def present(self) -> list[Record]:
        """New records of the same state as it is now, to be restored in this order."""
        raise NotImplementedError


class Slot(Record):
    """A place that refers to one value: a cell, a global, an attribute or an item.

    `fetch` is the fastest way to read it, which may raise if it is empty. `read` never does.
    """

    __slots__ = ("fetch", "key", "value")

    def __init__(self, owner: Any, key: Any, name: str, fetch: Callable[[], Any]) -> None:
        self.owner, self.key, self.name, self.fetch = owner, key, name, fetch
        self.value = self.read()

    def read(self) -> Any:
        try:
            return self.fetch()
        except _ABSENCE:
            return MISSING

    def write(self, value: Any) -> None:
        """Bind it, or unbind it if the value is MISSING. A plain Slot can only be read."""

    def holds(self) -> bool:
        now = self.read()
        return now is self.value or are_equal_values(now, self.value)

    def restore(self) -> None:
        if self.read() is not self.value:
            self.write(self.value)

    def present(self) -> list[Record]:
        slot = copy.copy(self)
        slot.value = self.read()
        return [slot]


def are_equal_values(a: Any, b: Any) -> bool:
    return type(a) is type(b) and is_value(a) and is_value(b) and bool(exact(a) == exact(b))


class DictSlot(Slot):
    """An item of a dict. Globals, and the attributes of most objects, are such items."""

    __slots__ = ()

    def __init__(self, owner: dict[Any, Any], key: Any, name: str) -> None:
        super().__init__(owner, key, name, partial(dict.get, owner, key, MISSING))

    def write(self, value: Any) -> None:
        kind: Any = next(c for c in type(self.owner).__mro__ if c.__name__ in _DICTS)
        if value is not MISSING:
            kind.__setitem__(self.owner, self.key, value)
        elif self.key in self.owner:
            kind.__delitem__(self.owner, self.key)


_DICTS = ("dict", "OrderedDict")  # A subclass may have its own `__setitem__`, which must not run.


class ListSlot(Slot):
    __slots__ = ()

    def __init__(self, owner: list[Any], key: int, name: str) -> None:
        super().__init__(owner, key, name, partial(list.__getitem__, owner, key))

    def write(self, value: Any) -> None:
        if value is not MISSING and self.key < len(self.owner):  # `Length` adds and removes items.
            list.__setitem__(self.owner, self.key, value)


class ClassSlot(Slot):
    __slots__ = ()

    def __init__(self, owner: type, key: str, name: str) -> None:
        super().__init__(owner, key, name, partial(vars(owner).get, key, MISSING))

    def write(self, value: Any) -> None:
        if value is MISSING:
            type.__delattr__(self.owner, self.key)
        else:
            type.__setattr__(self.owner, self.key, value)


class MemberSlot(Slot):
    """One of an object's `__slots__`, a cell's contents, or a function's defaults."""

    __slots__ = ("member",)

    def __init__(self, owner: Any, key: str, name: str, member: Any) -> None:
        self.member = member
        super().__init__(owner, key, name, partial(member.__get__, owner))

    def write(self, value: Any) -> None:
        if value is MISSING:
            self.member.__delete__(self.owner)
        else:
            self.member.__set__(self.owner, value)


class Absent(Record):
    """Names that code uses and that an object lacks. One that appears would change a lookup."""

    __slots__ = ("keys", "names")

    def __init__(self, owner: Any, space: Mapping[str, Any], name: str) -> None:
        self.owner, self.name, self.keys = owner, name, space.keys()
        self.names: set[str] = set()

    def holds(self) -> bool:
        return self.keys.isdisjoint(self.names)

    def appeared(self) -> list[Slot]:
        """A slot for each of the names that is now bound."""
        kind: Any = ClassSlot if isinstance(self.owner, type) else DictSlot
        slots = [kind(self.owner, key, f"{self.name}.{key}") for key in self.keys & self.names]
        for slot in slots:
            slot.value = MISSING
        return slots


class Members(Record):
    """The members of a list, set or deque, or the keys of a dict, in order."""

    __slots__ = ("base", "members")

    def __init__(self, owner: Any, name: str, base: Any) -> None:
        """`base` is the built-in class, since a subclass may iterate in a way of its own."""
        self.owner, self.name, self.base = owner, name, base
        self.members = list(base.__iter__(owner))

    def holds(self) -> bool:
        now, then = list(self.base.__iter__(self.owner)), self.members
        return len(now) == len(then) and (
            all(map(operator.is_, now, then))
            or all(a is b or are_equal_values(a, b) for a, b in zip(now, then, strict=True))
        )

    def has_only_grown(self) -> bool:
        """Whether it is a list or a dict that has new members after all its old ones."""
        if not isinstance(self.owner, list | dict):
            return False
        now = list(self.base.__iter__(self.owner))
        return len(now) > len(self.members) and all(map(operator.is_, now, self.members))

    def restore(self) -> None:
        owner, base = self.owner, self.base
        if isinstance(owner, dict):  # The slots put the values back.
            items = [(key, dict.get(owner, key)) for key in self.members]
            base.clear(owner)
            for key, value in items:
                base.__setitem__(owner, key, value)
        else:
            base.clear(owner)
            (base.update if base is set else base.extend)(owner, self.members)

    def present(self) -> list[Record]:
        members = Members(self.owner, self.name, self.base)
        keys = members.members if isinstance(self.owner, dict) else []
        return [members, *[DictSlot(self.owner, key, self.name) for key in keys]]


class Length(Members):
    """The length of a list whose items have slots of their own."""

    __slots__ = ()

    def holds(self) -> bool:
        return list.__len__(self.owner) == len(self.members)


class Elements(Record):
    """The elements of a NumPy array, bit for bit."""

    __slots__ = ("bytes", "layout", "objects")

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.layout = owner.shape, owner.strides, owner.dtype
        self.bytes = np.ndarray.tobytes(owner, "A")
        # The bytes of an object array are addresses, so its objects must stay alive.
        self.objects = np.array(owner) if owner.dtype.hasobject else None

    def holds(self) -> bool:
        array = self.owner
        if (array.shape, array.strides, array.dtype) != self.layout:
            return False
        if len(self.bytes) > 4096 and array.flags.forc and array.dtype.kind in "biufc":
            return self.bytes.startswith(array if array.flags.c_contiguous else array.T)  # no copy
        return np.ndarray.tobytes(array, "A") == self.bytes

    def restore(self) -> None:
        array, (shape, _, dtype) = np.asarray(self.owner), self.layout
        if array.flags.writeable and (array.shape, array.dtype) == (shape, dtype):
            then = self.objects
            if then is None:
                then = np.frombuffer(self.bytes, dtype).reshape(
                    shape, order="F" if array.flags.fnc else "C"
                )
            array[...] = then

    def present(self) -> list[Record]:
        return [Elements(self.owner, self.name)]


class Digest(Record):
    """The elements of an array as a checksum, where a copy would cost too much memory."""

    __slots__ = ("digest",)

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name, self.digest = owner, name, _digest(owner)

    def holds(self) -> bool:
        return _digest(self.owner) == self.digest


def _digest(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, digest(np.asarray(array).ravel("K"))


class ForeignElements(Record):
    """The elements of another library's array, table or buffer."""

    __slots__ = ("copy", "parts")

    def __init__(self, owner: Any, name: str, parts: list[Any]) -> None:
        self.owner, self.name, self.parts = owner, name, _comparable(parts)
        self.copy = owner.copy() if hasattr(owner, "iloc") else None

    def holds(self) -> bool:
        return _comparable(foreign_parts(self.owner) or []) == self.parts

    def restore(self) -> None:
        with suppress(TypeError, ValueError):  # Its size has changed too.
            if self.copy is not None:
                self.owner.iloc[:] = self.copy
            elif parts := foreign_parts(self.owner):
                shape, dtype, data = self.parts[-1]
                parts[-1][...] = np.frombuffer(data, dtype).reshape(shape)


def _comparable(parts: list[Any]) -> list[Any]:
    return [(x.shape, x.dtype, x.tobytes()) if type(x) is np.ndarray else x for x in parts]


class Version(Record):
    """The value of a Tensor. Every write is counted, so its elements need not be compared."""

    __slots__ = ("version",)

    def __init__(self, owner: Tensor, name: str) -> None:
        self.owner, self.name, self.version = owner, name, _version(owner)

    def holds(self) -> bool:
        return _version(self.owner) == self.version


def _version(x: Tensor) -> tuple[Any, ...]:
    base = base_of(x)
    storage: Any = base._storage
    if storage is None:
        return x.shape, 1
    if storage.is_exported and type(base._array) is np.ndarray:
        return _digest(base._array)  # Another library may write to it unseen.
    return x.shape, storage.version
