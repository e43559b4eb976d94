"""A rolled loop and its gradient as two primitives, with their derivatives and their batches.

Only two transforms of a program exist: its tangent, and its gradient. They suffice, because second
derivatives are symmetric, so both derivatives of a gradient are gradients of the tangent program.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from tape.backends import Array
from tape.compiler.loops.derivatives.rules import discarded
from tape.compiler.loops.ir.statements import Buffer, frequencies
from tape.compiler.loops.rolled import LoopGradient, RolledLoop
from tape.compiler.loops.runtime.checkpoints import BUDGET
from tape.core.op import Kind
from tape.core.operation import primitive
from tape.core.vspace import Masked
from tape.gradients.registry import joint_rule, jvp_rule
from tape.ops import batching

Derivatives = dict[Buffer, Array]

_MOST_CALLS = 128


@primitive(Kind.GENERAL)
def rolled_loop(*operands: Array, loop: RolledLoop) -> tuple[Array, ...]:
    return loop(*operands)


@primitive(Kind.GENERAL)
def rolled_loop_gradient(*operands: Array, loop: LoopGradient) -> tuple[Array, ...]:
    return loop(*operands)


def _by_buffer(buffers: Sequence[Buffer], values: Sequence[Array | None]) -> Derivatives:
    return {buffer: x for buffer, x in zip(buffers, values, strict=False) if x is not None}


def _gradients(
    loop: RolledLoop,
    ticket: Any,
    operands: Sequence[Array],
    needs: Sequence[bool],
    seeds: Derivatives,
) -> Derivatives:
    """`operands` are the loop's. Seeds and results follow Note [Discarded derivatives]."""
    outputs, needs = loop.program.outputs, [*needs, *[False] * (len(loop.inputs) - len(needs))]
    if not any(needs) or not seeds:
        return {}
    gradient = loop.gradient(tuple(needs), tuple([buffer in seeds for buffer in outputs]))
    if ticket is not None:
        loop.expected = loop.expected or gradient
    given = [seeds[buffer] for buffer in outputs if buffer in seeds]
    found = rolled_loop_gradient(0 if ticket is None else ticket, *operands, *given, loop=gradient)
    return dict(zip(gradient.wanted, found, strict=True))


class _Tangent:
    """The tangent program of a loop, with its operands for the tangents of some inputs."""

    def __init__(self, loop: RolledLoop, operands: Sequence[Array], tangents: Derivatives) -> None:
        inputs = loop.program.inputs
        self.loop, activity = loop.tangent(tuple([buffer in tangents for buffer in inputs]))
        self.shadows = activity.shadows
        self.operands = [*operands] + [
            tangents[b] if b in tangents else np.full(loop.layout_of[b].shape, discarded(b.dtype))
            for b in inputs
            if b in self.shadows
        ]

    def results(self, outputs: Sequence[Buffer]) -> list[Array | None]:
        found = _by_buffer(self.loop.program.outputs, rolled_loop(*self.operands, loop=self.loop))
        return [found[self.shadows[b]] + 0.0 if b in self.shadows else None for b in outputs]

    def moved(self, seeds: Derivatives) -> Derivatives:
        """Seeds of the loop's outputs, as those of their tangents."""
        return {self.shadows[buffer]: g for buffer, g in seeds.items() if buffer in self.shadows}


@joint_rule(rolled_loop)
def loop_rule(
    g: Any, operands: Sequence[Array], out: Any, needs: Any, used: Any, loop: RolledLoop
) -> list[Any]:
    if not loop.program.outputs:
        return [None] * len(operands)
    seeds = _by_buffer(loop.program.outputs, list(map(_marked, g, used)))
    found = _gradients(loop, out[-1], operands, needs[1:], seeds)
    return [None, *[_masked(found.get(buffer)) for buffer in loop.program.inputs]]


def _marked(g: Array | None, mask: Array | None) -> Array | None:
    """A gradient with its mask in the sign of its zeros. See Note [Discarded derivatives]."""
    if g is None or mask is None:
        return g if g is None else g + 0.0
    return np.where(mask, g + 0.0, discarded(g.dtype))


def _unmasked(tangents: Sequence[Array | None]) -> list[Array | None]:
    return [_marked(t, None) for t in tangents]


def _masked(g: Array | None) -> Masked | None:
    """The opposite of `_marked`."""
    return None if g is None else Masked(g + 0.0, (g != 0) | ~np.signbit(g.real), dirty=False)


