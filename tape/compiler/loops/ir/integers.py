"""What is known of an integer before the loop runs: its affine form, and its bounds.

This decides which indices need a check, how long a slice can be, and whether two offsets can meet.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tape.compiler.loops.ir.statements import Value

Terms = dict[Value, int]


def affine_form(value: Value) -> tuple[Terms, int]:
    """The factor of each term, and the constant."""
    if value.op == "constant":
        return {}, int(value.attr)
    if value.op == "affine":
        return dict(zip(value.args, value.attr[0], strict=True)), value.attr[1]
    return {value: 1}, 0


def combination(parts: Sequence[tuple[Value, int]], constant: int = 0) -> tuple[Terms, int]:
    """The affine form of a sum of multiples."""
    terms: Terms = {}
    for value, factor in parts:
        inner, shift = affine_form(value)
        constant += factor * shift
        for term, weight in inner.items():
            terms[term] = terms.get(term, 0) + factor * weight
    return {term: weight for term, weight in terms.items() if weight}, constant


def distance(a: Value, b: Value) -> int | None:
    """`a - b`, if that is a constant."""
    terms, constant = combination([(a, 1), (b, -1)])
    return None if terms else constant


def greatest(terms: Mapping[Value, int], constant: int) -> float:
    """An upper bound. A counter is replaced by its loop's bound, so `j - i` is known for `j <
    i`."""
    plain = constant + sum(k * (term.high if k > 0 else term.low) for term, k in terms.items())
    counters = [term for term in terms if term.op == "index"]
    if not counters or len(terms) == 1:
        return plain
    inner = max(counters, key=lambda term: term.serial)
    parts = [(term.attr[k > 0] if term is inner else term, k) for term, k in terms.items()]
    return min(plain, greatest(*combination(parts, constant)))


def bounds(terms: Mapping[Value, int], constant: int) -> tuple[float, float]:
    return -greatest({term: -k for term, k in terms.items()}, -constant), greatest(terms, constant)


def bounds_of_op(op: str, args: Sequence[Value], attr: Any) -> tuple[float, float]:
    """The bounds of an integer op that is not affine."""
    x, y = args[0], args[-1]
    finite = all(math.isfinite(end) for value in (x, y) for end in (value.low, value.high))
    if op == "within":
        return max(attr[0], x.low), min(attr[1], x.high)
    if op == "cast" and x.dtype.kind == "b":
        return 0, 1
    if op == "where":
        return min(args[1].low, y.low), max(args[1].high, y.high)
    if op in ("minimum", "maximum"):
        pick = min if op == "minimum" else max
        return pick(x.low, y.low), pick(x.high, y.high)
    if op == "remainder" and y.low > 0:
        return 0, y.high - 1
    if op == "absolute" and finite:
        return max(x.low, -x.high, 0), max(-x.low, x.high)
    if op == "multiply" and finite:
        ends = [a * b for a in (x.low, x.high) for b in (y.low, y.high)]
        return min(ends), max(ends)
    if op == "floor_divide" and finite and y.low > 0:
        ends = [a // b for a in (x.low, x.high) for b in (y.low, y.high)]
        return min(ends), max(ends)
    return -math.inf, math.inf


def compared(op: str, x: Value, y: Value) -> bool | None:
    """The outcome of a comparison of two integers, if their bounds decide it."""
    low, high = bounds(*combination([(x, 1), (y, -1)]))
    if not -(2**63) < low <= high < 2**63:
        return None
    if op in ("equal", "not_equal"):
        known = True if low == high == 0 else False if low > 0 or high < 0 else None
        return known if known is None else known == (op == "equal")
    if op.startswith("greater"):
        low, high = -high, -low
    if op.endswith("equal"):
        return True if high <= 0 else False if low > 0 else None
    return True if high < 0 else False if low >= 0 else None
