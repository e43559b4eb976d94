"""A graph on a GPU, as a function of its inputs' arrays. See Note [Addresses].

The host waits for the card only to learn whether a guard on a value held. An index that is out of
bounds is reported as in an eager run: see Note [Deferred errors].
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tape.backends import Array, DeviceArray
from tape.backends.cuda.indexing import OUTSIDE
from tape.compiler import explain
from tape.compiler.codegen.cuda.loops import Launch, launches
from tape.compiler.codegen.expressions import headers
from tape.compiler.ir.graph import WRITES, Call, Diverged, Graph
from tape.compiler.ir.nodes import DATA, NUMBER, Node, as_word, itemsize
from tape.compiler.passes.dead_code import remove_dead_calls
from tape.compiler.passes.kernels import Loop, Step
from tape.compiler.passes.pipeline import schedule
from tape.compiler.runtime.cuda.calls import BackendCall, Location, whole_of
from tape.compiler.runtime.replay import Replay
from tape.compiler.trace.layouts import output_layout
from tape.core.modes.symbols import Form, Layout

OPTIONS = ("--std=c++17", "--fmad=false")
"""With no contraction, a value that two kernels both compute has the same bits in both."""

_SLOT_BITS = 20
_FAILED, _BAD_INDEX, _ARENA, _FIRST_INPUT = range(4)
"""The first words of the table. Then come inputs, outputs, numbers, and last the constants."""
_AT_ONCE = 64
"""The words of the table that one launch sets."""
_WORTH_A_GRAPH = 3


@dataclass(slots=True)
class _LaunchList:
    """Launches with nothing in between, each with the position of its operands' words."""

    launches: list[tuple[Launch, int]] = field(default_factory=list)
    guards: bool = False
    indexes: bool = False


@dataclass(slots=True)
class _Workspace:
    """A table, and the CUDA graphs that were captured with its address. One stream uses it."""

    table: Array
    graphs: dict[int, Any] = field(default_factory=dict)


