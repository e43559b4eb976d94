"""Public functions whose machinery loads on first use, which keeps `import tape` light."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from tape._extras import require
from tape.errors import TapeError, describe
from tape.transforms.pickling import transform

if TYPE_CHECKING:
    from tape.compiler.export.loading import LoadedFunction
    from tape.compiler.function import Function


def function(f: Callable[..., Any]) -> Function:
    """`f`, traced once for each signature and then run as fused native code.

    A signature is the arguments' nests, shapes, dtypes and devices, and the values of ints, bools
    and strings. Each call also checks the globals, cells and attributes that the trace read, and
    the branches that it took, so it gives what `f` would give now. The result's `explain(*args)`
    says how a call is run.
    """
    from tape.compiler.function import Function

    if not callable(f):
        raise TapeError(f"tape.function takes a function, but got {describe(f)}.")
    return f if isinstance(f, Function) else Function(f)


def load_function(folder: str | os.PathLike[str]) -> LoadedFunction:
    """The function that `export` wrote to a folder. It does not need the Python that it came from.

    Its calls check their arguments against the exported signature, and have no derivatives.
    Loading compiles and runs the folder's code, so, as with `pickle`, load only what you trust.
    """
    from tape.compiler.export.loading import load

    return load(folder)


@transform
def to_torch(f: Callable[..., Any]) -> Callable[..., Any]:
    """The NumPy function `f`, as a function of PyTorch tensors.

    It works in PyTorch's autograd to any order, in forward mode, and under `torch.func`. Arguments
    and results may be nests. Each derivative runs `f` again, and is compiled if `f` is a
    `tape.function`.
    """
    require("torch", "torch")
    from tape.interop.bridges.torch import to_torch

    return to_torch(f)


@transform
def to_jax(f: Callable[..., Any]) -> Callable[..., Any]:
    """The NumPy function `f`, as a function of JAX arrays.

    It works under `jax.grad`, `jvp`, `vmap` and `jit`, to any order. Arguments and results may be
    nests. Each derivative runs `f` again, and is compiled if `f` is a `tape.function`. Under `jit`,
    `f` is first called once on made-up values, for the shapes of its results.
    """
    require("jax", "jax")
    from tape.interop.bridges.jax import to_jax

    return to_jax(f)


def rolled_steps(step: Callable[..., Any], state: Any, n: int, slots: int) -> tuple[int, Any]:
    """The compiler's part of `iterate`."""
    from tape.compiler import iteration

    return iteration.rolled_steps(step, state, n, slots)


def detect_anomalies() -> AbstractContextManager[None]:
    """Raise at the first op in the block that makes a NaN or an infinity, forward or backward.

    The error gives the op, your line, and the range of each input. Put both the recording and the
    gradient in the block. Ops are several times slower there, and `tape.function` does not compile.
    """
    from tape.debug.anomalies import detecting

    return detecting()


def show_config() -> None:
    """Print the compiler, vector instructions, BLAS, threads, kernel cache and devices in use.

    If a fast path is off, this says why. It builds the C behind large ops, unless that is cached.
    """
    from tape.debug.config import report

    print(report())
