"""Structured and record arrays that carry gradients. Each field of floats is a Tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tape.core.checks.callers import calling_module
from tape.core.containers.adapters import Adapter, Function
from tape.core.tensor import Tensor, is_inexact, wrap
from tape.interop.containers import check_labels, numpy_functions
from tape.ops import dispatch
from tape.ops.manipulation.shape import as_shape


class Records:
    """Stands for a structured array, a `recarray` or one element of either.

    What it does not do itself is done on a plain copy, which raises if a field is tracked.
    """

    __slots__ = ("_fields", "_is_element", "_kind", "dtype", "shape")
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, fields: dict[str, Any], dtype: Any, kind: type, is_element: bool = False
    ) -> None:
        name, first = next(iter(fields.items()))
        shape = first.shape[: first.ndim - dtype[name].ndim]
        for slot, value in zip(
            self.__slots__, (fields, is_element, kind, dtype, shape), strict=True
        ):
            object.__setattr__(self, slot, value)

    _fields: dict[str, Any]
    _is_element: bool
    _kind: type
    dtype: Any
    shape: tuple[int, ...]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if calling_module().startswith(("tape.", "pandas.", "numpy.")):
            return Records
        return np.void if self._is_element else self._kind

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def __len__(self) -> int:
        return len(self._fields) if self._is_element else len(np.broadcast_to(0, self.shape))

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Records({', '.join(f'{name}={x!r}' for name, x in self._fields.items())})"

    def _map(self, function: Function, is_element: bool = False) -> Records:
        """`function` gets each field, and the shape of its part in one element."""
        fields = {name: function(x, self.dtype[name].shape) for name, x in self._fields.items()}
        return Records(fields, self.dtype, self._kind, is_element)

    def _names(self, key: Any) -> Any:
        """The name or the list of names that a key selects, or None if it selects elements."""
        if self._is_element and isinstance(key, int | np.integer):
            return self.dtype.names[key]
        names = key if isinstance(key, list) and key else [key]
        if not all(isinstance(name, str) for name in names):
            return None
        np.empty(0, self.dtype)[key]  # or NumPy's error
        return key

    def __getitem__(self, key: Any) -> Any:
        names = self._names(key)
        if isinstance(names, str):
            field = self._fields[names]
            return field[()] if self._is_element and not field.ndim else field
        if names is not None:
            fields = {name: self._fields[name] for name in names}
            return Records(fields, self.dtype[names], self._kind, self._is_element)
        key = _plain_key(key)
        is_element = isinstance(np.broadcast_to(0, self.shape)[key], np.generic)
        return self._map(lambda x, inner: x[_leading(key, inner)], is_element)

    def __setitem__(self, key: Any, value: Any) -> None:
        names = self._names(key)
        if isinstance(names, str):
            self._fields[names][...] = value
            return
        target, key = (self, _plain_key(key)) if names is None else (self[names], ())
        values = _split(value, len(target._fields))
        for (name, field), part in zip(target._fields.items(), values, strict=True):
            field[_leading(key, self.dtype[name].shape)] = part

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._fields and self._kind is np.recarray:
            return self[name]
        getattr(self._kind, name)  # or the AttributeError
        return getattr(_read_only(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._fields or self._kind is not np.recarray:
            raise AttributeError(f"cannot set {name!r} of a structured array that holds Tensors")
        self[name] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        array: Any = np.zeros(self.shape, self.dtype)
        for name, field in self._fields.items():
            array[name] = np.asarray(field)
        return np.asarray(array, dtype)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        return ADAPTER.function(function, args, kwargs)

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == other

    def __reduce__(self) -> Any:
        return np.asarray(self).view(self._kind).__reduce__()

    def copy(self, order: Any = "C") -> Records:
        return self._map(lambda x, _: x.copy(), self._is_element)

    def __copy__(self) -> Records:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Records:
        return self.copy()

    def reshape(self, *shape: Any) -> Records:
        new = np.broadcast_to(0, self.shape).reshape(*shape).shape
        return self._map(lambda x, inner: x.reshape(new + inner))

    def ravel(self) -> Records:
        return self.reshape(-1)

    def flatten(self) -> Records:
        return self.ravel().copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    def view(self, kind: Any) -> Any:
        if kind in (np.ndarray, np.recarray):
            return Records(
                self._fields, self.dtype, np.recarray if kind == np.recarray else np.ndarray
            )
        return _read_only(self).view(kind)

    def argsort(self, *, order: Any = None, **options: Any) -> Any:
        first = [order] if isinstance(order, str) else list(order or ())
        keys = [*first, *[name for name in self._fields if name not in first]]
        ranks = [_ranks(self._fields[name]) for name in keys[::-1]]
        return np.lexsort(ranks)

    def sort(self, *, order: Any = None, **options: Any) -> None:
        self[...] = self[self.argsort(order=order)]

    def tolist(self) -> Any:
        if self.shape:
            return [part.tolist() for part in self]
        return tuple(field.tolist() for field in self._fields.values())


def _ranks(x: Any) -> Any:
    return np.asarray(np.searchsorted(np.sort(x), x))


def _read_only(records: Records) -> Any:
    """So that a method which would write to the copy raises."""
    array: Any = np.asarray(records).view(records._kind)
    array.flags.writeable = False
    return array


def _plain_key(key: Any) -> tuple[Any, ...]:
    items = key if isinstance(key, tuple) else (key,)
    return tuple(np.asarray(item)[()] if isinstance(item, Tensor) else item for item in items)


def _leading(key: tuple[Any, ...], inner: tuple[int, ...]) -> tuple[Any, ...]:
    """The key for a field with axes of its own. It always gives an array, which can be written."""
    has_ellipsis = any(item is ... for item in key)
    return (*key, *[slice(None)] * len(inner)) if has_ellipsis else (*key, ...)


def _split(value: Any, count: int) -> list[Any]:
    """For each of `count` fields, its part of a record, of several, or of a value for them all."""
    if isinstance(value, tuple):
        return list(value)
    if names := getattr(getattr(value, "dtype", None), "names", None):
        return [value[name] for name in names]
    if isinstance(value, list) and value:
        return [list(column) for column in zip(*[_split(x, count) for x in value], strict=True)]
    return [value] * count


def has_floats(dtype: Any) -> bool:
    """Whether this is a structured dtype with a field that could have a gradient."""
    fields = [dtype[name].base for name in dtype.names or ()]
    return any(is_inexact(field) or has_floats(field) for field in fields)


def as_records(array: Any) -> Records:
    """A copy of a plain structured array, into which tracked values can go."""

    def field(x: Any) -> Any:
        x = np.array(x)
        return as_records(x) if has_floats(x.dtype) else wrap(x) if is_inexact(x.dtype) else x

    kind = np.recarray if isinstance(array, np.recarray) else np.ndarray
    return Records({name: field(array[name]) for name in array.dtype.names}, array.dtype, kind)


def from_rows(rows: Any, dtype: Any, kind: type = np.ndarray) -> Records:
    """Records from a tuple, or from nested lists of tuples."""
    shape, first = [], rows
    while isinstance(first, list):
        shape.append(len(first))
        first = first[0]
    records = as_records(np.zeros(as_shape(shape), dtype).view(kind))
    records[...] = rows
    return records


def _holding_zeros(value: Any) -> Any:
    """Arguments with zeros in the place of each Tensor."""
    if isinstance(value, Tensor):
        return np.zeros(value.shape, value.dtype)[()]
    return type(value)(map(_holding_zeros, value)) if type(value) in (tuple, list) else value


def constructed(function: Function, data: Any, *args: Any, **kwargs: Any) -> Any:
    """One of `numpy.rec`'s constructors, for data that may hold Tensors."""
    if isinstance(data, Records):
        return data.copy().view(np.recarray)
    if not dispatch.holds_tensor(data):
        return function(data, *args, **kwargs)
    records = as_records(function(_holding_zeros(data), *args, **kwargs))
    by_field = function is np.rec.fromarrays or isinstance(data[0], Tensor | np.ndarray)
    records[...] = tuple(data) if by_field else [tuple(row) for row in data]
    return records


