import math
import tracemalloc

import numpy as np
import pytest
import scipy.optimize

import tape
import tape.numpy as tnp
from tape.scipy import optimize
from tests.checks import assert_close
from tests.scipy.table import check_row

T = np.linspace(0, 2, 7)
DATA = np.exp(-T) + 0.2 * np.cos(9 * T)
A = np.cos(np.arange(21.0) ** 2).reshape(7, 3)
TIGHT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}


def cubic(x, p):
    return x**3 + p[0] * x - p[1]


def system(x, p):
    return [x[0] + 0.1 * p[0] * x[1] ** 3 - 1, x[1] - p[1] + 0.1 * np.sin(x[0])]


def bowl(x, p):
    return np.cosh(x[0] - p[0]) + p[1] * x[0] ** 2 + (x[1] - p[1] * x[0]) ** 2


def bowl_slope(x, p):
    pull = 2 * (x[1] - p[1] * x[0])
    return tnp.array([np.sinh(x[0] - p[0]) + 2 * p[1] * x[0] - p[1] * pull, pull])


def valley(x, p):
    return np.cosh(x - p[0]) + p[1] * x**2


def decay(t, a, k):
    return a * np.exp(-k * t)


def errors(x, p):
    return decay(T, *x) - p[0] * DATA**2 - p[1]


def fields(result, names="x fun"):
    return [result[name] for name in names.split()]


def bracketing(name):
    return lambda o, p: getattr(o, name)(cubic, 0, 3, args=(p,))


def quasi_newton(name, **options):
    return lambda o, p: getattr(o, name)(lambda x: system(x, p), [1.0, 1.0], f_tol=1e-11, **options)


def minimising(method, **options):
    return lambda o, p: fields(o.minimize(bowl, [0, 0], (p,), method, tol=1e-14, **options))


def searching(name, **options):
    box = [(-1, 0.2), (-1, 1)]
    return lambda o, p: getattr(o, name)(lambda x: bowl(x, p), box, **options).fun


