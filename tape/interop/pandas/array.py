"""The ExtensionArray that holds a Tensor as a column of a Series or a DataFrame.

It behaves as a column of plain floats does: a gap is a NaN, and comparisons give plain booleans.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype, no_default
from pandas.api.indexers import check_array_indexer
from pandas.api.types import is_list_like, pandas_dtype

from tape.backends import Array, DType
from tape.core.checks.exits import glance, leave
from tape.core.tensor import Tensor, is_inexact
from tape.errors import NoGradientError
from tape.interop.containers import is_called_by
from tape.interop.pandas import statistics
from tape.ops.arrays import alias, as_tensor, asarray, cast
from tape.ops.dispatch import Function, holds_tensor

LABELLED = pd.Series, pd.DataFrame, pd.Index

_DISCRETE = "any all idxmin idxmax rank".split()


class TensorDtype(ExtensionDtype):  # type: ignore[misc]
    """The dtype of a `TensorArray`. To all but pandas it passes for that of its Tensor."""

    _metadata = ("numbers",)
    _is_numeric = True
    na_value = np.nan

    def __init__(self, numbers: Any = np.float64) -> None:
        self.numbers: DType = np.dtype(numbers)

    @property
    def name(self) -> str:
        return f"Tensor[{self.numbers}]"

    @property
    def type(self) -> Any:
        return self.numbers.type

    @property
    def kind(self) -> str:
        return self.numbers.kind

    @property
    def itemsize(self) -> int:
        return self.numbers.itemsize

    @property
    def dtype(self) -> DType:
        """What `np.dtype` reads. If pandas found it, it would take the column for a plain one."""
        if is_called_by("pandas"):
            raise AttributeError("dtype")
        return self.numbers

    def __eq__(self, other: object) -> bool:
        if isinstance(other, TensorDtype):
            return self.numbers == other.numbers
        return not is_called_by("pandas") and bool(self.numbers == other)

    def __hash__(self) -> int:
        return hash((TensorDtype, self.numbers))

    def __repr__(self) -> str:
        return self.name

    @classmethod
    def construct_array_type(cls) -> Any:
        return TensorArray

    def _get_common_dtype(self, dtypes: list[Any]) -> TensorDtype | None:
        if any(dtype.kind not in "iufc" for dtype in dtypes):
            return None
        return TensorDtype(np.result_type(*[dtype.type for dtype in dtypes]))


def numbers_in(value: Any) -> Any:
    """A Tensor, a plain array or a number for anything that pandas gives a column to work with."""
    if isinstance(value, pd.Series | pd.Index):
        value = value.array
    if isinstance(value, TensorArray):
        return value.tensor
    if isinstance(value, ExtensionArray):
        has_gaps = value.dtype.kind in "biuf" and value.dtype.na_value is pd.NA
        value = value.to_numpy(float, na_value=np.nan) if has_gaps else np.asarray(value)
    if type(value) is np.ndarray and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list | tuple):
        return asarray([numbers_in(item) for item in value])
    if isinstance(value, np.ndarray):
        return asarray(value)
    return np.nan if value is None or value is pd.NA else value


def as_column(result: Any) -> Any:
    """What pandas should get for a result: only a vector of floats stays in a Tensor."""
    if isinstance(result, tuple):
        return tuple(map(as_column, result))
    if not isinstance(result, Tensor):
        return result
    if not is_inexact(result.dtype):
        return np.asarray(result)[()]
    return TensorArray(result) if result.ndim == 1 else result


class TensorArray(ExtensionArray):  # type: ignore[misc]
    """A vector of floats, held in `tensor`."""

    __pandas_priority__ = 1500  # above that of other columns, and below that of an Index
    __array_priority__ = 1500

    def __init__(self, tensor: Any) -> None:
        self.tensor: Any = tensor
        self._dtype = TensorDtype(tensor.dtype)

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> TensorArray:
        if not hasattr(scalars, "dtype"):
            scalars = list(scalars)
        x: Any = as_tensor(numbers_in(scalars))
        if x.ndim != 1:
            raise ValueError(f"Data must be 1-dimensional, got an array of shape {x.shape} instead")
        numbers = x.dtype if is_inexact(x.dtype) else np.float64
        return cls(cast(alias(x) if copy else x, numbers if dtype is None else dtype.type))

    @classmethod
    def _from_factorized(cls, values: Any, original: Any) -> TensorArray:
        return cls._from_sequence(values, dtype=original.dtype)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[TensorArray]) -> TensorArray:
        return cls(np.concatenate([array.tensor for array in to_concat]))

    def _cast_pointwise_result(self, values: Any) -> Any:
        """What `map`, `apply` and `agg` give need not be floats."""
        items = list(values)
        if any(isinstance(x, Tensor) and is_inexact(x.dtype) and not x.ndim for x in items):
            return self._from_sequence(items)
        items = [as_column(x) if isinstance(x, Tensor) and not x.ndim else x for x in items]
        column = pd.Series(items, dtype=None if items else self.tensor.dtype)
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array

    @property
    def dtype(self) -> TensorDtype:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return int(self.tensor.nbytes)

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[Any]:
        yield from self.tensor

    def _key(self, key: Any) -> Any:
        if isinstance(key, tuple) and len(rest := [k for k in key if k is not ...]) == 1:
            key = rest[0]
        is_array = is_list_like(key) and not isinstance(key, Tensor | tuple)
        return check_array_indexer(self, key) if is_array else key

    def __getitem__(self, key: Any) -> Any:
        return as_column(self.tensor[self._key(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tensor[self._key(key)] = numbers_in(value)

    def copy(self) -> TensorArray:
        return TensorArray(alias(self.tensor))

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Any:
        indices = np.asarray(indices, np.intp)
        x = self.tensor
        if allow_fill and (indices < 0).any():  # -1 then takes the value at the end
            x = np.append(x, cast(asarray(numbers_in(fill_value)), x.dtype))
        return TensorArray(x[indices])

    def shift(self, periods: int = 1, fill_value: Any = None) -> Any:
        sources = np.arange(len(self)) - periods
        sources[(sources < 0) | (sources >= len(self))] = -1
        return self.take(sources, allow_fill=True, fill_value=fill_value)

    def _where(self, mask: Any, value: Any) -> TensorArray:
        return TensorArray(np.where(mask, self.tensor, numbers_in(value)))

    def _pad_or_backfill(self, **options: Any) -> Any:
        """pandas 2 uses its own only for a class that says so, if that has a `fillna`."""
        return super()._pad_or_backfill(**options)

    def fillna(self, value: Any, limit: int | None = None, copy: bool = True, **_: Any) -> Any:
        gaps = np.isnan(self.tensor)
        if limit is not None:
            gaps = gaps & (np.cumsum(gaps) <= limit)
        result = self.copy() if copy else self[:]
        result.tensor[...] = np.where(gaps, numbers_in(value), self.tensor)
        return result

    def interpolate(self, *, method: str, index: Any, axis: int, copy: bool, **options: Any) -> Any:
        if method not in ("linear", "time", "index", "values"):
            raise NoGradientError(
                f"interpolate({method!r}) has no derivative rule for a tracked column. Use a "
                "linear method, or tape.scipy.interpolate."
            )
        gaps = self.isna()
        # Between two known values, pandas' interpolation of their positions tells the weights.
        known = pd.Series(np.where(gaps, np.nan, np.cumsum(~gaps) - 1.0), index)
        if method != "linear":
            options["method"] = "time" if method == "time" else "values"
        options.pop("fill_value", None)
        rank = known.interpolate(**options).to_numpy()
        (filled,) = np.nonzero(gaps & ~np.isnan(rank))
        values, rank, result = self.tensor[~gaps], rank[filled], alias(self.tensor)
        low, high = values[np.floor(rank).astype(np.intp)], values[np.ceil(rank).astype(np.intp)]
        result[filled] = low + (high - low) * (rank % 1)
        return TensorArray(result)

    def round(self, decimals: int = 0, *args: Any, **kwargs: Any) -> TensorArray:
        return TensorArray(np.round(self.tensor, decimals))

    # Conversions.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if dtype is not None and np.dtype(dtype) == object:
            return np.fromiter(self, object, len(self))
        values = leave(
            self.tensor,
            "a column that pandas or NumPy converted to a plain array",
            "Compute this step with NumPy's functions on the column's to_numpy(), and use "
            "`import tape.numpy as np` for np.asarray and np.where.",
        )
        return np.array(values, dtype)

    def to_numpy(self, dtype: Any = None, copy: bool = False, na_value: Any = no_default) -> Any:
        """pandas hands the result to compiled code, so it must get a plain array or an error."""
        filled = self if na_value is no_default else self.fillna(na_value)
        if is_called_by("pandas"):
            return np.array(filled, dtype)
        return cast(alias(filled.tensor) if copy else filled.tensor, dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = pandas_dtype(dtype)
        if dtype.kind in "fc":
            return self._from_sequence(self, dtype=dtype, copy=copy)
        if dtype.kind not in "biu":
            return super().astype(dtype, copy)
        whole = self.tensor != 0 if dtype.kind == "b" else np.trunc(self.tensor)
        plain = pd.Series(whole.numpy()).astype(dtype)
        return plain.to_numpy() if isinstance(dtype, np.dtype) else plain.array

    def _formatter(self, boxed: bool = False) -> Function:
        return lambda x: f"{glance(x):g}" if isinstance(x, Tensor) else str(x)

    # What has no derivative is computed by pandas, from the values.

    def isna(self) -> Array:
        return np.asarray(np.isnan(self.tensor))

    def isin(self, values: Any) -> Array:
        return np.asarray(np.isin(self.tensor, numbers_in(values)))

    def _values_for_argsort(self) -> Array:
        """Ranks order as the values do, and a trace that reads them holds for that order."""
        ranks = np.asarray(np.searchsorted(np.sort(self.tensor), self.tensor))
        return np.where(self.isna(), np.nan, ranks)

    def duplicated(self, keep: Any = "first") -> Array:
        return pd.Series(self._values_for_argsort()).duplicated(keep).to_numpy()

    def factorize(self, use_na_sentinel: bool = True) -> tuple[Array, Any]:
        codes, _ = pd.factorize(self._values_for_argsort(), use_na_sentinel=use_na_sentinel)
        found, first = np.unique(codes, return_index=True)
        return codes, self.take(first[found >= 0])

    def unique(self) -> Any:
        return self.factorize(use_na_sentinel=False)[1]

    def searchsorted(self, value: Any, side: Any = "left", sorter: Any = None) -> Any:
        return as_column(np.searchsorted(self.tensor, numbers_in(value), side, sorter))

    # Arithmetic.

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, LABELLED) for x in inputs):
            return NotImplemented
        if "out" in options:
            options["out"] = tuple(map(numbers_in, options["out"]))
        return as_column(getattr(ufunc, method)(*map(numbers_in, inputs), **options))

    def _reduce(
        self, name: str, *, skipna: bool = True, keepdims: bool = False, **options: Any
    ) -> Any:
        x = self.tensor[None] if keepdims else self.tensor
        if name in ("any", "all"):
            counted = ~np.isnan(x) | (not skipna)
            return as_column(getattr(np, name)(np.where(counted, x != 0, name == "all"), -1))
        if name in ("argmin", "argmax"):
            position = getattr(self, name)(skipna)
            return np.array([position]) if keepdims else position
        return as_column(statistics.reduce(_known(name), x, skipna=skipna, **_counts(options)))

    def _accumulate(self, name: str, *, skipna: bool = True, **options: Any) -> TensorArray:
        return TensorArray(statistics.accumulate(name, self.tensor, skipna))

    def _quantile(self, qs: Any, interpolation: str) -> TensorArray:
        options: dict[str, Any] = {"interpolation": interpolation}
        found = [statistics.reduce("quantile", self.tensor, q=q, **options) for q in qs]
        return self._from_sequence(found, dtype=self.dtype)

    def _groupby_op(self, *, how: str, ngroups: int, ids: Any, **options: Any) -> Any:
        skipna = options.get("skipna", True)
        if how in statistics.ACCUMULATIONS:
            return as_column(statistics.accumulate_groups(how, self.tensor, ids, ngroups, skipna))
        if how in _DISCRETE:
            ranks = self._values_for_argsort() if how not in ("any", "all") else self._truths()
            return _plain_groupby(ranks, how, ngroups, ids, options)
        if how in ("first", "last"):
            positions = np.where(self.isna(), np.nan, np.arange(len(self)))
            chosen = _plain_groupby(positions, how, ngroups, ids, options)
            return self.take(np.nan_to_num(chosen, nan=-1), allow_fill=True)
        x, counts = self.tensor, _counts(options)
        return as_column(
            statistics.reduce_groups(_known(how), x, ids, ngroups, skipna=skipna, **counts)
        )

    def _truths(self) -> Array:
        return np.where(self.isna(), np.nan, np.asarray(self.tensor != 0))

    def _groupby_quantile(self, *, qs: Any, starts: Any, ends: Any, **options: Any) -> Any:
        """The column has been sorted by group."""
        x, how = self.tensor, options["interpolation"]
        found = [
            statistics.reduce_ranges("quantile", x, starts, ends, q=q, interpolation=how)
            for q in qs
        ]
        return TensorArray(np.stack(found, 1).ravel())


def _known(name: str) -> str:
    if name not in statistics.REDUCTIONS:
        raise NoGradientError(
            f"pandas' {name} has no derivative rule for a tracked column. Write it with "
            f"{', '.join(sorted(statistics.REDUCTIONS))}, first or last."
        )
    return name


def _counts(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("ddof", "min_count") if name in options}


def _plain_groupby(values: Array, how: str, count: int, ids: Any, options: Any) -> Array:
    """pandas' own result for each group of a plain column, in which idxmin gives positions."""
    keys = pd.Categorical.from_codes(ids, pd.RangeIndex(count))
    groups = pd.Series(values).groupby(keys, observed=False)
    if how in ("idxmin", "idxmax"):
        best = groups.transform(how[3:], skipna=options.get("skipna", True))
        hits = pd.Series(np.where(values == best, np.arange(len(values)), np.nan))
        return hits.groupby(keys, observed=False).first().fillna(-1).to_numpy(np.intp)
    passed: tuple[str, ...] = ("skipna", "min_count") if how in ("first", "last") else ("skipna",)
    if how == "rank":
        options = {**options, "method": options["ties_method"]}
        passed = ("method", "ascending", "na_option", "pct")
    return getattr(groups, how)(**{k: options[k] for k in passed if k in options}).to_numpy()


def _operator(function: Function, reflected: bool = False) -> Function:
    def method(self: TensorArray, *others: Any) -> Any:
        if any(isinstance(other, LABELLED) for other in others):
            return NotImplemented
        x = self.tensor
        operands = [x, *[_weak(numbers_in(other), x) for other in others]]
        with np.errstate(all="ignore"):
            return as_column(function(*operands[:: -1 if reflected else 1]))

    return method


def _weak(value: Any, column: Tensor) -> Any:
    """As in pandas, a scalar does not widen a column of narrower floats."""
    is_float = holds_tensor(value) and not value.ndim and value.dtype.kind == column.dtype.kind
    return cast(value, column.dtype) if is_float else value


for _name in "add sub mul truediv floordiv mod pow matmul divmod".split():
    _function = getattr(operator, _name, divmod)
    setattr(TensorArray, f"__{_name}__", _operator(_function))
    setattr(TensorArray, f"__r{_name}__", _operator(_function, reflected=True))
for _name in "eq ne lt le gt ge neg pos abs".split():
    setattr(TensorArray, f"__{_name}__", _operator(getattr(operator, _name)))
