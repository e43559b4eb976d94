"""Functions that another process can import."""

import numpy as np
from scipy import optimize

import tape

TIMES = np.linspace(0, 6, 300)
OBSERVED = np.sin(2.5 * TIMES)


def cubes(x):
    return np.sum(x**3)


@tape.function
@tape.grad
def slope_of_cubes(x):
    return np.sum(x**3)


@tape.custom_gradient
def clipped_slope(x):
    return x * 5, lambda dy: (np.clip(dy * 5, -1, 1),)


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    def energy(self, x):
        return self.stiffness * np.sum(x**2) / 2

    @tape.function
    def force(self, x):
        return -tape.grad(self.energy)(x)


def misfit(p):
    """It has a minimum near each of many frequencies, and the lowest at 2.5."""
    total = 0.0
    for t, y in zip(TIMES, OBSERVED, strict=True):
        error = p[1] * np.sin(p[0] * t) - y
        total += error**2 if abs(error) < 1 else 2 * abs(error) - 1
    return total


STARTS = [np.array([frequency, 0.5]) for frequency in (1.0, 2.3, 3.9, 5.0)]


def fit(objective, start):
    return optimize.minimize(objective, start, jac=True).x
