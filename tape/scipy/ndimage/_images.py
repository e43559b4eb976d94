"""What the functions of `ndimage` share: their arguments, and images beyond their edges."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import tape.gradients.signal.images  # noqa: F401 (registers its rules)
from tape.backends import Array
from tape.core.tensor import Tensor
from tape.ops.arrays import asarray, cast
from tape.ops.dispatch import Function, call_for_errors, holds_tensor
from tape.ops.protocols.storing import store
from tape.scipy._twins import constant, refuse, replaces

_F = TypeVar("_F", bound=Function)


def image_function(original: Function) -> Callable[[_F], _F]:
    """Replace a function that has `input` and `output` parameters.

    Ours gets the input as an array of floats, and SciPy's other arguments by name, defaults
    included. SciPy checks those first, on an image of one pixel.
    """
    signature = inspect.signature(original)

    def register(ours: _F) -> _F:
        @replaces(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            options = dict(bound.arguments)
            options |= options.pop("kwargs", {})
            x, output = asarray(options.pop("input")), options.pop("output")
            out = output if isinstance(output, Tensor | np.ndarray) else None
            if out is not None and options.get("output_shape", ()) is None:
                options["output_shape"] = out.shape
            dtype = x.dtype if output is None else np.dtype(output if out is None else out.dtype)
            if dtype.kind not in "fc":  # The result is rounded, and so has no derivative.
                if holds_tensor(list(options.values())) and output is None:
                    name = f"ndimage.{original.__name__} of an image of integers"
                    refuse(name, "Convert the image to floats, or pass output=float.")
                return store(out, constant(original, x, output=dtype, **options))
            asked = None if output is None else dtype
            call_for_errors(original, np.zeros((1,) * x.ndim, x.dtype), output=asked, **options)
            y = ours(cast(x, np.result_type(x.dtype, dtype)), **options)
            y = cast(y, np.result_type(dtype, np.complex64) if y.dtype.kind == "c" else dtype)
            return store(out, y.copy() if y is x else y)

        return ours

    return register


def chosen_axes(axes: Any, x: Array) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axes is None else normalize_axis_tuple(axes, x.ndim)


def each(value: Any, count: int) -> list[Any]:
    """An option for each of `count` axes, given one for all or a sequence."""
    is_sequence = isinstance(value, list | tuple) or np.ndim(value) > 0
    if is_sequence and len(value) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return list(value) if is_sequence else [value] * count


def folded(index: Array, n: int, mode: str) -> Array:
    """The sample that stands at each `index` when `n` samples are continued for ever."""
    if mode in ("wrap", "grid-wrap"):
        return index % n
    if mode in ("reflect", "grid-mirror"):
        return np.minimum(index % (2 * n), (-1 - index) % (2 * n))
    if mode == "mirror" and n > 1:
        return np.minimum(index % (2 * n - 2), -index % (2 * n - 2))
    return np.clip(index, 0, n - 1)


def extended(x: Array, axis: int, before: int, after: int, mode: str, cval: Any) -> Array:
    """`x`, continued along one axis in the manner of the filters' `mode`."""
    if not before and not after:
        return x
    n, margins = x.shape[axis], []
    for index in (np.arange(-before, 0), np.arange(n, n + after)):
        if mode.endswith("constant"):
            shape = (*x.shape[:axis], len(index), *x.shape[axis + 1 :])
            margins.append(np.broadcast_to(cast(asarray(cval), x.dtype), shape))
        else:
            margins.append(np.take(x, folded(index, n, mode), axis))
    return np.concatenate([margins[0], x, margins[1]], axis)
