"""Rewrite a function's control flow as calls of hooks, keeping its names and its line numbers.

Each block becomes an inner function, so the variables that it assigns become cells, which a hook
can read and replace. For example, with `_tape` for the hooks:

    for x in xs:                    def _tape_1(_tape_item):
        if x > 0:                       nonlocal total, x
            total += f(x)               x = _tape_item
                                        def _tape_2():
                                            nonlocal total
                                            total += _tape.callee(f)(x)
                                        _tape.branch(x > 0, _tape_2, None, site)
                                    _tape.for_loop(xs, _tape_1, None, site)

`break`, `continue` and `return` set the variable `_tape_jump`, and what follows them is put under a
branch on it.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tape.compiler.loops.trace.sites import JUMP, RESULT, Jump
from tape.compiler.rewriting import liveness
from tape.compiler.rewriting.liveness import always_jumps, bound_by, in_scope, jumps_in

HOOKS = "_tape"
LATER = f"{HOOKS}_later"

_NEED_THEIR_FRAME = frozenset({"locals", "vars", "dir", "eval", "exec", "globals"})
_SEQUENCES = frozenset({"range", "zip", "enumerate", "reversed"})
_COMPARISONS = {
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_JUMPS: dict[type, Jump] = {
    ast.Break: Jump.BREAK,
    ast.Continue: Jump.CONTINUE,
    ast.Return: Jump.RETURN,
}

_Node = TypeVar("_Node", bound=ast.AST)


def can_rewrite(function: ast.FunctionDef) -> bool:
    """Not a generator, nor code that looks at its own frame, nor a jump out through a `finally`."""
    for node in in_scope(function.body):
        match node:
            case ast.Yield() | ast.YieldFrom() | ast.Await():
                return False
            case ast.Call(ast.Name(name), args) if name in _NEED_THEIR_FRAME:
                if name in ("eval", "exec") or (name != "globals" and not args):
                    return False
            case ast.Try(finalbody=[_, *_]) if jumps_in([node]):
                return False
    return True


def rewritten(function: ast.FunctionDef) -> ast.FunctionDef:
    """It changes the tree that it is given."""
    return ast.fix_missing_locations(_Rewriter(function).function())


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _hook(name: str, *args: ast.expr | None) -> ast.Call:
    given = [ast.Constant(None) if arg is None else arg for arg in args]
    return ast.Call(ast.Attribute(_load(HOOKS), name, ast.Load()), given, [])


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _later(value: ast.expr) -> ast.expr:
    """Its parameter tells it from a lambda of the user's."""
    parameters = _parameters(LATER)
    parameters.defaults = [ast.Constant(None)]
    return ast.Lambda(parameters, value)


