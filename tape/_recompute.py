"""`recompute` and `iterate`: less memory for more time."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tape._custom import read_only
from tape.backends import DeviceArray
from tape.core import nest, recording, storage
from tape.core.backward import backward_within
from tape.core.batched import unbatched
from tape.core.gradient_tape import GradientTape
from tape.core.op import Kind, Op
from tape.core.saved import Traced, as_array, checksum, snapshot
from tape.core.stretch import Stretch, tape_over
from tape.core.tensor import Tensor, current, is_inexact, next_id, wrap
from tape.core.vspace import Dense, VSpace
from tape.errors import TapeError
from tape.ops.arrays import alias, as_tensor
from tape.ops.values import complain_if

Function = Callable[..., Any]


def recompute(f: Function) -> Function:
    """`f`, but a tape saves only its arguments, and runs it again in the backward pass.

    It must give the same result then, and must not write to its arguments or to outside arrays.
    """
    op = Op(f"recompute({getattr(f, '__name__', 'f')})", Kind.GENERAL, f, ())

    def call(arguments: Any) -> Any:
        args, kwargs = nest.map_leaves(
            lambda x: _argument(x, "A function under recompute"), arguments
        )
        return f(*args, **kwargs)

    @functools.wraps(f)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (tapes := _open_tapes()):
            return f(*args, **kwargs)
        arguments = _synced((args, kwargs))
        kept = {tape: _Kept(arguments, tape) for tape in tapes}
        return _run_collapsed(op, call, arguments, kept)

    return wrapper


def iterate(step: Function, state: Any, n: int, checkpoints: int | None = None) -> Any:
    """`for i in range(n): state = step(i, state)`, with few states kept for the backward pass.

    The others are computed again, on the binomial schedule of Griewank and Walther (2000), which
    takes the fewest steps for the memory.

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
    step = getattr(step, "_with_counter", step)  # a tape.function would trace again for each i
    advance = _Advance(step)
    histories = {tape: _History(advance, slots) for tape in _open_tapes()}
    state = _synced(nest.map_leaves(_argument, state))
    next_stop, free = 0, slots
    for i in range(n):
        if not histories:
            state = step(i, state)
            continue
        if i == next_stop:
            for tape, history in histories.items():
                history.stack.append((i, _Kept(state, tape)))
            next_stop, free = i + _stride(n - i, free), free - 1
        sources = {tape: _StateAt(history, i) for tape, history in histories.items()}
        state = _run_collapsed(op, functools.partial(advance, i), state, sources)
    return state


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
            return Traced(storage.stable(x), x, owner)

        self.values = nest.map_leaves(keep, values)

    def load(self) -> Any:
        if trace := recording.frame().trace:
            trace.forget()
        return nest.map_leaves(lambda x: x.revive() if type(x) is Traced else x, self.values)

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
    op: Op, call: Function, arguments: Any, sources: Mapping[GradientTape, _Kept | _StateAt]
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
            stretch, solo = Stretch(tape, since, outputs), recording.frame().solo is tape
            checksums = of_result, _saved_checksum(stretch)
            totals = (_totals(outputs), _totals(stretch.saved)) if tape.device else ()
            replay = _Replay(
                op.name, call, source.load, argument_ids, checksums, totals, solo, settings
            )
            stretch.collapse(op, replay, source.held)
    return result


@dataclass(slots=True)
class _Settings:
    """NumPy's, which a backward pass changes. The size of its buffers decides how a sum rounds."""

    buffer_size: int
    errors: Mapping[str, Any]

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Code may catch a floating-point error, but has given its warnings already."""
        raising = {kind: how for kind, how in self.errors.items() if how == "raise"}
        with np.errstate(**raising):
            np.setbufsize(self.buffer_size)
            yield


@dataclass(slots=True)
class _Replay:
    """The rule of a collapsed stretch: record it again, and go back through that."""

    name: str
    call: Function
    source: Callable[[], Any]
    argument_ids: list[int]
    checksums: tuple[int, int]
    """Of the result, and of what was saved: `x * w` at 0 has one result for any `w`."""
    totals: tuple[dict[str, Any], ...]
    """The same, for what is on devices."""
    solo: bool
    """Whether shortcuts were taken, which save some values in another form."""
    settings: _Settings

    def __call__(self, all_g: Sequence[Dense | None], ids: Sequence[int], exact: bool) -> list[Any]:
        # Arguments are replaced by new values, so that the same Tensor in a closure counts apart.
        with self.settings.restored():
            arguments = nest.map_leaves(_renewed, self.source())
        stand_ins = [x for x in nest.leaves(arguments) if isinstance(x, Tensor)]
        self._require(len(stand_ins) == len(self.argument_ids))
        origins = {x._id: i for x, i in zip(stand_ins, self.argument_ids, strict=True) if i in ids}
        origins |= {i: i for i in ids}
        tape = tape_over(ids, self.solo)
        with recording.opened(tape), self.settings.restored():
            for x in stand_ins:
                if x._id in origins:
                    tape.watch(x)
            result = nest.leaves(nest.map_leaves(_renewed, self.call(arguments)))
            comparable = exact and self.solo == (recording.frame().solo is tape)
        outputs = [y for y in result if isinstance(y, Tensor)]
        stretch = Stretch(tape, 0, outputs)
        self._require(checksum(result) == self.checksums[0])
        self._require(not comparable or _saved_checksum(stretch) == self.checksums[1])
        for values, before in zip(
            [outputs, stretch.saved][: 1 + comparable], self.totals, strict=False
        ):
            self._require_close(_totals(values), before)
        self._require(not exact or {origins[i] for i in stretch.read if i in origins} == set(ids))
        del stretch
        seeds = [(y, g) for y, g in zip(outputs, all_g, strict=True) if g is not None]
        found = backward_within(tape, seeds, list(origins))
        space = VSpace(recording.is_active())
        totals: dict[int, Dense | None] = dict.fromkeys(ids)
        for origin, g in zip(origins.values(), found, strict=True):
            total = totals[origin]
            totals[origin] = space.add(total, g) if total and g else total or g
        return list(totals.values())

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


def _saved_checksum(stretch: Stretch) -> int:
    return sum(checksum([as_array(value)]) for value in stretch.saved)


def _totals(values: Iterable[Any]) -> dict[str, Any]:
    """For each device, the sum of the elements that are there, and of their magnitudes."""
    totals: dict[str, Any] = {}
    for value in values:
        data = unbatched(value._data if isinstance(value, Tensor) else as_array(value))
        if type(data) is DeviceArray:
            x: Any = wrap(data).real
            part: Any = np.stack([x.sum(dtype=float), abs(x).sum(dtype=float)])
            totals[x.device] = totals[x.device] + part if x.device in totals else part
    return totals
