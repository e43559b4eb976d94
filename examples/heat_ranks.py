"""Find a plate's diffusivity and cooling rate from its final temperature, on any number of ranks.

    mpiexec -n 3 python examples/heat_ranks.py

Each rank holds a band of rows, and gets the row on either side of it from its neighbours at every
step. The gradient goes back through the same exchanges.
"""

import argparse

import numpy as np

from tape import Tape, Variable, distributed, optim

SIDE, STEPS = 24, 30
TRUTH, GUESS = np.array([0.2, 0.01]), np.array([0.1, 0.03])


def my_band():
    """This rank's rows of a plate with two hot spots."""
    y, x = np.mgrid[0 : 1 : SIDE * 1j, 0 : 1 : SIDE * 1j]
    plate = sum(np.exp(-90 * ((x - a) ** 2 + (y - b) ** 2)) for a, b in [(0.3, 0.35), (0.7, 0.6)])
    return np.array_split(plate, distributed.size())[distributed.rank()]


def simulate(u, diffusivity, cooling):
    """The edges of the plate are held at zero, which is what a missing neighbour sends."""
    rank, size = distributed.rank(), distributed.size()
    above, below = rank - 1 if rank else None, rank + 1 if rank + 1 < size else None
    for _ in range(STEPS):
        top = distributed.sendrecv(u[-1:], dest=below, source=above)
        bottom = distributed.sendrecv(u[:1], dest=above, source=below)
        v = np.pad(np.concatenate([top, u, bottom]), [(0, 0), (1, 1)])
        laplacian = v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:] - 4 * u
        u = u + diffusivity * laplacian - cooling * u
    return u


def misfit_and_gradient(log_rates, start, measured):
    """Both are those of the whole plate."""
    with Tape() as t:
        misfit = np.sum((simulate(start, *np.exp(log_rates)) - measured) ** 2)
    # Each rank has a copy of the rates, and gets the gradient of the whole misfit for its copy.
    return distributed.all_reduce((misfit, t.gradient(misfit, log_rates)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=150)
    iterations = parser.parse_args().iterations
    if distributed.size() > SIDE:
        parser.error(f"the plate has rows for at most {SIDE} ranks")
    start = my_band()
    measured = simulate(start, *TRUTH)
    log_rates = Variable(np.log(GUESS))
    optimiser = optim.Adam(log_rates, 0.05, betas=(0.8, 0.9))
    for i in range(1, iterations + 1):
        misfit, gradient = misfit_and_gradient(log_rates, start, measured)
        optimiser.learning_rate = 0.1 * (1 - i / (iterations + 1))
        optimiser.step(gradient)
        if distributed.rank() == 0 and (i % 10 == 0 or i == iterations):
            diffusivity, cooling = np.exp(log_rates)
            rates = f"diffusivity {diffusivity:.4f}   cooling {cooling:.4f}"
            print(f"iteration {i:3}   misfit {misfit:.2e}   {rates}", flush=True)


if __name__ == "__main__":
    main()
