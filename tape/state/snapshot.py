"""All the state that some roots can reach, as it was. See Note [Reachable state]."""

from __future__ import annotations

import functools
import gc
import operator
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from tape._variable import Variable
from tape.core.modes.symbols import Symbol
from tape.core.mutation.storage import base_of
from tape.core.tensor import Tensor
from tape.state import libraries
from tape.state.bytecode import NOTHING, WHOLE, behind_detour, uses_of
from tape.state.libraries import ATOMS, is_library_class, is_library_scope
from tape.state.records import (
    Absent,
    ClassSlot,
    DictSlot,
    Elements,
    ForeignElements,
    Length,
    ListSlot,
    Members,
    MemberSlot,
    Record,
    Slot,
    Version,
)
from tape.state.walk import Space, Walk, place_of

_MOST_ITEM_SLOTS = 256
_CELL = vars(CellType)["cell_contents"]
_CONTAINERS = (OrderedDict, dict, list, set, deque, tuple, frozenset)
_RESULTS = (np.ndarray, Tensor, tuple, list, dict)
_PLAIN_BASES = ("builtins", "abc", "typing")
_HOUSEKEEPING = frozenset(
    f"__{name}__" for name in "new init post_init del repr str getstate setstate".split()
)
"""Special methods that tend to name every attribute, and that an existing object does not run."""
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    MethodWrapperType: ("__self__",),
    BuiltinFunctionType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
    slice: ("start", "stop", "step"),
}
_VIEWS: tuple[type, ...] = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))