class Program:
    def __init__(self, graph: Graph, loops: Sequence[str]) -> None:
        self._device, self._gpu = graph.device, graph.device.plugin
        self._early, rest = _early_guards(graph)
        scheduled = schedule(rest, 1)
        self._offsets = scheduled.memory.offsets
        self._outputs = [
            (output_layout(place), place[2].form, graph.is_on_device(place[0]))
            for place in graph.outputs
        ]
        first_output = _FIRST_INPUT + len(graph.inputs)
        self._locations: dict[Node, Location] = {
            node.root or node: (first_output + k, 0) for k, node in enumerate(scheduled.outputs)
        }
        self._locations |= {node: (_FIRST_INPUT + node.attr, 0) for node in scheduled.inputs}
        self._numbers = [
            k
            for k, number in enumerate(graph.inputs)
            if graph.buffers[number].form and not graph.is_on_device(number)
        ]
        self._changing = first_output + len(graph.outputs) + 2 * len(self._numbers)
        self._changing += -self._changing % _AT_ONCE
        self._constants: list[DeviceArray] = []
        self._scratch = self._size = scheduled.memory.size
        self._parts: list[_LaunchList | BackendCall] = []
        self._link(scheduled.order, Graph(graph.buffers, path=graph.path))
        del self._locations, self._offsets
        scheduled.memory.size = self._size
        self._idle = threading.local()
        self.report = f"{explain.report(graph, scheduled, loops)}\n\n{self._summary()}"

    # Building.

    def _link(self, steps: Sequence[Any], checks: Graph) -> None:
        words: list[int] = []
        known: dict[Loop, list[Launch]] = {}
        for step in steps:
            if type(step.kernel) is Node:
                locations = [self._location(*operand) for operand in step.operands]
                self._parts.append(BackendCall(step.kernel.attr.call, locations, checks))
                continue
            if not self._parts or type(self._parts[-1]) is not _LaunchList:
                self._parts.append(queued := _LaunchList())
            if step.kernel not in known:
                known[step.kernel] = launches(step.kernel)
            queued.launches += [(launch, len(words)) for launch in known[step.kernel]]
            words += self._words_of(step, queued, checks)
        found = [launch for each in known.values() for launch in each]
        self._size += max([launch.scratch for launch in found], default=0)
        names = {body: f"k{k}" for k, body in enumerate(dict.fromkeys(x.body for x in found))}
        self.source = _source(names)
        self._words = self._gpu.from_host(np.array([*words, 0], np.int64))
        with self._gpu.current():
            module = self._gpu.cp.RawModule(code=self.source, options=OPTIONS)
            self._kernels = {body: module.get_function(name) for body, name in names.items()}
            self._fill = module.get_function("fill")
            self._addresses = list(map(self._address, self._constants))
            self._gpu.cp.cuda.get_current_stream().synchronize()  # any stream may read them now

    def _words_of(self, step: Step, queued: _LaunchList, checks: Graph) -> list[int]:
        guards = {line[2] for line in step.kernel.code if line[0] == "guard"}
        words = []
        for k, (node, offset) in enumerate(step.operands):
            if k in guards:
                on_a_value = checks.path[node.attr - 1] is not None
                queued.guards |= on_a_value
                queued.indexes |= not on_a_value
                words.append(node.attr * on_a_value)
            elif node.kind is NUMBER:
                words.append(as_word(node))
            else:
                slot, start = self._location(node, offset)
                words.append(start << _SLOT_BITS | slot)
        return [*words, self._scratch << _SLOT_BITS | _ARENA]

    def _location(self, node: Node, offset: int) -> Location:
        owner = node.root or node
        if owner.kind is DATA and owner not in self._locations:
            self._locations[owner] = self._changing + len(self._constants), 0
            self._constants.append(self._device.operand(owner.attr))
        slot, start = self._locations.get(owner) or (_ARENA, self._offsets[owner])
        return slot, start + offset * itemsize(node.dtype)

    def _summary(self) -> str:
        counts = [len(part.launches) for part in self._parts if type(part) is _LaunchList]
        graphed = [n for n in counts if n >= _WORTH_A_GRAPH]
        waits, pending = 0, False
        for part in self._parts:
            if isinstance(part, _LaunchList):
                pending |= part.guards
            elif part.needs_guards:
                waits, pending = waits + pending + (part.call.name == "guard"), False
        return (
            f"On {self._device.name!r}: {explain.counted(sum(counts), 'launch', 'es')} of CUDA C, "
            f"{sum(graphed):,} of them in {explain.counted(len(graphed), 'CUDA graph')}, and "
            f"{explain.counted(waits + pending, 'wait')} for guards"
        )

    # Running.

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        if self._early is not None:
            self._early(inputs)
        gpu = self._gpu
        with gpu.current():
            idle = vars(self._idle).setdefault(gpu.cp.cuda.get_current_stream().ptr, [])
            workspace = idle.pop() if idle else self._new_workspace()
            try:
                outputs = [self._empty(layout) for layout, _, _ in self._outputs]
                self._run(workspace, self._bound(workspace.table, inputs, outputs))
            finally:
                idle.append(workspace)
        for k, (_, form, on_device) in enumerate(self._outputs):
            if on_device:
                outputs[k].is_scalar = form is not Form.ARRAY
            else:
                outputs[k] = self._device.to_host(outputs[k])
        return outputs

    def _new_workspace(self) -> _Workspace:
        words = [0] * self._changing + self._addresses
        return _Workspace(self._gpu.from_host(np.array(words, np.int64)))

    def _empty(self, layout: Layout) -> DeviceArray:
        shape, order = whole_of(layout)
        return self._device.hold(self._gpu.cp.empty(shape, layout.dtype), order)  # type: ignore[no-any-return]

    def _address(self, x: DeviceArray) -> int:
        if (native := x.buffer.native) is None:
            native = self._device.native(DeviceArray(self._device, x.buffer))
        return native.data.ptr + x.place.offset  # type: ignore[no-any-return]

    def _bound(self, table: Array, inputs: Sequence[Array], outputs: list[Array]) -> list[Any]:
        """Fill in the table, and return what each of its slots holds."""
        device, start = self._device, table.data.ptr
        arena = device.hold(self._gpu.cp.empty((self._size,), np.uint8))
        slots: list[Any] = [None, None, arena, *inputs, *outputs]
        words = [0, self._gpu.flag(OUTSIDE).data.ptr] + [0] * (len(slots) - _ARENA)
        for k in self._numbers:
            words[_FIRST_INPUT + k] = start + 8 * len(words)
            words += np.frombuffer(inputs[k].tobytes().ljust(16, b"\0"), np.int64).tolist()
        for k in range(_ARENA, len(slots)):
            if not words[k]:
                if type(slots[k]) is not DeviceArray:
                    slots[k] = device.operand(slots[k])
                words[k] = self._address(slots[k])
        words += [0] * (self._changing - len(words))
        for k in range(0, len(words), _AT_ONCE):
            self._fill((1,), (1,), (start + 8 * k, *words[k : k + _AT_ONCE]))
        return slots + [None] * (self._changing - len(slots)) + self._constants

    def _run(self, workspace: _Workspace, slots: list[Any]) -> None:
        pending = False
        for k, part in enumerate(self._parts):
            if isinstance(part, _LaunchList):
                self._replay(workspace, k, part)
                if part.indexes:
                    self._gpu.expect(OUTSIDE)
                pending |= part.guards
                continue
            if pending and part.needs_guards:
                self._check(workspace)
                pending = False
            part(self._device, slots)
        if pending:
            self._check(workspace)

    def _check(self, workspace: _Workspace) -> None:
        if failed := int(self._gpu.to_host(workspace.table[_FAILED])):
            raise Diverged(failed - 1)

    def _replay(self, workspace: _Workspace, k: int, queued: _LaunchList) -> None:
        """The first run loads the kernels, which a capture may not do. The second captures."""
        graphs = workspace.graphs
        if k not in graphs or len(queued.launches) < _WORTH_A_GRAPH:
            self._launch(workspace, queued)
            graphs[k] = None
            return
        if graphs[k] is None:
            graphs[k] = self._capture(workspace, queued)
        graphs[k].launch()

    def _capture(self, workspace: _Workspace, queued: _LaunchList) -> Any:
        # Leaving a `with stream` block would not restore a stream that was chosen by `use`.
        cuda = self._gpu.cp.cuda
        users, stream = cuda.get_current_stream(), cuda.Stream(non_blocking=True)
        try:
            stream.use()
            stream.begin_capture()
            try:
                self._launch(workspace, queued)
            finally:
                graph = stream.end_capture()
        finally:
            users.use()
        return graph

    def _launch(self, workspace: _Workspace, queued: _LaunchList) -> None:
        table, words = workspace.table.data.ptr, self._words.data.ptr
        for (body, blocks, threads, _), position in queued.launches:
            self._kernels[body]((blocks,), (threads,), (table, words + 8 * position))