ROWS = {
    **{name: bracketing(name) for name in "bisect brenth brentq ridder toms748".split()},
    "brentq, full": lambda o, p: o.brentq(cubic, 0, p[0], (p,), full_output=True)[1].root,
    "newton": lambda o, p: o.newton(cubic, 1, lambda x, p: 3 * x**2 + p[0], (p,)),
    "newton, arrays": lambda o, p: o.newton(lambda x: x**3 - p, np.ones(2), tol=1e-12),
    "newton, complex": lambda o, p: o.newton(lambda z: z * z + p[0] * z + p[1], 1j, tol=1e-12),
    "root_scalar": lambda o, p: (
        o.root_scalar(lambda x: (cubic(x, p), 3 * x**2 + p[0]), x0=1, fprime=True).root
    ),
    "fsolve": lambda o, p: o.fsolve(system, [1, 1], p, xtol=1e-12),
    "fsolve, full": lambda o, p: o.fsolve(system, p, (p,), full_output=True, xtol=1e-12)[0],
    "root": lambda o, p: o.root(system, [1, 1], (p,), "lm").x,
    "fixed_point": lambda o, p: o.fixed_point(lambda x: np.sqrt(p / (x + 3)), [1.0, 1.0]),
    **{name: quasi_newton(name) for name in ("anderson", "broyden1", "broyden2", "newton_krylov")},
    **{name: quasi_newton(name, alpha=-1) for name in ("diagbroyden", "linearmixing")},
    "excitingmixing": lambda o, p: o.excitingmixing(lambda x: -cubic(x, p), 1.0, f_tol=1e-11),
    "Nelder-Mead": minimising("Nelder-Mead"),
    "BFGS": minimising("BFGS", jac=bowl_slope),
    "a bound": minimising("L-BFGS-B", jac=bowl_slope, bounds=[(None, 0.2), (0, None)]),
    "jac=True, a tracked bound": lambda o, p: fields(
        o.minimize(
            lambda x: (bowl(x, p), bowl_slope(x, p)),
            [2, 0],
            jac=True,
            bounds=o.Bounds([p[0], -5], 5),
            tol=1e-14,
        ),
        "x fun jac",
    ),
    "constraints": lambda o, p: minimising(
        "SLSQP",
        jac=bowl_slope,
        constraints=[
            {"type": "ineq", "fun": lambda x, r: x @ x - r, "args": (p[0],)},
            {"type": "ineq", "fun": lambda x: 9 - x[0]},
        ],
    )(o, p),
    "NonlinearConstraint": lambda o, p: minimising(
        "SLSQP", jac=bowl_slope, constraints=o.NonlinearConstraint(lambda x: x @ x, p[0], 9)
    )(o, p),
    "LinearConstraint": lambda o, p: minimising(
        "SLSQP", jac=bowl_slope, constraints=o.LinearConstraint([[1, p[0]]], p[1], p[1])
    )(o, p),
    "minimize_scalar": lambda o, p: fields(o.minimize_scalar(valley, args=(p,), tol=1e-12)),
    "brent": lambda o, p: o.brent(valley, (p,), full_output=True)[:2],
    "golden": lambda o, p: o.golden(valley, (p,)),
    "fminbound": lambda o, p: o.fminbound(valley, p[0], 3, (p,), xtol=1e-10),
    "fmin": lambda o, p: o.fmin(bowl, [0, 0], (p,), 1e-9, 1e-14, disp=0),
    "fmin_powell": lambda o, p: o.fmin_powell(bowl, [0, 0], (p,), 1e-9, 1e-14, disp=0),
    "fmin_bfgs": lambda o, p: o.fmin_bfgs(bowl, [0, 0], bowl_slope, (p,), 1e-9, disp=0),
    "fmin_cg": lambda o, p: o.fmin_cg(bowl, [0, 0], bowl_slope, (p,), 1e-9, disp=0),
    "fmin_ncg": lambda o, p: o.fmin_ncg(
        bowl, [0.0, 0], bowl_slope, args=(p,), avextol=1e-9, disp=0
    ),
    "fmin_l_bfgs_b": lambda o, p: o.fmin_l_bfgs_b(bowl, [0, 0], bowl_slope, (p,), factr=1)[:2],
    "fmin_tnc": lambda o, p: o.fmin_tnc(
        bowl, [0, 0], bowl_slope, (p,), bounds=[(0, 0.2), (0, 1)], messages=0
    )[0],
    "differential_evolution": searching("differential_evolution", rng=0, popsize=4, tol=0.1),
    "dual_annealing": searching("dual_annealing", rng=0, maxiter=3),
    "shgo": searching("shgo", n=8, sampling_method="halton"),
    "direct": searching("direct", len_tol=1e-7, vol_tol=1e-30, eps=1e-9, maxfun=900),
    "basinhopping": lambda o, p: (
        o.basinhopping(bowl, [0, 0], 1, minimizer_kwargs={"args": (p,)}, rng=0).fun
    ),
    "linprog": lambda o, p: fields(
        o.linprog([-p[0], -1, 1], [[2, p[1], 0], [1, 3, 0]], [2, p[0] + 1], [[1, 0, -1]], [-p[1]]),
        "x fun slack",
    ),
    "least_squares": lambda o, p: fields(
        o.least_squares(errors, [1, 1], "3-point", args=(p,), **TIGHT), "x cost fun jac"
    ),
    "least_squares, robust and bounded": lambda o, p: fields(
        o.least_squares(
            errors,
            [1, 1],
            bounds=(0, [p[0], 9]),
            loss="huber",
            f_scale=p[1] / 4,
            args=(p,),
            **TIGHT,
        ),
        "x cost",
    ),
    "leastsq": lambda o, p: o.leastsq(errors, [1, 1], (p,), **TIGHT)[0],
    "curve_fit": lambda o, p: o.curve_fit(decay, p[1] * T, DATA + p[0], sigma=p[0] + T, **TIGHT),
    "curve_fit, correlated with gaps": lambda o, p: o.curve_fit(
        decay,
        T,
        np.where(T == 1, np.nan, DATA * p[0]),
        sigma=np.eye(7) + p[1],
        absolute_sigma=True,
        nan_policy="omit",
        bounds=(0, 9),
        jac="3-point",
        **TIGHT,
    ),
    "nnls": lambda o, p: o.nnls(A + p[0], DATA - p[1] * A[:, 0]),
    "lsq_linear": lambda o, p: o.lsq_linear(A * p[0], DATA, (-p[1] / 99, 1), tol=1e-14).x,
    "isotonic_regression": lambda o, p: o.isotonic_regression(-DATA * p[0], weights=T + p[1]).x,
    "linear_sum_assignment": lambda o, p: (A * p[0])[o.linear_sum_assignment(A * p[0])],
}


@pytest.mark.parametrize("name", ROWS)
def test_row(name):
    check_row(lambda library, p: ROWS[name](library.optimize, p), rtol=3e-4)


