"""SciPy's and einops' own code, differentiated. `test_consumers` runs this in a new process."""

import einops
import einops.array_api
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import cluster, fft, integrate, special, stats
from scipy.spatial.transform import Rotation

import tape
from tape.testing import check_gradients

X = np.sin(np.arange(1.0, 13) ** 2).reshape(4, 3) + 1.5


CASES = {
    "logsumexp": lambda x: special.logsumexp(x),
    "logsumexp with weights": lambda x: special.logsumexp(x, 0, b=x - 1.2, return_sign=True)[0],
    "softmax": lambda x: special.softmax(x, 1),
    "log_softmax": lambda x: special.log_softmax(x, 0),
    "describe": lambda x: stats.describe(x)[1:],
    "moment": lambda x: stats.moment(x, 3, axis=None),
    "skew": lambda x: stats.skew(x, bias=False),
    "kurtosis": lambda x: stats.kurtosis(x[:, 0]),
    "gmean": lambda x: stats.gmean(x, weights=x),
    "hmean": lambda x: stats.hmean(x, axis=1),
    "pmean": lambda x: stats.pmean(x, 2.5),
    "tmean": lambda x: stats.tmean(x, (0.8, 2.3)),
    "variation": lambda x: stats.variation(x),
    "sem": lambda x: stats.sem(x),
    "zscore": lambda x: stats.zscore(x),
    "circmean": lambda x: stats.circmean(x),
    "entropy": lambda x: stats.entropy(x),
    "quantile": lambda x: stats.quantile(x, 0.4),
    "trapezoid": lambda x: integrate.trapezoid(x, axis=0),
    "whiten": lambda x: cluster.vq.whiten(x),
    "fft": lambda x: fft.irfft(fft.rfft(x, axis=0) ** 2, axis=0),
    "rotate": lambda x: Rotation.from_rotvec(x[0]).apply(x),
    "quaternion to matrix": lambda x: Rotation.from_quat(x.T).as_matrix(),
    "Euler angles": lambda x: Rotation.from_euler("zyx", x - 1.5).as_rotvec(),
    "to Euler angles": lambda x: Rotation.from_rotvec(x - 1.5).as_euler("xyz"),
    "compose": lambda x: (Rotation.from_mrp(x[0]) * Rotation.from_rotvec(x[1]).inv()).magnitude(),
    "matrix to quaternion": lambda x: Rotation.from_matrix(
        Rotation.from_rotvec(x).as_matrix()
    ).as_quat(canonical=True),
    "array_api.rearrange": lambda x: einops.array_api.rearrange(x, "(a b) c -> b (c a)", a=2),
    "array_api.reduce": lambda x: einops.array_api.reduce(x, "(a b) c -> c a", "max", a=2),
    "array_api.repeat": lambda x: einops.array_api.repeat(x, "a b -> a (n b)", n=2),
    "array_api.pack": lambda x: einops.array_api.pack([x, x[:, 0]], "a *")[0],
    "rearrange": lambda x: einops.rearrange([x, x * x], "n a b -> b (a n)"),
    "reduce": lambda x: einops.reduce(x, "a b -> b", "mean"),
    "repeat": lambda x: einops.repeat(x, "a b -> n b a", n=2),
    "einsum": lambda x: einops.einsum(x, x, "row a, row b -> a b"),
    "unpack": lambda x: einops.unpack(x, [[2], []], "a *"),
}


@pytest.mark.parametrize("f", CASES.values(), ids=CASES)
def test_value_and_gradient(f):
    got, expected = tape.vjp(f, X)[0], f(X)
    for a, b in zip(*map(tape.core.containers.nest.leaves, (got, expected)), strict=True):
        assert_allclose(a, b, rtol=1e-12, atol=1e-14)
    check_gradients(f, X)
