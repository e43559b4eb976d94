"""Spoil each built-in rule in turn, and see that the op table notices.

Each rule is scaled by 1.001 and has its sign flipped, for one input at a time, and each conjugate
in `gradients/` is dropped. CI tries a sample. To try all, or those with a word in their name:

    python -m tests.harness.mutants [word ...]
"""

import ast
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

import tests.conftest  # noqa: F401 (the examples that CI draws)
from tape import NoGradientError
from tape.core.fast import shortcuts
from tape.core.operation import PRIMITIVES
from tape.core.vspace import Dense, Indexed
from tests.op_table import ROWS
from tests.ops import test_op_table
from tests.ops.linalg import test_spectral
from tests.scipy import test_parameters

# These rules give None or zero by design, so no factor changes them.
ALWAYS_ZERO = """copysign.y heaviside.x nextafter.y valid_to_order.x packed_lu.value complement.rest
    solve_cores.apart pseudo_inverse.value sparse_solve.indices sparse_solve.indptr""".split()
FACTORS = {"scaled": 1.001, "negated": -1}
REAL_ONLY = {"complement_jvp"}  # its conjugate never meets a complex number
WITHOUT_CONJUGATE = {"conj": "lambda x: x", "conjugate": "lambda x: x", "adjoint": "lambda x: x.mT"}


@dataclass
class Mutant:
    name: str
    ops: list  # the names of those whose derivatives it spoils
    applied: Callable  # gives a context manager
    needs_complex: bool = False


def times(factor, part):
    if isinstance(part, Indexed):
        return Indexed(part.values * factor, part.key, part.indices, part.window)
    if isinstance(part, Dense):
        return part.like(part.values * factor)
    return None if part is None else part * factor


@contextmanager
def with_scaled_rule(op, slot, factor, item):
    """Multiply what a rule gives, or just one item of that."""
    rule = getattr(op, slot) if isinstance(slot, str) else op.rules[slot]

    def scaled(*args):
        result = rule.function(*args)
        if not isinstance(result, tuple | list):
            return times(factor, result)
        return tuple(times(factor, x) if item in (k, None) else x for k, x in enumerate(result))

    spoiled = replace(rule, function=scaled)
    rules = [spoiled if k == slot else other for k, other in enumerate(op.rules)]
    changes = {slot: spoiled} if isinstance(slot, str) else {"rules": rules}
    shortcuts.forget_plans()
    try:
        with mock.patch.multiple(op, **changes):
            yield
    finally:
        shortcuts.forget_plans()


def rules_of(op):
    slots = {"joint": op.joint, "jvp": op.jvp} | ({} if op.joint else dict(enumerate(op.rules)))
    return {slot: rule for slot, rule in slots.items() if rule and not rule.missing}


def scalings(op):
    for slot in rules_of(op):
        what = slot if isinstance(slot, str) else op.parameters[slot]
        items = dict(enumerate(op.inputs)) if slot == "joint" and not op.rest else {None: what}
        for item, part in items.items():
            for how, factor in FACTORS.items() if f"{op.name}.{part}" not in ALWAYS_ZERO else ():
                applied = partial(with_scaled_rule, op, slot, factor, item)
                yield Mutant(f"{op.name}.{part} {how}", [op.name], applied)


@contextmanager
def with_code(function, code):
    original, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = original


class DropConjugate(ast.NodeTransformer):
    def __init__(self, place):
        self.place = place

    def visit(self, node):
        if conjugate_in(node) and (node.lineno, node.col_offset) == self.place:
            return ast.parse(WITHOUT_CONJUGATE[conjugate_in(node)], mode="eval").body
        return self.generic_visit(node)


def conjugate_in(node):
    name = getattr(node, "id", None) or getattr(node, "attr", None)
    return name if name in WITHOUT_CONJUGATE else None


def calls(rule, other):
    """Whether `other` is this rule, or one of the private helpers that it reaches."""
    names = [name for name in rule.__code__.co_names if name.startswith("_")]
    helpers = filter(inspect.isfunction, map(rule.__globals__.get, names))
    return rule is other or any(calls(f, other) for f in helpers if f is not rule)


def dropped_conjugates(module, rules):
    source = inspect.getsource(module)
    for index, definition in enumerate(ast.parse(source).body):
        if not isinstance(definition, ast.FunctionDef) or definition.name in REAL_ONLY:
            continue
        for statement in definition.body:
            for node in filter(conjugate_in, ast.walk(statement)):
                changed = DropConjugate((node.lineno, node.col_offset)).visit(
                    ast.parse(source).body[index]
                )
                changed.decorator_list, scope = [], dict(vars(module))
                exec(ast.unparse(changed), scope)
                original, code = getattr(module, changed.name), scope[changed.name].__code__
                place = f"{module.__name__}:{node.lineno}:{node.col_offset}"
                name = f"{place} {conjugate_in(node)} dropped"
                ops = [op_name for op_name, rule in rules if calls(rule, original)]
                yield Mutant(name, ops, partial(with_code, original, code), needs_complex=True)


def mutants(names):
    """Those of the ops with these names."""
    modules = defaultdict(list)
    for op in (PRIMITIVES[name].op for name in names):
        yield from scalings(op)
        for rule in rules_of(op).values():
            modules[inspect.getmodule(rule.function)].append((op.name, rule.function))
    for module, rules in modules.items():
        yield from dropped_conjugates(module, rules)


def verdict(mutant, reached):
    rows = [row for row, ops in reached if not ops.isdisjoint(mutant.ops)]
    rows = [row for row in rows if row.complex or not mutant.needs_complex]
    tests = [partial(test_op_table.test_row, row) for row in rows]
    for name in mutant.ops:  # orders and parameters of special functions have a table of calls
        calls = [
            call for call in test_parameters.CALLS if f"{name.removeprefix('scipy_')}(" in call
        ]
        tests += [partial(test_parameters.test_call, call) for call in calls]
    if mutant.needs_complex and {"complement", "eigh", "svd"} & set(mutant.ops):
        tests.insert(0, test_spectral.test_complex_ties_and_null_spaces_are_right_twice)
    # Only whether a row fails is of interest here, and finding out why takes far longer.
    with mutant.applied(), mock.patch("tape.testing._checker._explained", return_value=[]):
        for test in tests:
            try:
                test()
            except (AssertionError, NoGradientError):  # a spoiled rule can trip another's guard
                return "caught"
    return "survived"


def survey(rows):
    """Each row with the ops that it reaches, the simplest first."""
    reached = [(row, test_op_table.primitives_reached(row)) for row in rows]
    return sorted(reached, key=lambda pair: len(pair[1]))


def main():
    words, reached, counts = sys.argv[1:] or [""], survey(ROWS), defaultdict(int)
    for mutant in mutants([name for name in PRIMITIVES if name not in test_op_table.LOOPS]):
        if any(word in mutant.name for word in words):
            counts[outcome := verdict(mutant, reached)] += 1
            print(f"{outcome:9}{mutant.name}", flush=True)
    print(dict(counts))
    raise SystemExit("survived" in counts)


if __name__ == "__main__":
    main()
