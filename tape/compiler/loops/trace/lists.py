"""A list that a rolled loop appends to. Its items are the rows of an array."""

from __future__ import annotations

import builtins
from collections import UserList
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tape.compiler.loops.ir.statements import Buffer
from tape.compiler.loops.lowering import arrays
from tape.compiler.loops.lowering.sizes import Size
from tape.compiler.loops.trace import carries
from tape.compiler.loops.trace.carries import Leaf, Structure, Tree
from tape.compiler.loops.trace.loop_trace import LoopTrace, current_loop
from tape.compiler.loops.trace.subscripts import items
from tape.compiler.trace.numbers import as_python_number
from tape.core.containers.nest import LazyList
from tape.core.modes.symbols import Form
from tape.core.tensor import Tensor

_TAKE_ARRAYS = frozenset(
    {
        np.array,
        np.asarray,
        np.stack,
        np.sum,
        np.mean,
        np.max,
        np.min,
        np.var,
        np.std,
        np.diff,
        np.cumsum,
    }
)
"""Functions that do with a list what they do with the array of its items."""


class Rows(LazyList, UserList[Any]):
    """It acts as the list. A use that needs each item by itself makes them, once.

    Attributes:
        arrays: For each leaf of an item, the array whose rows are that leaf of every item.
        counter: While a loop appends to it, the variable that holds its length.
    """

    def __new__(cls, *args: Any) -> Any:
        return list(*args) if len(args) == 1 else super().__new__(cls)  # as in a slice or a sum

    def __init__(self, structure: Structure, rows: Sequence[Any]) -> None:
        self.structure, self.arrays = structure, list(rows)
        self.counter: Buffer | None = None
        self.on_append: Callable[[Any], None] | None = None
        self.made: list[Any] | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @property
    def data(self) -> list[Any]:
        if self.made is None:
            if region := current_loop():
                if self.counter or len(self.arrays[0]) > 256:
                    region.give_up("it uses a long list, or one that grows, as a whole")
                return [self[k] for k in range(len(self.arrays[0]))]
            self.made = [self[k] for k in range(len(self.arrays[0]))]
        return self.made

    @data.setter
    def data(self, value: list[Any]) -> None:
        self.made = value

    def length(self) -> Any:
        if self.made is not None:
            return len(self.made)
        if self.counter is None:
            return n.number() if type(n := self.arrays[0].shape[0]) is Size else n
        region: Any = current_loop()
        count = region.builder.load(self.counter)
        return region.tensor(
            region.builder.apply("within", count, attr=(0, len(self.arrays[0]))), Form.WEAK
        )

    def __len__(self) -> int:
        return self.length().__index__()  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Any]:
        """The inherited one waits for an IndexError, which a traced length never raises."""
        return iter(self.data)

    def _filled(self, array: Any) -> Any:
        if self.counter is None:
            return array
        part = items(array)[: self.length()]
        trace = part._array.backend  # a write to an item would have to reach the original too
        part._array = trace.symbol(trace.of(part), Form.ARRAY, writeable=False)
        return part

    def as_array(self) -> Any:
        """The array of its items, or the list itself if they are not single numbers or arrays."""
        known, parts = self.structure, list(map(self._filled, self.arrays))
        if self.made is None and isinstance(known, Leaf):
            return parts[0]
        is_row = isinstance(known, Tree) and isinstance(known.like, tuple | list)
        if self.made is None and is_row and all(type(x) is Leaf for x in known.parts.values()):  # type: ignore[union-attr]
            return np.stack(parts, axis=1) if len({x.shape for x in parts}) == 1 else self.data
        return self.data

    def __getitem__(self, key: Any) -> Any:
        if self.made is not None:
            return items(self.made)[key]
        parts = [items(self._filled(array))[key] for array in self.arrays]
        if type(key) is slice:
            return Rows(self.structure, parts)
        forms = [leaf.form for leaf, _ in carries.leaves(self.structure)]
        return carries.built(self.structure, map(_as_item, parts, forms))

    def append(self, item: Any) -> None:
        if self.on_append:
            self.on_append(item)
        elif region := current_loop():
            append(region, self, item)
        else:
            self.data.append(item)


def _as_item(row: Tensor, form: Form) -> Any:
    return as_python_number(row) if form is Form.WEAK else row


def append(region: LoopTrace, target: Any, item: Any) -> None:
    """`target.append(item)`, for a list that no loop is yet known to append to."""
    region.note_list(target, item)
    if type(target) is Rows:
        target = target.made = target.data
    target.append(item)


def store_row(region: LoopTrace, rows: Rows, item: Any) -> None:
    builder = region.builder
    assert rows.counter is not None
    count = builder.load(rows.counter)
    for array, (_, part) in zip(rows.arrays, carries.leaves(rows.structure, item), strict=True):
        whole, value = region.array(array._array), region.of(part)
        at = builder.apply("within", count, attr=(0, whole.shape[0].high - 1))
        arrays.assign(builder, arrays.view(builder, whole, [at]), value)
    builder.store(rows.counter, 0, builder.affine((count, 1), plus=1))


def taking_rows(f: Any) -> Callable[..., Any] | None:
    """A form of a function that takes a `Rows` as its array, if there is one."""
    original = getattr(f, "__wrapped__", f) if type(f).__module__.startswith("tape.") else f
    if original is not builtins.sum and not any(original is known for known in _TAKE_ARRAYS):
        return None

    def function(*args: Any, **kwargs: Any) -> Any:
        if not args or type(args[0]) is not Rows or (original is np.stack and (args[1:] or kwargs)):
            return f(*args, **kwargs)
        if not isinstance(array := args[0].as_array(), Tensor):
            return f(array, *args[1:], **kwargs)
        if original is builtins.sum:
            return sum([np.sum(array, axis=0)], *args[1:], **kwargs)
        if original in (np.array, np.asarray, np.stack):
            return array.astype(args[1] if args[1:] else kwargs.get("dtype") or array.dtype)
        return f(array, *args[1:], **kwargs)

    return function
