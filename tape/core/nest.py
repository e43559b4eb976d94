"""Nests: tuples, lists, dicts, named tuples and dataclasses of values. None is an empty one."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tape.errors import TapeError

DEEPEST = 100


def children(nest: Any) -> dict[Any, Any] | None:
    """The parts of a container by key, or None for a leaf."""
    kind = type(nest)  # `isinstance` would ask a Tensor for its `__class__`, which is slow
    if issubclass(kind, (tuple, list)):
        return dict(enumerate(nest))
    if issubclass(kind, dict):
        return nest  # type: ignore[no-any-return]
    if hasattr(kind, "__dataclass_fields__"):
        return {field.name: getattr(nest, field.name) for field in dataclasses.fields(nest)}
    return {} if nest is None else None


def with_children(nest: Any, parts: dict[Any, Any]) -> Any:
    if nest is None:
        return None
    if isinstance(nest, tuple | list):
        return getattr(nest, "_make", type(nest))(parts.values())
    new = copy.copy(nest)  # a constructor may check or derive fields, which a gradient must escape
    for key, child in parts.items():
        if isinstance(nest, dict):
            new[key] = child
        else:
            object.__setattr__(new, key, child)
    return new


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
    wanted, given = children(like), children(nest)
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
