"""What every ufunc has beyond its operands: `out=`, `where=`, `dtype=`, and its methods."""

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tape.backends import Array
from tape.core import recording
from tape.core.mutation import storage, writes
from tape.core.mutation.storage import following
from tape.core.tensor import Tensor, is_inexact
from tape.ops import dispatch
from tape.ops.arrays import asarray, cast, in_order, operand
from tape.ops.dispatch import FUNCTIONS, NO_DERIVATIVE
from tape.ops.manipulation.indexing import add_at
from tape.ops.protocols import folds, gufuncs
from tape.ops.protocols.storing import as_mask, into, store

EXTENSIONS: dict[str, str] = {}
"""For a library with ufuncs of its own, the module that adds them to `FUNCTIONS` when imported."""


def is_known(ufunc: np.ufunc) -> bool:
    """Whether we stand in for `ufunc`, once the extensions for the libraries in use are loaded."""
    if ufunc not in FUNCTIONS:
        for library, extension in EXTENSIONS.items():
            if sys.modules.get(library):
                importlib.import_module(extension)
    return ufunc in FUNCTIONS


def apply(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Any call of a ufunc, or of one of its methods, that involves a Tensor."""
    if method == "outer":
        x, y = map(asarray, inputs)
        return _call(ufunc, (x[(..., *(None,) * y.ndim)], y), **options)
    if method == "__call__":
        if ufunc.signature and ufunc in FUNCTIONS and gufuncs.LAYOUT_KEYWORDS & options.keys():
            return gufuncs.call(ufunc, *inputs, **options)
        return _call(ufunc, inputs, **options)
    if method == "at":
        return _at(ufunc, *inputs)
    return _fold(ufunc, method, inputs, options)


def _fold(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Array:
    """`reduce`, `accumulate` or `reduceat`."""
    # NumPy repeats here the inputs that were passed by name.
    options = {name: value for name, value in options.items() if name not in ("array", "indices")}
    (out,) = options.pop("out", (None,))
    x, rest = asarray(inputs[0]), inputs[1:]
    varies = is_inexact(x.dtype) or isinstance(options.get("initial"), Tensor)
    if not is_known(ufunc):
        result = dispatch.call_unsupported(getattr(ufunc, method), (x, *rest), options)
    elif ufunc in NO_DERIVATIVE or not varies:
        scratch = None if out is None else np.empty(out.shape, out.dtype)  # it picks the loop
        result = dispatch.call_constant(getattr(ufunc, method), x, *rest, out=scratch, **options)
    else:
        if out is not None and options.get("dtype") is None:
            x = cast(x, np.promote_types(out.dtype, x.dtype))
        result = getattr(folds, method)(ufunc, x, *rest, **options)
    return store(out, result)


def _at(ufunc: np.ufunc, a: Any, key: Any, *b: Any) -> None:
    if not isinstance(a, Tensor | np.ndarray):
        raise TypeError("first operand must be array")
    if not is_known(ufunc):
        into(a, dispatch.call_unsupported(_copying(ufunc), (a, key, *b), {}))
    elif ufunc is np.add:
        add_at(a, key, *b)
    elif not is_inexact(a.dtype):
        into(a, dispatch.call_constant(_copying(ufunc), a, key, *b))
    elif ufunc is np.subtract:
        values = asarray(*b)
        add_at(a, key, -cast(values, np.promote_types(values.dtype, a.dtype)))
    else:
        with assigning(a, b):
            folds.at(ufunc, a, key, *b)


def _copying(ufunc: np.ufunc) -> Callable[..., Any]:
    """NumPy's `at` would write through a read-only flag, so it gets a copy."""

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
    # NumPy does not compute the elements that it skips, so they must not warn or raise.
    if where is not True and ufunc is np.power and asarray(inputs[1]).dtype.kind == "i":
        inputs = inputs[0], np.where(where, inputs[1], 0) if np.ndim(inputs[1]) else inputs[1]
    quiet = nullcontext() if where is True else np.errstate(all="ignore")
    with assigning(outs[0], inputs), quiet:
        if not is_known(ufunc):
            results = dispatch.call_unsupported(ufunc, inputs, {"casting": casting, **typing})
        elif typing or casting != "same_kind":
            results = FUNCTIONS[ufunc](*in_loop_dtypes(ufunc, inputs, casting, **typing))
        else:
            results = FUNCTIONS[ufunc](*inputs)
        stored = [
            _into_where(target, in_order(result, order), where, casting)
            for target, result in zip(outs, results if ufunc.nout > 1 else (results,), strict=True)
        ]
    return tuple(stored) if ufunc.nout > 1 else stored[0]


def in_loop_dtypes(
    ufunc: np.ufunc, inputs: tuple[Any, ...], casting: Any, dtype: Any = None, signature: Any = None
) -> list[Array]:
    """The inputs as arrays of the dtypes in which NumPy would compute."""
    operands = [asarray(x) if type(x) is bool else operand(x) for x in inputs]
    if signature is None:
        signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    given = tuple(getattr(x, "dtype", type(x)) for x in operands) + (None,) * ufunc.nout
    loop = ufunc.resolve_dtypes(given, signature=signature, casting=casting)
    return [cast(asarray(x), dtype) for x, dtype in zip(operands, loop, strict=False)]


def _into_where(out: Any, result: Array, where: Any, casting: Any) -> Array:
    if where is True:
        return into(out, result, casting)
    where = as_mask(where)
    if out is None:
        return np.where(where, result, np.zeros((), result.dtype))[()]
    result = into(np.zeros_like(result, out.dtype), result, casting)
    # A pause makes constants only of the elements that are written.
    follows = isinstance(out, Tensor) and not _is_variable(out)
    with following(out) if follows else nullcontext():
        return into(out, np.where(where, result, out))


def _is_variable(x: Tensor) -> bool:
    return getattr(storage.base_of(x)._storage, "keeps_identity", False)


def assigning(out: Any, inputs: tuple[Any, ...]) -> AbstractContextManager[None]:
    """The context for an update of `out`. A Variable's is an assignment, which no tape records."""
    if not isinstance(out, Tensor) or out._storage is None or not _is_variable(out):
        return nullcontext()
    for x in inputs:
        if x is not out:
            writes.check(storage.base_of(out), operand(x))
    return recording.inside(recording.unrecorded())
