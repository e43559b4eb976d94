"""`Tensor.flat`."""

import operator
from typing import Any, Self

import numpy as np

from tape.backends import Array, Shape
from tape.core.checks.exits import leave
from tape.core.containers import nest
from tape.core.tensor import Tensor
from tape.ops import dispatch
from tape.ops.manipulation.indexing import read, split_key
from tape.ops.manipulation.writing import at_flat, put
from tape.ops.protocols.methods import extend_tensor


class Flat:
    """The elements of a Tensor in C order, as `numpy.flatiter` gives them. Nothing is flattened."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, base: Tensor) -> None:
        self.base, self.index = base, 0

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Tensor:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self.base[self._place(self.index - 1)]

    @property
    def coords(self) -> Shape:
        if self.index < len(self):
            return self._place(self.index)
        return tuple(0 if axis else n for axis, n in enumerate(self.base.shape))

    def __getitem__(self, key: Any) -> Array:
        positions = self._positions(key)
        if isinstance(positions, int):
            return self.base[self._place(positions)]
        return read(*at_flat(self.base, positions))

    def __setitem__(self, key: Any, value: Any) -> None:
        positions = self._positions(key)
        if isinstance(positions, int):
            self.base[self._place(positions)] = value
        else:
            put(self.base, positions, _as_array(value))

    def _place(self, position: int) -> Shape:
        if not -len(self) <= position < len(self):
            raise IndexError(f"index {position} is out of bounds for size {len(self)}")
        return tuple(map(int, np.unravel_index(position % len(self), self.base.shape)))

    def _positions(self, key: Any) -> int | Array:
        items, arrays = split_key(key if isinstance(key, tuple) else (key,))
        if len(items) > 1 or None in items:
            raise IndexError("A flat iterator has one dimension, so it takes one index.")
        if arrays:
            (index,) = arrays
            if index.dtype != bool:
                return index
            if index.shape != (len(self),):
                raise IndexError(
                    f"A mask of shape {index.shape} does not fit {len(self)} elements."
                )
            return np.flatnonzero(index)
        item = slice(None) if items in ((), (...,)) else items[0]
        return np.arange(*item.indices(len(self))) if isinstance(item, slice) else item

    def copy(self) -> Array:
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        values = leave(self.base, "converted to a plain array through `flat`", "Use x.ravel().")
        return np.array(values.ravel(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, Flat) for out in options.get("out", ())):
            return NotImplemented
        return getattr(ufunc, method)(*map(_as_array, inputs), **options)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = nest.map_leaves(_as_array, (args, kwargs))
        return dispatch.call(func, args, kwargs)


def _as_array(value: Any) -> Any:
    return value.copy() if isinstance(value, Flat) else value


def _comparing(compare: Any) -> Any:
    return lambda self, other: compare(self.copy(), _as_array(other))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Flat, f"__{_name}__", _comparing(getattr(operator, _name)))


@extend_tensor
class _Members:
    @property
    def flat(self: Any) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self: Any, values: Any) -> None:
        Flat(self)[:] = values
