"""SciPy's ufuncs as primitives: SciPy computes every value."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tape._extras import require
from tape.backends import Array, Kernel
from tape.core.fast import shortcuts
from tape.core.op import Kind, Op
from tape.core.operation import TapeOperation, primitive, register
from tape.ops.dispatch import NO_DERIVATIVE, Function
from tape.ops.protocols.ufuncs import in_loop_dtypes

special = require("scipy.special", "scipy")

UFUNCS: dict[np.ufunc, Function] = {}
"""Our stand-ins, held back from `FUNCTIONS` until their rules are attached."""


def find(name: str) -> np.ufunc | None:
    """A ufunc of SciPy's, without the wrapper that it has under SCIPY_ARRAY_API=1."""
    found = inspect.unwrap(getattr(special._ufuncs if name[0] == "_" else special, name, find))
    return found if isinstance(found, np.ufunc) else None


def stands_for(name: str) -> Callable[[Function], Function]:
    """Stand in for a ufunc. The operands arrive as arrays, in the dtypes of SciPy's own loop."""

    def install(ours: Function) -> Function:
        if ufunc := find(name):  # the private ones are not in every version
            UFUNCS[ufunc] = lambda *inputs: ours(*in_loop_dtypes(ufunc, inputs, "same_kind"))
        return ours

    return install


def _operation(name: str, inputs: str, kernel: Kernel, kind: Kind) -> TapeOperation:
    return register(TapeOperation(Op(f"scipy_{name}", kind, kernel, tuple(inputs.split()))))


def _ufunc(name: str, inputs: str = "x", kind: Kind = Kind.ELEMENTWISE) -> TapeOperation:
    ufunc = find(name)
    assert ufunc is not None
    operation = _operation(name, inputs, ufunc, kind)
    if ufunc.nin == 1:
        UFUNCS[ufunc] = shortcuts.unary(operation, ufunc)
    else:
        stands_for(name)(operation)
    if kind is Kind.CONSTANT:
        NO_DERIVATIVE.add(ufunc)
    return operation


def _ufuncs(names: str, inputs: str = "x") -> list[TapeOperation]:
    return [_ufunc(name, inputs) for name in names.split()]


def _outputs(name: str, outputs: str) -> list[TapeOperation]:
    """A primitive for each output of a ufunc."""
    ufunc: Any = find(name)
    parts = [
        _operation(output, "x", lambda x, k=k: ufunc(x)[k], Kind.ELEMENTWISE)
        for k, output in enumerate(outputs.split())
    ]
    stands_for(name)(lambda x: tuple([part(x) for part in parts]))
    return parts


def _functions(names: str, inputs: str) -> list[TapeOperation]:
    """Elementwise functions that SciPy writes in Python."""
    return [_operation(n, inputs, getattr(special, n), Kind.ELEMENTWISE) for n in names.split()]


erf, erfc, erfcx, erfi, erfinv, erfcinv = _ufuncs("erf erfc erfcx erfi erfinv erfcinv")
dawsn, wofz = _ufuncs("dawsn wofz")
ndtr, log_ndtr, ndtri, ndtri_exp = _ufuncs("ndtr log_ndtr ndtri ndtri_exp")
owens_t = _ufunc("owens_t", "h a")
fresnel_s, fresnel_c = _outputs("fresnel", "fresnel_s fresnel_c")

expit, logit, log_expit, entr = _ufuncs("expit logit log_expit entr")
xlogy, xlog1py, rel_entr, kl_div, powm1 = _ufuncs("xlogy xlog1py rel_entr kl_div powm1", "x y")
huber, pseudo_huber = _ufuncs("huber pseudo_huber", "delta r")
boxcox, boxcox1p = _ufuncs("boxcox boxcox1p", "x lmbda")
inv_boxcox, inv_boxcox1p = _ufuncs("inv_boxcox inv_boxcox1p", "y lmbda")
expm1, log1p, exp2, exp10, exprel, cbrt, cosm1 = _ufuncs("expm1 log1p exp2 exp10 exprel cbrt cosm1")
sindg, cosdg, tandg, cotdg = _ufuncs("sindg cosdg tandg cotdg")
wrightomega = _ufunc("wrightomega")
(lambertw,) = _functions("lambertw", "x k tol")
stands_for("_lambertw")(lambertw)

gamma, gammaln, loggamma, rgamma, psi = _ufuncs("gamma gammaln loggamma rgamma psi")
beta, betaln = _ufuncs("beta betaln", "a b")
binom, poch = _ufunc("binom", "n k"), _ufunc("poch", "z m")
(zeta,) = _functions("zeta", "x q")
stands_for("_zeta")(zeta)
gammainc, gammaincc = _ufuncs("gammainc gammaincc", "a x")
gammaincinv, gammainccinv = _ufuncs("gammaincinv gammainccinv", "a y")
betainc, betaincc = _ufuncs("betainc betaincc", "a b x")
betaincinv, betainccinv = _ufuncs("betaincinv betainccinv", "a b y")
bdtr, bdtrc, nbdtr, nbdtrc = _ufuncs("bdtr bdtrc nbdtr nbdtrc", "k n p")
stdtr, stdtrit = _ufunc("stdtr", "df t"), _ufunc("stdtrit", "df p")

