import pickle
import types

import numpy as np
import pytest
import scipy.interpolate
from numpy.testing import assert_allclose

import tape
from tape.scipy import interpolate
from tests.scipy.calls import Table, lines

RNG = np.random.default_rng(1)
KNOTS = np.array([0.0, 0.4, 1.1, 1.5, 2.2, 2.6, 3.3])
TABLE = Table(
    ["interpolate"],
    {
        "x": KNOTS,
        "y": np.array([0.3, 1.0, 1.2, 0.2, -0.9, -1.1, 0.8]),
        "m": RNG.normal(size=(2, 7)),
        "z": RNG.normal(size=7) + 1j * RNG.normal(size=7),
        "q": np.array([[0.25, 3.1], [1.25, 1.9]]),
        "r": np.array([-0.3, 0.7, 2.45, 3.9]),
        "g": RNG.normal(size=(7, 7)),
        "p": RNG.uniform(0, 3, (12, 2)),
        "v": RNG.normal(size=12),
        "e": np.array(0.8),
    },
    {"T": np.r_[[-0.1] * 4, 1.0, 1.7, 2.1, [3.4] * 4], "loop": lambda y: y[[0, 1, 2, 3, 4, 5, 0]]},
)
CALLS = lines("""
    interp1d(x, y)(q)
    interp1d(X, Y)(e)
    interp1d(X[::-1], m, fill_value="extrapolate")(r)
    interp1d(x, m.T, "cubic", 0, bounds_error=False, fill_value=(e, y[:2]))(r)
    interp1d(X, M, "quadratic", bounds_error=False)(r)
    [interp1d(X, y, k, fill_value="extrapolate")(r) for k in "nearest previous next zero".split()]
    interp1d(x, z, "slinear")(q)
    CubicSpline(x, y)(r)
    CubicSpline(X, M, axis=1)(q, 1)
    CubicSpline(x, m, 1, ("natural", (1, y[:2])), False)(r)
    CubicSpline(X, z, bc_type=("not-a-knot", "clamped"))(q, 2)
    [(s := CubicSpline(x, loop(y), bc_type="periodic"))(r), s.integrate(-e, 9 * e)]
    [CubicSpline(X[:n], y[:n], bc_type=("not-a-knot", "natural"))(R) for n in (2, 3)]
    [CubicSpline(X[:n], y[:n])(R) for n in (2, 3, 4)]
    [CubicSpline(X[:n], y[np.arange(n) % (n - 1)], bc_type="periodic")(R) for n in (2, 3)]
    [(s := CubicSpline(X, m, 1)).derivative(2)(q), s.antiderivative(2)(q), s.integrate(3, e), s.c]
    [(s := CubicSpline(X, y)).roots(), s.solve(e / 2, extrapolate=False)]
    CubicSpline(X, Y).antiderivative()(q)
    CubicHermiteSpline(x, y, m[0])(r)
    PchipInterpolator(x, m, 1)(r)
    pchip_interpolate(X, y, q, [0, 1])
    Akima1DInterpolator(x, y)(r)
    Akima1DInterpolator(X, m, 1, method="makima", extrapolate=True)(r)
    PPoly(g[:3, :6], x[::-1])(r)
    [(s := BPoly(g[:3, :6], x))(r, 1), s.integrate(e, 3), BPoly(G[:4, :6], X)(q)]
    [KroghInterpolator(X, Y)(q), krogh_interpolate(X, m, e, [0, 2], 1)]
    PPoly.from_spline((T, y, 3))(q)
    [(s := BSpline(T, m, 3, False, 1))(r), s.integrate(-1, e), s.derivative().c]
    BSpline(T, Y, 3).antiderivative()(r)
    BSpline.basis_element(x[:5])(q)
    [(s := make_interp_spline(x, y, 4))(r), s.t, s.antiderivative().c]
    make_interp_spline(X, m, 5, bc_type=([(1, y[:2]), (2, y[2:4])],) * 2, axis=1)(q)
    make_interp_spline(X, y, t=T)(q, 3)
    [make_interp_spline(x, loop(y), k, bc_type="periodic")(r) for k in (1, 2)]
    make_interp_spline(X, Y)(q)
    make_lsq_spline(x, y, T[[0, 1, 2, 5, 8, 9, 10]], 2, 1 + m[0] ** 2)(q)
    make_smoothing_spline(x, y, 1 + m[0] ** 2, e)(q)
    make_splrep(X, y, k=2)(q)
    [tck := splrep(x, y), splev(r, tck, 1), splint(e, 4, tck)][1:]
    [splev(r, splrep(X, Y), ext=n) for n in (1, 3)]
    splev(q, splder(splantider(splrep(X, y, k=2, xb=-1), 2)))
    splev(q, splrep(X, loop(y), per=True))
    sproot(splrep(X, y))
    splev(q / 4, splprep(m, s=0)[0])
    [(s := UnivariateSpline(X, y, s=0, ext="const"))(r), s.derivative()(r), s.derivatives(e)]
    [(s := UnivariateSpline(X, Y, s=0.1))(r), s.integral(e, 3), s.antiderivative()(r)]
    [(s := InterpolatedUnivariateSpline(x, y)).roots(), s.get_knots(), s.get_coeffs()]
    LSQUnivariateSpline(X, y, [1.6 * e], k=2)(q)
    BarycentricInterpolator(X, M, 1)(q)
    barycentric_interpolate(x, y, q, der=1)
    RegularGridInterpolator((x, X[::-1]), g)(q)
    RegularGridInterpolator((X, X), G, bounds_error=False, fill_value=None)((r[:, None], r))
    RegularGridInterpolator((X, X), g, "nearest", False, e)((R, 1.0))
    RegularGridInterpolator((X,), m.T)(q[0])
    RegularGridInterpolator((X, X), G, "cubic")(q, nu=(1, 0))
    RegularGridInterpolator((X, X), g, "slinear")(q[0])
    RegularGridInterpolator((X, X), g)(q, "pchip")
    interpn((X, X), g, q, "splinef2d")
    NdBSpline((T, T), g, 3)(q, nu=(0, 1))
    [(s := RectBivariateSpline(x, X, g, ky=2))(r, q[0], dx=1), s.integral(e, 2, -1, 3 * e)]
    [(s := RectBivariateSpline(X, X, G)).ev(r, e), s(e, 1.0)]
    RectBivariateSpline(X, X, g).partial_derivative(1, 2)(Q[0], Q[1])
    bisplev(q[0], e, (T, T, g.ravel(), 3, 3), dy=1)
    SmoothBivariateSpline(*P.T, V, kx=1, ky=1, s=99).ev(*q)
    LSQBivariateSpline(*P.T, V, [1.5], [1.5], kx=1, ky=1).ev(*q)
    LinearNDInterpolator(p, v, e, rescale=True)(r[:, None], q[1])
    LinearNDInterpolator(P, P**2, rescale=True)(q)
    NearestNDInterpolator(p, v)(q)
    CloughTocher2DInterpolator(P, V, rescale=True)(q[1], e + 1)
    [griddata(tuple(P.T), v, (q[1], e + 1), method) for method in ("linear", "cubic")]
    griddata(x, y, r, "cubic")
    RBFInterpolator(p, v, smoothing=e)(q)
    RBFInterpolator(P, P**3, kernel="quintic")(q)
    RBFInterpolator(p, v, 6, kernel="gaussian", epsilon=e, degree=-1)(q)
    [RBFInterpolator(P, v, kernel=k, epsilon=2)(Q) for k in ("linear", "cubic", "multiquadric")]
    [RBFInterpolator(P, V, None, 0, f"inverse_{k}", 2)(q) for k in ("quadratic", "multiquadric")]
    Rbf(*p.T, v, smooth=e)(*q)
    [Rbf(X, Y, function=k)(q) for k in "inverse gaussian linear cubic quintic thin_plate".split()]
""")
REFUSED = {
    "UnivariateSpline(X, y)": "smoothing factor s",
    "splrep(X, y, full_output=1)": "full_output",
    "make_smoothing_spline(X, y)": "lam",
    "make_splrep(X, y, s=1)": "with s",
    "RectBivariateSpline(X, X, g, s=1)": "with s",
    "griddata(p, V, Q, 'cubic')": "points",
    "CubicSpline(X, y).extend": "CubicSpline.extend",
    "make_interp_spline(X, Y).insert_knot(e)": "BSpline.insert_knot",
}


