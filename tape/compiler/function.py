"""`tape.function`: choosing, for each call, between a trace that fits, a new one, and none."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
from collections.abc import Callable
from typing import Any

from tape._variable import MAKES_VARIABLES
from tape.backends.locks import fork_safe_lock
from tape.compiler import explain
from tape.compiler.ir.graph import Diverged, Unroll, Untraceable
from tape.compiler.runtime.adjoint import Adjoint, open_tapes, sources_of
from tape.compiler.runtime.host.program import Workspace
from tape.compiler.runtime.variant import Variant
from tape.compiler.trace.arguments import Arguments, Counter
from tape.compiler.trace.capture import Capture, capture
from tape.compiler.trace.lifting import Lifting
from tape.compiler.trace.tracer import FAILS_LATE
from tape.core.checks import routes
from tape.core.recording import frame, traceable
from tape.transforms.pickling import Picklable

MOST_SIGNATURES = 64
MOST_VARIANTS = 8
MOST_GUARDED_VARIANTS = 4
"""After this many traces for one signature, the next ones compile both sides of each branch."""
MOST_EFFECTS = 2
"""How many traces in a row may change Python's state. The first calls may be filling caches."""
WORTHWHILE_CALLS = 20
"""A trace that served this many calls before the state changed has paid for itself."""

_tick = itertools.count().__next__


class Family:
    """The traces for one signature, which differ in the state they read or the way they took."""

    __slots__ = ("calls", "effects", "refusal", "traces", "used", "variants", "wasted")

    def __init__(self) -> None:
        self.variants: tuple[Variant, ...] = ()
        self.traces = 0  # for the present state
        self.calls = 0  # that traces have served since the state last changed
        self.wasted = 0  # changes of state in a row that came too soon for a trace to pay
        self.effects = 0  # traces in a row that changed the state themselves
        self.refusal: str | None = None
        self.used = _tick()

    def run(self, arguments: Arguments) -> tuple[Variant, list[Any]] | None:
        """The variant that fits, and its outputs. Each failure rules out all that share it."""
        self.used = _tick()
        variants = remaining = self.variants
        while remaining:
            variant = remaining[0]
            if not variant.guards.hold(arguments):
                remaining = remaining[1:]
                continue
            try:
                outputs = variant.run(arguments)
            except Diverged as failure:
                remaining = tuple(
                    [v for v in remaining[1:] if v.forks_from(variant, failure.check)]
                )
                continue
            if variant is not variants[0]:
                self.variants = variant, *[v for v in self.variants if v is not variant]
            self.calls += 1
            return variant, outputs
        return None

    def note_new_state(self, name: str) -> None:
        """Refuse to trace for state that keeps changing, but try again at growing intervals."""
        self.wasted = 1 if self.calls >= WORTHWHILE_CALLS else self.wasted + 1
        self.traces = self.calls = 0
        if self.wasted > MOST_VARIANTS and (self.wasted < 64 or self.wasted.bit_count() > 1):
            raise Untraceable(f"`{name}` keeps changing, and cannot be an input of the trace")


