"""`scipy.stats`, in which the common distributions are differentiable, frozen or not."""

from tape.gradients import special as _rules  # noqa: F401 (defines the ops that the formulas use)
from tape.interop import mirror as _mirror
from tape.scipy.stats import _borrowed, _continuous, _discrete, _multivariate, _proxies  # noqa: F401

__getattr__ = _mirror.mirror(_proxies.stats, globals())
globals().update(_proxies.DISTRIBUTIONS | _borrowed.FUNCTIONS)
