"""Which innermost loops may run on vectors, and how to split those that nearly may."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from tape.compiler.loops.ir import integers
from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.copier import Copier
from tape.compiler.loops.ir.statements import Block, Buffer, Loop, Store, Value, placed, trips

_FEWEST_TRIPS = 6

Access = Value | Store


class Dependences:
    """What stands between a loop and vector code."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.reductions: list[Store] = []
        """Stores that combine with one element in every iteration."""
        self.overlapping: list[Store] = []
        """Additions to an element that another iteration adds to as well, as in a stencil's
        adjoint."""
        statements = loop.body.statements
        self.can_vectorise = (
            loop.running is None
            and trips(loop) >= _FEWEST_TRIPS
            and all(type(s) in (Value, Store) for s in statements)
        )
        accesses: defaultdict[Buffer, list[Access]] = defaultdict(list)
        for s in statements:
            if type(s) is Store or (type(s) is Value and s.op == "load"):
                accesses[s.buffer if type(s) is Store else s.attr].append(s)  # type: ignore[union-attr]
        for found in accesses.values():
            if self.can_vectorise and any(type(access) is Store for access in found):
                self.can_vectorise = self._admit(found)

    def _admit(self, accesses: Sequence[Access]) -> bool:
        stores = [access for access in accesses if type(access) is Store]
        steps = [self._step(_offset(access)) for access in accesses]
        combines = {getattr(access, "combine", None) for access in accesses}
        if None in steps:
            return False
        if not any(steps):
            self.reductions += stores
            is_real = stores[0].buffer.dtype.kind in "fi"
            return self.loop.parallel and is_real and len(combines) == 1 and None not in combines
        if all(steps) and all(self._never_meet(a, b) for a, b in combinations(accesses, 2)):
            return True
        if combines != {"add"} or not self.loop.parallel or not math.isfinite(self.loop.index.high):
            return False
        staying: list[Store] = []
        for store in stores:
            apart = self._step(store.offset) and all(self._never_meet(store, s) for s in staying)
            (staying if apart else self.overlapping).append(store)
        return True

    def _step(self, offset: Value) -> int | None:
        """How far an offset moves in each iteration, if that is a constant."""
        index = self.loop.index
        if any(term.block is self.loop.body and term is not index for term in placed([offset])):
            return None
        return integers.affine_form(offset)[0].get(index, 0)

    def _never_meet(self, a: Access, b: Access) -> bool:
        """Whether they touch no element in different iterations."""
        step, index = self._step(_offset(a)), self.loop.index
        if not step or step != self._step(_offset(b)):
            return False
        terms, apart = integers.combination([(_offset(a), 1), (_offset(b), -1)])
        if not terms and (apart == 0 or apart % step):
            return True
        low, high = integers.bounds(terms, apart)
        reach = abs(step) * (index.high - index.low)
        return low > reach or high < -reach


def _offset(access: Access) -> Value:
    return access.offset if isinstance(access, Store) else access.args[0]


def split_overlaps(body: Block) -> Block:
    """Move each overlapping addition to a loop of its own, which reads it from a row of scratch."""
    return _Splitter().run(body)


class _Splitter(Copier):
    def __init__(self) -> None:
        super().__init__(Builder())
        self.rows: dict[Value, Buffer] = {}
        self.moved: Sequence[Store] = ()
        self.index: Value

    def loop(self, loop: Loop) -> None:
        found = Dependences(loop)
        if not (found.can_vectorise and found.overlapping):
            super().loop(loop)
            return
        self.moved, self.rows, self.index = found.overlapping, {}, loop.index
        super().loop(loop)
        self.moved = ()
        for store in found.overlapping:
            with self.looping(loop):
                value = self.builder.load(self.rows[store.value], self[loop.index])
                self.builder.store(store.buffer, self[store.offset], value, "add")

    def store(self, store: Store) -> None:
        if store not in self.moved:
            super().store(store)
        elif store.value not in self.rows:
            row = self.builder.buffer(store.value.dtype, (int(self.index.high) + 1,))
            self.builder.store(
                self.rows.setdefault(store.value, row), self[self.index], self[store.value]
            )
