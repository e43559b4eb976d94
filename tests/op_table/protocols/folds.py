import math

import numpy as np

from tests.op_table.rows import ANY, POSITIVE, Input, Row, args

REORDERABLE = "add multiply maximum minimum fmax fmin hypot logaddexp logaddexp2".split()
DOMAINS = {
    **dict.fromkeys([*REORDERABLE, "subtract", "arctan2", "copysign"], ANY),
    **dict.fromkeys(["divide", "fmod"], POSITIVE),
    "power": (0.7, 1.3),
}


SCALAR_FUNCTIONS = {np.power: math.pow, np.arctan2: math.atan2}
"""With AVX-512, NumPy's `reduce` of these ufuncs skips elements, so it cannot be the reference."""


def left_fold(ufunc):
    """`ufunc.reduce` with NumPy's shape, dtype and errors, but values from its definition."""

    def reduce(array, axis=0, dtype=None, out=None, **options):
        result = ufunc.reduce(array, axis, dtype, out, **options)
        if ufunc not in SCALAR_FUNCTIONS or result.dtype.kind != "f":
            return result
        one_by_one = np.frompyfunc(SCALAR_FUNCTIONS[ufunc], 2, 1)
        return np.asarray(one_by_one.reduce(array.astype(object), axis, **options), result.dtype)[
            ()
        ]

    return reduce


def reducing(name):
    def draw(pick):
        shape = pick.shape(1, min_side=1)
        axis = pick.axes(shape) if name in REORDERABLE else pick.axis(shape)
        seeded = {"initial": 1.25}
        masked = {**seeded, "where": pick.mask(pick.broadcastable(shape))}
        extra = pick.choice({}, seeded, masked)
        return args(Input(shape, *DOMAINS[name]), axis, keepdims=pick.bool(), **extra)

    return draw


def accumulating(name):
    def draw(pick):
        shape = pick.shape(1, 2, max_side=7)
        return args(Input(shape, *DOMAINS[name]), pick.axis(shape))

    return draw


def in_segments(name):
    def draw(pick):
        shape = pick.shape(1, 2, 1, 6)
        axis = pick.axis(shape)
        starts = pick.ints(4 - pick.int(0, 4), 0, shape[axis] - 1)
        return args(Input(shape, *DOMAINS[name]), starts, axis)

    return draw


def at(ufunc):
    def updated(a, key, *b):
        ufunc.at(a := a.copy(), key, *b)
        return a

    return updated


def scattering(domain, operands):
    def draw(pick):
        shape = pick.shape(1, 2, 1)
        rows = pick.ints(pick.shape(1, 2), -shape[0], shape[0] - 1)
        key = pick.choice(rows, (rows, ...), pick.mask(shape), slice(None, None, 2), 0)
        # NumPy 2.4 reads out of bounds if it has to broadcast a vector against a 2-d index.
        selected = pick.choice(np.empty(shape)[key].shape, ())
        return args(Input(shape, *domain), key, *[Input(selected, *domain)] * operands)

    return draw


def rows(name):
    ufunc = getattr(np, name)
    options = {"complex": name in ("add", "subtract", "multiply", "divide")}
    any_layout = {**options, "same_layout": False}
    reference = left_fold(ufunc)
    yield Row(
        ufunc.reduce, reducing(name), name=f"{name}.reduce", reference=reference, **any_layout
    )
    yield Row(ufunc.accumulate, accumulating(name), name=f"{name}.accumulate", **options)
    if name in ("add", "maximum", "hypot", "logaddexp", "divide"):
        yield Row(ufunc.reduceat, in_segments(name), name=f"{name}.reduceat", **any_layout)
    if name in ("subtract", "multiply", "minimum", "logaddexp", "divide", "power"):
        yield Row(at(ufunc), scattering(DOMAINS[name], 1), name=f"{name}.at", **options)


ROWS = [
    *(row for name in DOMAINS for row in rows(name)),
    *(Row(at(f), scattering(ANY, 0), name=f"{f.__name__}.at") for f in (np.sin, np.floor)),
]
