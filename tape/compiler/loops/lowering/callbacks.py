"""Ops that have no scalar code. The compiled loop calls back into Python, where NumPy runs them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.backends import Array
from tape.compiler.ir.lines import current_line
from tape.compiler.loops.ir.statements import BOOL, Buffer, Callback
from tape.compiler.loops.lowering import arrays
from tape.compiler.trace import layouts
from tape.compiler.trace.numbers import number
from tape.core.modes.symbols import Form, Layout, Symbol
from tape.core.mutation.window import axis_order
from tape.core.op import Kind
from tape.core.operation import PRIMITIVES
from tape.core.tensor import Tensor
from tape.transforms.forward import jvp
from tape.transforms.reverse import vjp

if TYPE_CHECKING:
    from tape.compiler.loops.lowering.region import Region

Function = Callable[..., Sequence[Any]]


class ShapeChanged(Exception):  # noqa: N818 (it is no error)
    """An op's result has a shape that depends on values."""


def harmless(like: Layout) -> Any:
    """An operand on which hardly any op raises: identity matrices, ones, or false and zero."""
    x = np.ones_like(like.phantom)
    if x.ndim > 1 and x.dtype.kind in "fc":
        x[...] = np.eye(*x.shape[-2:])
    return like.present(x if x.dtype.kind in "fc" else np.zeros_like(x))


def call_back(region: Region, name: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    operation, builder = PRIMITIVES[name], region.builder
    positions = [k for k, x in enumerate(operands) if isinstance(x, Symbol | np.ndarray)]
    inputs, forms = [], {}
    for k in positions:
        x = region.array(operands[k])
        if not arrays.is_fixed(x.shape):
            region.give_up(f"it applies {name} to a slice whose length varies")
        form = operands[k].place[2].form if isinstance(operands[k], Symbol) else Form.ARRAY
        like = forms[k] = layouts.dense(x.dtype, arrays.largest(x.shape), tuple(x.order()), form)
        is_whole = x == region.whole(x.buffer, like) and like.size == x.buffer.size
        inputs.append(x.buffer if is_whole else arrays.copied(builder, x, x.order()).buffer)
    fixed = [None if k in forms else x for k, x in enumerate(operands)]
    if "loop" in attrs:
        results, is_single = attrs["loop"].layouts, False
    else:
        with np.errstate(all="ignore"):
            given = [harmless(forms[k]) if k in forms else x for k, x in enumerate(fixed)]
            found = operation.op.reference(*given, **attrs)
        is_single = not isinstance(found, tuple)
        results = list(map(layouts.dense_like, [found] if is_single else found))

    def function(*flat: Any) -> list[Any]:
        given = list(fixed)
        for k, x in zip(positions, flat, strict=True):
            given[k] = _unflattened(x, forms[k])
        found = operation(*given, **attrs)
        pairs = list(zip([found] if is_single else found, results, strict=True))
        if any(x.shape != like.shape or x.dtype != like.dtype for x, like in pairs):
            raise ShapeChanged(name)
        return [x.transpose(axis_order(like.phantom)).reshape(-1) for x, like in pairs]

    for like in results:
        region.require_native(like.dtype)
    outputs = [builder.buffer(like.dtype, (like.size,)) for like in results]
    if name.startswith("opaque"):
        name = getattr(getattr(attrs["function"], "func", None), "__name__", name)
    has_derivative = operation.op.kind is not Kind.CONSTANT
    with _only_if_it_complains(region, operands, attrs):
        builder.emit(
            Callback(name, function, inputs, outputs, current_line(), None, has_derivative)
        )
    symbols = [
        region.symbol(region.whole(b, x), x.form) for b, x in zip(outputs, results, strict=True)
    ]
    return symbols[0] if is_single else tuple(symbols)


def _only_if_it_complains(
    region: Region, operands: Sequence[Any], attrs: Mapping[str, Any]
) -> AbstractContextManager[None]:
    """The function of `complain_if` does nothing unless its condition holds somewhere."""
    if not hasattr(getattr(attrs.get("function"), "func", None), "deferred_error"):
        return nullcontext()
    builder, condition = region.builder, region.array(operands[0])
    holds = builder.variable(builder.constant(False, BOOL))
    for index in arrays.points(builder, condition.shape, parallel=False):
        with builder.when(builder.cast(arrays.element(builder, condition, index), BOOL)):
            builder.store(holds, 0, builder.constant(True, BOOL))
    return builder.when(builder.load(holds))


def _unflattened(flat: Any, like: Layout) -> Any:
    if like.form is Form.WEAK:
        return flat[0].item() if type(flat) is np.ndarray else number(flat[0])
    if like.form:
        return flat[0]
    order = axis_order(like.phantom)
    return flat.reshape([like.shape[k] for k in order]).transpose(np.argsort(order).tolist())


def _restricted(callback: Callback, flat: Sequence[Array], active: Mapping[Buffer, Any]) -> Any:
    """The callback as a function between its active buffers alone, and that function's
    arguments."""
    moving = [k for k, buffer in enumerate(callback.inputs) if buffer in active]

    def function(*chosen: Any) -> list[Any]:
        given = dict(zip(moving, chosen, strict=True))
        found = callback.function(*[given.get(k, x) for k, x in enumerate(flat)])
        return [y for y, buffer in zip(found, callback.outputs, strict=True) if buffer in active]

    return function, [flat[k] for k in moving]


def pullback_of(callback: Callback, active: Mapping[Buffer, Any]) -> Function:
    """From the inputs, and the gradients of the active outputs, to those of the active inputs."""

    def pullback(*flat: Array) -> list[Array]:
        count = len(callback.inputs)
        function, primals = _restricted(callback, flat[:count], active)
        seeds = flat[count:]  # see Note [Discarded derivatives]
        is_discarded = reduce(operator.and_, [(np.signbit(g.real) & (g == 0)).all() for g in seeds])
        is_traced = isinstance(is_discarded, Tensor)  # as it is for an export
        if not is_traced and is_discarded:
            return [-np.zeros_like(x) for x in primals]
        found = [g.conj() + 0.0 for g in vjp(function, *primals)[1]([g.conj() for g in seeds])]
        return [np.where(is_discarded, -g.dtype.type(0), g) for g in found] if is_traced else found

    return pullback


def pushforward_of(callback: Callback, active: Mapping[Buffer, Any]) -> Function:
    """From the inputs, and the tangents of the active ones, to those of the active outputs."""

    def pushforward(*flat: Any) -> list[Any]:
        count = len(callback.inputs)
        function, primals = _restricted(callback, flat[:count], active)
        return [t + 0.0 for t in jvp(function, tuple(primals), flat[count:])[1]]

    return pushforward
