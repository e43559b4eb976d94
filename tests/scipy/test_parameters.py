"""Derivatives of special functions in their orders and parameters."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tape
from tape.scipy import special
from tests.scipy.calls import Table

VALUES = {"p": 0.3, "q": 2.4, "r": 3.1, "v": np.array([-1.3, 1.0, 2.6])}

CALLS = """
jv(v, q), yv(v, q), hankel1(v, q + 1j * p), hankel2(v, q)
iv(v, q), kv(v, q), kve(v, p)
ive(v, 90 * q), ive(v, p)
jve(q, p + 1j), yve(q, p), hankel1e(1, q), hankel2e(1, q)
struve(v, q), modstruve(v, q)
jvp(1, q), yvp(1, q, 2), ivp(q, r), kvp(1, q), h1vp(1, q), h2vp(1, q)
hyp0f1(q, v), hyp1f1(v, q, r), hyperu(p, q, r), hyp2f1(p, q, r, -p)
zeta(q, r), zeta(q), zetac(p), ellipkinc(q, p), ellipeinc(q, p)
eval_gegenbauer(3, q, p), eval_genlaguerre(3, q, p), eval_jacobi(3, q, r, p)
assoc_laguerre(p, 2, q), eval_sh_legendre(3, p)
eval_chebyc(3, p), eval_chebys(3, p), eval_sh_chebyt(3, p), eval_sh_chebyu(3, p)
bei(q), ker(q), kei(q), berp(q), beip(q), kerp(q), keip(q)
agm(p, q), elliprc(p, q), elliprd(p, 1, 2), elliprf(1, q, 2), elliprg(1, 2, r), elliprj(1, 2, 3, p)
ellipj(q, p), lpmv(1, 3, p), wright_bessel(p, 2, q)
kolmogorov(q / 2), tklmbda(p, 0.2), mathieu_a(1, q), mathieu_b(2, q), itj0y0(q), iti0k0(p)
sph_harm_y(3, np.arange(-4, 5), p, q), sph_harm_y(2, 1, -q, 0), diric(v, 5)
chndtr(q, r, p), nctdtr(r, p, 1), ncfdtr(3, 4, p, q)
fdtri(q, r, p), gdtrix(q, r, p), pdtri(2, p)
""".strip().splitlines()


@pytest.mark.parametrize("call", CALLS)
def test_call(call):
    Table(["special"], VALUES, {}).check(call)


@pytest.mark.parametrize("x", [1e-3, 0.7, 40.0, 300.0])
def test_slopes_in_the_order_against_closed_forms(x):
    """DLMF 10.15.3, 10.38.4 and 10.38.7."""
    theirs = scipy.special
    assert_allclose(tape.grad(special.jv)(0.0, x), np.pi / 2 * theirs.y0(x), rtol=1e-9)
    assert_allclose(tape.grad(special.kv)(1.0, x), theirs.k0(x) / x, rtol=1e-9)
    half = np.sqrt(np.pi / (2 * x)) * theirs.exp1(2 * x) * np.exp(x)
    assert_allclose(tape.grad(special.kv)(0.5, x), half, rtol=1e-9)


def test_zeta_beside_its_pole():
    assert_allclose(tape.grad(special.zeta)(1 + 2.0**-10), -(2.0**20) + 0.0728, rtol=1e-9)
