"""The names that a code object uses, and how it uses them."""

from __future__ import annotations

import dis
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, TypeAlias

Access: TypeAlias = frozenset[Any]
"""What code does with a value: the constant keys that it subscripts it with, APPEND or ANY."""

APPEND, ANY = object(), object()
WHOLE: Access = frozenset({ANY})
NOTHING: Access = frozenset()

_CALLS = ("PRECALL", "CALL")
_SYNONYMS = {
    "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_COMMON_CONSTANT": "LOAD_CONST",
    "LOAD_FAST_BORROW": "LOAD_FAST",
    "LOAD_FAST_CHECK": "LOAD_FAST",
}
"""Instructions of newer Pythons that are special cases of older ones."""
_BY_NAME = frozenset({"getattr", "hasattr", "setattr", "delattr"})
_REFLECTION = frozenset(
    "vars dir __dict__ __getattribute__ __setattr__ attrgetter methodcaller getmembers".split()
)
_FORMAT_FIELD = re.compile(r"\{\w*\.([\w.]+)")  # as in "{0.name}".format(x)
_EDITS = frozenset(
    "append appendleft extend insert pop popleft popitem remove clear sort reverse rotate "
    "add discard update setdefault fill put".split()
)
_BUILTIN_TYPES = frozenset("bool int float complex str bytes tuple list dict".split())
_LOGGING = frozenset({"debug", "info", "warning", "warn", "error"})


class Detour:
    """The last constant of code that stands in for a function's own, and only passes its calls on.

    See Note [Gates] in `tape.interop.adoption.gates`.
    """

    original: CodeType
    edits: tuple[Any, ...]
    """The changes to the original's source that give the code which is run."""


def detour_of(code: CodeType) -> Detour | None:
    last = code.co_consts[-1] if code.co_consts else None
    return last if isinstance(last, Detour) else None


def behind_detour(code: CodeType) -> CodeType:
    detour = detour_of(code)
    return code if detour is None else detour.original


@dataclass(slots=True)
class Uses:
    """What a code object and those nested in it refer to."""

    codes: list[CodeType]
    globals: dict[str, Access] = field(default_factory=dict)
    cells: dict[str, Access] = field(default_factory=dict)
    attributes: dict[str, Access] = field(default_factory=dict)
    assigned: set[str] = field(default_factory=set)
    imports: set[tuple[str, int]] = field(default_factory=set)
    """Modules that it imports, each with the number of its leading dots."""
    any_attribute: bool = False
    """Whether it computes the names of attributes, as with `getattr` or `vars`."""
    any_global: bool = False
    tests_identity: bool = False


@functools.lru_cache(maxsize=2048)
def uses_of(code: CodeType) -> Uses:
    uses = Uses(codes := [code])
    for inner in codes:
        codes += [constant for constant in inner.co_consts if type(constant) is CodeType]
        steps = _plain_instructions(inner)
        for position in range(len(steps)):
            _note(uses, steps, position)
    return uses


def _plain_instructions(code: CodeType) -> list[dis.Instruction]:
    """The instructions without padding, and with one name for each whatever the Python."""
    steps = []
    for step in dis.get_instructions(code):
        is_subscript = step.opname == "BINARY_OP" and step.argrepr == "[]"
        name = "BINARY_SUBSCR" if is_subscript else _SYNONYMS.get(step.opname, step.opname)
        if name not in ("EXTENDED_ARG", "NOP"):
            steps.append(step if name == step.opname else step._replace(opname=name))
    return steps


def _note(uses: Uses, steps: Sequence[dis.Instruction], position: int) -> None:
    operation, name = steps[position].opname, steps[position].argval
    if operation == "IS_OP":
        uses.tests_identity |= not _loads_constant_or_type(steps[position - 1])
    elif operation == "IMPORT_NAME":
        uses.imports.add((name, steps[position - 2].argval))
    elif operation == "LOAD_CONST" and type(name) is str:
        for path in _FORMAT_FIELD.findall(name):
            uses.attributes |= dict.fromkeys(path.split("."), WHOLE)
    elif operation == "MATCH_CLASS":
        uses.any_attribute = True
    if operation.endswith(("_GLOBAL", "_NAME")) and operation != "IMPORT_NAME":
        table = uses.globals
    elif operation.endswith("DEREF"):
        table = uses.cells
    elif operation.endswith("_ATTR") or operation in ("LOAD_METHOD", "IMPORT_FROM"):
        table = uses.attributes
    else:
        return
    following = steps[position + 1 : position + 9]
    if operation.startswith(("STORE", "DELETE")):
        uses.assigned.add(name)
        table.setdefault(name, NOTHING)
        return
    access = _access(following)
    if table is uses.attributes and APPEND in access:  # An object's own list is part of its state.
        access = WHOLE
    table[name] = table.get(name, NOTHING) | access
    if name in _BY_NAME and (attribute := _constant_name(following)):
        uses.attributes[attribute] = WHOLE
        if name in ("setattr", "delattr"):
            uses.assigned.add(attribute)
    elif name in _BY_NAME or name in _REFLECTION:
        uses.any_attribute = True
    elif table is uses.globals and name in ("globals", "eval", "exec"):
        uses.any_global = uses.any_attribute = True
    elif name in ("shares_memory", "may_share_memory") or (table is uses.globals and name == "id"):
        uses.tests_identity = True


