"""What one trace may roll, and its record of what became of each loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tape.compiler.loops.trace.aliases import Plain
from tape.compiler.loops.trace.sites import Site
from tape.core import recording
from tape.state.snapshot import Snapshot

if TYPE_CHECKING:
    from tape.compiler.export.tracing import WithoutGuards

MOST_OPS = 200_000
"""A trace with more ops than this would take too long to compile, and the call runs eagerly."""


class Rolling:
    """
    Args:
        refused: By their sites' keys, the loops that failed a check when they were rolled, and why.
        merges_branches: Whether branches outside loops are compiled whole, and not guarded.
        off: Why no loop may be rolled, if none may.
        rewritten: Gives the form of a function that calls the hooks.
        expect: Is told what a loop's body can reach, before that runs.
        outlives: Whether an object was there before the call, and so will be there after it.
    """

    without_guards: WithoutGuards | None = None
    """Given if the trace must hold for every input, as an export's must."""
    has_begun = False
    """Whether any loop has been rolled, or has got as far as taking its inputs."""

    def __init__(
        self,
        refused: Mapping[Any, str],
        merges_branches: bool,
        off: str,
        rewritten: Callable[[Any], Any],
        expect: Callable[[Snapshot], None],
        outlives: Callable[[Any], bool],
    ) -> None:
        self.rewritten, self.expect, self.outlives = rewritten, expect, outlives
        self.refused, self.merges_branches, self.off = refused, merges_branches, off
        self.earlier: dict[Any, BaseException] = {}
        """Why a loop of some length was not rolled, so that it is not tried every time that it
        runs."""
        self.rolled: list[Any] = []
        self.partners: dict[Any, list[Any]] = {}
        """By the storage of a Tensor, weak references to those that may be the same array."""
        self.plain: set[Plain] = set()
        """The NumPy arrays among those, which must stay as they are until the trace ends."""
        self.unrolling: list[Site] = []
        """The loops that Python is running now, outermost first."""
        self.notes: dict[Any, str] = {}

    def refusal(self, site: Site) -> str:
        if any(recorder.follows_structure for recorder in recording.frame().recorders):
            return "a sparse derivative must see each of its ops"
        return self.off or self.refused.get(site.key, "")

    def report(self) -> list[str]:
        saved = {
            loop.site.key: loop.describe_callbacks() + loop.describe_saving()
            for loop in self.rolled
        }
        return [self.notes[key] + saved.get(key, "") for key in sorted(self.notes)]

    def note_rolled(self, loop: Any) -> None:
        self.rolled.append(loop)

    def note_inner(self, site: Site, carried: Sequence[str]) -> None:
        self.notes[site.key] = (
            f"{site}: rolled inside another, and carries {', '.join(carried) or 'nothing'}"
        )

    def note_outermost(self, site: Site, carried: Sequence[str], is_loop: bool) -> None:
        what = "rolled, and carries" if is_loop else "a branch with both sides compiled, which set"
        self.notes[site.key] = f"{site}: {what} {', '.join(carried) or 'nothing'}"

    def note_guarded(self, site: Site, reason: str) -> None:
        self.notes[site.key] = f"{site}: a branch that is guarded, because {reason}"

    def note_unrolled(self, site: Site, reason: str) -> None:
        self.notes[site.key] = f"{site}: unrolled, because {reason}"
