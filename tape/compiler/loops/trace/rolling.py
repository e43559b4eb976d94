"""Whether each loop is rolled or unrolled, and each branch merged or guarded.

Short loops fuse better unrolled, and so do loops of a few steps on large arrays, whose kernels use
threads. What cannot be rolled is unrolled too, and if that would take too long the call runs
eagerly.
"""

from __future__ import annotations

import gc
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tape.backends import LARGE
from tape.compiler.loops.ir.statements import UNBOUNDED, Callback, Failure, Statement, walk
from tape.compiler.loops.lowering.arrays import CannotRoll, Strided
from tape.compiler.loops.lowering.sizes import is_traced
from tape.compiler.loops.passes.inlining import may_be_inlined
from tape.compiler.loops.trace import control, sequences
from tape.compiler.loops.trace.carries import UNUSED, Unsettled
from tape.compiler.loops.trace.control import (
    LONGEST_UNROLLED,
    both_sides,
    choose,
    reason_for,
    truth,
)
from tape.compiler.loops.trace.loop_trace import LoopTrace, current_loop, without_guards
from tape.compiler.loops.trace.looping import RolledBody
from tape.compiler.loops.trace.policy import MOST_OPS, Rolling
from tape.compiler.loops.trace.sites import Block, Jump, Site
from tape.compiler.trace.numbers import as_python_number
from tape.core import recording
from tape.core.modes.batched import Batched
from tape.core.modes.symbols import Form
from tape.state.running import unfollowed

_FEWEST_SMALL_OPS = 500
"""A loop on small arrays is rolled if unrolling it would make more ops than this."""
_FEWEST_LARGE_OPS = 5000
"""The same for one on large arrays, with ops that NumPy must run, or on constants alone."""
_MOST_PEELED = 2
_OPS_OF_A_ROLLED_LOOP = 1000
"""What compiling one costs, in the time of unrolled ops."""
_FEWEST_EXPORTED_OPS = 64
"""Exported code gains no threads by unrolling, and should be short enough to read."""

NOT_ROLLED = object()


class _NotWorthRolling(CannotRoll):
    pass


def branch(test: Any, then: Block | None, otherwise: Block | None, site: Site) -> Any:
    trace: Any = recording.frame().trace
    if is_traced(test) and not current_loop() and trace and _must_merge(trace, test):
        if (result := once(lambda: branch(test, then, otherwise, site), site)) is not NOT_ROLLED:
            return result
    if type(test := truth(test)) is not bool and (region := current_loop()):
        return both_sides(region, test, [then, otherwise], site)
    side = then if test else otherwise
    return side and side()


def once(compute: Block, site: Site) -> Any:
    """What `compute` gives in a region of its own, which runs once; or else NOT_ROLLED."""
    result = UNUSED

    def step(k: Any) -> None:
        nonlocal result
        result = compute()

    if (refusal := _roll(site.without_dead(), 1, step, [step], is_loop=False)) is None:
        return result
    trace: Any = recording.frame().trace
    trace.rolling.note_guarded(site, reason_for(refusal))
    return NOT_ROLLED


def _must_merge(trace: Any, test: Any) -> bool:
    """Whether a branch outside all loops cannot be a guard: under `vmap` it goes both ways."""
    return trace.rolling.merges_branches or type(getattr(test, "_array", None)) is Batched


def for_loop(iterable: Any, body: Block, site: Site) -> None:
    items = sequences.indexed(iterable) if recording.frame().trace else None
    if items is None:
        _unroll(iterable, body, site, "it goes through something that cannot be indexed")
        return
    done, reason = roll_items(items, body, site)
    if not reason:
        return
    if current_loop() and is_traced(items.length):
        raise CannotRoll(f"the loop at {site} inside it cannot be rolled, because {reason}")
    rest = map(items.item, range(done, items.length)) if done else items
    _unroll(rest, body, site, reason, items.length - done)


