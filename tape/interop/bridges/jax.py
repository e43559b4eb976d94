"""`to_jax`: one primitive, whose rules bind it again to another call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tape.core.containers import nest
from tape.core.tensor import is_inexact
from tape.errors import TapeError
from tape.interop.bridges.calls import Call, Family, Pushforward, Spec


def to_jax(f: Callable[..., Any]) -> Callable[..., Any]:
    family = Family.of(f)

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call, arrays = Call.of(family, (args, kwargs), jax.Array)
        results = _op.bind(*arrays, call=call)
        return nest.rebuild(call.structure[0], results)

    return wrapper


def _specs(arrays: Iterable[Any]) -> list[Spec]:
    return [Spec(x.shape, x.dtype) for x in arrays]


def _on_host(call: Call, *arrays: Any) -> list[Any]:
    """Unless 64-bit types are enabled, JAX takes none."""
    return [y.astype(jax.dtypes.canonicalize_dtype(y.dtype), copy=False) for y in call(*arrays)]


def _evaluate(*arrays: Any, call: Call) -> list[Any]:
    return [jnp.asarray(y) for y in _on_host(call, *map(jnp.asarray, arrays))]


def _shapes(*given: Any, call: Call) -> list[Any]:
    try:
        results = call.results_for(_specs(given))
    except Exception as error:
        raise TapeError(
            "Under jax.jit, to_jax runs a function once on made-up values to learn its results' "
            f"shapes, and that raised {type(error).__name__}. Let it accept small positive numbers."
        ) from error
    return [jax.core.ShapedArray(y.shape, jax.dtypes.canonicalize_dtype(y.dtype)) for y in results]


def _as_callback(*arrays: Any, call: Call) -> Any:
    shapes = [jax.ShapeDtypeStruct(y.shape, y.dtype) for y in _shapes(*arrays, call=call)]
    return jax.pure_callback(functools.partial(_on_host, call), shapes, *arrays)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], call: Call) -> tuple[Any, list[Any]]:
    results = _op.bind(*primals, call=call)
    pairs = zip(primals, tangents, strict=True)
    moving = tuple([type(t) is not ad.Zero and is_inexact(x.dtype) for x, t in pairs])
    forward = call.pushforward(moving, _specs(results))
    copies = map(jax.lax.stop_gradient, results)
    found = iter(_op.bind(*primals, *copies, *compress(tangents, moving), call=forward))
    return results, [
        next(found) if is_inexact(y.dtype) else ad.Zero(jax.typeof(y).to_tangent_aval())
        for y in results
    ]


def _transpose(seeds: Sequence[Any], *operands: Any, call: Call) -> list[Any]:
    """JAX's cotangents are the conjugates of ours."""
    is_linear = tuple(map(ad.is_undefined_primal, operands))
    known = [_zeros(x.aval) if flag else x for x, flag in zip(operands, is_linear, strict=True)]
    has_seed = [type(g) is not ad.Zero for g in seeds]
    if type(call) is Pushforward:  # whose transpose is the first call's pullback
        first, flags = len(operands) - sum(call.moving), iter(has_seed)
        seeded = tuple([wanted and next(flags) for wanted in call.has_tangent])
        flags = iter(is_linear[first:])
        needs = tuple([moves and next(flags) for moves in call.moving])
        backward, known = call.primal.pullback(needs, seeded, _specs(known)), known[:first]
    else:  # a batch of one
        backward = call.pullback(is_linear, tuple(has_seed), _specs(known))
        known += [_zeros(getattr(g, "aval", g)) for g in seeds]
    if not any(has_seed):
        return [None] * len(operands)
    found = iter(_op.bind(*known, *map(jnp.conj, compress(seeds, has_seed)), call=backward))
    return [jnp.conj(next(found)) if flag else None for flag in is_linear]


def _zeros(like: Any) -> Any:
    return np.zeros(like.shape, like.dtype)


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], call: Call) -> tuple[Any, list[int]]:
    pairs = zip(arrays, axes, strict=True)
    operands = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    mapped = tuple([axis is not None for axis in axes])
    results = _op.bind(*operands, call=call.batched(mapped, len(operands[mapped.index(True)])))
    return results, [0] * len(results)


_op = Primitive("tape")
_op.multiple_results = True
_op.def_impl(_evaluate)
_op.def_abstract_eval(_shapes)
mlir.register_lowering(_op, mlir.lower_fun(_as_callback, multiple_results=True))
ad.primitive_jvps[_op] = _jvp
ad.primitive_transposes[_op] = _transpose
batching.primitive_batchers[_op] = _batch
