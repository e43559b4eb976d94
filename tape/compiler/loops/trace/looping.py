"""Tracing a loop's body once, for every iteration.

What the body changes is found by running it. Each variable, attribute or item that it rebinds is
then *carried*: it gets a buffer, and a symbol in the place of its value. The body is traced again,
until it reveals nothing new and no carried value changes its type.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tape.compiler.loops.ir.statements import (
    BOOL,
    INDEX,
    UNBOUNDED,
    Block,
    Buffer,
    Loop,
    blocks_of,
    reads,
    trips,
    walk,
)
from tape.compiler.loops.lowering import arrays
from tape.compiler.loops.lowering.arrays import CannotRoll, Operand, Strided
from tape.compiler.loops.trace import aliases, carries, lists
from tape.compiler.loops.trace.carries import UNUSED, Fixed, Leaf, Structure
from tape.compiler.loops.trace.control import Construct, choose
from tape.compiler.loops.trace.lists import Rows
from tape.compiler.loops.trace.loop_trace import LoopTrace, Retrace
from tape.compiler.loops.trace.sites import JUMP, RESULT, Jump, Site
from tape.compiler.loops.trace.subscripts import items
from tape.compiler.trace import layouts
from tape.core.modes.symbols import Form
from tape.core.tensor import Tensor
from tape.ops.arrays import as_tensor, is_scalar
from tape.state.records import MISSING, Slot

_MOST_TRIALS = 32


@dataclass(slots=True)
class _Carry:
    slot: Slot
    structure: Structure
    homes: list[Strided] = field(default_factory=list)


@dataclass(slots=True)
class _List:
    """A list that the body appends to, and all that refer to it."""

    original: Any
    slots: list[Slot]
    structure: Structure
    room: int = 1
    """For how many more items."""
    appended: float = 0
    """The most items that the loop can append, by the latest trial."""
    is_exact: bool = True
    rows: Any = None


class RolledBody(Construct):
    """One loop. `step(k)` runs iteration `k`, and leaves in the site how that ended."""

    def __init__(
        self,
        region: LoopTrace,
        site: Site,
        count: Any,
        step: Callable[[Any], None],
        roots: Iterable[Any],
        is_loop: bool,
    ) -> None:
        """It is no loop if it is a branch outside all loops, which runs once."""
        for name in site.dead:
            site.cell(name).cell_contents = UNUSED
        super().__init__(region, site, [*roots, count])
        self.count, self.step, self.is_loop = count, step, is_loop
        self.stops_early = bool(site.exits) or count is None
        self.carries: dict[Any, _Carry] = {}
        self.appended: dict[int, _List] = {}
        self.loop: Loop
        self._is_settled = False

    def trace(self) -> None:
        """Emit the loop, and what sets up its carried values."""
        region = self.region
        with self.entered():
            known = region.aliases
            ops, calls, pairs, stale = region.ops, region.calls, known.pairs, known.stale
            for _ in range(_MOST_TRIALS):
                region.ops, region.calls, known.pairs, known.stale = (
                    ops,
                    calls,
                    set(pairs),
                    set(stale),
                )
                try:
                    self._trial()
                except Retrace as request:
                    if request.loop is not self:
                        raise
                finally:
                    if not self._is_settled:
                        known.pairs, known.stale = pairs, stale
                if self._is_settled:
                    return
        raise CannotRoll("the types of its variables keep changing")

    def _trial(self) -> None:
        region, builder = self.region, self.region.builder
        self._is_settled = False
        self._appends: list[tuple[_List, Block, float, bool]] = []
        self._appended_arrays: list[tuple[Buffer, Buffer]] = []
        self._set_up()
        running = self._home(Leaf(BOOL, (), Form.WEAK), True).buffer if self.stops_early else None
        count = builder.integer(UNBOUNDED) if self.count is None else region.integer(self.count)
        self.loop = loop = builder.new_loop(0, count, 1, running)
        self.most = max(loop.index.high + 1, 1)
        self.is_regular = count.op == "constant" and not self.stops_early
        self.weight = (
            region.constructs[-2].weight * trips(loop) if region.constructs[1:] else trips(loop)
        )
        if self.is_outermost:
            loop.start, loop.stop = builder.load(region.span, 0), builder.load(region.span, 1)
        known = region.aliases
        before = len(known.writes), len(known.copies), set(known.stale)
        with builder.inside(loop.body):
            with self.attempt() as changes:
                self._install()
                if self.is_loop:
                    self.site.jump = 0
                self.step(region.tensor(loop.index, Form.WEAK))
                if self.is_loop:
                    self._end_iteration(running)
            if not self._settle(changes):
                return
            copies = self._store(changes)
        self._check_aliases(copies, *before)
        builder.emit(loop)
        self._is_settled = True

    # Before the loop.

    def _home(self, leaf: Leaf, first: Any) -> Strided:
        """A buffer for a carried value, which holds `first` when the loop begins."""
        region = self.region
        if self.is_outermost:
            like = layouts.dense(leaf.dtype, leaf.shape, None, min(leaf.form, Form.SCALAR))
            return region.input(like, like.present(like.phantom) if first is UNUSED else first)
        home = arrays.new_array(
            region.builder, leaf.dtype, list(map(region.builder.integer, leaf.shape))
        )
        first = first() if callable(first) else first
        if first is not UNUSED:
            arrays.assign(region.builder, home, region.of(first))
        return home

    def _set_up(self) -> None:
        """Give each carry and each list its buffers."""
        copies = []
        for carry in self.carries.values():
            first = UNUSED if carry.slot.value is MISSING else carry.slot.value
            parts = list(carries.leaves(carry.structure, first))
            carry.homes = [self._home(leaf, x) for leaf, x in parts]
            for home, (leaf, x) in zip(carry.homes, parts, strict=True):
                if leaf.shape and x is not UNUSED:
                    copies.append((home.buffer, self.region.array(getattr(x, "_array", x)).buffer))
        for entry in self.appended.values():
            count = len(entry.original)
            homes = [
                self._home(
                    Leaf(leaf.dtype, (count + entry.room, *leaf.shape), Form.ARRAY),
                    partial(_first_rows, entry, k, leaf),
                )
                for k, (leaf, _) in enumerate(carries.leaves(entry.structure))
            ]
            entry.rows = Rows(
                entry.structure, [self.region.tensor(home, Form.ARRAY) for home in homes]
            )
            entry.rows.counter = self._home(Leaf(INDEX, (), Form.WEAK), count).buffer
            entry.rows.on_append = partial(self._append, entry)
            entry.appended, entry.is_exact = 0, True
            for item in entry.original if type(entry.original) is list else ():
                self._note_items(entry, item)
        self.region.aliases.note_copies(copies)

    # In the body.

    def _values(self, carry: _Carry) -> Iterator[Any]:
        for home, (leaf, _) in zip(carry.homes, carries.leaves(carry.structure), strict=True):
            yield self.region.tensor(home, leaf.form)

    def _install(self) -> None:
        for entry in self.appended.values():
            for slot in entry.slots:
                slot.write(entry.rows)
        for carry in self.carries.values():
            carry.slot.write(carries.built(carry.structure, self._values(carry)))

    def _end_iteration(self, running: Buffer | None) -> None:
        region, site = self.region, self.site
        if running is None:
            site.jump = 0
            return
        goes_on = site.jump <= int(Jump.CONTINUE)
        region.builder.store(running, 0, region.of(goes_on))  # type: ignore[arg-type]
        site.jump = choose(goes_on, 0, site.jump)

    def note_list(self, target: Any, item: Any) -> None:
        slots = [slot for slot in self.snapshot.slots if slot.value is target]
        if slots and self.region.rolling.outlives(target):
            raise CannotRoll(f"it appends to `{slots[0].name}`, which outlasts the call")
        structure = carries.opened(item)
        if type(target) is Rows and target.made is None:
            structure = carries.widened(target.structure, item, slots[0].name)
        else:
            for earlier in target:
                structure = carries.widened(structure, earlier, f"an item of {slots[0].name}")
        if not slots or not list(carries.leaves(structure)) or id(target) in self.appended:
            raise CannotRoll("it appends to a list in a way that cannot be followed")
        self.appended[id(target)] = _List(target, slots, structure)

    def _append(self, entry: _List, item: Any) -> None:
        region = self.region
        structure = carries.widened(entry.structure, item, f"an item of {entry.slots[0].name}")
        if structure is not entry.structure:
            entry.structure = structure
            raise Retrace(self)
        around = region.constructs[region.constructs.index(self) :]
        loops = [construct for construct in around if isinstance(construct, RolledBody)]
        if (times := math.prod(loop.most for loop in loops)) > 2**40:
            raise CannotRoll(
                f"there is no bound on how often it appends to `{entry.slots[0].name}`"
            )
        self._appends.append(
            (
                entry,
                region.builder.blocks[-1],
                times,
                len(loops) == len(around) and all(loop.is_regular for loop in loops),
            )
        )
        lists.store_row(region, entry.rows, item)
        self._note_items(entry, item)

    def _note_items(self, entry: _List, item: Any) -> None:
        """A list holds arrays themselves, and so sees later writes to them, but rows are copies."""
        region, structure = self.region, entry.structure
        for array, (leaf, part) in zip(
            entry.rows.arrays, carries.leaves(structure, item), strict=True
        ):
            if leaf.shape and isinstance(source := region.of(part), Strided):
                rows = region.array(array._array).buffer
                self._appended_arrays.append((rows, source.buffer))
                partners = aliases.partners_of(source.buffer, region.aliases.pairs)
                region.aliases.pairs |= {frozenset({rows, other}) for other in {rows, *partners}}

    # After the body.

    def _settle(self, changes: dict[Any, tuple[Slot, Any]]) -> bool:
        """Widen what is carried to fit the values that the body left. True if it already did."""
        is_settled = True
        for entry in self.appended.values():
            for slot in entry.slots:
                if changes.pop((id(slot.owner), slot.key), (slot, None))[1] is not entry.rows:
                    raise CannotRoll(f"it both appends to `{slot.name}` and rebinds it")
        for key, carry in self.carries.items():
            changes.setdefault(key, (carry.slot, carry.slot.value))
        for key, (slot, value) in changes.items():
            if value is not slot.value and self.knows(value) and _is_array_of_no_axes(value):
                # It would be carried as a scalar, to which `+=` gives a new value under one name.
                raise carries.Unsettled(f"it gives a 0-d array the further name `{slot.name}`")
            first = UNUSED if slot.value is MISSING else slot.value
            known = self.carries[key].structure if key in self.carries else Fixed(first)
            if (wider := carries.widened(known, value, slot.name)) is not known:
                self.carries[key], is_settled = _Carry(slot, wider), False
        owners = {id(slot.owner) for slot, _ in changes.values()}
        for carry in self.carries.values():
            old = carry.slot.value
            if not owners.isdisjoint({id(old), id(getattr(old, "__dict__", None))}):
                raise CannotRoll(f"it both changes `{carry.slot.name}` and rebinds it")
        return self._count_appends() and is_settled

    def _count_appends(self) -> bool:
        blocks = {self.loop.body} | {
            b for s in walk(self.loop.body.statements) for b in blocks_of(s)
        }
        for entry, block, times, is_exact in self._appends:
            if block in blocks:  # and not in an inner loop's earlier trial
                entry.appended, entry.is_exact = entry.appended + times, entry.is_exact and is_exact
        rooms = [entry.room for entry in self.appended.values()]
        for entry in self.appended.values():
            entry.room = max(int(entry.appended), 1)
        return rooms == [entry.room for entry in self.appended.values()]

    def _store(self, changes: dict[Any, tuple[Slot, Any]]) -> list[tuple[Buffer, Buffer]]:
        """Put the next values in the carries' buffers, all at once."""
        region, builder = self.region, self.region.builder
        moves: list[tuple[Strided, Operand]] = []
        for key, carry in self.carries.items():
            parts = carries.leaves(carry.structure, changes[key][1])
            for home, (leaf, x) in zip(carry.homes, parts, strict=True):
                if x is not UNUSED:
                    moves.append(
                        (
                            home,
                            region.of(x) if leaf.shape else arrays.element(builder, region.of(x)),
                        )
                    )
        copies = [(home.buffer, x.buffer) for home, x in moves if isinstance(x, Strided)]
        moves = [(home, x) for home, x in moves if x != home]
        while moves:
            read = {x.buffer for _, x in moves if isinstance(x, Strided)}
            if free := next((move for move in moves if move[0].buffer not in read), None):
                arrays.assign(builder, *free)
                moves = [move for move in moves if move is not free]
            else:  # they go round in a circle
                k = next(
                    k
                    for k, (_, x) in enumerate(moves)
                    if isinstance(x, Strided) and any(x.buffer is home.buffer for home, _ in moves)
                )
                moves[k] = moves[k][0], arrays.copied(builder, moves[k][1])
        return copies

    def _check_aliases(
        self, copies: aliases.Copies, first_write: int, first_copy: int, stale: set[Buffer]
    ) -> None:
        """A write late in one iteration must not be missed by a read early in the next."""
        known, homes = (
            self.region.aliases,
            {home.buffer for c in self.carries.values() for home in c.homes},
        )
        known.stale -= homes
        at_head = known.close_loop(copies, first_copy)
        read = {
            buffer for statement in walk(self.loop.body.statements) for buffer in reads(statement)
        }
        read |= {home for home, _ in self._appended_arrays}
        if self.is_loop and any(map(aliases.lasts, read & (known.stale - stale))):
            raise CannotRoll(aliases.WRITES_ALIAS)
        for written in known.writes[first_write:]:
            partners = aliases.partners_of(written, at_head) - {written}
            if partners & read:
                raise CannotRoll(aliases.WRITES_ALIAS)
            known.stale |= partners
        if self.is_regular:  # it runs at least once, so the first values have all been replaced
            at_end = aliases.lasting(known.after_copies(copies))
            known.pairs = {pair for pair in known.pairs if not pair & homes} | at_end

    # After the loop.

    def leave(self, values: Callable[[Strided, Form], Any]) -> list[tuple[Any, Rows, list[Slot]]]:
        """Bind the carried names to their last values, and return the lists that were replaced."""
        for carry in self.carries.values():
            parts = zip(carry.homes, carries.leaves(carry.structure), strict=True)
            carry.slot.write(
                carries.built(
                    carry.structure, (values(home, leaf.form) for home, (leaf, _) in parts)
                )
            )
        for entry in self.appended.values():
            if not entry.appended:
                entry.rows = None  # the list was only read, and stays as it is
                continue
            rows = entry.rows
            whole = [values(array._array.place[0], Form.ARRAY) for array in rows.arrays]
            count = len(entry.original) + int(entry.appended)
            if not entry.is_exact:
                count = values(
                    Strided(rows.counter, self.region.builder.integer(0), (), ()), Form.WEAK
                )
            entry.rows = Rows(entry.structure, [items(array)[:count] for array in whole])
            for slot in entry.slots:
                slot.write(entry.rows)
        self.clear_dead()
        return [
            (entry.original, entry.rows, entry.slots)
            for entry in self.appended.values()
            if entry.appended
        ]

    def names(self) -> list[str]:
        slots = [
            *[c.slot for c in self.carries.values()],
            *[e.slots[0] for e in self.appended.values()],
        ]
        return sorted(slot.name for slot in slots if slot.name not in (JUMP, RESULT))

    def needs_an_iteration(self) -> bool:
        """Whether it leaves a variable unbound if it never runs."""
        return any(carry.slot.value is MISSING for carry in self.carries.values())

    def results(self) -> list[Buffer]:
        found = [home.buffer for carry in self.carries.values() for home in carry.homes]
        for entry in self.appended.values():
            found += [
                entry.rows.counter,
                *[array._array.place[0].buffer for array in entry.rows.arrays],
            ]
        return found + [self.loop.running] * self.stops_early  # type: ignore[list-item]


def _is_array_of_no_axes(x: Any) -> bool:
    return isinstance(x, Tensor) and not x.shape and not is_scalar(x)


def _first_rows(entry: _List, k: int, leaf: Leaf) -> Any:
    """One leaf of the items that a list had before the loop, with zeros for those to come."""
    room = np.broadcast_to(leaf.dtype.type(0), (entry.room, *leaf.shape))
    if type(old := entry.original) is Rows and old.made is None:
        return np.concatenate([old.arrays[k].astype(leaf.dtype), room])
    parts = [list(carries.leaves(entry.structure, item))[k][1] for item in old]
    return np.concatenate([as_tensor(parts).astype(leaf.dtype), room]) if parts else room