@pytest.mark.parametrize("call", CALLS)
def test_values_and_derivatives(call):
    step = 1e-3 if "RBF" in call else 2e-4  # whose systems are ill-conditioned
    TABLE.check(call, step=step, tolerance=1e-5 if "griddata" in call else 1e-6)


def test_every_function_has_a_call():
    TABLE.assert_covers(CALLS)


@pytest.mark.parametrize(
    "call", ["CubicSpline(x, y)(q)", "interp1d(X, Y)(q)", "griddata(p, v, q, fill_value=0)"]
)
def test_compiled_and_batched(call):
    TABLE.check_transforms(call)


def test_a_cubic_grid_has_scipys_rough_values_and_the_exact_splines_slopes():
    theirs, ours, (q, g) = TABLE.functions("RegularGridInterpolator((X, X), g, 'cubic')(q)")
    exact = scipy.interpolate.RectBivariateSpline(KNOTS, KNOTS, g * g).ev(*q.T)
    value, slope = tape.jvp(lambda g: ours(q, g), [g], [g * g])
    assert_allclose(value, theirs(q, g), rtol=1e-12)
    assert_allclose(slope, exact, rtol=1e-10)


@pytest.mark.parametrize("call", REFUSED)
def test_an_option_without_a_rule_is_named(call):
    _, ours, arrays = TABLE.functions(call)
    with pytest.raises(tape.TapeError, match=REFUSED[call]):
        tape.vjp(ours, *arrays)


