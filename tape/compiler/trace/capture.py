"""Run a function once on symbols, and note what it returns and what it changes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from tape._variable import Variable
from tape.backends import HOST, HOST_TYPES, DeviceArray
from tape.backends.native.toolchain import NoCompilerError, find_compiler
from tape.compiler.ir.graph import Graph, Untraceable
from tape.compiler.loops.trace.aliases import WRITES_ALIAS
from tape.compiler.loops.trace.policy import Rolling
from tape.compiler.passes.dead_code import remove_dead_calls
from tape.compiler.rewriting.calls import rewritten
from tape.compiler.trace.arguments import Arguments, Sources
from tape.compiler.trace.guards import Guards
from tape.compiler.trace.layouts import form_of
from tape.compiler.trace.numbers import number
from tape.compiler.trace.randomness import refuse_draw
from tape.compiler.trace.tracer import FAILS_LATE, Trace
from tape.compiler.trace.watch import LiftFailed, Watch
from tape.core import recording
from tape.core.checks.unrecorded import check_unrecorded
from tape.core.containers import nest
from tape.core.modes.symbols import Form, Symbol
from tape.core.tensor import Tensor, current, wrap
from tape.errors import NoGradientError
from tape.ops.manipulation.indexing import ALIASES_ROW
from tape.transforms.blocks import surfacing_our_errors
from tape.transforms.derived import derived_tensors

Builder = Callable[[Sequence[Any]], Any]

_FAILS_ROLLED = "what follows it fails on its results"
_AGAINST_ROLLING = _FAILS_ROLLED, WRITES_ALIAS

_IMMUTABLE = int, float, complex, str, bytes, range, slice, frozenset, type, Enum, np.dtype


@dataclass(slots=True)
class Capture:
    """The graph's inputs are the arguments' leaves, the Variables, and then the lifted values. Its
    outputs are the results, then the leaves that were written, and then the Variables that were."""

    graph: Graph
    since: int
    variables: list[Variable]
    written: list[int]
    assigned: list[Variable]
    streams: list[Any]
    """The bit generators that the graph draws from."""
    flags: list[tuple[Variable, bool]]
    """Each Variable whose `trainable` was looked at, with what it was."""
    moving: list[bool]
    """For the results and the written leaves, whether they depend on the arguments' `sources`."""
    tensors: list[int]
    """The results that were Tensors, and not plain arrays."""
    build: Builder
    """Makes the result from the graph's outputs, followed by the arguments' leaves."""
    guards: Guards
    watch: Watch
    loops: list[str]
    """What became of each loop."""


def capture(f: Callable[..., Any], arguments: Arguments, *cautions: str) -> Capture:
    """Trace `f`, and again with more caution if a shortcut of the tracer's is what stopped it."""
    try:
        captured = _capture(f, arguments, cautions)
        if captured.watch.streams.needs_second_trace() and not captured.watch.effects:
            first, captured = captured, _capture(f, arguments, cautions)
            if first.graph.fingerprint() != captured.graph.fingerprint():
                refuse_draw()
        return captured
    except LiftFailed:
        return capture(f, arguments, *cautions)
    except Untraceable as refusal:
        reason = str(refusal)
        if reason in cautions or reason not in (ALIASES_ROW, FAILS_LATE, *_AGAINST_ROLLING):
            raise
    return capture(f, arguments, *cautions, reason)


