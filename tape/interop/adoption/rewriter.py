"""Rewrite a function so that what it calls, and what it writes to, passes through `hooks`.

f(x)            hooks.callee(f)(x)
a[i] = x        hooks.written(a)[i] = x
a += x          a = hooks.updated(a, "iadd", x)
a[i] += x       hooks.Items(a)[i] += x
self.a += x     hooks.Attributes(self).a += x
np.r_[x, y]     hooks.callee(np.r_)[x, y]
"""

from __future__ import annotations

import ast
import builtins
import math
from types import CodeType
from typing import Any

import numpy as np

from tape.compiler.rewriting.functions import module_constant, recompiled
from tape.compiler.rewriting.rewriter import HOOKS

IN_PLACE: dict[type, str] = {
    ast.Add: "iadd",
    ast.Sub: "isub",
    ast.Mult: "imul",
    ast.Div: "itruediv",
    ast.FloorDiv: "ifloordiv",
    ast.Mod: "imod",
    ast.Pow: "ipow",
    ast.MatMult: "imatmul",
}
"""The augmented assignments that take floats, with their names in `operator`."""

_INDEX_TRICKS = frozenset({"r_", "c_", "mgrid", "ogrid"})
_LEFT_ALONE = frozenset(
    set(dir(builtins)) - {*dir(np), *dir(math), "float", "complex", "type", "map", "filter"}
)
"""Built-in names whose calls need no hook. A star import may have rebound any of the others."""


def adopted_code(code: CodeType, scope: dict[str, Any]) -> CodeType | None:
    """The code of a function's copy, or None if its source cannot be found."""
    return recompiled(code, scope, (adopt_calls,))


def adopt_calls(function: ast.FunctionDef) -> ast.FunctionDef:
    """It changes the tree that it is given, with all the functions inside it."""
    return ast.fix_missing_locations(_Rewriter().visit(function))  # type: ignore[no-any-return]


def _hook(name: str, *args: ast.expr) -> ast.expr:
    hook = ast.Attribute(module_constant("tape.interop.adoption.hooks"), name, ast.Load())
    return ast.copy_location(ast.Call(ast.copy_location(hook, args[0]), list(args), []), args[0])


def _control_flow_hook(node: ast.expr) -> str | None:
    """Its name, if the node is one of the hooks that `tape.function` has put in."""
    match node:
        case ast.Attribute(ast.Name(owner), name) if owner == HOOKS:
            return name
    return None


def _last_name(node: ast.expr) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


class _Rewriter(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if _control_flow_hook(node.func):
            return node
        # `tape.function` must see what is really called, so its hook stays on the outside.
        if isinstance(outer := node.func, ast.Call) and _control_flow_hook(outer.func) == "callee":
            outer.args[0] = self._callee(outer.args[0])
        else:
            node.func = self._callee(node.func)
        return node

    def _callee(self, node: ast.expr) -> ast.expr:
        return node if getattr(node, "id", None) in _LEFT_ALONE else _hook("callee", node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        indexed = node.value
        if isinstance(indexed, ast.Call) and _control_flow_hook(indexed.func) == "items":
            indexed = indexed.args[0]
        if isinstance(node.ctx, ast.Store):
            node.value = _hook("written", node.value)
        elif _last_name(indexed) in _INDEX_TRICKS:
            node.value = _hook("callee", node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target, node.value = node.target, self.visit(node.value)
        self.generic_visit(target)
        if (name := IN_PLACE.get(type(node.op))) is None:
            return node
        if not isinstance(target, ast.Name):
            hook = "Attributes" if isinstance(target, ast.Attribute) else "Items"
            target.value = _hook(hook, target.value)
            return node
        old = ast.copy_location(ast.Name(target.id, ast.Load()), target)
        new = ast.copy_location(_hook("updated", old, ast.Constant(name), node.value), node)
        return ast.copy_location(ast.Assign([target], new), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.target, node.value = self.visit(node.target), node.value and self.visit(node.value)
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        """An annotation may be kept as text."""
        return node
