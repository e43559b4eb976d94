"""The rules of `scipy.special`. The first ufunc that we do not know imports this package."""

from tape.gradients.special import (  # noqa: F401 (each registers its rules)
    bessel,
    elementary,
    erf,
    gamma,
    hypergeometric,
    incomplete,
    parameters,
)
from tape.ops.dispatch import FUNCTIONS
from tape.ops.special.ufuncs import UFUNCS

FUNCTIONS.update(UFUNCS)
