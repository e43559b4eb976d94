"""The rows of a Jacobian, from batched backward passes over one tape."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tape.backends.halves import finfo
from tape.core import recording
from tape.core.backward import backward
from tape.core.containers import nest
from tape.core.gradient_tape import GradientTape
from tape.core.modes.batched import Level, NotBatchableError, all_examples, unbatched
from tape.core.modes.placement import beside
from tape.core.tensor import Tensor, current, device_of, wrap
from tape.core.vspace import Dense, Masked
from tape.errors import TapeError, describe
from tape.ops.arrays import cast

_CHUNK_ELEMENTS = 1 << 19
"""The most that one array of a batched pass should hold. It bounds memory, and suits the cache."""


def chunks(count: int, widest: int) -> Iterator[slice]:
    """Runs of seeds, for a computation whose largest array has `widest` elements."""
    passes = max(-(-count * widest // _CHUNK_ELEMENTS), 1)
    size = max(-(-count // passes), 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def widest_value(tape: GradientTape, *ends: Tensor) -> int:
    shapes = {edge[1] for _, edges, _, _ in tape.calls() for edge in edges}
    return max([1, *(x.size for x in ends), *(int(np.prod(shape)) for shape in shapes)])


def one_hots(rows: slice, shape: tuple[int, ...]) -> Any:
    count = rows.stop - rows.start
    return np.eye(count, int(np.prod(shape)), rows.start, bool).reshape(count, *shape)


def masked_if_needed(run: Callable[[bool], list[Any]], seeded: Any) -> list[Any]:
    """`run(masks)`, at first without masks: they change nothing unless a NaN comes out."""
    if not recording.is_active() and not device_of(seeded):
        results = run(False)
        found = (all_examples(current(x)) for x in nest.leaves(results))
        if not any(np.isnan(array.max(initial=0)) for array in found):
            return results
    return run(True)


def pull_back(
    tape: GradientTape, y: Tensor, seeds: Any, sources: Sequence[int], unit: complex = 1
) -> list[Tensor | None]:
    """For each source, the gradients of the sums of `y` over a batch of boolean masks."""
    level = Level(len(seeds))

    @recording.confined
    def run(masks: bool) -> list[Tensor | None]:
        # Note [Complex cotangents] is why the unit is conjugated.
        values = beside(y, cast(seeds if unit == 1 else seeds * -unit, y.dtype))
        if level.size == 1:
            seed = (
                Masked(values[0], beside(y, seeds[0]), dirty=False) if masks else Dense(values[0])
            )
            return [
                g if g is None else g[None] for g in backward(tape, [(y, seed)], sources, False)
            ]
        with level.entered():
            seed = Dense(level.pack(values), level.pack(beside(y, seeds)) if masks else None)
            found = backward(tape, [(y, seed)], sources, consume=False)
            return [g if g is None else level.unpack(g) for g in found]

    try:
        return masked_if_needed(run, y)
    except NotBatchableError:  # a user's pullback that hands dy to plain code
        if level.size == 1:
            raise
    rows = [pull_back(tape, y, seed[None], sources, unit) for seed in seeds]
    return [_stacked(found) for found in zip(*rows, strict=True)]


def _stacked(rows: Sequence[Any]) -> Any:
    some = next((row for row in rows if row is not None), None)
    if some is None:
        return None
    return np.concatenate([np.zeros_like(some) if row is None else row for row in rows])


def check_real_side(y: Tensor, x: Tensor) -> None:
    if y.dtype.kind == x.dtype.kind == "c":
        raise TapeError(
            f"A complex result ({describe(y)}) of a complex argument ({describe(x)}) has no single "
            "Jacobian. Return its real and imaginary parts as two results."
        )


def block_dtype(y: Tensor, x: Tensor) -> Any:
    return np.promote_types(x.dtype, np.complex64) if y.dtype.kind == "c" else x.dtype


def _zeros(shape: tuple[int, ...], dtype: Any, x: Tensor) -> Any:
    return np.zeros_like(x, dtype, "C", shape=shape)


def joined(parts: Sequence[Any], shape: tuple[int, ...], dtype: Any, x: Tensor) -> Any:
    if not parts:
        return _zeros(shape, dtype, x)
    whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return cast(whole if whole.shape == shape else whole.reshape(shape), dtype)


def by_rows(
    tape: GradientTape,
    y: Tensor,
    sources: Sequence[Tensor],
    ids: Sequence[int],
    seeds: Callable[[slice], Any] | None = None,
    rows_shape: tuple[int, ...] | None = None,
) -> list[Any]:
    """The Jacobian of `y` for each source, a row for each seed; by default, for each element."""
    rows_shape = y.shape if rows_shape is None else rows_shape
    parts: list[list[Any]] = [[] for _ in sources]
    for x in sources:
        check_real_side(y, x)
    for rows in chunks(int(np.prod(rows_shape)), widest_value(tape, y, *sources)):
        batch = one_hots(rows, y.shape) if seeds is None else seeds(rows)
        found: list[Any] = pull_back(tape, y, batch, ids)
        if y.dtype.kind == "c":
            pairs = zip(found, pull_back(tape, y, batch, ids, 1j), strict=True)
            found = [re if im is None else 1j * im + (0 if re is None else re) for re, im in pairs]
        for x, g, blocks in zip(sources, found, parts, strict=True):
            blocks.append(_zeros((len(batch), *x.shape), x.dtype, x) if g is None else g)
    return [
        joined(blocks, rows_shape + x.shape, block_dtype(y, x), x)
        for x, blocks in zip(sources, parts, strict=True)
    ]


def by_examples(tape: GradientTape, y: Tensor, x: Tensor, source: int) -> Any:
    """The Jacobian of `y[b]` for `x[b]`, for each b.

    Independent examples can share their backward passes. Coupled ones each need their own.
    """

    def rows(examples: Any) -> Any:
        """The blocks for sums over the `examples`, a mask, with the axis of examples first."""
        mask = examples.reshape(-1, *[1] * (y.ndim - 1))

        def seeds(rows: slice) -> Any:
            return one_hots(rows, y.shape[1:])[:, None] & mask

        return np.moveaxis(by_rows(tape, y, [x], [source], seeds, y.shape[1:])[0], y.ndim - 1, 0)

    blocks = rows(np.ones(len(y), bool))
    if len(y) < 2 or not blocks.size or _explains_a_pass(tape, y, source, blocks):
        return blocks
    return np.stack([rows(np.arange(len(y)) == b)[b].copy() for b in range(len(y))])


def _explains_a_pass(tape: GradientTape, y: Tensor, source: int, blocks: Any) -> bool:
    """Whether the blocks give the gradient of an irregularly weighted sum of all of `y`.

    They do not if examples are coupled, since each one then gets gradient at the others' weights.
    """
    angles = np.arange(1.0, y.size + 1).reshape(y.shape) ** 1.5
    weights = beside(
        y, (np.exp(1j * angles) if y.dtype.kind == "c" else np.cos(angles)).astype(y.dtype)
    )
    with recording.inside(recording.unrecorded()):
        (found,) = backward(tape, [(y, weights)], [source], consume=False)
        if found is None:
            return True
        terms = np.conjugate(weights).reshape(len(y), -1, 1) * blocks.reshape(
            len(y), y.size // len(y), -1
        )
        terms = terms.real if y.dtype.kind == "c" else terms
        errors = np.abs(np.sum(terms, 1) - found.reshape(len(y), -1))
        precision = max(float(finfo(dtype).eps) for dtype in (y.dtype, found.dtype)) ** 0.7
        sizes = np.sum(np.abs(blocks).reshape(terms.shape), 1)
        coupled = errors > precision * np.max(
            np.where(np.isfinite(sizes), sizes, 0), 1, keepdims=True
        )
        return not np.any(wrap(unbatched(current(coupled))))
