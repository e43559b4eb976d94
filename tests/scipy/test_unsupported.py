"""What has no rule raises a TapeError that names the function which was called."""

import numpy as np
import pytest
import scipy

import tape
import tape.scipy

X = np.array([0.1, 0.4, 0.9])
CALLS = {
    "scipy.signal.remez": lambda sp, p: sp.signal.remez(9, [0, 0.1 * p, 0.3, 0.5], [1, 0]),
    "scipy.stats.siegelslopes": lambda sp, p: sp.stats.siegelslopes(p * X),
    "scipy.stats.geninvgauss.logpdf": lambda sp, p: sp.stats.geninvgauss.logpdf(X, p, 2),
    "scipy.stats.Normal": lambda sp, p: sp.stats.Normal(mu=p, sigma=1.0),
    "scipy.ndimage.generic_filter": lambda sp, p: sp.ndimage.generic_filter(p * X, np.mean, 2),
    "scipy.cluster.hierarchy.linkage": lambda sp, p: sp.cluster.hierarchy.linkage(p * X),
    "scipy.interpolate.FloaterHormannInterpolator": (
        lambda sp, p: sp.interpolate.FloaterHormannInterpolator(X, p * X, d=1)
    ),
}


@pytest.mark.parametrize("package", [tape.scipy, scipy], ids=["ours", "plain"])
@pytest.mark.parametrize("name", CALLS)
def test_the_error_names_the_function(name, package):
    with pytest.raises(tape.TapeError, match=name):
        tape.vjp(lambda p: CALLS[name](package, p), 1.3)


def test_a_callback_that_loses_its_gradient_is_not_blamed_on_scipy():
    def solve(p):
        return scipy.optimize.brentq(lambda z: np.asarray(p)[0] - z, 0, 1)

    with pytest.raises(tape.GradientLostError, match=r"import tape\.numpy"):
        tape.vjp(solve, X)


def test_untracked_tensors_are_passed_as_their_values():
    found = tape.scipy.stats.siegelslopes(tape.tensor(X))
    assert tuple(found) == tuple(scipy.stats.siegelslopes(X))


def test_a_tensor_equals_no_string():
    """SciPy tells an option's name from a number in this way."""
    assert tape.grad(lambda p: 0.0 if p == "auto" else p * p)(1.5) == 3
    assert np.array_equal(tape.tensor(X) != "auto", X != "auto")
