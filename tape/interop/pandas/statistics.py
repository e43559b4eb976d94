"""Reductions that skip gaps, as pandas defines them. A gap is a NaN.

Each works along the last axis, so one formula serves a column, its groups and its windows. None
reads a value into Python, so under `tape.function` the gaps may move from call to call.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.backends import Array

_IDENTITIES = {"sum": 0.0, "prod": 1.0, "min": np.inf, "max": -np.inf}
_RUNNING: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
_FEWEST = {"sum": 0, "prod": 0, "skew": 3, "kurt": 4}
_SPREADS = ("var", "std", "sem")

REDUCTIONS = frozenset({*_IDENTITIES, *_SPREADS, "mean", "median", "quantile", "skew", "kurt"})
RUNNING_REDUCTIONS = frozenset({*_IDENTITIES, *_SPREADS, "mean"})
ACCUMULATIONS = frozenset(f"cum{name}" for name in _RUNNING)


def reduce(
    name: str,
    x: Array,
    *,
    present: Array = True,
    skipna: bool = True,
    min_count: int = 0,
    ddof: int = 1,
    q: float = 0.5,
    interpolation: str = "linear",
) -> Array:
    """One of `REDUCTIONS` of the elements that are `present`, or NaN where they are too few."""
    if not x.shape[-1]:
        x, present = np.full_like(x, 0, shape=(*x.shape[:-1], 1)), False
    gaps = np.isnan(x)
    valid = ~gaps & present
    count = np.sum(valid, -1).astype(x.real.dtype)
    enough = count >= max(min_count, _fewest(name, ddof))
    if not skipna:
        enough = enough & ~np.any(gaps & present, -1)
    with np.errstate(all="ignore"):
        if name in _IDENTITIES:
            result = getattr(np, name)(np.where(valid, x, _IDENTITIES[name]), -1)
        elif name in ("median", "quantile"):
            result = _quantile(np.where(valid, x, np.inf), count, q, interpolation)
        else:
            result = _moment(name, x, valid, count, ddof)
    return np.where(enough, result, np.nan)[()]


def _fewest(name: str, ddof: int) -> int:
    """How many values a reduction needs."""
    return ddof + 1 if name in _SPREADS else _FEWEST.get(name, 1)


def _moment(name: str, x: Array, valid: Array, n: Array, ddof: int) -> Array:
    mean = np.sum(np.where(valid, x, 0), -1) / np.maximum(n, 1)
    if name == "mean":
        return mean
    deviations = np.where(valid, x - mean[..., None], 0)
    freedom = np.maximum(n - ddof, 1)
    if name in ("std", "sem"):  # as a norm, whose derivative is defined where all values agree
        std = np.linalg.norm(deviations, axis=-1) / np.sqrt(freedom)
        return std if name == "std" else std / np.sqrt(np.maximum(n, 1))
    squares = np.sum((deviations * deviations.conj()).real, -1)
    if name == "var":
        return squares / freedom
    # The unbiased estimates G1 and G2.
    if name == "skew":
        return n * np.sqrt(n - 1) / (n - 2) * np.sum(deviations**3, -1) / squares**1.5
    ratio = np.sum(deviations**4, -1) / squares**2
    return (n - 1) * (n * (n + 1) * ratio - 3 * (n - 1)) / ((n - 2) * (n - 3))


def _quantile(x: Array, count: Array, q: float, interpolation: str) -> Array:
    """A quantile of the `count` smallest elements."""
    ordered, position = np.sort(x, -1), q * np.maximum(count.astype(float) - 1, 0)

    def element(rank: Array) -> Array:
        return np.take_along_axis(ordered, rank.astype(np.intp)[..., None], -1)[..., 0]

    below, above = np.floor(position), np.ceil(position)
    if interpolation in ("linear", "midpoint"):
        low, high = element(below), element(above)
        share = (position - below).astype(count.dtype) if interpolation == "linear" else 0.5
        return np.where(below == above, low, low + (high - low) * share)
    return element({"lower": below, "higher": above, "nearest": np.rint(position)}[interpolation])


def accumulate(name: str, x: Array, skipna: bool = True) -> Array:
    """One of `ACCUMULATIONS`. A gap stays one, and without `skipna` so is all that follows it."""
    name, gaps = name.removeprefix("cum"), np.isnan(x)
    result = _RUNNING[name].accumulate(np.where(gaps, _IDENTITIES[name], x), -1)
    return np.where(gaps if skipna else np.cumsum(gaps, -1) > 0, np.nan, result)


def _tables(start: Array, end: Array) -> list[tuple[Array, Array, Array]]:
    """Ranges of positions as the rows of tables: which ranges, the positions, and which are real.

    Ranges of like length share a table, so that padding at most doubles the work.
    """
    lengths = end - start
    classes = np.frexp(lengths)[1]
    tables = []
    for size in np.unique(classes):
        (rows,) = np.nonzero(classes == size)
        steps = np.arange(lengths[rows].max(initial=0))
        present = steps < lengths[rows, None]
        tables.append((rows, np.where(present, start[rows, None] + steps, 0), present))
    return tables


def map_ranges(function: Callable[[Array, Array], Array], start: Array, end: Array) -> Array:
    """A number for each range. `function` gets a table of positions, and which are present."""
    if not (tables := _tables(start, end)):
        return np.empty(0)
    parts = [function(at, present) for _, at, present in tables]
    return np.concatenate(parts)[np.argsort(np.concatenate([rows for rows, _, _ in tables]))]


def reduce_ranges(name: str, x: Array, start: Array, end: Array, **options: Any) -> Array:
    """`reduce` of each `x[start[i]:end[i]]`."""
    return map_ranges(
        lambda at, present: reduce(name, x[at], present=present, **options), start, end
    )


def reduce_prefixes(name: str, x: Array, end: Array, min_count: int, ddof: int = 1) -> Array:
    """One of `RUNNING_REDUCTIONS` of each `x[:end[i]]`, in one pass over `x`."""
    x = np.concatenate([[np.nan], x])
    gaps = np.isnan(x)
    count = np.cumsum(~gaps)
    basic = name if name in _RUNNING else "sum"
    result = _RUNNING[basic].accumulate(np.where(gaps, _IDENTITIES[basic], x))
    if name not in _RUNNING:
        result = result / np.maximum(count, 1)
    if name in _SPREADS:  # Welford's update, which does not cancel as a sum of squares would
        steps = np.where(gaps | (count < 2), 0, (x - np.roll(result, 1)) * (x - result))
        result = np.cumsum(steps) / np.maximum(count - ddof, 1)
        result = result / np.maximum(count, 1) if name == "sem" else result
        result = result if name == "var" else np.sqrt(np.where(result > 0, result, 0))
    return np.where(count >= max(min_count, _fewest(name, ddof)), result, np.nan)[end]


def _grouped(ids: Array, count: int) -> tuple[Array, Array, Array]:
    """The order that sorts by group, and each group's range in it. An id of -1 is in none."""
    order = np.argsort(ids, kind="stable")
    edges = np.searchsorted(ids[order], np.arange(count + 1))
    return order, edges[:-1], edges[1:]


def reduce_groups(name: str, x: Array, ids: Array, count: int, **options: Any) -> Array:
    """`reduce` of each of `count` groups, where `ids` has the group of each element."""
    order, start, end = _grouped(ids, count)
    return reduce_ranges(name, x[order], start, end, **options)


def accumulate_groups(name: str, x: Array, ids: Array, count: int, skipna: bool) -> Array:
    """`accumulate` within each group, in the order of `x`."""
    order, start, end = _grouped(ids, count)
    result = np.full_like(x, np.nan)
    for _, at, present in _tables(start, end):
        result[order[at][present]] = accumulate(name, x[order[at]], skipna)[present]
    return result
