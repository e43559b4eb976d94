"""Which variables of a function may still be read after each statement.

A loop carries, and a branch merges, only those. The rest are temporaries, which may be unbound on
one path or change their type from one iteration to the next.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Names = frozenset[str]

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all below them, except what is inside a function or a class that they
    define."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from in_scope(ast.iter_child_nodes(node))


def bound_by(nodes: Iterable[ast.AST]) -> Names:
    """The names that some statements assign or delete."""
    found, targets = set[str](), set[ast.AST]()
    for node in in_scope(nodes):
        match node:
            case ast.comprehension():
                targets.update(ast.walk(node.target))
            case ast.Name(ctx=ast.Store() | ast.Del()) if node not in targets:
                found.add(node.id)
            case ast.alias():
                found.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping(rest=str(name)):
                found.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                found.add(node.name)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar() if node.name:
                found.add(node.name)
    return frozenset(found)


def read_by(*nodes: ast.AST | None) -> Names:
    everything = [inner for node in nodes if node for inner in ast.walk(node)]
    updated = {node.target for node in everything if isinstance(node, ast.AugAssign)}
    names = [node for node in everything if isinstance(node, ast.Name)]
    return frozenset(n.id for n in names if not isinstance(n.ctx, ast.Store) or n in updated)


class _Exits(NamedTuple):
    """What is live where each kind of jump lands."""

    after_break: Names = frozenset()
    after_continue: Names = frozenset()
    after_error: Names = frozenset()


class Liveness:
    """`after[statement]`. For a jump that is where it lands, and for a loop it includes its
    head."""

    def __init__(self, function: ast.FunctionDef) -> None:
        nodes = list(in_scope(function.body))
        consumed = {node.args[0] for node in nodes if is_fold(node)}  # type: ignore[attr-defined]
        later = [
            n for n in nodes if isinstance(n, (*_SCOPES, ast.GeneratorExp)) and n not in consumed
        ]
        self.captured = frozenset().union(*map(_free_in, later))
        """What an inner function can read at any time."""
        self.after: dict[ast.stmt, Names] = {}
        self._block(function.body, frozenset(), _Exits())

    def _block(self, block: Sequence[ast.stmt], live: Names, exits: _Exits) -> Names:
        for statement in reversed(block):
            self.after[statement] = live = live | exits.after_error
            live = self._before(statement, live, exits) | exits.after_error
        return live

    def _before(self, node: ast.stmt, live: Names, exits: _Exits) -> Names:
        match node:
            case ast.If():
                sides = self._block(node.body, live, exits) | self._block(node.orelse, live, exits)
                return sides | read_by(node.test)
            case ast.For() | ast.While():
                return self._loop(node, live, exits)
            case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                landing = {ast.Break: exits.after_break, ast.Continue: exits.after_continue}
                self.after[node] = landing.get(type(node), frozenset()) | exits.after_error
                return self.after[node] | read_by(node)
            case ast.Try() | ast.TryStar() | ast.With() | ast.Match():
                # An error can leave these at any point, so nothing inside counts as overwriting.
                anywhere = live | (read_by(node) if type(node) is not ast.With else frozenset())
                inner = exits._replace(after_error=anywhere)
                found = [self._block(block, anywhere, inner) for block in blocks_of(node)]
                return anywhere.union(*found, read_by(*getattr(node, "items", ())))
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                return live - bound_by(targets) | read_by(node)
        return live | read_by(node)

    def _loop(self, node: ast.For | ast.While, live: Names, exits: _Exits) -> Names:
        is_for = isinstance(node, ast.For)
        target = node.target if isinstance(node, ast.For) else None
        each_time = read_by(target if isinstance(node, ast.For) else node.test)
        ended = self._block(node.orelse, live, exits)
        head = each_time | (frozenset() if is_endless(node) else ended)
        while True:
            inner = exits._replace(after_break=live, after_continue=head)
            entry = self._block(node.body, head, inner) - bound_by([target] if target else [])
            if entry <= head:
                break
            head |= entry
        self.after[node] = head | live
        return head | read_by(node.iter) if is_for else head  # type: ignore[union-attr]


def _free_in(scope: ast.AST) -> Names:
    shared = [name for n in ast.walk(scope) if isinstance(n, ast.Nonlocal) for name in n.names]
    own = (
        [arg.arg for arg in ast.walk(scope.args) if isinstance(arg, ast.arg)]
        if hasattr(scope, "args")
        else []
    )
    defaults = read_by(scope.args) if hasattr(scope, "args") else frozenset()
    return read_by(scope).difference(own).union(shared, defaults)


def is_fold(node: ast.AST) -> bool:
    """Whether it is a call such as `sum(... for ...)`, which uses up its generator at once."""
    match node:
        case ast.Call(ast.Name("sum" | "min" | "max" | "list"), [ast.GeneratorExp()], []):
            return True
    return False


def is_endless(loop: ast.stmt) -> bool:
    return (
        isinstance(loop, ast.While)
        and isinstance(loop.test, ast.Constant)
        and bool(loop.test.value)
    )


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements in a compound statement."""
    clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    own = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
    return [] if isinstance(node, _SCOPES) else [*own, *[clause.body for clause in clauses]]


def jumps_in(block: Sequence[ast.stmt]) -> set[type]:
    """The kinds of statement by which a block may be left early."""
    found: set[type] = set()
    for node in block:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            found |= jumps_in(node.body) & {ast.Return} | jumps_in(node.orelse)
        else:
            found.update(*map(jumps_in, blocks_of(node)))
    return found


def always_jumps(block: Sequence[ast.stmt]) -> bool:
    """Whether control never reaches the end of a block."""
    match block[-1] if block else None:
        case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
            return True
        case ast.If() as node:
            return always_jumps(node.body) and always_jumps(node.orelse)
        case ast.While() as node:
            return is_endless(node) and ast.Break not in jumps_in(node.body)
    return False
