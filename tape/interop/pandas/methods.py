"""What pandas computes on plain arrays, without asking its columns."""

import functools
import importlib
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from tape.backends import Array
from tape.core.containers.adapters import Function, adapter_for
from tape.interop.containers import holds_live, override
from tape.interop.pandas import statistics
from tape.interop.pandas.array import as_column, numbers_in
from tape.interop.pandas.columns import as_array, columns_of, tracked_positions
from tape.ops.dispatch import holds_tensor
from tape.ops.protocols.storing import into

_TABLES = pd.Series, pd.DataFrame
_OPERATORS = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "truediv",
    np.power: "pow",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    np.matmul: "matmul",
}


def _plain_or_tensor(x: Any) -> Any:
    return as_array(x) if isinstance(x, _TABLES) else numbers_in(x)


def _labelled(result: Any, like: Any, name: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(_labelled(item, like, name) for item in result)
    if result.shape != like.shape:
        return result
    labels = {"columns": like.columns} if like.ndim == 2 else {"name": name}
    return like._constructor(result, like.index, **labels).__finalize__(like)


@override(_TABLES, "__array_ufunc__")
def _ufunc(
    original: Function, self: Any, ufunc: Any, method: str, *inputs: Any, **options: Any
) -> Any:
    adapters = {adapter_for(type(x)) for x in inputs if hasattr(x, "dims")}
    if method != "__call__" or adapters or not holds_tensor((inputs, options)):
        return original(self, ufunc, method, *inputs, **options)
    if out := options.pop("out", None):
        result = ufunc(*inputs, **options)
        into(out, _plain_or_tensor(result))
        return result
    if (name := _OPERATORS.get(ufunc)) and not options:  # which aligns a frame with a Series
        x, y = inputs
        is_left = isinstance(x, pd.DataFrame) or (not isinstance(y, pd.DataFrame) and x is self)
        return getattr(x, f"__{name}__")(y) if is_left else getattr(y, f"__r{name}__")(x)
    tables = [x for x in inputs if isinstance(x, _TABLES)]
    if len({table.ndim for table in tables}) > 1:
        return original(self, ufunc, method, *inputs, **options)  # which raises
    like = functools.reduce(lambda a, b: a.align(b)[0], tables)
    aligned = [x.align(like, "right")[0] if isinstance(x, _TABLES) else x for x in inputs]
    names = {table.name for table in tables if table.ndim == 1}
    result = ufunc(*map(_plain_or_tensor, aligned), **options)
    return _labelled(result, like, names.pop() if len(names) == 1 else None)


def _outline(x: Any) -> Any:
    """Zeros with the labels of `x`, on which pandas can show what labels a result has."""
    zeros = np.zeros(np.shape(x))
    return x._constructor(zeros, *x.axes) if isinstance(x, _TABLES) else zeros


@override(_TABLES, "dot")
def _dot(original: Function, self: Any, other: Any) -> Any:
    if not holds_tensor((self, other)):
        return original(self, other)
    like = original(_outline(self), _outline(other))
    if isinstance(other, _TABLES) and not other.index.equals(self.axes[-1]):
        other = other.reindex(self.axes[-1])
    product = np.dot(as_array(self), _plain_or_tensor(other))
    return _labelled(product, like, None) if isinstance(like, _TABLES) else product


@override(_TABLES, "__rmatmul__")
def _reflected_dot(original: Function, self: Any, other: Any) -> Any:
    if not holds_tensor((self, other)):
        return original(self, other)
    product = self.T.dot(np.transpose(_plain_or_tensor(other)))
    return product.T if np.ndim(product) == 2 else product


def covariance(x: Array, y: Array, ddof: int, **options: Any) -> Array:
    """Along the last axis, of the pairs that have no gap."""
    valid = ~(np.isnan(x) | np.isnan(y)) & options.pop("present", True)
    dx, dy = (z - statistics.reduce("mean", z, present=valid)[..., None] for z in (x, y))
    options["min_count"] = max(options.get("min_count") or 0, ddof + 1)
    total = statistics.reduce("sum", dx * dy, present=valid, **options)
    return total / np.maximum(np.sum(valid, -1) - ddof, 1)


def correlation(x: Array, y: Array, **options: Any) -> Array:
    """Pearson's, along the last axis, of the pairs that have no gap."""
    options["present"] = ~(np.isnan(x) | np.isnan(y)) & options.get("present", True)
    xy, xx, yy = (covariance(a, b, 1, **options) for a, b in ((x, y), (x, x), (y, y)))
    with np.errstate(all="ignore"):
        return xy / np.sqrt(xx * yy)


def _pair(x: Any, y: Any) -> list[Array]:
    return [numbers_in(column) for column in x.align(y, "inner")]


@override(pd.Series, "cov")
def _cov(original: Function, self: Any, other: Any, min_periods: Any = None, ddof: Any = 1) -> Any:
    if not holds_tensor((self, other)):
        return original(self, other, min_periods, ddof)
    x, y = _pair(self, other)
    return covariance(x, y, 1 if ddof is None else ddof, min_count=min_periods)


@override(pd.Series, "corr")
def _corr(
    original: Function, self: Any, other: Any, method: Any = "pearson", min_periods: Any = None
) -> Any:
    if not holds_tensor((self, other)):
        return original(self, other, method, min_periods)
    if method in ("spearman", "kendall"):  # only the order counts
        return original(self.rank(), other.rank(), method, min_periods)
    x, y = _pair(self, other)
    if method == "pearson":
        return correlation(x, y, min_count=min_periods)
    return original(self, other, method, min_periods)


@override(pd.DataFrame, "cov", "corr")
def _pairwise(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not tracked_positions(self):
        return original(self, *args, **kwargs)
    name = original.__name__
    *args, numeric_only = args if len(args) == 3 else (*args, kwargs.pop("numeric_only", False))  # type: ignore[assignment]
    table = self.select_dtypes(["number", "bool"]) if numeric_only else self
    columns = [column.astype(float) for column in columns_of(table)]
    rows = [[getattr(x, name)(y, *args, **kwargs) for y in columns] for x in columns]
    return self._constructor(rows, table.columns, table.columns)


@override(pd.Series, "clip")
def _clip(original: Function, self: Any, lower: Any = None, upper: Any = None, **kw: Any) -> Any:
    """pandas would read the comparisons, which a compiled function would then depend on."""
    bounds = [-np.inf if lower is None else lower, np.inf if upper is None else upper]
    if any(kw.values()) or any(map(np.ndim, bounds)) or not holds_live((self, bounds)):
        return original(self, lower, upper, **kw)
    x, (low, high) = numbers_in(self), bounds
    low, high = (np.where(np.isnan(b), side * np.inf, b) for b, side in ((low, -1), (high, 1)))
    clipped = np.clip(x, np.minimum(low, high), np.maximum(low, high))
    return _labelled(clipped.astype(np.result_type(x.dtype, 0.0)), self, self.name)


@override(pd.DataFrame, "transpose")
def _transpose(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """pandas would move the elements one at a time."""
    if not tracked_positions(self) or any(dtype.kind not in "iufc" for dtype in self.dtypes):
        return original(self, *args, **kwargs)
    rows = {k: as_column(row) for k, row in enumerate(as_array(self))}
    return self._constructor(rows, self.columns).set_axis(self.index, axis=1).__finalize__(self)


@override(pd.Series, "nlargest", "nsmallest")
def _extremes(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not tracked_positions(self):
        return original(self, *args, **kwargs)
    return self.iloc[original(self.reset_index(drop=True).rank(), *args, **kwargs).index]


@override(importlib.import_module("pandas.core.apply").FrameColumnApply, "series_generator")
def _rows(original: Function, self: Any) -> Any:
    """For `apply` along rows."""
    table = self.obj
    return (
        (table.iloc[i] for i in range(len(table))) if tracked_positions(table) else original(self)
    )


@override(DataFrameGroupBy, "_wrap_applied_output_series")
def _stacked_groups(original: Function, self: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
    """For an `apply` that gives a Series for each group. pandas stacks those as plain arrays."""
    values = [x.astype(object) if x is not None and tracked_positions(x) else x for x in values]
    return original(self, values, *args, **kwargs)
