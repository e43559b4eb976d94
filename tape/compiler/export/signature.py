"""The nests of an exported function's arguments and results, as JSON.

Each node is a dict with a "kind":

array, scalar, number   an ndarray, a NumPy scalar or a Python number that may differ between calls.
                        It has a "dtype", a "shape", and the "name" of its parameter in C.
fixed                   a value that may not. It has a "type", and its "text".
tuple, list             it has "items"
dict                    it has "keys" too, which are fixed nodes
namedtuple, dataclass   it has "fields" and "items", and the name of its "class"
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from tape.compiler.export.procedures import Refusal
from tape.core.containers import nest
from tape.core.tensor import Tensor
from tape.errors import TapeError, describe

Node = dict[str, Any]

FORMS = "array", "scalar", "number"
"""The kind of node for each `Form`."""

_READERS: dict[str, Callable[[str], Any]] = {
    "NoneType": lambda text: None,
    "bool": "True".__eq__,
    **{kind.__name__: kind for kind in (int, float, complex, str)},
}
_ARRAYS = np.ndarray, np.memmap, Tensor


def outline(value: Any, path: str, leaf: Callable[[Any, str], Node | None]) -> Node:
    """The node for a value. `leaf` gives that of an array, from it and its path."""
    if (node := leaf(value, path)) is not None:
        return node
    if (children := None if value is None else nest.children(value)) is None:
        return _fixed(value, path)
    if isinstance(value, dict):
        node = {"kind": "dict", "keys": [_fixed(key, f"a key of {path}") for key in children]}
    elif (fields := _fields(value)) is None:
        node = {"kind": "list" if isinstance(value, list) else "tuple"}
    elif extra := getattr(value, "__dict__", {}).keys() - fields:
        raise Refusal(f"{path} has the attribute `{min(extra)}`, which is none of its fields")
    else:
        kind = "namedtuple" if isinstance(value, tuple) else "dataclass"
        node = {"kind": kind, "class": type(value).__name__, "fields": fields}
    pairs = zip(_steps(node, len(children)), children.values(), strict=True)
    return {**node, "items": [outline(child, path + step, leaf) for step, child in pairs]}


def _fields(value: Any) -> list[str] | None:
    if isinstance(value, tuple):
        return list(value._fields) if hasattr(value, "_fields") else None
    is_record = dataclasses.is_dataclass(value)
    return [field.name for field in dataclasses.fields(value)] if is_record else None


def _fixed(value: Any, path: str) -> Node:
    value = value.item() if isinstance(value, np.integer | np.bool_ | np.str_) else value
    if _READERS.get(name := type(value).__name__) is None or type(value).__module__ != "builtins":
        raise Refusal(
            f"{path} is a {name}, which a signature cannot hold (use arrays, numbers and "
            "strings, in tuples, lists, dicts or dataclasses, and close over anything else)"
        )
    return {"kind": "fixed", "type": name, "text": str(value)}


def _value(fixed: Node) -> Any:
    return _READERS[fixed["type"]](fixed["text"])


def _steps(node: Node, count: int) -> list[str]:
    """How Python would reach each item."""
    if "fields" in node:
        return [f".{field}" for field in node["fields"]]
    keys = map(_value, node["keys"]) if "keys" in node else range(count)
    return [f"[{key!r}]" for key in keys]


def leaves(node: Node) -> Iterator[Node]:
    """The nodes that are parameters in C."""
    if node["kind"] in FORMS:
        yield node
    for item in node.get("items", ()):
        yield from leaves(item)


def text(node: Node) -> str:
    """For people to read."""
    if (kind := node["kind"]) == "fixed":
        return repr(_value(node))
    if kind in FORMS:
        return f"{node['dtype']}{node['shape'] if kind == 'array' else ''}"
    items = list(map(text, node["items"]))
    if kind == "dict":
        return "{" + ", ".join(map("{}: {}".format, map(text, node["keys"]), items)) + "}"
    if "fields" in node:
        return f"{node['class']}({', '.join(map('{}={}'.format, node['fields'], items))})"
    inside = ", ".join(items)
    return f"[{inside}]" if kind == "list" else f"({inside}{',' * (len(items) == 1)})"


def checked(node: Node, value: Any, path: str) -> Iterator[tuple[Node, Any, str]]:
    """Each leaf, what stands there in a value, and its path. It raises unless the value fits."""
    kind = node["kind"]
    if kind in FORMS:
        if not _is_like(node, value):
            raise _mismatch(node, describe(value), path)
        yield node, value, path
    elif kind == "fixed":
        given = value.item() if isinstance(value, np.generic) else value
        if (type(given).__name__, str(given)) != (node["type"], node["text"]):
            shown = repr(given) if type(given).__name__ in _READERS else describe(value)
            raise _mismatch(node, shown, path)
    else:
        if (children := _children(node, value)) is None:
            parts = None if value is None else nest.children(value)
            size = "" if parts is None else f" with {_fields(value) or list(parts)}"
            is_sequence = type(value) in (list, tuple)
            raise _mismatch(
                node, describe(value) + (f" of {len(value)}" if is_sequence else size), path
            )
        for item, child, step in zip(
            node["items"], children, _steps(node, len(children)), strict=True
        ):
            yield from checked(item, child, path + step)


def _is_like(node: Node, value: Any) -> bool:
    if type(value) in (int, float, complex):  # as in NumPy, it takes the dtype that it meets
        return not node["shape"] and np.result_type(value, node["dtype"]) == node["dtype"]
    is_plain = type(value) in _ARRAYS or isinstance(value, np.generic | Tensor)
    return is_plain and value.dtype == node["dtype"] and list(value.shape) == node["shape"]


def _children(node: Node, value: Any) -> list[Any] | None:
    """The items of a value in the node's order, if it has the same ones. No class was stored, so
    a dict may stand for a record."""
    if node["kind"] in ("tuple", "list"):
        fits = isinstance(value, tuple | list) and len(value) == len(node["items"])
        return list(value) if fits else None
    keys = node["fields"] if "fields" in node else list(map(_value, node["keys"]))
    if "fields" in node and (fields := _fields(value)) is not None:
        value = {field: getattr(value, field) for field in fields}
    fits = isinstance(value, dict) and value.keys() == set(keys)
    return [value[key] for key in keys] if fits else None


def _mismatch(node: Node, found: str, path: str) -> TapeError:
    return TapeError(
        f"The function was exported with {text(node)} for {path}, but got {found}. Pass that, or "
        "export it again for these arguments."
    )


def built(node: Node, arrays: Iterator[Any]) -> Any:
    """A value of this structure, which takes its leaves from an iterator."""
    if (kind := node["kind"]) in FORMS:
        array = next(arrays)
        return array if kind == "array" else array[()] if kind == "scalar" else array.item()
    if kind == "fixed":
        return _value(node)
    items = [built(item, arrays) for item in node["items"]]
    if "fields" in node:
        return _record_class(kind, node["class"], tuple(node["fields"]))(*items)
    if kind == "dict":
        return dict(zip(map(_value, node["keys"]), items, strict=True))
    return items if kind == "list" else tuple(items)


@cache
def _record_class(kind: str, name: str, fields: tuple[str, ...]) -> Any:
    name = name if name.isidentifier() else "Record"
    if kind == "dataclass":
        return dataclasses.make_dataclass(name, fields)
    return collections.namedtuple(name, fields, rename=True)
