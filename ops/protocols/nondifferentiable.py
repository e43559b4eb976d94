"""NumPy functions whose results have no derivative, and so just work on any Tensor."""

import functools
import inspect
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tape.backends import Array
from tape.core.mutation import storage
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.table import hooks
from tape.core.tensor import Tensor, current
from tape.ops.arrays import asarray
from tape.ops.dispatch import NO_DERIVATIVE, Function, call_constant, holds_tensor, implements
from tape.ops.protocols.storing import into, store


def no_derivative(*functions: Function) -> None:
    """Declare that the results of `functions` are piecewise constant in their arguments."""
    for function in functions:
        implements(function)(functools.partial(_call, function))
        NO_DERIVATIVE.add(function)


def _call(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) > 2 and (at := _position_of_out(function)) < len(args):
        out, args = args[at], (*args[:at], None, *args[at + 1 :])
    else:
        out = kwargs.pop("out", None)
    if function in _BY_AXIS and 0 < len(args) <= 2 and getattr(args[0], "ndim", 0) > 0:
        return store(out, _noted(function, args, _by_axis(function, *args, **kwargs)))
    return into(out, _noted(function, args, call_constant(function, *args, **kwargs)), "unsafe")


def _noted(function: Function, args: Sequence[Any], result: Any) -> Any:
    """Tell the recorders which function has decided something, since its op does not say."""
    if isinstance(result, Tensor) and any(isinstance(x, Tensor) and x._tags for x in args):
        hooks.note_decision(function.__name__, args, [result])
    return result


_BY_AXIS = {np.all: tuple, np.any: tuple, np.argmax: int, np.argmin: int, np.argsort: int}
"""Functions that treat all other axes alike, and what they take for `axis`."""


@primitive(Kind.CONSTANT)
def opaque_by_axis(x: Array, *, axis: Any, function: Function) -> Array:
    """As `opaque`, but vmap can shift the axis where it would otherwise loop."""
    return function(x, axis=axis)


def _by_axis(function: Function, x: Array, /, *given: Any, **options: Any) -> Any:
    axis = given[0] if given else options.pop("axis", -1 if function is np.argsort else None)
    if "where" in options or (axis is None and options.get("keepdims")):
        return call_constant(function, x, axis, **options)
    if _BY_AXIS[function] is tuple:
        axis = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    else:
        x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    return opaque_by_axis(x, axis=axis, function=functools.partial(function, **options))


@functools.cache
def _position_of_out(function: Function) -> int:
    try:
        return list(inspect.signature(function).parameters).index("out")
    except ValueError:
        return sys.maxsize


no_derivative(
    *(np.all, np.any, np.allclose, np.isclose, np.array_equal, np.array_equiv),
    *(np.argmax, np.argmin, np.argsort, np.argpartition, np.argwhere, np.lexsort),
    *(np.nonzero, np.flatnonzero, np.count_nonzero, np.searchsorted, np.digitize),
    *(np.isreal, np.iscomplex, np.isposinf, np.isneginf, np.isin, np.round, np.around),
    *(np.unravel_index, np.ravel_multi_index, np.packbits, np.unpackbits, np.min_scalar_type),
)


def _of_metadata(function: Function) -> None:
    """For functions that look at shapes and dtypes, and never at values."""

    def bare(value: Any) -> Any:
        return asarray(value)._array if holds_tensor(value) else value

    @implements(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(bare, args), **{name: bare(v) for name, v in kwargs.items()})

    NO_DERIVATIVE.add(function)


for _function in (
    *(np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type),
    *(np.iscomplexobj, np.isrealobj, np.tril_indices_from, np.triu_indices_from),
    np.diag_indices_from,
):
    _of_metadata(_function)


@implements(np.mintypecode)
def mintypecode(typechars: Any, *args: Any, **kwargs: Any) -> str:
    codes = [t if isinstance(t, str) else asarray(t).dtype.char for t in typechars]
    return np.mintypecode(codes, *args, **kwargs)


NO_DERIVATIVE.add(np.mintypecode)


def _overlap(function: Function) -> None:
    @implements(function)
    def call(a: Any, b: Any, /, *args: Any, **kwargs: Any) -> bool:
        # Unrelated Tensors may hold one buffer, but only until either is written.
        related = isinstance(a, Tensor) and isinstance(b, Tensor)
        related = related and storage.base_of(a) is storage.base_of(b)
        return related and bool(function(current(a), current(b), *args, **kwargs))

    NO_DERIVATIVE.add(function)


_overlap(np.shares_memory)
_overlap(np.may_share_memory)
