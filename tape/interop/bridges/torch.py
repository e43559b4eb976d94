"""`to_torch`: one `autograd.Function`, whose rules apply it again to another call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch

from tape.core.containers import nest
from tape.core.tensor import wrap
from tape.interop.bridges.calls import Call, Family, Spec


def to_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    family = Family.of(f)

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call, tensors = Call.of(family, (args, kwargs), torch.Tensor)
        results = _Op.apply(call, *tensors)
        return nest.rebuild(call.structure[0], results)

    return wrapper


class _Op(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(call: Call, *tensors: Any) -> tuple[Any, ...]:
        results = call(*[x.detach().resolve_conj().resolve_neg() for x in tensors])
        return tuple([torch.from_dlpack(wrap(y) if y.dtype.kind == "V" else y) for y in results])

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        ctx.call, *tensors = inputs
        copies = [y.detach().clone() for y in output]  # the caller may write to the results
        ctx.save_for_backward(*tensors, *copies)
        ctx.save_for_forward(*tensors, *copies)
        ctx.mark_non_differentiable(*[y for y in output if not _is_inexact(y)])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        needs, seeded = tuple(ctx.needs_input_grad[1:]), _given(seeds)
        if not any(seeded):
            return (None,) * (1 + len(needs))
        call = ctx.call.pullback(needs, seeded, ())
        return None, *_spread(_Op.apply(call, *ctx.saved_tensors, *compress(seeds, seeded)), needs)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        moving, saved = _given(tangents), ctx.saved_tensors
        results = [
            Spec((), np.dtype(float if _is_inexact(y) else int)) for y in saved[len(moving) :]
        ]
        call = ctx.call.pushforward(moving, results)
        return _spread(_Op.apply(call, *saved, *compress(tangents, moving)), call.has_tangent)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], call: Call, *tensors: Any) -> Any:
        pairs = zip(tensors, axes[1:], strict=True)
        operands = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
        results = _Op.apply(call.batched(_given(axes[1:]), info.batch_size), *operands)
        return results, (0,) * len(results)


def _is_inexact(x: Any) -> bool:
    return bool(x.is_floating_point() or x.is_complex())


def _given(values: Iterable[Any]) -> tuple[bool, ...]:
    return tuple([x is not None for x in values])


def _spread(values: Iterable[Any], flags: Iterable[bool]) -> tuple[Any, ...]:
    remaining = iter(values)
    return tuple([next(remaining) if flag else None for flag in flags])
