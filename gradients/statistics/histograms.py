import numpy as np

from tape.backends import Array
from tape.gradients.registry import rule
from tape.ops.statistics import histograms as ops


@rule(ops.bin_sums)
def bin_sums(g: Array, labels: Array) -> Array:
    return np.take_along_axis(g, labels[(None,) * (g.ndim - labels.ndim)], -1)
