"""The pool of threads: its limits, forks, and callers with small stacks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tape.backends.native import pool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
needs_two_cores = pytest.mark.skipif(pool.cores() < 2, reason="one core gets one thread")

HEAD = """
import multiprocessing, os, threading, warnings
import numpy as np
import tape
from threadpoolctl import threadpool_info, threadpool_limits
from tape.backends.native import pool

X = np.linspace(0, 1, 400_000)

def our_threads():
    names = [open(f"/proc/self/task/{k}/comm").read() for k in os.listdir("/proc/self/task")]
    return names.count("tape\\n")

def threads_after_work():
    np.testing.assert_array_equal((tape.tensor(X) * X + 1).numpy(), X * X + 1)
    assert pool.threads() == 1 or our_threads()
    return 1 + our_threads()
"""


def run(program, tmp_path, **setting):
    script = tmp_path / "program.py"
    script.write_text(HEAD + program)
    env = {k: v for k, v in os.environ.items() if not k.endswith("_THREADS")}
    env |= setting | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, script], env=env, check=True, timeout=300)


LIMITS = """
if __name__ == "__main__":
    with threadpool_limits(1):
        assert threads_after_work() == 1
    with threadpool_limits(2):
        assert threads_after_work() == 2
    warnings.simplefilter("error")  # from 3.12 on, Python warns of a fork with threads running
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as workers:
            assert workers.apply(threads_after_work) == 1
        assert our_threads() == 0
else:
    threads_after_work()  # a spawned child loads the pool before it knows its parent
"""


@needs_two_cores
def test_it_follows_threadpoolctl_and_a_worker_process_has_one_thread(tmp_path):
    run(LIMITS, tmp_path)


BLAS = """
import time
from tests.backends.test_products import check_random_products

def ticks_of_blas():
    tasks = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
    stats = [open(f"/proc/self/task/{k}/stat").read().split() for k in tasks]
    return sum(int(stat[13]) for stat in stats if stat[1] != "(tape)")

def likelihood(k, y):
    low = np.linalg.cholesky(k @ k.T.copy() + np.eye(300))
    return np.sum(tape.scipy.linalg.solve_triangular(low, y, lower=True) ** 2) + np.sum(k @ y[:, 0])

check_random_products(2, 3)
k, y = np.random.default_rng(0).normal(size=(2, 300, 300)) / 20
k_inverse_y = np.linalg.solve(k @ k.T + np.eye(300), y)
expected = -2 * k_inverse_y @ k_inverse_y.T @ k + y[:, 0]
eager = tape.grad(likelihood)
compiled = tape.function(eager)
compiled(k, y)
before = None
while before != (before := ticks_of_blas()):  # until its threads have gone to sleep
    time.sleep(0.15)
for f in eager, compiled:
    np.testing.assert_allclose(f(k, y), expected, atol=1e-12)
time.sleep(0.15)
assert ticks_of_blas() == before
assert {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"} == {2}
"""


@needs_two_cores
@pytest.mark.skipif(not pool.runs_blas(), reason="only OpenBLAS is run on the pool")
def test_products_and_factors_leave_the_threads_of_blas_asleep_and_its_limit_unchanged(tmp_path):
    run(BLAS, tmp_path, OMP_NUM_THREADS="2")


FORKS = """
assert threads_after_work() == 2
done = threading.Event()

def keep_busy():
    while not done.is_set():
        tape.tensor(X) * X

warnings.simplefilter("ignore", DeprecationWarning)
(other := threading.Thread(target=keep_busy)).start()
try:
    for _ in range(10):
        if not (child := os.fork()):
            np.testing.assert_array_equal((tape.tensor(X) * X).numpy(), X * X)
            os._exit(pool.threads())
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
finally:
    done.set()
"""


@needs_two_cores
def test_a_fork_in_the_middle_of_a_job_keeps_the_limit_that_was_asked_for(tmp_path):
    run(FORKS, tmp_path, OMP_NUM_THREADS="2")


def test_the_limit_in_the_environment(monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 8)
    monkeypatch.setattr(pool, "is_worker_process", lambda: False)
    for value, expected in {"3": 3, "3,2": 3, "99": 8, "0": 8, "": 8, "many": 8}.items():
        monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": value})
        assert pool.ceiling()[0] == expected


SMALL_STACK = """
rng = np.random.default_rng(0)
a, b = rng.normal(size=(2, 40, 48, 48))
tall, wide = rng.normal(size=(2, 4000, 64))
table = rng.normal(size=(256, 1024)) * (1 + 1j)

def many_steps(x):
    return np.sum(np.arccosh(x + 2) * np.arcsin(x / 2))

def sums(z):  # more buffers than the scratch memory holds
    return [np.sum(z + k, axis=0) for k in range(18)]

calls = [
    (tape.grad(many_steps), X),
    (lambda a: (tape.tensor(a) @ b).numpy(), a),
    (tape.function(lambda x: np.tanh(x).T @ wide), tall),
    (tape.function(sums), table),
]
expected = [f(x) for f, x in calls]
np.testing.assert_allclose(expected[-1], sums(table), 1e-9)
found = []
threading.stack_size(64 << 10)
(thread := threading.Thread(target=lambda: found.extend(f(x) for f, x in calls))).start()
thread.join()
for ours, theirs in zip(found, expected, strict=True):
    np.testing.assert_array_equal(ours, theirs)
"""


def test_a_thread_with_a_stack_of_64_kib(tmp_path):
    run(SMALL_STACK, tmp_path, OMP_NUM_THREADS="1")