@pytest.mark.parametrize(
    "call", ["CubicSpline(x[::-1], Y)", "interp1d(X, Y)(r)", "interpn((X, X), g, (R, R))"]
)
def test_bad_arguments_raise_scipys_errors(call):
    _, ours, arrays = TABLE.functions(call)
    with pytest.raises(ValueError, match=r"increasing|range|bounds"):
        tape.vjp(ours, *arrays)


def test_untracked_data_gives_scipys_object():
    with tape.Tape():
        spline = interpolate.UnivariateSpline(tape.tensor(KNOTS), np.sin(KNOTS), s=0.1)
    expected = scipy.interpolate.UnivariateSpline(KNOTS, np.sin(KNOTS), s=0.1)
    assert isinstance(spline, scipy.interpolate.UnivariateSpline)
    assert spline.get_residual() == expected.get_residual()
    copy = pickle.loads(pickle.dumps(spline))
    assert type(copy(KNOTS)) is np.ndarray
    assert_allclose(tape.grad(copy)(1.0), expected(1.0, 1))


def test_a_grid_sees_later_writes_to_its_values():
    def f(x):
        values = tape.numpy.zeros(2)
        table = interpolate.RegularGridInterpolator(([0, 1],), values)
        values[1] = x
        return table([0.25])[0]

    assert tape.value_and_grad(f)(2.0) == (0.5, 0.25)


def test_adopt_reaches_interpolants_that_were_made_at_import():
    module = types.ModuleType("model")
    module.drag = scipy.interpolate.interp1d([0, 1], [0, 3])
    module.tables = {"lift": [scipy.interpolate.CubicSpline(KNOTS, KNOTS**2)]}
    tape.adopt(module)
    assert_allclose(tape.grad(lambda x: module.drag(x) + module.tables["lift"][0](x))(0.5), 4)
