"""`vmap` of a rolled loop: a loop over the examples, with the original one inside it.

Each example takes its own branches and its own number of steps. The result is a program like any
other, so it has the same derivatives.
"""

from __future__ import annotations

from collections.abc import Collection

from tape.compiler.loops.ir.builder import Builder
from tape.compiler.loops.ir.copier import Inliner
from tape.compiler.loops.ir.statements import INDEX, Buffer, Callback, Program, reads, walk
from tape.compiler.loops.passes.simplify import simplified


def batched(program: Program, mapped: Collection[Buffer], size: int) -> Program:
    """`mapped` are the inputs that differ between examples, and include all the outputs.

    The new program has one more input at the end: the trip count of each example.
    """
    builder, span, counts = Builder(), Buffer(INDEX, 2), Buffer(INDEX, size)
    batches = {b: Buffer(b.dtype, size * b.size) for b in program.inputs if b in mapped}
    statements = walk(program.body.statements)
    called_back = {b for s in statements if type(s) is Callback for b in reads(s)}
    with builder.loop(builder.load(span, 0), builder.load(span, 1)) as example:
        example.low, example.high = 0, size - 1
        starts = {b: builder.affine((example, b.size)) for b in batches}
        own = {
            b: builder.buffer(b.dtype, (b.size,))
            for b in [program.span, *batches]
            if b is program.span or b in program.outputs or b in called_back
        }
        builder.store(own[program.span], 0, builder.integer(0))
        builder.store(own[program.span], 1, builder.load(counts, example))
        for b in filter(own.__contains__, batches):
            for k in builder.each(b.size):
                offset = builder.affine((starts[b], 1), (k, 1))
                builder.store(own[b], k, builder.load(batches[b], offset))
        shifts = {b: start for b, start in starts.items() if b not in own}
        Inliner(builder, batches | own, shifts).block(program.body)
        for b in program.outputs:
            for k in builder.each(b.size):
                offset = builder.affine((starts[b], 1), (k, 1))
                builder.store(batches[b], offset, builder.load(own[b], k))
    inputs = [*[batches.get(b, b) for b in program.inputs], counts]
    outputs = [batches[b] for b in program.outputs]
    return Program(simplified(builder.blocks[0], outputs), span, None, inputs, outputs)
