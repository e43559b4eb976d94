"""Fourier transforms of lengths with small factors. NumPy does the others better."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from tape.backends import Array
from tape.compiler.codegen.c.fourier import LONGEST, Fourier
from tape.compiler.codegen.c.routines import Matrices
from tape.compiler.ir.graph import Call
from tape.compiler.ir.nodes import ROUTINE, Node, code_of, strides_of
from tape.compiler.passes.lowering.builder import Unsupported
from tape.compiler.passes.lowering.elementwise import same
from tape.compiler.passes.lowering.state import State, lowers
from tape.compiler.passes.lowering.traversals import traversal_of

_SMOOTH = (2 * 3 * 5 * 7) ** LONGEST.bit_length()
"""A length up to `LONGEST` divides this if it has no prime factor above 7."""


@lru_cache(maxsize=64)
def _roots_of_unity(n: int) -> Array:
    """NumPy's transform of a shifted impulse has them more exactly than `exp` does."""
    return np.fft.fft(np.eye(1, n, 1)[0])


def _scale(name: str, n: int, norm: str | None) -> float:
    if norm == "ortho":
        return 1 / math.sqrt(n)
    return 1 / n if name.startswith("i") != (norm == "forward") else 1.0


@lowers("fft", "ifft", "rfft", "irfft")
def fourier(state: State, call: Call) -> None:
    (x,), (number,), n, axis = call.operands, call.results, call.attrs["n"], call.attrs["axis"]
    result, given = state.layouts[number], x[2].shape[axis]
    traversal, real = traversal_of(result), np.finfo(result.dtype).dtype
    fits = given and axis in traversal.axes and n <= LONGEST and not _SMOOTH % n
    if not fits or real.char not in "fd" or state.graph.device:  # routines are the host's
        raise Unsupported
    k = traversal.axes.index(axis)
    outer, inner = math.prod(traversal.domain[:k]), math.prod(traversal.domain[k + 1 :])
    shapes = (outer, given, inner), (outer, result.shape[axis], inner)
    scale = _scale(call.name, n, call.attrs["norm"])
    lines = [Matrices(shape, strides_of(shape)) for shape in shapes]
    routine = Fourier(code_of(real), call.name, n, scale, *lines)

    dtype = real if call.name == "rfft" else np.result_type(real, 1j)
    single = [a for a in range(len(result.shape)) if a not in traversal.axes]
    ordered = state.new(dtype, x[2].shape, (*single, *traversal.axes))
    state.define(ordered[0], same, [x], [code_of(dtype)])
    roots = state.constant(_roots_of_unity(n))
    operands = tuple([state.buffers[place[0]].dense() for place in (ordered, roots)])
    node = Node(ROUTINE, call.name, traversal.dtype, result.size, operands, attr=routine)
    state.hold(number, state.builder.add_unique(node))
