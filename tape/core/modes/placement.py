"""Which device a value is on, and which operands move to another.

Note [Early constants]
`tape.numpy` makes new arrays on the device of what is being recorded. A tape learns of that device
only when it first sees a value there, and `h = np.zeros(n)` often comes before the first read of a
Variable. So where a recording had to guess, its host constants move when they meet a device.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends import Array, DeviceArray
from tape.core import recording
from tape.core.modes.symbols import Symbol
from tape.core.mutation import storage
from tape.core.table import hooks
from tape.core.tensor import Tensor, current, device_of, wrap
from tape.errors import TapeError

if TYPE_CHECKING:
    pass


def device_for_new_arrays() -> Any:
    """The device of what is being recorded."""
    now = recording.frame()
    for recorder in now.recorders[::-1]:
        if recorder.device is not None:
            return recorder.device
    if now.device is None and now.recorders:
        now.recorders[-1].guessed_device = True
    return now.device


def beside(x: Any, array: Array) -> Tensor:
    """A Tensor on the device of `x`, over a host array that nobody may write from now on."""
    device = device_of(x)
    return wrap(array if device is None else device.from_host(array))


def with_plain_moved(inputs: tuple[Any, ...], arrays: list[Array]) -> tuple[Any, ...]:
    """`inputs`, whose plain arrays become Tensors if any other is on a device. `arrays` follows."""
    plain = [i for i, x in enumerate(inputs) if type(x) is np.ndarray]
    device = next(filter(None, map(device_of, arrays)), None) if plain else None
    if device is None or any(isinstance(x, Symbol) for x in arrays):  # a trace moves its own
        return inputs
    moved = list(inputs)
    for i in plain:
        arrays[i] = device.operand(arrays[i])
        moved[i] = wrap(arrays[i])
    return tuple(moved)


def reconcile(inputs: Sequence[Any]) -> None:
    """Bring Tensors on two devices to one, if Note [Early constants] allows it, or else raise."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    device = next(filter(None, map(device_of, tensors)))
    for x in tensors:
        if device_of(x) is not device:
            if not _is_early_constant(x):
                raise TapeError(
                    f"An op was given Tensors on {x.device!r} and on {device.name!r}. "
                    "Move them to one device with x.to(device)."
                )
            base = storage.base_of(x)
            base._array, base._spec = device.from_host(base._array), None
            storage.of(base).renew(exclusive=True)  # type: ignore[union-attr]
            current(x)


def _is_early_constant(x: Tensor) -> bool:
    base = storage.base_of(x)
    data = base._array
    if base._tags or type(data) is DeviceArray or hasattr(data, "backend"):
        return False
    home = storage.of(base)
    frame = recording.frame()
    starts = [r.opened_at for r in frame.recorders if r.guessed_device]
    starts += [frame.trace.since] if frame.trace else []  # eagerly, these are plain arrays
    free = type(home) is storage.Storage and not home.is_exported
    return free and any(start < home.born for start in starts)  # type: ignore[union-attr]


hooks.reconcile_devices, hooks.with_plain_moved = reconcile, with_plain_moved
