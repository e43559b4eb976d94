"""Python's `cmath`, except that its functions take Tensors. Adopted code calls these."""

import cmath
import functools
from typing import Any

import numpy as np

from tape.backends import Array
from tape.interop.math import check_call
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function, call_constant, holds_tensor


def _log(z: Array, base: Array = None) -> Array:
    return np.log(z) if base is None else np.log(z) / np.log(base)


_SAME_NAME = "acos acosh asin asinh atan atanh cos cosh exp log10 sin sinh sqrt tan tanh"
_DIFFERENTIABLE: dict[str, Function | None] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **dict.fromkeys(("isclose", "isfinite", "isinf", "isnan")),
    "log": _log,
    "phase": np.angle,
    "polar": lambda z: (np.abs(z), np.angle(z)),
    "rect": lambda r, phi: r.real * np.exp(1j * phi.real),
}
"""None if there is no derivative."""


def _taking_tensors(name: str) -> Function:
    theirs, ours = getattr(cmath, name), _DIFFERENTIABLE[name]

    @functools.wraps(theirs)
    def function(*args: Any, **kwargs: Any) -> Any:
        if not holds_tensor(args):
            return theirs(*args, **kwargs)
        if ours is None:
            return call_constant(theirs, *args, **kwargs)
        check_call(theirs, args, kwargs)
        return ours(*(cast(asarray(x), np.complex128) for x in args))

    function.__module__ = __name__
    return function


globals().update({name: value for name, value in vars(cmath).items() if name[0] != "_"})
globals().update({name: _taking_tensors(name) for name in _DIFFERENTIABLE})
