"""The compiled helpers of `scipy.signal`'s peak finding. SciPy finds the indices, on the values."""

from typing import Any

import numpy as np
from scipy.signal import _peak_finding_utils as compiled

from tape.backends import Array
from tape.interop.unsupported import values_of
from tape.ops.dispatch import Function
from tape.ops.manipulation.indexing import read
from tape.scipy._borrowing import REPLACEMENTS


def _on_values(function: Function) -> Function:
    return lambda *args: function(*values_of(args))


def _prominences(x: Array, peaks: Array, wlen: Any) -> tuple[Array, ...]:
    _, left, right = _on_values(compiled._peak_prominences)(x, peaks, wlen)
    return read(x, peaks) - np.maximum(read(x, left), read(x, right)), left, right


def _crossing(x: Array, height: Array, position: Array) -> Array:
    """Where the line between two samples reaches `height`. One that stopped at a base stays."""
    start = np.minimum(position.astype(np.intp), len(x) - 2)
    low, high = read(x, start), read(x, start + 1)
    moves = (position % 1 != 0) | ((read(x, position.astype(np.intp)) == height) & (low != high))
    return np.where(moves, start + (height - low) / np.where(moves, high - low, 1), position)


def _widths(x: Array, peaks: Array, rel_height: Any, *prominence: Array) -> tuple[Array, ...]:
    *_, left, right = _on_values(compiled._peak_widths)(x, peaks, rel_height, *prominence)
    height = read(x, peaks) - prominence[0] * rel_height
    left, right = _crossing(x, height, left), _crossing(x, height, right)
    return right - left, height, left, right


REPLACEMENTS.update(
    _local_maxima_1d=_on_values(compiled._local_maxima_1d),
    _select_by_peak_distance=_on_values(compiled._select_by_peak_distance),
    _peak_prominences=_prominences,
    _peak_widths=_widths,
)
