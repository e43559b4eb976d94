"""How time and memory grow with the length of a program. Each line comes from its own process.

python scaling.py                 # everything, some minutes
python scaling.py sparse_stencil  # one
"""

import resource
import subprocess
import sys
import time

import numpy as np
from timing import median_ms

import tape


def measured(call):
    """Seconds, and the growth of peak memory in MiB."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def report(call, steps):
    seconds, mib = measured(call)
    return f"{seconds:7.2f} s {mib:7.1f} MiB {seconds / steps * 1e6:8.1f} us a step"


def element_loop(n):
    """Elements read and one written in each step, through a view."""

    def f(k):
        x = np.ones_like(k)[1:]
        for i in range(n - 2):
            x[i + 1] = np.sin(x[i]) * k[i]
        return x.sum()

    return report(lambda: tape.grad(f)(np.full(n, 0.9)), n)


def prefix_loop(n):
    """Each step saves all that has been written so far."""

    def f(k):
        x = np.ones_like(k)
        for i in range(1, n):
            x[i] = np.dot(k[:i], x[:i]) / i
        return x.sum()

    return report(lambda: tape.grad(f)(np.full(n, 0.9)), n)


def chain(n):
    """Built, differentiated and freed."""

    def f(x):
        for _ in range(n):
            x = x * 1.0000001
        return x

    return report(lambda: tape.grad(f)(1.0), n)


def dropped_results(n):
    def run():
        with tape.Tape() as t:
            x = t.watch(np.ones(1000))
            for _ in range(n):
                np.exp(np.sin(x + 1))
            assert t.num_ops == 0

    return report(run, n)


def _wave(n, loop):
    rng = np.random.default_rng(0)
    start, speed = np.pad(rng.standard_normal((254, 254)), 1), rng.uniform(0.3, 0.5, (256, 256))

    def f(speed):
        c = speed[1:-1, 1:-1] ** 2

        def step(i, state):
            old, u = state
            mid, new = u[1:-1, 1:-1], np.zeros_like(u)
            laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * mid
            new[1:-1, 1:-1] = 2.0 * mid - old[1:-1, 1:-1] + c * laplacian
            return u, new

        return (loop(step, (start + 0.0 * speed,) * 2, n)[1] ** 2).sum()

    return lambda: tape.grad(f)(speed)


def wave_plain(n):
    def loop(step, state, n):
        for i in range(n):
            state = step(i, state)
        return state

    gradient = _wave(n, loop)
    return (
        f"{report(gradient, n)}; {median_ms(gradient) / n * 1e3:.0f} us once its memory is pooled"
    )


def wave_iterate(n):
    return report(_wave(n, tape.iterate), n)


def sparse_stencil(side):
    def f(x):
        u = np.pad(x.reshape(side, side), 1)
        mid = u[1:-1, 1:-1]
        return (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * mid + mid**2).ravel()

    x, jacobian = np.random.default_rng(0).uniform(size=side * side), tape.sparse_jacobian(f)
    first, _ = measured(lambda: jacobian(x))
    later, alone = median_ms(lambda: jacobian(x)), median_ms(lambda: f(x))
    return f"{first:7.2f} s at first, then {later:.1f} ms: {later / alone:.1f} evaluations of f"


SIZES = {
    element_loop: [10_000, 100_000],
    prefix_loop: [20_000],
    chain: [100_000, 1_000_000],
    dropped_results: [10_000, 100_000],
    wave_plain: [200],
    wave_iterate: [10_000],
    sparse_stencil: [500],
}

if __name__ == "__main__":
    for case, sizes in SIZES.items():
        if len(sys.argv) == 3 and sys.argv[1] == case.__name__:
            print(f"{case.__name__:<16}{int(sys.argv[2]):>10,} {case(int(sys.argv[2]))}")
        elif sys.argv[1:] in ([], [case.__name__]):
            for size in sizes:
                subprocess.run([sys.executable, __file__, case.__name__, str(size)], check=True)
