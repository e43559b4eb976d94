"""A sparse matrix while it is being assigned to, at a cost that does not grow with its size."""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.ops.arrays import as_tensor


def places(shape: Shape, key: Any) -> tuple[Array, Array]:
    """The row and the column of each element that `key` selects."""
    if type(key) is tuple and len(key) == 2 and all(isinstance(k, int | np.integer) for k in key):
        return np.array(range(shape[0])[key[0]]), np.array(range(shape[1])[key[1]])
    rows, columns = (np.broadcast_to(x, shape)[key] for x in np.indices(shape, sparse=True))
    return np.asarray(rows), np.asarray(columns)


class Entries:
    """The stored values in one growing vector, and a dict of where each is. Slot 0 holds zero."""

    def __init__(self, data: Array, rows: Array, columns: Array) -> None:
        self.values: Array = as_tensor(np.concatenate([np.zeros(1, data.dtype), data]))
        self.slots = {place: k for k, place in enumerate(_pairs(rows, columns), 1)}
        self.used = len(self.values)

    def read(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """The values at these places, and whether each is stored."""
        slots = np.reshape([self.slots.get(at, 0) for at in _pairs(rows, columns)], rows.shape)
        return self.values[slots.astype(int)], slots != 0

    def write(self, rows: Array, columns: Array, values: Array, stored: Array) -> None:
        """Assign `values`, except that places which are not `stored` are removed."""
        values, stored = (_spread(x, rows.shape) for x in (values, stored))
        rows, columns = rows.ravel(), columns.ravel()
        if not stored.all():
            for place in _pairs(rows[~stored], columns[~stored]):
                self.slots.pop(place, None)
            rows, columns, values = rows[stored], columns[stored], values[stored]
        start, self.used = self.used, self.used + len(rows)
        self.slots.update(zip(_pairs(rows, columns), range(start, self.used), strict=True))
        if self.used > len(self.values):
            self.values = np.concatenate([self.values, np.zeros(self.used, self.values.dtype)])
        self.values[start : self.used] = values

    def triplets(self) -> tuple[Array, Array, Array]:
        rows, columns = np.array(list(self.slots), int).reshape(-1, 2).T
        return self.values[np.array(list(self.slots.values()), int)], rows, columns


def _pairs(rows: Array, columns: Array) -> Any:
    return zip(rows.ravel().tolist(), columns.ravel().tolist(), strict=True)


def _spread(x: Array, shape: Shape) -> Array:
    """`x` for each selected place in turn. As in SciPy, a row and a column are interchangeable."""
    if [n for n in x.shape if n != 1] != [n for n in shape if n != 1]:
        x = np.broadcast_to(x, shape)
    return x.reshape(-1)
