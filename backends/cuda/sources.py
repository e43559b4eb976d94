"""Our own CUDA kernels. A literal is written `T(...)`, for the sake of half and complex types."""

from types import SimpleNamespace
from typing import Any

SOURCES = {
    "where": ("bool c, T x, T y", "T z", "z = c ? x : y"),
    "keep": ("T x, bool mask", "T z", "z = mask ? x : T(0)"),
    "share": ("T x, bool kept, bool ties", "T z", "z = !kept ? T(0) : ties ? T(x * T(0.5)) : x"),
    "flag_any": ("bool found", "raw int32 flag", "if (found) flag[0] = 1"),
    "flag_outside": (
        "int64 index, int64 extent",
        "raw int32 flag",
        "if (index < -extent || index >= extent) flag[0] = 1",
    ),
}
"""The inputs, the outputs and the body of each ElementwiseKernel."""


def build(cupy: Any) -> SimpleNamespace:
    """CuPy compiles each for a dtype when it is first called with that."""
    kernels = {name: cupy.ElementwiseKernel(*s, f"tape_{name}") for name, s in SOURCES.items()}
    kernels["dot_where"] = cupy.ReductionKernel(
        "T x, T y, bool counts",
        "T z",
        "counts ? T(x * y) : T(0)",
        "a + b",
        "z = a",
        "0",
        "tape_dot",
    )
    return SimpleNamespace(**kernels)
