import numpy as np
from scipy import special

import tape.scipy.special as ours
from tests.op_table.rows import ANY, POSITIVE, UNIT, Input, Row, args, elementwise, reduction

PROBABILITY = (0.05, 0.95)
ORDER, WHOLE = "any order", "a whole order"  # parameters that have no derivative

HOLOMORPHIC = {
    (ANY,): "erf erfc erfcx erfi dawsn wofz ndtr log_ndtr expm1 rgamma airy fresnel wrightomega",
    (POSITIVE,): "gamma loggamma psi log1p exp1 expi sici shichi lambertw",
    (ANY, POSITIVE): "xlogy xlog1py",
    (ORDER, POSITIVE): "jv yv iv kv kve hankel1 hankel2 hyp0f1",
}
REAL = {
    (ANY,): "expit log_expit exp2 exp10 exprel cosm1 sindg cosdg tandg j0 j1 i0 i1 i0e i1e "
    "gammasgn round softplus",
    (POSITIVE,): "gammaln entr cbrt cotdg y0 y1 k0 k1 k0e k1e ellipkm1 factorial spence ber",
    (UNIT,): "erfinv ellipk ellipe",
    (PROBABILITY,): "logit ndtri erfcinv",
    ((-3.0, -0.1),): "ndtri_exp",
    (ANY, ANY): "owens_t",
    (POSITIVE, ANY): "huber pseudo_huber boxcox boxcox1p powm1 stdtr",
    (UNIT, UNIT): "inv_boxcox inv_boxcox1p",
    (POSITIVE, POSITIVE): "rel_entr kl_div beta betaln binom poch gammainc gammaincc "
    "chdtr chdtrc pdtr pdtrc",
    ((3.0, 6.0), POSITIVE): "comb perm",
    (POSITIVE, PROBABILITY): "gammaincinv gammainccinv chdtri",
    ((1.0, 9.0), PROBABILITY): "stdtrit",
    (POSITIVE, POSITIVE, PROBABILITY): "betainc betaincc",
    ((1.0, 4.0), (1.0, 4.0), PROBABILITY): "betaincinv betainccinv",
    (POSITIVE, POSITIVE, POSITIVE): "gdtr gdtrc fdtr fdtrc voigt_profile",
    (ORDER, POSITIVE): "ive zeta struve modstruve",
    (ORDER, ORDER, POSITIVE): "hyp1f1 hyperu",
    (ORDER, ORDER, ORDER, (-0.7, 0.7)): "hyp2f1",
    (WHOLE, POSITIVE): "yn kn expn polygamma spherical_jn spherical_yn spherical_in spherical_kn",
    (WHOLE, ANY): "eval_legendre eval_chebyt eval_chebyu eval_hermite eval_hermitenorm "
    "eval_laguerre",
    (WHOLE, ORDER, ANY): "eval_gegenbauer eval_genlaguerre",
    (WHOLE, ORDER, ORDER, ANY): "eval_jacobi",
}


def operands(*domains):
    def draw(pick):
        shape = pick.shape(max_dims=2)

        def operand(domain):
            if domain == ORDER:
                return pick.choice(1.5, 2.25, 3.0)
            if domain == WHOLE:
                return pick.choice(pick.ints(pick.broadcastable(shape), 0, 4), 2)
            return Input(pick.broadcastable(shape), *domain)

        return args(*map(operand, domains))

    return draw


def weighted(pick):
    shape = pick.shape(1, min_side=1)
    signed = pick.bool()
    weights = Input(pick.broadcastable(shape), *((-3.0, -0.3) if signed else POSITIVE))
    return args(Input(shape), pick.axes(shape), weights, pick.bool(), return_sign=signed)


def along_axes(pick):
    shape = pick.shape(min_side=1)
    return args(Input(shape), axis=pick.axes(shape))


def row(name, draw, label="", **options):
    theirs = getattr(special, name)
    hidden = getattr(special._ufuncs, f"_{name}", theirs)  # the ufunc behind a Python function
    f = theirs if isinstance(theirs, np.ufunc) else getattr(ours, name)
    name = f"special.{name} {label}".strip()
    return Row(f, draw, covers=(hidden,), name=name, reference=theirs, same_layout=False, **options)


def trials(pick):
    """With as many successes as trials, the slope is zero."""
    return args(pick.ints(1, 0, 4), np.int64(pick.choice(6, 4)), Input(pick.shape(), 0.1, 0.9))


ROWS = [
    *(
        row(name, operands(*domains), complex=table is HOLOMORPHIC)
        for table in (HOLOMORPHIC, REAL)
        for domains, names in table.items()
        for name in names.split()
    ),
    row("logsumexp", reduction(min_side=1), complex=True),
    row("logsumexp", weighted, "weighted", complex=True),
    *(row(name, trials) for name in ("bdtr", "bdtrc", "nbdtr", "nbdtrc")),
    *(
        row(name, lambda pick: args(Input(pick.shape()), 0.6))
        for name in ("ellipkinc", "ellipeinc")
    ),
    row("softmax", along_axes),
    row("log_softmax", along_axes),
    row("multigammaln", lambda pick: args(Input(pick.shape(), 2.0, 5.0), pick.int(1, 4))),
    row("spherical_jn", lambda pick: args(pick.int(0, 3), Input(pick.shape()), True), "derivative"),
    row("sinc", elementwise(ANY)),
]
