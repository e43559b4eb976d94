"""Few primitives, and the NumPy functions that are composed from them. A folder to a topic."""

# Importing a module registers its functions.
# ruff: noqa: F401

import numpy as _np

# What plugs into the core: see `tape.core.table`.
from tape.core.checks import cusps, decisions, exits, interrupts, sharing, unrecorded
from tape.core.fast import walk
from tape.core.modes import placement
from tape.core.mutation import snapshots, storage

# isort: split
from tape.ops import arrays, batching, creation, devices, implicit, values
from tape.ops.linalg import (
    determinants,
    einsum,
    factors,
    least_squares,
    matrices,
    norms,
    products,
    spectral,
)
from tape.ops.manipulation import (
    indexing,
    joining,
    padding,
    repetition,
    selection,
    sets,
    shape,
    sorting,
    windows,
    writing,
)
from tape.ops.math import (
    calculus,
    elementwise,
    mathematical,
    nan_reductions,
    ranges,
    reductions,
    scans,
    stable,
)
from tape.ops.polynomial import bases, polynomials
from tape.ops.protocols import (
    callbacks,
    exporting,
    flat,
    gufuncs,
    memory,
    methods,
    nondifferentiable,
    ufuncs,
)
from tape.ops.signal import fft, signals
from tape.ops.statistics import averages, histograms, quantiles

# isort: split
from tape.ops.protocols import type_tests  # It wraps members that the others install.

if "in1d" in vars(_np):
    from tape.ops.protocols import deprecated
