"""The distribution function of the multivariate normal distribution."""

import functools
from typing import Any

import numpy as np

from tape.backends import Array
from tape.ops.special import ufuncs as sp
from tape.scipy.stats._proxies import stats


@functools.cache
def _cube_rule(dim: int) -> tuple[Array, Array]:
    """Nodes and weights in the unit cube: products of the tanh-sinh rule, or Sobol's points."""
    if dim > 3:
        return stats.qmc.Sobol(dim, rng=0).random_base2(15).T, np.full(2**15, 2.0**-15)
    grid, step = np.linspace(-3, 3, (1, 193, 61, 31)[dim], retstep=True)
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(grid)))
    weights = step * np.pi * np.cosh(grid) * nodes * nodes[::-1]
    indices = np.indices((len(grid),) * dim).reshape(dim, len(grid) ** dim)
    return nodes[indices], np.prod(weights[indices], 0)


def _below(limit: Array, shift: Any, scale: Array) -> Array:
    return np.where(np.isinf(limit), limit > 0, sp.ndtr((limit - shift) / scale))


def box_mass(low: Array, high: Array, cov: Array) -> Array:
    """The mass between two corners for a mean of zero, by Genz's (1992) separation of variables.

    Its nodes are fixed, so it is a smooth function. Above four dimensions it has about four digits.
    """
    factor, (nodes, mass) = np.linalg.cholesky(cov), _cube_rule(len(cov) - 1)
    draws: list[Array] = []
    for i in range(len(cov)):
        shift = sum(factor[i, j] * draw for j, draw in enumerate(draws))
        start, stop = (_below(limit[..., i, None], shift, factor[i, i]) for limit in (low, high))
        mass = mass * (stop - start)
        if i < len(nodes):
            draws.append(sp.ndtri(np.clip(start + nodes[i] * (stop - start), 1e-150, 1 - 1e-16)))
    return np.sum(mass, -1)
