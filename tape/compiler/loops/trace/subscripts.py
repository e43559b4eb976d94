"""`x[i]` in a rolled loop, where `i` changes from one iteration to the next."""

from __future__ import annotations

from typing import Any

import numpy as np

from tape.compiler.loops.lowering.sizes import Size, is_traced
from tape.compiler.loops.trace.loop_trace import LoopTrace, current_loop, without_guards
from tape.core.modes.symbols import Form
from tape.core.tensor import Tensor, current, wrap
from tape.ops.arrays import asarray
from tape.ops.manipulation import indexing

_PYTHON_FORMS = {float: Form.WEAK, int: Form.WEAK, bool: Form.WEAK, complex: Form.WEAK}


def items(x: Any) -> Any:
    """What rewritten code subscripts in the place of `x`."""
    is_sequence = isinstance(x, Tensor) or type(x) in (np.ndarray, list, tuple, range)
    region = current_loop() if is_sequence else None
    return x if region is None else _Items(region, x)


def items_to_read(x: Any) -> Any:
    if type(x) is np.ndarray and not current_loop() and (export := without_guards()):
        return export.table(x)
    return items(x)


def _parts(key: Any) -> list[Any]:
    listed = key if type(key) is tuple else (key,)
    return [x for k in listed for x in ((k.start, k.stop, k.step) if type(k) is slice else (k,))]


def _is_basic(x: Any) -> bool:
    if x is None or x is ... or type(x) in (int, Size):
        return True
    return isinstance(x, Tensor | np.integer) and x.dtype.kind in "iu" and not x.ndim


def as_table(numbers: Any) -> tuple[Any, Form] | None:
    """A list of numbers or arrays of one type as one array, with the form of its items."""
    kinds = set(map(type, numbers))
    if len(kinds) != 1:
        return None
    if (kind := kinds.pop()) in _PYTHON_FORMS or issubclass(kind, np.number):
        table = np.array(numbers)
        is_exact = table.dtype == np.dtype(kind)
        return (table, _PYTHON_FORMS.get(kind, Form.SCALAR)) if is_exact else None
    if issubclass(kind, Tensor) and len({(x.dtype, x.shape) for x in numbers}) == 1:
        return (asarray(numbers), Form.SCALAR) if not numbers[0].ndim and kind is Tensor else None
    return None


class _Items:
    __slots__ = ("region", "x")

    def __init__(self, region: LoopTrace, x: Any) -> None:
        self.region, self.x = region, x

    def __getitem__(self, key: Any) -> Any:
        region, x, parts = self.region, self.x, _parts(key)
        if type(x) in (list, tuple, range):
            if not any(map(is_traced, parts)):
                return x[key]
            if (found := as_table(x)) is None:
                if type(x) is list and x:
                    region.note_list(x, x[0])
                return x[key]
            return (
                region.tensor(region.of(items(found[0])[key]), found[1])
                if found[1] is Form.WEAK
                else items(found[0])[key]
            )
        if not any(map(is_traced, parts)):
            return x[key]
        if type(x) is np.ndarray:  # a view of it may not be written
            x = region.tensor(region.array(x), Form.ARRAY)
            x._array = region.symbol(region.of(x), Form.ARRAY, writeable=False)
        region.pin(x)
        if not all(map(_is_basic, parts)):
            return indexing.read(x, key)
        y = wrap(region.run("getitem", [current(x)], {"key": key}))
        y._storage = None if y._array.is_scalar else x._storage
        return y

    def __setitem__(self, key: Any, value: Any) -> None:
        region, x, parts = self.region, self.x, _parts(key)
        if type(x) is np.ndarray and any(map(is_traced, [*parts, value])):
            region.give_up(
                "it writes to a plain array (`import tape.numpy as np` makes arrays that it can)"
            )
        if not isinstance(x, Tensor) or getattr(x._array, "is_scalar", False):
            x[key] = value
            return
        if not (region.owns(x._array) or any(map(is_traced, parts))):
            x[key] = value
            return
        region.pin(x)
        if not all(map(_is_basic, parts)):
            x[key] = value
            return
        value = (
            value.number()
            if type(value) is Size
            else asarray(value)
            if isinstance(value, list | tuple)
            else value
        )
        home: Any = x._storage
        home.check_write(x, value)
        data = current(value) if isinstance(value, Tensor) else value
        region.run("update", [current(x), data], {"window": None, "key": key})
        home.version += 1

    def __delitem__(self, key: Any) -> None:
        del self.x[key]
