"""`tape.function`: choosing, for each call, between a trace that fits, a new one, and none."""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any

from tape._variable import MAKES_VARIABLES
from tape.compiler import explain
from tape.compiler.adjoint import Adjoint, open_tapes, sources_of
from tape.compiler.arguments import Arguments, Counter
from tape.compiler.attributes import Attributes
from tape.compiler.capture import capture
from tape.compiler.graph import Diverged, Untraceable
from tape.compiler.native.program import Workspace
from tape.compiler.tracer import FAILS_LATE
from tape.compiler.variant import Variant
from tape.core.recording import frame

MOST_SIGNATURES = 64
MOST_VARIANTS = 8

_tick = itertools.count().__next__


class Family:
    """The traces for one signature, which differ in the way that they took at some guard."""

    __slots__ = ("refusal", "traces", "used", "variants")

    def __init__(self) -> None:
        self.variants: tuple[Variant, ...] = ()
        self.traces = 0
        self.refusal: str | None = None
        self.used = _tick()

    def run(self, arguments: Arguments) -> tuple[Variant, list[Any]] | None:
        """The variant that fits, and its outputs. Each failure rules out all that share it."""
        self.used = _tick()
        variants = remaining = self.variants
        while remaining:
            variant = remaining[0]
            try:
                outputs = variant.run(arguments)
            except Diverged as failure:
                remaining = tuple(
                    [v for v in remaining[1:] if v.forks_from(variant, failure.check)]
                )
                continue
            if variant is not variants[0]:
                self.variants = variant, *[v for v in self.variants if v is not variant]
            return variant, outputs
        return None


class Function:
    """What `tape.function` returns."""

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._attributes = f, Attributes(f)
        self._families: dict[Any, Family] = {}
        self._idle: list[Workspace] = []
        self._lock = threading.RLock()
        self._history = explain.History()
        self._warned: set[str] = set()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """As the function itself pickles: by name, if this has taken over that name."""
        module = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        named = functools.reduce(lambda at, part: getattr(at, part, None), name.split("."), module)
        return name if named is self else (Function, (self._f,))  # type: ignore[comparison-overlap]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        now, reason = frame(), ""
        try:
            if not (now.is_active or now.watchful):
                return self._compiled(self._arguments(args, kwargs))
            if open_tapes(now):
                return self._recorded(self._arguments(args, kwargs))
        except Untraceable as refusal:
            reason = str(refusal)
        result = self._f(*args, **kwargs)
        self._warn(reason)  # only now, so that it does not hide an error of the function's own
        return result

    def _with_counter(self, i: int, state: Any) -> Any:
        """The call as `iterate` makes it, with one trace for every `i`."""
        return self(Counter(i), state)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """How a call with these arguments runs. It is traced if need be, but changes nothing."""
        name = getattr(self, "__name__", "function")
        try:
            arguments = self._arguments(args, kwargs)
            arguments.rehearsal = True
            report = self._run(arguments)[0].report
        except Untraceable as refusal:
            report = f"It runs eagerly, because {str(refusal) or 'a check fails on these values'}."
        return "\n\n".join(
            [f"{name}({explain.signature(args, kwargs)})", report, str(self._history)]
        )

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        arguments = Arguments(args, kwargs)
        if arguments.objects:
            arguments.state = self._attributes.state(arguments.objects)
            arguments.signature += arguments.state
        return arguments

    def _compiled(self, arguments: Arguments) -> Any:
        variant, outputs = self._run(arguments)
        return variant.finish(arguments, outputs)

    def _recorded(self, arguments: Arguments) -> Any:
        """A call that the open tapes see as one op."""
        arguments.sources = sources_of(arguments)
        arguments.signature += (arguments.sources.leaves,)
        if (family := self._families.get(arguments.signature)) is not None:
            family.variants = tuple([v for v in family.variants if v.adjoint.is_current()])
        variant, outputs = self._run(arguments)
        return variant.adjoint.record(variant, arguments, outputs)

    def _run(self, arguments: Arguments) -> tuple[Variant, list[Any]]:
        family = self._families.get(arguments.signature)
        tried = family and family.variants
        if family is not None and (found := family.run(arguments)):
            return found
        with self._lock:
            family = self._family(arguments.signature)
            if family.variants is not tried and (found := family.run(arguments)):
                return found  # another thread has just traced it
            variant = self._trace(family, arguments)
            try:
                outputs = variant.run(arguments)
            except Diverged as failure:
                failed = variant.path[failure.check]
            else:
                if self._attributes.state(arguments.objects) == arguments.state:
                    family.variants = variant, *family.variants
                else:  # no replay would do that again
                    family.refusal = "it changes an attribute of an argument (use a Variable)"
                return variant, outputs
            if failed is None:  # not a guard that rounding decides, but an error to raise
                family.traces -= 1
                capture(self._f, arguments, FAILS_LATE)
            raise Untraceable("")

    def _family(self, signature: Any) -> Family:
        families = self._families
        if signature not in families and len(families) >= MOST_SIGNATURES:
            del families[min(families, key=lambda key: families[key].used)]
        return families.setdefault(signature, Family())

    def _trace(self, family: Family, arguments: Arguments) -> Variant:
        if family.traces >= MOST_VARIANTS and family.refusal is None:
            family.refusal = (
                f"it has taken more than {MOST_VARIANTS} different ways by reading values into "
                "Python (an `if`, `int`, `float`, `.numpy()`, a mask's count, or a plain array "
                "that a traced value indexes or is stored in)"
            )
        if family.refusal is not None:
            raise Untraceable(family.refusal)
        self._history.note(arguments, again=bool(family.variants))
        try:
            captured = capture(self._f, arguments)
        except Untraceable as refusal:
            if str(refusal) == MAKES_VARIABLES and not family.traces:
                family.traces += 1  # a first call may set up its state
                raise Untraceable("") from None
            family.refusal = str(refusal) or None
            raise
        adjoint = Adjoint(self._f, arguments, captured, Function) if frame().recorders else None
        if adjoint and (captured.assigned or captured.streams):
            family.refusal = ""  # the backward pass could not run it again
            raise Untraceable("")
        family.traces += adjoint is None or bool(captured.graph.path)
        return Variant(captured, self._idle, adjoint)

    def _warn(self, reason: str) -> None:
        if reason and reason not in self._warned:
            self._warned.add(reason)
            name = getattr(self, "__name__", "a function")
            message = f"tape.function runs {name} eagerly for such calls, because {reason}."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
