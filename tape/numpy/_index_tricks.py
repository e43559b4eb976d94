"""`r_`, `c_`, `mgrid` and `ogrid`: arrays that are written as an index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import Array
from tape.errors import TapeError
from tape.interop.mirror import promote
from tape.ops.arrays import common_dtype, operand
from tape.ops.dispatch import holds_tensor
from tape.ops.math.ranges import arange, linspace

__all__ = ["c_", "mgrid", "ogrid", "r_"]


class _Indexable:
    """One of NumPy's objects, with `ours` for keys that hold a Tensor."""

    def __init__(self, theirs: Any, ours: Callable[[Any], Any]) -> None:
        self._theirs, self._ours, self.__doc__ = theirs, ours, theirs.__doc__

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if holds_tensor([(x.start, x.stop, x.step) if type(x) is slice else x for x in items]):
            return self._ours(key)
        return promote(self._theirs[key], (), {})


def _numbers(span: slice) -> Array:
    """An imaginary step is a count, and the end is then included."""
    start, step = 0 if span.start is None else span.start, 1 if span.step is None else span.step
    if np.iscomplexobj(step):
        return linspace(start, span.stop, int(abs(step)))
    return arange(start, span.stop, step)


def _join(key: Any, axis: int = 0, rank: int = 1, position: int = -1) -> Array:
    """Concatenate along `axis`. Items of less than `rank` get their own axes at `position`."""
    items = list(key) if isinstance(key, tuple) else [key]
    if isinstance(items[0], str):
        if (directive := items.pop(0)) in ("r", "c"):
            raise TapeError(
                f"The directive {directive!r} makes an np.matrix, which cannot hold a Tensor. "
                "Use '1,2' for a row, or '0,2,0' for a column."
            )
        given = [int(word) for word in directive.split(",")]
        axis, rank, position = given + [axis, rank, position][len(given) :]
    if any(isinstance(item, str) for item in items):
        raise ValueError("special directives must be the first entry.")
    parts = common_dtype([_numbers(x) if isinstance(x, slice) else operand(x) for x in items])
    for i, x in enumerate(parts):
        if (extra := rank - x.ndim) > 0:
            before = position if position >= 0 else position + extra + 1
            parts[i] = x.reshape((1,) * before + x.shape + (1,) * (extra - before))
    return np.concatenate(parts, axis)


def _grid(key: Any, sparse: bool) -> Any:
    if isinstance(key, slice):
        return _numbers(key)
    bounds = [n for span in key for n in (span.start, span.stop, span.step) if n is not None]
    dtype = common_dtype([abs(n) if np.iscomplexobj(n) else n for n in bounds])[0].dtype
    lines = [_numbers(span).astype(dtype) for span in key]
    grids = np.meshgrid(*lines, copy=sparse, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids).copy()


r_ = _Indexable(np.r_, _join)
c_ = _Indexable(np.c_, lambda key: _join(key, axis=-1, rank=2, position=0))
mgrid = _Indexable(np.mgrid, lambda key: _grid(key, sparse=False))
ogrid = _Indexable(np.ogrid, lambda key: _grid(key, sparse=True))
