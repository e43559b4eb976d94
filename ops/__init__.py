"""Few primitives, and the NumPy functions that are composed from them. A file to a topic."""

from tape.ops import (  # noqa: F401 (each registers its functions)
    arrays,
    creation,
    elementwise,
    indexing,
    joining,
    linalg,
    mathematical,
    methods,
    nondifferentiable,
    padding,
    products,
    ranges,
    reductions,
    repetition,
    selection,
    shape,
    stable,
    ufuncs,
    windows,
    writing,
)
