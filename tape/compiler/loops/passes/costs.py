"""Rough costs, in cycles of a busy processor, by which passes choose between storing and
computing."""

from tape.backends import DType
from tape.compiler.loops.ir.statements import Value

_FREE = frozenset({"same", "stop", "within", "with_value"})
_CHEAP = frozenset(
    """
    add subtract multiply negative positive square absolute fabs sign maximum minimum fmax fmin
    equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit copysign
    bitwise_and bitwise_or bitwise_xor invert logical_and logical_or logical_not where keep share
    cast floor ceil trunc rint real imag conjugate complex is_kept load
    """.split()
)
_DIVISIONS = frozenset({"divide", "reciprocal", "sqrt", "remainder", "floor_divide"})


def cost_of(value: Value) -> float:
    if value.op in _FREE:
        return 0.0
    if value.op == "power" and value.args[1].op == "constant" and value.args[1].attr in range(9):
        return 1.0
    return 0.5 if value.op in _CHEAP else 3.0 if value.op in _DIVISIONS else 30.0


def cost_of_saving(dtype: DType) -> float:
    """To push a value, and to pop it after it has left the cache."""
    return 1.0 + 0.5 * dtype.itemsize
