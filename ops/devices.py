"""Moving between devices."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from tape.backends import DEVICE_SUPPORT, HOST, Array, Backend, Kernel, backend_named, backend_of
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.tensor import Tensor, device_of
from tape.errors import TapeError

DEVICE_SUPPORT.append("tape.ops.lowering")

route: Callable[..., Kernel] = cache(partial)
"""One object for each way between devices, so that equal calls have equal attributes."""


@primitive(Kind.LINEAR)
def transfer(x: Array, *, there: Kernel, back: Kernel) -> Array:
    """`there(x)`, a copy on another device. `back` is its transpose."""
    return there(x)


def copy_to(target: Backend, array: Array) -> Array:
    value = backend_of(array).to_host(array)
    return HOST.copy(value) if target is HOST else target.from_host(value)


def to(x: Tensor, device: Any) -> Any:
    """This Tensor on `device`: itself if it is there already. Its gradient comes back."""
    source, target = device_of(x) or HOST, backend_named(device)
    if source is target:
        return x
    if hasattr(getattr(source, "plugin", None), "replicate"):
        raise TapeError(
            f"A Tensor on {source.name!r} has several components, so it cannot move to "
            f"{target.name!r} as one. Take it apart with the device's unpack."
        )
    plugin = getattr(target, "plugin", None)
    if hasattr(plugin, "replicate"):  # a device of several parts, whose gradients add up
        return plugin.replicate(x)  # type: ignore[union-attr]
    return transfer(x, there=route(copy_to, target), back=route(copy_to, source))
