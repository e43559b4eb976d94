"""`t` and `y` at a solver's own steps, when the number of those is batched or traced."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tape.scipy._odes.masks import refuse

_REASON = (
    "it uses the steps of solve_ivp between the first and the last, and their number varies (give "
    "t_eval)"
)


class Ends(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array of which only the first and the last entry along one axis are known."""

    def __init__(self, ends: Any, axis: int) -> None:
        self._ends, self._axis = ends, axis
        self.ndim, self.dtype = ends.ndim, ends.dtype

    @property
    def T(self) -> Ends:
        return Ends(self._ends.T, self.ndim - 1 - self._axis)

    def __getitem__(self, key: Any) -> Any:
        items = list(key) if type(key) is tuple else [key]
        if any(item is None for item in items):
            refuse(_REASON)
        gap = next((k for k, item in enumerate(items) if item is ...), len(items))
        items[gap : gap + 1] = [slice(None)] * (self.ndim - len(items) + (gap < len(items)))
        along = items[self._axis]
        if isinstance(along, int | np.integer) and along in (0, -1):
            return self._ends[tuple(items)]
        is_slice = type(along) is slice and along.step is None and along.stop is None
        if is_slice and along.start == -1:
            return self._ends[tuple(items)]
        if not is_slice or along.start or any(np.ndim(item) > 1 for item in items):
            refuse(_REASON)
        part = self._ends[tuple(items)]
        return Ends(part, min(self._axis, part.ndim - 1))

    def __len__(self) -> int:
        return len(self._ends) if self._axis else refuse(_REASON)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return refuse(_REASON)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return refuse(_REASON)

    __array_ufunc__ = __array_function__ = __setitem__ = __array__
