"""Which of a trace's values are on a device.

A trace may use one device beside the host. As in an eager run, a result is on it if any operand is,
and a plain operand goes wherever it is needed. That is worked out from the calls, and only when
someone asks, so a trace that meets no device pays nothing.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends import HOST, Array, DeviceArray
from tape.compiler.ir.graph import WRITES
from tape.compiler.trace import layouts
from tape.core.modes.symbols import SYMBOLS, Symbol, layout
from tape.core.mutation.snapshots import same_bits

if TYPE_CHECKING:
    from tape.compiler.trace.tracer import Trace

_SMALL = 256


class Placement:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._graph = trace, trace.graph
        self._done = 0  # calls whose results have a home
        self._captured: dict[Any, Symbol] = {}

    def put(self, x: Symbol, home: Any) -> Symbol:
        """Declare where a new buffer is."""
        graph = self._graph
        if home is not HOST and graph.device is not home:
            if graph.device is not None:
                self._trace.give_up(f"it uses both {graph.device.name!r} and {home.name!r}")
            home.settle()  # an error that was put off belongs to an earlier call
            graph.device = home
        graph.homes[x.place[0]] = home
        return x

    def device_of(self, x: Symbol) -> Any:
        self.catch_up()
        home = self._graph.homes.get(x.place[0])
        return None if home is HOST else home

    def catch_up(self) -> None:
        calls, homes = self._graph.calls, self._graph.homes
        for call in calls[self._done :]:
            found = {homes[place[0]] for place in call.places() if place[0] in homes}
            if len(found) > 1:
                self._trace.give_up("")  # the eager run says that Tensors are on two devices
            if found and call.name not in WRITES:
                (home,) = found
                for number in call.results:
                    homes.setdefault(number, home)
        self._done = len(calls)

    def transfer(self, place: Any, there: Any) -> Symbol:
        """`x.to(device)` is a copy that has another home."""
        if len(there.args) != 1 or not hasattr(there.args[0], "from_host"):
            self._trace.give_up("it packs or unpacks the components of a ParallelDevice")
        return self.put(self._trace.copy_of(place), there.args[0])

    def symbol(self, x: Any) -> Any:
        """An operand, with a constant in the place of a device's array."""
        if type(x) is not DeviceArray:
            return x
        device, buffer = x.backend, x.buffer
        if buffer.known is not None:
            return device.to_host(x)
        if (value := _worth_knowing(x)) is not None:
            known = self.put(self._trace.adopt(value), device)
            return known[()] if x.is_scalar else known
        if (whole := self._captured.get(key := (buffer, buffer.version))) is None:
            frozen = DeviceArray(device, buffer).copy()  # its owner may write to it
            whole = self._captured[key] = self._trace.input(frozen)
            self._graph.captured[self._graph.inputs.pop()] = frozen
        seen = layout(x.dtype, x.shape, x.strides, True, layouts.form_of(x))
        return SYMBOLS[seen.form](self._trace, (whole.place[0], x.place.offset, seen), whole)


def _worth_knowing(x: DeviceArray) -> Array | None:
    """The value of an array that is small or looks filled, since the passes can fold those."""
    device = x.backend
    if hasattr(device.plugin, "replicate"):  # it has no one value
        return None
    if x.size >= _SMALL:
        spots = [tuple([slice(k * n // 3, k * n // 3 + 1) for n in x.shape]) for k in range(3)]
        first, *others = [device.to_host(x[spot]) for spot in spots]
        if not all(same_bits(first, other) for other in others):
            return None
    return np.asarray(device.to_host(x))