j0, j1, y0, y1, i0, i1, k0, k1 = _ufuncs("j0 j1 y0 y1 i0 i1 k0 k1")
i0e, i1e, k0e, k1e = _ufuncs("i0e i1e k0e k1e")
jv, yv, yn, iv, kv, kn, ive, kve = _ufuncs("jv yv yn iv kv kn ive kve", "v x")
hankel1, hankel2 = _ufuncs("hankel1 hankel2", "v x")
spherical_jn, spherical_yn = _functions("spherical_jn spherical_yn", "n x")
spherical_in, spherical_kn = _functions("spherical_in spherical_kn", "n x")
ai, ai_prime, bi, bi_prime = _outputs("airy", "ai ai_prime bi bi_prime")

exp1, expi, ellipk, ellipkm1, ellipe = _ufuncs("exp1 expi ellipk ellipkm1 ellipe")
expn = _ufunc("expn", "n x")
si, ci = _outputs("sici", "si ci")
shi, chi = _outputs("shichi", "shi chi")
ellipkinc, ellipeinc = _ufuncs("ellipkinc ellipeinc", "phi m")
hyp0f1, hyp2f1 = _ufunc("hyp0f1", "b x"), _ufunc("hyp2f1", "a b c x")
hyp1f1, hyperu = _ufuncs("hyp1f1 hyperu", "a b x")
legendre, chebyt, chebyu = _ufuncs("eval_legendre eval_chebyt eval_chebyu", "n x")
hermite, hermitenorm, laguerre = _ufuncs("eval_hermite eval_hermitenorm eval_laguerre", "n x")
gegenbauer, genlaguerre = _ufuncs("eval_gegenbauer eval_genlaguerre", "n alpha x")
jacobi = _ufunc("eval_jacobi", "n alpha beta x")

struve, modstruve = _ufuncs("struve modstruve", "v x")
spence = _ufunc("spence")


@primitive(Kind.ELEMENTWISE)
def analytic(*inputs: Array, function: Function) -> Array:
    """A function whose every derivative is found as Note [Extrapolated differences] says."""
    return function(*inputs)


for _name in """
    zetac _riemann_zeta ber bei ker kei berp beip kerp keip agm elliprc elliprd elliprf elliprg
    elliprj lpmv wright_bessel chndtr nctdtr ncfdtr kolmogorov tklmbda mathieu_a mathieu_b
    """.split():
    stands_for(_name)(functools.partial(analytic, function=find(_name)))


def _analytic_outputs(name: str) -> None:
    ufunc: Any = find(name)
    parts = [lambda *inputs, k=k: ufunc(*inputs)[k] for k in range(ufunc.nout)]
    stands_for(name)(lambda *inputs: tuple(analytic(*inputs, function=part) for part in parts))


for _name in "ellipj itj0y0 iti0k0".split():
    _analytic_outputs(_name)

_ufunc("gammasgn", kind=Kind.CONSTANT)
_ufunc("round", kind=Kind.CONSTANT)


@primitive(Kind.ELEMENTWISE)
def erfcx_derivative(x: Array, *, order: int) -> Array:
    z = x.astype(np.promote_types(x.dtype, np.float64))
    with np.errstate(all="ignore"):
        # y' = 2 z y - 2 / sqrt(pi), and from it each higher derivative, cancels for large z.
        before = special.erfcx(z)
        near = 2 * z * before - 2 / np.sqrt(np.pi)
        for n in range(1, order):
            before, near = near, 2 * z * near + 2 * n * before
        # There the asymptotic series (DLMF 7.12.1) is differentiated term by term.
        far, term = 0, (-1 / z) ** order / (z * np.sqrt(np.pi))
        for k in range(24):
            far = far + term * special.poch(2 * k + 1, order)
            term = term * -(k + 0.5) / z / z
    return np.where((np.abs(z) > 8) & (z.real >= 0), far, near).astype(x.dtype)[()]


@primitive(Kind.ELEMENTWISE)
def exprel_derivative(x: Array, *, order: int) -> Array:
    """The integral of `t ** order * exp(t * x)` from 0 to 1."""
    z = x.astype(np.float64)
    with np.errstate(all="ignore"):
        far = special.exprel(z)
        for n in range(1, order + 1):  # by parts, which cancels near 0
            far = (np.exp(z) - n * far) / z
        near = 0  # Taylor's series
        for k in reversed(range(24 + 2 * order)):
            near = 1 / (k + order + 1) + near * z / (k + 1)
    return np.where(np.abs(z) < 1 + order / 2, near, far).astype(x.dtype)[()]


@primitive(Kind.ELEMENTWISE)
def polygamma(x: Array, *, order: int) -> Array:
    """The derivative of `psi` of this order, from 1 up. SciPy's has no complex form."""
    s, factor = order + 1.0, -((-1) ** order) * special.gamma(order + 1.0)
    if x.dtype.kind != "c":
        return (factor * special.zeta(s, x)).astype(x.dtype)
    # Hurwitz's zeta function by the Euler-Maclaurin formula (DLMF 25.11.43), far enough out.
    z = x.astype(np.complex128)
    steps = int(20 + order - np.min(z.real, initial=0, where=np.isfinite(z)))
    total, far = sum((z + k) ** -s for k in range(steps)), z + steps
    total += far**-order / order + far**-s / 2
    for k in range(2, 18, 2):
        weight = special.bernoulli(k)[k] / special.gamma(k + 1) * special.poch(s, k - 1)
        total += weight * far ** (1 - s - k)
    return (factor * total).astype(x.dtype)
