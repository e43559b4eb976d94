"""The constraint Jacobian and the Lagrangian's Hessian of problems with 10,000 unknowns.

Ours are `sparse_jacobian` and `sparse_hessian` under `tape.function`, called from Python, and
return SciPy matrices. CasADi's are its generated C, called through a buffer, with one function
mapped over the intervals. With --expand they are also tried as one flat scalar graph, which takes
many minutes to compile, and the faster of the two counts.
"""

import argparse
import os
import subprocess
import tempfile

import casadi
import numpy as np
import scipy.sparse
from timing import median_ms

import tape

STEP = 0.002


def cart_pole(m, state, force):
    _, angle, speed, spin = state
    sin, cos = m.sin(angle), m.cos(angle)
    push, mass = force + 0.15 * sin * spin**2, 1 + 0.3 * sin**2
    return [speed, spin, (push + 2.943 * sin * cos) / mass, -2 * (push * cos + 12.753 * sin) / mass]


def trapezoidal(m, here, there):
    """Four states and a force at each knot."""
    a, b = cart_pole(m, here[:4], here[4]), cart_pole(m, there[:4], there[4])
    defects = [there[k] - here[k] - STEP / 2 * (a[k] + b[k]) for k in range(4)]
    return defects, STEP / 2 * (here[4] ** 2 + there[4] ** 2)


def hermite_simpson(m, here, there):
    a, b = cart_pole(m, here[:4], here[4]), cart_pole(m, there[:4], there[4])
    state = [(here[k] + there[k]) / 2 + STEP / 8 * (a[k] - b[k]) for k in range(4)]
    force = (here[4] + there[4]) / 2
    c = cart_pole(m, state, force)
    defects = [there[k] - here[k] - STEP / 6 * (a[k] + 4 * c[k] + b[k]) for k in range(4)]
    return defects, STEP / 6 * (here[4] ** 2 + 4 * force**2 + there[4] ** 2)


def radau(m, here, there):
    """Van der Pol's oscillator: two states and a force at each knot, and the states a third on."""

    def slopes(x, v):
        return v, (1 - x**2) * v - x + here[2]

    a, b = slopes(*here[3:]), slopes(*there[:2])
    defects = [here[3 + k] - here[k] - STEP * (5 * a[k] - b[k]) / 12 for k in range(2)]
    defects += [there[k] - here[k] - STEP * (3 * a[k] + b[k]) / 4 for k in range(2)]
    return defects, STEP * (here[0] ** 2 + here[1] ** 2 + here[2] ** 2)


SCHEMES, KNOTS, WIDTH, DEFECTS = (trapezoidal, hermite_simpson, radau), 2000, 5, 4


def with_tape(scheme):
    def parts(z):
        columns = z.reshape(KNOTS, WIDTH).T
        defects, costs = scheme(np, columns[:, :-1], columns[:, 1:])
        return np.stack(defects, 1).ravel(), costs.sum()

    def lagrangian(z, multipliers):
        defects, cost = parts(z)
        return cost + multipliers @ defects

    jacobian = tape.function(tape.sparse_jacobian(lambda z: parts(z)[0]))
    return jacobian, tape.function(tape.sparse_hessian(lagrangian))


def with_casadi(scheme, expand):
    here, there = casadi.SX.sym("here", WIDTH), casadi.SX.sym("there", WIDTH)
    defects, cost = scheme(casadi, casadi.vertsplit(here), casadi.vertsplit(there))
    interval = casadi.Function("interval", [here, there], [casadi.vertcat(*defects), cost])
    kind = casadi.SX if expand else casadi.MX
    z, multipliers = kind.sym("z", KNOTS * WIDTH), kind.sym("m", (KNOTS - 1) * DEFECTS)
    columns = casadi.reshape(z, WIDTH, KNOTS)
    defects, costs = interval.map(KNOTS - 1)(columns[:, :-1], columns[:, 1:])
    lagrangian = casadi.sum2(costs) + casadi.dot(multipliers, casadi.vec(defects))
    return (
        casadi.Function("J", [z], [casadi.jacobian(casadi.vec(defects), z)], {"cse": True}),
        casadi.Function("H", [z, multipliers], [casadi.hessian(lagrangian, z)[0]], {"cse": True}),
    )


def generated(function, arguments, optimisation):
    """A call of the function's compiled C, and the matrix that this fills."""
    with tempfile.TemporaryDirectory() as folder:
        generator = casadi.CodeGenerator("generated.c")
        generator.add(function)
        source, library = generator.generate(f"{folder}/"), f"{folder}/generated.so"
        flags = [optimisation, "-march=native", "-shared", "-fPIC"]
        subprocess.run(
            [os.environ.get("CC", "cc"), *flags, source, "-o", library, "-lm"], check=True
        )
        compiled = casadi.external(function.name(), library)
    pattern = compiled.sparsity_out(0)
    values = np.zeros(pattern.nnz())
    buffer, run = compiled.buffer()
    for k, argument in enumerate(arguments):
        buffer.set_arg(k, memoryview(argument))
    buffer.set_res(0, memoryview(values))
    matrix = scipy.sparse.csc_array((values, pattern.row(), pattern.colind()), pattern.shape)
    return lambda owners=(compiled, buffer, values): run(), matrix


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--expand", action="store_true")
    forms = [False, True] if parser.parse_args().expand else [False]
    rng = np.random.default_rng(0)
    z, multipliers = rng.normal(size=KNOTS * WIDTH), rng.normal(size=(KNOTS - 1) * DEFECTS)
    print(f"{'':28}{'entries':>9}{'tape':>11}{'CasADi':>11}{'ratio':>8}")
    for scheme in SCHEMES:
        peers = zip(*[with_casadi(scheme, expand) for expand in forms], strict=True)
        tasks = ("Jacobian", (z,)), ("Hessian", (z, multipliers))
        for (name, arguments), ours, theirs in zip(tasks, with_tape(scheme), peers, strict=True):
            found, times = ours(*arguments), []
            for expand, function in zip(forms, theirs, strict=True):
                run, matrix = generated(function, arguments, "-O1" if expand else "-O3")
                times.append(median_ms(run))
                assert abs(found - matrix).max() < 1e-12 * abs(matrix).max()
            mine = median_ms(lambda: ours(*arguments))  # noqa: B023
            row = f"{found.nnz:9}{mine:8.3f} ms{min(times):8.3f} ms{mine / min(times):8.2f}"
            print(f"{scheme.__name__ + ', ' + name:28}{row}", flush=True)


if __name__ == "__main__":
    main()