_COPYING = numpy_functions("array copy")
_KEEPING = numpy_functions("asanyarray asarray ascontiguousarray")
_LIKE = numpy_functions("empty_like ones_like zeros_like")
_BY_FIELD = numpy_functions("append concatenate delete hstack repeat roll take")


class _Records(Adapter):
    may_convert = False

    def parts(self, value: Any) -> dict[Any, Any]:
        return self.tensors(value if isinstance(value, Records) else as_records(value))

    def tensors(self, value: Any) -> dict[Any, Any]:
        fields = value._fields if isinstance(value, Records) else {}
        return {name: x for name, x in fields.items() if isinstance(x, Tensor | Records)}

    def with_parts(self, value: Any, parts: dict[Any, Any]) -> Any:
        value = value if isinstance(value, Records) else as_records(value)
        made = Records(value._fields | parts, value.dtype, value._kind, value._is_element)
        return made if dispatch.holds_tensor(parts) else np.asarray(made).view(value._kind)

    def without_constants(self, value: Any) -> Any:
        fields = self.tensors(value)
        dtype = np.dtype([(name, value.dtype[name]) for name in fields])
        return Records(fields, dtype, value._kind)

    def matching_parts(self, value: Any, other: Any) -> dict[Any, Any]:
        names = other if isinstance(other, dict) else np.asarray(other).dtype.names or ()
        check_labels(self.tensors(value).keys() <= set(names), value)
        return {name: other[name] for name in self.tensors(value)}

    def as_array(self, value: Any) -> Any:
        return np.asarray(value)

    def function(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first = args[0] if args else None
        if isinstance(first, Records) and (len(args) == 1 and not kwargs.keys() - {"order"}):
            if function in _KEEPING or function in _COPYING:
                kept = first if function is np.asanyarray else first.view(np.ndarray)
                return kept.copy() if function in _COPYING else kept
            if function in _LIKE:
                return as_records(function(np.empty(first.shape, first.dtype).view(first._kind)))
            if function in (np.shape, np.ndim, np.size):
                return getattr(first, function.__name__)
            if function in (np.sort, np.argsort) and first.ndim == 1:
                order = first.argsort(**kwargs)
                return first[order] if function is np.sort else order
            if function.__name__ == "structured_to_unstructured":
                columns = [x.reshape(*first.shape, -1) for x in first._fields.values()]
                return np.concatenate(columns, -1)
        if function in _BY_FIELD:
            return _moved(function, args, kwargs)
        return function(*_replace_records(args, _read_only), **kwargs)


def _replace_records(value: Any, by: Function) -> Any:
    if type(value) in (tuple, list):
        return type(value)([_replace_records(item, by) for item in value])
    is_structured = getattr(getattr(value, "dtype", None), "names", None)
    return by(value) if is_structured else value


def _moved(function: Function, args: Any, kwargs: Any) -> Records:
    """A function that only moves records. It runs on their positions in one list of them all."""
    found: list[Any] = []

    def positions(records: Any) -> Any:
        start = sum(part.size for part in found)
        found.append(records.reshape(-1))
        return start + np.arange(records.size).reshape(records.shape)

    order = function(*_replace_records(args, positions), **kwargs)
    fields = {name: np.concatenate([x[name] for x in found]) for name in found[0].dtype.names}
    return Records(fields, found[0].dtype, np.ndarray)[order]  # type: ignore[no-any-return]


ADAPTER = _Records()
