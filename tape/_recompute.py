"""`recompute` and `iterate`: less memory for more time."""

from __future__ import annotations

import functools
import math
import operator
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tape._custom import read_only
from tape.backends import HOST
from tape.core import nest, recording, storage
from tape.core.backward import backward
from tape.core.batched import everything
from tape.core.gradient_tape import GradientTape
from tape.core.op import Kind, Op
from tape.core.saved import Traced, snapshot
from tape.core.stretch import Stretch, tape_over
from tape.core.tensor import Tensor, current, is_inexact, next_id, wrap
from tape.core.vspace import Dense
from tape.errors import TapeError
from tape.ops.arrays import alias
from tape.ops.elementwise import conj

Function = Callable[..., Any]


def recompute(f: Function) -> Function:
    """`f`, but a tape saves only its arguments, and runs it again in the backward pass.

    It must give the same result then, and must not write to its arguments or to outside arrays.
    """
    op = Op(f"recompute({getattr(f, '__name__', 'f')})", Kind.GENERAL, f, ())

    def call(arguments: Any) -> Any:
        args, kwargs = nest.map_leaves(lambda x: _argument(x, writable=False), arguments)
        return f(*args, **kwargs)

    @functools.wraps(f)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (tapes := _open_tapes()):
            return f(*args, **kwargs)
        arguments = _synced((args, kwargs))
        kept = {tape: _Kept(arguments, tape).load for tape in tapes}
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
    histories = {tape: _History(step, slots) for tape in _open_tapes()}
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
        sources = {tape: functools.partial(history.state, i) for tape, history in histories.items()}
        state = _run_collapsed(op, functools.partial(_advance, step, i), state, sources)
    return state


def _advance(step: Function, i: int, state: Any) -> Any:
    return step(i, nest.map_leaves(_argument, state))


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
                state = _advance(self.step, k, state)
            if (at := stop) < i:
                self.stack.append((at, _Kept(_synced(state), None)))
        return state


class _Kept:
    """A nest of values, as they are now."""

    def __init__(self, values: Any, owner: GradientTape | None) -> None:
        def keep(x: Any) -> Any:
            if not isinstance(x, Tensor):
                return snapshot(x) if type(x) is np.ndarray else x
            return Traced(storage.stable(x), x, owner)

        self.values = nest.map_leaves(keep, values)

    def load(self) -> Any:
        return nest.map_leaves(lambda x: x.revive() if type(x) is Traced else x, self.values)


def _open_tapes() -> list[GradientTape]:
    """The innermost first, since it may be keeping the others from forgetting."""
    return [r for r in recording.frame().recorders[::-1] if isinstance(r, GradientTape)]


def _synced(values: Any) -> Any:
    for x in nest.leaves(values):
        if isinstance(x, Tensor):
            current(x)
    return values


def _argument(x: Any, writable: bool = True) -> Any:
    """A value as the function gets it: one that it cannot change for anybody else."""
    if isinstance(x, Tensor):
        return alias(x) if writable else read_only(alias(x), "A function under recompute")
    if type(x) is not np.ndarray:
        return x
    return (
        wrap(HOST.copy(x))
        if writable and is_inexact(x.dtype) and recording.is_active()
        else x.copy("K")
    )


def _run_collapsed(
    op: Op, call: Function, arguments: Any, sources: Mapping[GradientTape, Callable[[], Any]]
) -> Any:
    """`call(arguments)` as one entry on each tape. Its source gives the arguments again."""
    since = next_id()
    with recording.inside(replace(recording.frame(), frozen_before=since)):
        result = _synced(call(arguments))
        result = nest.map_leaves(lambda y: alias(y) if isinstance(y, Tensor) else y, result)
    outputs = [y for y in nest.leaves(result) if isinstance(y, Tensor)]
    argument_ids = [x._id for x in nest.leaves(arguments) if isinstance(x, Tensor)]
    checksum = _checksum(result)
    for tape, source in sources.items():
        if any(map(tape.tracks, outputs)):
            rule = _Replay(op.name, call, source, argument_ids, checksum)
            Stretch(tape, since, outputs).collapse(op, rule)
    return result


class _Replay:
    """The rule of a collapsed stretch: record it again, and go back through that."""

    __slots__ = ("argument_ids", "call", "checksum", "name", "source")

    def __init__(
        self, name: str, call: Function, source: Function, argument_ids: list[int], checksum: int
    ) -> None:
        self.name, self.call, self.source = name, call, source
        self.argument_ids, self.checksum = argument_ids, checksum

    def __call__(self, g: Any, ids: Sequence[int], exact: bool) -> list[Any]:
        # Arguments are replaced by new values, so that the same Tensor in a closure counts apart.
        arguments = nest.map_leaves(
            lambda x: alias(x) if isinstance(x, Tensor) else x, self.source()
        )
        stand_ins = [x for x in nest.leaves(arguments) if isinstance(x, Tensor)]
        self._require(len(stand_ins) == len(self.argument_ids))
        origins = {x._id: i for x, i in zip(stand_ins, self.argument_ids, strict=True) if i in ids}
        origins |= {i: i for i in ids}
        tape = tape_over(ids)
        with recording.opened(tape):
            for x in stand_ins:
                if x._id in origins:
                    tape.watch(x)
            result = _synced(self.call(arguments))
        outputs = [y for y in nest.leaves(result) if isinstance(y, Tensor)]
        self._require(_checksum(result) == self.checksum)
        read = {*Stretch(tape, 0, outputs).read, *(y._id for y in outputs)}
        self._require(not exact or {origins[i] for i in read if i in origins} == set(ids))
        given = zip(outputs, g if isinstance(g, tuple) else (g,), strict=True)
        seeds = [(y, Dense(dy)) for y, dy in given if dy is not None]
        totals: dict[int, Any] = dict.fromkeys(ids)
        for origin, part in zip(
            origins.values(), backward(tape, seeds, list(origins), True), strict=True
        ):
            if part is not None:
                totals[origin] = part if totals[origin] is None else totals[origin] + part
        found = [part if part is None else conj(part) for part in totals.values()]
        return found if recording.is_active() else [p if p is None else current(p) for p in found]

    def _require(self, same: bool) -> None:
        if not same:
            raise TapeError(
                f"{self.name} did not do the same when it was run again for the gradient. It may "
                "draw random numbers, or use a Variable, an array or a name that has changed. "
                "Pass such values as arguments, and seed a generator inside the function."
            )


def _checksum(values: Any) -> int:
    total = 0
    for x in nest.leaves(values):
        if isinstance(x, Tensor | np.ndarray | np.generic | float | complex):
            data = np.ascontiguousarray(everything(x._data) if isinstance(x, Tensor) else x)
            if data.dtype.char in "gG":  # its padding bytes are arbitrary
                data = data.astype(complex)
            raw = data.reshape(-1).view(np.uint8)
            whole = len(raw) - len(raw) % 4096  # summing first is ten times as fast as a CRC
            sums = np.add.reduce(raw[:whole].view(np.uint64).reshape(-1, 512), axis=1)
            total = zlib.crc32(raw[whole:].data, zlib.crc32(sums, total))
    return total
