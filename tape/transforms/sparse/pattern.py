"""Which outputs can depend on which inputs.

Each element of each value gets a *label*, which names a set of inputs. Ops that only move elements
move their labels, by their own kernels; ops that combine elements make new labels for the unions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.backends import Array, Shape
from tape.core.mutation.window import fill
from tape.core.op import Kind
from tape.core.table import ops
from tape.transforms.sparse.structure import Step, Structure


class Pattern(NamedTuple):
    """The positions of a CSR matrix's entries."""

    indices: Array
    indptr: Array
    shape: Shape


class Sets:
    """Sets of inputs by label, stored as the rows of a growing CSR matrix. Label 0 is empty."""

    def __init__(self, inputs: int) -> None:
        self.inputs, self.count = inputs, inputs + 1
        self.members, self.bounds = np.arange(inputs), np.r_[0, np.arange(inputs + 1)]

    def expand(self, labels: Array) -> tuple[Array, Array]:
        """The members of these sets, one set after another, and how many each has."""
        starts = self.bounds[labels]
        sizes = self.bounds[labels + 1] - starts
        offsets = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        return self.members[offsets + np.arange(len(offsets))], sizes

    def unions(self, shape: Shape, *contributions: tuple[Array, Array]) -> Array:
        """New labels of this shape. Each contribution is flat positions, and labels for them."""
        keys = [np.zeros(0, int)]
        for contribution in contributions:
            positions, labels = (a.ravel() for a in np.broadcast_arrays(*contribution))
            members, sizes = self.expand(labels)
            keys.append(np.repeat(positions, sizes) * self.inputs + members)
        pairs = np.sort(np.concatenate(keys), kind="stable")  # quick on runs that are in order
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        owners, members = np.divmod(pairs, max(self.inputs, 1))
        size, used = math.prod(shape), self.bounds[self.count]
        self.members = _extended(self.members, used, members)
        ends = used + np.cumsum(np.bincount(owners, minlength=size))
        self.bounds = _extended(self.bounds, self.count + 1, ends)
        self.count += size
        return np.arange(self.count - size, self.count).reshape(shape)

    def merged(self, shape: Shape, *labels: Array) -> Array:
        """The elementwise union of arrays of labels that broadcast to `shape`."""
        distinct = [
            a for k, a in enumerate(labels) if a.any() and not any(a is b for b in labels[:k])
        ]
        if len(distinct) > 1:
            return self.unions(shape, *[(_positions(shape), a) for a in distinct])
        return np.broadcast_to(distinct[0] if distinct else 0, shape).copy()

    def reduced(self, labels: Array, axes: Sequence[int]) -> Array:
        """The union along some axes, which are kept with length 1."""
        shape = tuple(1 if i in axes else n for i, n in enumerate(labels.shape))
        return (
            self.unions(shape, (_positions(shape), labels))
            if labels.any()
            else np.zeros(shape, int)
        )


def _extended(buffer: Array, used: int, more: Array) -> Array:
    if used + len(more) > len(buffer):
        buffer = np.concatenate([buffer[:used], np.empty(used + 2 * len(more), buffer.dtype)])
    buffer[used : used + len(more)] = more
    return buffer


def _positions(shape: Shape) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def find_pattern(structure: Structure) -> Pattern:
    (inputs,), (outputs,) = structure.argument.shape, structure.result.shape
    sets, labels = Sets(inputs), {structure.argument.value: np.arange(1, inputs + 1)}
    for step, last_uses in _live_steps(structure):
        operands = [
            labels[x.value] if x.value in labels
            else np.broadcast_to(0, x.shape) if x.contents is None
            else x.contents
            for x in step.operands
        ]  # fmt: skip
        if step.op.kind is Kind.WRITE and step.operands[0].value not in last_uses:
            operands[0] = operands[0].copy()
        found = _rule_for(step)(sets, step, *operands)
        for result, array in zip(
            step.results, found if type(found) is list else [found], strict=True
        ):
            labels[result.value] = np.asarray(array)
        for value in last_uses:
            del labels[value]
    members, sizes = sets.expand(labels.get(structure.result.value, np.zeros(outputs, int)))
    index = np.int32 if max(len(members), inputs) < 2**31 else np.int64
    return Pattern(
        members.astype(index), np.r_[0, np.cumsum(sizes)].astype(index), (outputs, inputs)
    )


def _live_steps(structure: Structure) -> list[tuple[Step, set[int | None]]]:
    """The steps that the result depends on, each with the values that it is the last to read."""
    wanted, live = {structure.result.value, None}, []
    for step in reversed(structure.steps):
        if any(result.value in wanted for result in step.results):
            last_uses = {x.value for x in step.operands} - wanted
            wanted |= last_uses
            live.append((step, last_uses))
    return live[::-1]


def _elementwise(sets: Sets, step: Step, *labels: Array) -> Array:
    return sets.merged(step.results[0].shape, *labels)


def _moved(sets: Sets, step: Step, *labels: Array) -> Array:
    return np.array(getattr(ops, step.op.name)(*labels, **step.attrs))


