from tape.backends import Array, Kernel
from tape.core.vspace import identity
from tape.gradients.registry import rule
from tape.ops import arrays as ops
from tape.ops import devices

for _op in (ops.copy, ops.lay_out, ops.astype):
    rule(_op)(identity)


@rule(ops.stack)
def stack(g: Array, position: int, axis: int) -> Array:
    return g[(*[slice(None)] * axis, position) if axis else position]


@rule(devices.transfer)
def transfer(g: Array, there: Kernel, back: Kernel) -> Array:
    return devices.transfer(g, there=back, back=there)