def definition(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    template: Any = ast.parse("def f(): pass").body[0]
    template.name, template.args, template.body = name, parameters, body
    return template  # type: ignore[no-any-return]


def _at(place: ast.AST, node: _Node) -> _Node:
    """`node`, on the first line of `place`, so that a traceback shows that line alone."""
    line, column = place.lineno, place.col_offset  # type: ignore[attr-defined]
    vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return node


def _assigns(*nodes: ast.AST) -> bool:
    """An expression with `:=` cannot move into another function."""
    return any(isinstance(inner, ast.NamedExpr) for node in nodes for inner in ast.walk(node))


class _Rewriter(ast.NodeTransformer):
    """Statements are rewritten by `_statement`, and expressions by the `visit` methods."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.source = function
        if not always_jumps(function.body):
            function.body.append(_at(function.body[-1], ast.Return(None)))
        self.live = liveness.Liveness(function)
        nodes = list(in_scope(function.body))
        self.globals = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        self.nonlocals = {name for n in nodes if isinstance(n, ast.Nonlocal) for name in n.names}
        self.locals = bound_by(function.body) - self.globals - self.nonlocals
        self.numbers = itertools.count(1)
        self.pending: list[ast.stmt] = []
        """Definitions that must come before the statement that is being rewritten."""

    def function(self) -> ast.FunctionDef:
        function = self.source
        given = {arg.arg for arg in ast.walk(function.args) if isinstance(arg, ast.arg)}
        declared = [  # an annotation makes a name local without binding it
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1)
            for name in sorted(self.locals - given)
        ]
        function.body = [
            *self._declarations(self.nonlocals),
            *declared,
            _assign(JUMP, ast.Constant(int(Jump.NONE))),
            _assign(RESULT, _hook("unused")),
            *self._block(function.body),
            ast.Return(_load(RESULT)),
        ]
        return function

    def _declarations(self, shared: Iterable[str]) -> list[ast.stmt]:
        kinds = (ast.Global, sorted(self.globals)), (ast.Nonlocal, sorted(shared))
        return [kind(names) for kind, names in kinds if names]

    def _define(
        self, place: ast.AST, body: list[ast.stmt], shared: Iterable[str], *parameters: str
    ) -> ast.expr:
        name = f"{HOOKS}_{next(self.numbers)}"
        body = [*self._declarations({*shared, JUMP, RESULT} - self.globals), *body]
        self.pending.append(_at(place, definition(name, _parameters(*parameters), body)))
        return _load(name)

    def _side(self, block: Sequence[ast.stmt], shared: Iterable[str]) -> ast.expr | None:
        return self._define(block[0], self._block(block), shared) if block else None

    def _dead(self, names: Iterable[str], live: Iterable[str]) -> list[str]:
        return sorted(self.locals.intersection(names).difference(live, self.live.captured))

    def _site(self, node: Any, dead: Sequence[str] = (), exits: Iterable[type] = ()) -> ast.expr:
        """The arguments of a `Site`."""
        jumps = tuple(sorted(int(_JUMPS[kind]) for kind in exits))
        site: Any = node.lineno, node.col_offset, tuple(dead), jumps
        return ast.Constant(site)

    # Statements.

    def _block(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        outer, done = self.pending, list[ast.stmt]()
        for k, node in enumerate(block):
            self.pending, rest = [], block[k + 1 :]
            may_jump = bool(rest and jumps_in([node]))
            if (
                may_jump
                and isinstance(node, ast.If)
                and any(map(always_jumps, (node.body, node.orelse)))
            ):
                (node.orelse if always_jumps(node.body) else node.body).extend(rest)
                self.live.after[node], rest = self._live_after([node, *rest]), ()
            new = [
                _at(node, statement) if not hasattr(statement, "lineno") else statement
                for statement in self._statement(node)
            ]
            if may_jump and rest:
                done += [*self.pending, *new]
                self.pending = []
                new = self._unless_jumped(rest, node)
            done += [*self.pending, *new]
            if may_jump:
                break
        self.pending = outer
        return done or [ast.Pass()]

    def _live_after(self, block: Sequence[ast.stmt]) -> frozenset[str]:
        """At the end of a block, and wherever a jump out of it lands."""
        jumps = [n for n in in_scope(block) if type(n) in _JUMPS]
        return frozenset().union(*[self.live.after[n] for n in [block[-1], *jumps]])  # type: ignore[index]

    def _unless_jumped(self, block: Sequence[ast.stmt], place: ast.AST) -> list[ast.stmt]:
        names = bound_by(block)
        site = self._site(place, self._dead(names, self._live_after(block)))
        test = ast.Compare(_load(JUMP), [ast.Eq()], [ast.Constant(int(Jump.NONE))])
        return [_at(place, ast.Expr(_hook("branch", test, self._side(block, names), None, site)))]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.If():
                names = bound_by(node.body + node.orelse)
                site = self._site(node, self._dead(names, self._live_after([node])))
                sides = self._side(node.body, names), self._side(node.orelse, names)
                return [ast.Expr(_hook("branch", self._truth(node.test), *sides, site))]
            case ast.For() | ast.While():
                return [ast.Expr(self._loop(node))]
            case ast.Break() | ast.Continue() | ast.Return():
                return self._jump(node)
            case ast.Assert():
                return self._assertion(node)
            case ast.Expr(ast.Call(ast.Name("print") as func)) | ast.Expr(
                ast.Call(ast.Attribute(ast.Name(), "debug" | "info" | "warning" | "error") as func)
            ):  # it stays as it is, so that a trace can tell that its text is only shown
                return [ast.Expr(_hook("callee", func)), node]
            case ast.Raise():
                return [ast.Expr(_hook("raising")), node]
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return []
            case ast.AnnAssign(value=ast.expr() as value):
                return [ast.Assign([self.visit(node.target)], self.visit(value))]
            case ast.Try() | ast.TryStar():
                return self._try(node)
            case ast.With() | ast.Match():
                for item in node.items if isinstance(node, ast.With) else ():
                    item.context_expr = self.visit(item.context_expr)
                for block in filter(None, liveness.blocks_of(node)):
                    block[:] = self._block(block)
                return [node]
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                return [node]  # it is rewritten if it is called
        return [self.visit(node)]

    def _loop(self, node: ast.For | ast.While) -> ast.expr:
        is_for = isinstance(node, ast.For)
        names, jumps = bound_by([node]), jumps_in(node.body)
        site = self._site(
            node,
            self._dead(
                names, self._live_after([node]) if jumps_in(node.orelse) else self.live.after[node]
            ),
            jumps - {ast.Continue},
        )
        if isinstance(node, ast.For):
            head = self._sequence(node.iter)
            first = _at(node, ast.Assign([self.visit(node.target)], _load(f"{HOOKS}_item")))
            body = self._define(node, [first, *self._block(node.body)], names, f"{HOOKS}_item")
        else:
            head = self._define(node, [_at(node, ast.Return(self._truth(node.test)))], names)
            body = self._define(node, self._block(node.body), names)
        return _hook(
            "for_loop" if is_for else "while_loop", head, body, self._side(node.orelse, names), site
        )

    def _jump(self, node: ast.Break | ast.Continue | ast.Return) -> list[ast.stmt]:
        found = []
        if isinstance(node, ast.Return):
            found.append(_assign(RESULT, self.visit(node.value or ast.Constant(None))))
        found.append(_assign(JUMP, ast.Constant(int(_JUMPS[type(node)]))))
        if dead := self._dead(self.locals, self.live.after[node]):
            names = _later(ast.Tuple(list(map(_load, dead)), ast.Load()))
            found.append(ast.Expr(_hook("abandon", names)))
        return found

    def _assertion(self, node: ast.Assert) -> list[ast.stmt]:
        failing: list[ast.stmt] = [
            ast.Expr(_hook("raising")),
            ast.Assert(ast.Constant(False), node.msg),
        ]
        side = self._define(node, [_at(node, statement) for statement in failing], bound_by([node]))
        call = _hook("branch", self._truth(node.test), None, side, self._site(node))
        return [ast.If(_load("__debug__"), [ast.Expr(call)], [])]

    def _try(self, node: ast.Try | ast.TryStar) -> list[ast.stmt]:
        if node.orelse and jumps_in(node.body):
            outer, self.pending = self.pending, []
            call = self._unless_jumped(node.orelse, node)
            node.orelse, self.pending = [*self.pending, *call], outer
        elif node.orelse:
            node.orelse = self._block(node.orelse)
        node.body = self._block(node.body)
        node.finalbody = node.finalbody and self._block(node.finalbody)
        for handler in node.handlers:
            handler.body = [_assign(JUMP, ast.Constant(int(Jump.NONE))), *self._block(handler.body)]
        return [ast.Expr(_hook("catching")), node] if node.handlers else [node]

    # Expressions.

    def _truth(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters, so that `and` need not merge its
        values."""
        if isinstance(node, ast.BoolOp) and not _assigns(node):
            return self._connected(node, [_hook("truth", self._truth(x)) for x in node.values])
        return self.visit(node)  # type: ignore[no-any-return]

    def _connected(self, node: ast.BoolOp, values: Sequence[ast.expr]) -> ast.expr:
        *firsts, result = values
        for first in reversed(firsts):
            name = "both" if isinstance(node.op, ast.And) else "either"
            result = _hook(name, first, _later(result), self._site(node))
        return ast.copy_location(result, node)

    def _sequence(self, node: ast.expr) -> ast.expr:
        """What a `for` goes through, in a form that may be indexed."""
        if not (isinstance(node, ast.Call) and getattr(node.func, "id", "") in _SEQUENCES):
            return self.visit(node)  # type: ignore[no-any-return]
        call = _hook("sequence", node.func, *map(self._sequence, node.args))
        call.keywords = list(map(self.visit, node.keywords))
        return ast.copy_location(call, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if _assigns(node):
            return node
        return self._connected(node, list(map(self.visit, node.values)))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if _assigns(node):
            return node
        sides = _later(self.visit(node.body)), _later(self.visit(node.orelse))
        return ast.copy_location(
            _hook("select", self._truth(node.test), *sides, self._site(node)), node
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return ast.copy_location(_hook("negation", self._truth(node.operand)), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if (
            len(node.ops) == 1
            or _assigns(node)
            or not all(type(op) in _COMPARISONS for op in node.ops)
        ):
            return self.generic_visit(node)
        names: Any = tuple([_COMPARISONS[type(op)] for op in node.ops])
        later = ast.Tuple([_later(self.visit(x)) for x in node.comparators], ast.Load())
        call = _hook("chain", self.visit(node.left), ast.Constant(names), later, self._site(node))
        return ast.copy_location(call, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        hook = "items_to_read" if isinstance(node.ctx, ast.Load) else "items"
        node.value = ast.copy_location(_hook(hook, node.value), node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if liveness.is_fold(node) and not _assigns(node):
            return self._comprehension(node.args[0], node.func)  # type: ignore[arg-type]
        self.generic_visit(node)
        positional = [*self.source.args.posonlyargs, *self.source.args.args]
        if getattr(node.func, "id", "") == "super" and not node.args and positional:
            node.args = [_load("__class__"), _load(positional[0].arg)]
        node.func = ast.copy_location(_hook("callee", node.func), node.func)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        return node if _assigns(node) else self._comprehension(node, None)

    def _comprehension(
        self, node: ast.ListComp | ast.GeneratorExp, fold: ast.expr | None
    ) -> ast.AST:
        """As a function with loops, which hands each element to the function that it is given."""
        if any(getattr(inner, "id", "") == "super" for inner in ast.walk(node)):
            return node if fold is None else ast.Call(fold, [node], [])
        first, take = f"{HOOKS}_first", f"{HOOKS}_take"
        items, node.generators[0].iter = self._sequence(node.generators[0].iter), _load(first)
        body: ast.stmt = _at(node, ast.Expr(_at(node, ast.Call(_load(take), [node.elt], []))))
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                body = _at(test, ast.If(test, [body], []))
            body = _at(clause.target, ast.For(clause.target, clause.iter, [body], []))
        function = _at(
            node, definition(f"{HOOKS}_{next(self.numbers)}", _parameters(first, take), [body])
        )
        self.pending.append(rewritten(ast.fix_missing_locations(function)))
        return ast.copy_location(_hook("comprehension", fold, _load(function.name), items), node)

    def _as_it_is(self, node: ast.AST) -> ast.AST:
        """These have variables of their own, which a function defined outside them could not
        see."""
        return node

    visit_Lambda = visit_GeneratorExp = visit_SetComp = visit_DictComp = _as_it_is  # noqa: N815
