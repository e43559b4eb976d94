"""Which derivatives to believe when the body of a custom_gradient function is run again.

A second derivative differentiates the pullback, and so every value of the body that the pullback
uses. But a body usually has a rule because its own ops give the wrong derivative, as those of a
bisection do. So the body's results are given the rule's derivative. Its other values have only
the derivative of their ops, which is refused where there is evidence against it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tape.backends.halves import finfo
from tape.core import recording
from tape.core.backward import backward
from tape.core.gradient_tape import GradientTape, expand
from tape.core.modes.batched import Batched, all_examples
from tape.core.modes.placement import beside
from tape.core.tensor import Tensor, current, exchange_identity, is_inexact, next_id
from tape.errors import NoGradientError
from tape.ops.arrays import alias


class Rerun(GradientTape):
    """Records the body and its pullback, to see what the pullback's gradients depend on."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.takes_shortcuts = False
        tracked = [x for x in arguments if isinstance(x, Tensor) and recording.is_tracked(x)]
        for x in tracked:
            self.watch(x)
        self.sources = [x._id for x in tracked]
        self.body_start = self.body_end = next_id()
        self.by_ops: list[Tensor] = []  # the results, with the derivatives of the body's ops
        self.by_rule: list[Tensor] = []  # the same values, with the derivatives of the rule

    def made_in_body(self, y: Any) -> bool:
        return isinstance(y, Tensor) and y._id > self.body_start and is_inexact(y.dtype)

    def end_body(self) -> None:
        self.body_end = next_id()

    def give_rule(self, results: Sequence[Any], ruled: Sequence[Tensor]) -> None:
        """Give the body's `results`, which the pullback may hold, the derivatives of `ruled`."""
        for y, by_rule in zip(results, ruled, strict=True):
            if self.made_in_body(y) and y._id < self.body_end and isinstance(by_rule, Tensor):
                self.by_ops.append(alias(y))
                self.by_rule.append(alias(by_rule))
                if type(y._array) is Batched:  # recorders outside the vmap follow its data
                    y._array, y._spec, y._storage = by_rule._array, None, None
                exchange_identity(y, by_rule)

    def misleads(self, gradients: Iterable[Tensor | None]) -> bool:
        """Whether the gradients use a value of the body whose derivative cannot be believed."""
        found = self._ancestors([g._id for g in gradients if g is not None])
        used = {i for i in found if self.body_start < i < self.body_end}
        if not used or self.has_searched:
            return bool(used)
        leads_to_result = not used.isdisjoint(self._ancestors([y._id for y in self.by_ops]))
        return leads_to_result and not self._ops_agree_with_rule()

    def _ancestors(self, ids: Collection[int]) -> set[int]:
        found, work = set(), list(ids)
        while work:
            value_id = work.pop()
            if value_id not in found and (entry := self.producers.get(value_id)):
                found.add(value_id)
                work += [edge[0] for edge in expand(entry)[1]]
        return found

    def _ops_agree_with_rule(self) -> bool:
        """Compare the two derivatives of an irregularly weighted sum of the results."""
        with recording.inside(recording.unrecorded()):
            try:
                pairs = zip(
                    self._gradients(self.by_ops), self._gradients(self.by_rule), strict=True
                )
            except NoGradientError:
                return False
        precision = max(float(finfo(y.dtype).eps) for y in self.by_rule) ** 0.25
        for by_ops, by_rule in pairs:
            scale = np.max(np.abs(by_rule), initial=0, where=np.isfinite(by_rule))
            if not np.allclose(by_ops, by_rule, precision, precision**2 * scale, equal_nan=True):
                return False
        return True

    def _gradients(self, results: Sequence[Tensor]) -> list[Any]:
        seeds = []
        for position, y in enumerate(results):
            weights = 1.5 + np.cos(np.arange(position, position + y.size))
            seeds.append((y, beside(y, weights.astype(y.dtype).reshape(y.shape))))
        found = backward(self, seeds, self.sources, consume=False)
        return [0.0 if g is None else all_examples(current(g)) for g in found]
