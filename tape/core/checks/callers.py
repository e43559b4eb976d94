"""The places where Python, NumPy and SciPy offer no hook, so only the caller tells what is meant.

SciPy's sparse matrices have no protocol for foreign operands. Their operators give way only to one
that is no number and that converts to an array of a single object, so a Tensor tells them just
that. Should SciPy's internals change, the conversion of a tracked Tensor raises as any other does.
"""

import dis
import functools
import sys
from types import CodeType, FrameType

import numpy as np

_ON_THE_WAY = ("scipy.sparse._", "numpy._core.numeric", "abc")
_OPERATORS = frozenset({"__matmul__", "__mul__", "__truediv__"})
_WHILE_PLOTTING = ("tape.", "numpy.", "matplotlib", "mpl_toolkits.", "contextlib", "copy")
DRAWING = tuple(
    f"matplotlib.{name}"
    for name in "artist axes axis collections figure image lines patches pyplot text".split()
) + ("mpl_toolkits.mplot3d",)


def asked_by_sparse_operator() -> bool:
    """Whether the function that calls this was called for an operator of a sparse matrix."""
    return is_sparse_operator(sys._getframe(1).f_back)


def is_sparse_operator(frame: FrameType | None) -> bool:
    """Whether `frame` is an operator of a sparse matrix, or one of the helpers that it calls."""
    while frame and (module := frame.f_globals.get("__name__", "")).startswith(_ON_THE_WAY):
        if frame.f_code.co_name in _OPERATORS:
            return bool(module.startswith("scipy"))
        frame = frame.f_back
    return False


def calling_module() -> str:
    """The name of the module whose code called the function that calls this."""
    frame = sys._getframe(1).f_back
    return str(frame.f_globals.get("__name__", "")) if frame else ""


def asked_by_name(builtins: tuple[str, ...] = ("hasattr", "getattr")) -> bool:
    """Whether code outside tape reached the calling method through one of these builtins."""
    frame = sys._getframe(1).f_back
    if frame is None or str(frame.f_globals.get("__name__", "")).startswith("tape."):
        return False
    return frame.f_lasti in _lookups_by_name(frame.f_code, builtins)


@functools.lru_cache(maxsize=1024)
def _lookups_by_name(code: CodeType, builtins: tuple[str, ...]) -> frozenset[int]:
    """The offsets of the instructions that call one of these builtins.

    A call starts at the same place in the source as the name of the function that it calls. One
    that also ends there is the rewriter's, which looks that function up.
    """
    offsets, names = set(), {}
    for step in dis.get_instructions(code):
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in builtins:
            names[start] = step.positions
        elif step.opname in ("PRECALL", "CALL") and start in names:
            if step.positions == names[start]:
                continue
            offsets.add(step.offset)
            if step.opname == "CALL":
                del names[start]
    return frozenset(offsets)


def asked_by_percent_format() -> bool:
    """Whether the function that calls this was called for `text % values`.

    No other `%` asks for a float: that of a number or an array gives way to a Tensor.
    """
    frame = sys._getframe(1).f_back
    return frame is not None and frame.f_lasti in _percent_signs(frame.f_code)


@functools.lru_cache(maxsize=1024)
def _percent_signs(code: CodeType) -> frozenset[int]:
    steps = dis.get_instructions(code)
    return frozenset(
        s.offset for s in steps if s.opname == "BINARY_OP" and s.argrepr in ("%", "%=")
    )


def asked_by_plot() -> bool:
    """Whether matplotlib is drawing, and not computing a spectrum or a geometry for its caller."""
    frame, draws = sys._getframe(1).f_back, False
    while frame and (module := str(frame.f_globals.get("__name__"))).startswith(_WHILE_PLOTTING):
        if module == "matplotlib.mlab":
            return False
        draws = draws or module.startswith(DRAWING)
        frame = frame.f_back
    return draws


def asked_by_poly1d() -> bool:
    """Whether the nearest caller outside tape is `numpy.poly1d`, about to drop leading zeros."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tape."):
        frame = frame.f_back
    return frame.f_code is np.poly1d.__init__.__code__


def is_in_compiled_code(frame: FrameType) -> bool:
    """Whether a type test comes from an extension that `frame` has called, which has no frame."""
    code, offset = frame.f_code, frame.f_lasti
    instruction = dis.opname[code.co_code[offset]]
    calls = instruction.startswith(("BINARY_OP", "COMPARE_OP", "CALL", "PRECALL"))
    return calls and offset not in _lookups_by_name(code, ("isinstance", "_abc_instancecheck"))
