"""What NumPy's ufuncs and functions do with a subclass that does not take them over."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from tape.core.checks.foreign import Overrides, overrides
from tape.core.containers.adapters import Function
from tape.core.tensor import Tensor, is_inexact
from tape.errors import NoGradientError
from tape.interop.containers import CALLING_METHODS, numpy_functions
from tape.interop.subclasses.carrier import (
    Carrier,
    blank,
    carry,
    has_own_arithmetic,
    is_subclass_instance,
    lifted,
    original_class,
    tensor_of,
    unwrapped,
)
from tape.ops import dispatch

_PASSING = numpy_functions(
    """
    angle array_split atleast_1d atleast_2d atleast_3d average cumulative_prod cumulative_sum delete
    diagonal diff dsplit ediff1d expand_dims extract fix flip fliplr flipud gradient hsplit i0
    isclose isneginf isposinf isreal linalg.diagonal linalg.matrix_transpose matrix_transpose median
    meshgrid moveaxis nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian
    nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar partition percentile polyval ptp
    quantile ravel real_if_close resize roll rollaxis rot90 sinc sort split take_along_axis tile
    trace trapezoid trim_zeros unique unstack vsplit allclose
    """
)
"""These work on an instance as it is, through its own operators and methods."""

_PASSING_IF_OWN_ARITHMETIC = _PASSING | numpy_functions(
    """
    apply_along_axis argwhere compress flatnonzero geomspace linalg.trace linspace logspace
    piecewise polyadd polydiv polysub
    """
)
"""So do these, but for other subclasses our own versions give the same."""

_NOT_FOR_MASKED = numpy_functions(
    "block diag histogramdd linalg.matrix_power linalg.multi_dot poly"
)
_NOT_FOR_MATRICES = numpy_functions(
    "atleast_3d choose expand_dims lexsort percentile quantile take"
)
"""NumPy treats a mask or a matrix's two axes in some way of its own there, which we do not copy."""

_DERIVING = numpy_functions(
    """
    correlate diag diagflat dot empty_like full_like inner insert kron linalg.matmul
    linalg.matrix_power linalg.multi_dot linalg.vecdot ones_like require zeros_like
    """
)
"""These work on its numbers, and derive their result from it."""

_WRAPPING = numpy_functions(
    """
    linalg.cholesky linalg.eig linalg.eigh linalg.inv linalg.pinv linalg.qr linalg.solve linalg.svd
    """
)
"""These work on its numbers, and call its `__array_wrap__` on the matrices in their result."""

_JOINING = numpy_functions("append block column_stack concatenate dstack hstack stack vstack")
"""These give a new instance of the class, if that has a priority above ndarray's."""

_CONVERTING_MATRICES = numpy_functions("diag diagonal linalg.diagonal ravel trace unique")


class _Plain(np.ndarray[Any, Any]):
    """Gets a bare Tensor past `asanyarray`, and has no say in the class of a result."""

    __array_priority__ = -1.0


def instances_in(value: Any) -> Iterator[Any]:
    """The instances of subclasses among arguments."""
    if type(value) in (tuple, list):
        for item in value:
            yield from instances_in(item)
    elif is_subclass_instance(value):
        yield value


def _leader(value: Any) -> Any:
    """The first instance of the highest priority, which decides the class of a result."""
    return max(instances_in(value), key=lambda x: x.__array_priority__, default=None)


def _each(function: Function, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))([_each(function, item) for item in value])
    return function(value)


def _wrapped(leader: Any, result: Any, context: Any) -> Any:
    method = lifted(leader).__array_wrap__
    takes = len(inspect.signature(method).parameters)  # older classes lack the last one or two
    return method(*(result, context, not result.ndim)[:takes])


def default_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], options: Any) -> Any:
    """As ndarray's `__array_ufunc__`."""
    if any(not is_subclass_instance(x) and overrides(x, Overrides.UFUNCS) for x in inputs):
        return NotImplemented
    outs = options.get("out") or (None,) * ufunc.nout
    results = getattr(ufunc, method)(*unwrapped(inputs), **unwrapped(options))
    leader = _leader(inputs) if options.get("subok", True) else None

    def finished(k: int, result: Any, out: Any) -> Any:
        context = (ufunc, inputs, k) if method in ("__call__", "outer") else None
        if out is not None:
            return _wrapped(out, out, context) if isinstance(out, Carrier) else out
        return result if leader is None or result is None else _wrapped(leader, result, context)

    if ufunc.nout == 1 or method not in ("__call__", "outer"):
        return finished(0, results, outs[0])
    return tuple(finished(k, *pair) for k, pair in enumerate(zip(results, outs, strict=True)))


def default_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """As ndarray's `__array_function__`."""
    leader = _leader((args, list(kwargs.values())))
    _refuse_if_unlike_numpy(function, leader)
    if function in CALLING_METHODS and args and is_subclass_instance(args[0]):
        return function._implementation(lifted(args[0]), *args[1:], **kwargs)
    if isinstance(leader, np.matrix) and function in _CONVERTING_MATRICES:
        leader = None
    if (
        leader is not None
        and function in _PASSING_IF_OWN_ARITHMETIC
        and has_own_arithmetic(type(leader))
    ):
        named = {name: _passable(value) for name, value in kwargs.items()}
        return _each(_bare, function._implementation(*map(_passable, args), **named))
    numbers, named = unwrapped((args, kwargs))
    has_tensors = dispatch.holds_tensor((numbers, named))
    result = dispatch.call(function, numbers, named) if has_tensors else function(*numbers, **named)
    if kwargs.get("out") is not None:
        return kwargs["out"]
    if leader is None or not kwargs.get("subok", True):
        return result
    kind = type(leader)
    if function is np.asanyarray or kwargs.get("subok"):
        if args[0] is leader:
            return leader if result is numbers[0] else carry(result, kind, leader)
    elif function in _PASSING or function in _DERIVING:
        return _each(lambda x: carry(x, kind, leader) if np.ndim(x) else x, result)
    elif function in _WRAPPING:
        fewest = 2 if isinstance(result, tuple) or function is np.linalg.svd else 1
        return _each(lambda x: _wrapped(leader, x, None) if x.ndim >= fewest else x, result)
    elif function in _JOINING and leader.__array_priority__ > 0:
        return carry(result, kind, None)
    return result


def _refuse_if_unlike_numpy(function: Any, leader: Any) -> None:
    is_masked = hasattr(leader, "filled")
    if function in (_NOT_FOR_MASKED if is_masked else _NOT_FOR_MATRICES):
        if is_masked or isinstance(leader, np.matrix):
            raise NoGradientError(
                f"{dispatch.name_of(function)} has no derivative for a {type(leader).__name__}. "
                f"Pass {'a.filled(value)' if is_masked else 'np.asarray(a)'} instead."
            )


def _passable(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return lifted(x) if is_subclass_instance(x) and is_inexact(x.dtype) else x
    if not is_inexact(x.dtype):  # it may index a mask
        return np.asarray(x)
    return blank(x, _Plain) if x.ndim else x


def _bare(x: Any) -> Any:
    return tensor_of(x) if original_class(type(x)) is _Plain else x


def _array_ufunc(self: Carrier, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    return default_ufunc(ufunc, method, inputs, options)


def _array_function(self: Carrier, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return default_function(func, args, kwargs)


Carrier.__array_ufunc__ = _array_ufunc  # type: ignore[assignment, method-assign]
Carrier.__array_function__ = _array_function  # type: ignore[assignment, method-assign]