@recording.confined
def _capture(f: Callable[..., Any], arguments: Arguments, cautions: Sequence[str]) -> Capture:
    watch = Watch(f, arguments)
    streams = watch.streams
    off = next((reason for reason in cautions if reason in _AGAINST_ROLLING), _without_compiler())
    rolling = Rolling(
        arguments.unrolled,
        arguments.merges_branches,
        off,
        rewritten,
        watch.expect,
        watch.has_reached,
    )
    rolling.without_guards = arguments.without_guards
    outside, trace = recording.frame(), Trace(arguments.value_of, streams, rolling, cautions)
    frame = recording.Frame(
        quiet=outside.quiet or bool(outside.recorders),
        sealed=outside.sealed + outside.recorders,
        trace=trace,
    )
    try:
        with (
            recording.announced(trace),
            recording.inside(frame),
            watch.running(),
            surfacing_our_errors(),
        ):
            pairs = zip(arguments.leaves, arguments.arrays, strict=True)
            leaves = [_stand_in(trace, leaf, array) for leaf, array in pairs]
            with _following(arguments.sources, leaves) as moves:
                with watch.following(partial(_stand_in, trace)):
                    outcome = _run(f, arguments, leaves, trace)
                moving = [isinstance(y, Tensor) and moves(y) for y in outcome.outputs()]
            if problem := trace.failure or outcome.problem:
                trace.give_up(problem)
            if not all(array.is_unchanged() for array in rolling.plain):
                trace.give_up(WRITES_ALIAS)
            written = [arguments.leaves[k] for k in outcome.written]
            if not all(isinstance(x, Tensor | np.ndarray) for x in written):
                trace.give_up("it writes to a device's own array (pass a Tensor instead)")
            streams.check()
            return _finish(trace, outcome, moving, watch)
    except Exception:
        if rolling.has_begun:  # a list that has become an array, say, may be at fault
            watch.undo()
            raise Untraceable(_FAILS_ROLLED) from None
        raise
    finally:
        streams.put_back()
        trace.close()


def _without_compiler() -> str:
    try:
        find_compiler()
    except NoCompilerError as error:
        return str(error)
    return ""


def _run(
    f: Callable[..., Any], arguments: Arguments, leaves: list[Tensor], trace: Trace
) -> Outcome:
    try:
        return Outcome(f, arguments.with_leaves(leaves), leaves)
    except (TypeError, NoGradientError) as error:
        if arguments.has_tensors or arguments.sources:
            raise
        trace.give_up(f"it needs plain arrays and numbers ({type(error).__name__}: {error})")


class _Dependence(recording.Recorder):
    """Tags what depends on some sources, and keeps nothing."""

    def __init__(self, sources: Sources) -> None:
        super().__init__()
        self.would_watch = sources.variables  # type: ignore[assignment]

    def watch_variable(self, variable: Tensor) -> None:
        recording.add_tag(variable, self.tag)

    def retain(self, value_id: int) -> bool:
        return True

    def record(self, op: Any, inputs: Any, attrs: Any, outputs: Any) -> None:
        self.tag.dead.clear()


@contextmanager
def _following(sources: Sources | None, leaves: list[Tensor]) -> Iterator[Callable[[Tensor], bool]]:
    if sources is None:
        yield lambda y: False
        return
    with recording.opened(recorder := _Dependence(sources)):
        for x in itertools.compress(leaves, sources.leaves):
            recorder.watch_variable(x)
        yield lambda y: current(y) is not None and recorder.tracks(y)


def _stand_in(trace: Trace, leaf: Any, array: Any) -> Tensor:
    if type(array) is DeviceArray:
        return wrap(trace.input(array, form_of(array)))
    data = leaf._array if isinstance(leaf, Tensor) else leaf
    x = trace.input(array, Form.ARRAY if isinstance(data, np.ndarray) else Form.SCALAR)
    if isinstance(leaf, Tensor):
        trace.placement.put(x, HOST)
    return wrap(x) if isinstance(data, np.ndarray | np.generic) else number(wrap(x))


