"""A call's arguments, split into a signature and the arrays that may differ under it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import BuiltinMethodType, MappingProxyType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tape._variable import Variable
from tape.backends import HOST, HOST_TYPES, Array, DeviceArray, device_owning
from tape.compiler.ir.graph import Untraceable
from tape.compiler.trace.layouts import dense_like, dense_order, laid_out
from tape.core import recording
from tape.core.checks import sharing
from tape.core.checks.unrecorded import check_unrecorded
from tape.core.containers import nest
from tape.core.containers.adapters import adapter_for, tensors_held
from tape.core.mutation.storage import is_dense
from tape.core.tensor import Tensor, current
from tape.state.libraries import exact, is_value

if TYPE_CHECKING:
    from tape.compiler.export.tracing import WithoutGuards
    from tape.compiler.trace.lifting import Lifting

_STATIC = frozenset({int, bool, str, type(None)})
_NUMERIC = frozenset(np.dtype(code).type for code in "?bhilqBHILQefdgFDG")
_DEEP = 64


class Counter(int):
    """An int that is an input, as floats are, because it is known to differ in every call."""


class Sources(NamedTuple):
    """What the tapes outside a call track."""

    leaves: tuple[bool, ...]
    variables: Callable[[Variable], bool]


class Arguments:
    """`leaves` are the inputs as they were given, and `arrays` their values, with no gaps."""

    dry_run = False
    """Whether the call must leave no trace, not even in a generator."""
    compiled_before = False
    """Whether it repeats a call that was compiled, and so must be too. See Note [Routes]."""
    objects: tuple[Any, ...] = ()
    """The arguments that are neither inputs nor plain values, from which state can be reached."""
    has_derived = False
    """Whether some of `objects` are containers that count by their contents. Another call may bring
    equal ones, so nothing can be lifted out of them."""
    is_guarded = True
    """Whether a trace should follow the Python state that it reads."""
    lifting: Lifting | None = None
    """Given if a trace may make inputs of closed-over values. See Note [Lifting]."""
    lifted: Arguments | None = None
    """Those values, for the trace that is about to run."""
    sources: Sources | None = None
    unrolled: Mapping[Any, str] = MappingProxyType({})
    """By their sites, the loops that cannot be rolled for this call, and why."""
    merges_branches = False
    """Whether branches on values outside loops are compiled whole, and not guarded."""
    without_guards: WithoutGuards | None = None
    """Given if the trace must hold for every input, as an export's must."""
    variables: Mapping[int, Array] = MappingProxyType({})
    """By id, values that stand in for those of Variables."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.leaves: list[Any] = []
        self.arrays: list[Array] = []
        self.has_tensors = False
        parts: list[Any] = []
        self._read(args, parts, 0)
        if kwargs:
            parts.append(tuple(kwargs))
            self._read(kwargs.values(), parts, 0)
        self.signature = tuple(parts)

    def _read(self, values: Iterable[Any], parts: list[Any], depth: int) -> None:
        if depth == _DEEP:
            nest.leaves([self.args, self.kwargs])  # it says what is wrong with a cycle
        for value in values:
            kind = type(value)
            if kind is np.ndarray and value.dtype.type in _NUMERIC:
                self._add(value, value, parts)
            elif kind is float or kind is Counter or kind is complex:
                parts.append(kind)
                self.leaves.append(value)
                self.arrays.append(np.array(value))
            elif kind in _STATIC:
                parts += kind, value
            elif kind is list or kind is tuple:
                parts += kind, len(value)
                self._read(value, parts, depth + 1)
            elif kind is Variable:
                parts += kind, value._id
                self.has_tensors = True
            elif isinstance(value, Tensor):
                data = current(value)
                if value._tags:
                    check_unrecorded(value)
                if type(data) in HOST_TYPES:
                    self._add(value, data, parts)
                elif type(data) is DeviceArray:
                    self._add_on_device(value, data, parts)
                else:
                    raise Untraceable("an argument was made under a vmap or a trace that has ended")
                self.has_tensors = True
            elif kind is np.memmap or (kind in _NUMERIC and value.dtype.kind in "fc"):
                self._add(value, value, parts)
            elif not adapter_for(kind) and (children := nest.children(value)) is not None:
                parts += kind, tuple(map(self._key, children))
                if issubclass(kind, defaultdict):
                    parts.append(self._key(value.default_factory))
                self._read(children.values(), parts, depth + 1)
                if kind is not dict:
                    self.objects += (kind,)
                    for name, extra in getattr(value, "__dict__", {}).items():
                        if name not in children:
                            parts += name, self._frozen(extra, depth)
            elif hasattr(value, "shape") and (device := device_owning(value)):
                data = device.hold(value)
                in_order = not hasattr(value, "flags") or value.flags.c_contiguous
                self._add_on_device(value, data if in_order else data.copy(), parts)
            else:
                if not adapter_for(kind) or tensors_held(value):  # guards watch a plain frame
                    _check_hashable(value)
                parts.append(self._key(value))

    def _key(self, value: Any) -> Any:
        """What stands in the signature for a value that is no input."""
        kind = type(value)
        if kind is str or is_value(value):
            return exact(value)
        if kind is MethodType:  # A new one is made each time that a method is looked up.
            return self._key(value.__func__), self._key(value.__self__)
        if kind is BuiltinMethodType:
            return value.__name__, self._key(value.__self__)
        if kind is tuple or kind is frozenset:
            return kind, *map(self._key, value)
        self.objects += (value,)
        return _Identity(value)

    def _frozen(self, value: Any, depth: int) -> Any:
        """A key for a derived attribute of a dataclass, which may be made anew for each call."""
        if type(value) in (np.ndarray, list, dict):
            self.objects += (value,)  # The function may write to it.
            self.has_derived |= type(value) is not np.ndarray
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return value.dtype, value.shape, value.strides, value.tobytes()
        if type(value) in (list, tuple, dict) and depth < _DEEP:
            items = (nest.children(value) or {}).items()
            return type(value), *[(self._key(k), self._frozen(v, depth + 1)) for k, v in items]
        return self._key(value)

    def _add(self, leaf: Any, data: Array, parts: list[Any]) -> None:
        self.leaves.append(leaf)
        if type(data) is not np.ndarray:
            parts.append(type(data))
            data = np.asarray(data)
        flags = data.flags
        if flags.c_contiguous and flags.aligned:
            parts += data.dtype, data.shape
        else:
            parts += data.dtype, data.shape, dense_order(data)
            data = laid_out(data if flags.aligned else HOST.copy(data), dense_like(data))
        self.arrays.append(data)

    def _add_on_device(self, leaf: Any, data: DeviceArray, parts: list[Any]) -> None:
        data = data if data.place == data.buffer.place or is_dense(data) else data.copy("K")
        parts += data.backend, type(leaf), data.is_scalar, data.dtype, data.shape, dense_order(data)
        self.leaves.append(leaf)
        self.arrays.append(data)

    def value_of(self, variable: Variable) -> Array:
        if recording.OPEN and not (frame := recording.frame()).quiet:
            sharing.note_compiled_read(variable, frame.recorders)
        return self.variables.get(variable._id, current(variable))

    def with_leaves(self, leaves: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments in new containers, with these in the place of `self.leaves`."""
        given, remaining = {id(leaf) for leaf in self.leaves}, iter(leaves)
        return nest.map_leaves(  # type: ignore[no-any-return]
            lambda x: next(remaining) if id(x) in given else x, (self.args, self.kwargs)
        )


class _Identity:
    """An object that counts by which one it is. It is held, so that its id is not used again."""

    __slots__ = ("item",)

    def __init__(self, item: Any) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.item is self.item


def _check_hashable(value: Any) -> None:
    try:
        hash(exact(value))
    except TypeError:
        raise Untraceable(
            f"an argument is a {type(value).__name__}, which may change between calls unseen "
            "(pass its arrays, or close over it)"
        ) from None
