"""Elementwise code on large arrays, in one pass over memory and on every core.

Note [Fused loops]
NumPy runs each ufunc of a formula on one core, and over the whole of each array. A *fused loop*
calls the same inner loops of NumPy, but takes one cache-sized tile through the whole formula at a
time, on several threads, much as numexpr does. Its values are therefore NumPy's to the bit, except
for sums and for the functions that `native/inner_loops.py` takes from glibc.

The driver, `native/fused_loop.c`, is the same for every formula. It is compiled on first use, and
kept on disk. If that fails, or the driver declines some operands, the caller runs NumPy's ufuncs.
The caller also runs them after a floating-point error, so that NumPy reports it in its own way.
The fused result is still the one returned, because `recompute` must get the same bits again while
errors are ignored.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends.host.memory import LARGE, allocator, in_c_order, strides_in
from tape.backends.host.terms import Literal, Term
from tape.backends.protocol import Array, DType, Shape

if TYPE_CHECKING:
    from tape.backends.host.formulas import Formula

MIN_SIZE = LARGE
"""The number of elements from which a fused loop is faster than NumPy."""

_LONGEST_FLOAT32_SUM = 1 << 16  # beyond that, only NumPy's pairwise sum is accurate enough
_ERRORS = ("divide", "over", "under", "invalid")  # by their bits in NumPy's flags


def layout_of(x: Any) -> Any:
    """What a fused loop is specialised on: an array's layout, a scalar's type, or a value."""
    if type(x) is np.ndarray:
        return x.shape, x.strides, x.dtype
    if isinstance(x, np.generic):
        return type(x)
    return Literal(x, repr(x) if type(x) in (float, complex) else type(x).__name__)


class FusedLoop:
    """A formula, for operands of certain layouts."""

    __slots__ = ("dtype", "formula", "new", "new_mask", "shape")

    def __init__(self, formula: Formula, shape: Shape, order: Shape | None) -> None:
        self.formula, self.shape, self.dtype = formula, shape, formula.dtypes[0]
        new = [allocator(shape, t, order and strides_in(order, shape, t)) for t in formula.dtypes]
        self.new, self.new_mask = new[0], new[1] if len(new) > 1 else None

    def __call__(self, operands: tuple[Any, ...], out: Array = None, report: Any = None) -> Any:
        """The result, or None if it declines. A formula with a mask gives a pair.

        `out` may be one of the operands. `report` is NumPy's way to compute it, for its errors.
        """
        program, run, _, numbers, constants, _ = self.formula
        arrays = operands
        for k, dtype in numbers:
            arrays = (*arrays[:k], np.asarray(arrays[k], dtype), *arrays[k + 1 :])
        if self.new_mask is not None:
            pair = self.new(), self.new_mask()
            return pair if run(program, pair + arrays + constants) >= 0 else None
        result = self.new() if out is None else out
        status = run(program, (result,) + arrays + constants)
        return result if not status or has_run(status, report, operands) else None

    def fits(self, array: Array) -> bool:
        """Whether `array` can take the result."""
        return bool(array.shape == self.shape and array.dtype == self.dtype)


def has_run(status: int, report: Any, operands: tuple[Any, ...]) -> bool:
    """Whether a driver has run, judging by the status that it returned.

    If it met floating-point errors that the user does not ignore, `report(*operands)` repeats the
    computation in NumPy, which warns or raises as usual.
    """
    if status > 0 and report is not None:
        handling: Any = np.geterr()
        if any(handling[name] != "ignore" for bit, name in enumerate(_ERRORS) if status >> bit & 1):
            report(*operands)
    return status >= 0


def find(
    function: Callable[..., Any], *operands: Any, onto: Shape | None = None
) -> FusedLoop | None:
    """The fused loop that computes `function(*operands)`, if there is one and it is worth using.

    Its result has the shape to which they all broadcast, or is summed from there to that of `onto`.
    """
    return for_layouts(function, onto, *map(layout_of, operands))


def apply(function: Callable[..., Any], *operands: Any) -> Array:
    """`function(*operands)`, by a fused loop if possible."""
    fused = find(function, *operands)
    result = fused and fused(operands, None, function)
    return function(*operands) if result is None else result


def _in_place(function: Callable[..., Any], target: Array, value: Any) -> bool:
    if type(target) is not np.ndarray or target.size < MIN_SIZE:
        return False
    layout: Any = type(value)
    if layout is np.ndarray:
        layout = value.shape, value.strides, value.dtype
    fused = for_layouts(function, None, (target.shape, target.strides, target.dtype), layout)
    return fused is not None and fused.fits(target) and fused((target, value), target) is not None


def _second(target: Any, value: Any) -> Any:
    return Term(target.dtype, np.copy, (value,))


def assign(target: Array, value: Any) -> None:
    """`target[...] = value`, for a value that is an array or that the dtype can hold."""
    if not _in_place(_second, target, value):
        target[...] = value


def accumulate(total: Array, part: Array, subtract: bool) -> None:
    """`total += part` or `total -= part`, where floating-point errors are ignored."""
    if _in_place(np.subtract if subtract else np.add, total, part):
        return
    if subtract:
        total -= part
    else:
        total += part


def _add_where(total: Any, part: Any, mask: Any, subtract: bool) -> Any:
    return (np.subtract if subtract else np.add)(total, np.where(mask, part, 0))


def accumulate_where(total: Array, part: Array, mask: Array, subtract: bool) -> bool:
    """`accumulate` for the elements that `mask` selects, if one fused loop can do it."""
    operands = total, part, mask, subtract
    fused = find(_add_where, *operands) if total.size >= MIN_SIZE else None
    return fused is not None and fused.fits(total) and fused(operands, total) is not None


@lru_cache(maxsize=4096)
def for_layouts(
    function: Callable[..., Any], onto: Shape | None, *layouts: Any, by: np.ufunc = np.add
) -> FusedLoop | None:
    """As `find`, from each operand's layout. That of a Python number may be just its type.

    `by` may also be `np.maximum` or `np.minimum`, to reduce by that and not by a sum.
    """
    arrays = [x for x in layouts if type(x) is tuple]
    try:
        shape = np.broadcast_shapes(*[x[0] for x in arrays])
    except ValueError:
        return None
    if math.prod(shape) < MIN_SIZE:
        return None
    formulas = importlib.import_module("tape.backends.host.formulas")  # heavy, so not before
    kinds = [(x[2],) if type(x) is tuple else x for x in layouts]
    if (formula := formulas.formula(function, None if onto is None else by, *kinds)) is None:
        return None
    if onto is None:
        return FusedLoop(formula, shape, _result_order(arrays))
    is_long = math.prod(shape) > _LONGEST_FLOAT32_SUM * math.prod(onto)
    if is_long and by is np.add and formula.dtypes[0].itemsize == 4:
        return None
    return FusedLoop(formula, onto, None)


def _result_order(arrays: Sequence[tuple[Shape, Shape, DType]]) -> Shape | None:
    """The axes of the result as NumPy would lay them out, fastest first; None for C order."""
    if all(in_c_order(shape, strides) for shape, strides, _ in arrays):
        return None
    as_strided = np.lib.stride_tricks.as_strided
    samples = [as_strided(np.empty(1), np.minimum(x[0], 2).astype(int), x[1]) for x in arrays]
    result = np.nditer([*samples, None]).operands[-1]  # it reads no element
    return tuple(np.lexsort([result.shape, result.strides]).tolist())
