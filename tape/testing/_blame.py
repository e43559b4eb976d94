"""The ops that a function runs, each as a function that can be checked by itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tape.core import recording
from tape.core.containers import nest
from tape.core.modes.batched import Batched
from tape.core.modes.inspection import Inspector, Site, call_stack
from tape.core.mutation import storage
from tape.core.op import Kind, Op
from tape.core.operation import PRIMITIVES
from tape.core.tensor import Tensor
from tape.testing._problem import Function, has_derivative
from tape.transforms.reverse import vjp

_MOST_CUSTOM, _MOST_BUILT_IN = 32, 2  # calls of one op from one line


@dataclass
class Step:
    """One call of an op, as a function of its tracked inputs."""

    op: Op
    site: Site
    inputs: Sequence[Any]
    attrs: Mapping[str, Any]
    tracked: Sequence[int]

    @property
    def is_custom(self) -> bool:
        return self.op.must_be_linear

    @property
    def points(self) -> list[Any]:
        return [self.inputs[k] for k in self.tracked]

    def __call__(self, *values: Any) -> list[Any]:
        given = dict(zip(self.tracked, values, strict=True))
        inputs = [given.get(k, x) for k, x in enumerate(self.inputs)]
        run = self.op.reference if self.is_custom else PRIMITIVES[self.op.name]
        if self.op.kind is not Kind.WRITE:
            return list(filter(has_derivative, nest.leaves(run(*inputs, **self.attrs))))
        run(target := np.copy(inputs[0]), *inputs[1:], **self.attrs)
        return [target]

    def __str__(self) -> str:
        return f"the custom rule of {self.op.name}" if self.is_custom else f"the op {self.op.name}"


class _Log(Inspector):
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.counts = Counter[tuple[str, Site]]()

    def ran(
        self, op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any], outputs: Sequence[Tensor]
    ) -> None:
        tensors = {k: x for k, x in enumerate(inputs) if isinstance(x, Tensor)}
        tracked = [k for k, x in tensors.items() if recording.is_tracked(x)]
        if not tracked or any(type(x._array) is Batched for x in tensors.values()):
            return  # under vmap, the ops on whole batches are logged
        site, _ = call_stack()
        self.counts[op.name, site] += 1
        if self.counts[op.name, site] <= (_MOST_CUSTOM if op.must_be_linear else _MOST_BUILT_IN):
            kept = [
                storage.constant(x) if k in tensors else x.copy() if type(x) is np.ndarray else x
                for k, x in enumerate(inputs)
            ]
            self.steps.append(Step(op, site, kept, attrs, tracked))


def suspects(f: Function, points: Sequence[Any]) -> list[Step]:
    """Users' own rules, in the order in which they ran, and then the built-in ones."""
    log = _Log()
    with log.installed():
        vjp(f, *points)
    known = [step for step in log.steps if step.is_custom or step.op.name in PRIMITIVES]
    return sorted(known, key=lambda step: not step.is_custom)
