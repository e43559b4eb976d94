"""`rolling`, `expanding` and `ewm` of tracked columns.

pandas still finds the windows, goes through the columns and the groups, and labels the result. Only
the function that it applies to each column is ours.
"""

import inspect
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import Expanding, ExponentialMovingWindow, Rolling

from tape.backends import Array
from tape.core.containers.adapters import Function
from tape.core.tensor import Tensor
from tape.errors import NoGradientError
from tape.interop.containers import override
from tape.interop.pandas import statistics
from tape.interop.pandas.array import TensorArray, as_column, numbers_in
from tape.interop.pandas.columns import tracked_positions
from tape.interop.pandas.methods import correlation, covariance
from tape.ops.arrays import asarray
from tape.ops.dispatch import holds_tensor

_WINDOWS = Rolling, Expanding


def _arguments(method: Function, *args: Any, **kwargs: Any) -> dict[str, Any]:
    bound = inspect.signature(method).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def _is_tracked(window: Any) -> bool:
    return bool(tracked_positions(window._selected_obj))


def _finite(column: Any) -> Array:
    """Windows work on doubles, and take an infinity for a gap."""
    x = numbers_in(column).astype(float)
    return np.where(np.isinf(x), np.nan, x)


def _apply(window: Any, function: Function, numeric_only: bool = False) -> Any:
    """Call `function(x, start, end, min_count)` for each column, as pandas calls its own."""
    twin = object.__new__(type(window))
    vars(twin).update(vars(window))
    twin._prep_values = lambda x: (
        _finite(x) if isinstance(x, TensorArray) else window._prep_values(x)
    )
    return twin._apply(lambda *args: as_column(function(*args)), "tape", numeric_only)


@override(_WINDOWS, *statistics.REDUCTIONS - {"prod"})
def _reduce(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_tracked(self):
        return original(self, *args, **kwargs)
    name, given = original.__name__, _arguments(original, self, *args, **kwargs)
    options = {key: given[key] for key in ("ddof", "q", "interpolation") if key in given}

    def reduce(x: Array, start: Array, end: Array, min_count: int) -> Array:
        if name in statistics.RUNNING_REDUCTIONS and not start.any():
            return statistics.reduce_prefixes(name, x, end, min_count, **options)
        return statistics.reduce_ranges(name, x, start, end, min_count=min_count, **options)

    return _apply(self, reduce, given["numeric_only"])


@override(_WINDOWS, "apply")
def _apply_function(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    given = _arguments(original, self, *args, **kwargs)
    index = self._on

    def each(x: Array, start: Array, end: Array, min_count: int) -> Array:
        known, results = np.asarray(~np.isnan(x)), []
        for window in map(slice, start, end):
            part = x[window] if given["raw"] else pd.Series(x[window], index[window])
            enough = known[window].sum() >= min_count
            extra, keywords = given["args"] or (), given["kwargs"] or {}
            results.append(given["func"](part, *extra, **keywords) if enough else np.nan)
        return asarray(results).astype(float)

    return _apply(self, each)  # even for plain columns, as the function may use tracked values


@override(_WINDOWS, "cov", "corr")
def _pairwise(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    given = _arguments(original, self, *args, **kwargs)
    table, other = self._selected_obj, given["other"]
    is_pair = table.ndim == 1 and isinstance(other, pd.Series) and other.index.equals(table.index)
    if not is_pair or hasattr(self, "_grouper") or not holds_tensor((table, other)):
        return original(self, *args, **kwargs)
    y = _finite(other)

    def each(x: Array, start: Array, end: Array, min_count: int) -> Array:
        def reduce(at: Array, present: Array) -> Array:
            options = {"present": present, "min_count": min_count}
            if original.__name__ == "corr":
                return correlation(x[at], y[at], **options)
            return covariance(x[at], y[at], given["ddof"], **options)

        return statistics.map_ranges(reduce, start, end)

    return _apply(self, each).rename(table.name if table.name == other.name else None)


def _recurrence(a: Array, b: Array) -> Array:
    """The solution of `y[t] = a[t] * y[t - 1] + b[t]`, by a scan that doubles its reach."""
    reach = 1
    while reach < len(b):
        b = np.concatenate([b[:reach], b[reach:] + a[reach:] * b[:-reach]])
        a = np.concatenate([a[:reach], a[reach:] * a[:-reach]])
        reach *= 2
    return b


def _shares(known: Array, steps: Array, keep: Any, window: Any) -> Array:
    """For each value that is known, the share of the new mean that the previous mean makes up."""
    passed = np.diff(np.cumsum(steps * known if window.ignore_na else steps)[known])
    decay = keep**passed
    if not window.adjust:  # the weights are scaled to sum to 1 after each value
        new = 1 - decay if window.times is not None else 1 - keep
        return np.concatenate([[0.0], decay / (decay + new)])
    return 1 - 1 / _recurrence(np.concatenate([[0.0], decay]), np.ones(known.sum()))


def _weighted(name: str, x: Array, share: Array, bias: bool) -> Array:
    mean = _recurrence(share, (1 - share) * x)
    if name == "mean":
        return mean
    step = x - np.concatenate([x[:1], mean[:-1]])
    variance = _recurrence(share, share * (1 - share) * step**2)
    if not bias:
        squares = _recurrence(share**2, (1 - share) ** 2)  # of the weights, which sum to 1
        with np.errstate(all="ignore"):
            variance = np.where(squares < 1, variance / (1 - squares), np.nan)
    return variance if name == "var" else np.sqrt(np.where(variance == 0, 0, variance))


@override(ExponentialMovingWindow, "mean", "var", "std")
def _exponential(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_tracked(self) and not isinstance(self._com, Tensor):
        return original(self, *args, **kwargs)
    name, given = original.__name__, _arguments(original, self, *args, **kwargs)
    if self.times is not None and hasattr(self, "_grouper"):
        raise NoGradientError("ewm with `times` has no derivative rule within groups. Use apply.")

    def each(x: Array, start: Array, end: Array, min_count: int) -> Array:
        parts = []
        for part in map(slice, start, end):  # the groups
            known = np.asarray(~np.isnan(x[part]))
            steps = np.ones(len(known)) if self.times is None else np.append(1, self._deltas)
            results, count = x[part][known], np.cumsum(known)
            if known.any():
                share = _shares(known, steps, self._com / (1 + self._com), self)
                results = _weighted(name, results, share, given.get("bias", False))
            parts.append(np.append(results, np.nan)[np.where(count < min_count, 0, count) - 1])
        return np.concatenate(parts)

    return _apply(self, each, given["numeric_only"])


@override(ExponentialMovingWindow, "__init__")
def _tracked_decay(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    """Let `alpha`, `span`, `halflife` or `com` be tracked. pandas would call `float` on it."""
    bound = inspect.signature(original).bind(self, *args, **kwargs)
    tracked = {key: x for key, x in bound.arguments.items() if isinstance(x, Tensor)}
    bound.arguments.update({key: x.numpy()[()] for key, x in tracked.items()})
    original(*bound.args, **bound.kwargs)
    for key, x in tracked.items():
        if key in _CENTRES:
            setattr(self, key, x)
            self._com = _CENTRES[key](x)


_CENTRES: dict[str, Function] = {
    "com": lambda com: com,
    "span": lambda span: (span - 1) / 2,
    "halflife": lambda halflife: 1 / np.expm1(np.log(2) / halflife),
    "alpha": lambda alpha: (1 - alpha) / alpha,
}
"""The centre of mass of the weights, from each way to give their decay."""
