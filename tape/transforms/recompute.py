"""`recompute` and `iterate`: less memory for more time."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tape.backends import LARGE, DeviceArray
from tape.core import recording
from tape.core.backward import backward_within
from tape.core.checks import routes
from tape.core.checks.checksums import checksum
from tape.core.containers import nest
from tape.core.gradient_tape import GradientTape
from tape.core.modes.batched import unbatched
from tape.core.modes.segment import Segment, tape_over
from tape.core.mutation import storage
from tape.core.mutation.snapshots import snapshot
from tape.core.op import Kind, Op
from tape.core.saved import SavedTensor, as_array
from tape.core.tensor import Tensor, current, is_inexact, next_id, wrap
from tape.core.vspace import Dense, VSpace
from tape.errors import TapeError
from tape.ops.arrays import alias, as_tensor
from tape.ops.values import complain_if
from tape.state.rewinding import Rewinder
from tape.transforms.custom import read_only
from tape.transforms.deferred import rolled_steps
from tape.transforms.pickling import transform

Function = Callable[..., Any]


@transform
def recompute(f: Function) -> Function:
    """`f`, but a tape saves only its arguments, and runs it again in the backward pass.

    It must give the same result then, and must not write to its arguments or to outside arrays.
    """
    op = Op(f"recompute({getattr(f, '__name__', 'f')})", Kind.GENERAL, f, ())

    def call(arguments: Any) -> Any:
        args, kwargs = nest.map_leaves(
            lambda x: _argument(x, "A function under recompute"), arguments
        )
        return recording.traceable(f)(*args, **kwargs)

    @functools.wraps(f)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (tapes := _open_tapes()):
            return recording.traceable(f)(*args, **kwargs)
        arguments = _synced((args, kwargs))
        kept = {tape: _Kept(arguments, tape) for tape in tapes}
        rewinder = Rewinder([f, *[x for x in nest.leaves(arguments) if not hasattr(x, "flags")]])
        result = _run_collapsed(op, _Repeatable(call), arguments, kept, rewinder)
        rewinder.settle()
        return result

    return wrapper


def iterate(step: Function, state: Any, n: int, checkpoints: int | None = None) -> Any:
    """`for i in range(n): state = step(i, state)`, with few states kept for the backward pass.

    The others are computed again, on the binomial schedule of Griewank and Walther (2000), which
    takes the fewest steps for the memory. Under `tape.function`, or if `step` is one, a long loop
    is compiled whole instead, and its checkpoints on each level take about as much, or 1 MiB.

    Args:
        step: May write to its state, but to no outside array, and must give the same result
            whenever it is called again with the same `i`.
        checkpoints: The most states to keep. The default is 2 log2(n).
    """
    n = operator.index(n)
    slots = max(math.ceil(2 * math.log2(max(n, 1))), 1) if checkpoints is None else checkpoints
    if n < 0 or operator.index(slots) < 1:
        raise TapeError(
            f"iterate needs n >= 0 and checkpoints >= 1, but got {n} and {checkpoints}."
        )
    op = Op(f"iterate({getattr(step, '__name__', 'step')})", Kind.GENERAL, step, ())
    state, done = nest.map_leaves(_argument, state), 0
    if _may_roll(step, state, checkpoints):
        done, state = rolled_steps(step, state, n, slots)
    step = getattr(step, "_with_counter", step)  # a tape.function would trace again for each i
    advance = _Repeatable(_Advance(step))
    histories = {tape: _History(advance, slots) for tape in _open_tapes()}
    state, next_stop, free = _synced(state), done, slots
    rewinder = Rewinder([op.reference] if histories else [])
    for i in range(done, n):
        if not histories:
            state = step(i, state)
            continue
        if i == next_stop:
            for tape, history in histories.items():
                history.stack.append((i, _Kept(state, tape)))
            next_stop, free = i + _stride(n - i, free), free - 1
        sources = {tape: _StateAt(history, i) for tape, history in histories.items()}
        state = _run_collapsed(op, functools.partial(advance, i), state, sources, rewinder)
    rewinder.settle()
    return state


def _may_roll(step: Function, state: Any, checkpoints: int | None) -> bool:
    """A large state stays with the binomial schedule if that was asked for, or if each step is a
    compiled call already, whose kernels use threads."""
    is_small = all(getattr(x, "size", 1) < LARGE for x in nest.leaves(state))
    if recording.frame().trace is None:
        return is_small and hasattr(step, "_with_counter")
    return is_small or checkpoints is None


class _Repeatable:
    """Code whose compiled calls go the same way in every run. See Note [Routes].

    The arguments before the last, if there are any, say which piece of work is meant.
    """

    def __init__(self, code: Function) -> None:
        self.code = code
        self.logs: dict[tuple[int, ...], routes.Log] = {}

    def __call__(self, *args: Any) -> Any:
        if (log := self.logs.get(args[:-1])) is not None:
            return log.later_run(self.code, *args)
        log = self.logs[args[:-1]] = routes.Log()
        return log.first_run(self.code, *args)


class _Advance:
    """A step, on a state whose arrays are copies.

    Copies do not see each other's writes, so arrays that shared memory may not be written.
    """

    def __init__(self, step: Function) -> None:
        self.step = step
        self.shared: dict[int, list[bool]] = {}

    def __call__(self, i: int, state: Any) -> Any:
        leaves = nest.leaves(state)
        locks = self.shared.get(i) or [False] * len(leaves)
        who = "A step of iterate, after putting arrays that share memory into the state,"
        copies = [
            _argument(x, who if lock else None) for x, lock in zip(leaves, locks, strict=True)
        ]
        state = self.step(i, nest.rebuild(state, copies))
        leaves = nest.leaves(state)
        arrays = [x for x in leaves if isinstance(x, Tensor) and x.ndim]
        locks = (
            [
                isinstance(x, Tensor) and sum(np.shares_memory(x, other) for other in arrays) > 1
                for x in leaves
            ]
            if len({id(storage.base_of(x)) for x in arrays}) < len(arrays)
            else []
        )
        if any(locks):
            self.shared[i + 1] = locks
        return state


def _stride(steps: int, slots: int) -> int:
    """How far from a kept state to keep the next, to reverse `steps` in `slots`, its own too.

    With s slots and each step run at most t times more, C(s + t, t) steps can be reversed.
    """
    if slots == 1 or steps <= 1:
        return steps
    t = 1
    while math.comb(slots + t, t) < steps:
        t += 1
    rest_at_most, rest_at_least = math.comb(slots - 1 + t, t), math.comb(slots + t - 2, t - 1)
    fewest = math.comb(slots + t - 2, t - 2) if t > 1 else 1
    return max(min(fewest, steps - rest_at_least), steps - rest_at_most, 1)


class _History:
    """The states of one `iterate` that one tape keeps, and the way to any other."""

    def __init__(self, step: Function, slots: int) -> None:
        self.step, self.slots = step, slots
        self.stack: list[tuple[int, _Kept]] = []
        self.last_asked = math.inf

    def state(self, i: int) -> Any:
        if i >= self.last_asked:  # another backward pass, which other recorders may be following
            del self.stack[1:]
        self.last_asked = i
        while self.stack[-1][0] > i:
            self.stack.pop()
        at, state = self.stack[-1][0], self.stack[-1][1].load()
        while at < i:
            stop = min(at + _stride(i + 1 - at, self.slots - len(self.stack) + 1), i)
            # A tape that watches nothing is open, so that new arrays are Tensors as they were.
            with recording.opened(tape_over((), False)):
                for k in range(at, stop):
                    state = self.step(k, state)
            if (at := stop) < i:
                self.stack.append((at, _Kept(_synced(state), None)))
        return state


@dataclass(slots=True)
class _StateAt:
    history: _History
    step: int

    def load(self) -> Any:
        return self.history.state(self.step)

    def held(self) -> list[Any]:
        return [value for _, state in self.history.stack for value in state.held()]


class _Kept:
    """A nest of values, as they are now."""

    def __init__(self, values: Any, owner: GradientTape | None) -> None:
        def keep(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return snapshot(x) if type(x) is np.ndarray else x
            return SavedTensor(storage.stable(x), x, owner)

        self.values = nest.map_leaves(keep, values)

    def load(self) -> Any:
        if trace := recording.frame().trace:
            trace.forget()
        return nest.map_leaves(lambda x: x.revive() if type(x) is SavedTensor else x, self.values)

    def held(self) -> list[Any]:
        return nest.leaves(self.values)


def _open_tapes() -> list[GradientTape]:
    """The innermost first, since it may be keeping the others from forgetting."""
    return [r for r in recording.frame().recorders[::-1] if isinstance(r, GradientTape)]


def _synced(values: Any) -> Any:
    for x in nest.leaves(values):
        if isinstance(x, Tensor):
            current(x)
    return values


def _argument(x: Any, locked_for: str | None = None) -> Any:
    """A value as the function gets it: one that it cannot change for anybody else."""
    if isinstance(x, Tensor):
        return read_only(alias(x), locked_for) if locked_for else alias(x)
    if type(x) is not np.ndarray:
        return x
    takes_writes = not locked_for and is_inexact(x.dtype) and recording.is_active()
    return as_tensor(x) if takes_writes else x.copy("K")


def _run_collapsed(
    op: Op,
    call: Function,
    arguments: Any,
    sources: Mapping[GradientTape, _Kept | _StateAt],
    rewinder: Rewinder,
) -> Any:
    """`call(arguments)` as one entry on each tape. Its source gives the arguments again."""
    since, settings = next_id(), _Settings(np.getbufsize(), np.geterr())
    with recording.inside(replace(recording.frame(), frozen_before=since)):
        result = nest.map_leaves(_renewed, call(arguments))
    outputs = [y for y in nest.leaves(result) if isinstance(y, Tensor)]
    argument_ids = [x._id for x in nest.leaves(arguments) if isinstance(x, Tensor)]
    of_result = checksum(nest.leaves(result))
    for tape, source in sources.items():
        if any(map(tape.tracks, outputs)):
            segment, sole_tape = Segment(tape, since, outputs), recording.frame().sole_tape is tape
            checksums = of_result, _saved_checksum(segment)
            totals = (_totals(outputs), _totals(segment.saved)) if tape.device else ()
            replay = _Replay(
                op.name,
                call,
                source.load,
                argument_ids,
                checksums,
                totals,
                sole_tape,
                settings,
                rewinder,
            )
            segment.collapse(op, replay, source.held)
    return result


@dataclass(slots=True)
class _Settings:
    """NumPy's, which a backward pass changes. The size of its buffers decides how a sum rounds."""

    buffer_size: int
    errors: Mapping[str, Any]

    def run(self, code: Function, *args: Any) -> Any:
        """Code may catch a floating-point error, but has given its warnings already."""
        raising = {kind: how for kind, how in self.errors.items() if how == "raise"}
        with np.errstate(**raising):
            np.setbufsize(self.buffer_size)
            return code(*args)


