import numpy as np

from tests.op_table.rows import POSITIVE, Input, Row, args


def coefficients(pick):
    """Away from zero, so that either end may be divided by."""
    return Input((pick.int(1, 4),), 0.8, 2)


def two_polynomials(pick):
    return args(coefficients(pick), coefficients(pick))


def spread_out(n, real=False):
    """Points that are well apart."""
    return Input((n,), -0.1, 0.1, shaped=lambda x: x + np.linspace(-1, 1, n), real=real)


def data(pick):
    """The x, y and weights of a fit."""
    y = Input(pick.choice((6,), (6, 2)))
    return spread_out(6, real=True), y, pick.choice(None, Input((6,), *POSITIVE, real=True))


def polyfit(pick):
    x, y, w = data(pick)
    extra = pick.choice({}, {"full": True}, {"cov": True}, {"cov": "unscaled"})
    return args(x, y, pick.int(0, 2), w=w, **extra)


def polydiv(u, v):
    """In single precision NumPy leaves rounding errors in front of the remainder."""
    quotient, remainder = np.polydiv(u, v)
    return quotient, remainder[-max(len(v) - 1, 1) :]


ROWS = [
    Row(np.polyval, lambda pick: args(coefficients(pick), Input(pick.shape())), complex=True),
    Row(
        np.vander,
        lambda pick: args(Input(pick.shape(1, 1)), pick.choice(None, 0, 1, 3), pick.bool()),
        complex=True,
    ),
    *(Row(f, two_polynomials, complex=True) for f in (np.polyadd, np.polysub, np.polymul)),
    Row(np.polydiv, two_polynomials, complex=True, reference=polydiv),
    Row(np.polyder, lambda pick: args(coefficients(pick), pick.int(1, 3)), complex=True),
    Row(
        np.polyint,
        lambda pick: args(coefficients(pick), 2, pick.choice(None, Input(()), Input((2,)))),
        complex=True,
    ),
    Row(np.poly, lambda pick: args(coefficients(pick)), complex=True),
    Row(
        np.poly,
        lambda pick: args(Input((3, 3), -0.3, 0.3, shaped=lambda a: a + np.diag([-2, 0, 2]))),
        name="poly of a matrix",
    ),
    Row(
        lambda r: np.sort(np.roots(2 * np.poly(r))),
        lambda pick: args(spread_out(pick.int(1, 4))),
        complex=True,
        covers=(np.roots,),
    ),
    Row(np.polyfit, polyfit, same_layout=False),
]
