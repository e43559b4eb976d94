"""Run a graph's calls one by one, where some are on a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.backends import HOST, Array, DeviceArray
from tape.backends.device import layout
from tape.compiler.ir.graph import WRITES, Call, Graph
from tape.compiler.runtime.replay import Replay, Values
from tape.compiler.trace.layouts import laid_out
from tape.core.modes.symbols import Form, Layout, Place
from tape.core.mutation.window import axis_order


class DeviceValues(Values):
    """Each buffer is on the host or on the device, and each call runs where it did eagerly."""

    def __init__(self, graph: Graph, uploaded: dict[int, DeviceArray] | None = None) -> None:
        super().__init__(graph)
        self.graph = graph
        self.uploaded = {} if uploaded is None else uploaded  # the constants, each once

    def array_at(self, place: Place) -> Array:
        whole = self[place[0]]
        return view_at(whole, *place[1:]) if type(whole) is DeviceArray else super().array_at(place)

    def operands(self, call: Call) -> list[Any]:
        if self.graph.device is None:
            return super().operands(call)
        deciding = list(call.places())[: 1 if call.name in WRITES else None]
        on_device = any(type(self[place[0]]) is DeviceArray for place in deciding)
        if call.results and call.results[0] in self.graph.homes:
            on_device = self.graph.homes[call.results[0]] is not HOST
        operand = self._on_device if on_device and call.name != "guard" else self._on_host
        return [operand(x) if type(x) is tuple else x for x in call.operands]

    def _on_host(self, place: Place) -> Any:
        x = self.array_at(place)
        return place[2].present(np.asarray(x.backend.to_host(x)) if type(x) is DeviceArray else x)

    def _on_device(self, place: Place) -> Any:
        number, offset, wanted = place
        if type(whole := self[number]) is not DeviceArray:
            if wanted.form:  # a number travels with the call
                return self._on_host(place)
            if (whole := self.uploaded.get(number)) is None:
                whole = self.graph.device.operand(self[number])
                if number in self.graph.constants:
                    self.uploaded[number] = whole
        return view_at(whole, offset, wanted)

    def store(self, call: Call, results: Sequence[Array]) -> None:
        for number, result in zip(call.results, results, strict=True):
            wanted, home = self.layouts[number], self.graph.homes.get(number, HOST)
            if type(result) is not DeviceArray:
                result = laid_out(result, wanted)
                result = result if home is HOST else home.from_host(result)
            elif not result.transpose(order := axis_order(wanted.phantom)).flags.c_contiguous:
                result = result.backend.run("lay_out", result, order=order)
            self[number] = result


def view_at(whole: DeviceArray, offset: int, wanted: Layout) -> DeviceArray:
    place = layout.Place(wanted.dtype, wanted.shape, wanted.strides, whole.place.offset + offset)
    view = DeviceArray(whole.backend, whole.buffer, place)
    view.is_scalar = wanted.form is not Form.ARRAY
    return view


class DeviceReplay(Replay):
    """Op by op, through the back end."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._uploaded: dict[int, DeviceArray] = {}

    def new_values(self) -> Values:
        return DeviceValues(self.graph, self._uploaded)

    def outputs(self, values: Values) -> list[Array]:
        graph = self.graph
        held, found = {*graph.inputs, *graph.constants}, []
        for number, offset, wanted in graph.outputs:
            x = values.array_at((number, offset, wanted))
            if type(x) is not DeviceArray:
                x = np.array(x)
            elif number in held or wanted is not graph.buffers[number]:
                x = x.copy("K")
            held.add(number)
            found.append(x)
        return found