class Function(Picklable):
    """What `tape.function` returns."""

    _is_guarded = True

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._recipe = functools.partial(Function, f)
        self._f, self._lifting = f, Lifting()
        self._families: dict[Any, Family] = {}
        self._idle: list[Workspace] = []
        self._lock = fork_safe_lock()
        self._history = explain.History()
        self._warned: set[str] = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        now, reason = frame(), ""
        is_logged = routes.under_way() is not None and now.trace is None  # see Note [Routes]
        route = routes.next_route() if is_logged else None
        is_plain = not (now.is_active or now.is_inspected)
        if route is not False and (is_plain or open_tapes(now)):
            try:
                arguments = Arguments(args, kwargs)
                if route:
                    arguments.compiled_before = True
                result = self._compiled(arguments) if is_plain else self._recorded(arguments)
                if is_logged:
                    routes.note_route(compiled=True)
                return result
            except Untraceable as refusal:
                reason = str(refusal)
        if is_logged:
            routes.note_route(compiled=False)
        result = traceable(self._f)(*args, **kwargs)
        self._warn(reason)  # only now, so that it does not hide an error of the function's own
        return result

    def _with_counter(self, i: int, state: Any) -> Any:
        """The call as `iterate` makes it, with one trace for every `i`."""
        return self(Counter(i), state)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """How a call with these arguments runs. It is traced if need be, but changes nothing."""
        name = getattr(self, "__name__", "function")
        try:
            arguments = Arguments(args, kwargs)
            arguments.dry_run = True
            report = self._run(arguments)[0].report
        except Untraceable as refusal:
            report = f"It runs eagerly, because {str(refusal) or 'a check fails on these values'}."
        return "\n\n".join(
            [f"{name}({explain.signature(args, kwargs)})", report, str(self._history)]
        )

    def export(self, folder: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Write the function, for the signature of these arguments, to a folder as plain C.

        It is right for every input of that signature, and what would need Python raises a
        `TapeError` with the line. Variables and closed-over values are stored as they are now. An
        earlier export in the folder is replaced. `tape.load_function` reads it.
        """
        from tape.compiler.export.exporting import export

        export(self._f, folder, args, kwargs)

    def _compiled(self, arguments: Arguments) -> Any:
        variant, outputs = self._run(arguments)
        return variant.finish(arguments, outputs)

    def _recorded(self, arguments: Arguments) -> Any:
        """A call that the open tapes see as one op."""
        arguments.sources = sources_of(arguments)
        arguments.signature += (arguments.sources.leaves,)
        if (family := self._families.get(arguments.signature)) is not None:
            family.variants = tuple([v for v in family.variants if v.adjoint.is_current(arguments)])
        variant, outputs = self._run(arguments)
        return variant.adjoint.record(variant, arguments, outputs)

    def _run(self, arguments: Arguments) -> tuple[Variant, list[Any]]:
        try:
            return self._find_or_trace(arguments)
        except Unroll as stop:
            if stop.key in arguments.unrolled:
                raise
            # Such calls get traces of their own, so that the others keep the rolled loop.
            arguments.unrolled = {**arguments.unrolled, stop.key: stop.reason}
            arguments.signature += (stop.key,)
        return self._run(arguments)

    def _find_or_trace(self, arguments: Arguments) -> tuple[Variant, list[Any]]:
        family = self._families.get(arguments.signature)
        tried = family and family.variants
        if family is not None and (found := family.run(arguments)):
            return found
        with self._lock:
            family = self._family(arguments.signature)
            if family.variants is not tried and (found := family.run(arguments)):
                return found  # another thread has just traced it
            captured = self._trace(family, arguments)
            try:
                return self._first_run(family, arguments, captured)
            except Untraceable:
                captured.watch.undo()  # The eager call will do it again.
                raise

    def _first_run(
        self, family: Family, arguments: Arguments, captured: Capture
    ) -> tuple[Variant, list[Any]]:
        effects, recorded = captured.watch.effects, bool(frame().recorders)
        if recorded and (captured.assigned or captured.streams):
            family.refusal = ""  # the backward pass could not run it again
            raise Untraceable("")
        family.effects = family.effects + 1 if effects else 0
        if effects:  # The graph would not repeat them, so it serves this one call at most.
            reason = f"it changes an attribute or a variable, `{effects[0].name}` (use a Variable)"
            if family.effects >= MOST_EFFECTS:
                family.refusal = reason
            if arguments.dry_run:
                raise Untraceable(reason)
            if recorded or captured.watch.changes_arguments():
                raise Untraceable("")
        adjoint = Adjoint(self._f, arguments, captured, _Pullback) if recorded else None
        variant = Variant(captured, self._idle, adjoint)
        counts = adjoint is None or bool(captured.graph.path)
        family.traces += counts
        try:
            outputs = variant.run(arguments)
        except Diverged as failure:
            failed = variant.path[failure.check]
        else:
            if not effects:
                family.variants = variant, *family.variants[: 2 * MOST_VARIANTS]
            return variant, outputs
        if failed is None:  # not a guard that rounding decides, but an error to raise
            family.traces -= 1
            captured.watch.undo()
            capture(self._f, arguments, FAILS_LATE).watch.undo()
        raise Untraceable("")

    def _family(self, signature: Any) -> Family:
        families = self._families
        if signature not in families and len(families) >= MOST_SIGNATURES:
            del families[min(families, key=lambda key: families[key].used)]
        return families.setdefault(signature, Family())

    def _trace(self, family: Family, arguments: Arguments) -> Capture:
        changed = []
        if family.refusal is None and family.variants:
            if not any(variant.guards.hold(arguments) for variant in family.variants):
                changed = family.variants[0].guards.changed()
                self._lifting.note_changes(changed)
                family.note_new_state(changed[0].name if changed else "what it closes over")
        if family.refusal is not None:
            raise Untraceable(family.refusal)
        if family.traces >= MOST_VARIANTS and not arguments.compiled_before:
            raise Untraceable(
                f"it has taken more than {MOST_VARIANTS} different ways by reading values into "
                "Python (an `if`, `int`, `float`, `.numpy()`, a mask's count, or a plain array "
                "that a traced value indexes or is stored in)"
            )
        self._history.note(arguments, bool(family.variants), [record.name for record in changed])
        arguments.merges_branches = family.traces >= MOST_GUARDED_VARIANTS
        arguments.is_guarded = self._is_guarded
        # A tape saves only the arguments, so its backward pass could not have lifted values.
        arguments.lifting = None if frame().recorders else self._lifting
        try:
            return capture(self._f, arguments)
        except Unroll:
            raise
        except Untraceable as refusal:
            if str(refusal) == MAKES_VARIABLES and not family.traces:
                family.traces += 1  # a first call may set up its state
                raise Untraceable("") from None
            family.refusal = str(refusal) or None
            raise

    def _warn(self, reason: str) -> None:
        if reason and reason not in self._warned:
            self._warned.add(reason)
            name = getattr(self, "__name__", "a function")
            message = f"tape.function runs {name} eagerly for such calls, because {reason}."
            warnings.warn(message, RuntimeWarning, stacklevel=3)


class _Pullback(Function):
    """The backward pass of one trace. It must use the state of that trace, and not the present
    one, so it has no guards. `Adjoint` checks the state whenever this runs Python."""

    _is_guarded = False
