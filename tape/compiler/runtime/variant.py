"""One trace of a function, ready to run."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tape._variable import Variable
from tape.backends import Array
from tape.backends.native import pool
from tape.backends.native.toolchain import NoCompilerError, find_compiler
from tape.compiler.explain import report
from tape.compiler.ir.graph import Diverged, Untraceable
from tape.compiler.passes.pipeline import schedule
from tape.compiler.runtime import devices
from tape.compiler.runtime.host.program import Program, Workspace
from tape.compiler.runtime.replay import Replay
from tape.compiler.trace.arguments import Arguments
from tape.compiler.trace.capture import Capture
from tape.compiler.trace.guards import overlaps
from tape.core.checks.interrupts import install_hook, run_to_completion
from tape.core.modes.symbols import Form
from tape.core.mutation import storage, writes
from tape.core.tensor import Tensor, wrap

if TYPE_CHECKING:
    from tape.compiler.runtime.adjoint import Adjoint

_WARNED: list[str] = []
_NO_CHECK = -1


class Variant:
    def __init__(self, captured: Capture, idle: list[Workspace], adjoint: Adjoint | None) -> None:
        install_hook()
        graph = captured.graph
        self.since, self.path, self.build = captured.since, graph.path, captured.build
        self.variables, self.written = captured.variables, captured.written
        self.assigned, self.streams = captured.assigned, captured.streams
        self._flags, self.guards = captured.flags, captured.guards
        self.adjoint: Any = adjoint
        self.count = len(graph.outputs) - len(self.written) - len(self.assigned)
        """Of the outputs, how many are results."""
        self._scalars = [(k, place[2]) for k, place in enumerate(graph.outputs) if place[2].form]
        self.tensors = [k for k in captured.tensors if graph.outputs[k][2].form is not Form.WEAK]
        self.program: Callable[[Sequence[Array]], list[Array]]
        self._on_device: list[int] = []
        if graph.device is not None:
            there = [k for k, place in enumerate(graph.outputs) if graph.is_on_device(place[0])]
            self._on_device = [k for k in there if k < self.count]
            self._scalars = [(k, layout) for k, layout in self._scalars if k not in there]
            self.program, self.report = devices.program_for(graph, captured.loops)
            return
        try:
            find_compiler()
            scheduled = schedule(graph, pool.threads())
            self.program, self.report = (
                Program(graph, scheduled, idle),
                report(graph, scheduled, captured.loops),
            )
        except NoCompilerError as error:
            _warn_once(str(error))
            self.program, self.report = Replay(graph), report(graph, None, captured.loops)

    def forks_from(self, other: Variant, check: int) -> bool:
        """Whether this variant may suit inputs on which `other` failed this check."""
        if check == _NO_CHECK:
            return True
        ours, theirs = self.path[: check + 1], other.path[: check + 1]
        return ours[:check] == theirs[:check] and (ours != theirs or theirs[check] is None)

    def run(self, arguments: Arguments) -> list[Any]:
        """The outputs. Nothing is changed yet, so a failed check may still choose another way."""
        inputs = arguments.arrays
        for variable, trainable in self._flags:
            if variable._trainable != trainable:
                raise Diverged(_NO_CHECK)
        if self.variables:
            inputs = [*inputs, *map(arguments.value_of, self.variables)]
        if arguments.lifted is not None:
            inputs = [*inputs, *arguments.lifted.arrays]
        self.guards.check_aliases(arguments, self.written)
        if self.written or self.assigned:
            self._check_no_aliases(arguments.leaves)
        outputs = (
            self._run_with_generators(inputs, arguments.dry_run)
            if self.streams
            else self.program(inputs)
        )
        for k, layout in self._scalars:
            outputs[k] = layout.present(outputs[k])
        return outputs

    def _run_with_generators(self, inputs: Sequence[Array], rewinds: bool) -> list[Array]:
        states = [stream.state for stream in self.streams]
        try:
            return self.program(inputs)
        except Diverged:
            rewinds = True
            raise
        finally:
            for stream, state in zip(self.streams, states, strict=True) if rewinds else ():
                stream.state = state

    def finish(self, arguments: Arguments, outputs: list[Any]) -> Any:
        """Make the writes, and return the result."""
        if self.written or self.assigned:
            run_to_completion(partial(self._write, arguments, outputs))
        if arguments.has_tensors:
            for k in self.tensors:
                outputs[k] = wrap(outputs[k])
        elif self._on_device:
            for k in self._on_device:
                outputs[k] = devices.released(outputs[k])
        return self.build(outputs + arguments.leaves)

    def _write(self, arguments: Arguments, outputs: Sequence[Any]) -> None:
        targets = [arguments.leaves[k] for k in self.written] + self.assigned
        for target, value in zip(targets, outputs[self.count :], strict=True):
            if type(target) is Variable:
                writes.check(target, value)
                writes.replace(target, wrap(value))
            else:
                target[...] = value

    def _check_no_aliases(self, leaves: Sequence[Any]) -> None:
        """The trace took each argument to have memory of its own, with no gaps."""
        views = [x for x in leaves if isinstance(x, Tensor) and type(x._storage) is storage.View]
        shared = any(x._storage.base is v for x in views for v in self.assigned)  # type: ignore[union-attr]
        for k in self.written:
            target = leaves[k]
            if not target.flags.writeable:
                raise ValueError("assignment destination is read-only")
            if not storage.is_dense(target._array if isinstance(target, Tensor) else target):
                raise Untraceable("it writes to an argument that is a view with gaps")
            others = [*leaves[:k], *leaves[k + 1 :], *self.variables]
            shared = shared or any(overlaps(target, other) for other in others)
        if shared:
            raise Untraceable(
                "it writes to an argument or Variable that shares memory with another"
            )


def _warn_once(reason: str) -> None:
    if not _WARNED:
        _WARNED.append(reason)
        warnings.warn(
            f"tape.function replays its traces through NumPy, which is slower, because {reason}. "
            "Install gcc or clang, or name one in CC.",
            RuntimeWarning,
            stacklevel=6,
        )
