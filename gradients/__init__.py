"""Derivative rules, in files that mirror `ops/`. `registry` says how to write one."""

# Importing a module registers its rules.
# ruff: noqa: F401

from tape.gradients import arrays, devices, implicit, values
from tape.gradients.linalg import (
    determinants,
    einsum,
    factors,
    least_squares,
    matrices,
    products,
    spectral,
)
from tape.gradients.manipulation import indexing, joining, repetition, shape, windows
from tape.gradients.math import elementwise, mathematical, reductions, stable
from tape.gradients.polynomial import bases
from tape.gradients.signal import fft, signals
from tape.gradients.statistics import histograms
from tape.ops.protocols.ufuncs import EXTENSIONS

EXTENSIONS["scipy.special"] = f"{__name__}.special"
