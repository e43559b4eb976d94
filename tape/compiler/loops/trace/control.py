"""Tracing a branch on a traced value: both sides, each from the same state, and then their
merger."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tape.compiler.loops.ir.statements import BOOL, INDEX, Failure, If, Value, placed
from tape.compiler.loops.ir.statements import Block as Code
from tape.compiler.loops.lowering import arrays
from tape.compiler.loops.lowering.arrays import CannotRoll, Strided
from tape.compiler.loops.lowering.sizes import Size, is_traced
from tape.compiler.loops.trace import carries
from tape.compiler.loops.trace.carries import UNUSED, Fixed, Leaf
from tape.compiler.loops.trace.lists import Rows
from tape.compiler.loops.trace.loop_trace import LoopTrace, current_loop, without_guards
from tape.compiler.loops.trace.sites import Block, Site
from tape.compiler.trace.numbers import as_python_number
from tape.core.modes.symbols import Form
from tape.core.tensor import Tensor, next_id
from tape.state.records import Elements, Slot, Version
from tape.state.snapshot import Snapshot

LONGEST_UNROLLED = 4
"""A loop with no more iterations than this is unrolled without a look at its body."""


class Raises(CannotRoll):
    """The code that is being traced has come to a `raise`."""

    def __str__(self) -> str:
        return "it raises an error"


def reason_for(error: BaseException) -> str:
    if isinstance(error, CannotRoll):
        return str(error)
    return f"tracing it raised {type(error).__name__}: {str(error).partition('. ')[0]}"


def truth(x: Any) -> Any:
    """`bool(x)`, which in a rolled loop or an export may be traced."""
    if type(x) is Rows:
        x = x.length()
    if not is_traced(x):
        return bool(x)
    if (region := current_loop()) is None:
        return export.truth(x) if (export := without_guards()) else bool(x)
    if type(x) is not Size and x.size != 1:
        raise ValueError("The truth value of an array with other than one element is ambiguous.")
    home = region.of(x)
    value = arrays.element(
        region.builder, home, [region.builder.integer(0)] * len(arrays.shape_of(home))
    )
    return region.tensor(region.builder.cast(value, BOOL), Form.WEAK)


def as_int(x: Any) -> Any:
    """`operator.index(x)`, which may be traced."""
    if not is_traced(x):
        return x.__index__()
    if x.dtype.kind not in "iu" or x.ndim:
        raise TypeError(f"a Tensor of {x.dtype} cannot be interpreted as an integer")
    return as_python_number(x.astype(INDEX)[()])


def least(a: Any, b: Any) -> Any:
    """The smaller of two ints, with all that is known of its bounds."""
    if (region := current_loop()) is None:
        return min(a, b)
    return region.tensor(
        region.builder.on_integers("minimum", region.integer(a), region.integer(b)), Form.WEAK
    )


def choose(test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`, for two values that have been computed."""
    if type(test := truth(test)) is bool:
        return a if test else b
    region: Any = current_loop()
    if region is None and (export := without_guards()):
        return export.choose(test, a, b)
    region.needs_rolling = True
    branch = If(region.of(test), region.builder.new_block(), region.builder.new_block())
    (merged,) = _merge(region, branch, ["a choice"], [a], [b])
    return merged


class Construct:
    """A loop or a branch that is being traced, with all the Python state that its code can
    reach."""

    def __init__(self, region: LoopTrace, site: Site, roots: Sequence[Any]) -> None:
        self.region, self.site, self.weight = region, site, region.weight()
        self.is_outermost = not region.constructs
        if (
            self.is_outermost
            and not (ahead := Snapshot(roots, array=None, variables=False)).unknown
        ):
            region.rolling.expect(ahead)
        self.snapshot = snapshot = Snapshot(roots, array=Elements, variables=False)
        # A variable that the code only assigns keeps its old value on the paths that do not.
        snapshot.add([x.value for x in snapshot.slots if isinstance(x.value, Tensor | tuple)])
        for x in list(snapshot.objects.values()):
            if type(x) is Rows:
                snapshot.add(x.arrays if x.made is None else [x.made])
        self.lists = {id(slot.value) for slot in snapshot.slots if type(slot.value) is list}
        self.tensors = [x for x in snapshot.objects.values() if isinstance(x, Tensor)]

    def knows(self, x: Any) -> bool:
        """Whether an object, or the array that it is a view of, was there before."""
        if id(x) in self.snapshot.objects or id(x) in self.lists:
            return True
        return type(x) is np.ndarray and x.base is not None and self.knows(x.base)

    def note_list(self, target: Any, item: Any) -> None:
        raise CannotRoll("a branch in it appends to a list that the same iteration has made")

    @contextmanager
    def entered(self) -> Iterator[None]:
        region, snapshot = self.region, self.snapshot
        if snapshot.unknown or not snapshot.is_complete:
            raise CannotRoll(f"it can reach {next(iter(snapshot.unknown), 'too many objects')}")
        for x in self.tensors:
            region.take_in([x]) if self.is_outermost else region.pin(x)
        since, region.since = region.since, next_id()
        region.constructs.append(self)
        try:
            yield
        finally:
            region.constructs.pop()
            region.since = since

    def clear_dead(self) -> None:
        for name in self.site.dead:
            self.site.cell(name).cell_contents = UNUSED

    @contextmanager
    def attempt(self) -> Iterator[dict[Any, tuple[Slot, Any]]]:
        """Run some of the user's code, and undo what it does to Python's state.

        The dict that this gives is filled at the end, with each slot that changed and its value.
        """
        changes: dict[Any, tuple[Slot, Any]] = {}
        held = [(x, x._array) for x in self.tensors if self.region.owns(x._array)]
        try:
            yield changes
            self.clear_dead()
        finally:
            records = [record for record in self.snapshot.changed() if type(record) is not Version]
            changes |= {(id(r.owner), r.key): (r, r.read()) for r in records if isinstance(r, Slot)}
            self.snapshot.restore(records)
        for record in records:
            if isinstance(record, Elements):
                raise CannotRoll(
                    f"it writes to the plain array `{record.name}` (`import tape.numpy as np` "
                    "makes arrays that it can)"
                )
            if not isinstance(record, Slot):
                raise CannotRoll(f"it adds to or takes from `{record.name}`")
        if any(x._array is not data for x, data in held):
            raise CannotRoll("it changes the shape of an array in place")
        for name in self.site.dead:
            changes.pop((id(self.site.cell(name)), name), None)


