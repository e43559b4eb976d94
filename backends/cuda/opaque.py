"""The functions without a derivative that CuPy has."""

from __future__ import annotations

import inspect
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends.halves import is_half
from tape.backends.protocol import Array, Kernel

if TYPE_CHECKING:
    from tape.backends.cuda.gpu import Gpu


def opaque_by_axis(gpu: Gpu, x: Array, *, axis: Any, function: Any) -> Array:
    name = function.func.__name__
    given = {key for key, value in function.keywords.items() if value is not None}
    if not given <= {"keepdims", "kind", "stable"}:
        return NotImplemented
    options = {} if name == "argsort" else function.keywords  # CuPy's sort is always stable
    return getattr(gpu.cp, name)(gpu.widened(x, x.dtype), axis=axis, **options)


_AS_IN_NUMPY = {
    **dict.fromkeys("around round".split(), "f"),
    **dict.fromkeys("argmax argmin isclose isin isneginf isposinf searchsorted".split(), "fiu"),
    **dict.fromkeys("all any argwhere count_nonzero flatnonzero imag nonzero".split(), "bfiu"),
}
"""Functions, and the kinds of dtype for which CuPy's mean what NumPy's do."""


def opaque(gpu: Gpu, *arrays: Array, function: Any) -> Any:
    original = getattr(function, "func", None)
    if (error := getattr(original, "deferred_error", None)) is not None:
        gpu.defer(error, gpu.own.flag_any, gpu.array(arrays[0], np.dtype(bool)))
        return function(*arrays, using=lambda condition: None)
    name = getattr(original, "__name__", "")
    usual = all(x.dtype.kind in _AS_IN_NUMPY.get(name, "") and not is_half(x.dtype) for x in arrays)
    if not usual or original is not getattr(np, name):
        return NotImplemented
    try:
        return function(*arrays, using=partial(_as_numpy, gpu, getattr(gpu.cp, name)))
    except _UnusualCallError:
        return NotImplemented


class _UnusualCallError(Exception):
    """CuPy's function does not take arguments that NumPy's does."""


def _as_numpy(gpu: Gpu, function: Kernel, /, *args: Any, **kwargs: Any) -> Any:
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        raise _UnusualCallError from None
    for name in bound.arguments.keys() & {"a", "b", "v", "element", "test_elements", "sorter"}:
        value = bound.arguments[name]
        if isinstance(value, list | tuple) and any(map(gpu.owns, value)):
            raise _UnusualCallError
        if type(value) in (int, float):  # it takes the precision of the array that it meets
            dtypes = [x.dtype for x in bound.arguments.values() if gpu.owns(x)]
            value = np.array(value, np.result_type(*dtypes, value))
        bound.arguments[name] = value if value is None else gpu.cp.asarray(value)
    return function(*bound.args, **bound.kwargs)


KERNELS: dict[str, Kernel] = {f.__name__: f for f in (opaque, opaque_by_axis)}