@pytest.mark.parametrize("method", ["trust-constr", "SLSQP"])
def test_a_projection_onto_the_simplex_at_default_tolerances(method):
    def project(p):
        total = optimize.LinearConstraint(np.ones(3), 1, 1)
        options = {"method": method, "bounds": [(0, 1)] * 3, "constraints": total}
        return optimize.minimize(lambda x: np.sum((x - p) ** 2), np.ones(3) / 3, **options).x

    on_an_edge = tape.jacobian(project)(np.array([0.8, 0.6, -1]))
    assert_close(on_an_edge, [[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 0]], atol=1e-12)
    assert_close(tape.jacobian(project)(np.array([3.0, 0, -1])), np.zeros((3, 3)), atol=1e-12)


def test_a_bound_that_is_near_but_inactive_does_not_hold():
    def argmin(p):
        return optimize.minimize(lambda x: (x[0] - p) ** 2, [1], bounds=[(0, 2)], tol=1e-14).x[0]

    assert_close(tape.grad(argmin)(1e-5), 1)


def test_solvers_nest():
    def outer(p):
        return optimize.brentq(lambda y: optimize.brentq(lambda x: x * x - y, 0, 9) - p, 0.1, 9)

    assert_close([tape.grad(outer)(1.5), tape.hessian(outer)(1.5)], [3, 2], rtol=1e-8)


@pytest.mark.parametrize(
    "solve",
    [
        lambda p: optimize.fsolve(lambda x: x * x + p[0], 1.0, full_output=True)[0],
        lambda p: optimize.root(system, [9, 9], (p,), options={"maxfev": 2}).x,
        lambda p: optimize.brentq(lambda x: x + np.sign(x - p[0]) * 9, -5, 5),
        lambda p: optimize.minimize(bowl, [3, 3], (p,), options={"maxiter": 1}).fun,
        lambda p: optimize.minimize(lambda x: (x[0] + x[1] - p[0]) ** 2, [0, 0]).x,
        lambda p: optimize.minimize_scalar(lambda x: abs(x - p[0])).x,
        lambda p: optimize.least_squares(errors, [5, 5], args=(p,), max_nfev=2).x,
        lambda p: optimize.linprog(-p).x,
    ],
    ids=range(8),
)
def test_what_is_no_isolated_solution_raises(solve):
    with pytest.raises(tape.TapeError, match=r"did not converge|singular"):
        tape.vjp(solve, np.array([1.3, 0.7]))


def test_what_has_no_derivative_is_named():
    p = np.array([1.3, 0.7])
    with pytest.raises(tape.NoGradientError, match="hess_inv"):
        tape.grad(lambda p: optimize.minimize(bowl, [0, 0], (p,)).hess_inv.sum())(p)
    with pytest.raises(tape.NoGradientError, match="integrality"):
        tape.grad(lambda p: optimize.linprog(p, integrality=1).fun)(p)
    with pytest.raises(tape.TapeError, match="vmap"):
        tape.vmap(lambda c: optimize.brentq(lambda x: x - c, 0, 3))(p)


def test_with_nothing_tracked_a_failed_solve_is_scipys():
    def solve(library):
        return library.minimize(lambda x: math.cosh(x[0]), [3], options={"maxiter": 1})

    with tape.Tape():
        ours = solve(optimize)
    assert not ours.success
    assert ours.fun == solve(scipy.optimize).fun
    assert type(ours.x) is np.ndarray


@pytest.mark.parametrize(("stiffness", "coupling"), [(0.1, 0), (1e5, 0), (10, 1)])
def test_a_large_system_needs_no_dense_jacobian(stiffness, coupling):
    n = 2000
    wave = np.cos(2 * np.pi * np.arange(n) / n)
    response = 1 / (1 + stiffness * (2 - 2 * np.cos(2 * np.pi / n)))

    def residual(u, load):
        bending = 2 * u - np.roll(u, 1) - np.roll(u, -1)
        return u + stiffness * bending + (coupling and np.mean(u)) - load

    tracemalloc.start()
    gradient = tape.grad(lambda load: wave @ tape.find_root(residual, np.zeros(n), load))(wave)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(gradient, response * wave, rtol=1e-7, atol=1e-8)
    assert peak < 8 * n * n / 2


def test_a_large_minimum_with_bounds_to_second_order():
    centres = np.linspace(-1, 1, 600)

    def total(p):
        def cost(x):
            return np.sum((x - p**2 * centres) ** 2), 2 * (x - p**2 * centres)

        return optimize.minimize(cost, centres, jac=True, bounds=optimize.Bounds(0)).x.sum()

    assert_close(tape.hessian(total)(1.5), 2 * np.maximum(centres, 0).sum(), rtol=1e-8)
