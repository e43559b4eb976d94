"""What one trace reads from Python's state, and what it does to it. See Note [Reachable state]."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tape._variable import MAKES_VARIABLES, Variable
from tape.compiler.ir.graph import Graph, Untraceable
from tape.compiler.trace.arguments import Arguments
from tape.compiler.trace.guards import Guards, mutable_nests, overlaps
from tape.compiler.trace.lifting import Lift, Lifting, as_arguments, misused
from tape.compiler.trace.randomness import Streams
from tape.core.modes.symbols import Symbol
from tape.core.tensor import Tensor
from tape.state.records import Members, Record, Slot
from tape.state.running import (
    following,
    original_of,
    other_threads_are_busy,
    within_reach_of_other_threads,
)
from tape.state.snapshot import Snapshot, cached_results

_TELLS_STAND_INS = frozenset({"type", "repr", "base", "flags"})
"""Code that uses these names may do something else for a stand-in than for a plain value."""


class LiftFailed(BaseException):
    """The trace must be made again. The state is as it was, and `Lifting` knows what to avoid."""


class Watch:
    """Follows one run of `f` on symbols."""

    def __init__(self, f: Callable[..., Any], arguments: Arguments) -> None:
        self._roots, self._arguments = [f, *arguments.objects], arguments
        self._is_shared = other_threads_are_busy()
        self._lifting: Lifting | None = arguments.lifting
        if self._is_shared or arguments.has_derived:
            self._lifting = None
        self._lifts: list[Lift] = []
        self._stand_in: Callable[[Any, Any], Tensor]
        self._snapshot = Snapshot(lazy=True, variables=False, replace=self._replace)
        self.streams = Streams(self._snapshot)
        self.effects: list[Record] = []
        """The state that the run changed, which no later run of the graph would change."""

    def _replace(self, slot: Slot) -> Any:
        if self._lifting and (lift := self._lifting.lift(slot, self._stand_in)):
            self._lifts.append(lift)
            return lift.substitute
        return slot.value

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the whole trace. If it fails, no traced value is left in the state."""
        try:
            yield
        except LiftFailed:
            raise
        except BaseException as error:
            is_failure = isinstance(error, Exception | Untraceable)
            if self._lifts and is_failure and str(error) != MAKES_VARIABLES:
                self._retry(self._lifts)
            if isinstance(error, Untraceable) or any(map(_holds_symbol, self.effects)):
                self.undo()
            raise

    @contextmanager
    def following(self, stand_in: Callable[[Any, Any], Tensor]) -> Iterator[None]:
        """Around the call of `f` itself. `stand_in` makes an input of the graph."""
        self._stand_in = stand_in
        try:
            if self._arguments.is_guarded:
                self._snapshot.add(self._roots)
                with following(self._snapshot, self._check):
                    yield
                self._check()
            else:
                yield
        finally:
            written = [lift for lift in self._lifts if not lift.take_back()]
            self.effects = self._snapshot.changed()
            tainted = [c for c, _ in self._snapshot.caches if _has_symbol(cached_results(c))]
            for cache in tainted:  # Later calls must not be handed a traced value.
                cache.cache_clear()
            self._snapshot.freeze()
            del self._stand_in
        if written or (self._lifts and (self.effects or tainted)):
            self._retry(written or self._lifts)
        if leak := next(filter(_holds_symbol, self.effects), None):
            raise Untraceable(
                f"it keeps a result in an attribute or a variable, `{leak.name}` (use a Variable, "
                "or return it)"
            )

    def expect(self, reachable: Snapshot) -> None:
        """Take in some code before it runs. A loop's body must find its lifted values in place."""
        if self._arguments.is_guarded:
            for code, scope in reachable.codes.values():
                self._snapshot.add_code(original_of(code), scope)
            self._check()

    def has_reached(self, x: Any) -> bool:
        return self._snapshot.has_reached(x)

    def _check(self) -> None:
        self.streams.catch_up()
        if self._snapshot.unknown:
            raise Untraceable(
                f"it uses {self._snapshot.unknown[0]}, which may give something else in each call "
                "(use it outside, and pass the result as an argument)"
            )
        if not self._snapshot.is_complete:
            raise Untraceable("it can reach too many objects to check them all in each call")

    def _retry(self, lifts: list[Lift]) -> None:
        assert self._lifting is not None
        self.undo()
        self._lifting.refuse(lifts)
        raise LiftFailed from None

    def undo(self) -> None:
        """Put back what the run changed, so that another run does not do it twice."""
        effects = self.effects
        if self._is_shared:  # The rest may be another thread's work, which must not be lost.
            assigned, edited = self._snapshot.assigned, self._snapshot.edited()
            theirs = within_reach_of_other_threads() if effects and edited else None
            ours = set() if theirs is None else edited - theirs
            effects = [
                r
                for r in effects
                if getattr(r, "key", None) in assigned or id(r.owner) in ours or _holds_symbol(r)
            ]
        self._snapshot.restore(effects)

    def changes_arguments(self) -> bool:
        """Whether the run changed an argument through another name, which its stand-in missed."""
        arguments, owners = self._arguments, [record.owner for record in self.effects]
        nests = mutable_nests([arguments.args, arguments.kwargs])
        ids = {id(x) for x in nests} | {id(vars(x)) for x in nests if hasattr(x, "__dict__")}
        return any(
            id(owner) in ids or any(overlaps(owner, leaf) for leaf in arguments.leaves)
            for owner in owners
        )

    def finish(self, graph: Graph) -> tuple[Guards, set[int]]:
        """The guards, and the buffers that stand for plain values. Lifted inputs are put last."""
        lifts, plain = self._lifts, set[int]()
        if lifts:
            wrong, plain = misused(graph, lifts)
            if self._snapshot.tests_identity:
                ids = [id(x) for lift in lifts for x in lift.values if hasattr(x, "flags")]
                if len(set(ids)) < len(ids) or not self._snapshot.objects.keys().isdisjoint(ids):
                    wrong = lifts
            if not _TELLS_STAND_INS.isdisjoint(self._snapshot.names):
                wrong = lifts
            if wrong:
                self._retry(wrong)
            numbers = [x.place[0] for lift in lifts for x in lift.symbols]
            graph.inputs[:] = [n for n in graph.inputs if n not in numbers] + numbers
        values = [value for lift in lifts for value in lift.values]
        self._arguments.lifted = as_arguments(values) if values else None
        if any(type(value) is Tensor for value in values):
            plain = set()
        return Guards(self._snapshot, lifts), plain


def _holds_symbol(record: Record) -> bool:
    if isinstance(record, Slot):
        return _has_symbol([record.read()])
    return isinstance(record, Members) and _has_symbol([record.owner])


def _has_symbol(roots: list[Any]) -> bool:
    snapshot = Snapshot(roots, lazy=True, array=None, variables=False)
    snapshot.add_all_attributes()
    return any(
        issubclass(type(x), Tensor) and type(x) is not Variable and isinstance(x._array, Symbol)
        for x in snapshot.objects.values()
    )
