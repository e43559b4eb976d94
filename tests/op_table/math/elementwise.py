import operator

import numpy as np

from tape.ops.math.elementwise import complex_, keep, share
from tests.op_table.rows import ANY, POSITIVE, UNIT, Input, Row, args, elementwise

HOLOMORPHIC = {
    (ANY,): "negative positive square exp expm1 sin cos sinh cosh tanh conjugate absolute sign "
    "exp2 arcsinh sinc angle nan_to_num real_if_close",
    (POSITIVE,): "reciprocal sqrt log log1p log2 log10",
    (UNIT,): "tan arcsin arccos arctan arctanh",
    ((1.2, 4.0),): "arccosh",
    (ANY, ANY): "add subtract multiply equal not_equal",
    (ANY, POSITIVE): "divide",
    (POSITIVE, ANY): "power float_power",
}
REAL = {
    (ANY,): "floor ceil trunc rint spacing isfinite isinf isnan signbit logical_not "
    "fabs deg2rad radians rad2deg degrees modf frexp fix i0",
    (POSITIVE,): "cbrt",
    (ANY, ANY): "maximum minimum less less_equal greater greater_equal "
    "logical_and logical_or logical_xor "
    "fmax fmin hypot arctan2 logaddexp logaddexp2 copysign heaviside nextafter",
    (ANY, POSITIVE): "remainder floor_divide fmod divmod",
}


def masked(pick):
    shape = pick.shape()
    mask, x, y = (pick.broadcastable(shape) for _ in range(3))
    return args(pick.mask(mask), Input(x), pick.choice(Input(y), 1.5))


def with_number(pick):
    x, number = Input(pick.shape(), *POSITIVE), pick.choice(2, 0.5, 3, -1, 1, 1.5)
    return pick.choice(args(x, number), args(number + 2, x))


def on_integers(ufunc):
    return lambda *xs: ufunc(*((x * 2).astype(int) for x in xs))


def bounds(pick):
    shape = pick.shape()
    low, high = Input(pick.broadcastable(shape), -2, 0), Input(pick.broadcastable(shape), 0, 2)
    return args(Input(shape), pick.choice(low, -0.5, None), pick.choice(high, 0.5))


def with_options(x, y, mask, dtype):
    out = (x + y) * 2
    return np.multiply(x, y, out=out[...], where=mask), np.add(x, y, dtype=dtype)


def options(pick):
    shape = pick.shape()
    mask = pick.mask(pick.broadcastable(shape))
    return args(Input(shape), Input(pick.broadcastable(shape)), mask, complex)


def exponents(pick):
    shape = pick.shape()
    return args(Input(shape), pick.choice(pick.ints(pick.broadcastable(shape), -4, 4), 3))


def with_holes(x, nan, copy):
    x = x * np.ones((4, *x.shape)) + np.reshape([0, np.nan, np.inf, -np.inf], (4, *[1] * x.ndim))
    return np.nan_to_num(x, copy, nan, posinf=7.0, neginf=-3), np.isfinite(x)


def phases(pick):
    shape = pick.shape(1)
    period = pick.choice({}, {"period": 2.5}, {"period": Input((), 2, 3)}, {"discont": 5})
    return args(Input(shape, -9, 9), axis=pick.axis(shape), **period)


ROWS = [
    *(
        Row(getattr(np, name), elementwise(*domains), complex=table is HOLOMORPHIC)
        for table in (HOLOMORPHIC, REAL)
        for domains, names in table.items()
        for name in names.split()
    ),
    *(
        Row(on_integers(f), elementwise(*[POSITIVE] * f.nin), covers=(f,))
        for f in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.bitwise_count)
        + (np.left_shift, np.right_shift, np.gcd, np.lcm)
    ),
    *(
        Row(getattr(operator, name), with_number, complex=True, name=f"operator.{name}")
        for name in ("add", "sub", "mul", "truediv", "pow")
    ),
    *(
        Row(getattr(np.emath, name), elementwise(*domains), complex=True, name=f"emath.{name}")
        for domains, names in {
            (ANY,): "sqrt log log2 log10 arcsin arccos arctanh",
            (ANY, ANY): "logn power",
        }.items()
        for name in names.split()
    ),
    Row(np.ldexp, exponents),
    Row(np.unwrap, phases),
    Row(lambda z: np.angle(z, deg=True), elementwise(ANY), complex=True, name="angle in degrees"),
    Row(
        with_holes,
        lambda pick: args(Input(pick.shape()), pick.choice(0.5, Input(())), pick.bool()),
        name="nan_to_num of holes",
        same_layout=False,
    ),
    Row(
        np._core.umath.clip,
        elementwise(ANY, (-2.0, 0.0), (0.0, 2.0)),
        name="clip ufunc",
        same_layout=False,
    ),
    Row(np.real, elementwise(ANY), complex=True),
    Row(np.imag, elementwise(ANY), complex=True),
    Row(np.where, masked, complex=True),
    Row(np.clip, bounds),
    Row(with_options, options, complex=True, name="ufunc options", same_layout=False),
    Row(np.multiply.outer, elementwise(ANY, ANY), name="ufunc.outer", same_layout=False),
    Row(complex_, elementwise(ANY, ANY), name="complex"),
    Row(lambda mask, x, _: keep(x, mask), masked, name="keep"),
    Row(lambda mask, x, _: share(x, mask | True, mask), masked, name="share"),
]

# Its second argument counts only where the first is zero.
ROWS.append(Row(lambda y: np.heaviside(0, y), elementwise(ANY), name="heaviside_at_zero"))