@dataclass(slots=True)
class _Replay:
    """The rule of a collapsed segment: record it again, and go back through that."""

    name: str
    call: Function
    source: Callable[[], Any]
    argument_ids: list[int]
    checksums: tuple[int, int]
    """Of the result, and of what was saved: `x * w` at 0 has one result for any `w`."""
    totals: tuple[dict[str, Any], ...]
    """The same, for what is on devices."""
    sole_tape: bool
    """Whether shortcuts were taken, which save some values in another form."""
    settings: _Settings
    rewinder: Rewinder

    def __call__(self, all_g: Sequence[Dense | None], ids: Sequence[int], exact: bool) -> list[Any]:
        # Arguments are replaced by new values, so that the same Tensor in a closure counts apart.
        arguments = nest.map_leaves(_renewed, self.settings.run(self.source))
        stand_ins = [x for x in nest.leaves(arguments) if isinstance(x, Tensor)]
        self._require(len(stand_ins) == len(self.argument_ids))
        origins = {x._id: i for x, i in zip(stand_ins, self.argument_ids, strict=True) if i in ids}
        origins |= {i: i for i in ids}
        tape, outputs = self._record(arguments, origins, ids, exact)
        if changed := self.rewinder.changed():
            # The values agree, but the gradient need not: `x[k]` is the same for every k at x = 0.
            del tape, outputs
            with self.rewinder.rewound(changed):
                tape, outputs = self._record(arguments, origins, ids, exact)
        seeds = [(y, g) for y, g in zip(outputs, all_g, strict=True) if g is not None]
        found = backward_within(tape, seeds, list(origins))
        space = VSpace(recording.is_active())
        totals: dict[int, Dense | None] = dict.fromkeys(ids)
        for origin, g in zip(origins.values(), found, strict=True):
            total = totals[origin]
            totals[origin] = space.add(total, g) if total and g else total or g
        return list(totals.values())

    def _record(
        self, arguments: Any, origins: dict[int, int], ids: Sequence[int], exact: bool
    ) -> tuple[GradientTape, list[Tensor]]:
        """Run the call on a new tape, and check that it does what it did at first."""
        tape = tape_over(ids, self.sole_tape)
        with recording.opened(tape):
            for x in nest.leaves(arguments):
                if isinstance(x, Tensor) and x._id in origins:
                    tape.watch(x)
            result = nest.leaves(nest.map_leaves(_renewed, self.settings.run(self.call, arguments)))
            comparable = exact and self.sole_tape == (recording.frame().sole_tape is tape)
        outputs = [y for y in result if isinstance(y, Tensor)]
        segment = Segment(tape, 0, outputs)
        self._require(checksum(result) == self.checksums[0])
        self._require(not comparable or _saved_checksum(segment) == self.checksums[1])
        for values, before in zip(
            [outputs, segment.saved][: 1 + comparable], self.totals, strict=False
        ):
            self._require_close(_totals(values), before)
        self._require(not exact or {origins[i] for i in segment.read if i in origins} == set(ids))
        return tape, outputs

    def _require(self, same: bool) -> None:
        if not same:
            raise self._changed()

    def _require_close(self, now: dict[str, Any], before: dict[str, Any]) -> None:
        """A device need not add in the same order twice, and is not waited for."""
        self._require(now.keys() == before.keys())
        for device, totals in now.items():
            complain_if(abs(totals - before[device]) > 1e-6 * totals[1], self._changed())

    def _changed(self) -> TapeError:
        return TapeError(
            f"{self.name} did not do the same when it was run again for the gradient. It may "
            "draw random numbers, or use a Variable, an array or a name that has changed. "
            "Pass such values as arguments, and seed a generator inside the function."
        )


def _renewed(x: Any) -> Any:
    return alias(x) if isinstance(x, Tensor) else x


def _saved_checksum(segment: Segment) -> int:
    values = list(map(as_array, segment.saved))
    distinct = {id(value): value for value in values}  # Several rules may have saved one array.
    checksums = {key: checksum([value]) for key, value in distinct.items()}
    return sum(checksums[id(value)] for value in values)


def _totals(values: Iterable[Any]) -> dict[str, Any]:
    """For each device, the sum of the elements that are there, and of their magnitudes."""
    totals: dict[str, Any] = {}
    for value in values:
        data = unbatched(value._array if isinstance(value, Tensor) else as_array(value))
        if type(data) is DeviceArray:
            x: Any = wrap(data).real
            part: Any = np.stack([x.sum(dtype=float), abs(x).sum(dtype=float)])
            totals[x.device] = totals[x.device] + part if x.device in totals else part
    return totals
