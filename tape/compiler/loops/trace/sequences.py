"""What a `for` goes through, as a length and a way to find the item at any position."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tape.compiler.loops.lowering.sizes import Size, is_traced
from tape.compiler.loops.trace import control
from tape.compiler.loops.trace.lists import Rows
from tape.compiler.loops.trace.subscripts import as_table, items
from tape.core.tensor import Tensor


@dataclass(slots=True)
class Indexed:
    length: Any
    """An int, which may be traced. If it is negative there are no items."""
    item: Callable[[Any], Any]
    plain: Callable[[], Any]
    """Makes what Python would have gone through."""
    sources: Any
    """The arrays and numbers that the items come from."""

    def __iter__(self) -> Iterator[Any]:
        plain: Iterator[Any] = iter(self.plain())
        return plain


def indexed(x: Any) -> Indexed | None:
    if type(x) is Indexed:
        return x
    if type(x) is range:
        return _range(x.start, x.stop, x.step)
    if type(x) is Rows:
        return Indexed(x.length(), x.__getitem__, lambda: x, x)
    if type(x) in (list, tuple):
        return Indexed(len(x), lambda k: items(x)[k], lambda: x, x) if _holds_numbers(x) else None
    if (
        not (isinstance(x, Tensor) or type(x) is np.ndarray)
        or not x.ndim
        or x.dtype.kind not in "biufc"
    ):
        return None
    length = x.shape[0]
    return Indexed(
        length.number() if type(length) is Size else length, lambda k: items(x)[k], lambda: x, x
    )


def _holds_numbers(x: Any) -> bool:
    return (
        len(x) > control.LONGEST_UNROLLED
        and not isinstance(x[0], Tensor)
        and as_table(x) is not None
    )


def sequence(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args)`, for a function that is named `range`, `zip`, `enumerate` or `reversed`."""

    def plain() -> Any:
        return function(*[x.plain() if type(x) is Indexed else x for x in args], **kwargs)

    if function is builtins.range and not kwargs and any(map(is_traced, args)):
        bounds = [x.number() if type(x) is Size else x for x in args]
        return _range(*bounds) if len(bounds) > 1 else _range(0, *bounds)
    if function not in (builtins.zip, builtins.enumerate, builtins.reversed) or not args:
        return plain()
    parts: list[Any] = list(map(indexed, args if function is builtins.zip else args[:1]))
    if None in parts:
        return plain()
    lengths, first = [part.length for part in parts], parts[0]
    sources = [part.sources for part in parts]
    if function is builtins.reversed:
        return Indexed(
            first.length, lambda k: first.item(first.length - 1 - k), plain, [first.length, sources]
        )
    if function is builtins.enumerate:
        start = args[1] if args[1:] else kwargs.get("start", 0)
        return Indexed(first.length, lambda k: (start + k, first.item(k)), plain, [start, sources])
    if kwargs.get("strict") and not all(n == first.length for n in lengths):
        return plain()
    return Indexed(
        reduce(control.least, lengths),
        lambda k: tuple([part.item(k) for part in parts]),
        plain,
        sources,
    )


def _range(start: Any, stop: Any, step: Any = 1) -> Indexed:
    start, stop, step = map(control.as_int, (start, stop, step))
    if not any(map(is_traced, (start, stop, step))):
        length = len(range(start, stop, step))
    else:
        sign = 1 if step > 0 else -1 if step < 0 else len(range(0, 0, 0))
        length = ((stop - start) * sign + (step * sign - 1)) // (step * sign)
    return Indexed(
        length, lambda k: start + step * k, lambda: range(start, stop, step), [start, step]
    )
