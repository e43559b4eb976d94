from tape.core.vspace import identity
from tape.gradients.registry import rule
from tape.ops import values as ops

rule(ops.with_value)(identity)
