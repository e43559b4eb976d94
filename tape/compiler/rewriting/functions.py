"""The rewritten copy of a function. It shares the original's globals, cells and defaults."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import importlib
import inspect
import linecache
import warnings
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from tape.backends.locks import fork_safe_lock
from tape.compiler.rewriting.rewriter import HOOKS, LATER, can_rewrite, definition, rewritten
from tape.state.bytecode import detour_of, uses_of
from tape.state.running import ORIGINALS, original_of, unfollowed

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_PLUMBING = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "MAKE_FUNCTION"})
_MODULE = "\0module "
_COMPILING = fork_safe_lock()  # Neither `ast.parse` nor `catch_warnings` is safe in two threads.

Edit = Callable[[ast.FunctionDef], ast.FunctionDef | None]
"""A change to a function's syntax tree. None if it cannot be made."""

_EDITS: weakref.WeakKeyDictionary[CodeType, tuple[Edit, ...]] = weakref.WeakKeyDictionary()
"""The changes that have led to some code from that in `ORIGINALS`."""


def rewritten_copy(f: FunctionType, hooks: ModuleType) -> FunctionType:
    """`f` with its control flow rewritten, or itself if it cannot be, as when it has no source."""
    code, detour = f.__code__, detour_of(f.__code__)
    if code.co_flags & _SUSPENDS or HOOKS in code.co_freevars:
        return f
    earlier = detour.edits if detour else _EDITS.get(code, ())
    if earlier:
        code = original_of(code).replace(co_filename=code.co_filename)
    new = recompiled(code, f.__globals__, (_control_flow, *earlier))
    if new is None:
        return f
    cells = {
        HOOKS: CellType(hooks),
        **dict(zip(code.co_freevars, f.__closure__ or (), strict=True)),
    }
    return with_code(f, new, tuple([cells[name] for name in new.co_freevars]))


def _control_flow(function: ast.FunctionDef) -> ast.FunctionDef | None:
    return rewritten(function) if can_rewrite(function) else None


def with_code(f: FunctionType, code: CodeType, closure: Any = None) -> FunctionType:
    new = FunctionType(code, f.__globals__, f.__name__, f.__defaults__, closure or f.__closure__)
    new.__kwdefaults__, new.__qualname__ = f.__kwdefaults__, f.__qualname__
    return new


def module_constant(name: str) -> ast.expr:
    """A module, for an edit to refer to without adding a variable that `locals()` would show."""
    return ast.Constant(_MODULE + name)


def recompiled(code: CodeType, scope: dict[str, Any], edits: tuple[Edit, ...]) -> CodeType | None:
    """A function's code, compiled again from its edited source. `scope` is its globals."""
    linecache.lazycache(code.co_filename, scope)
    with _COMPILING, unfollowed():
        return _recompiled(code, code.co_filename, edits)


@lru_cache(maxsize=4096)
def _recompiled(code: CodeType, filename: str, edits: tuple[Edit, ...]) -> CodeType | None:
    """Code objects from different files can be equal, so the file is a part of the key."""
    for node in _definitions("".join(linecache.getlines(filename))).get(code.co_firstlineno, ()):
        try:
            function: Any = _as_definition(copy.deepcopy(node))
            if _is_source_of(code, _compiled(function, code)):
                for edit in edits:
                    function = function and edit(function)
                kept = tuple([edit for edit in edits if edit is not _control_flow])
                return function and _finished(_compiled(function, code), code, kept)
        except (SyntaxError, RecursionError):  # it is nested more deeply than Python allows
            return None
    return None


