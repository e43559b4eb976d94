from tape.backends import Array
from tape.gradients.registry import joint_rule
from tape.ops.linalg import least_squares as ops
from tape.ops.linalg.matrices import adjoint
from tape.ops.math.elementwise import conj


@joint_rule(ops.pseudo_inverse)
def pseudo_inverse(g: Array, a: Array, out: Array) -> tuple[Array, None]:
    """Golub and Pereyra (1973), grouped so that no product is larger than `a`."""
    a, x, xh, gh = conj(a), conj(out), out.mT, adjoint(g)
    beyond_columns = (gh - a @ (x @ gh)) @ (x @ xh)
    weights = x @ gh
    beyond_rows = weights - weights @ (x @ a)
    return xh @ (beyond_rows - g @ xh) + beyond_columns, None
