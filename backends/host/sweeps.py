"""Elementwise code on large arrays, in one pass over memory and on every core.

Note [Sweeps]
NumPy runs a ufunc on one core, and each in a formula over all of memory. A *sweep* calls the same
inner loops, so its values are NumPy's, but a tile at a time, on the threads of NumPy's BLAS. Those
spin between its calls, and would take the cores from any threads of ours.

The driver, `native/sweep.c`, is the same for every formula: it is compiled on first use, and kept
on disk. Where that fails, or a sweep declines, the caller runs NumPy's own ufuncs. So it does
after a floating-point error, which NumPy then reports in its own way.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tape.backends.host.memory import LARGE, empty, in_c_order
from tape.backends.host.terms import Term, type_of
from tape.backends.protocol import Array, DType, Shape

if TYPE_CHECKING:
    from tape.backends.native.sweep import Loop

FEWEST = 2 * LARGE
"""The number of elements from which a sweep pays."""

_DTYPES = frozenset(map(np.dtype, "?fdFD"))
_MOST_SLOTS = 24  # each may take a tile of a thread's stack
_ERRORS = ("divide", "over", "under", "invalid")  # by their bits in NumPy's flags


class Literal(NamedTuple):
    """An operand that a formula may look at. Its text tells 2 from 2.0, and 0.0 from -0.0."""

    value: Any
    text: str


def layout_of(x: Any) -> Any:
    """All that a sweep depends on: an array's layout, a NumPy scalar's type, or a value."""
    if type(x) is np.ndarray:
        return x.shape, x.strides, x.dtype
    return type(x) if isinstance(x, np.generic) else Literal(x, repr(x))


class Formula(NamedTuple):
    """A function's steps, for operands of certain dtypes."""

    program: bytes
    run: Callable[[bytes, tuple[Any, ...]], int]
    dtypes: tuple[DType, ...]
    """Of the results."""
    numbers: tuple[tuple[int, DType], ...]
    """The operands that must first be made arrays."""
    constants: tuple[Array, ...]


class Sweep:
    """A formula, for operands of certain layouts."""

    __slots__ = ("dtype", "formula", "layouts", "shape")

    def __init__(self, formula: Formula, shape: Shape, order: Shape | None) -> None:
        self.formula, self.shape, self.dtype = formula, shape, formula.dtypes[0]
        self.layouts = [(shape, t, order and _strides(shape, t, order)) for t in formula.dtypes]

    def __call__(self, *operands: Any, out: Array | None = None) -> Any:
        """The result, a tuple of several, or None if it declines.

        `out` may be one of the operands. Errors on the way into it are not reported.
        """
        program, run, dtypes, numbers, constants = self.formula
        if numbers:
            given = list(operands)
            for position, dtype in numbers:
                given[position] = np.asarray(given[position], dtype)
            operands = (*given,)
        if len(dtypes) > 1:
            results = tuple([empty(*layout) for layout in self.layouts])
            return results if _passes(run(program, results + operands + constants)) else None
        result = empty(*self.layouts[0]) if out is None else out
        status = run(program, (result, *operands, *constants))
        return result if not status or (status > 0 if result is out else _passes(status)) else None


def _passes(status: int) -> bool:
    if status <= 0:
        return not status
    handling: Any = np.geterr()
    return all(handling[name] == "ignore" for bit, name in enumerate(_ERRORS) if status >> bit & 1)


def find(function: Callable[..., Any], *operands: Any) -> Sweep | None:
    """The sweep that computes `function(*operands)`, if one can, and would pay.

    Its result has the shape to which they all broadcast.
    """
    return plan(function, *map(layout_of, operands))


def apply(function: Callable[..., Any], *operands: Any) -> Array:
    """`function(*operands)`, by a sweep if possible."""
    sweep = find(function, *operands)
    result = sweep and sweep(*operands)
    return function(*operands) if result is None else result


def _in_place(function: Callable[..., Any], target: Array, value: Any) -> bool:
    if type(target) is not np.ndarray or target.size < FEWEST:
        return False
    layout: Any = type(value)
    if layout is np.ndarray:
        layout = value.shape, value.strides, value.dtype
    sweep = plan(function, (target.shape, target.strides, target.dtype), layout)
    fits = sweep and sweep.shape == target.shape and sweep.dtype == target.dtype
    return bool(sweep and fits and sweep(target, value, out=target) is not None)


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


@lru_cache(maxsize=4096)
def plan(function: Callable[..., Any], *layouts: Any) -> Sweep | None:
    """As `find`, from each operand's layout. That of a Python number may be just its type."""
    arrays = [x for x in layouts if type(x) is tuple]
    try:
        shape = np.broadcast_shapes(*[x[0] for x in arrays])
    except ValueError:
        return None
    if math.prod(shape) < FEWEST:
        return None
    formula = _formula(function, *[(x[2],) if type(x) is tuple else x for x in layouts])
    return formula and Sweep(formula, shape, _result_order(arrays))


