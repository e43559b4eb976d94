"""Medians and quantiles. As in `max`, elements that tie share the gradient equally.

NumPy computes the result (see Note [Surrogates]). Run again on the data's ranks, it also tells
which two order statistics it took, and in what proportion, whatever the method and the weights.
"""

import math
from typing import Any

import numpy as np

from tape.backends import Array, Shape
from tape.core.tensor import Tensor, is_inexact
from tape.ops.arrays import asarray, cast, operand
from tape.ops.dispatch import Function, call_constant, implements
from tape.ops.math.elementwise import keep
from tape.ops.math.nan_reductions import replace_nan
from tape.ops.math.reductions import axes_of
from tape.ops.protocols.storing import into
from tape.ops.statistics.averages import align_weights
from tape.ops.statistics.histograms import bin_sums
from tape.ops.values import with_value

_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "linear": (1, 1),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
"""Hyndman and Fan's (1996) alpha and beta, for the methods that are continuous in q."""

_SKIP_NAN = (np.nanmedian, np.nanquantile, np.nanpercentile)


def _as_rows(x: Array, axes: Shape) -> Array:
    """`x` as a matrix with a row for each result of a reduction over `axes`."""
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return moved.reshape(-1, math.prod([x.shape[i] for i in axes]))


def _ranks(rows: Array) -> tuple[Array, Array, Array]:
    """Along each row: every element's rank, every rank's first equal, and how many share that."""
    order = np.argsort(rows)
    places = np.broadcast_to(np.arange(rows.shape[1]), rows.shape)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, places, 1)
    ordered = np.take_along_axis(rows, order, 1)
    starts = np.ones(rows.shape, bool)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    firsts = np.maximum.accumulate(np.where(starts, places, 0), 1)
    return ranks, firsts, bin_sums(np.ones_like(firsts), firsts, size=rows.shape[1])


class _Sample:
    """Rows of data, whose order statistics are each the mean of the elements that tie for it."""

    def __init__(self, rows: Array, skip_nan: bool) -> None:
        self.ranks, self._firsts, self._ties = call_constant(_ranks, rows)
        labels = np.take_along_axis(self._firsts, self.ranks, 1)
        data = cast(replace_nan(rows, 0) if skip_nan else rows, np.result_type(rows.dtype, 1.0))
        self._sums = bin_sums(data, labels, size=rows.shape[1])

    def statistic(self, rank: Array) -> Array:
        first = np.take_along_axis(self._firsts, cast(rank, np.intp), 1)
        return np.take_along_axis(self._sums, first, 1) / np.take_along_axis(self._ties, first, 1)


def _formula(function: Function, x: Array, axis: Any, options: dict[str, Any]) -> Array:
    """`function`, with a row for each slice of `x` and a column for each quantile."""
    axes, skip_nan = axes_of(x, axis), function in _SKIP_NAN
    rows = _as_rows(x, axes)
    sample, missing = _Sample(rows, skip_nan), np.isnan(rows)
    if skip_nan:  # NumPy has warned of a slice with nothing else, and once is enough
        missing = missing & ~np.all(missing, 1, keepdims=True)
    if options.get("weights") is not None:
        weights = align_weights(asarray(options["weights"]), x, axis)
        options = {**options, "weights": _as_rows(np.broadcast_to(weights, x.shape), axes)}
    rank = call_constant(function, np.where(missing, np.nan, sample.ranks), axis=1, **options)
    rank = rank.reshape(-1, len(rows)).T
    rank = np.where(np.isnan(rank), rows.shape[1] - 1, rank)  # where a NaN is sorted to
    low, high = np.floor(rank), np.ceil(rank)
    if isinstance(q := options.get("q"), Tensor) and options["method"] in _PLOTTING_POSITIONS:
        n = rows.shape[1] - np.sum(missing & skip_nan, 1, keepdims=True)
        alpha, beta = _PLOTTING_POSITIONS[options["method"]]
        q = q.ravel() / (100 if function in (np.percentile, np.nanpercentile) else 1)
        unclipped = q * (n + 1 - alpha - beta) + (alpha - 1)
        rank = with_value(keep(unclipped, (unclipped >= 0) & (unclipped <= n - 1)), rank)
        high = np.minimum(low + 1, n - 1)
        low = np.maximum(high - 1, 0)
    below = sample.statistic(low)
    return below + (rank - low) * (sample.statistic(high) - below)


def _evaluate(
    function: Function, a: Any, axis: Any, out: Any, keepdims: Any, **options: Any
) -> Array:
    x = asarray(a)
    result = call_constant(function, x, axis=axis, keepdims=keepdims, **options)
    if x.size and np.size(result) and is_inexact(result.dtype):
        with np.errstate(all="ignore"):
            formula = _formula(function, x, axis, options)
        result = with_value(formula.T.reshape(result.shape), result)
    return into(out, result, "unsafe")


def _median(function: Function) -> None:
    @implements(function)
    def median(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: Any = False,
    ) -> Array:
        return _evaluate(function, a, axis, out, keepdims)


def _quantile(function: Function) -> None:
    @implements(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: Any = False,
        *,
        weights: Any = None,
    ) -> Array:
        options = {"q": operand(q), "method": method, "weights": weights}
        return _evaluate(function, a, axis, out, keepdims, **options)


_function: Function
for _function in (np.median, np.nanmedian):
    _median(_function)
for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    _quantile(_function)
