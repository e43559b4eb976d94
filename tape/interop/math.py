"""Python's `math`, except that its functions take Tensors. `adopt` puts it in place of `math`."""

import functools
import math
from typing import Any

import numpy as np

from tape._extras import require
from tape.backends import Array
from tape.core.tensor import Tensor, current
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function, call_constant, call_for_errors, holds_tensor


def _special(name: str) -> Function:
    return lambda x: getattr(require("tape.scipy.special", "scipy"), name)(x)


def _log(x: Array, base: Array = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _hypot(*sides: Array) -> Array:
    return functools.reduce(np.hypot, sides, 0.0)


def _ldexp(x: Array, exponent: Array) -> Array:
    return np.ldexp(x, exponent.astype(int))


def _frexp(x: Array) -> tuple[Array, int]:
    fraction, exponent = np.frexp(x)
    return fraction, int(exponent)


_SAME_NAME = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod
    log10 log1p log2 modf nextafter pow radians sin sinh sqrt tan tanh
"""
DIFFERENTIABLE: dict[str, Function | None] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{name: _special(name) for name in ("erf", "erfc", "gamma")},
    **dict.fromkeys(("isclose", "isfinite", "isinf", "isnan", "ulp")),
    "dist": lambda p, q: np.linalg.norm(p - q),
    "fma": lambda x, y, z: x * y + z,
    "frexp": _frexp,
    "fsum": np.sum,
    "hypot": _hypot,
    "ldexp": _ldexp,
    "lgamma": _special("gammaln"),
    "log": _log,
    "remainder": lambda x, y: x - y * np.rint(x / y),
}
"""None if there is no derivative. Those left out, such as `floor` and `prod`, need no help."""


def check_call(theirs: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raise what Python's function would raise for the values of these arguments."""
    values = [current(x) if isinstance(x, Tensor) else x for x in args]
    if not kwargs and all(type(x) in (np.float64, np.complex128, float, int) for x in values):
        theirs(*values)
    else:
        call_for_errors(theirs, *args, **kwargs)


def _taking_tensors(name: str) -> Function:
    theirs, ours = getattr(math, name), DIFFERENTIABLE[name]
    takes_iterables = name in ("dist", "fsum")

    @functools.wraps(theirs)
    def function(*args: Any, **kwargs: Any) -> Any:
        if takes_iterables:
            args = tuple(x if isinstance(x, Tensor) else list(x) for x in args)
        if not holds_tensor(args):
            return theirs(*args, **kwargs)
        if ours is None:
            return call_constant(theirs, *args, **kwargs)
        check_call(theirs, args, kwargs)
        return ours(*(cast(asarray(x), np.float64) for x in args))

    function.__module__ = __name__
    return function


globals().update({name: value for name, value in vars(math).items() if name[0] != "_"})
globals().update({name: _taking_tensors(name) for name in DIFFERENTIABLE if hasattr(math, name)})