def _result_order(arrays: Sequence[tuple[Shape, Shape, DType]]) -> Shape | None:
    """The axes of the result as NumPy would lay them out, fastest first; None for C order."""
    if all(in_c_order(shape, strides) for shape, strides, _ in arrays):
        return None
    as_strided = np.lib.stride_tricks.as_strided
    samples = [as_strided(np.empty(1), np.minimum(x[0], 2).astype(int), x[1]) for x in arrays]
    result = np.nditer([*samples, None]).operands[-1]  # it reads no element
    return tuple(np.lexsort([result.shape, result.strides]).tolist())


def _strides(shape: Shape, dtype: DType, order: Shape) -> Shape:
    before = [order[: order.index(axis)] for axis in range(len(shape))]
    return tuple([dtype.itemsize * math.prod([shape[k] for k in axes]) for axes in before])


@lru_cache(maxsize=1024)
def _formula(function: Callable[..., Any], *kinds: Any) -> Formula | None:
    """Run `function` on Terms. An array's kind is its dtype in a tuple."""
    try:
        inputs = [x.value if type(x) is Literal else Term(_dtype_of(x)) for x in kinds]
        results = function(*inputs)
        return _Writer(results if type(results) is tuple else (results,), inputs, kinds).formula()
    except (TypeError, ValueError, AttributeError, OverflowError):
        return None  # it is not elementwise, needs a cast, or has an error for NumPy to word


def _dtype_of(kind: Any) -> Any:
    if kind in (int, float, complex):
        return kind
    return np.dtype(kind[0] if type(kind) is tuple else kind)


class _Writer:
    """Turns Terms into a program. Raises TypeError for what a program cannot do."""

    def __init__(self, results: Sequence[Any], inputs: Sequence[Any], kinds: Sequence[Any]) -> None:
        self.native = importlib.import_module("tape.backends.native.sweep")  # heavy, so not before
        self.results, self.kinds = results, kinds
        self.positions = {id(x): k for k, x in enumerate(inputs) if type(x) is Term}
        self.numbers: dict[int, DType] = {}
        self.constants: list[Array] = []
        self.arrays: dict[int, tuple[DType, int]] = {}  # by `id`: as `assemble` takes them
        self.temporaries: dict[int, DType] = {}
        self.steps: dict[int, tuple[Loop, list[int]]] = {}

    def formula(self) -> Formula | None:
        if not all(type(y) is Term and y.function and y.dtype in _DTYPES for y in self.results):
            return None
        if (run := self.native.runner()) is None:
            return None
        self.arrays |= {id(y): (y.dtype, k) for k, y in enumerate(self.results)}
        for y in self.results:
            self._visit(y, y.dtype)
        slots = [*self.arrays, *self.temporaries]
        if len(slots) > _MOST_SLOTS:
            return None
        steps = [(loop, list(map(slots.index, names))) for loop, names in self.steps.values()]
        program = self.native.assemble(
            len(self.results), list(self.arrays.values()), list(self.temporaries.values()), steps
        )
        dtypes = tuple([y.dtype for y in self.results])
        return Formula(program, run, dtypes, tuple(self.numbers.items()), tuple(self.constants))

    def _visit(self, x: Any, dtype: DType) -> int:
        """The name of the slot that holds `x` in `dtype`, once the steps so far have run."""
        if dtype not in _DTYPES:
            raise TypeError(f"no loops for {dtype}")
        if type(x) is not Term:
            return self._constant(x, dtype)
        position = self.positions.get(id(x))
        is_number = position is not None and type(self.kinds[position]) is not tuple
        if position is not None and is_number:
            held = self.numbers.setdefault(position, dtype)
        else:
            held = x.dtype
        if held != dtype:
            raise TypeError(f"no cast from {held} to {dtype}")
        if position is not None:
            self.arrays[id(x)] = dtype, len(self.results) + position
        elif id(x) not in self.steps:
            loop = self._loop(x)
            names = [self._visit(*pair) for pair in zip(x.operands, loop.dtypes, strict=False)]
            self.steps[id(x)] = loop, [*names, id(x)]
            if id(x) not in self.arrays:
                self.temporaries[id(x)] = dtype
        return id(x)

    def _constant(self, value: Any, dtype: DType) -> int:
        if (array := np.array(value, dtype)).ndim:
            raise TypeError("a constant must be a number")
        self.arrays[id(array)] = dtype, len(self.results) + len(self.kinds) + len(self.constants)
        self.constants.append(array)
        return id(array)

    def _loop(self, x: Term) -> Loop:
        loop: Loop
        if x.function is np.where:
            loop = self.native.own_loop("where", (np.dtype(bool), x.dtype, x.dtype, x.dtype))
        elif x.function is np.copy:
            loop = self.native.own_loop("copy", (x.dtype, x.dtype))
        else:
            loop = self.native.ufunc_loop(x.function, tuple(map(type_of, x.operands)))
        return loop