class Outcome:
    """What one run of `f` returns, and which of the Tensors among its arguments it writes."""

    def __init__(self, f: Callable[..., Any], arguments: Any, leaves: Sequence[Any]) -> None:
        given, before = nest.named_leaves(arguments), [_state(x) for x in leaves]
        self.result = recording.traceable(f)(*arguments[0], **arguments[1])
        self.leaves = leaves
        self.written = [k for k, x in enumerate(leaves) if _state(x) is not before[k]]
        self.problem = None
        if [(k, id(x)) for k, x in nest.named_leaves(arguments)] != [(k, id(x)) for k, x in given]:
            self.problem = "it changes a list, dict or dataclass that it was given"
        if any(leaves[k].shape != before[k].shape for k in self.written):
            self.problem = "it changes the shape of an argument"
        for instance, name in derived_tensors(self.result):
            self.problem = f"it returns a {type(instance).__name__} whose {name} is no field"
        known = {id(x) for _, x in given}
        found = [y.data if _is_sparse(y) else y for y in nest.leaves(self.result)]
        returned = {id(y): y for y in found if id(y) not in known}
        self.arrays: list[Any] = []
        """The results that are computed, each once."""
        for y in returned.values():
            if type(y) in HOST_TYPES or (isinstance(y, Tensor) and type(y) is not Variable):
                self.arrays.append(y)
            elif not isinstance(y, (*_IMMUTABLE, Variable)):
                self.problem = f"it returns a {type(y).__name__}, which is not a nest of arrays"

    def outputs(self) -> list[Any]:
        return self.arrays + [self.leaves[k] for k in self.written]


def _is_sparse(y: Any) -> bool:
    """Whether it is a `SparseTensor`, whose values are computed and whose pattern is constant."""
    return hasattr(type(y), "to_scipy")


def _state(x: Any) -> Any:
    """A Tensor's first write moves it to other memory."""
    return x._array if isinstance(x, Tensor) else x


def _finish(trace: Trace, outcome: Outcome, moving: list[bool], watch: Watch) -> Capture:
    outputs = outcome.outputs()
    symbols = [_as_symbol(trace, y) for y in outputs]
    shadows = list(trace.variables.values())
    assigned = [(v, x._array) for v, x, first in shadows if x._array is not first]
    trace.graph.outputs = [x.place for x in symbols + [x for _, x in assigned]]
    if trace.graph.device:
        trace.placement.catch_up()
    count = len(trace.graph.outputs)
    positions = {id(y): k for k, y in enumerate(outcome.arrays)}
    positions |= {id(x): count + k for k, x in enumerate(outcome.leaves)}
    guards, plain = watch.finish(trace.graph)
    tensors = [k for k, y in enumerate(outcome.arrays) if isinstance(y, Tensor)]
    return Capture(
        remove_dead_calls(trace.graph),
        trace.since,
        [variable for variable, _, _ in shadows],
        outcome.written,
        [variable for variable, _ in assigned],
        list(trace.streams.drawn),
        list(trace.flags.values()),
        moving,
        [k for k in tensors if symbols[k].place[0] not in plain],
        _builder(outcome.result, positions),
        guards,
        watch,
        trace.rolling.report(),
    )


def _as_symbol(trace: Trace, y: Any) -> Symbol:
    data = y
    if isinstance(y, Tensor):
        data = current(y)
        check_unrecorded(y)
    if isinstance(data, Symbol):
        usual = data.backend is trace and (data.base is None or data.base.dtype == data.dtype)
        return data if usual else data.copy("K")  # which also refuses a stray one
    if type(data) is DeviceArray:
        return trace.adopt(data)[()] if data.is_scalar else trace.adopt(data)
    if data.dtype.kind not in "biufc":
        trace.give_up(f"it returns an array of {data.dtype}")
    return trace.adopt(data) if type(data) is np.ndarray else trace.adopt(np.array(data))[()]


def _builder(result: Any, positions: dict[int, int]) -> Builder:
    if _is_sparse(result):
        build, data = result.builder(), _builder(result.data, positions)
        return lambda values: build(data(values))
    children = nest.children(result)
    if children is None or result is None:
        if id(result) in positions:
            return operator.itemgetter(positions[id(result)])
        return lambda values: result
    parts = [_builder(child, positions) for child in children.values()]
    if type(result) is tuple:
        return lambda values: tuple([part(values) for part in parts])
    if type(result) is list:
        return lambda values: [part(values) for part in parts]
    like = nest.with_children(result, dict.fromkeys(children))
    keyed = list(zip(children, parts, strict=True))
    return lambda values: nest.with_children(like, {key: part(values) for key, part in keyed})
