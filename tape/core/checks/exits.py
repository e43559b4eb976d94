"""The ways in which a value can leave its Tensor: as a number, a plain array, text or a pickle.

No gradient can follow it there. So a tracked value may take only those ways that lose nothing, such
as `bool`, or that say so by name, such as `x.numpy()`. All others raise, unless the value is only
being formatted or plotted, since nothing flows back from a text or a picture.
"""

from __future__ import annotations

from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from tape.backends import HOST, Array
from tape.core import recording
from tape.core.checks.blame import scipy_function_called
from tape.core.checks.callers import (
    asked_by_percent_format,
    asked_by_plot,
    asked_by_sparse_operator,
    calling_module,
)
from tape.core.checks.unrecorded import check_unrecorded
from tape.core.modes.symbols import Scalar, Symbol
from tape.core.table import hooks, ops
from tape.core.tensor import Tensor, current, peek, restore
from tape.errors import GradientLostError, describe

_SCALARS = np.generic, Scalar
_KEEP_VALUE = "To keep just the value, use x.numpy()."
_AS_NUMBER = (
    "converted to a Python number or stored into a plain NumPy array",
    "Call NumPy's functions in place of `math`'s, and create arrays that you write into with "
    "tape.numpy (`import tape.numpy as np`) or np.zeros_like(x).",
)


class _Conversions(Tensor):
    """Methods that are copied to Tensor itself."""

    __slots__ = ()

    # Ways out that lose nothing, or that say so by name.

    def numpy(self) -> Any:
        """A copy of the value as a NumPy array. No gradient flows through it."""
        value = peek(self)
        _note_exit(self)
        return np.array(value)

    def __bool__(self) -> bool:
        return bool(peek(ops.not_equal(self, 0) if _is_symbolic_float(self) else self))

    def __int__(self) -> int:
        fits = _is_symbolic_float(self) and abs(self) < np.float64(2**63)
        whole = int(peek(ops.astype(self, dtype=np.dtype(np.int64)) if fits else self))
        if self._tags:
            hooks.note_decision("int", (self,), (whole,))
        return whole

    def __index__(self) -> int:
        if self.dtype.kind not in "iu":
            raise TypeError(f"a Tensor of {self.dtype} cannot be interpreted as an integer")
        return peek(self).__index__()  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return repr(self) if hasattr(self._array, "batch") else str(glance(self))

    def __format__(self, spec: str) -> str:
        return repr(self) if hasattr(self._array, "batch") else format(glance(self), spec)

    def __repr__(self) -> str:
        head = f"{type(self).__name__}("
        if hasattr(self._array, "batch"):
            return f"{head}{describe(self)}, batched over {self._array.batch!r})"
        values = np.array2string(np.asarray(glance(self)), separator=", ", prefix=head)
        tracked = ", tracked" if recording.is_tracked(self) else ""
        return f"{head}{values}, dtype={self.dtype}, device={self.device!r}{tracked})"

    # Ways out that would lose a gradient in silence.

    def __float__(self) -> float:
        if asked_by_percent_format():
            return float(glance(self))
        return float(leave(self, *_AS_NUMBER))

    def __complex__(self) -> complex:
        return complex(leave(self, *_AS_NUMBER))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if asked_by_sparse_operator():
            return np.empty((), object)
        value = leave(
            self,
            "converted to a plain NumPy array or stored into one",
            "np.array, np.asarray and np.zeros carry gradients after `import tape.numpy as np`.",
        )
        if copy is False:
            raise ValueError("A Tensor shares its memory with no plain array. Pass copy=None.")
        return np.array(value, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        value = leave(self, "pickled", "Pickle it after the tape's block.")
        return restore, (value,) if self.device == HOST.name else (value, self.device)

    def __hash__(self) -> int:
        # A cache keyed on a tracked value would hand back results that belong to another graph.
        if not isinstance(self._array, _SCALARS) or recording.is_tracked(self):
            raise TypeError("unhashable: only a Tensor that is an untracked scalar has a hash")
        return hash(peek(self))

    @property
    def _data(self) -> Array:
        """`numpy.ma` reads this attribute of any operand, and so must not find the slot here."""
        if not calling_module().startswith("numpy.ma"):
            return self._array
        how = "combined with a masked array, or passed to numpy.ma"
        return np.array(leave(self, how, "Use a.filled(0), and np.where with the mask."))


for _name, _member in vars(_Conversions).items():
    if isinstance(_member, FunctionType | property):
        setattr(Tensor, _name, _member)


def glance(x: Tensor) -> Array:
    """As `peek`, for a value that is only shown, so that a trace does not depend on it."""
    data = current(x)
    return (
        data.backend.glance(data) if hasattr(getattr(data, "backend", None), "glance") else peek(x)
    )


def _is_symbolic_float(x: Tensor) -> bool:
    """A trace that reads one should depend on the answer alone, and not on every digit."""
    return isinstance(x._array, Symbol) and x._array.dtype.kind == "f"


def leave(x: Tensor, how: str, fix: str) -> Array:
    """The value of `x` on its way to somewhere that no gradient can follow."""
    value = peek(x)
    check_exit(x, how, fix)
    return value


def check_exit(x: Tensor, how: str, fix: str) -> None:
    """Raise if `x` is tracked, and so may not go where no gradient can follow."""
    current(x)
    if x._tags and not asked_by_plot() and not _note_exit(x):
        check_unrecorded(x)
        if recording.is_tracked(x):
            refuse_exit(x, how, fix)


def refuse_exit(x: Tensor, how: str, fix: str) -> NoReturn:
    if name := scipy_function_called():
        fix = (
            f"That happened inside {name}. SciPy carries gradients only through tape.scipy or "
            "tape.adopt, and only in the functions that they support."
        )
    raise GradientLostError(
        f"A tracked Tensor ({describe(x)}) was {how}, which cannot carry its gradient. "
        f"{fix} {_KEEP_VALUE}"
    )


def _note_exit(x: Tensor) -> bool:
    """Whether exits are being noted instead of refused. If so, note this one."""
    exits = recording.frame().exits
    if exits is not None and recording.is_tracked(x):
        exits.append(x._id)
    return exits is not None
