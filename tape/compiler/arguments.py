"""A call's arguments, split into a signature and the arrays that may differ under it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType, MethodType
from typing import Any, NamedTuple

import numpy as np

from tape._variable import Variable
from tape.backends import HOST, HOST_TYPES, Array, DeviceArray, device_owning
from tape.compiler.attributes import exact, has_attributes
from tape.compiler.graph import Untraceable
from tape.compiler.layouts import dense_like, dense_order, laid_out
from tape.core import nest, recording
from tape.core.storage import is_dense
from tape.core.tensor import Tensor, current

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

    rehearsal = False
    """Whether the call must leave no trace, not even in a generator."""
    objects: tuple[Any, ...] = ()
    """Arguments with attributes that are no inputs."""
    state: tuple[Any, ...] = ()
    """The part of the signature that stands for their attributes."""
    sources: Sources | None = None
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
                    recording.check_unrecorded(value)
                if type(data) in HOST_TYPES:
                    self._add(value, data, parts)
                elif type(data) is DeviceArray:
                    self._add_on_device(value, data, parts)
                else:
                    raise Untraceable("an argument was made under a vmap or a trace that has ended")
                self.has_tensors = True
            elif kind is np.memmap or (kind in _NUMERIC and value.dtype.kind in "fc"):
                self._add(value, value, parts)
            elif (children := nest.children(value)) is not None:
                parts += kind, tuple(map(exact, children))
                if issubclass(kind, defaultdict):
                    parts.append(_hashable(value.default_factory))
                self._read(children.values(), parts, depth + 1)
                if extras := [
                    v for k, v in getattr(value, "__dict__", {}).items() if k not in children
                ]:
                    self.objects += (extras,)
            elif hasattr(value, "shape") and (device := device_owning(value)):
                data = device.hold(value)
                in_order = not hasattr(value, "flags") or value.flags.c_contiguous
                self._add_on_device(value, data if in_order else data.copy(), parts)
            else:
                parts.append(_hashable(value))
                if kind is MethodType:
                    self.objects += value, value.__self__
                elif has_attributes(value):
                    self.objects += (value,)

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
        return self.variables.get(variable._id, current(variable))

    def with_leaves(self, leaves: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments in new containers, with these in the place of `self.leaves`."""
        given, remaining = {id(leaf) for leaf in self.leaves}, iter(leaves)
        return nest.map_leaves(  # type: ignore[no-any-return]
            lambda x: next(remaining) if id(x) in given else x, (self.args, self.kwargs)
        )


def _hashable(value: Any) -> Any:
    try:
        hash(key := exact(value))
    except TypeError:
        raise Untraceable(
            f"an argument is a {type(value).__name__}, which may change between calls unseen "
            "(pass its arrays, or close over it as a constant)"
        ) from None
    return key
