"""The C that is the same on the host and in CUDA: above all, each op on single elements.

Its types are in `numbers.h`, and its helpers in `arithmetic.h` and each target's `elements.h`.
"""

from collections.abc import Callable, Sequence

from tape.backends import Shape
from tape.backends.native.toolchain import text_of
from tape.compiler.ir.nodes import Box

_REAL, _WHOLE, _NUMBERS = "biuf", "biu", "iufc"

LIBM = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p cbrt hypot erf erfc".split()},
    **{name: name for name in "sin cos tan sinh cosh tanh".split()},
    **{f"arc{name}": f"a{name}" for name in "sin cos tan sinh cosh tanh tan2".split()},
    "power": "pow",
    "gammaln": "lgamma",
    "fmod": "fmod",
}
"""Functions from the C library, by the name of their op.

Their vector and scalar forms may round differently, so no pass ever computes one twice.
"""

_INSTRUCTIONS = {name: name for name in "sqrt floor ceil trunc rint fabs copysign".split()}

_TESTS = {
    "equal": {_REAL + "c": "{0} == {1}"},
    "not_equal": {_REAL + "c": "{0} != {1}"},
    "less": {_REAL: "{0} < {1}"},
    "less_equal": {_REAL: "{0} <= {1}"},
    "greater": {_REAL: "{0} > {1}"},
    "greater_equal": {_REAL: "{0} >= {1}"},
    "isnan": {_REAL + "c": "{0} != {0}"},
    "isinf": {"f": "fabs{f}({0}) == INFINITY"},
    "isfinite": {"f": "fabs{f}({0}) < INFINITY"},
    "signbit": {"f": "copysign{f}(({T})1, {0}) < 0"},
}

_TEMPLATES: dict[str, dict[str, str]] = {
    **_TESTS,
    **{op: {"f": name + "{f}({all})"} for op, name in (LIBM | _INSTRUCTIONS).items()},
    **{name: {"f": "bounded_{T}(" + name + "{f}({0}))"} for name in ("sin", "cos")},
    "copy": {_REAL + "cV": "{0}"},
    "cast": {_REAL + "cV": "{0}"},
    "where": {_REAL + "c": "{0} ? {1} : {2}"},
    "add": {_NUMBERS: "{0} + {1}", "b": "{0} | {1}"},
    "subtract": {_NUMBERS: "{0} - {1}"},
    "multiply": {"iuf": "{0} * {1}", "b": "{0} & {1}", "c": "multiply_{T}({all})"},
    "divide": {"f": "{0} / {1}", "c": "divide_{T}({all})"},
    "negative": {_NUMBERS: "-{0}"},
    "absolute": {"f": "fabs{f}({0})", "i": "{0} < 0 ? -{0} : {0}", "bu": "{0}"},
    "sign": {"iuf": "{0} > 0 ? ({T})1 : {0} < 0 ? ({T})-1 : {0} == 0 ? ({T})0 : {0}"},
    "maximum": {
        "f": "({0} >= {1}) | ({0} != {0}) ? {0} : {1}",
        "iu": "{0} > {1} ? {0} : {1}",
        "b": "{0} | {1}",
    },
    "minimum": {
        "f": "({0} <= {1}) | ({0} != {0}) ? {0} : {1}",
        "iu": "{0} < {1} ? {0} : {1}",
        "b": "{0} & {1}",
    },
    "fmax": {"f": "({0} >= {1}) | ({1} != {1}) ? {0} : {1}"},
    "fmin": {"f": "({0} <= {1}) | ({1} != {1}) ? {0} : {1}"},
    "remainder": {"f": "remainder_{T}({all})", "i": "remainder_i8({all})"},
    "floor_divide": {"f": "floor_divide_{T}({all})", "i": "floor_divide_i8({all})"},
    "bitwise_and": {_WHOLE: "{0} & {1}"},
    "bitwise_or": {_WHOLE: "{0} | {1}"},
    "bitwise_xor": {_WHOLE: "{0} ^ {1}"},
    "invert": {"b": "!{0}", "iu": "~{0}"},
    "complex": {"f": "complex_{T}({all})"},
    "real": {"c": "real_{T}({0})"},
    "imag": {"c": "imag_{T}({0})"},
}
_BY_KIND = {
    (op, kind): template
    for op, templates in _TEMPLATES.items()
    for kinds, template in templates.items()
    for kind in kinds
}

COSTLY = frozenset({*LIBM, "remainder", "floor_divide", "take"})
COMPLEX_OF = {"f4": "c8", "f8": "c16"}
PART_OF = {"c8": "f4", "c16": "f8"}


def exists(op: str, dtype: str) -> bool:
    """Whether `op` takes operands of this dtype."""
    return (op, dtype[0]) in _BY_KIND


def result_dtype(op: str, dtype: str) -> str:
    if op in _TESTS:
        return "b1"
    if op == "complex":
        return COMPLEX_OF[dtype]
    return PART_OF[dtype] if op in ("real", "imag") else dtype


def expression(op: str, dtype: str, operands: Sequence[str]) -> str:
    """`op` on some variables, of which the last has this dtype."""
    suffix = "f" * (dtype == "f4")
    return _BY_KIND[op, dtype[0]].format(*operands, all=", ".join(operands), T=dtype, f=suffix)


def c_type(dtype: str) -> str:
    """The C type in memory. A bool is a byte, since NumPy takes any nonzero byte for true."""
    return "u1" if dtype == "b1" else dtype


def identity(op: str, dtype: str) -> str:
    if op in ("add", "multiply"):
        return "0" if op == "add" else "1"
    if dtype[0] == "f":
        return "-INFINITY" if op == "maximum" else "INFINITY"
    bits = 1 if dtype == "b1" else 8 * int(dtype[1:]) - (dtype[0] == "i")
    highest = f"{2**bits - 1}ull"
    return highest if op == "minimum" else f"~{highest}" if dtype[0] == "i" else "0"


def in_box(box: Box, domain: Shape, n: Callable[[int], str] = str) -> str:
    """Whether the present point of a loop is in a box. `n` writes a number."""
    tests = []
    for axis, (start, stop) in enumerate(box):
        tests += [f"i{axis}_ >= {n(start)}"] * (start > 0)
        tests += [f"i{axis}_ < {n(stop)}"] * (stop < domain[axis])
    return f"({' && '.join(tests) or 1})"


def headers(*paths: str) -> str:
    """The text of some C files of this package."""
    return text_of(*paths, package="tape.compiler")
