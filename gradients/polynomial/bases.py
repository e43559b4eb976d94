from collections.abc import Sequence

import numpy as np

from tape.backends import Array
from tape.gradients.registry import jvp_rule, rule
from tape.ops.polynomial import bases as ops
from tape.ops.polynomial.bases import Basis

# From p(root) = 0: d root = -dp(root) / p'(root), which is not finite at a repeated root.


@rule(ops.series_roots)
def series_roots(g: Array, c: Array, out: Array, basis: Basis) -> Array:
    slope = c @ basis.slopes(out, len(c))
    unused = (slope == 0) & (g == 0)  # a repeated root that nothing reads spoils no other
    return basis.vander(out, len(c)) @ (-g / np.where(unused, 1, slope))


@jvp_rule(ops.series_roots)
def series_roots_jvp(tangents: Sequence[Array], c: Array, out: Array, basis: Basis) -> Array:
    return -(tangents[0] @ basis.vander(out, len(c))) / (c @ basis.slopes(out, len(c)))
