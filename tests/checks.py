import numpy as np

from tape.core.containers import nest


def assert_close(got, expected, rtol=1e-12, atol=1e-12):
    """`got` is a nest of arrays, and `expected` has a number or a nested list for each."""
    for ours, theirs in zip(
        nest.leaves(got), nest.matching(got, expected, "expected"), strict=True
    ):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol, atol, equal_nan=False)
