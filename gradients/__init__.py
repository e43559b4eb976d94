"""Derivative rules, in files that mirror `ops/`. `registry` says how to write one."""

from tape.gradients import (  # noqa: F401 (each registers its rules)
    arrays,
    bases,
    determinants,
    devices,
    einsum,
    elementwise,
    factors,
    fft,
    histograms,
    implicit,
    indexing,
    joining,
    least_squares,
    linalg,
    mathematical,
    products,
    reductions,
    repetition,
    shape,
    signals,
    spectral,
    stable,
    values,
    windows,
)
from tape.ops.ufuncs import EXTENSIONS

EXTENSIONS["scipy.special"] = f"{__name__}.special"
