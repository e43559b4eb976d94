"""Spherical harmonics, differentiable in both angles, at the poles too."""

from typing import Any

import numpy as np

from tape.interop.mirror import promote
from tape.ops.arrays import asarray
from tape.ops.dispatch import call_constant, call_unsupported, holds_tensor
from tape.ops.special import ufuncs as sp
from tape.ops.values import with_value


def sph_harm_y(n: Any, m: Any, theta: Any, phi: Any, **options: Any) -> Any:
    """As `scipy.special.sph_harm_y`, whose value it has."""
    theirs, args = sp.special.sph_harm_y, (n, m, theta, phi)
    if not holds_tensor(args):
        return promote(theirs(*args, **options), args, options)
    if options.get("diff_n"):
        return call_unsupported(theirs, args, options)
    value = call_constant(theirs, *args)
    theta, m = asarray(theta), asarray(m)
    n, order = asarray(n) * 1.0, np.abs(m) * 1.0
    degree = np.maximum(n - order, 0)
    # A Legendre function is a power of the sine times a Jacobi polynomial (DLMF 18.7.1, 18.11.1).
    log_norm = (sp.gammaln(degree + 1) + sp.gammaln(n + order + 1)) / 2 - sp.gammaln(n + 1)
    norm = np.exp(log_norm - order * np.log(2)) * np.sqrt((2 * n + 1) / (4 * np.pi))
    norm = np.where(order > n, 0, np.where(m > 0, (-1) ** order, 1) * norm)
    sine = np.where(np.sin(theta) < 0, -np.sin(theta), np.sin(theta))
    polar = sine**order * sp.jacobi(degree, order, order, np.cos(theta))
    return with_value(norm * polar * np.exp(1j * m * asarray(phi)), value)[()]