def roll_items(items: sequences.Indexed, body: Block, site: Site) -> tuple[int, str]:
    """Run a whole loop, rolled. Failing that, say how many iterations ran, and why no more did."""
    count, done, reason = items.length, 0, "it is short"
    while is_traced(count) or count - done > LONGEST_UNROLLED:

        def step(k: Any, done: int = done) -> None:
            body(items.item(done + k))

        if (refusal := _roll(site, count - done, step, [body, items.sources])) is None:
            return done, ""
        reason = reason_for(refusal)
        if not isinstance(refusal, Unsettled) or done == _MOST_PEELED or is_traced(count):
            break
        _unroll([items.item(done)], body, site, "")  # the first iteration may settle the types
        if not _is_known_to_go_on(site):
            if not is_traced(site.jump):
                return done, ""
            raise refusal
        done += 1
    return done, reason


def _is_known_to_go_on(site: Site) -> bool:
    return not is_traced(site.jump) and site.jump == Jump.NONE


def while_loop(test: Block, body: Block, site: Site) -> None:
    def finish() -> None:
        site.jump = int(Jump.FINISHED)

    def step(k: Any = None) -> None:
        branch(test(), body, finish, site)

    trace: Any = recording.frame().trace
    reason, tries, before = "", _MOST_PEELED + 1 if trace else 0, trace and _ops_in(trace)
    is_put_off = False
    while True:
        if tries or (is_put_off and _ops_in(trace) - before > _FEWEST_LARGE_OPS):
            insists = is_put_off or site.is_ours
            if (refusal := _roll(site, None, step, [test, body], insists)) is None:
                return
            if site.is_ours:  # a solver's loop, unrolled, would serve only this one call
                trace.give_up(f"a solver's loop cannot be rolled, because {reason_for(refusal)}")
            is_put_off, reason = isinstance(refusal, _NotWorthRolling), reason_for(refusal)
            tries = tries - 1 if isinstance(refusal, Unsettled) and tries else 0
        site.jump = 0
        with _unrolling(trace, site):
            step()
        if current_loop() and is_traced(site.jump):
            raise CannotRoll(f"the loop at {site} inside it cannot be rolled, because {reason}")
        if site.jump > Jump.CONTINUE:
            break
        site.jump = 0
        if trace and _ops_in(trace) > MOST_OPS:
            _give_up(trace, site, reason)
    if trace:
        trace.rolling.note_unrolled(site, reason)


def _unroll(items: Iterable[Any], body: Block, site: Site, reason: str, count: Any = None) -> None:
    trace: Any = recording.frame().trace
    count = operator.length_hint(items) if count is None or is_traced(count) else count
    before = trace and _ops_in(trace)
    for done, item in enumerate(items, 1):
        with _unrolling(trace, site):
            if is_traced(site.jump):  # an earlier iteration may have broken off
                branch(site.jump == 0, lambda item=item: body(item), None, site)
            else:
                body(item)
        if type(jump := site.jump) is not int:
            site.jump = jump = choose(jump == int(Jump.CONTINUE), 0, jump) if site.exits else 0
            if is_traced(jump) and not current_loop() and not without_guards():
                site.jump = jump = int(jump)
        if type(jump) is int:
            if jump > Jump.CONTINUE:
                break
            site.jump = 0
        if trace and done.bit_count() == 1:
            made = _ops_in(trace) - before
            is_telling = made > MOST_OPS / 50 and not site.exits
            if before + made * (max(count / done, 1) if is_telling else 1) > MOST_OPS:
                _give_up(trace, site, reason)
    if trace and reason:
        trace.rolling.note_unrolled(site, reason)


@contextmanager
def _unrolling(trace: Any, site: Site) -> Iterator[None]:
    sites = trace.rolling.unrolling if trace else []
    sites.append(site)
    try:
        yield
    finally:
        sites.pop()


def _ops_in(trace: Any) -> float:
    if isinstance(trace, LoopTrace):
        return trace.calls * 20  # each makes several statements of C
    return len(trace.graph.calls) + _OPS_OF_A_ROLLED_LOOP * len(trace.rolling.rolled)


def _give_up(trace: Any, site: Site, reason: str) -> None:
    trace.give_up(
        f"the loop at {site} is too long to unroll, and cannot be rolled, because {reason}"
    )