def _scattered(sets: Sets, step: Step, x: Array, *indices: Array) -> Array:
    """For an op that adds each element to one place, its transpose says which."""
    shape, rule = step.results[0].shape, step.op.rules[0]
    assert rule is not None
    arguments = rule.arguments(0, (x, *indices), step.attrs, (), lambda value: value)
    places = np.asarray(rule.function(_positions(shape) + 1, *arguments))  # 0 is nowhere
    return sets.unions(shape, (np.maximum(places - 1, 0), np.where(places > 0, x, 0)))


def _reduction(sets: Sets, step: Step, x: Array) -> Array:
    return sets.reduced(x, step.attrs["axis"]).reshape(step.results[0].shape)


def _cumulative(sets: Sets, step: Step, x: Array) -> Array:
    axis = step.attrs["axis"]
    later, earlier = np.tril_indices(x.shape[axis])
    return sets.unions(x.shape, (_positions(x.shape).take(later, axis), x.take(earlier, axis)))


def _along_axis(sets: Sets, step: Step, x: Array) -> Array:
    return sets.merged(step.results[0].shape, sets.reduced(x, [step.attrs["axis"]]))


def _matmul(sets: Sets, step: Step, x: Array, y: Array) -> Array:
    x, y = x[None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y
    rows, columns = sets.reduced(x, [x.ndim - 1]), sets.reduced(y, [y.ndim - 2])
    shape = np.broadcast_shapes(rows.shape, columns.shape)
    return sets.merged(shape, rows, columns).reshape(step.results[0].shape)


def _sparse_matmul(
    sets: Sets, step: Step, values: Array, indices: Array, indptr: Array, x: Array
) -> Array:
    major = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    rows, columns = (major, indices) if step.attrs["by_rows"] else (indices, major)
    shape = step.results[0].shape
    places, weights = _positions(shape)[rows], values.reshape(-1, *[1] * (x.ndim - 1))
    return sets.unions(shape, (places, weights), (places, x[columns]))


def _convolution(sets: Sets, step: Step, x: Array, y: Array) -> Array:
    """`out[k]` sums `x[start + k - j] * y[j]` over j."""
    if x.ndim != 1 or y.ndim != 1:
        return _dense(sets, step, x, y)[0]
    x, y = (x, y) if len(x) >= len(y) else (y, x)
    k, j = np.indices((step.attrs["size"], len(y)))
    i = step.attrs["start"] + k - j
    inside = (i >= 0) & (i < len(x))
    k, i, j = k[inside], i[inside], j[inside]
    return sets.unions(step.results[0].shape, (k, x[i]), (k, y[j]))


def _write(sets: Sets, step: Step, x: Array, value: Array, *indices: Array) -> Array:
    window, key = step.attrs["window"], fill(step.attrs["key"], indices)
    if window is not None and not window.fits(x):
        x = ops.lay_out(x, order=window.order)
    target = x if window is None else window.of(x)
    if step.op is ops.update.op:
        target[key] = value
        return x
    old = np.asarray(target[key])
    slots = np.empty(target.shape, int)  # elements that share a place get one slot
    slots[key] = _positions(old.shape)
    merged = sets.unions((old.size,), (slots[key], old), (slots[key], value))
    target[key] = merged[slots[key]]
    return x


def _dense(sets: Sets, step: Step, *labels: Array) -> list[Array]:
    """Everything depends on everything, except across a stack of matrices."""
    moving = [a for a, x in zip(labels, step.operands, strict=True) if x.value is not None]
    batch: Shape = ()
    if step.op.stacked and min(a.ndim for a in labels) >= 2:
        batch = np.broadcast_shapes(*(a.shape[:-2] for a in labels))
    if not batch or any(result.shape[: len(batch)] != batch for result in step.results):
        whole = sets.unions((), *[(0, a) for a in moving])
        return [np.full(result.shape, whole) for result in step.results]
    each = sets.unions(batch, *[(_positions(batch)[..., None, None], a) for a in moving])
    shapes = [result.shape for result in step.results]
    return [sets.merged(s, each.reshape(batch + (1,) * (len(s) - len(batch)))) for s in shapes]


_BY_NAME: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["real", "imag"], _elementwise),
    **dict.fromkeys(["stack", "concatenate", "gather", "roll"], _moved),
    **dict.fromkeys(["bin_sums", "overlap_add"], _scattered),
    **dict.fromkeys(["fft", "ifft", "rfft", "irfft"], _along_axis),
    "sum": _reduction,
    "cumsum": _cumulative,
    "matmul": _matmul,
    "sparse_matmul": _sparse_matmul,
    "convolution_window": _convolution,
}
_BY_KIND: dict[Kind, Callable[..., Any]] = {
    Kind.ELEMENTWISE: _elementwise,
    Kind.REDUCTION: _reduction,
    Kind.WRITE: _write,
}


def _rule_for(step: Step) -> Callable[..., Any]:
    op = step.op
    if op.joint is None and op.name in _BY_NAME:  # a user's function may have any name
        return _BY_NAME[op.name]
    return _moved if op.view else _BY_KIND.get(op.kind, _dense)
