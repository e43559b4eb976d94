"""How a Tensor becomes a column, and how columns become a Tensor again."""

import importlib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import no_default
from pandas.api.types import is_object_dtype
from pandas.arrays import NumpyExtensionArray
from pandas.errors import LossySetitemError

from tape.core import recording
from tape.core.tensor import Tensor, is_inexact
from tape.interop.containers import holds_live, is_called_by, is_live, override
from tape.interop.pandas.array import TensorArray, TensorDtype, as_column, numbers_in
from tape.interop.records import Records
from tape.ops.arrays import alias, asarray, cast
from tape.ops.dispatch import Function

_TABLES = pd.Series, pd.DataFrame


def tracked_positions(table: Any) -> list[int]:
    """The positions of the columns of a Series or a DataFrame that hold Tensors."""
    dtypes = table.dtypes if table.ndim == 2 else [table.dtype]
    return [k for k, dtype in enumerate(dtypes) if isinstance(dtype, TensorDtype)]


def columns_of(table: Any) -> list[Any]:
    """The columns of a DataFrame, or a Series as its only one."""
    return [column for _, column in table.items()] if table.ndim == 2 else [table]


def as_array(table: Any) -> Any:
    """The numbers of a Series, an Index or a DataFrame: a Tensor if any column holds one."""
    if not tracked_positions(table):
        return np.asarray(table)
    if table.ndim == 1:
        return table.array.tensor
    if any(dtype.kind not in "biufc" for dtype in table.dtypes):
        return np.asarray(table, object)
    return np.stack([numbers_in(column) for column in columns_of(table)], 1)


def _as_vector(data: Any, length: int | None = None) -> Any:
    """A column for data that holds live Tensors. Anything else is left for pandas to convert."""
    if isinstance(data, Iterator):
        data = list(data)
    if isinstance(data, NumpyExtensionArray) and data.dtype.kind == "O":
        return data if (found := _gathered(data.to_numpy())) is None else found
    if type(data) is np.ndarray and data.dtype == object and data.ndim == 1:
        return data if (found := _gathered(data)) is None else found
    if isinstance(data, list | tuple):
        is_flat = holds_live(data) and all(map(_is_number, data))
        return _as_vector(numbers_in(data)) if is_flat else data
    if isinstance(data, pd.Series | pd.DataFrame | pd.Index | dict) or not holds_live(data):
        return data
    x: Any = np.ma.filled(data, np.nan) if isinstance(data, np.ma.MaskedArray) else data
    x = x.tensor if isinstance(x, TensorArray) else asarray(x)
    if not x.ndim and length is not None:
        x = np.broadcast_to(x, length)
    if x.ndim == 2 and x.shape[1] == 1:
        x = x[:, 0]
    if x.ndim > 1:
        raise ValueError(f"Data must be 1-dimensional, got ndarray of shape {x.shape} instead")
    return as_column(alias(x)) if x.ndim else x


def _is_number(x: Any) -> bool:
    if isinstance(x, Tensor):
        return not x.ndim
    return x is None or x is pd.NA or isinstance(x, int | float | complex | np.number)


def _gathered(column: Any) -> Any:
    """A column for one in which pandas has put scalar Tensors as objects, or else None."""
    found = _as_vector(items := column.tolist()) if column.dtype == object else None
    return None if found is None or found is items else found