def _loads_constant_or_type(step: dis.Instruction) -> bool:
    """`x is None` and `type(x) is dict` cannot tell one array from another."""
    is_type = step.opname == "LOAD_GLOBAL" and step.argval in _BUILTIN_TYPES
    return is_type or step.opname == "LOAD_CONST"


def _access(following: Sequence[dis.Instruction]) -> Access:
    """What the next instructions do with a value that has just been loaded."""
    if len(following) < 2:
        return WHOLE
    first, second = following[:2]
    if first.opname in ("LOAD_METHOD", "LOAD_ATTR") and first.argval == "append":
        return frozenset({APPEND})
    if first.opname == "LOAD_CONST" and second.opname in ("BINARY_SUBSCR", "STORE_SUBSCR"):
        return frozenset({first.argval}) if type(first.argval) in (str, int) else WHOLE
    return WHOLE


def _constant_name(following: Sequence[dis.Instruction]) -> str | None:
    """The name in a call such as `getattr(model.layer, "name", None)`, if it is that simple."""
    if not following or following[0].opname not in ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL"):
        return None
    rest = list(following[1:])
    while rest and rest[0].opname == "LOAD_ATTR":
        del rest[0]
    if len(rest) < 3 or rest[0].opname != "LOAD_CONST" or type(rest[0].argval) is not str:
        return None
    ends = rest[1].opname in _CALLS or (rest[1].opname[:5] == "LOAD_" and rest[2].opname in _CALLS)
    return rest[0].argval if ends else None


def seeds_legacy_generator(code: CodeType) -> bool:
    """Whether code gives an argument to `RandomState` or to a `seed` method."""
    steps = [s for s in dis.get_instructions(code) if s.opname != "PUSH_NULL"]
    return any(
        step.argval in ("RandomState", "seed")
        and step.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
        and after.opname.startswith("LOAD_")
        for step, after in itertools.pairwise(steps)
    )


def edited_names(code: CodeType) -> set[str]:
    """The names that lead to what code edits in place, such as `counts` in `self.counts[k] += 1`.

    All the instructions of such a chain start at one place in the source.
    """
    names: dict[Any, set[str]] = {}
    edits = set()
    for step in (step for inner in uses_of(code).codes for step in dis.get_instructions(inner)):
        if not step.positions or step.positions.col_offset is None:
            continue
        start = step.positions.lineno, step.positions.col_offset
        if step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE") or (
            step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _EDITS
        ):
            edits.add(start)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR"):
            names.setdefault(start, set()).add(step.argval)
    return {name for start in edits for name in names.get(start, ())}


@functools.lru_cache(maxsize=256)
def printing_offsets(code: CodeType) -> frozenset[int]:
    """The offsets of the instructions within calls of `print` or of a logger's methods."""
    found, start = set[int](), None
    for step in _outside_comprehensions(code):
        prints = step.opname == "LOAD_GLOBAL" and step.argval == "print"
        logs = step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _LOGGING
        if (prints or logs) and start is None:
            start, may_return = step.offset, prints
        elif start is not None and step.opname.startswith(("POP_TOP", "RETURN", "STORE", "RAISE")):
            if step.opname == "POP_TOP" or (may_return and step.opname == "RETURN_VALUE"):
                found.update(range(start, step.offset))
            start = None
    return frozenset(found)


def _outside_comprehensions(code: CodeType) -> Iterator[dis.Instruction]:
    """Since Python 3.12 a comprehension is inlined, and stores and pops as statements do.

    It begins by setting its variables aside, with an instruction that spans all its source.
    """
    first = last = None
    for step in dis.get_instructions(code):
        at = step.positions
        if at is None or None in at:
            yield step
            continue
        start, end = (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset)
        is_inside = first is not None and last is not None and first <= start and end <= last
        if step.opname == "LOAD_FAST_AND_CLEAR" and not is_inside:
            first, last = start, end
        elif not is_inside or not step.opname.startswith(("STORE_FAST", "POP_TOP")):
            yield step
