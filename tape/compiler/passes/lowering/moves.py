"""Primitives that move elements to places that are known in advance."""

from __future__ import annotations

import itertools

from tape.compiler.ir.graph import Call
from tape.compiler.ir.nodes import code_of
from tape.compiler.passes.lowering.builder import Unsupported
from tape.compiler.passes.lowering.elementwise import same
from tape.compiler.passes.lowering.state import State, inside, lowers, placed
from tape.compiler.passes.lowering.traversals import TINY, traversal_of
from tape.compiler.trace import layouts
from tape.core.modes.symbols import Place
from tape.ops.manipulation.joining import along


def part(place: Place, axis: int, item: slice | int) -> Place:
    return layouts.index(place, along(axis, item))[0]


def fill(state: State, number: int, value: int = 0) -> None:
    state.define(number, same, [value], [code_of(state.layouts[number].dtype)])


@lowers("stack", "concatenate")
def join(state: State, call: Call) -> None:
    (number,), axis = call.results, call.attrs["axis"]
    if bounds := call.attrs.get("bounds"):
        items: list[slice | int] = list(itertools.starmap(slice, itertools.pairwise(bounds)))
    else:
        items = list(range(len(call.operands)))
    state.blank(number)
    for item, x in zip(items, call.operands, strict=True):
        if (target := part(state.whole(number), axis, item))[2].size:
            state.write(target, x)


@lowers("roll")
def roll(state: State, call: Call) -> None:
    (x,), result = call.operands, state.layouts[call.results[0]]
    for axis, shift in zip(call.attrs["axis"], call.attrs["shifts"], strict=True):
        state.layouts.append(result)
        x = _rolled(state, len(state.layouts) - 1, x, axis, shift % result.shape[axis])
    state.define(call.results[0], same, [x], [code_of(result.dtype)])


def _rolled(state: State, number: int, x: Place, axis: int, shift: int) -> Place:
    result, n = state.whole(number), x[2].shape[axis]
    if not shift:
        return x
    pieces = {(shift, n): slice(n - shift), (0, shift): slice(n - shift, n)}
    contents, traversal = state.blank(number), traversal_of(result[2])
    if result[2].size <= TINY or 4 * min(shift, n - shift) > n or traversal.dtype[0] == "V":
        for run, source in pieces.items():
            state.write(part(result, axis, slice(*run)), part(x, axis, source))
        return result
    # A short shift leaves the interior one even run, so it fuses as a slice does.
    boxes, values = [], []
    for run, source in pieces.items():
        boxes.append(tuple([run if k == axis else (0, traversal.shape[k]) for k in traversal.axes]))
        domain = tuple([stop - start for start, stop in boxes[-1]])
        value = state.read(part(x, axis, source), traversal._replace(domain=domain))
        values.append(placed(value, boxes[-1]))
    contents.array = contents.emitter("where", inside(contents.emitter, boxes[0]), *values)
    return result


@lowers("overlap_add")
def overlap_add(state: State, call: Call) -> None:
    (x,), (number,), axis = call.operands, call.results, call.attrs["axis"]
    *shape, size = x[2].shape
    if size > 16:
        raise Unsupported
    fill(state, number)
    for i in range(size):
        target = part(state.whole(number), axis, slice(i, i + shape[axis]))
        state.write(target, part(x, len(shape), i), add=True)
