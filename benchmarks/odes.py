"""Time the value and gradient of ODE fits, compiled, beside diffrax under `jax.jit`.

    pip install diffrax
    python odes.py [problem ...]

Each solver runs at the loosest of `TOLERANCES` at which its gradient is as near as `ACCURACY` to
central differences of SciPy's tightest solution. Each library's fastest solver counts, and
diffrax's faster mode. Its reverse mode has a checkpoint for each step, so that it repeats none.
"""

import sys
import warnings
from collections.abc import Callable
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import scipy.integrate
from timing import median_ms

import tape
import tape.numpy
from tape.scipy.integrate import solve_ivp

jax.config.update("jax_enable_x64", True)

ACCURACY = 1e-5
TOLERANCES = [10.0**-k for k in range(3, 11)]
MOST_STEPS = 1024


class Problem(NamedTuple):
    slope: Callable
    """Of an array namespace, the state and the parameters."""
    start: np.ndarray
    """A row for each example, if it is a batch."""
    times: np.ndarray
    parameters: np.ndarray
    scale: np.ndarray | float = 1.0
    is_stiff: bool = False


def predators(xp, y, p):
    return xp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]])


def robertson(xp, y, p):
    first, second, third = p[0] * y[0], p[1] * y[1] ** 2, p[2] * y[1] * y[2]
    return xp.stack([third - first, first - second - third, second])


def fisher(xp, y, p):
    """Growth and diffusion on a ring."""
    return p[0] * (xp.roll(y, 1) - 2 * y + xp.roll(y, -1)) + p[1] * y * (1 - y / p[2])


RATES = np.array([1.5, 1.0, 3.0, 1.0])
STARTS = np.random.default_rng(0).uniform(0.5, 2, (1000, 2))
PROBLEMS = {
    "small": Problem(predators, np.ones(2), np.linspace(0, 10, 21), RATES),
    "stiff": Problem(
        robertson,
        np.array([1.0, 0, 0]),
        np.r_[0, np.logspace(-3, 4, 15)],
        np.array([0.04, 3e7, 1e4]),
        np.array([1, 1e-5, 1]),
        is_stiff=True,
    ),
    "batch": Problem(predators, STARTS, np.linspace(0, 10, 21), RATES),
    "pde": Problem(
        fisher,
        np.exp(-(np.linspace(-20, 20, 512) ** 2)),
        np.linspace(0, 5, 11),
        np.array([30, 2, 1.0]),
    ),
}


def misfit(xp, problem, solve, vmap):
    """As a function of the parameters' logarithms. `solve` gives a row for each time."""

    def of_one(start, p):
        return xp.sum((solve(start, p) / problem.scale - 0.5) ** 2)

    def total(logs, *settings):
        p = xp.exp(logs), *settings
        if problem.start.ndim == 1:
            return of_one(problem.start, p)
        return xp.sum(vmap(lambda start: of_one(start, p))(problem.start))

    return total


def reference(problem):
    """A batch is solved as one system."""
    start, span = problem.start.T, problem.times[[0, -1]]
    method = "Radau" if problem.is_stiff else "DOP853"

    def value(logs):
        def slope(t, y):
            return problem.slope(np, y.reshape(start.shape), np.exp(logs)).ravel()

        options = {"rtol": 1e-12, "atol": 1e-14 * problem.scale}
        y = scipy.integrate.solve_ivp(
            slope, span, start.ravel(), method, problem.times, **options
        ).y
        return np.sum((y.T / problem.scale - 0.5) ** 2)

    logs = np.log(problem.parameters)
    return np.array([value(logs + h) - value(logs - h) for h in 1e-5 * np.eye(len(logs))]) / 2e-5


def with_tape(problem):
    def at(method, tolerance):
        def solve(start, p):
            def slope(t, y):
                return problem.slope(tape.numpy, y, p[0])

            options = {"rtol": tolerance, "atol": tolerance * problem.scale}
            span = problem.times[0], problem.times[-1]
            return solve_ivp(slope, span, start, method, problem.times, **options).y.T

        return tape.function(tape.value_and_grad(misfit(tape.numpy, problem, solve, tape.vmap)))

    for method in ["Radau"] if problem.is_stiff else ["RK45", "DOP853"]:
        yield method, lambda tolerance, method=method: at(method, tolerance)


def with_diffrax(problem):
    def compiled(solver, is_forward):
        def solve(start, p):
            return diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, rates: problem.slope(jnp, y, rates)),
                *(solver, problem.times[0], problem.times[-1], None, start, p[0]),
                saveat=diffrax.SaveAt(ts=problem.times),
                stepsize_controller=diffrax.PIDController(p[1], p[1] * problem.scale),
                adjoint=diffrax.ForwardMode()
                if is_forward
                else diffrax.RecursiveCheckpointAdjoint(MOST_STEPS),
                max_steps=MOST_STEPS,
                throw=False,
            ).ys

        f = misfit(jnp, problem, solve, jax.vmap)
        if not is_forward:
            return jax.jit(jax.value_and_grad(f))
        both = jax.jacfwd(lambda *args: (f(*args),) * 2, has_aux=True)
        return jax.jit(lambda *args: both(*args)[::-1])

    for kind in [diffrax.Kvaerno5] if problem.is_stiff else [diffrax.Tsit5, diffrax.Dopri8]:
        for mode in "reverse", "forward":
            f = compiled(kind(), mode == "forward")
            yield (
                f"{kind.__name__}, {mode}",
                lambda tolerance, f=f: lambda x: jax.block_until_ready(f(x, tolerance)),
            )


def fastest(solvers, logs, expected):
    """Its time in ms, and its description."""
    found = []
    for name, at in solvers:
        for tolerance in TOLERANCES:
            f = at(tolerance)
            if np.linalg.norm(f(logs)[1] - expected) <= ACCURACY * np.linalg.norm(expected):
                found.append((median_ms(lambda f=f: f(logs)), f"{name}, {tolerance:.0e}"))
                print("   ", found[-1], file=sys.stderr)
                break
    return min(found)


def main():
    warnings.simplefilter("error", RuntimeWarning)
    print("| Problem | tape, ms | Solver | diffrax, ms | Solver | Ratio |\n" + "|---" * 6 + "|")
    for name in sys.argv[1:] or PROBLEMS:
        problem = PROBLEMS[name]
        logs, expected = np.log(problem.parameters), reference(problem)
        ours, theirs = (fastest(f(problem), logs, expected) for f in (with_tape, with_diffrax))
        cells = (
            f"{ours[0]:.3g}",
            ours[1],
            f"{theirs[0]:.3g}",
            theirs[1],
            f"{ours[0] / theirs[0]:.2f}",
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
