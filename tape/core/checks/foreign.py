"""Other libraries' arrays that have arithmetic of their own, which a conversion would lose.

A masked array skips elements, a matrix multiplies rows by columns, a Series aligns its labels, and
a quantity converts its units. Read as a plain array, each of them gives another value. Where
they can, they hold Tensors instead: see Note [Other kinds of array]. This guards the other places.
"""

import functools
from enum import Enum
from typing import Any

import numpy as np

from tape.backends import HOST_TYPES, device_owning
from tape.errors import TapeError

PLAIN_TYPES = HOST_TYPES | {bool, int, float, complex, list, tuple, str, type(None)}

_OPERATORS = "add sub mul truediv floordiv mod pow matmul".split()
_ARITHMETIC = (
    *[f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")],
    *"__array_ufunc__ __array_function__ __eq__ __lt__ sum mean".split(),
)


class OwnArithmeticError(TapeError):
    """An operand would have lost its own arithmetic."""


class Overrides(Enum):
    """How much of NumPy a type takes over. Each level includes those before it."""

    NOTHING = 0
    OPERATORS = 1
    """As PyTorch's tensors do. NumPy's functions convert them."""
    UFUNCS = 2
    """As pandas and xarray do. Most other functions of NumPy and SciPy convert them."""
    EVERYTHING = 3
    """As masked arrays, matrices and quantities do."""


@functools.lru_cache(maxsize=1024)
def overrides_of(kind: Any) -> Overrides:
    if issubclass(kind, np.ndarray):
        same = all(getattr(kind, name) is getattr(np.ndarray, name) for name in _ARITHMETIC)
        return Overrides.NOTHING if same else Overrides.EVERYTHING
    if issubclass(kind, np.generic) or any(map(_is_ours, kind.__mro__)):
        return Overrides.NOTHING
    if hasattr(kind, "__array_function__"):
        return Overrides.EVERYTHING
    if getattr(kind, "__array_ufunc__", None) is not None:
        return Overrides.UFUNCS
    if all(hasattr(kind, name) for name in ("__array__", "__array_priority__", "__rmul__")):
        return Overrides.OPERATORS
    return Overrides.NOTHING


def _is_ours(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] == "tape"


def overrides(value: Any, level: Overrides) -> bool:
    """Whether `value` takes over at least this much. The arrays of our own devices never do."""
    kind: Any = type(value)
    if kind in PLAIN_TYPES or overrides_of(kind).value < level.value:
        return False
    return device_owning(value) is None


def check_arithmetic(value: Any, level: Overrides) -> None:
    """Raise if `value` takes over at least this much, since it is about to be converted."""
    if overrides(value, level):
        kind = type(value)
        raise OwnArithmeticError(
            f"A {kind.__module__}.{kind.__name__} has arithmetic of its own, which would be "
            "lost here. Pass plain numbers: np.asarray(a) once labels are aligned and units are "
            "converted, or a.filled(0) and np.where with the mask."
        )