@jvp_rule(rolled_loop)
def loop_tangent(t: Any, operands: Sequence[Array], loop: RolledLoop) -> tuple[Any, ...]:
    tangent = _Tangent(loop, operands, _by_buffer(loop.program.inputs, _unmasked(t[1:])))
    return *tangent.results(loop.program.outputs), None


def _parts(gradient: LoopGradient, values: Sequence[Any]) -> tuple[Sequence[Any], Derivatives]:
    """Of a gradient's operands or their tangents: those of the loop, and the seeds."""
    count, outputs = 2 + len(gradient.loop.inputs), gradient.loop.program.outputs
    return values[1:count], _by_buffer(list(compress(outputs, gradient.seeded)), values[count:])


@joint_rule(rolled_loop_gradient)
def gradient_rule(
    g: Any, operands: Sequence[Array], needs: Any, used: Any, loop: LoopGradient
) -> list[Any]:
    primal, (given, seeds) = loop.loop, _parts(loop, operands)
    direction = _by_buffer(
        loop.wanted, list(map(_marked, g if isinstance(g, tuple) else (g,), used))
    )
    tangent = _Tangent(primal, given, direction)
    found = _gradients(
        tangent.loop, None, tangent.operands, _parts(loop, needs)[0][1:], tangent.moved(seeds)
    )
    of_inputs = [_masked(found.get(buffer)) for buffer in primal.program.inputs]
    of_seeds = tangent.results(list(seeds)) if any(needs[-len(seeds) :]) else [None] * len(seeds)
    return [None, None, *of_inputs, *of_seeds]


@jvp_rule(rolled_loop_gradient)
def gradient_tangent(t: Any, operands: Sequence[Array], loop: LoopGradient) -> tuple[Any, ...]:
    primal, (given, seeds) = loop.loop, _parts(loop, operands)
    of_given, of_seeds = _parts(loop, t)
    tangent = _Tangent(primal, given, _by_buffer(primal.program.inputs, _unmasked(of_given[1:])))
    found = _gradients(
        tangent.loop, None, tangent.operands, loop.needs, of_seeds | tangent.moved(seeds)
    )
    return tuple([found.get(buffer) for buffer in loop.wanted])


def _is_long(loop: RolledLoop, size: int) -> bool:
    """Whether examples should run in a call each, because one alone may need checkpoints."""
    return 0 < size <= _MOST_CALLS and sum(n for _, n in frequencies(loop.program.body)) > BUDGET


def _batched(
    loop: RolledLoop, call: batching.Call, first: int, needs: Sequence[bool]
) -> tuple[RolledLoop, list[Array]]:
    """The loop for a whole batch, and its operands. The call's own begin at `first`."""
    inputs, outputs = loop.program.inputs, loop.program.outputs
    count, *given = [_each(call, k) for k in range(first, first + 1 + len(inputs))]
    differs = zip(inputs, call.mapped[first + 1 :], needs, strict=False)
    mapped = tuple([is_mapped or need or buffer in outputs for buffer, is_mapped, need in differs])
    choices = zip(mapped, given, call.inputs[first + 1 :], strict=False)
    operands = [each if is_mapped else shared for is_mapped, each, shared in choices]
    return loop.batched(mapped, call.size), [call.size, *operands, count]


def _each(call: batching.Call, position: int) -> Array:
    """An operand for each example, even if they all share it."""
    x = call.inputs[position]
    return x if call.mapped[position] else np.broadcast_to(x, (call.size, *np.shape(x)))


@batching.batches("rolled_loop")
def loop_batch(call: batching.Call, loop: RolledLoop) -> tuple[Array, ...]:
    if _is_long(loop, call.size):
        return batching.loop(call, loop=loop)  # type: ignore[no-any-return]
    whole, operands = _batched(loop, call, 0, [False] * len(loop.inputs))
    *results, ticket = rolled_loop(*operands, loop=whole)
    return *results, np.broadcast_to(ticket, call.size)


@batching.batches("rolled_loop_gradient")
def gradient_batch(call: batching.Call, loop: LoopGradient) -> tuple[Array, ...]:
    if _is_long(loop.loop, call.size):
        return batching.loop(call, loop=loop)  # type: ignore[no-any-return]
    whole, operands = _batched(loop.loop, call, 1, loop.needs)
    seeds = [_each(call, k) for k in range(2 + len(loop.needs), len(call.inputs))]
    ticket = call.inputs[0][0] if call.mapped[0] and call.size else None
    seeded = list(compress(whole.program.outputs, loop.seeded))
    found = _gradients(whole, ticket, operands, loop.needs, _by_buffer(seeded, seeds))
    return tuple(found.values())
