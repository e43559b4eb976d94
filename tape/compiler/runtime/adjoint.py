"""A compiled call as one op on a tape.

Only its inputs are saved. Its rule is another compiled function, which runs the call again under a
tape of its own and goes back through that. So custom rules and pauses inside it hold, and since the
rule is itself a compiled call, so do higher orders.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

from tape._variable import Variable
from tape.backends import Array
from tape.compiler.ir.graph import Untraceable
from tape.compiler.trace.arguments import Arguments, Sources
from tape.compiler.trace.capture import Capture, Outcome, capture
from tape.core import recording
from tape.core.backward import backward_within
from tape.core.containers import nest
from tape.core.gradient_tape import GradientTape
from tape.core.modes.symbols import Form, Weak
from tape.core.mutation import storage
from tape.core.op import Kind, Op
from tape.core.operation import offer
from tape.core.tensor import Tensor, current, wrap
from tape.core.vspace import Dense, VSpace
from tape.errors import TapeError
from tape.ops.arrays import alias, as_tensor, from_native
from tape.ops.protocols.storing import writable

if TYPE_CHECKING:
    from tape.compiler.function import Function
    from tape.compiler.runtime.variant import Variant

_HOLE = object()


def open_tapes(frame: recording.Frame) -> Sequence[recording.Recorder]:
    """The recorders, if they are all tapes and nothing else needs to see each op."""
    if frame.batching or frame.is_inspected or frame.trace is not None:
        return ()
    return frame.recorders if all(isinstance(r, GradientTape) for r in frame.recorders) else ()


def sources_of(arguments: Arguments) -> Sources:
    tapes = recording.frame().recorders
    leaves = [isinstance(x, Tensor) and recording.is_tracked(x) for x in arguments.leaves]
    return Sources(tuple(leaves), partial(_is_watched, tapes=tapes))


def _is_watched(variable: Variable, tapes: Sequence[recording.Recorder] = ()) -> bool:
    return any(
        t.would_watch(variable) or t.tracks(variable) for t in tapes or recording.frame().recorders
    )


def _sources() -> set[int]:
    return set().union(*[tape.leaves for tape in recording.frame().recorders])


class Adjoint:
    def __init__(
        self,
        f: Callable[..., Any],
        arguments: Arguments,
        captured: Capture,
        compile: type[Function],
    ) -> None:
        self.f, self.name = f, getattr(f, "__name__", "function")
        self.like = arguments.with_leaves([_HOLE] * len(arguments.leaves))
        self.variables, self.since = captured.variables, captured.since
        self.fingerprint = captured.graph.fingerprint()
        self.weak = [place[2].form is Form.WEAK for place in captured.graph.outputs]
        self.moving = [a and not b for a, b in zip(captured.moving, self.weak, strict=False)]
        assert arguments.sources is not None
        watched = {v._id for v in self.variables if arguments.sources.variables(v)}
        self.sources = Sources(arguments.sources.leaves, lambda variable: variable._id in watched)
        self.rolling = arguments.unrolled, arguments.merges_branches
        self.cleared = _sources()
        self.pullback = compile(self._pull)
        self.ran_python = False

    def is_current(self, arguments: Arguments) -> bool:
        """False if a value that the function may have kept as a constant is now a source."""
        if any(_is_watched(v) and not self.sources.variables(v) for v in self.variables):
            return False
        if arguments.compiled_before:  # which it would not have been, had it closed over a source
            return True
        return all(source > self.since for source in _sources() - self.cleared)

    def record(self, variant: Variant, arguments: Arguments, outputs: list[Any]) -> Any:
        leaves = list(map(_held, arguments.leaves))
        inputs = [*leaves, *self.variables]
        for variable in self.variables:
            current(variable)
        was_tensor = [isinstance(x, Tensor) for x in leaves]
        versions = self._versions()

        def rule(g: Any, inputs: Sequence[Any], needs: Sequence[bool], used: Any) -> list[Any]:
            leaves = [
                as_tensor(x) if was else x for x, was in zip(inputs, was_tensor, strict=False)
            ]
            seeds = zip(g if isinstance(g, tuple) else (g,), used, strict=True)
            then = inputs[len(leaves) :] if versions != self._versions() else ()
            return self._gradients(
                leaves, [dy is not None and (dy, m) for dy, m in seeds], needs, then
            )

        op = Op(f"function({self.name})", Kind.GENERAL, self.f, (), "inputs")
        op.joint = op.read_rule(rule)
        results = [y if weak else wrap(y) for y, weak in zip(outputs, self.weak, strict=True)]
        if tensors := list(compress(results, self.moving)):
            offer(op, inputs, {}, tensors)
        for k, value in zip(variant.written, results[variant.count :], strict=True):
            writable(arguments.leaves[k], value)[...] = value
        for k in set(range(variant.count)).difference(variant.tensors):
            results[k] = outputs[k] if self.weak[k] else outputs[k].copy()
        return variant.build(results + arguments.leaves)

    def _versions(self) -> list[int]:
        return [storage.of(variable).version for variable in self.variables]

    def _gradients(
        self, leaves: list[Any], seeds: list[Any], needs: Sequence[bool], then: Sequence[Array]
    ) -> list[Dense | None]:
        """`then` holds the values that the Variables had, if they have been assigned since."""
        seeds = nest.map_leaves(lambda x: x if x is False else as_tensor(x), seeds)
        values = {v._id: _data(x) for v, x in zip(self.variables, then, strict=False)}
        with recording.inside(replace(recording.frame(), device=None)):  # which is no recording
            found = self._pulled(leaves, seeds, needs, values)
        if self.ran_python:
            self._verify(leaves, values)
        if not recording.is_active():
            found = nest.map_leaves(_data, found)
        return [part and Dense(*part) for part in found]

    def _pulled(self, leaves: list[Any], seeds: Any, needs: Any, values: dict[int, Array]) -> Any:
        if not values:
            return self.pullback(leaves, seeds, needs)
        arguments = Arguments((leaves, seeds, needs), {})
        arguments.variables = values
        try:
            if recording.is_active():
                raise Untraceable("")
            return self.pullback._compiled(arguments)
        except Untraceable:
            self._refuse("a Variable that has been assigned")

    def _pull(self, leaves: list[Any], seeds: list[Any], needs: Sequence[bool]) -> list[Any]:
        self.ran_python = True
        tape = GradientTape()
        with recording.opened(tape):
            copies = list(map(_private, leaves))
            sources = [x for x, need in zip(copies + self.variables, needs, strict=True) if need]
            for x in sources:
                tape.watch(x)
            ids = [x._id for x in sources]
            outcome = Outcome(self.f, self._filled(copies), copies)
            targets = [alias(as_tensor(y)) for y in compress(outcome.outputs(), self.moving)]
        if len(targets) != len(seeds):
            self._refuse("a value that has changed")
        given = [(y, Dense(*seed)) for y, seed in zip(targets, seeds, strict=True) if seed]
        space = VSpace(recording.is_active())
        found = iter(backward_within(tape, given, ids))
        gradients = [next(found) if need else None for need in needs]
        return [g and (as_tensor(space.plain(g)), g.mask) for g in gradients]

    def _filled(self, leaves: Sequence[Any]) -> Any:
        remaining = iter(leaves)
        return nest.map_leaves(lambda x: next(remaining) if x is _HOLE else x, self.like)

    def _verify(self, leaves: list[Any], variables: dict[int, Array]) -> None:
        """The rule ran Python again, which must still close over what it did at first."""
        self.ran_python = False
        with recording.inside(recording.Frame(quiet=True)):
            arguments = Arguments(*self._filled(leaves))
            arguments.variables, arguments.sources = variables, self.sources
            arguments.unrolled, arguments.merges_branches = self.rolling
            try:
                captured = capture(self.f, arguments)
                captured.watch.undo()
                same = captured.graph.fingerprint() == self.fingerprint
            except Untraceable:
                same = False
        if not same:
            self.pullback = type(self.pullback)(self._pull)
            self._refuse("a value that has changed")

    def _refuse(self, what: str) -> Any:
        raise TapeError(
            f"The gradient of the tape.function {self.name} runs it again, but it closes over "
            f"{what} since. Pass that as an argument, or compile the gradient as a whole: "
            "tape.function(tape.grad(f))."
        )


def _held(x: Any) -> Any:
    """A tape cannot tell when a device's own array changes, so it is given a copy."""
    copy = None if isinstance(x, Tensor) else from_native(x)
    return x if copy is None else copy


def _private(x: Any) -> Any:
    return alias(x) if isinstance(x, Tensor) and type(x._array) is not Weak else x


def _data(x: Any) -> Array:
    return current(x) if isinstance(x, Tensor) else x