@override(pd.Series, "__init__")
def _series(
    original: Function,
    self: Any,
    data: Any = None,
    index: Any = None,
    dtype: Any = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    if is_object_dtype(dtype):
        # A plain call would have inferred floats where pandas now says that it found objects.
        is_inferred = is_called_by("pandas") and type(data) is np.ndarray
        if not is_inferred or (found := _as_vector(data)) is data:
            return original(self, data, index, dtype, *args, **kwargs)  # type: ignore[no-any-return]
        data, dtype = found, None
    if isinstance(data, Mapping) and holds_live(list(data.values())):
        data = pd.Series(list(data.values()), pd.Series(dict.fromkeys(data, 0)).index)
    elif is_live(data) and not data.ndim:
        data = _as_vector(data, 1 if index is None else len(index))
    original(self, _as_vector(data), index, dtype, *args, **kwargs)


@override(pd.DataFrame, "__init__")
def _frame(
    original: Function,
    self: Any,
    data: Any = None,
    index: Any = None,
    columns: Any = None,
    dtype: Any = None,
    copy: Any = None,
) -> None:
    if isinstance(data, Iterator):
        data = list(data)
    if isinstance(data, dict):
        data = {name: _as_vector(column) for name, column in data.items()}
    elif isinstance(data, list | tuple) and holds_live(data):
        if all(isinstance(row, Tensor | np.ndarray) for row in data):
            data = asarray(data)
    if isinstance(data, Records):
        data = {name: _as_vector(data[name]) for name in data.dtype.names}
    if not isinstance(data, dict | list | tuple | pd.Series | pd.DataFrame) and holds_live(data):
        x = numbers_in(data)
        x = alias(x) if x.ndim else np.broadcast_to(x, (len(index), len(columns)))
        like = pd.DataFrame(np.broadcast_to(0, x.shape), index, columns, copy=False)  # or its error
        parts = [as_column(column) for column in x.reshape(like.shape).T]
        data = pd.DataFrame(dict(enumerate(parts)), like.index).set_axis(like.columns, axis=1)
        index = columns = None
    is_object = is_object_dtype(dtype)
    is_mixed = isinstance(data, dict | list | tuple) or is_object_dtype(data)
    if is_object or not is_mixed or (dtype is not None and not holds_live(data)):
        return original(self, data, index, columns, dtype, copy)  # type: ignore[no-any-return]
    made = pd.DataFrame.__new__(pd.DataFrame)
    original(made, data, index, columns, None, copy)
    original(self, _with_gathered(made), dtype=dtype)


def _with_gathered(frame: Any) -> Any:
    for k in np.flatnonzero([is_object_dtype(dtype) for dtype in frame.dtypes]):
        if (column := _gathered(frame.iloc[:, k])) is not None:
            frame.isetitem(k, column)
    return frame


@override((pd.Series, pd.DataFrame), "infer_objects")
def _infer_objects(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(self, *args, **kwargs)
    if result.ndim == 2:
        return _with_gathered(result)
    column = _gathered(result)
    return result if column is None else self._constructor(column, self.index, name=self.name)


@override(pd.DataFrame, "from_records")
def _from_records(original: Function, *args: Any, **kwargs: Any) -> Any:
    return _with_gathered(original(*args, **kwargs))


@override(pd.DataFrame, "_sanitize_column")
def _new_column(original: Function, self: Any, value: Any) -> Any:
    return original(self, _as_vector(value, len(self)))


@override((pd.Series, pd.DataFrame, pd.Index), "values")
def _values(original: Function, self: Any) -> Any:
    return (
        original(self) if is_called_by("pandas") or not tracked_positions(self) else as_array(self)
    )


@override((pd.Series, pd.DataFrame, pd.Index), "to_numpy")
def _to_numpy(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    if is_called_by("pandas") or not tracked_positions(self):
        return original(self, *args, **kwargs)
    options = inspect.signature(original).bind(self, *args, **kwargs).arguments
    if not isinstance(x := as_array(self), Tensor):
        return original(self, *args, **kwargs)
    if options.get("na_value", no_default) is not no_default:
        x = np.where(np.isnan(x), options["na_value"], x)
    return cast(alias(x) if options.get("copy") else x, options.get("dtype"))


# Arithmetic with a bare Tensor.


@override(pd.Series, "_arith_method")
def _series_arithmetic(original: Function, self: Any, other: Any, op: Function) -> Any:
    if self.dtype.kind in "biufc" and not isinstance(other, pd.Series) and holds_live(other):
        self = as_tracked(self)
    return original(self, other, op)


def as_tracked(table: Any) -> Any:
    """A Series or a DataFrame in which each column of numbers holds a Tensor."""
    numeric = [
        dtype.kind in "biufc" for dtype in (table.dtypes if table.ndim == 2 else [table.dtype])
    ]
    if table.ndim == 1:
        return (
            table.astype(TensorDtype(np.result_type(table.dtype.type, 0.0)))
            if numeric[0]
            else table
        )
    table = table.copy(deep=False)
    for k in np.flatnonzero(numeric):
        table.isetitem(k, as_tracked(table.iloc[:, k]).array)
    return table


@override(
    (pd.Series, pd.DataFrame),
    *"add div divide mul multiply pow radd rdiv rmul rsub sub subtract truediv".split(),
    *("reindex", "shift"),
)
def _filling(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """pandas puts a `fill_value` into plain memory, with no chance of an upcast."""
    if is_live(kwargs.get("fill_value")):
        self, *rest = [as_tracked(x) if isinstance(x, _TABLES) else x for x in (self, *args)]
        return original(self, *rest, **kwargs)
    return original(self, *args, **kwargs)


@override((pd.Series, pd.DataFrame), "_where")
def _where(
    original: Function, self: Any, cond: Any, other: Any = no_default, *rest: Any, **kw: Any
) -> Any:
    if isinstance(other, Tensor) and other.ndim:
        other = pd.DataFrame(other, *self.axes) if other.ndim == 2 else as_column(other)
    return original(self, cond, other, *rest, **kw)


@override(pd.Index, "_arith_method")
def _index_arithmetic(original: Function, self: Any, other: Any, op: Function) -> Any:
    if isinstance(other, pd.Series) or not holds_live(other):
        return original(self, other, op)
    return pd.Index(op(TensorArray._from_sequence(self.array), numbers_in(other)), name=self.name)


@override(pd.DataFrame, "_align_for_op")
def _frame_operand(
    original: Function, self: Any, other: Any, axis: Any, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(other, Tensor) and not is_live(other):
        other = np.asarray(other)[()]
    elif isinstance(other, Tensor | np.ndarray) and other.ndim != 1 and holds_live(other):
        other = pd.DataFrame(np.broadcast_to(asarray(other), self.shape), self.index, self.columns)
    elif isinstance(other, Tensor | list | tuple) and holds_live(other):
        other = _as_vector(other)
    if getattr(other, "ndim", 0) == 1 and holds_live(other):  # pandas 2 takes it a number at a time
        self = as_tracked(self)
    return original(self, other, axis, *args, **kwargs)


# Writes. A column of plain floats cannot hold a tracked value, so pandas is told to upcast it, as
# it would a column of integers for a NaN.


def _is_tracked_value(value: Any) -> bool:
    if isinstance(value, TensorArray):
        return True
    return recording.is_active() and any(map(_is_live_float, _scalars(value)))


def _scalars(value: Any) -> Any:
    if type(value) is np.ndarray and value.dtype == object:
        return value.flat
    return value if isinstance(value, list | tuple) else (value,)


def _is_live_float(x: Any) -> bool:
    return is_live(x) and is_inexact(x.dtype)


def _refusing_tracked(can_hold: Function) -> Function:
    def np_can_hold_element(dtype: Any, element: Any) -> Any:
        if dtype.kind in "iufc" and _is_tracked_value(element):
            raise LossySetitemError
        return can_hold(dtype, element)

    return np_can_hold_element


def _seeing_tensors(isna: Function) -> Function:
    def find_gaps(x: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(x, Tensor):
            return as_column(np.isnan(x))
        gaps = isna(x, *args, **kwargs)
        if type(x) is np.ndarray and x.dtype == object and recording.is_active():
            for k in np.flatnonzero([type(item) is Tensor and not item.ndim for item in x.flat]):
                gaps.flat[k] = bool(np.isnan(x.flat[k]))
        return gaps

    return find_gaps


def _inferring_floats(make_column: Function) -> Function:
    """A write that adds a column first makes an empty one, of the value's dtype."""
    return lambda value, *args: make_column(np.nan if _is_tracked_value(value) else value, *args)


def _wrap(module: str, name: str, wrapper: Function) -> None:
    namespace = vars(importlib.import_module(f"pandas.core.{module}"))
    if name in namespace:
        namespace[name] = wrapper(namespace[name])


for _module in ("dtypes.cast", "internals.blocks", "internals.managers"):
    _wrap(_module, "np_can_hold_element", _refusing_tracked)
for _name in ("_isna", "_isna_array"):
    _wrap("dtypes.missing", _name, _seeing_tensors)
_wrap("indexing", "construct_1d_array_from_inferred_fill_value", _inferring_floats)

_Block = importlib.import_module("pandas.core.internals.blocks").Block
_Manager = importlib.import_module("pandas.core.internals.managers").BlockManager


@override(_Block, "coerce_to_target_dtype")
def _upcast(original: Function, self: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
    if self.dtype.kind not in "iufc" or not _is_tracked_value(other):
        return original(self, other, *args, **kwargs)
    return self.astype(TensorDtype(np.result_type(self.dtype.type, 0.0)), squeeze=True)


@override(_Manager, "column_setitem")
def _set_in_column(original: Function, self: Any, loc: int, key: Any, value: Any, **kw: Any) -> Any:
    """pandas asks for some writes to be `inplace_only`, which would forbid the upcast."""
    return original(self, loc, key, value, **({} if _is_tracked_value(value) else kw))
