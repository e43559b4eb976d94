"""The probe: the tangent of a solution along one irregular direction of all tracked values.

The second pass controls the error of this tangent as well as that of the state. Eagerly it comes
from an accumulator, and in a compiled loop from the loop's own tangent program.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tape.compiler.loops.trace import probes
from tape.compiler.loops.trace.loop_trace import current_loop
from tape.core import recording
from tape.core.checks.decisions import searches_expected
from tape.core.modes.forward import Accumulator
from tape.core.mutation import storage
from tape.core.op import Op
from tape.core.tensor import Tensor
from tape.core.vspace import Dense, VSpace
from tape.errors import TapeError
from tape.scipy._odes.masks import frozen
from tape.state.snapshot import Snapshot


class Probe(Accumulator):
    """It follows what the recorders around it track, and they do not see its arithmetic."""

    def __init__(self) -> None:
        super().__init__()
        self.outer_recorders, self.quiet = recording.frame().recorders, recording.unrecorded()

    def tracks(self, x: Tensor) -> bool:
        if self.tag in x._tags or x._id in self.tangents:
            return True
        if x._id < self.opened_at and any(r.tracks(x) for r in self.outer_recorders):
            self.tangents[x._id] = self.direction_for(x)
        return x._id in self.tangents

    def direction_for(self, x: Tensor) -> Dense:
        with recording.inside(self.quiet):
            return Dense(probes.direction_for(storage.constant(x), len(self.tangents)))

    def record(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        with recording.inside(self.quiet), suppress(TapeError):  # an op may have no forward rule
            super().record(op, inputs, attrs, outputs)


@contextmanager
def probing(*roots: Any) -> Iterator[None]:
    """A block in which `tangent` works. `roots` reach all the Tensors that it will use."""
    if recording.frame().trace:
        yield
        return
    probe, batched = Probe(), []
    if recording.frame().batching:  # to a tape outside the vmap, these are not the Tensors it saw
        found = Snapshot(roots, array=None, variables=False).objects.values()
        batched = [x for x in found if isinstance(x, Tensor) and hasattr(x._array, "batch")]
    for x in filter(recording.is_tracked, batched):
        probe.watch(x, probe.direction_for(x))
    try:
        with recording.opened(probe), searches_expected():
            yield
    finally:
        probe.tag.retire()
        probe.tangents.clear()


def tangent(x: Any) -> Any:
    """The probe's tangent of `x`, as a constant."""
    if region := current_loop():
        return probes.probe(region, x)
    probe = next(r for r in reversed(recording.frame().recorders) if type(r) is Probe)
    if not (isinstance(x, Tensor) and probe.tracks(x) and x._id in probe.tangents):
        return np.zeros(x.shape)
    with recording.inside(probe.quiet):
        return frozen(VSpace(recorded=True).clean(probe.tangents[x._id]))
