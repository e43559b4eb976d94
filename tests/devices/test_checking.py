"""The checker and the debugging tools, on a device."""

import numpy as np
import pytest

import tape
from tape.testing import check_gradients

X = np.array([0.5, 0.0, 2.0], np.float32)


def test_the_checker_runs_where_its_arguments_are(gpu, cp):
    devices = set()

    def f(x, k):
        devices.update([x.device, k.device])
        return np.sin(x * k)

    wrong = tape.custom_gradient(lambda x: (x * x, lambda dy: (dy * x,)))
    for x in tape.tensor(X, device=gpu), cp.asarray(X):
        check_gradients(f, x, 2.0, order=2)
        with pytest.raises(AssertionError, match=r"(?s)At fault.*0\.5 times"):
            check_gradients(lambda x: np.exp(wrong(x)), x)
    assert devices == {gpu}


def test_anomalies_and_summaries_see_a_devices_values(gpu):
    with tape.detect_anomalies(), tape.Tape() as t:
        x = t.watch(tape.tensor(X, device=gpu))
        y = np.sqrt(x)
        assert "1 op on 1 source, 12 B saved" in t.summary()
        assert "float32 (3,)" in str(t.draw())
        with pytest.raises(tape.TapeError, match=r"(?s)sqrt made an infinity.*from 0 to 2"):
            t.gradient(y, x)
