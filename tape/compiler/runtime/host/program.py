"""A scheduled graph as a function of its inputs' arrays."""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tape.backends import HOST, Array
from tape.backends.native import abi, pool, toolchain
from tape.compiler.codegen.c import sources
from tape.compiler.ir.graph import Diverged, Graph
from tape.compiler.ir.nodes import Node
from tape.compiler.passes.pipeline import Schedule
from tape.compiler.passes.tiling import TiledLoop
from tape.compiler.runtime.host.host_steps import HostStep
from tape.compiler.runtime.host.short_loops import bound_steps
from tape.compiler.runtime.host.table import Table
from tape.compiler.trace.layouts import output_layout
from tape.core.modes.symbols import Layout
from tape.core.mutation.window import axis_order

_RUN = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object)
_POOLED_BYTES = 1 << 16
_RUNTIMES: set[toolchain.Library] = set()  # kept loaded, since every program needs one
_KEYS = itertools.count()

Part = Callable[[tuple[Array, ...]], int | None]
"""A call list or a host step. It returns what a kernel does."""


class Workspace:
    """An arena, and the tables that point into it. One call uses it at a time."""

    __slots__ = ("arena", "bound")

    def __init__(self, size: int) -> None:
        raw = np.empty(size + 64, np.uint8)
        self.arena = raw[-HOST.address(raw) % 64 :][:size]
        self.bound: dict[int, tuple[Array, list[Part]]] = {}


class Program:
    """`idle` is the list of workspaces that the programs of one function share."""

    def __init__(self, graph: Graph, schedule: Schedule, idle: list[Workspace]) -> None:
        if not abi.holds():
            raise toolchain.NoCompilerError(abi.MISMATCH)
        uses = {
            (step.kernel, isinstance(item, TiledLoop)): None
            for item in schedule.order
            for step in (item.steps if isinstance(item, TiledLoop) else [item])
            if type(step.kernel) is not Node
        }
        files, entries = sources.write(uses, max(schedule.threads, 2))
        *self._libraries, runtime = toolchain.load([*files, sources.runtime()])
        _RUNTIMES.add(runtime)
        self._runtime = runtime
        for library, (text, _) in zip(self._libraries, files, strict=True):
            if "blas_" in text:
                library.link_blas(pool.blas_routines())
        links = {
            use: (self._libraries[e.file].address(e.name), e.numbers) for use, e in entries.items()
        }
        links[TiledLoop, False] = runtime.address("run_tiled_loop"), []
        slots = {
            node.root or node: len(graph.inputs) + k for k, node in enumerate(schedule.outputs)
        }
        slots |= {node: node.attr for node in schedule.inputs}
        self._table = table = Table(schedule.order, schedule.memory, slots, lambda *use: links[use])
        self._run = _RUN(runtime.address("run_call_list"))
        self._idle, self._size = idle, schedule.memory.size
        checks = Graph(graph.buffers, path=graph.path)
        self._parts = [
            part
            if isinstance(part, int)
            else HostStep(part, checks, schedule.memory.offsets, slots)
            for part in table.parts
        ]
        table.parts = []
        self._makers = [_maker(output_layout(place)) for place in graph.outputs]
        only_native = all(isinstance(part, int) for part in self._parts)
        self._each = _each if only_native else np.errstate(all="ignore")(_each)
        self._key = next(_KEYS)
        weakref.finalize(self, _forget, idle, self._key)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            workspace = self._idle.pop()
            parts = workspace.bound[self._key][1]
        except IndexError:
            workspace, parts = self._bind(None)
        except KeyError:
            workspace, parts = self._bind(workspace)
        try:
            outputs = [make() for make in self._makers]
            self._each(parts, (*inputs, *outputs))
            return outputs
        finally:
            self._idle.append(workspace)

    def _bind(self, workspace: Workspace | None) -> tuple[Workspace, list[Part]]:
        if workspace is None or workspace.arena.size < self._size:
            workspace = Workspace(self._size)
        words = self._table.for_arena(workspace.arena)
        start = HOST.address(words)
        steps = [part for part in self._parts if isinstance(part, HostStep)]
        bound = bound_steps(steps, workspace.arena, self._runtime)
        parts: list[Part] = [
            partial(self._run, start + part) if isinstance(part, int) else bound[part]
            for part in self._parts
        ]
        workspace.bound[self._key] = words, parts
        return workspace, parts


def _each(parts: list[Part], arrays: tuple[Array, ...]) -> None:
    for part in parts:
        if failed := part(arrays):
            raise Diverged(failed - 1)


def _forget(idle: list[Workspace], key: int) -> None:
    for workspace in list(idle):
        workspace.bound.pop(key, None)


def _maker(array: Layout) -> Callable[[], Array]:
    order = axis_order(array.phantom)
    empty = HOST.empty if array.size * array.dtype.itemsize >= _POOLED_BYTES else np.empty
    make = partial(empty, tuple([array.shape[k] for k in order]), array.dtype)
    back = tuple(np.argsort(order))
    return make if order == tuple(sorted(order)) else lambda: make().transpose(back)
