"""The attributes that a dataclass derives from its fields, when a transform replaces the fields.

A transform hands a function a copy of its dataclass, with Tensors in the fields. An attribute that
`__post_init__` computed from the old fields would be a constant, and its gradient would be lost. So
`__post_init__` runs again on a scratch copy. Whatever floats that does not account for may also
have come from the fields, so they raise if the function uses them.
"""

import dataclasses
from collections.abc import Collection, Iterator
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import numpy as np

from tape.core import recording
from tape.core.containers import nest
from tape.core.modes.batched import Batched
from tape.core.modes.pauses import no_recording
from tape.core.tensor import Tensor, is_inexact
from tape.errors import GradientLostError
from tape.ops.arrays import alias

_MISSING = object()
_DEEPEST = 4


class Stale:
    """Stands in for an attribute that may be out of date, and raises on any use."""

    __slots__ = ("_name",)

    def __init__(self, owner: Any, name: str) -> None:
        self._name = f"{type(owner).__name__}.{name}"

    def __repr__(self) -> str:
        return f"<stale {self._name}>"

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise GradientLostError(
            f"{self._name} may have been derived from the dataclass's fields, which a transform "
            "has replaced, and it could not be derived again. Make it a property, or an ordinary "
            "field if it is independent of the others."
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()


for _name in "add sub mul truediv floordiv mod pow matmul".split():
    setattr(Stale, f"__r{_name}__", Stale.refuse)
    setattr(Stale, f"__{_name}__", Stale.refuse)
for _name in """
    array bool float int complex neg pos abs len iter getitem setitem call eq ne lt le gt ge
""".split():
    setattr(Stale, f"__{_name}__", Stale.refuse)


def derive_again(value: Any, varied: Collection[Any], moved: bool = False) -> Any:
    """Bring up to date the dataclasses in a new nest whose leaves include `varied`, and return it.

    Args:
        moved: The leaves have other values than the originals had, and may be untracked.
    """
    for part in (nest.children(value) or {}).values():
        if not isinstance(part, Tensor):
            derive_again(part, varied, moved)
    if hasattr(type(value), "__dataclass_fields__"):
        if not set(map(id, varied)).isdisjoint(map(id, nest.leaves(value))):
            _refresh(value, moved)
    return value


def derived_tensors(value: Any) -> Iterator[tuple[Any, str]]:
    """Each dataclass in a nest, with each attribute that holds a Tensor but is no field."""
    parts = nest.children(value) or {}
    for part in parts.values():
        if not isinstance(part, Tensor):
            yield from derived_tensors(part)
    if hasattr(type(value), "__dataclass_fields__"):
        for name, held in list(getattr(value, "__dict__", {}).items()):
            if name not in parts and _holds(held, lambda x: isinstance(x, Tensor)):
                yield value, name


def without_derived(result: Any) -> Any:
    """Make unusable the attributes that a new nest of results has only copied, and return it."""
    for instance, name in derived_tensors(result):
        object.__setattr__(instance, name, Stale(instance, name))
    return result


def _refresh(instance: Any, moved: bool) -> None:
    fields = {field.name: field for field in dataclasses.fields(instance)}
    extras = [name for name in getattr(instance, "__dict__", ()) if name not in fields]
    extras = [name for name in extras if _holds(getattr(instance, name), _may_vary)]
    late = [] if moved else [name for name, field in fields.items() if not field.init]
    if not extras and not late:
        return
    again = _initialised_again(instance)
    for name in (*extras, *late):
        old = getattr(instance, name)
        new = _MISSING if again is None else getattr(again, name, _MISSING)
        if new is old and name in extras:
            new = Stale(instance, name)  # something other than `__post_init__` set it
        elif new is not old and (callable(new) or _holds(new, _may_vary if moved else _varies)):
            new = new if moved or _agree(old, new) else Stale(instance, name)
        elif name in extras and not (new is not _MISSING and _holds(new, _may_vary)):
            new = Stale(instance, name)  # a cache that has been filled since, or a failure
        else:
            continue  # a constant, or a field in its own right
        object.__setattr__(instance, name, new)


def _initialised_again(instance: Any) -> Any:
    """A scratch copy after `__post_init__`, or None if that cannot run on Tensors."""
    parts = nest.children(instance) or {}
    copies = nest.map_leaves(lambda x: alias(x) if isinstance(x, Tensor) else x, parts)
    scratch = nest.with_children(instance, copies)
    for name, old in getattr(instance, "__dict__", {}).items():
        if name not in parts and isinstance(old, np.ndarray | list | dict):
            del vars(scratch)[name]  # so that it is not changed in place
    try:
        scratch.__post_init__()
    except Exception:  # what it would have derived then raises, but only if it is used
        return None
    return scratch


def _holds(value: Any, test: Any, depth: int = 0) -> bool:
    """Whether `test` is true of `value`, or of a part or an attribute of it."""
    if test(value):
        return True
    parts = [*(nest.children(value) or getattr(value, "__dict__", {})).values(), *_bound(value)]
    return depth < _DEEPEST and any(_holds(part, test, depth + 1) for part in parts)


def _bound(f: Any) -> list[Any]:
    """The arguments that a callable carries with it."""
    if type(f) is partial:
        return [f.func, *f.args, *f.keywords.values()]
    if type(f) is FunctionType:
        return [*(f.__defaults__ or ()), *(f.__kwdefaults__ or {}).values()]
    if type(f) in (MethodType, BuiltinMethodType) and not isinstance(f.__self__, ModuleType):
        return [f.__self__]
    return []


def _varies(value: Any) -> bool:
    return isinstance(value, Tensor) and (
        recording.is_tracked(value) or type(value._array) is Batched
    )


def _may_vary(value: Any) -> bool:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return is_inexact(value.dtype)
    return isinstance(value, float | complex | Stale) or bool(getattr(value, "__closure__", None))


def _agree(old: Any, new: Any) -> bool:
    """Whether the arrays of an attribute are still what the fields give, up to rounding."""
    before, after = nest.leaves(old), nest.leaves(new)
    if len(before) != len(after):
        return False
    with no_recording():
        for a, b in zip(before, after, strict=True):
            if isinstance(b, Tensor) and type(b._array) is not Batched and not isinstance(a, Stale):
                rounding = 64 * np.finfo(b.dtype).eps if b.dtype.kind in "fc" else 0
                if np.shape(a) != b.shape:
                    return False
                if not np.allclose(a, b, 0, rounding * np.max(abs(b), initial=0), equal_nan=True):
                    return False
    return True
