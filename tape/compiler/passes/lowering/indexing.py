"""Reads and writes by index. An index that comes from data is checked, and made harmless if it is
out of range, so that nothing depends on when the check is acted on."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tape.backends import Shape
from tape.compiler.ir.graph import Call
from tape.compiler.ir.nodes import DATA, WRITE, Node, Ref, code_of
from tape.compiler.passes.lowering.builder import Emitter, Unsupported
from tape.compiler.passes.lowering.contents import immutable
from tape.compiler.passes.lowering.elementwise import RECIPES
from tape.compiler.passes.lowering.moves import fill
from tape.compiler.passes.lowering.reductions import reduce
from tape.compiler.passes.lowering.state import State, lowers
from tape.compiler.passes.lowering.traversals import Traversal, restrided, steps, traversal_of
from tape.compiler.runtime.replay import Values
from tape.compiler.trace import layouts
from tape.core.modes.symbols import Place
from tape.core.mutation.window import Slot

_INDEX, _BOOL = np.dtype(np.int64), np.dtype(bool)


class Selection(NamedTuple):
    """`x[key]` is found at `start`, moved on by `shifts` elements. Both have its shape."""

    start: Place
    shifts: Place


def _select(state: State, x: Place, key: Any, indices: list[Any], check: int | None) -> Selection:
    items, indices = _without_masks(state, key, indices)
    named = sum(item is not None and item is not ... for item in items)
    fancy = [k for k, item in enumerate(items) if item is Slot.ARRAY or type(item) is int]
    view = layouts.index(x, tuple([slice(None) if i is Slot.ARRAY else i for i in items]))[0]
    picked, axis, first = [], 0, 0
    for k, item in enumerate(items):
        first = axis if k == fancy[0] and fancy[-1] - k == len(fancy) - 1 else first
        picked += [axis] * (item is Slot.ARRAY)
        axis += len(x[2].shape) - named if item is ... else type(item) is not int
    _, _, seen = view
    sizes = [(seen.shape[k], seen.strides[k] // seen.dtype.itemsize) for k in picked]
    shifts = _shifts(state, indices, sizes, check)
    rest = [k for k in range(len(seen.shape)) if k not in picked]

    def joined(others: Shape, own: Shape) -> Shape:
        return (*[others[k] for k in rest[:first]], *own, *[others[k] for k in rest[first:]])

    block = shifts[2].shape
    shape = joined(seen.shape, block)
    return Selection(
        restrided(view, shape, joined(seen.strides, (0,) * len(block))),
        restrided(shifts, shape, joined((0,) * len(seen.shape), shifts[2].strides)),
    )


def _without_masks(state: State, key: Any, indices: list[Any]) -> tuple[list[Any], list[Any]]:
    """The key and its arrays, with the positions that a constant mask selects in its place."""
    items, arrays, remaining = [], [], iter(indices)
    for item in key:
        found = [next(remaining)] if item is Slot.ARRAY else []
        if found and type(found[0]) is not tuple:
            raise Unsupported
        if found and found[0][2].dtype == bool:
            if (mask := _value(state, found[0])) is None or not mask.ndim:
                raise Unsupported
            found = list(map(state.constant, mask.nonzero()))
        items += [item] * (len(found) or 1)
        arrays += found
    return items, arrays


def _value(state: State, place: Place) -> Any:
    if place[0] not in state.graph.constants:
        return None
    values = Values(state.graph)
    values[place[0]] = state.graph.constants[place[0]]
    return values.array_at(place)


def _shifts(state: State, indices: list[Place], sizes: list[Any], check: int | None) -> Place:
    shape = np.broadcast_shapes(*[index[2].shape for index in indices])
    if 0 in shape or any(n == 0 for n, _ in sizes):
        raise Unsupported
    for index, (n, _) in zip(indices, sizes, strict=True):
        if index[2].dtype == np.uint64:
            raise Unsupported
        if (known := _value(state, index)) is not None:
            if not -n <= known.min() <= known.max() < n:
                raise Unsupported
        elif check is not None:
            _check_range(state, index, n, check)

    def total(emit: Emitter, *given: Ref) -> Ref:
        zero = result = emit.number(0, "i8")
        for i, (n, stride) in zip(given, sizes, strict=True):
            wrapped = emit("where", emit("less", i, zero), emit("add", i, emit.like(n, i)), i)
            safe = emit("where", _in_range(emit, i, n), wrapped, zero)
            result = emit.accumulate(result, emit("multiply", safe, emit.like(stride, i)))
        return result

    values = [_value(state, index) for index in indices]
    if all(value is not None for value in values):
        pairs = zip(values, sizes, strict=True)
        return state.constant(np.asarray(sum(v.astype(_INDEX) % n * s for v, (n, s) in pairs)))
    shifts = state.new(_INDEX, shape)
    state.define(shifts[0], total, indices, ["i8"] * len(indices))
    return shifts


def _in_range(emit: Emitter, i: Ref, n: int) -> Ref:
    return emit(
        "bitwise_and", emit("greater_equal", i, emit.like(-n, i)), emit("less", i, emit.like(n, i))
    )


def _check_range(state: State, index: Place, n: int, check: int) -> None:
    shape = index[2].shape
    each, every = state.new(_BOOL, shape), state.new(_BOOL, ())
    state.define(each[0], lambda emit, i: _in_range(emit, i, n), [index], ["i8"])
    reduce(state, every[0], "minimum", each, tuple(range(len(shape))))
    state.builder.guard(state.read(every, traversal_of(every[2])), check)


def _start(state: State, start: Place, traversal: Traversal) -> tuple[int, Shape]:
    size = state.layouts[start[0]].dtype.itemsize
    if size != start[2].dtype.itemsize or traversal.dtype[0] == "V":
        raise Unsupported
    return start[1] // size, steps(start[2], traversal, size)


@lowers("gather")
def gather(state: State, call: Call) -> None:
    (x, *indices), (number,) = call.operands, call.results
    start, shifts = _select(state, x, call.attrs["key"], indices, call.check)
    traversal = traversal_of(state.layouts[number])
    offset, strides = _start(state, start, traversal)
    node, first, _, _ = state.buffers[x[0]].dense()
    operands = (node, first + offset, strides, None), state.read(shifts, traversal)
    contents = state.blank(number)
    contents.array = contents.emitter.map("take", traversal.dtype, operands)


@lowers("update", "update_add")
def update(state: State, call: Call) -> None:
    (target, value, *indices), add = call.operands, call.name == "update_add"
    dtype = target[2].dtype
    given = value[2].dtype if type(value) is tuple else np.result_type(value, dtype)
    if given != dtype and (given.kind == "c" or (add and np.promote_types(given, dtype) != dtype)):
        raise Unsupported
    if not indices:
        if target[2].size:
            state.write(target, value, add)
    elif _sets_by_mask(call):
        mask, chosen, code = indices[0], state.new(dtype, target[2].shape), code_of(dtype)
        extra = len(target[2].shape) - len(mask[2].shape)
        mask = restrided(mask, mask[2].shape + (1,) * extra, mask[2].strides + (0,) * extra)
        value = restrided(value, (), ()) if type(value) is tuple else value
        state.define(chosen[0], RECIPES["where"], [mask, value, target], ["b1", code, code])
        state.write(target, chosen)
    else:
        _scatter(state, _select(state, target, call.attrs["key"], indices, call.check), value, add)


def _sets_by_mask(call: Call) -> bool:
    target, value, mask, *_ = call.operands
    if call.name != "update" or call.attrs["key"] != (Slot.ARRAY,) or type(mask) is not tuple:
        return False
    one = type(value) is not tuple or not value[2].shape
    return one and mask[2].dtype == bool and target[2].size > 0


def _scatter(state: State, selection: Selection, x: Any, add: bool) -> None:
    """In C order, so that the last of two writes to one element stays."""
    start, shifts = selection
    traversal = traversal_of(layouts.dense(start[2].dtype, start[2].shape))
    if not start[2].size or (state.graph.device and not _suits_threads(state, selection, add)):
        raise Unsupported
    place, emitter = _start(state, start, traversal), state.builder.over(traversal.domain)
    operands = state.read(x, traversal, traversal.dtype), state.read(shifts, traversal)
    op = "scatter_add" if add else "scatter"
    node = Node(
        WRITE,
        op,
        traversal.dtype,
        0,
        tuple([immutable(x, emitter) for x in operands]),
        traversal.domain,
    )
    node.place = place
    state.buffers[start[0]].write(node)


def _suits_threads(state: State, selection: Selection, add: bool) -> bool:
    """A GPU's threads write in any order, and add atomically only in 32 or 64 bits."""
    if add:
        return selection.start[2].dtype.itemsize >= 4
    contents = state.buffers[selection.shifts[0]]
    if contents.array is not None and (node := contents.array[0]).kind is DATA:
        return bool(np.unique(node.attr).size == contents.emitter.size)
    return contents.emitter.size == 1


@lowers("bin_sums")
def bin_sums(state: State, call: Call) -> None:
    (x, labels), (number,) = call.operands, call.results
    if len(state.layouts[number].shape) != 1 or x[2].shape != labels[2].shape:
        raise Unsupported
    selection = _select(state, state.whole(number), (Slot.ARRAY,), [labels], call.check)
    fill(state, number)
    _scatter(state, selection, x, add=True)
