from tape.backends import Array
from tape.gradients.registry import rule
from tape.ops.linalg import products as ops

# The output has one axis fewer than the other operand exactly when this operand is a vector.


@rule(ops.matmul, wrt="x")
def matmul_x(g: Array, y: Array) -> Array:
    if y.ndim == 1:
        return g[..., None] * y
    if g.ndim < y.ndim:
        return y @ g if g.ndim == 1 else (y @ g[..., None])[..., 0]
    return g @ y.mT


@rule(ops.matmul, wrt="y")
def matmul_y(g: Array, x: Array) -> Array:
    if x.ndim == 1:
        return x[:, None] * g[..., None, :] if g.ndim else x * g
    if g.ndim < x.ndim:
        return g @ x if g.ndim == 1 else (g[..., None, :] @ x)[..., 0, :]
    return x.mT @ g
