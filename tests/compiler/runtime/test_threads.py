"""Large kernels on several threads. The rest of the suite runs with BLAS held to one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import os
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import tape
from tape.backends.native import blas, pool

{setting}
def loss(w, x):
    return np.sum(np.tanh(x @ w) ** 2) + np.sum(np.exp(x - x.max(1, keepdims=True)))

eager = tape.value_and_grad(loss)
compiled = tape.function(eager)
rng = np.random.default_rng(0)
inputs = [(rng.normal(size=(60, 40)) / 9, rng.normal(size=(3001, 60))) for _ in range(4)]
expected = [eager(*given) for given in inputs]
assert "on 2 threads" in compiled.explain(*inputs[0])

def check(k):
    np.ones((300, 300)) @ np.ones((300, 300))  # BLAS's own threads, between ours
    for ours, theirs in zip(compiled(*inputs[k % 4]), expected[k % 4]):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)

with ThreadPoolExecutor(3) as pool:
    list(pool.map(check, range(24)))
if not (child := os.fork()):
    check(1)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("find", ["", "blas.find = lambda: None"], ids=["blas", "none"])
def test_several_callers_and_a_fork(find):
    setting = f"pool.cores = lambda: 2; {find}"
    subprocess.run(
        [sys.executable, "-c", PROGRAM.format(setting=setting)],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "2"},
        cwd=Path(__file__).parents[3],
        check=True,
        timeout=300,
    )
