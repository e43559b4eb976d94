"""The memory order in which NumPy would give an op's result, and whether as a scalar."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tape.backends.device import layout
from tape.backends.device.array import DeviceArray
from tape.backends.protocol import Kernel, Shape, Slot

_KEEP_FORM = frozenset({"astype", "numpy.imag"})
_NEVER_SCALAR = frozenset({"keep", "numpy.isin", "share", "where"})
_KEEP_ORDER = frozenset(
    """concatenate cumsum fft gather ifft irfft logsumexp matmul max min nanmax nanmin
    opaque_by_axis product rfft roll running_product stack sum""".split()
)
"""Ops beside the elementwise ones whose results NumPy does not always lay out in C order."""


def _in_c_order(arrays: Sequence[Any]) -> bool:
    return all(
        x.ndim < 2 or layout.contiguity(x.place)[0] for x in arrays if type(x) is DeviceArray
    )


def pointwise_order(name: str, arrays: Sequence[Any]) -> Shape | None:
    if _in_c_order(arrays):
        return None
    places = [x.place for x in arrays if type(x) is DeviceArray]
    return (
        layout.copy_order(places[0], "K") if name == "astype" else layout.pointwise_order(*places)
    )


def aligned(x: Any, order: Shape) -> Any:
    """An operand with its axes in the order of the result's, so that a kernel writes C order."""
    if type(x) is not DeviceArray or not x.ndim:
        return x
    return x.viewed(lambda phantom: phantom[(None,) * (len(order) - x.ndim)].transpose(order))


def result_order(
    name: str, reference: Kernel, arrays: Sequence[Any], attrs: Mapping[str, Any]
) -> Shape | None:
    if name not in _KEEP_ORDER:
        return None
    if _in_c_order(arrays) and (name != "gather" or attrs["key"][0] is Slot.ARRAY):
        return None
    small = [layout.miniature(x.place) if type(x) is DeviceArray else x for x in arrays]
    if name == "gather":  # a key that fits the miniature
        small[1:] = [i if i.dtype == bool else np.zeros_like(i) for i in small[1:]]
        fitted: dict[type, Any] = {int: 0, slice: slice(None)}
        attrs = {"key": tuple([fitted.get(type(item), item) for item in attrs["key"]])}
    return layout.unless_c(reference(*small, **attrs))


def formed(
    result: DeviceArray, name: str, arrays: Sequence[Any], attrs: Mapping[str, Any]
) -> DeviceArray:
    """`result`, as a scalar if NumPy gives one."""
    if not result.ndim:
        label = label_of(name, attrs)
        result.is_scalar = (
            arrays[0].is_scalar if label in _KEEP_FORM else label not in _NEVER_SCALAR
        )
    return result


def label_of(name: str, attrs: Mapping[str, Any]) -> str:
    """An op's name, or that of the function which an opaque op stands for."""
    function = getattr(attrs.get("function"), "func", None)
    if not hasattr(function, "__name__"):
        return name
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}"  # type: ignore[union-attr]
