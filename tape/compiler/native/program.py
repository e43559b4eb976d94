"""A scheduled graph as a function of its inputs' arrays."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tape.backends import HOST, Array
from tape.compiler.bands import Band
from tape.compiler.graph import WRITES, Diverged, Graph
from tape.compiler.kernels import Step
from tape.compiler.lowering import output_layout
from tape.compiler.native import sources, toolchain
from tape.compiler.native.table import Table
from tape.compiler.nodes import DATA, INPUT, Node, itemsize
from tape.compiler.pipeline import Schedule
from tape.compiler.replay import checked, view_of
from tape.core.symbols import Layout
from tape.core.window import axis_order

_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)
_POOLED_BYTES = 1 << 16


class Workspace:
    """An arena, and the tables that point into it. One call uses it at a time."""

    __slots__ = ("arena", "tables")

    def __init__(self, size: int) -> None:
        raw = np.empty(size + 64, np.uint8)
        self.arena = raw[-HOST.address(raw) % 64 :][:size]
        self.tables: dict[int, tuple[Array, int]] = {}


class Program:
    """`idle` is the list of workspaces that the programs of one function share."""

    def __init__(self, graph: Graph, schedule: Schedule, idle: list[Workspace]) -> None:
        uses = {
            (step.kernel, isinstance(item, Band)): None
            for item in schedule.order
            for step in (item.steps if isinstance(item, Band) else [item])
            if type(step.kernel) is not Node
        }
        files, entries = sources.write(uses, max(schedule.threads, 2))
        self.sources = [text for text, _ in files]
        *self._libraries, runtime = toolchain.load([*files, _runtime_source()])
        _RUNTIMES.add(runtime)
        links = {
            use: (self._libraries[e.file].address(e.name), e.numbers) for use, e in entries.items()
        }
        links[Band, False] = runtime.address("run_band"), []
        slots = {
            node.root or node: len(graph.inputs) + k for k, node in enumerate(schedule.outputs)
        }
        slots |= {node: node.attr for node in schedule.inputs}
        self._table = table = Table(schedule.order, schedule.plan, slots, lambda *use: links[use])
        self._run, self._idle, self._size = (
            _RUN(runtime.address("run_stretch")),
            idle,
            schedule.plan.size,
        )
        checks = Graph(graph.buffers, path=graph.path)
        self._parts = [
            part if isinstance(part, int) else _HostStep(part, checks, schedule, slots)
            for part in table.parts
        ]
        table.parts = []
        self._makers = [_maker(output_layout(place)) for place in graph.outputs]
        self._key = next(_KEYS)
        weakref.finalize(self, _forget, idle, self._key)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            workspace = self._idle.pop()
            address = workspace.tables[self._key][1]
        except IndexError:
            workspace, address = self._prepare(None)
        except KeyError:
            workspace, address = self._prepare(workspace)
        try:
            outputs = [make() for make in self._makers]
            arrays = (*inputs, *outputs)
            for part in self._parts:
                if type(part) is not int:
                    part(workspace.arena, arrays)  # type: ignore[operator]
                elif failed := self._run(address + part, arrays):
                    raise Diverged(failed - 1)
            return outputs
        finally:
            self._idle.append(workspace)

    def _prepare(self, workspace: Workspace | None) -> tuple[Workspace, int]:
        if workspace is None or workspace.arena.size < self._size:
            workspace = Workspace(self._size)
        words = self._table.for_arena(workspace.arena)
        workspace.tables[self._key] = words, HOST.address(words)
        return workspace, HOST.address(words)


_RUNTIMES: set[toolchain.Library] = set()
_KEYS = iter(range(1 << 62))


def _forget(idle: list[Workspace], key: int) -> None:
    for workspace in list(idle):
        workspace.tables.pop(key, None)


@cache
def _runtime_source() -> tuple[str, bool]:
    where = (
        f"#define TUPLE_ITEMS {tuple.__basicsize__}\n#define ARRAY_DATA {object.__basicsize__}\n"
    )
    return where + sources.header("elements.h") + sources.header("runtime.c"), False


def _maker(array: Layout) -> Callable[[], Array]:
    order = axis_order(array.phantom)
    empty = HOST.empty if array.size * array.dtype.itemsize >= _POOLED_BYTES else np.empty
    make = partial(empty, tuple([array.shape[k] for k in order]), array.dtype)
    back = tuple(np.argsort(order))
    return make if order == tuple(sorted(order)) else lambda: make().transpose(back)


class _HostStep:
    """A call that the back end runs, on views of the program's memory."""

    def __init__(
        self, step: Step, checks: Graph, schedule: Schedule, slots: dict[Node, int]
    ) -> None:
        self.call, self.checks = step.kernel.attr.call, checks

        def locate(node: Node, offset: int) -> tuple[Any, int]:
            owner, shift = node.root or node, offset * itemsize(node.dtype)
            if owner.kind is DATA:
                return owner.attr, shift
            if owner.kind is INPUT or owner in slots:
                return slots[owner], shift
            return None, schedule.plan.offsets[owner] + shift

        homes = [locate(*operand) for operand in step.operands]
        if self.call.name in WRITES:
            homes.insert(0, homes.pop())
        count = len(homes) - len(self.call.results)
        self.operands, self.results = homes[:count], homes[count:]

    def __call__(self, arena: Array, arrays: Sequence[Array]) -> None:
        def view(home: tuple[Any, int], offset: int, layout: Layout) -> Array:
            memory, start = home
            if type(memory) is int:
                memory = arrays[memory]
                memory = memory.transpose(axis_order(memory))
            return view_of(arena if memory is None else memory, start + offset, layout)

        homes = iter(self.operands)
        operands = [
            x[2].present(view(next(homes), *x[1:])) if type(x) is tuple else x
            for x in self.call.operands
        ]
        with np.errstate(all="ignore"):
            results = checked(self.call, operands, self.checks)
        for home, number, result in zip(self.results, self.call.results, results, strict=True):
            view(home, 0, self.checks.buffers[number])[...] = result
