"""Derivative rules, in files that mirror `ops/`. `registry` says how to write one."""

from tape.gradients import (  # noqa: F401 (each registers its rules)
    arrays,
    elementwise,
    histograms,
    indexing,
    joining,
    linalg,
    mathematical,
    products,
    reductions,
    repetition,
    shape,
    signals,
    stable,
    values,
    windows,
)
