"""The structure of a Python value that differs between iterations, or the sides of a branch.

It starts as `Fixed`. Each other value that the variable takes widens it, to a `Leaf` that compiled
code can hold, or to a `Tree` of such.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tape.backends import DType, Shape
from tape.compiler.loops.lowering.arrays import CannotRoll
from tape.compiler.loops.lowering.sizes import Size, VaryingSymbol
from tape.core.containers import nest
from tape.core.containers.adapters import adapter_for
from tape.core.modes.symbols import Form, Weak
from tape.core.tensor import Tensor
from tape.state.libraries import is_library_class
from tape.state.records import MISSING, are_equal_values

UNUSED: Any = type("Unused", (), {"__module__": __name__})()
"""The value of a variable that is sure not to be read."""

_PYTHON_KINDS = {"b": False, "i": 0, "f": 0.0, "c": 0j}


class Unsettled(CannotRoll):
    """A variable changes its type. That may be over after the first iteration."""


@dataclass(frozen=True, eq=False)
class Fixed:
    value: Any


class Leaf(NamedTuple):
    dtype: DType
    shape: Shape
    form: Form


@dataclass(frozen=True, eq=False)
class Tree:
    like: Any
    parts: dict[Any, Structure]


Structure: TypeAlias = Fixed | Leaf | Tree


def leaf_of(value: Any) -> Leaf | None:
    kind = type(value)
    if kind in (bool, float, complex, Size) or (kind is int and abs(value) < 2**63):
        return Leaf(np.dtype(int if kind is Size else kind), (), Form.WEAK)
    if not (isinstance(value, Tensor | np.generic) or kind is np.ndarray):
        return None
    data = value._array if isinstance(value, Tensor) else value
    if type(data) is VaryingSymbol or data.dtype.kind not in "biufc":
        return None
    return Leaf(data.dtype, data.shape, Form.WEAK if type(data) is Weak else Form(not data.shape))


def _parts(value: Any) -> dict[Any, Any] | None:
    if adapter_for(type(value)):
        return None  # its labels or its mask could differ from one iteration to the next
    is_record = not is_library_class(type(value)) or type(value).__name__ == "SimpleNamespace"
    if (
        is_record
        and hasattr(value, "__dict__")
        and not isinstance(value, tuple | list | dict | type)
    ):
        attributes: dict[str, Any] = vars(value)
        return attributes
    return None if value is None else nest.children(value)


def _with_parts(like: Any, parts: dict[Any, Any]) -> Any:
    if _parts(like) is not getattr(like, "__dict__", None):
        return nest.with_children(like, parts)
    vars(new := copy.copy(like)).update(parts)
    return new


def opened(value: Any, stays: Callable[[Any], bool] = lambda x: False) -> Structure:
    """The structure of a value of which every number and array can change, unless it `stays`."""
    if leaf := leaf_of(value):
        return Fixed(value) if stays(value) else leaf
    parts = {key: opened(x, stays) for key, x in (_parts(value) or {}).items()}
    return Fixed(value) if all(type(x) is Fixed for x in parts.values()) else Tree(value, parts)


def widened(known: Structure, value: Any, name: str) -> Structure:
    """The structure that `value` fits too. If that is `known`, it is the same object."""
    if value is UNUSED:
        return known
    if isinstance(known, Fixed):
        if known.value is value or are_equal_values(known.value, value):
            return known
        if known.value is UNUSED:
            return opened(value)
        if (parts := _parts(known.value)) is not None:
            return widened(Tree(known.value, {k: Fixed(x) for k, x in parts.items()}), value, name)
        if leaf := leaf_of(known.value):
            return widened(leaf, value, name)
    elif isinstance(known, Tree):
        parts = _parts(value)
        if (
            type(value) is type(known.like)
            and parts is not None
            and list(parts) == list(known.parts)
        ):
            new = {key: widened(part, parts[key], name) for key, part in known.parts.items()}
            return (
                known if all(new[key] is known.parts[key] for key in new) else Tree(known.like, new)
            )
    elif (leaf := leaf_of(value)) and leaf.shape == known.shape:
        if leaf == known or not leaf.shape:
            return known if (joined := _promoted(known, leaf)) == known else joined
    raise Unsettled(
        f"`{name}` is {_described(known)} at one time and {_described(Fixed(value))} at another"
    )


def _promoted(a: Leaf, b: Leaf) -> Leaf:
    both = [_PYTHON_KINDS[x.dtype.kind] if x.form is Form.WEAK else x.dtype for x in (a, b)]
    return Leaf(np.result_type(*both), a.shape, min(a.form, b.form))


def _described(known: Structure) -> str:
    if isinstance(known, Leaf):
        return f"{known.dtype}, shape {known.shape},"
    value = known.value if isinstance(known, Fixed) else known.like
    if value is MISSING or value is None or type(value) is str:
        return "unbound" if value is MISSING else repr(value)
    if leaf := leaf_of(value):
        return _described(leaf)
    return f"a {type(value).__name__}" + (
        f" of {len(value)}" if isinstance(value, tuple | list) else ""
    )


def leaves(known: Structure, value: Any = UNUSED) -> Iterator[tuple[Leaf, Any]]:
    """Each Leaf, with the part of a value that stands there."""
    if isinstance(known, Leaf):
        yield known, value
    elif isinstance(known, Tree):
        parts = _parts(value) if value is not UNUSED and value is not MISSING else {}
        for key, part in known.parts.items():
            yield from leaves(part, (parts or {}).get(key, UNUSED))


def built(known: Structure, values: Iterator[Any]) -> Any:
    """A value of this structure, which takes its leaves from an iterator."""
    if isinstance(known, Tree):
        return _with_parts(
            known.like, {key: built(part, values) for key, part in known.parts.items()}
        )
    return known.value if isinstance(known, Fixed) else next(values)