def both_sides(region: LoopTrace, test: Any, sides: Sequence[Block | None], site: Site) -> Any:
    """Trace a branch, and return the merged results of its sides.

    A side that raises, or cannot be traced, becomes a check that it is not taken.
    """
    builder, condition = region.builder, region.of(test)
    assert isinstance(condition, Value)
    region.needs_rolling = True
    construct, branch = (
        Construct(region, site, sides),
        If(condition, builder.new_block(), builder.new_block()),
    )
    results, changes, refusal = [], [], None
    with construct.entered():
        stale, after = region.aliases.stale, set[Any]()
        for k, (side, block) in enumerate(zip(sides, (branch.then, branch.otherwise), strict=True)):
            region.aliases.stale = set(stale)
            try:
                with construct.attempt() as changed, builder.inside(block):
                    results.append(side and side())
            except (CannotRoll, Exception) as error:
                untraced = Failure(f"in the branch at {site} {reason_for(error)}", is_untraced=True)
                refusal = k, Failure() if type(error) is Raises else untraced
                break
            changes.append(changed)
            after |= region.aliases.stale
        region.aliases.stale = stale if refusal else after
    if refusal:
        builder.check(condition if refusal[0] else builder.apply("invert", condition), refusal[1])
        other = sides[1 - refusal[0]]
        return other and other()
    slots = {key: slot for changed in changes for key, (slot, _) in changed.items()}
    values = [
        [
            result,
            *[changed[key][1] if key in changed else slot.value for key, slot in slots.items()],
        ]
        for result, changed in zip(results, changes, strict=True)
    ]
    result, *merged = _merge(
        region, branch, ["its result", *[slot.name for slot in slots.values()]], *values
    )
    for slot, value in zip(slots.values(), merged, strict=True):
        slot.write(value)
    construct.clear_dead()
    return result


def _merge(region: LoopTrace, branch: If, names: Sequence[str], *sides: Sequence[Any]) -> list[Any]:
    """Emit the branch, and return values that are those of whichever side ran."""
    builder, blocks = region.builder, (branch.then, branch.otherwise)
    structures = [_joined(region, *found) for found in zip(names, *sides, strict=True)]
    copies: list[list[Any]] = [[], []]
    makers = []
    for structure, a, b in zip(structures, *sides, strict=True):
        for (leaf, x), (_, y) in zip(
            carries.leaves(structure, a), carries.leaves(structure, b), strict=True
        ):
            operands = []
            for block, value in zip(blocks, (x, y), strict=True):
                with builder.inside(block):
                    operands.append(None if value is UNUSED else _converted(region, value, leaf))
            makers.append((leaf, operands, _merged_home(region, blocks, leaf, operands, copies)))
    builder.emit(branch)
    region.aliases.note_copies(*copies)
    merged = (_merged_value(region, branch.condition, *maker) for maker in makers)
    return [carries.built(structure, merged) for structure in structures]


def _joined(region: LoopTrace, name: str, a: Any, b: Any) -> carries.Structure:
    if a is UNUSED or b is UNUSED:
        return carries.opened(b if a is UNUSED else a, lambda x: _is_in_sight(region, x))
    return carries.widened(Fixed(a), b, name)


def _is_in_sight(region: LoopTrace, x: Any) -> bool:
    """Whether a number or an array was there before the branch, and so needs no merging."""
    if not is_traced(x):
        return not isinstance(x, Tensor)
    try:
        region.of(x)
    except CannotRoll:
        return False
    return True


def _converted(region: LoopTrace, value: Any, leaf: Leaf) -> Any:
    x = region.of(value)
    return x if leaf.shape else region.builder.cast(arrays.element(region.builder, x), leaf.dtype)


def _merged_home(
    region: LoopTrace,
    blocks: Sequence[Code],
    leaf: Leaf,
    operands: Sequence[Any],
    copies: list[list[Any]],
) -> Strided | None:
    """The memory in which each side leaves its value. None if a choice between the two will do."""
    builder = region.builder
    if not leaf.shape and all(x and all(v.block.is_open for v in placed([x])) for x in operands):  # type: ignore[union-attr]
        return None
    home = arrays.new_array(builder, leaf.dtype, list(map(builder.integer, leaf.shape)))
    for block, x, found in zip(blocks, operands, copies, strict=True):
        if x is not None:
            with builder.inside(block):
                arrays.assign(builder, home, x)
            found += [(home.buffer, x.buffer)] if leaf.shape else []
    return home


def _merged_value(
    region: LoopTrace, condition: Value, leaf: Leaf, operands: Sequence[Any], home: Strided | None
) -> Any:
    builder = region.builder
    if home is None:
        return region.tensor(builder.apply("where", condition, *operands), leaf.form)
    if leaf.dtype != INDEX or leaf.shape or None in operands:
        return region.tensor(home, leaf.form)
    bounds = min(x.low for x in operands), max(x.high for x in operands)
    return region.tensor(builder.apply("within", builder.load(home.buffer), attr=bounds), leaf.form)
