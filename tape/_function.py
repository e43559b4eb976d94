"""`function`. The compiler loads on first use, which keeps `import tape` light."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tape.errors import TapeError, describe

if TYPE_CHECKING:
    from tape.compiler.function import Function


def function(f: Callable[..., Any]) -> Function:
    """`f`, traced once for each signature and then run as fused native code.

    A signature is the arguments' nests, shapes and dtypes, and the values of ints, bools and
    strings. Python runs only while tracing, so what `f` closes over is frozen, except Variables.
    Branches on values stay right. The result's `explain(*args)` says how a call is run.
    """
    from tape.compiler.function import Function

    if not callable(f):
        raise TapeError(f"tape.function takes a function, but got {describe(f)}.")
    return f if isinstance(f, Function) else Function(f)