def _early_guards(graph: Graph) -> tuple[Replay | None, Graph]:
    """The first guards, if the host can decide them from its own inputs; and the rest."""
    late = set(filter(graph.is_on_device, graph.homes))
    early: list[Call] = []
    for call in graph.calls:
        is_guard = call.name == "guard"
        if late.isdisjoint([*call.results, *[place[0] for place in call.places()]]) and (
            is_guard or call.check is None
        ):
            early.append(call)
        elif is_guard:
            break
        else:
            late.update([call.operands[0][0]] if call.name in WRITES else call.results)
    if not (decided := {call.check for call in early if call.name == "guard"}):
        return None, graph
    rest = replace(graph, calls=[call for call in graph.calls if call.check not in decided])
    first = replace(graph, calls=early, outputs=[])
    return Replay(remove_dead_calls(first)), remove_dead_calls(rest)


def _source(names: dict[str, str]) -> str:
    given = range(_AT_ONCE)
    return "\n".join(
        [
            f"enum {{ SLOT_BITS = {_SLOT_BITS}, FAILED = {_FAILED}, BAD_INDEX = {_BAD_INDEX} }};",
            headers("codegen/numbers.h", "codegen/cuda/elements.h", "codegen/arithmetic.h"),
            f'extern "C" __global__ void fill(i8 *at, {", ".join(f"i8 a{k}" for k in given)}) {{',
            *[f"at[{k}] = a{k};" for k in given],
            "}",
            *[f"KERNEL({name}) {{\n{body}\n}}" for body, name in names.items()],
        ]
    )
