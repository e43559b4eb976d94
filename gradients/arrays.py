from tape.backends import Array
from tape.core.vspace import identity
from tape.gradients.registry import rule
from tape.ops import arrays as ops

for _op in (ops.copy, ops.lay_out, ops.astype):
    rule(_op)(identity)


@rule(ops.stack)
def stack(g: Array, position: int, axis: int) -> Array:
    return g[(*[slice(None)] * axis, position) if axis else position]
