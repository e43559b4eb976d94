"""The engine. docs/architecture.md is its map; the modules read best in this order.

tensor          an array with an identity
recording       who is recording, here and now
op              what an op and its rules are
operation       the one wrapper through which every op runs
placement       which device a value is on, and which operands move
gradient_tape   what was recorded, and when it may be forgotten
backward        the walk from targets to sources
vspace          all arithmetic on gradients
pending         the gradients that are still being summed
fusion          a rule on large arrays, and the sum that follows it, in one pass
storage         views, and the guard that lets writes happen in place
writes          a write as a recorded op
saved, journal  values kept for backward
forward         tangents, carried beside values
tangents        an op's tangent, from its kind
batched         a batch that passes for one value
symbols         an array with no values yet, for `function` to trace
callers         how a Tensor gets SciPy's sparse operators to give way
shortcuts       `operation` and `gradient_tape` in one step, for the commonest calls
plans           what shortcuts work out once for each shape and dtype
inspection      a look at each op as it runs, for debugging
stretch         a stretch of tape, traded for one entry that records it again
"""
