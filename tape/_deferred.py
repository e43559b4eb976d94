"""Public functions whose machinery loads on first use, which keeps `import tape` light."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from tape.errors import TapeError, describe

if TYPE_CHECKING:
    from tape.compiler.function import Function


def function(f: Callable[..., Any]) -> Function:
    """`f`, traced once for each signature and then run as fused native code.

    A signature is the arguments' nests, shapes, dtypes and devices, and the values of ints, bools
    and strings. Python runs only while tracing, so what `f` closes over is frozen, except
    Variables. Branches on values stay right. The result's `explain(*args)` says how a call is run.
    """
    from tape.compiler.function import Function

    if not callable(f):
        raise TapeError(f"tape.function takes a function, but got {describe(f)}.")
    return f if isinstance(f, Function) else Function(f)


def detect_anomalies() -> AbstractContextManager[None]:
    """Raise at the first op in the block that makes a NaN or an infinity, forward or backward.

    The error gives the op, your line, and the range of each input. Put both the recording and the
    gradient in the block. Ops are several times slower there, and `tape.function` does not compile.
    """
    from tape._anomalies import detecting

    return detecting()
