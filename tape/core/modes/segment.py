"""Trading a stretch of the tape for one entry that can record it again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from tape.backends import DType, Shape
from tape.core.gradient_tape import NO_ATTRS, Detail, GradientTape, expand, saved_values
from tape.core.op import Op
from tape.core.tensor import Tensor

_picker = cache(itemgetter)  # one for each position, however many steps a loop has


class Segment:
    """The ops by which some outputs depend on what was there before the id `since`.

    They were recorded like any others, so exits, Variables and closures need nothing special. Once
    `collapse` has given the outputs another producer, usage counts free what nothing else needs.
    """

    def __init__(self, tape: GradientTape, since: int, outputs: Sequence[Tensor]) -> None:
        self.tape, self.since = tape, since
        self.outputs = [y._id for y in outputs]
        self.read: dict[int, tuple[Shape, DType]] = {}  # every id that an op of the stretch reads
        self.saved: list[Any] = []
        work = list(self.outputs)
        while work:
            if (entry := tape.producers.get(work.pop())) is not None:
                call = expand(entry)
                self.saved += saved_values(call)
                for source, shape, dtype, _, _ in call[1]:
                    if source not in self.read and source > since:
                        work.append(source)
                    self.read[source] = shape, dtype

    def collapse(
        self,
        op: Op,
        rule: Callable[[Any, Sequence[int], bool], Sequence[Any]],
        held: Callable[[], list[Any]],
    ) -> None:
        """Make `rule(g, ids, exact)` the producer of the outputs, which must be new copies.

        It returns the gradient of each of `ids`. Unless `exact`, those include values that were
        made in the stretch and are still alive, which a second run may use or make again.
        `held` lists the values that it keeps for that run.
        """
        tape, usage = self.tape, self.tape.usage
        older = [source for source in self.read if source < self.since]
        for source in older:
            usage[source] += 1
        for output in self.outputs:
            if output in tape.producers:
                tape.dead.extend(edge[0] for edge in expand(tape.producers[output])[1])
        self.saved.clear()
        tape.prune()
        alive = [source for source in self.read if source > self.since and source in usage]
        for source in alive:
            usage[source] += 1
        tape.bypassed.update(alive)
        ids, exact = older + alive, not alive
        edges = [(i, *self.read[i], _picker(k), ()) for k, i in enumerate(ids)]
        several = self.outputs if len(self.outputs) > 1 else ()
        detail = Detail(
            False, lambda g: rule(g, ids, exact), (), (), several, takes_dense=True, held=held
        )
        entry = None, op, edges, NO_ATTRS, detail
        for output in self.outputs:
            usage.setdefault(output, 0)
            tape.producers[output] = entry


def tape_over(ids: Iterable[int], takes_shortcuts: bool) -> GradientTape:
    """A tape that tracks the values with these ids, in whatever Tensors it meets them."""
    tape = GradientTape()
    tape.takes_shortcuts = takes_shortcuts
    for value_id in ids:
        tape.usage[value_id] = 1
        tape.leaves.add(value_id)
    return tape
