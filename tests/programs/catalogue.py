"""Marks the functions that are programs, with the point at which to differentiate each."""

import numpy as np


def program(*point):
    def mark(f):
        f.point = tuple(np.array(a, dtype=np.float64)[()] for a in point)
        return f

    return mark


def noise(seed, *shape):
    """Irregular numbers in (-1, 1) that do not depend on a random generator."""
    k = np.arange(1, int(np.prod(shape)) + 1)
    return np.sin(0.7 * k * k + 1.3 * seed * k + seed).reshape(shape)
