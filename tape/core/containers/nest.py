"""Nests: tuples, lists, dicts, named tuples and dataclasses of values. None is an empty one.

A Series or another kind of array is a nest while it holds Tensors: see Note [Other kinds of array].
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tape.core.containers.adapters import adapter_for, tensors_held
from tape.errors import TapeError

DEEPEST = 100


class LazyList:
    """The base of a class that stands for a list, and makes a real one when called with its
    items."""


def children(nest: Any) -> dict[Any, Any] | None:
    """The parts of a container by key, or None for a leaf."""
    kind = type(nest)  # `isinstance` would ask a Tensor for its `__class__`, which is slow
    if issubclass(kind, (tuple, list, LazyList)):
        return dict(enumerate(nest))
    if issubclass(kind, dict):
        return nest  # type: ignore[no-any-return]
    if hasattr(kind, "__dataclass_fields__"):
        return {field.name: getattr(nest, field.name) for field in dataclasses.fields(nest)}
    if adapter_for(kind):
        return tensors_held(nest) or None
    return {} if nest is None else None


def with_children(nest: Any, parts: dict[Any, Any]) -> Any:
    if nest is None:
        return None
    if isinstance(nest, tuple | list):
        return getattr(nest, "_make", type(nest))(parts.values())
    if adapter := adapter_for(type(nest)):
        if all(part is None or type(part) is int for part in parts.values()):
            return nest  # an array cannot hold placeholders, and its own parts serve as well
        if not _fit(nest, parts):
            raise TapeError(
                f"A {type(nest).__name__} has labels or a mask for one shape, so a transform "
                "cannot add an axis to it or map over one. Pass and return np.asarray(a) instead."
            )
        return adapter.with_parts(nest, parts)
    new = copy.copy(nest)  # a constructor may check or derive fields, which a gradient must escape
    for name in list(getattr(new, "__dict__", ())):
        if isinstance(getattr(type(new), name, None), functools.cached_property):
            del vars(new)[name]  # it was computed from the old parts
    for key, child in parts.items():
        if isinstance(nest, dict):
            new[key] = child
        else:
            object.__setattr__(new, key, child)
    return new


def _fit(array: Any, parts: dict[Any, Any]) -> bool:
    shapes = {key: getattr(part, "shape", None) for key, part in parts.items()}
    return shapes == {key: part.shape for key, part in tensors_held(array).items()}


def _descend(path: tuple[int, ...], nest: Any) -> tuple[int, ...]:
    if id(nest) in path:
        raise TapeError(f"A {type(nest).__name__} contains itself. A nest must be a tree.")
    if len(path) >= DEEPEST:
        raise TapeError(f"A nest is more than {DEEPEST} levels deep. Flatten it into a list.")
    return (*path, id(nest))


def map_leaves(function: Callable[[Any], Any], nest: Any, _path: tuple[int, ...] = ()) -> Any:
    """A nest of the same structure, with `function` applied to each leaf."""
    parts = children(nest)
    if parts is None:
        return function(nest)
    path = _descend(_path, nest)
    return with_children(nest, {k: map_leaves(function, v, path) for k, v in parts.items()})


def leaves(nest: Any, _path: tuple[int, ...] = ()) -> list[Any]:
    parts = children(nest)
    if parts is None:
        return [nest]
    path = _descend(_path, nest)
    return [leaf for child in parts.values() for leaf in leaves(child, path)]


def named_leaves(nest: Any, _path: tuple[int, ...] = ()) -> list[tuple[str, Any]]:
    """Each leaf, with the keys that lead to it joined by dots."""
    parts = children(nest)
    if parts is None:
        return [("", nest)]
    path = _descend(_path, nest)
    return [
        (f"{key}.{name}" if name else str(key), leaf)
        for key, child in parts.items()
        for name, leaf in named_leaves(child, path)
    ]


def rebuild(like: Any, values: Iterable[Any]) -> Any:
    """The structure of `like`, with `values` for its leaves."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), like)


def rebuild_derivative(like: Any, values: Iterable[Any]) -> Any:
    """As `rebuild`, where another kind of array keeps only what applies to a derivative.

    That is its labels, if the shapes fit. A block of a Jacobian has more axes, and stays bare.
    """
    remaining = iter(values)
    if (old := children(like)) is None:
        return next(remaining)
    parts = {key: rebuild_derivative(child, remaining) for key, child in old.items()}
    if (adapter := adapter_for(type(like))) is None:
        return with_children(like, parts)
    if not _fit(like, parts):
        return parts.get(None, parts)
    like = adapter.without_constants(like)
    return adapter.with_parts(like, dict(zip(tensors_held(like), parts.values(), strict=True)))


def matching(like: Any, nest: Any, what: str) -> Iterator[Any]:
    """The part of `nest` that stands at each leaf of `like`. None stands for all below it."""
    if children(like) is None:
        yield nest
    elif nest is None:
        yield from [None] * len(leaves(like))
    else:
        for child, given in paired_children(like, nest, what):
            yield from matching(child, given, what)


def paired_children(like: Any, nest: Any, what: str) -> list[tuple[Any, Any]]:
    """The parts of two containers, side by side."""
    adapter = adapter_for(type(like))
    wanted = children(like)
    given = adapter.matching_parts(like, nest) if adapter and wanted else children(nest)
    if wanted is None or given is None or given.keys() != wanted.keys():
        raise TapeError(f"{what} must be {_outline(like)}, and is {_outline(nest)}.")
    return [(child, given[key]) for key, child in wanted.items()]


def _outline(nest: Any) -> str:
    parts = children(nest)
    if parts is None or nest is None:
        return "None" if nest is None else f"a single {type(nest).__name__}"
    if isinstance(nest, tuple | list):
        return f"a sequence of {len(parts)}"
    return f"a {type(nest).__name__} with the keys {list(parts)}"
