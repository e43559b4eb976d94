"""A recorder that finds out which tracked values a user's function uses, and how it branches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tape.core import recording
from tape.core.op import Op
from tape.core.tensor import Tensor
from tape.ops.arrays import alias

_SWITCH_GROUPS: dict[str, Callable[..., Any]] = {
    "less less_equal greater greater_equal maximum minimum fmax fmin": lambda x, y: x - y,
    "absolute fabs sign signbit heaviside": lambda x, *_: x,
    "copysign": lambda x, y: x * y,
    "ceil floor trunc int fractional_part": lambda x: np.sin(np.pi * x),
    "rint": lambda x: np.cos(np.pi * x),
    "floor_divide fmod remainder": lambda x, y: np.sin(np.pi * x / y),
}
_SWITCHES = {name: f for names, f in _SWITCH_GROUPS.items() for name in names.split()}
"""For each op with a jump or a kink, a function of its inputs that changes sign there."""

_OTHER_BREAKS = frozenset({"arctan2", "clip", "max", "min"})
_AT_SINGLE_POINTS = frozenset({"equal", "not_equal", "isfinite", "isinf", "isnan"})


class Observer(recording.Recorder):
    """It follows what the `outer` recorders track, apart from the function's own `argument`."""

    def __init__(self, outer: Sequence[recording.Recorder], argument: Any = None) -> None:
        super().__init__()
        self.outer_recorders, self.argument = outer, getattr(argument, "_id", None)
        self.sources: dict[int, Tensor] = {}
        """The tracked values from outside that were used, by their identity in Python."""
        self.switches: list[tuple[str, list[Any]]] = []
        self.has_other_breaks = False
        """Whether there may be jumps or kinks that `switches` does not account for."""
        self.is_muted = False

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        with recording.opened(self):
            result = function(*args)
        self._note_sources([result])
        self.tag.retire()
        return result

    def switch_values(self) -> Any:
        """A vector with an element that changes sign wherever the function changes its branch."""
        values = [np.ravel(_SWITCHES[name](*inputs)) for name, inputs in self.switches]
        return np.concatenate([np.zeros(0), *values])

    def _is_source(self, x: Any) -> bool:
        if not isinstance(x, Tensor) or x._id > self.opened_at or x._id == self.argument:
            return False
        return any(recorder.tracks(x) for recorder in self.outer_recorders)

    def _note_sources(self, values: Sequence[Any]) -> None:
        self.sources.update({id(x): x for x in values if self._is_source(x)})

    def tracks(self, x: Tensor) -> bool:
        return self.tag in x._tags or self._is_source(x)

    def retain(self, value_id: int) -> bool:
        return True

    def record(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        self.tag.dead.clear()
        self._note_sources(inputs)
        if op.name in _SWITCHES or op.name in _OTHER_BREAKS:
            self._note_break(op.name, inputs)

    def decided(self, name: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if len(recorders := recording.frame().recorders) > 1 and recorders[0] is not self:
            recorders[recorders.index(self) - 1].decided(name, inputs, outputs)
        if any(isinstance(x, Tensor) and self.tracks(x) for x in inputs):
            self._note_sources(inputs)
            if name not in _AT_SINGLE_POINTS:
                self._note_break(name, inputs)

    def _note_break(self, name: str, inputs: Sequence[Any]) -> None:
        if self.is_muted or any(map(np.iscomplexobj, inputs)):
            return
        if name in _SWITCHES:
            self.switches.append((name, [alias(x) if isinstance(x, Tensor) else x for x in inputs]))
        else:
            self.has_other_breaks = True