class Snapshot(Walk):
    """The state that some roots can reach, as it was when it was first reached.

    Args:
        roots: Functions and other objects.
        lazy: Read a function's code only when `add_code` is told that it runs.
        array: Makes the record of a NumPy array. None leaves the elements of all arrays out.
        variables: Whether a write to a Variable or to a traced Tensor counts as a change.
        replace: Sees each new slot, and returns the value to go on from. It may write that to it.
    """

    def __init__(
        self,
        roots: Iterable[Any] = (),
        *,
        lazy: bool = False,
        array: Callable[[Any, str], Record | None] | None = Elements,
        variables: bool = True,
        replace: Callable[[Slot], Any] | None = None,
    ) -> None:
        super().__init__(lazy, replace)
        self._array, self._variables = array, variables
        self.caches: list[tuple[Any, str]] = []
        """The functions under `functools.cache`, with their names."""
        self._unread: list[FunctionType] = []
        self.add(roots)

    def add(self, roots: Iterable[Any]) -> None:
        self._work += [(root, "") for root in roots]
        self._walk()

    def add_code(self, code: CodeType, scope: dict[str, Any]) -> None:
        """Take in what some code can reach, given its globals."""
        if code.co_freevars and place_of(code) not in self._places:
            # Only a library holds this function, in a registry for example. Its cells count too.
            found = gc.get_referrers(code)
            self._work += [(f, code.co_name) for f in found if type(f) is FunctionType]
        self._read(code, scope)
        self._walk()

    def add_all_code(self) -> None:
        """Stop being lazy: assume that every function that can be reached will run."""
        self._lazy = False
        while self._unread:
            function = self._unread.pop()
            self._read(behind_detour(function.__code__), function.__globals__)
        self._open_all_fields()
        self._walk()

    def add_fields(self, x: Any) -> None:
        """Take in all the fields of a dataclass, which a library is about to read."""
        if id(x) in self.objects:
            self._name(dict.fromkeys(getattr(type(x), "__dataclass_fields__", ()), WHOLE))
            self._walk()

    def add_all_attributes(self) -> None:
        """Assume that any attribute of any object may be read."""
        self._open_all()
        self._walk()

    def freeze(self) -> None:
        """Take in the results that `functools.cache` now holds, and end the walk."""
        self._replace = None
        for cache, name in self.caches:
            self._work += [(x, f"{name}(...)") for x in cached_results(cache)]
        self._walk()
        self._followed, self._spaces, self._unread = {}, [], []

    def has_reached(self, x: Any) -> bool:
        return id(x) in self.objects or id(x) in self._logs

    def changed(self) -> list[Record]:
        """The records that no longer hold. A name that has appeared has a Slot among them."""
        found: list[Record] = []
        for record in [*self.contents, *self.slots]:
            if not record.holds():
                found += record.appeared() if isinstance(record, Absent) else [record]
        return found

    def restore(self, records: Iterable[Record] | None = None) -> None:
        """Put back these records, or all that have changed."""
        for record in self.changed() if records is None else records:
            record.restore()
            if isinstance(record, Members) and isinstance(record.owner, dict):
                for slot in self.slots:
                    if slot.owner is record.owner:
                        slot.restore()

    # Each kind of object.

    def _visit(self, x: Any, name: str) -> None:
        kind = type(x)
        if self._lazy and libraries.runs_threads(x):
            self.add_all_code()  # Code that runs in another thread is not announced.
        if kind is FunctionType:
            self._visit_function(x, name)
        elif issubclass(kind, Tensor):
            self._visit_tensor(x, name)
        elif issubclass(kind, type):
            self._visit_class(x, constructs=bool(name))
        elif issubclass(kind, ModuleType):
            self._visit_module(x, name)
        elif kind in _WRAPPERS:
            if kind is BuiltinFunctionType:
                self._check_function(x, name)
            if not isinstance(getattr(x, "__self__", None), ModuleType):
                for part in _WRAPPERS[kind]:
                    self._work.append((getattr(x, part), "self" if part == "__self__" else name))
        elif kind in _VIEWS:
            self._work += [(part, name) for part in gc.get_referents(x)]
        elif kind is weakref.ref or kind is ContextVar:
            self._follow(Slot, x, "target", name, WHOLE, x if kind is weakref.ref else x.get)
        elif libraries.is_generator(x):
            self.generators.append(x)
        elif libraries.is_value(x):
            pass
        elif kind is functools._lru_cache_wrapper:
            self.caches.append((x, name))
            self._work.append((x.__wrapped__, name))
        elif kind is operator.attrgetter or kind is operator.methodcaller:
            self._open_all()
        elif libraries.is_stateless(x):
            self._work.append((_own_dict(x).get("__wrapped__"), name))
        else:
            self._visit_instance(x, name or kind.__name__)

    def _visit_function(self, f: FunctionType, name: str) -> None:
        code, is_users = behind_detour(f.__code__), not is_library_scope(f.__globals__)
        cells = uses_of(code).cells if is_users else {}
        for key, cell in zip(code.co_freevars, f.__closure__ or (), strict=True):
            self._follow(_cell_slot, cell, key, key, cells.get(key, WHOLE))
        if not is_users:
            self._check_function(f, name)
            return
        name = name or f.__name__
        self._places.add(place_of(code))
        for key in ("__code__", "__defaults__", "__kwdefaults__"):
            if key == "__code__" and code is not f.__code__:  # Its detour comes and goes.
                fetch = lambda: behind_detour(f.__code__)  # noqa: E731
                self._follow(Slot, f, key, f"{name}.{key}", NOTHING, fetch)
            elif (value := getattr(f, key)) is not None:
                access = NOTHING if value is code else WHOLE
                self._follow(MemberSlot, f, key, f"{name}.{key}", access, vars(FunctionType)[key])
        self._add_space(Space(f, vars(f), name))
        if not self._lazy:
            self._read(code, f.__globals__)
        elif f.__name__ not in _HOUSEKEEPING:
            self._unread.append(f)

    def _visit_tensor(self, x: Any, name: str) -> None:
        # A Variable is told by its type, because a trace notes any look at its storage.
        if self._variables or not (
            type(x) is Variable or type(base_of(x)) is Variable or isinstance(x._array, Symbol)
        ):
            self.contents.append(Version(x, name))

    def _visit_class(self, kind: type, constructs: bool) -> None:
        """`constructs` says that code names the class itself, and so may make instances."""
        if kind.__module__ == "datetime" and not self.names.isdisjoint({"now", "today", "utcnow"}):
            self.unknown.append("the clock")
        if not is_library_class(metaclass := type(kind)):
            self._work.append((metaclass, ""))
        for base in kind.__mro__:
            if is_library_class(base):
                continue
            special = [
                key
                for key, member in vars(base).items()
                if key[:2] == "__" and type(member) in (FunctionType, staticmethod, classmethod)
                if not key.startswith("__annotate")  # since Python 3.14; it only gives type hints
            ]
            for key in special:
                if constructs or self._lazy or key not in _HOUSEKEEPING:
                    self._follow(ClassSlot, base, key, f"{base.__name__}.{key}", WHOLE)
                member = vars(base)[key]
                if constructs and self._lazy and key in _HOUSEKEEPING:
                    self._unread.append(getattr(member, "__func__", member))
            if (id(base), None) not in self._followed:
                self._followed[id(base), None] = base
                self._add_space(Space(base, vars(base), base.__name__))

    def _visit_module(self, module: ModuleType, name: str) -> None:
        space = Space(module, vars(module), name)
        space.is_library_module = is_library_scope(vars(module))
        if space.items.get("__name__") == "cupy.random":
            self.unknown.append(f"`{name}`")
        if not space.is_library_module and "__getattr__" in space.items:
            self._work.append((space.items["__getattr__"], name))
        self._add_space(space)

    def _visit_instance(self, x: Any, name: str) -> None:
        kind = type(x)
        if base := next((c for c in _CONTAINERS if issubclass(kind, c)), None):
            self._visit_container(x, name, base)
            if kind is base:
                return
        elif issubclass(kind, np.ndarray):
            if self._array and (record := self._array(x, name)):
                self.contents.append(record)
            if x.dtype == object:
                self._work += [(item, f"{name}[...]") for item in np.asarray(x).flat]
            if kind is np.ndarray or kind is np.memmap:
                return
        elif generator := _bit_generator(x):
            self._work.append((generator, name))
            if libraries.is_legacy_generator(x):
                self.generators.append(x)
            return
        elif (parts := libraries.foreign_parts(x)) is not None:
            if self._array:
                self.contents.append(ForeignElements(x, name, parts))
            return
        elif kind.__module__ in ("queue", "multiprocessing.queues") or (
            kind is not SimpleNamespace and libraries.has_hidden_state(kind)
        ):
            self.unknown.append(f"`{name}` (of type {kind.__name__})")
            return
        if not is_library_class(kind):
            self._follow(Slot, x, "__class__", name, NOTHING, partial(type, x))
            if (id(kind), None) not in self._followed:
                self._visit_class(kind, constructs=False)
        space = Space(x, _own_dict(x), name)
        space.members = libraries.slots_of(kind)
        if kind.__dictoffset__ and not is_library_class(kind):
            fetch = partial(object.__getattribute__, x, "__dict__")
            self._follow(Slot, x, "__dict__", f"{name}.__dict__", NOTHING, fetch)
        read_by_library = any(
            is_library_class(c) and c.__module__ not in _PLAIN_BASES for c in kind.__mro__
        )
        self._add_space(space, whole=read_by_library)

    def _visit_container(self, x: Any, name: str, base: Any) -> None:
        if base is list:
            record = self._logs.get(id(x)) or Length(x, name, list)
            if len(record.members) <= _MOST_ITEM_SLOTS and record.holds():
                self.contents.append(record)
                for index in range(len(record.members)):
                    self._follow(ListSlot, x, index, f"{name}[{index}]", WHOLE)
                return
            self.contents.append(whole := Members(x, name, list))
            items = whole.members = record.members
        elif base is tuple or base is frozenset:
            items = list(base.__iter__(x))
        else:
            self.contents.append(whole := Members(x, name, base))
            items = whole.members
            if isinstance(x, dict):
                for key in items:
                    label = repr(key) if type(key) in ATOMS else "..."
                    self._follow(DictSlot, x, key, f"{name}[{label}]", WHOLE)
            if isinstance(x, defaultdict):
                member = vars(defaultdict)["default_factory"]
                self._follow(MemberSlot, x, member, f"{name}.default_factory", WHOLE, member)
        self._work += [(v, f"{name}[{k}]") for k, v in enumerate(items) if type(v) not in ATOMS]


def cached_results(cache: Any) -> list[Any]:
    """The arrays and containers that a function under `functools.cache` holds."""
    held = [x.values() if type(x) is dict else [x] for x in gc.get_referents(cache)]
    return [x for results in held for x in results if issubclass(type(x), _RESULTS)]


def _cell_slot(cell: CellType, key: str, name: str) -> Slot:
    return MemberSlot(cell, key, name, _CELL)


def _own_dict(x: Any) -> dict[str, Any]:
    try:
        return object.__getattribute__(x, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _bit_generator(x: Any) -> Any:
    module = sys.modules.get("numpy.random")
    if module and issubclass(type(x), (module.Generator, module.RandomState)):
        return x._bit_generator
    return None
