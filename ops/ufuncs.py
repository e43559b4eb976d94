"""What every ufunc has beyond its operands: `out=`, `where=`, `dtype=`, and its methods."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core import recording, storage
from tape.core.tensor import Tensor
from tape.ops import dispatch, gufuncs
from tape.ops.arrays import asarray, cast, in_order, into, operand
from tape.ops.dispatch import FUNCTIONS, NO_DERIVATIVE
from tape.ops.indexing import add_at
from tape.ops.reductions import max_, min_, prod, sum_

METHODS: dict[tuple[np.ufunc, str], Callable[..., Any]] = {
    (np.add, "at"): add_at,
    (np.subtract, "at"): lambda a, indices, b: add_at(a, indices, -operand(b)),
}
"""By ufunc and method name."""

_ufunc: np.ufunc
for _ufunc, _reduce in {np.add: sum_, np.multiply: prod}.items():
    METHODS[_ufunc, "reduce"] = lambda a, axis=0, f=_reduce, **options: f(a, axis, **options)
for _ufunc, _extreme in {np.maximum: max_, np.minimum: min_}.items():
    METHODS[_ufunc, "reduce"] = lambda a, axis=0, dtype=None, f=_extreme, **options: f(
        cast(asarray(a), dtype), axis, **options
    )


def apply(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Any call of a ufunc, or of one of its methods, that involves a Tensor."""
    if method == "outer":
        x, y = map(asarray, inputs)
        return apply(ufunc, "__call__", (x[(..., *(None,) * y.ndim)], y), options)
    if method == "__call__":
        if ufunc.signature and ufunc in FUNCTIONS and gufuncs.LAYOUT_KEYWORDS & options.keys():
            return gufuncs.call(ufunc, *inputs, **options)
        return _call(ufunc, inputs, **options)
    if ours := METHODS.get((ufunc, method)):
        return ours(*inputs, **options)
    out = options.pop("out", None)
    if ufunc in NO_DERIVATIVE and method != "at":
        return into(out, dispatch.call_constant(getattr(ufunc, method), *inputs, **options))
    if method == "at":  # NumPy would write through a read-only flag, so it gets a copy
        changed = dispatch.call_unsupported(_copying(ufunc), inputs, {})
        into(inputs[0], changed)
        return None
    return into(out, dispatch.call_unsupported(getattr(ufunc, method), inputs, options))


def _copying(ufunc: np.ufunc) -> Callable[..., Any]:
    def at(a: Array, *args: Any) -> Array:
        ufunc.at(a := a.copy(), *args)
        return a

    at.__module__, at.__name__ = "numpy", f"{ufunc.__name__}.at"
    return at


def _call(
    ufunc: np.ufunc,
    inputs: tuple[Any, ...],
    out: Any = None,
    where: Any = True,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
    **typing: Any,
) -> Any:
    outs = out if isinstance(out, tuple) else (out,) * ufunc.nout
    with assigning(outs[0], inputs):
        if ufunc not in FUNCTIONS:
            results = dispatch.call_unsupported(ufunc, inputs, {"casting": casting, **typing})
        elif typing or casting != "same_kind":
            results = FUNCTIONS[ufunc](*_in_loop_dtypes(ufunc, inputs, casting, **typing))
        else:
            results = FUNCTIONS[ufunc](*inputs)
        stored = [
            _store(target, in_order(result, order), where, casting)
            for target, result in zip(outs, results if ufunc.nout > 1 else (results,), strict=True)
        ]
    return tuple(stored) if ufunc.nout > 1 else stored[0]


def _in_loop_dtypes(
    ufunc: np.ufunc, inputs: tuple[Any, ...], casting: Any, dtype: Any = None, signature: Any = None
) -> list[Array]:
    operands = [asarray(x) if type(x) is bool else operand(x) for x in inputs]
    if signature is None:
        signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    given = tuple(getattr(x, "dtype", type(x)) for x in operands) + (None,) * ufunc.nout
    loop = ufunc.resolve_dtypes(given, signature=signature, casting=casting)
    return [cast(asarray(x), dtype) for x, dtype in zip(operands, loop, strict=False)]


def _store(out: Any, result: Array, where: Any, casting: Any) -> Array:
    if where is True:
        return into(out, result, casting)
    where = asarray(where)
    if where.dtype != bool:
        raise TypeError(f"Cannot cast array data from {where.dtype!r} to dtype('bool')")
    if out is None:
        return np.where(where, result, np.zeros((), result.dtype))
    return into(out, np.where(where, into(np.zeros_like(result, out.dtype), result, casting), out))


def assigning(out: Any, inputs: tuple[Any, ...]) -> AbstractContextManager[None]:
    """The context for an update of `out`. A Variable's is an assignment, which no tape records."""
    if not isinstance(out, Tensor) or out._storage is None:
        return nullcontext()
    base = storage.base_of(out)
    home = base._storage
    assert isinstance(home, storage.Storage)
    if not home.keeps_identity:
        return nullcontext()
    for x in inputs:
        if x is not out:
            home.check_write(base, operand(x))
    return recording.inside(recording.Frame(quiet=True))
