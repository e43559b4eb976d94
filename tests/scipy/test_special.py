"""`scipy.special` at the edges, and the ways in which a Tensor reaches it."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from numpy import inf, nan, pi
from numpy.testing import assert_allclose
from scipy import special

import tape
import tape.scipy.special as ours
from tape.testing import check_gradients
from tests.ops.math.test_elementwise import slope
from tests.versions import is_before, require

ROOT_PI, EULER = np.sqrt(pi), np.euler_gamma


@pytest.mark.parametrize(
    ("f", "x", "first", "second"),
    [
        (special.erf, inf, 0, 0),
        (special.ndtr, -inf, 0, 0),
        (special.log_ndtr, -1e8, 1e8, -1),
        (special.log_ndtr, 50.0, 0, 0),
        (special.log_ndtr, 0.0, np.sqrt(2 / pi), -2 / pi),
        (special.erfcx, 1e9, -1e-18 / ROOT_PI, 2e-27 / ROOT_PI),
        (special.dawsn, -1e9, -0.5e-18, -1e-27),
        (special.expit, 100.0, np.exp(-100), -np.exp(-100)),
        (special.log_expit, -1000.0, 1, 0),
        (special.exprel, 0.0, 1 / 2, 1 / 3),
        (special.exprel, -1e6, 1e-12, 2e-18),
        (special.rgamma, 0.0, 1, 2 * EULER),
        (special.rgamma, -1.0, -1, 2 - 2 * EULER),
        (lambda a: special.betaln(a, 1), 1e12, -1e-12, 1e-24),
        (lambda z: special.poch(z, 2), 0.0, 1, 2),
        (lambda n: special.binom(n, 3), 1.0, -1 / 6, 0),
        (lambda y: special.xlogy(0, y), 0.0, 0, 0),
        (lambda y: special.xlog1py(0, y), -1.0, 0, 0),
        (lambda y: special.rel_entr(0, y), 0.0, 0, 0),
        (lambda y: special.kl_div(0, y), 0.0, 1, 0),
        (lambda x: special.xlogy(x, np.array([3], np.uint8)), 1.0, np.log(3), 0),
        (lambda r: special.huber(1, r), 0.0, 0, 1),
        (lambda r: special.pseudo_huber(1, r), 0.0, 0, 1),
        (lambda lmbda: special.boxcox(np.e, lmbda), 0.0, 1 / 2, 1 / 3),
        (lambda lmbda: special.boxcox(0, lmbda), 2.0, 1 / 4, -1 / 4),
        (lambda lmbda: special.inv_boxcox(1, lmbda), 0.0, -np.e / 2, 11 * np.e / 12),
        (lambda x: special.gammainc(2, x), 0.0, 0, 1),
        (lambda x: special.gammainc(2, x), inf, 0, 0),
        (lambda a: special.gammainc(a, np.array([0, inf])), 2.0, 0, 0),
        (lambda x: special.betainc(1, 2, x), 1.0, 0, -2),
        (lambda a: special.betainc(a, 1, 0.25), 2.0, np.log(0.25) / 16, np.log(0.25) ** 2 / 16),
        (lambda t: special.stdtr(1, t), 0.0, 1 / pi, 0),
        (lambda t: special.stdtr(inf, t), 0.0, 1 / np.sqrt(2 * pi), 0),
        (special.j1, 0.0, 1 / 2, 0),
        (special.i0, 0.0, 0, 1 / 2),
        (lambda x: special.jv(2, x), 0.0, 0, 1 / 4),
        (lambda x: ours.spherical_jn(0, x), 0.0, 0, -1 / 3),
        (lambda x: special.sici(x)[0], 0.0, 1, 0),
        (special.ellipk, 0.0, pi / 8, 9 * pi / 64),
        (lambda x: special.lambertw(x).real, 0.0, 1, -2),
        (lambda x: special.eval_legendre(np.arange(3), x), 1.0, 4, 3),
    ],
)
def test_first_and_second_derivatives_at_an_edge(f, x, first, second):
    for order, expected in enumerate((first, second), 1):
        assert_allclose(slope(f, order)(x), expected, 1e-10, 0 if expected else 1e-15)


@pytest.mark.parametrize("q", [1e-12, 0.01, 0.5, 0.9, 1 - 1e-9])
@pytest.mark.parametrize("a", [0.05, 1.0, 7.0, 3000.0])
def test_incomplete_functions_in_their_shape_over_a_wide_range(a, q):
    def check(lower, upper, *rest):
        f = lower if q <= 0.5 else upper  # the smaller tail keeps its digits
        step = 1e-5 * min(a, np.sqrt(a))
        near, far = (f(a + h, *rest) - f(a - h, *rest) for h in (step, 2 * step))
        assert_allclose(tape.grad(f)(a, *rest), (8 * near - far) / (12 * step), 1e-7)

    check(special.gammainc, special.gammaincc, special.gammaincinv(a, q))
    for b in (0.7, 40.0):
        check(special.betainc, special.betaincc, b, special.betaincinv(a, b, q))


def test_students_distribution_is_smooth_in_df_at_its_centre():
    check_gradients(special.stdtr, 3.0, np.array([0.0, -40.0]), order=2)


def test_zero_weight_keeps_its_mixed_derivative():
    assert_allclose(tape.grad(lambda x: tape.grad(special.xlogy, 1)(x, 4.0))(0.0), 0.25)


@pytest.mark.parametrize("name", "chdtr chdtrc chdtri pdtr pdtrc gdtr gdtrc fdtr fdtrc".split())
def test_composed_ufuncs_have_scipys_values_at_the_ends(name):
    f = getattr(special, name)
    *parameters, x = np.ix_(*[[-1, 0.5, 3]] * (f.nin - 1), [-0.1, 0, 0.5, 1, inf, nan])
    result, expected = f(*parameters, tape.tensor(x)).numpy(), f(*parameters, x)
    if is_before("scipy", "1.17.0"):  # which changed the values outside the domain and at infinity
        inside = np.broadcast_to((parameters[0] > 0) & (x >= 0) & (x < inf), result.shape)
        result, expected = result[inside], expected[inside]
    assert_allclose(result, expected, 1e-13)


ROWS = np.array([[-inf, -inf], [0, -40], [inf, 1], [nan, 1], [1e300, 1e300], [-inf, 2]])


@pytest.mark.parametrize("b", [None, 2, [0, 1], [1, -3]])
@pytest.mark.parametrize("signed", [False, True])
def test_logsumexp_has_scipys_values_at_the_ends(b, signed):
    rows = ROWS[1:]
    if b == [1, -3] and is_before("scipy", "1.17.0"):  # where an infinite sum has the wrong sign
        rows = np.delete(rows, 1, 0)
    expected = special.logsumexp(rows, 1, b, return_sign=signed)
    result = ours.logsumexp(tape.tensor(rows), 1, b, return_sign=signed)
    assert_allclose(result, expected, 1e-15, 0 if b is None and not signed else 1e-16)


@pytest.mark.parametrize("b", [None, np.array([1.0, 2.0, 3.0])])
def test_logsumexp_with_impossible_rows(b):
    impossible = np.array([[-inf, -inf, -inf], [-inf, 0, 0]])
    check_gradients(
        lambda x: ours.logsumexp(ours.logsumexp(x + impossible, 1, b)), np.arange(3.0), order=2
    )


def test_a_mixture_weight_of_zero_has_a_gradient():
    gradient = tape.grad(lambda b: ours.logsumexp([0.0, 1.0], b=b))(np.array([1.0, 0.0]))
    assert_allclose(gradient, [1, np.e])


def test_softmax_with_masked_and_large_logits():
    def f(x):
        logits = x + np.array([-inf, 900, 900])
        return ours.softmax(logits), ours.log_softmax(logits)[1:]

    check_gradients(f, np.array([1.0, 2.0, 3.0]), order=2)


def test_keywords_methods_and_lists():
    def f(x):
        out = np.zeros_like(x)
        special.gammaln(x, out=out, where=x > 0)
        return out, special.xlogy.outer(x, x * x), ours.erf([x[0], 1]), ours.logsumexp([x[0], 1])

    check_gradients(f, np.array([-1.0, 2.5]))


def test_what_has_no_rule_is_loud():
    with pytest.raises(tape.NoGradientError, match="rule for its argument 'n'"):
        tape.grad(special.expn)(1.0, 2.0)
    with pytest.raises(tape.NoGradientError, match="smirnov"):
        tape.grad(special.smirnov, 1)(3, 0.2)
    with pytest.raises(tape.NoGradientError, match="For a complex z"):
        tape.grad(lambda z: special.ive(1, z).real)(1j)


def test_without_tensors_it_is_scipy():
    differing = [name for name in special.__all__ if getattr(ours, name) != getattr(special, name)]
    assert differing == ["sph_harm_y"]  # which is no ufunc, and so would not give way to a Tensor
    assert ours.sph_harm_y(3, 1, 0.4, 0.7) == special.sph_harm_y(3, 1, 0.4, 0.7)
    assert type(ours.softmax([1.0, 2.0])) is np.ndarray


def run(script, **environment):
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(script)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("array_api", ["", "1"])
def test_plain_scipy_is_differentiated_on_first_meeting(array_api):
    if array_api:
        require("scipy", "1.17.0", "its array-API mode converts our arrays to NumPy's")
    script = """
        import sys
        import numpy as np
        import tape
        from tape.testing import check_gradients
        assert "scipy" not in sys.modules
        from scipy import special

        def f(x):
            return (
                special.erf(x), special.digamma(x), special.xlogy(2, x), special.betainc(2, x, 0.3),
                special.zeta(2, x), special.sinc(x), special.chdtr(3, x), special.softplus(x),
            )

        x = np.array([0.7, 1.9])
        check_gradients(f, x)
        for ours, theirs in zip(f(tape.tensor(x)), f(x)):
            np.testing.assert_allclose(ours.numpy(), theirs)
        np.testing.assert_allclose(special.zetac(tape.tensor(x)).numpy(), special.zetac(x))

        import tape.scipy as sp
        check_gradients(lambda y: (sp.special.xlogy(x, y), sp.special.polygamma([0, 1], y)), x)
        check_gradients(lambda y: (sp.special.multigammaln(y, 2), sp.special.logsumexp(y, b=x)), x)
        if ARRAY_API:
            check_gradients(lambda y: (special.polygamma(1, y), special.multigammaln(y, 2)), x)
    """
    run(script.replace("ARRAY_API", repr(array_api)), SCIPY_ARRAY_API=array_api)


def test_a_missing_scipy_names_the_extra():
    run("""
        import sys
        sys.modules["scipy"] = None
        import tape, tape.scipy as sp
        for name in ("special", "stats", "optimize"):
            try:
                getattr(sp, name)
            except tape.TapeError as error:
                assert "tape[scipy]" in str(error)
            else:
                sys.exit(name)
    """)


@pytest.mark.parametrize("degree", [-4, -3, -2, -1])
@pytest.mark.parametrize("f", [special.eval_legendre, special.eval_chebyt, special.eval_chebyu])
def test_polynomials_of_negative_degree(f, degree):
    check_gradients(lambda x: f(degree, x), np.array([-0.4, 0.7]), order=2)


def test_a_rising_factorial_is_smooth_where_two_poles_cancel():
    assert_allclose([slope(lambda z: special.poch(z, 2), n)(-3.0) for n in (1, 2)], [-5, 2])
