"""`einsum`, as a cached plan of views, sums and matrix products."""

import functools
import math
import operator
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tape.backends import Array, DType, Shape
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.ops.arrays import as_ndarray, asarray, cast, in_order
from tape.ops.dispatch import implements
from tape.ops.linalg.products import matmul_
from tape.ops.protocols.nondifferentiable import no_derivative
from tape.ops.protocols.storing import into

no_derivative(np.einsum_path)

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # as the sublist form numbers them


@primitive(Kind.LINEAR, view=True)
def merge_axes(x: Array, *, axis: Shape) -> Array:
    """The diagonal of two axes, in the place of the first. Unlike `diagonal`, it is writable."""
    first, second = axis
    labels = [first if i == second else i for i in range(x.ndim)]
    return np.einsum(x, labels, labels[:second] + labels[second + 1 :])


class _Contraction(NamedTuple):
    terms: list[str]
    """The labels of each operand's axes, with letters in place of an ellipsis."""
    result: str
    sizes: Mapping[str, int]
    steps: list[Shape]
    """Which operands to contract next. Their product joins the end of the list."""


def _split(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands of either form of call."""
    if not arguments:
        raise ValueError("einsum needs subscripts and at least one operand")
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]
    subscripts = ",".join(map(_spell, arguments[1::2]))
    if len(arguments) % 2:
        return f"{subscripts}->{_spell(arguments[-1])}", arguments[:-1:2]
    return subscripts, arguments[::2]


def _spell(sublist: Sequence[Any]) -> str:
    if any(i is not ... and operator.index(i) not in range(52) for i in sublist):
        raise ValueError("subscript is not within the valid range [0, 52)")
    return "".join("..." if i is ... else _LETTERS[i] for i in sublist)


def _expand(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """A label for every axis of each operand and of the result."""
    inputs, arrow, result = subscripts.partition("->")
    terms = inputs.split(",")
    spans = [len(shape) - len(term) + 3 for term, shape in zip(terms, shapes, strict=True)]
    widest = max((n for n, term in zip(spans, terms, strict=True) if "." in term), default=0)
    spare = "".join(c for c in _LETTERS if c not in subscripts)[:widest]
    if not arrow:
        result = "..." + "".join(c for c in _LETTERS if inputs.count(c) == 1)
    terms = [term.replace("...", spare[widest - n :]) for n, term in zip(spans, terms, strict=True)]
    return terms, result.replace("...", spare)


@functools.lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[Shape, ...], strategy: Any) -> _Contraction:
    # NumPy checks the subscripts, on operands that have one element each.
    np.einsum(subscripts, *(np.zeros((1,) * len(shape)) for shape in shapes))
    terms, result = _expand(subscripts, shapes)
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, n in zip(term, shape, strict=True):
            known = sizes.setdefault(label, n)
            if shape[term.index(label)] != n or len({known, n} - {1}) > 1:
                raise ValueError(
                    f"einsum's operands of shapes {shapes} do not fit the subscripts {subscripts!r}"
                )
            sizes[label] = n if known == 1 else known
    if len(terms) <= 2:
        return _Contraction(terms, result, sizes, [tuple(range(len(terms)))])
    strategy = list(strategy) if strategy[0] == "einsum_path" else strategy
    outlines = (np.broadcast_to(0.0, shape) for shape in shapes)
    path = np.einsum_path(f"{','.join(terms)}->{result}", *outlines, optimize=strategy)[0]
    return _Contraction(terms, result, sizes, path[1:])


def _strategy(optimize: Any) -> Any:
    """`optimize` in a form that can be hashed. By default, greedy with no limit on memory."""
    if isinstance(optimize, list | tuple):
        return tuple(tuple(item) if isinstance(item, list) else item for item in optimize)
    return optimize if isinstance(optimize, str) else ("greedy", 2**62)


def _distinct(x: Array, term: str, sizes: Mapping[str, int]) -> tuple[Array, str]:
    """A view with no label twice, and without the axes that are only there to be broadcast."""
    for i in reversed(range(len(term))):
        if (first := term.index(term[i])) < i:
            x, term = merge_axes(x, axis=(first, i)), term[:i] + term[i + 1 :]
    whole = "".join(c for c, n in zip(term, x.shape, strict=True) if n == sizes[c])
    return x if whole == term else x.reshape([sizes[c] for c in whole]), whole


def _sum_others(x: Array, term: str, wanted: str, dtype: DType) -> tuple[Array, str]:
    axes = tuple(i for i, c in enumerate(term) if c not in wanted)
    return x.sum(axes, dtype) if axes else x, "".join(c for c in term if c in wanted)


def _arrange(x: Array, term: str, labels: str) -> Array:
    return x if term == labels else x.transpose([term.index(c) for c in labels])


def _group(x: Array, term: str, groups: Sequence[str], sizes: Mapping[str, int]) -> Array:
    """`x` with one axis for each group of labels."""
    x = _arrange(x, term, "".join(groups))
    shape = tuple(math.prod(sizes[c] for c in group) for group in groups)
    return x if x.shape == shape else x.reshape(shape)


def _contract(
    left: tuple[Array, str], right: tuple[Array, str], wanted: str, sizes: Mapping[str, int]
) -> tuple[Array, str]:
    dtype = left[0].dtype
    x, p = _sum_others(*left, wanted + right[1], dtype)
    y, q = _sum_others(*right, wanted + p, dtype)
    batch = "".join(c for c in p if c in q and c in wanted)
    inner = "".join(c for c in p if c in q and c not in wanted)
    rows, columns = "".join(c for c in p if c not in q), "".join(c for c in q if c not in p)
    labels = batch + rows + columns
    if inner and (rows or columns or not batch):
        x, y = (
            _group(x, p, [*batch, rows, inner], sizes),
            _group(y, q, [*batch, inner, columns], sizes),
        )
        product, shape = matmul_(x, y), tuple(sizes[c] for c in labels)
        return product if product.shape == shape else product.reshape(shape), labels
    labels += inner  # BLAS has nothing to offer an outer product or a stack of inner ones
    x = _group(x, p, [c if c in p else "" for c in labels], sizes)
    y = _group(y, q, [c if c in q else "" for c in labels], sizes)
    return _sum_others(x * y, labels, wanted, dtype)


def _run(plan: _Contraction, arrays: Sequence[Array]) -> Array:
    pending = [_distinct(x, term, plan.sizes) for x, term in zip(arrays, plan.terms, strict=True)]
    for step in plan.steps:
        first, *others = [pending[i] for i in step]
        pending = [item for i, item in enumerate(pending) if i not in step]
        while others:
            second = others.pop()
            wanted = plan.result + "".join(term for _, term in pending + others)
            first = _contract(first, second, wanted, plan.sizes)
        pending.append(first)
    (last,) = pending
    return _arrange(*_sum_others(*last, plan.result, arrays[0].dtype), plan.result)


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
) -> Array:
    subscripts, given = _split(operands)
    arrays = [asarray(x) for x in given]
    plan = _plan(subscripts, tuple(x.shape for x in arrays), _strategy(optimize))
    if out is None and len(arrays) == 1 and set(plan.terms[0]) == set(plan.result):
        view = _run(plan, [as_ndarray(arrays[0])])
        return view[...] if view.ndim else view[()]
    if dtype is None:
        dtype = np.result_type(*(x.dtype for x in (*arrays, out) if x is not None))
    for kind in {x.dtype for x in arrays}:
        if not np.can_cast(kind, dtype, casting):
            raise TypeError(
                f"einsum cannot cast {kind} to {np.dtype(dtype)} by the rule {casting!r}"
            )
    result = _run(plan, [cast(x, dtype) for x in arrays])
    return into(out, in_order(result, order) if result.ndim else result[()], casting)
