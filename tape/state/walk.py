"""Where the names that code uses meet the objects that it can reach.

Note [Reachable state]
Code gets at state through names: its globals, its cells and the attributes that it mentions. So a
snapshot holds a set of objects and a set of attribute names, and records each slot where the two
meet. The values of those slots are further objects, and their functions bring further names.
Containers count whole, and so do objects whose attributes are read by a library or by computed
names. The walk never runs the user's code, not even a property.

A snapshot can grow. If code is added just before it first runs, each slot is still recorded before
anything can write to it, because nothing that ran earlier had a name for it.

Two things are left out on purpose: a global or closed-over list that code only appends to, which is
a log, and the items of a dict that code only subscripts with other constant keys.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import (
    CodeType,
    FunctionType,
    ModuleType,
)
from typing import Any

from tape.state import libraries
from tape.state.bytecode import ANY, APPEND, NOTHING, WHOLE, Access, edited_names, uses_of
from tape.state.libraries import ATOMS, is_library
from tape.state.records import (
    MISSING,
    Absent,
    ClassSlot,
    DictSlot,
    Length,
    Members,
    MemberSlot,
    Record,
    Slot,
)

MOST_OBJECTS = 200_000

_READ_FIELDS = frozenset({"asdict", "astuple", "fields", "replace"})
_READ_EVERY_ATTRIBUTE = ("copy", "pickle", "_pickle", "inspect")


class Walk:
    """The bookkeeping of a walk. `Snapshot` says what to do with each kind of object."""

    def __init__(self, lazy: bool, replace: Callable[[Slot], Any] | None) -> None:
        self.slots: list[Slot] = []
        """Every cell, global, attribute, dict item and list item, with the value that it had."""
        self.contents: list[Record] = []
        """What no slot covers: the keys of dicts, lengths, and the elements of arrays."""
        self.objects: dict[int, Any] = {}
        self.generators: list[Any] = []
        self.unknown: list[str] = []
        """Descriptions of what was reached and cannot be recorded, such as an iterator."""
        self.is_complete = True
        """False if the walk ran out of budget."""
        self.names: set[str] = set()
        self.assigned: set[str] = set()
        self.tests_identity = False
        self.uses_entropy = False
        """Whether code has drawn from the operating system, as an unseeded generator does."""
        self._lazy, self._replace = lazy, replace
        self._attributes: dict[str, Access] = {"shape": WHOLE, "dtype": WHOLE}
        self._any_attribute = self._all_fields = False
        self._spaces: list[Space] = []
        self._followed: dict[tuple[int, Any], Any] = {}
        self._logs: dict[int, Length] = {}
        self.codes: dict[tuple[CodeType, int], tuple[CodeType, dict[str, Any]]] = {}
        """The code that has been read, with its globals."""
        self._places: set[tuple[str, int]] = set()  # of the code whose cells are accounted for
        self._work: deque[tuple[Any, str]] = deque()

    def _visit(self, x: Any, name: str) -> None:
        raise NotImplementedError

    def edited(self) -> set[int]:
        """The ids of the containers and arrays that the code's text shows it to edit in place."""
        names = {name for code, _ in self.codes for name in edited_names(code)}
        ids = {id(s.value) for s in self.slots if type(s.key) is str and s.key in names}
        for slot in self.slots:  # A container's slots come after the slot that holds it.
            if id(slot.owner) in ids:
                ids.add(id(slot.value))
        return ids

    def _walk(self) -> None:
        work, objects = self._work, self.objects
        while work:
            if len(objects) + len(self.slots) > MOST_OBJECTS:
                self.is_complete = False
                work.clear()
                return
            x, name = work.popleft()
            if type(x) not in ATOMS and id(x) not in objects and x is not MISSING:
                objects[id(x)] = x
                self._visit(x, name)

    def _follow(
        self, kind: Any, owner: Any, key: Any, name: str, access: Access, *rest: Any
    ) -> None:
        """Record a slot if it is new, and go on to as much of its value as is used."""
        if (identity := (id(owner), key)) not in self._followed:
            self.slots.append(slot := kind(owner, key, name, *rest))
            self._followed[identity] = self._replace(slot) if self._replace else slot.value
        value = self._followed[identity]
        if not access or type(value) in ATOMS:
            return
        if type(value) is list and access == {APPEND}:
            if id(value) not in self._logs:  # Other code may yet turn out to read it.
                self._logs[id(value)] = Length(value, name, list)
        elif type(value) is dict and ANY not in access and APPEND not in access:
            for item in access:
                self._follow(DictSlot, value, item, f"{name}[{item!r}]", WHOLE)
        else:
            self._work.append((value, name))

    def _read(self, code: CodeType, scope: dict[str, Any]) -> None:
        if (code, id(scope)) in self.codes:
            return
        self.codes[code, id(scope)] = code, scope
        uses = uses_of(code)
        self._places.update(map(place_of, uses.codes))
        self.names.update(uses.globals, uses.attributes)
        self.assigned |= uses.assigned
        self.tests_identity |= uses.tests_identity
        named = {name: WHOLE for name in scope if name[:2] != "__"} if uses.any_global else {}
        for name, access in (uses.globals | named).items():
            self._follow(DictSlot, scope, name, name, access)
            if name in ("open", "input") and name not in scope:
                self.unknown.append(f"the function `{name}`")
        for module, dots in uses.imports:
            with suppress(ImportError):
                self._import(
                    importlib.util.resolve_name("." * dots + module, scope.get("__package__"))
                )
        self._name(uses.attributes)
        if not self._lazy and not _READ_FIELDS.isdisjoint(self.names):
            self._open_all_fields()
        if uses.any_attribute:
            self._open_all()

    def _import(self, module: str) -> None:
        for name in {module, module.partition(".")[0]}:
            if is_library(name):
                self._work.append((sys.modules.get(name), name))
            else:
                self._follow(Slot, sys.modules, name, name, WHOLE, partial(sys.modules.get, name))

    def _name(self, attributes: Mapping[str, Access]) -> None:
        known = self._attributes
        new = {
            name: access | known.get(name, NOTHING)
            for name, access in attributes.items()
            if name not in known or not access <= known[name]
        }
        known |= new
        for space in self._spaces if new else ():
            self._look_up(space, new)

    def _open_all(self) -> None:
        if not self._any_attribute:
            self._any_attribute = True
            for space in self._spaces:
                self._open(space)

    def _open_all_fields(self) -> None:
        if not self._all_fields:
            self._all_fields = True
            for space in self._spaces:
                self._open_fields(space)

    # Objects with attributes.

    def _add_space(self, space: Space, whole: bool = False) -> None:
        self._spaces.append(space)
        if not whole and not space.is_library_module:
            self.contents.append(space.absent)
        if whole or self._any_attribute:
            self._open(space)
        self._look_up(space, self._attributes)
        if self._all_fields:
            self._open_fields(space)

    def _open_fields(self, space: Space) -> None:
        self._look_up(
            space, dict.fromkeys(getattr(type(space.x), "__dataclass_fields__", ()), WHOLE)
        )

    def _open(self, space: Space) -> None:
        """Take in all the attributes of an object."""
        if space.is_library_module:
            return
        names = [*space.members, *space.items]
        if isinstance(space.x, type | ModuleType):
            names = [name for name in names if name[:2] != "__"]
        if type(space.items) is dict:
            self.contents.append(Members(space.items, space.name, dict))
        self._look_up(space, dict.fromkeys(names, WHOLE))

    def _look_up(self, space: Space, names: Mapping[str, Access]) -> None:
        x, items = space.x, space.items
        for key, access in names.items():
            if key in space.members:
                name = f"{space.name}.{key}"
                self._follow(MemberSlot, x, key, name, access, space.members[key])
            elif key not in items:
                space.absent.names.add(key)
            elif key in space.absent.names and not space.is_library_module:
                continue  # It has appeared since, which is a change.
            elif space.is_library_module:
                self._look_in_library(items, key, f"{space.name}.{key}")
            elif isinstance(x, type):
                self._follow(ClassSlot, x, key, f"{space.name}.{key}", access)
            else:
                self._follow(DictSlot, items, key, f"{space.name}.{key}", access)

    def _look_in_library(self, items: Any, key: str, name: str) -> None:
        """What a library offers is constant, except for a few doors to state."""
        value = items[key]
        if (id(items), key) not in self._followed:
            self._followed[id(items), key] = value
            self.slots.append(DictSlot(items, key, name))
        if value is os.environ or value is os.getenv:
            self._work.append((os.environ, "os.environ"))
        elif (
            value is sys.argv
            or issubclass(type(value), ModuleType)
            or items["__name__"].endswith(("random", "datetime"))
        ):
            self._work.append((value, name))
        else:
            self._check_function(value, name)

    def _check_function(self, function: Any, name: str) -> None:
        if libraries.reads_outside_world(function):
            self.unknown.append(f"the function `{name}`")
        elif type(function) is FunctionType and function.__module__ in _READ_EVERY_ATTRIBUTE:
            self._open_all()


class Space:
    """The attributes of one object: those in a dict, and those in `__slots__`."""

    __slots__ = ("absent", "is_library_module", "items", "members", "name", "x")

    def __init__(self, x: Any, items: Mapping[str, Any], name: str) -> None:
        self.x, self.items, self.name = x, items, name
        self.members: dict[str, Any] = {}
        self.is_library_module = False
        self.absent = Absent(x if isinstance(x, type) else items, items, name)


def place_of(code: CodeType) -> tuple[str, int]:
    return code.co_filename, code.co_firstlineno
