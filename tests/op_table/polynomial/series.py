"""`numpy.polynomial`. One row serves all the bases, since one function does."""

import numpy.polynomial

import tape.ops.polynomial.series  # noqa: F401 (registers these functions)
from tape.core.containers import nest
from tape.interop.mirror import adapt
from tests.op_table.polynomial.polynomials import coefficients, data, spread_out, two_polynomials
from tests.op_table.rows import POSITIVE, Input, Row, args

MODULES = {
    "poly": numpy.polynomial.polynomial,
    "cheb": numpy.polynomial.chebyshev,
    "leg": numpy.polynomial.legendre,
    "herm": numpy.polynomial.hermite,
    "herme": numpy.polynomial.hermite_e,
    "lag": numpy.polynomial.laguerre,
}


def any_of(functions, draw, name, complex=True, narrow=False):
    """`narrow` is for what NumPy widens to double in some bases, and tape never does."""

    def call(which, /, *arguments, **options):
        return adapt(functions[which])(*arguments, **options)

    def draw_call(pick):
        drawn = draw(pick)
        return args(pick.int(0, len(functions) - 1), *drawn.args, **drawn.kwargs)

    def reference(which, /, *arguments, **options):
        result = functions[which](*arguments, **options)
        return nest.map_leaves(lambda c: c.astype(arguments[0].dtype), result) if narrow else result

    return Row(call, draw_call, complex, tuple(functions), name, reference, same_layout=False)


def in_each_basis(pattern, draw, **options):
    names = {pattern.replace("*", prefix): module for prefix, module in MODULES.items()}
    functions = [getattr(module, name) for name, module in names.items() if name != "poly2poly"]
    return any_of(functions, draw, f"series {pattern}", **options)


def one_series(pick):
    return args(coefficients(pick))


def values(pick):
    x = Input(pick.shape(0, 2))
    return pick.choice(
        args(x, Input(pick.shape(1, 2, min_side=1))), args(x, Input((3, *x.shape)), False)
    )


def in_dimensions(n, last):
    return lambda pick: args(*[Input(pick.shape(0, 2, 1, 2))] * n, last(pick))


def table(n):
    return in_dimensions(n, lambda pick: Input(pick.shape(n, n, 1, 3)))


def degrees(n):
    return in_dimensions(n, lambda pick: [pick.int(0, 2) for _ in range(n)])


def derivative(pick):
    shape = pick.shape(1, 2, min_side=1)
    return args(Input(shape), pick.int(0, 2), Input((), *POSITIVE), pick.axis(shape))


def integral(pick):
    shape = pick.shape(1, 2, min_side=1)
    k = pick.choice([], Input(()), [Input(()), 1])
    return args(Input(shape), 2, k, Input(()), Input((), *POSITIVE), pick.axis(shape))


def fit(pick):
    x, y, w = data(pick)
    return args(x, y, pick.choice(0, 1, [2, 0]), full=pick.bool(), w=w)


UTILITIES = numpy.polynomial.polyutils

ROWS = [
    in_each_basis("*val", values),
    *(in_each_basis(f"*{kind}{n}d", table(n)) for kind in ("val", "grid") for n in (2, 3)),
    in_each_basis("*vander", lambda pick: args(Input(pick.shape(0, 2)), pick.int(0, 4))),
    *(in_each_basis(f"*vander{n}d", degrees(n)) for n in (2, 3)),
    *(in_each_basis(name, two_polynomials) for name in ("*add", "*sub")),
    *(in_each_basis(name, two_polynomials, narrow=True) for name in ("*mul", "*div")),
    in_each_basis("*mulx", one_series),
    *(in_each_basis(name, one_series, narrow=True) for name in ("*2poly", "poly2*", "*fromroots")),
    in_each_basis("*pow", lambda pick: args(coefficients(pick), pick.int(0, 3)), narrow=True),
    in_each_basis("*line", lambda pick: args(Input(()), Input(()))),
    in_each_basis("*der", derivative),
    in_each_basis("*int", integral),
    in_each_basis("*roots", lambda pick: args(Input((3,), -0.1, 0.1, lambda c: c + [-2, 1, 1]))),
    in_each_basis("*fit", fit, complex=False),
    any_of([MODULES["poly"].polyvalfromroots], values, "polyvalfromroots"),
    any_of([UTILITIES.getdomain, UTILITIES.trimcoef], one_series, "polyutils"),
    any_of([UTILITIES.as_series], lambda pick: args(two_polynomials(pick).args), "as_series"),
    any_of(
        [UTILITIES.mapdomain], lambda pick: args(Input((3,)), spread_out(2), [0, 1]), "mapdomain"
    ),
]