@lru_cache(maxsize=16)
def _definitions(source: str) -> dict[int, list[ast.FunctionDef | ast.Lambda]]:
    """The functions in a file, by their first line."""
    found: dict[int, list[ast.FunctionDef | ast.Lambda]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # importing it has given them already
            tree = ast.parse(source)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            found.setdefault(first, []).append(node)
    return found


def _as_definition(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    """Without the parts that have been evaluated already: decorators, defaults and annotations."""
    body: list[ast.stmt] = (
        node.body
        if isinstance(node.body, list)
        else [ast.copy_location(ast.Return(node.body), node.body)]
    )
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for arg in ast.walk(node.args):
        if isinstance(arg, ast.arg):
            arg.annotation = None
    return ast.copy_location(definition(f"{HOOKS}_function", node.args, body), node)


def _compiled(function: ast.FunctionDef, like: CodeType) -> CodeType:
    """Compiled inside a function with the free variables of `like`, and in a class of its class's
    name, on which the meaning of a private name depends."""
    *outer, _ = scopes = like.co_qualname.split(".")
    classes = [
        name
        for name, after in zip(outer, scopes[1:], strict=True)
        if "<locals>" not in (name, after)
    ]
    owner = classes[-1] if classes and classes[-1].isidentifier() else "_"
    parameters = ", ".join([HOOKS, *like.co_freevars])
    module: Any = ast.parse(f"class {owner}:\n def enclosing({parameters}): pass")
    module.body[0].body[0].body = [function]
    flags = like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        code = compile(ast.fix_missing_locations(module), like.co_filename, "exec", flags, True)
    for _ in ("class", "enclosing", "function"):
        code = next(constant for constant in code.co_consts if type(constant) is CodeType)
    return code  # type: ignore[no-any-return]


def _is_source_of(code: CodeType, candidate: CodeType) -> bool:
    """A file may have been edited since it was imported, and a line may hold several lambdas."""
    if inspect.getargs(code) != inspect.getargs(candidate):
        return False
    if "@pytest_ar" in code.co_names:  # pytest has added code that explains a failed `assert`
        return not _operands(candidate) - _operands(code)
    return list(_instructions(code)) == list(_instructions(candidate))


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """What some code does, without what depends on the code around it."""
    for step in dis.get_instructions(code):
        if type(step.argval) is CodeType:
            yield from _instructions(step.argval)
        elif step.opname not in _PLUMBING:
            name = step.opname.replace("LOAD_METHOD", "LOAD_ATTR")
            is_class_name = isinstance(step.argval, str) and "<locals>" in step.argval
            is_jump = step.opcode in dis.hasjrel or step.opcode in dis.hasjabs
            yield name, None if is_jump or is_class_name else repr(step.argval)


def _operands(code: CodeType) -> Counter[tuple[str, Any]]:
    kinds = ("BINARY_OP", "STORE_FAST", "STORE_DEREF", "LOAD_GLOBAL")
    return Counter(step for step in _instructions(code) if step[0] in kinds)


def _finished(code: CodeType, original: CodeType, edits: tuple[Edit, ...]) -> CodeType:
    """With its modules in place, and the original's names, for tracebacks.

    `edits` are those that have also changed the functions that the user defines inside it.
    """
    namesakes = defaultdict[Any, list[CodeType]](list)
    for inner in uses_of(original).codes[1:]:
        namesakes[inner.co_name, inner.co_firstlineno].append(inner)

    def finish(x: Any) -> Any:
        if type(x) is str and x.startswith(_MODULE):
            return importlib.import_module(x.removeprefix(_MODULE))
        if type(x) is not CodeType:
            return x
        x = x.replace(co_consts=tuple(map(finish, x.co_consts)))
        is_block = x.co_name.startswith(HOOKS) or LATER in x.co_varnames
        found = [original] if is_block else namesakes[x.co_name, x.co_firstlineno]
        if is_block or (edits and len(found) == 1 and _is_alike(x, found[0])):
            x = x.replace(co_name=found[0].co_name, co_qualname=found[0].co_qualname)
            ORIGINALS[x], _EDITS[x] = found[0], edits
        return x

    return finish(code)  # type: ignore[no-any-return]


def _is_alike(a: CodeType, b: CodeType) -> bool:
    """A lambda that an edit has made may be on the same line as one of the user's."""
    return HOOKS not in a.co_freevars and (a.co_varnames, a.co_freevars) == (
        b.co_varnames,
        b.co_freevars,
    )
