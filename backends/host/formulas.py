"""From elementwise NumPy code to a program for `native/fused_loop.c`. See Note [Fused loops]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tape.backends.host.terms import Literal, Term, type_of
from tape.backends.native import drivers
from tape.backends.native import inner_loops as native
from tape.backends.protocol import Array, DType

_DTYPES = frozenset(map(np.dtype, "?fdFD"))
_MOST_SLOTS = 24  # each may take a tile of a thread's scratch memory


class Formula(NamedTuple):
    """A function's steps, for operands of certain dtypes."""

    program: bytes
    run: drivers.Driver
    dtypes: tuple[DType, ...]
    """The dtypes of the results."""
    numbers: tuple[tuple[int, DType], ...]
    """The position and dtype of each scalar operand, which must be made an array for the driver."""
    constants: tuple[Array, ...]
    loops: Sequence[native.Loop]
    """Kept alive here, since the program holds only their addresses."""


@lru_cache(maxsize=1024)
def formula(function: Callable[..., Any], by: np.ufunc | None, *kinds: Any) -> Formula | None:
    """`function`, and then a reduction `by` a ufunc, if one is given.

    Each kind is an array's dtype in a tuple, a type of number, or a Literal.
    """
    try:
        inputs = [x.value if type(x) is Literal else Term(_dtype_of(x)) for x in kinds]
        results = function(*inputs)
        results = results if type(results) is tuple else (results,)
        return _Writer(inputs, kinds, len(results)).write(results, by)
    except (TypeError, ValueError, AttributeError, OverflowError):
        return None  # it is not elementwise, needs a loop that we lack, or is for NumPy to refuse


def _dtype_of(kind: Any) -> Any:
    if kind in (int, float, complex):
        return kind
    return np.dtype(kind[0] if type(kind) is tuple else kind)


class _Writer:
    """Gives each Term a slot. The driver's tuple holds the results, operands and constants."""

    def __init__(self, inputs: Sequence[Any], kinds: Sequence[Any], results: int) -> None:
        self.kinds, self.results = kinds, results
        self.positions = {id(x): k for k, x in enumerate(inputs) if type(x) is Term}
        self.numbers: dict[int, DType] = {}
        self.constants: list[Array] = []
        self.casts: list[Term] = []  # kept alive, since slots go by `id`
        self.arrays: dict[int, tuple[DType, int]] = {}
        self.temporaries: dict[int, DType] = {}
        self.steps: dict[int, tuple[native.Loop, list[int]]] = {}

    def write(self, results: Sequence[Any], by: np.ufunc | None) -> Formula | None:
        dtypes = tuple([y.dtype for y in results])
        if not all(y.function for y in results) or not _DTYPES.issuperset(dtypes):
            return None
        if by and (len(dtypes) > 1 or dtypes[0].kind != "f"):
            return None
        if (run := drivers.find("run_fused_loop")) is None:
            return None
        self.arrays |= {0 if by else id(y): (y.dtype, k) for k, y in enumerate(results)}
        for y in results:
            self._slot(y, y.dtype)
        slots = [*self.arrays, *self.temporaries]
        if len(slots) > _MOST_SLOTS:
            return None
        steps = [(loop, list(map(slots.index, names))) for loop, names in self.steps.values()]
        arrays, temporaries = list(self.arrays.values()), list(self.temporaries.values())
        reduces = native.reduction(by, dtypes[0]) if by else 0
        program = native.assemble(reduces, len(results), arrays, temporaries, steps)
        numbers, loops = tuple(self.numbers.items()), [loop for loop, _ in steps]
        return Formula(program, run, dtypes, numbers, tuple(self.constants), loops)

    def _slot(self, x: Any, dtype: DType) -> int:
        """The name of the slot that holds `x` in `dtype`, once the steps so far have run."""
        if dtype not in _DTYPES:
            raise TypeError(f"no loops for {dtype}")
        if type(x) is not Term:
            return self._constant(x, dtype)
        position, held = self.positions.get(id(x)), x.dtype
        if position is not None and type(self.kinds[position]) is not tuple:
            held = self.numbers.setdefault(position, dtype)
        if held != dtype:
            self.casts.append(x := Term(dtype, np.astype, (x,)))
            self._step(x, native.own_loop(f"{held}_to_{dtype}", (held, dtype)))
        elif position is not None:
            self.arrays[id(x)] = dtype, self.results + position
        elif id(x) not in self.steps:
            self._step(x, _loop(x))
        return id(x)

    def _step(self, x: Term, loop: native.Loop) -> None:
        names = [self._slot(*pair) for pair in zip(x.operands, loop.dtypes, strict=False)]
        self.steps[id(x)] = loop, [*names, id(x)]
        if id(x) not in self.arrays:
            self.temporaries[id(x)] = x.dtype

    def _constant(self, value: Any, dtype: DType) -> int:
        if (array := np.array(value, dtype)).ndim:
            raise TypeError("a constant must be a number")
        self.arrays[id(array)] = dtype, self.results + len(self.kinds) + len(self.constants)
        self.constants.append(array)
        return id(array)


def _loop(x: Term) -> native.Loop:
    dtype = x.dtype
    if x.function is np.where:
        return native.own_loop(f"where{dtype.itemsize}", (np.dtype(bool), dtype, dtype, dtype))
    if x.function is np.copy:
        return native.own_loop(f"copy{dtype.itemsize}", (dtype, dtype))
    return native.ufunc_loop(x.function, tuple(map(type_of, x.operands)))
