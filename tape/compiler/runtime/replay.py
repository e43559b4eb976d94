"""Run a graph's calls one by one, through the back end."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from tape.backends import Array, DeviceArray, Kernel
from tape.compiler.ir.graph import Call, Diverged, Graph
from tape.compiler.trace.layouts import laid_out, view_of
from tape.core.modes.symbols import Place
from tape.core.mutation.window import axis_order
from tape.core.operation import PRIMITIVES


class Replay:
    """A graph as a function of its inputs' arrays, for where there is no native code."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        returned = {place[0] for place in graph.outputs}
        self.last_uses = last_uses(graph.calls, set(range(len(graph.buffers))) - returned)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        graph = self.graph
        values = self.new_values()
        values.update(graph.constants)
        values.update(zip(graph.inputs, inputs, strict=True))
        with np.errstate(all="ignore"):
            for call, dead in zip(graph.calls, self.last_uses, strict=True):
                values.store(call, checked(call, values.operands(call), graph))
                for number in dead:
                    del values[number]
        return self.outputs(values)

    def new_values(self) -> Values:
        return Values(self.graph)

    def outputs(self, values: Values) -> list[Array]:
        return [np.array(values.array_at(place)) for place in self.graph.outputs]


class Values(dict[int, Array]):
    """The contents of buffers, by number."""

    def __init__(self, graph: Graph) -> None:
        self.layouts = graph.buffers

    def array_at(self, place: Place) -> Array:
        number, offset, wanted = place
        whole = self[number]
        if wanted is self.layouts[number] and not offset:
            return whole
        return view_of(whole.transpose(axis_order(whole)), offset, wanted)

    def operands(self, call: Call) -> list[Any]:
        return [x[2].present(self.array_at(x)) if type(x) is tuple else x for x in call.operands]

    def store(self, call: Call, results: Sequence[Array]) -> None:
        for number, result in zip(call.results, results, strict=True):
            self[number] = laid_out(result, self.layouts[number])


def kernel_for(name: str, operands: Sequence[Any]) -> Kernel:
    for x in operands:
        if type(x) is DeviceArray:
            return x.backend.kernel(name, PRIMITIVES[name].op.reference)
    if operands and type(operands[0]) in (int, float, complex):
        return PRIMITIVES[name].op.reference  # a tuned kernel counts on an array among its operands
    return PRIMITIVES[name].host_kernel


def execute(call: Call, operands: Sequence[Any]) -> tuple[Array, ...]:
    if call.name in ("guard", "forget"):
        return ()
    result = kernel_for(call.name, operands)(*operands, **call.attrs)
    return () if result is None else result if isinstance(result, tuple) else (result,)


def checked(call: Call, operands: Sequence[Any], graph: Graph) -> tuple[Array, ...]:
    """The results of a call. Raises `Diverged` if its check differs from the traced one."""
    if call.check is None:
        return execute(call, operands)
    if call.name == "guard" and np.asarray(operands[0]).tobytes() != graph.path[call.check]:
        raise Diverged(call.check)
    try:
        results = execute(call, operands)
    except MemoryError:
        raise
    except Exception as error:  # the function may catch it, so that is for Python to raise
        if hasattr(error, "was_deferred"):  # by a device, from an earlier op
            raise
        raise Diverged(call.check) from error
    found = [(x.shape, x.dtype) for x in results]
    if found != [(graph.buffers[n].shape, graph.buffers[n].dtype) for n in call.results]:
        raise Diverged(call.check)
    return results


def last_uses(calls: Sequence[Call], freeable: Container[int]) -> list[list[int]]:
    """For each call, the freeable buffers that no later call uses."""
    seen: set[int] = set()
    found = []
    for call in reversed(calls):
        used = {*call.results, *[place[0] for place in call.places()]} - seen
        seen |= used
        found.append([number for number in used if number in freeable])
    return found[::-1]
