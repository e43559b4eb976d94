"""Whole Jacobians and Hessians, from batched passes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tape.core import recording
from tape.core.containers import nest
from tape.core.modes.batched import all_examples
from tape.core.tensor import Tensor, current
from tape.errors import NoGradientError, TapeError
from tape.ops.arrays import alias, in_order
from tape.ops.dispatch import Function
from tape.transforms.blocks import surfacing_our_errors
from tape.transforms.forward import push_forward
from tape.transforms.pickling import transform
from tape.transforms.reverse import Argnums, Recording, as_results, private, select
from tape.transforms.rows import (
    block_dtype,
    by_rows,
    check_real_side,
    chunks,
    joined,
    masked_if_needed,
    one_hots,
    widest_value,
)
from tape.transforms.values import map_arrays, released, wants_plain


def push(f: Function, primals: Sequence[Any], k: int, seeds: Any) -> list[Any]:
    """The result of `f`, and its derivatives along a batch of tangents of the `k`-th leaf."""
    tangents = [seeds if i == k else None for i in range(len(nest.leaves(primals)))]
    directions = nest.rebuild_derivative(primals, tangents)
    return masked_if_needed(
        lambda masks: list(push_forward(f, primals, directions, True, masks)),
        nest.leaves(primals)[k],
    )


class _Gauge(recording.Recorder):
    """Finds the size of the largest value that depends on the arguments."""

    widest = 1

    def retain(self, value_id: int) -> bool:
        return True

    def record(self, op: Any, inputs: Any, attrs: Any, outputs: Sequence[Tensor]) -> None:
        self.tag.dead.clear()
        self.widest = max(self.widest, *[y.size for y in outputs])


def _measure(f: Function, primals: Sequence[Any]) -> tuple[Any, int]:
    gauge, copies = _Gauge(), private(primals, "jacobian")
    with recording.opened(gauge), surfacing_our_errors():
        for x in nest.leaves(copies):
            recording.add_tag(x, gauge.tag)
            gauge.record(None, (), {}, [x])
        return as_results(recording.traceable(f)(*copies), "jacobian"), gauge.widest


def _check_same(first: Any, again: Any) -> None:
    for a, b in zip(nest.leaves(first), nest.leaves(again), strict=True):
        before, now = all_examples(current(a)), all_examples(current(b))
        if before.shape != now.shape or not np.allclose(
            before, now, 1e-4, 1e-6 * abs(now).max(initial=0), True
        ):
            raise NoGradientError(
                "A Jacobian in forward mode calls f several times, but f gave different results. "
                'Move random draws and other side effects out of it, or pass mode="reverse".'
            )


def _by_columns(f: Function, primals: Sequence[Any], result: Any, widest: int) -> list[Any]:
    """For each leaf of the `result` of `f`, the Jacobian for each leaf of `primals`."""
    sources = nest.leaves(primals)
    columns = []
    for k, x in enumerate(sources):
        parts = []
        for run in chunks(x.size, widest):
            seeds = one_hots(run, x.shape).astype(x.dtype)
            again, dy = push(f, primals, k, seeds)
            _check_same(result, again)
            blocks = nest.leaves(dy)
            if x.dtype.kind == "c":
                pairs = zip(blocks, nest.leaves(push(f, primals, k, 1j * seeds)[1]), strict=True)
                blocks = [re + 1j * im for re, im in pairs]
            parts.append(blocks)
        columns.append(parts)
    table = []
    for i, y in enumerate(nest.leaves(result)):
        row = []
        for x, parts in zip(sources, columns, strict=True):
            check_real_side(y, x)
            block = joined([blocks[i] for blocks in parts], (x.size, y.size), block_dtype(y, x), y)
            row.append(block.T.reshape(y.shape + x.shape))
        table.append(row)
    return table


def _table(f: Function, primals: Sequence[Any], mode: str) -> tuple[Any, list[Any]]:
    if mode == "forward":
        result, widest = _measure(f, primals)
        return result, _by_columns(f, private(primals, "jacobian"), result, widest)
    call = Recording("jacobian", f, primals, has_aux=False)
    inputs, outputs = (sum(x.size for x in side) for side in (call.sources, call.targets))
    if mode == "auto" and 0 < 2 * inputs <= outputs:  # a forward pass also computes the values
        try:
            widest = widest_value(call.tape, *call.targets, *call.sources)
            return call.result, _by_columns(f, private(primals, "jacobian"), call.result, widest)
        except NoGradientError:
            pass  # a custom rule that works only in reverse, or an f that cannot be run again
    return call.result, [by_rows(call.tape, y, call.sources, call.ids) for y in call.targets]


@transform
def jacobian(f: Function, argnums: Argnums = 0, mode: str = "auto") -> Function:
    """A function that returns the Jacobian of `f`, with the shape of its result plus its argument.

    Args:
        argnums: The argument to differentiate. With a tuple of them, each Jacobian is a tuple.
        mode: "forward" costs a pass for each input element, "reverse" one for each output
            element, and "auto" picks the cheaper. All but "reverse" may call `f` several times.
    """
    if mode not in ("auto", "forward", "reverse"):
        raise TapeError(f'jacobian: mode must be "auto", "forward" or "reverse", not {mode!r}.')

    @functools.wraps(f)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        plain = wants_plain(args, kwargs)
        g, primals = select("jacobian", f, argnums, args, kwargs)
        primals = map_arrays(lambda x: x, primals, "jacobian")
        result, table = _table(g, primals, mode)
        like = tuple(primals) if isinstance(argnums, Sequence) else primals[0]
        blocks = [in_order(block, "C") for row in table for block in row]
        table.clear()
        remaining = iter(released(blocks) if plain else map(alias, blocks))
        rows = (nest.rebuild_derivative(like, remaining) for _ in nest.leaves(result))
        return nest.rebuild_derivative(result, rows)

    return wrapper


@transform
def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the Hessian of `f`, with the shape of its argument twice over."""
    return jacobian(jacobian(f, argnums, "reverse"), argnums, "reverse")
