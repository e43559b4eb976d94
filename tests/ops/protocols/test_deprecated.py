import numpy as np
import pytest

import tape
from tests.versions import is_before

X = np.array([[1.0, 4.0, 2.0], [0.5, 3.0, 7.0]])
CALLS = {
    "in1d": lambda x: np.in1d(x, [4, 7]),
    "reshape": lambda x: np.reshape(x, newshape=(3, 2)),
    "corrcoef": lambda x: np.corrcoef(x, None, True, 1, ddof=2),
    "percentile": lambda x: np.percentile(x, 30, interpolation="midpoint"),
    "nanpercentile": lambda x: np.nanpercentile(x, 30, 1, interpolation="lower"),
    "quantile": lambda x: np.quantile(x, 0.3, interpolation="higher"),
    "nanquantile": lambda x: np.nanquantile(x, 0.3, interpolation="nearest"),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_old_spelling_works_for_as_long_as_it_does_in_numpy(name):
    call = CALLS[name]
    if not is_before("numpy", "2.4.0"):
        with pytest.raises((AttributeError, TypeError)):
            call(tape.tensor(X))
        return
    with pytest.deprecated_call():
        ours = call(tape.tensor(X))
    with pytest.deprecated_call():
        np.testing.assert_allclose(ours.numpy(), call(X), strict=True)
