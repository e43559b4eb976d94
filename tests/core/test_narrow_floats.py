"""Gradients of floats of 16 bits or fewer are summed in float32."""

import ml_dtypes
import numpy as np
import pytest

import tape

COUNTS = {
    ml_dtypes.float8_e5m2: 64,
    ml_dtypes.float8_e4m3fn: 64,
    ml_dtypes.bfloat16: 512,
    np.float16: 2560,
}
USES = {
    "loop": lambda x, n: sum(x.astype(np.float32) for _ in range(n)),
    "elements": lambda x, n: sum(x[0].astype(np.float32) for _ in range(n)),
    "broadcast": lambda x, n: x * np.ones((n, 2), x.dtype),
    "broadcast_to": lambda x, n: np.broadcast_to(x, (n, 2)),
    "gather": lambda x, n: x[np.zeros(n, int)],
    "repeat": lambda x, n: np.repeat(x, n),
    "tile": lambda x, n: np.tile(x, n),
    "pad": lambda x, n: np.pad(x, (n - 1, 0), "edge"),
    "cumsum": lambda x, n: np.cumsum(np.concatenate([x, np.zeros(n - 2, x.dtype)])),
    "matmul": lambda x, n: np.ones((n, 2), x.dtype) @ x,
    "outer": lambda x, n: np.outer(x, np.ones(n, x.dtype)),
}


@pytest.mark.parametrize("dtype", COUNTS)
@pytest.mark.parametrize("use", USES)
def test_a_sum_of_ones_keeps_growing(use, dtype):
    n = COUNTS[dtype]
    slope = tape.grad(lambda x: USES[use](x, n).astype(np.float32).sum())(np.ones(2, dtype))
    assert slope.dtype == dtype
    assert float(slope[0]) == n


@pytest.mark.parametrize("dtype", COUNTS)
@pytest.mark.parametrize("use", ["broadcast", "gather"])
def test_compiled(use, dtype):
    n = COUNTS[dtype]
    slope = tape.function(tape.grad(lambda x: USES[use](x.astype(dtype), n).astype(float).sum()))
    assert [float(slope(np.ones(2))[0]) for _ in range(2)] == [n, n]


def test_a_rule_gets_the_sum_in_the_type_of_its_result():
    seen = []

    @tape.custom_gradient
    def noted(x):
        return x, lambda g: (seen.append(g.dtype) or g,)

    def f(x):
        y = noted(x)
        return np.sum(y * 2 + y * 3 + y[0])

    assert tape.grad(f)(np.ones(2, np.float16)).tolist() == [7, 5]
    assert seen == [np.float16]
