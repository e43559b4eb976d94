"""`make test` runs this with the fast paths on and off, and each run must be what it says."""

import os

import numpy as np

import tape
from tape.core.backward import Walk
from tape.core.table import hooks


def test_the_fast_paths_are_taken_unless_they_are_switched_off():
    is_on = os.environ.get("TAPE_FAST_PATHS") != "0"
    with tape.Tape() as t:
        x = t.watch(np.ones(3))
        y = np.exp(x[1:] * 2.0)
    has_plan = [entry[0] is not None for entry in t._recorder.producers.values()]
    assert has_plan == [is_on] * 3
    assert (hooks.walk is not Walk) == is_on
    np.testing.assert_allclose(t.gradient(y, x).numpy(), [0, 2 * np.e**2, 2 * np.e**2])