def fold(combine: Callable[[Any, Any], Any], array: Any, total: Any) -> Any:
    """`functools.reduce` over an array, as a loop that may be rolled."""
    _tape_jump = 0

    def body(x: Any) -> None:
        nonlocal total, _tape_jump
        total = combine(total, x)

    for_loop(array, body, Site(body, body.__code__.co_firstlineno, 0))
    return total


@unfollowed()
def _roll(
    site: Site,
    count: Any,
    step: Callable[[Any], None],
    roots: list[Any],
    insists: bool = False,
    is_loop: bool = True,
) -> BaseException | None:
    """Roll a loop if that can and should be done. Otherwise change nothing, and return why not."""
    trace: Any = recording.frame().trace
    rolling: Rolling = trace.rolling
    if reason := rolling.refusal(site):
        return CannotRoll(reason)
    inner = current_loop()
    if (
        not inner
        and not insists
        and (refusal := rolling.earlier.get((site.key, not is_traced(count) and count)))
    ):
        return refusal
    region = inner or LoopTrace(trace)
    try:
        body = RolledBody(region, site, count, step, roots, is_loop)
        if inner:
            body.trace()
        else:
            with region.entered():
                body.trace()
            if not (insists or not is_loop or _is_worth_rolling(region, body)):
                raise _NotWorthRolling("it is short enough to fuse better unrolled")
    except (CannotRoll, Exception) as error:
        if type(error) is control.Raises and inner:
            raise
        refusal = error if isinstance(error, CannotRoll) else CannotRoll(reason_for(error))
        if not inner and not isinstance(error, Unsettled) and not is_traced(count):
            rolling.earlier[site.key, count] = refusal
        return refusal.with_traceback(None)
    replaced = _leave_inner(region, body) if inner else _leave_outermost(region, body)
    del body, region
    while replaced:
        _check_unshared(replaced)
    return None


def _is_worth_rolling(region: LoopTrace, body: RolledBody) -> bool:
    statements = list(walk(body.loop.body.statements))
    is_constant = not any(
        is_traced(x.source) or getattr(x.source, "_tags", ()) for x in region.inputs.values()
    )
    if (region.needs_rolling or is_traced(body.count)) and not is_constant:
        return True
    if region.rolling.without_guards and not is_constant:
        return region.ops > _FEWEST_EXPORTED_OPS
    is_slow = is_constant or region.largest >= LARGE or any(map(_needs_python, statements))
    return region.ops > (_FEWEST_LARGE_OPS if is_slow else _FEWEST_SMALL_OPS)


def _needs_python(statement: Statement) -> bool:
    return type(statement) is Callback and not (statement.rule or may_be_inlined(statement))


def _leave_inner(region: LoopTrace, body: RolledBody) -> list[Any]:
    if body.needs_an_iteration():
        region.builder.check(
            region.builder.on_integers("greater", body.loop.stop, 0),
            Failure("a loop in it does not run, and so leaves a variable unbound"),
        )
    region.rolling.note_inner(body.site, body.names())
    return body.leave(region.tensor)


def _leave_outermost(region: LoopTrace, body: RolledBody) -> list[Any]:
    count = UNBOUNDED if body.count is None else body.count
    if body.needs_an_iteration() and not count > 0:
        return []
    keep = body.results()
    results = region.call(region.program(body.loop.running, keep), count, body.site, keep)
    region.rolling.note_outermost(body.site, body.names(), body.is_loop)

    def value(home: Strided, form: Form) -> Any:
        return as_python_number(results[home.buffer]) if form is Form.WEAK else results[home.buffer]

    return body.leave(value)


def _check_unshared(replaced: list[Any]) -> None:
    """Take the last of the lists that a loop appended to. The names that the loop could see now
    refer to `rows`. If anything else still refers to the list, it must get the items itself."""
    # Unpacked here, since how many references a call holds to its arguments depends on the Python.
    original, rows, slots = replaced.pop()
    for slot in slots:
        slot.value = None
    probe: list[Any] = []
    if sys.getrefcount(original) > sys.getrefcount(probe):
        gc.collect()
    if sys.getrefcount(original) > sys.getrefcount(probe):
        original[:] = rows.data
        for slot in slots:
            slot.write(original)
