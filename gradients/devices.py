from tape.backends import Array, Kernel
from tape.gradients.registry import rule
from tape.ops import devices as ops


@rule(ops.transfer)
def transfer(g: Array, there: Kernel, back: Kernel) -> Array:
    return ops.transfer(g, there=back, back=there)
