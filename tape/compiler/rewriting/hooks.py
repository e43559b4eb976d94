"""What rewritten code calls in the place of Python's own control flow. See `rewriter.py`."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tape.compiler.loops.trace import control, rolling, sequences
from tape.compiler.loops.trace.carries import UNUSED
from tape.compiler.loops.trace.loop_trace import current_loop
from tape.compiler.loops.trace.sites import Block, Jump, Site
from tape.compiler.loops.trace.subscripts import items as items
from tape.compiler.loops.trace.subscripts import items_to_read as items_to_read
from tape.compiler.rewriting.calls import callee as callee

truth = control.truth
sequence = sequences.sequence


def unused() -> Any:
    return UNUSED


def branch(test: Any, then: Block | None, otherwise: Block | None, site: Any) -> Any:
    if type(test) is not bool:
        return rolling.branch(test, then, otherwise, Site(then or otherwise, *site))
    side = then if test else otherwise
    return side and side()


select = branch


def both(first: Any, second: Block, site: Any) -> Any:
    test = truth(first)
    return rolling.branch(test, second, lambda: first, Site(second, *site))


def either(first: Any, second: Block, site: Any) -> Any:
    test = truth(first)
    return rolling.branch(test, lambda: first, second, Site(second, *site))


def negation(x: Any) -> Any:
    test = truth(x)
    return not test if type(test) is bool else test == False  # noqa: E712 (it is traced)


def chain(left: Any, names: Sequence[str], rights: Sequence[Block], site: Any) -> Any:
    """`left < right < ...`."""
    outcome = getattr(operator, names[0])(left, right := rights[0]())
    if len(names) == 1:
        return outcome

    def rest() -> Any:
        return chain(right, names[1:], rights[1:], site)

    return rolling.branch(truth(outcome), rest, lambda: outcome, Site(rights[0], *site))


def for_loop(iterable: Any, body: Block, orelse: Block | None, site: Any) -> None:
    rolling.for_loop(iterable, body, place := Site(body, *site))
    _after_loop(place, orelse)


def while_loop(test: Block, body: Block, orelse: Block | None, site: Any) -> None:
    rolling.while_loop(test, body, place := Site(body, *site))
    _after_loop(place, orelse)


def _after_loop(site: Site, orelse: Block | None) -> None:
    jump = site.jump
    site.jump = (
        control.choose(jump == int(Jump.RETURN), int(Jump.RETURN), 0)
        if Jump.RETURN in site.exits
        else 0
    )
    if orelse:
        is_whole = control.choose(jump == int(Jump.BREAK), False, jump != int(Jump.RETURN))
        rolling.branch(is_whole, orelse, None, site.without_dead())


def comprehension(fold: Any, produce: Callable[..., None], iterable: Any) -> Any:
    """`fold(generator)`, or a list if there is no fold. `produce` hands over each element."""
    total: Any = 0 if fold is builtins.sum else []

    def add(x: Any) -> None:
        nonlocal total
        total = total + x

    produce(iterable, add if fold is builtins.sum else lambda x: callee(total.append)(x))
    return total if fold in (None, builtins.sum, builtins.list) else callee(fold)(total)


def abandon(variables: Block) -> None:
    """A jump has made some variables dead, so their values on this path need not be merged."""
    if current_loop():
        for cell in variables.__closure__ or ():
            cell.cell_contents = UNUSED


def raising() -> None:
    """A `raise` is next. In a branch of a rolled loop that is left to the eager call."""
    if region := current_loop():
        if not region.catches_errors:
            raise control.Raises


def catching() -> None:
    """A `try` is next, so a failed check in a rolled loop need not be the end of the call."""
    if region := current_loop():
        region.catches_errors = True
